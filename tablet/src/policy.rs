//! When to compact, and what. Pure functions of a tablet's manifest entry.

use std::ops::Range;

use ostraca_manifest::{Lane, Run, TabletMeta};
use ostraca_model::{FamilyStats, FileInfo, Schema};

/// The most [`crowding`] that a tablet keeps once compaction has caught up.
pub const MOST_RUNS: usize = 8;
/// Fewer runs than this are merged only to stay below [`MOST_RUNS`].
const TIER_RUNS: usize = 4;
/// Runs below this size are all alike: rewriting them costs nothing much.
const SMALL_RUN_BYTES: u64 = 256 << 10;

const CHEAP_MERGE_BYTES: u64 = 32 << 20;

/// A major compaction pays once this share of a tablet is thought to be garbage.
const GARBAGE_SHARE: f64 = 0.3;
/// Keeps a tablet that is being emptied, or that expires quickly, from being rewritten nonstop.
const MAJOR_SOONEST_MICROS: i64 = 60 * 1_000_000;
/// Estimates miss overwrites and large deleted rows, so any sign of garbage is enough by then.
const MAJOR_LATEST_MICROS: i64 = 24 * 60 * 60 * 1_000_000;

/// Picks neighbouring runs to merge from their sizes, newest first. `total_runs` also counts
/// older ones that are being merged already.
///
/// Size-tiered: a run joins a merge only if the newer ones in it add up to about its size, so
/// a byte's run nearly doubles each time that the byte is rewritten.
pub fn merging(sizes: &[u64], total_runs: usize) -> Option<Range<usize>> {
    let size = |run: usize| sizes[run].max(SMALL_RUN_BYTES);
    let tier_from = |start: usize| {
        let (mut end, mut bytes) = (start + 1, size(start));
        while end < sizes.len() && size(end) <= bytes + bytes / 4 {
            (end, bytes) = (end + 1, bytes + size(end));
        }
        start..end
    };
    if let Some(tier) = (0..sizes.len()).map(tier_from).find(|tier| tier.len() >= TIER_RUNS) {
        return Some(tier);
    }
    if total_runs < MOST_RUNS {
        return None;
    }
    // The best bargain: what is rewritten, against how much larger the largest input becomes.
    let growth = |runs: &Range<usize>| {
        let (sum, largest) =
            runs.clone().map(size).fold((0, 0), |(s, l), run| (s + run, run.max(l)));
        sum * 1000 / largest
    };
    let windows =
        (0..sizes.len()).flat_map(|start| (start + 2..=sizes.len()).map(move |end| start..end));
    windows.max_by_key(growth)
}

/// Whether merging these would cost much and spare a read little, as when rows come in order:
/// the average file then meets no runs but its own and the two next to that.
pub fn lie_side_by_side(runs: &[Run]) -> bool {
    runs.len() >= TIER_RUNS && crowding(runs) <= 3
}

/// How many runs these count as, towards [`MOST_RUNS`]. Unless they are cheap to merge, that is
/// as many as the average file meets, and at least a quarter of them.
pub fn crowding(runs: &[Run]) -> usize {
    if runs.iter().map(Run::bytes).sum::<u64>() <= CHEAP_MERGE_BYTES {
        return runs.len();
    }
    let spans: Vec<_> = runs.iter().map(Run::span).collect();
    let runs_met = |file: &FileInfo| {
        spans.iter().filter(|span| span.touches(&file.first_row, &file.last_row)).count() as u64
    };
    let files = || runs.iter().flat_map(Run::files);
    let weighed: u64 = files().map(|file| file.bytes * runs_met(file)).sum();
    (weighed.div_ceil(files().map(|file| file.bytes).sum()) as usize).max(runs.len().div_ceil(4))
}

/// Whether to rewrite the whole tablet as one run, with no tombstones and no condemned cells.
pub fn wants_major(tablet: &TabletMeta, schema: &Schema, now_micros: i64) -> bool {
    let Some(age) = tablet.runs.last().map(|oldest| now_micros - oldest.written_micros) else {
        return false;
    };
    if age < MAJOR_SOONEST_MICROS {
        return false;
    }
    let garbage = garbage_share(tablet, schema, now_micros);
    let mut lanes = tablet.runs.iter().flat_map(|run| &run.lanes);
    // Rewriting right after a split would copy the data, but a file must not be held for good.
    let is_shared = tablet.runs.iter().any(|run| run.share.is_some());
    garbage >= GARBAGE_SHARE
        || lanes.any(|lane| is_outdated(lane, schema))
        || (age >= MAJOR_LATEST_MICROS && (garbage > 0.0 || tablet.runs.len() > 1 || is_shared))
}

/// Whether the lane's families, or their settings, have changed in a way that its files show.
fn is_outdated(lane: &Lane, schema: &Schema) -> bool {
    let mut settings = schema.group_settings(&lane.group);
    settings.in_memory = lane.settings.in_memory;
    let mut families = lane.families.iter().filter_map(|&id| schema.family_by_id(id));
    settings != lane.settings || families.any(|family| family.group() != lane.group)
}

fn garbage_share(tablet: &TabletMeta, schema: &Schema, now_micros: i64) -> f64 {
    let (mut bytes, mut dead_bytes, mut rows, mut tombstones) = (0.0, 0.0, 0, 0);
    for file in tablet.files() {
        let dropped = if tablet.drops.iter().any(|drop| drop.affects(file)) { 0.5 } else { 0.0 };
        for cells in &file.families {
            bytes += cells.bytes as f64;
            dead_bytes += cells.bytes as f64 * dead_share(cells, schema, now_micros).max(dropped);
        }
        rows += file.rows.saturating_sub(file.tombstones);
        tombstones += file.tombstones;
    }
    // Each tombstone is taken to hide one average row.
    dead_bytes / bytes.max(1.0) + tombstones as f64 / rows.max(1) as f64
}

/// Takes timestamps to be spread evenly, and samples them.
fn dead_share(cells: &FamilyStats, schema: &Schema, now_micros: i64) -> f64 {
    const STEPS: i64 = 16;
    let Some(family) = schema.family_by_id(cells.id) else { return 1.0 };
    let Some(rule) = &family.settings.rule else { return 0.0 };
    let timestamps =
        (0..=STEPS).map(|step| cells.oldest + (cells.newest - cells.oldest) / STEPS * step);
    let expired = timestamps.filter(|timestamp| rule.condemns(0, now_micros - timestamp)).count();
    expired as f64 / (STEPS + 1) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns how often merging rewrites a byte, and the most runs there were between merges.
    fn simulate(flushes: u64, flush_bytes: impl Fn(u64) -> u64) -> (f64, usize) {
        let (mut sizes, mut rewritten, mut most_runs) = (Vec::new(), 0, 0);
        for flush in 0..flushes {
            sizes.insert(0, flush_bytes(flush));
            most_runs = most_runs.max(sizes.len());
            while let Some(runs) = merging(&sizes, sizes.len()) {
                let merged = sizes[runs.clone()].iter().sum();
                sizes.splice(runs, [merged]);
                rewritten += merged;
            }
        }
        (rewritten as f64 / sizes.iter().sum::<u64>() as f64, most_runs)
    }

    fn run_of(first: u8, last: u8, mebibytes: u64) -> Run {
        let file = FileInfo {
            id: ostraca_model::FileId { writer: Default::default(), number: 0 },
            bytes: mebibytes << 20,
            tail_bytes: 0,
            first_row: vec![first].into(),
            last_row: vec![last].into(),
            rows: 1,
            tombstones: 0,
            families: Vec::new(),
            as_of: Default::default(),
        };
        let (group, settings, families) = Default::default();
        Run { lanes: vec![Lane { group, settings, families, files: vec![file] }], ..Run::default() }
    }

    #[test]
    fn only_large_runs_that_barely_overlap_count_for_less() {
        let runs =
            |width, size| Vec::from_iter((0..8).map(|at| run_of(at * 10, at * 10 + width, size)));
        assert_eq!(crowding(&runs(11, 20)), 3);
        assert_eq!(crowding(&[runs(11, 20), vec![run_of(0, 200, 1); 2]].concat()), 5);
        assert_eq!(crowding(&runs(100, 20)), 8);
        assert_eq!(crowding(&runs(11, 1)), 8);
    }

    #[test]
    fn merging_bounds_the_runs_and_rewrites_bytes_only_a_few_times() {
        for (flushes, most_rewrites) in
            [(8, 1.6), (40, 3.0), (100, 3.8), (1000, 6.5), (20_000, 12.0)]
        {
            for jitter in [0, 1 << 20] {
                let (rewrites, most_runs) = simulate(flushes, |n| (8 << 20) + n * n % 7 * jitter);
                assert!(most_runs <= MOST_RUNS, "{flushes} flushes left {most_runs} runs");
                assert!(rewrites <= most_rewrites, "{flushes} flushes: {rewrites} rewrites");
            }
        }
    }
}
