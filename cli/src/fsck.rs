//! Reads every object that the root reaches, and changes nothing. A cluster may be running.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use ostraca_manifest::{Follower, Manifest, PageId, Server, TableEntry};
use ostraca_model::{Error, ErrorKind, FileId, FileInfo, Incarnation, Result, RowRange, Slot};
use ostraca_store::Store;

const FILES_IN_FLIGHT: usize = 8;
const SLOTS_IN_FLIGHT: usize = 16;

#[derive(Default)]
pub struct Report {
    pub files: usize,
    pub logs: usize,
    pub faults: Vec<Fault>,
}

pub struct Fault {
    /// It names the object.
    pub error: Error,
    /// What the object may hold: a table's name, and a range of its rows. Empty for the manifest.
    pub rows: Vec<(String, RowRange)>,
}

/// An error means that the check could not be made, and not that something is damaged.
pub async fn check(store: &Store, log_store: Option<&Store>) -> Result<Report> {
    ostraca_manifest::check_marked(store).await?;
    let (follower, mut report) = (Follower::new(store.clone()), Report::default());
    let manifest = match as_finding(follower.current().await)? {
        Ok(manifest) => manifest,
        Err(error) => {
            return Ok(Report { faults: vec![Fault { error, rows: Vec::new() }], ..report });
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

async fn check_log(
    follower: &Follower,
    store: &Store,
    log_store: Option<&Store>,
    log: Incarnation,
    server: &Server,
) -> Result<Option<Fault>> {
    let store = match &server.log_store {
        None => store,
        Some(named) => log_store.ok_or_else(|| {
            Error::precondition(format!(
                "log {log} is elsewhere; add --log-store {}",
                named.location
            ))
        })?,
    };
    let read = async {
        let end = match server.seal {
            Some(seal) => seal,
            None => ostraca_wal::find_end(store, log, server.log_floor).await?.0,
        };
        let batches =
            ostraca_wal::replay(store, log, server.log_floor..end, &|_| true, SLOTS_IN_FLIGHT);
        batches.try_for_each(async |_| Ok(())).await
    };
    let Err(error) = as_finding(read.await)? else { return Ok(None) };
    let now = follower.current().await?;
    // A log that has been trimmed meanwhile may well have lost the slots that were being read.
    let Some(server_now) = now.header.servers.get(&log) else { return Ok(None) };
    if server_now.log_floor != server.log_floor {
        return Box::pin(check_log(follower, store, log_store, log, server_now)).await;
    }
    let rows = rows_where(&now, |tablet| {
        (tablet.log == log).then(|| tablet.range.clone()).into_iter().collect()
    });
    Ok(Some(Fault { error, rows }))
}

fn rows_in_file(manifest: &Manifest, id: FileId) -> Vec<(String, RowRange)> {
    rows_where(manifest, |tablet| {
        let files = tablet.runs.iter().flat_map(|run| run.files().map(move |file| (run, file)));
        files
            .filter(|(_, file)| file.id == id)
            .map(|(run, file)| file.rows().intersect(&run.range()))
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

/// The objects, with their sizes, that the root names neither as live nor as garbage. They only
/// take up space.
pub async fn find_leaks(store: &Store) -> Result<Vec<(String, u64)>> {
    let follower = Follower::new(store.clone());
    let (before, pages_before) = follower.current_with_pages().await?;
    let mut listed = ostraca_store::list_for_checking(store).await?;
    let (after, pages_after) = follower.current_with_pages().await?;
    let newest_page = pages_after.last().copied();

    let mut named: BTreeSet<String> =
        pages_before.union(&pages_after).map(ToString::to_string).collect();
    for manifest in [&before, &after] {
        named.extend(
            manifest
                .files()
                .map(|file| file.id)
                .chain(manifest.unpublished_files())
                .map(|id| id.to_string()),
        );
        named.extend(manifest.header.garbage.iter().flat_map(|garbage| garbage.objects.names()));
    }
    let is_pending_page = |name: &str| {
        let (epoch, number) = name.strip_prefix("manifest/")?.split_once('-')?;
        Some(Some(PageId(epoch.parse().ok()?, number.parse().ok()?)) > newest_page)
    };
    let is_in_log = |name: &str| {
        let (log, slot) = name.strip_prefix("log/")?.split_once('/')?;
        Some(
            Slot(slot.parse().ok()?)
                >= after.header.servers.get(&Incarnation(log.parse().ok()?))?.log_floor,
        )
    };
    listed.retain(|(name, _)| {
        // Whatever else is there is not Ostraca's to judge.
        let is_ours =
            ["data/", "log/", "manifest/", "probe-"].iter().any(|prefix| name.starts_with(prefix));
        is_ours
            && !(named.contains(name)
                || is_in_log(name) == Some(true)
                || is_pending_page(name) == Some(true))
    });
    let mut leaks = Vec::new();
    for (name, bytes) in listed {
        // Seals are kept for good, and other objects may have been collected since the listing.
        if store
            .read_range(&name, 0..bytes.min(4))
            .await?
            .is_some_and(|magic| !ostraca_wal::is_seal(&magic))
        {
            leaks.push((name, bytes));
        }
    }
    Ok(leaks)
}
