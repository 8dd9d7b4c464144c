//! Lists the store, to find objects that nothing names.

use std::collections::BTreeSet;

use ostraca_manifest::{Follower, PageId};
use ostraca_model::Result;
use ostraca_store::Store;

use super::as_finding;
use super::logs::parse_slot_name;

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
