//! Reads every object that the root reaches. A cluster may be running.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::OptionFuture;
use futures::{StreamExt, TryStreamExt, stream};
use ostraca_manifest::{Follower, Manifest, PageId, Server, TableEntry};
use ostraca_model::{
    Error, ErrorKind, FileId, FileInfo, Incarnation, Result, RowRange, Slot, slot_name,
};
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

/// Gives up a failed server's log object, which must be damaged or missing, and the writes in it.
pub async fn discard_log_object(
    store: &Store,
    log_store: Option<&Store>,
    name: &str,
) -> Result<()> {
    let (log, slot) = parse_slot_name(name)
        .ok_or_else(|| Error::invalid(format!("{name:?} is not of the form log/NUMBER/NUMBER")))?;
    let follower = Follower::new(store.clone());
    let manifest = follower.current().await?;
    let server = manifest.header.servers.get(&log);
    let server = server.ok_or_else(|| Error::not_found(format!("nothing needs log {log}")))?;
    let fault = check_log(&follower, store, log_store, log, server).await?;
    if fault.is_none_or(|fault| !fault.error.is_about(slot_name(log, slot))) {
        return Err(Error::precondition(format!("{name} is not the object that fsck names")));
    }
    // Until then its writer could still add to it.
    if server.seal.is_none() && server.damage.is_none() {
        return Err(Error::precondition(format!(
            "the server of log {log} has not been replaced; if it is running, flush its tables, \
             which loses nothing, and if not, start a node first"
        )));
    }
    ostraca_wal::discard(store_of_log(store, log_store, log, server)?, log, slot).await
}

fn parse_slot_name(name: &str) -> Option<(Incarnation, Slot)> {
    let (log, slot) = name.strip_prefix("log/")?.split_once('/')?;
    Some((Incarnation(log.parse().ok()?), Slot(slot.parse().ok()?)))
}

fn store_of_log<'a>(
    store: &'a Store,
    log_store: Option<&'a Store>,
    log: Incarnation,
    server: &Server,
) -> Result<&'a Store> {
    let Some(named) = &server.log_store else { return Ok(store) };
    let hint = || format!("log {log} is elsewhere; add --log-store {}", named.location);
    log_store.ok_or_else(|| Error::precondition(hint()))
}

async fn check_log(
    follower: &Follower,
    store: &Store,
    log_store: Option<&Store>,
    log: Incarnation,
    server: &Server,
) -> Result<Option<Fault>> {
    let store = store_of_log(store, log_store, log, server)?;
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
        let (log, slot) = parse_slot_name(name)?;
        Some(slot >= after.header.servers.get(&log)?.log_floor)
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
        let start = as_finding(store.read_range(&name, 0..4).await)?;
        // One that is too short for that read is no seal.
        if start.map_or(true, |found| found.is_some_and(|magic| !ostraca_wal::is_seal(&magic))) {
            leaks.push((name, bytes));
        }
    }
    Ok(leaks)
}
