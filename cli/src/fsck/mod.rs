//! Reads every object that the root reaches. A cluster may be running.

mod leaks;
mod logs;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::OptionFuture;
use futures::{StreamExt, TryStreamExt, stream};
use ostraca_manifest::{Follower, Manifest, TableEntry};
use ostraca_model::{Error, ErrorKind, FileId, FileInfo, Result, RowRange};
use ostraca_store::Store;

pub use leaks::find_leaks;
use logs::check_log;
pub use logs::discard_log_object;

const FILES_IN_FLIGHT: usize = 8;

#[derive(Default)]
pub struct Report {
    pub files: usize,
    pub logs: usize,
    pub faults: Vec<Fault>,
}

pub struct Fault {
    /// It names the object.
    pub error: Error,
    /// What the object may hold: a table's name, and a range of its rows. Empty for the manifest
    /// and the locks.
    pub rows: Vec<(String, RowRange)>,
}

/// An error means that the check could not be made, and not that something is damaged.
pub async fn check(store: &Store, log_store: Option<&Store>) -> Result<Report> {
    let (follower, mut report) = (Follower::new(store.clone()), Report::default());
    let marker = as_finding(ostraca_manifest::check_marked(store).await)?.err();
    let log_mark = OptionFuture::from(log_store.map(ostraca_master::log_store::check_mark)).await;
    let log_mark = as_finding(log_mark.transpose())?.err();
    let rowless = marker.into_iter().chain(log_mark).chain(ostraca_locks::check(store).await?);
    report.faults.extend(rowless.map(|error| Fault { error, rows: Vec::new() }));
    let manifest = match as_finding(follower.current().await)? {
        Ok(manifest) => manifest,
        Err(error) => {
            report.faults.push(Fault { error, rows: Vec::new() });
            return Ok(report);
        }
    };
    for (&log, server) in manifest.header.servers.iter().filter(|(_, server)| !server.drained) {
        report.logs += 1;
        report.faults.extend(check_log(&follower, store, log_store, log, server).await?);
    }
    let files: BTreeMap<FileId, &FileInfo> = manifest.files().map(|file| (file.id, file)).collect();
    let read = async |file: &FileInfo| {
        Result::Ok(
            as_finding(ostraca_sstable::verify(store, file).await)?
                .err()
                .map(|error| (file.id, error)),
        )
    };
    let checks: Vec<_> = files.values().map(|file| read(file)).collect();
    let damaged: Vec<_> = stream::iter(checks).buffered(FILES_IN_FLIGHT).try_collect().await?;
    // A file that has been compacted away meanwhile is no loss.
    let now = follower.current().await?;
    let faults = damaged
        .into_iter()
        .flatten()
        .map(|(file, error)| Fault { error, rows: rows_in_file(&now, file) });
    report.faults.extend(faults.filter(|fault| !fault.rows.is_empty()));
    Ok(Report { files: files.len(), ..report })
}

fn as_finding<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        Err(error) if *error.kind() != ErrorKind::DataLoss => Err(error),
        finding => Ok(finding),
    }
}

fn rows_in_file(manifest: &Manifest, id: FileId) -> Vec<(String, RowRange)> {
    rows_where(manifest, |tablet| {
        let files = tablet.runs.iter().flat_map(|run| run.files().map(move |file| (run, file)));
        files
            .filter(|(_, file)| file.id == id)
            .map(|(run, file)| file.span().intersect(&run.range()))
            .collect()
    })
}

fn rows_where(
    manifest: &Manifest,
    ranges: impl Fn(&ostraca_manifest::TabletMeta) -> Vec<RowRange>,
) -> Vec<(String, RowRange)> {
    let of_table = |entry: &Arc<TableEntry>| {
        let name =
            entry.table.served_name().unwrap_or_else(|| format!("{} (deleted)", entry.table.name));
        let mut ranges: Vec<_> = entry.tablets.iter().flat_map(|tablet| ranges(tablet)).collect();
        ranges.dedup_by(|next, kept| {
            let meets = kept.end.as_ref() == Some(&next.start);
            kept.end = if meets { next.end.take() } else { kept.end.take() };
            meets
        });
        ranges.into_iter().map(move |range| (name.clone(), range))
    };
    manifest.tables.values().flat_map(of_table).collect()
}
