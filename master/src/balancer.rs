//! Follows how the tablets are used, and carries out what [`placement`] plans.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use ostraca_manifest::{Manifest, TableEntry, TabletMeta};
use ostraca_model::{ErrorKind, Incarnation, TableId, TabletId};
use ostraca_proto::control::{Loads, Reshape};
use tokio::time::{Instant, sleep_until};

use crate::Master;
use crate::placement::{self, COLD_ROWS_PER_SECOND, Step, TabletFacts};

const PLANNING_INTERVAL: Duration = Duration::from_secs(1);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(20);
const RETRY_INTERVAL: Duration = Duration::from_millis(200);
/// Loads are averaged over about this long.
const MEMORY_SECONDS: f64 = 4.0;
/// A tablet that has not been reported for this long has been idle.
const REPORT_LIFE: Duration = Duration::from_millis(2500);
const REST_AFTER_MOVE: Duration = Duration::from_secs(15);
const REST_AFTER_FAILURE: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Usage {
    tablets: BTreeMap<TabletId, Track>,
    /// What the tracks were last matched to, and when.
    last: Option<(Arc<Manifest>, Instant)>,
}

#[derive(Clone)]
struct Track {
    rows_per_second: f64,
    memtable_bytes: u64,
    reported: (f64, Instant),
    first_seen: Instant,
    last_warm: Instant,
    rests_until: Instant,
    /// Set while a step is under way: the server that the tablet will then be on.
    bound_for: Option<Incarnation>,
}

impl Track {
    fn new(rows_per_second: f64) -> Self {
        let now = Instant::now();
        Self {
            rows_per_second,
            memtable_bytes: 0,
            reported: (rows_per_second, now),
            first_seen: now,
            last_warm: now,
            rests_until: now,
            bound_for: None,
        }
    }
}

impl Usage {
    pub fn record(&mut self, loads: Loads) {
        for load in loads {
            let track =
                self.tablets.entry(load.tablet).or_insert_with(|| Track::new(load.rows_per_second));
            track.reported = (load.rows_per_second, Instant::now());
            track.memtable_bytes = load.memtable_bytes;
        }
    }

    pub fn rows_per_second(&self, tablet: TabletId) -> f64 {
        self.tablets.get(&tablet).map_or(0.0, |track| track.rows_per_second)
    }

    pub fn rest(&mut self, tablet: TabletId, time: Duration) {
        self.tablets.entry(tablet).or_insert_with(|| Track::new(0.0)).rests_until =
            Instant::now() + time;
    }

    /// The halves of a split start with half the load each, or their server would seem idle.
    fn inherited_load(&self, entry: &TableEntry, tablet: &TabletMeta) -> f64 {
        let before = self.last.as_ref().and_then(|(last, _)| last.tables.get(&entry.table.id));
        let parents = before.map_or(&[][..], |before| before.within(&tablet.range));
        let part = |parent: &Arc<TabletMeta>| {
            self.rows_per_second(parent.id) / entry.within(&parent.range).len() as f64
        };
        parents.iter().map(part).sum()
    }

    /// Brings the tracks up to date, and returns the facts of every tablet in order.
    fn survey(&mut self, manifest: &Arc<Manifest>) -> Vec<TabletFacts> {
        let now = Instant::now();
        let seconds = self.last.as_ref().map_or(0.0, |(_, then)| (now - *then).as_secs_f64());
        let weight = 1.0 - (-seconds / MEMORY_SECONDS).exp();
        let (mut tracks, mut facts) = (BTreeMap::new(), Vec::new());
        for (entry, tablet) in
            manifest.tables.values().flat_map(|e| e.tablets.iter().map(move |t| (e, t)))
        {
            let known = self.tablets.get(&tablet.id).cloned();
            let mut track = known.unwrap_or_else(|| Track::new(self.inherited_load(entry, tablet)));
            let latest = if now - track.reported.1 < REPORT_LIFE { track.reported.0 } else { 0.0 };
            track.rows_per_second += (latest - track.rows_per_second) * weight;
            if track.rows_per_second > COLD_ROWS_PER_SECOND {
                track.last_warm = now;
            }
            let is_recovering = manifest.is_recovering(tablet);
            facts.push(TabletFacts {
                table: entry.table.id,
                owner: track.bound_for.unwrap_or(tablet.owner),
                is_live: entry.table.is_live(),
                is_pinned: tablet.is_pinned,
                is_in_motion: is_recovering || track.bound_for.is_some(),
                is_resting: now < track.rests_until,
                bytes: tablet.bytes() + track.memtable_bytes,
                rows_per_second: track.rows_per_second,
                watched_for: now - track.first_seen,
                cold_for: now - track.last_warm,
            });
            tracks.insert(tablet.id, track);
        }
        (self.tablets, self.last) = (tracks, Some((manifest.clone(), now)));
        facts
    }

    fn bind(&mut self, tablets: &[Arc<TabletMeta>], server: Option<Incarnation>) {
        for tablet in tablets {
            self.tablets.entry(tablet.id).and_modify(|track| track.bound_for = server);
        }
    }
}

impl Master {
    pub(crate) async fn place_forever(&self) {
        let mut running = FuturesUnordered::new();
        loop {
            let (manifest, planned) = (self.manifest.current(), Instant::now());
            let facts = self.usage.lock().survey(&manifest);
            let tablets: Vec<_> = manifest.tablets().collect();
            for (at, step) in
                placement::plan(&facts, &placement::willing(&manifest), self.settings.placement)
            {
                let count = if step == Step::MergeWithNext { 2 } else { 1 };
                let subjects: Vec<_> = tablets[at..at + count].iter().copied().cloned().collect();
                let destination =
                    if let Step::MoveTo(server) = step { server } else { tablets[at].owner };
                self.usage.lock().bind(&subjects, Some(destination));
                running.push(self.take_step(facts[at].table, subjects, step));
            }
            let mut due = planned + PLANNING_INTERVAL;
            loop {
                tokio::select! {
                    biased;
                    () = sleep_until(due) => break,
                    Some(()) = running.next() => if running.is_empty() {
                        due = planned + SHORTEST_INTERVAL;
                    },
                    () = self.needs_placement.notified() => due = planned + SHORTEST_INTERVAL,
                }
            }
        }
    }

    async fn take_step(&self, table: TableId, tablets: Vec<Arc<TabletMeta>>, step: Step) {
        let first = &tablets[0];
        let outcome = match step {
            Step::SplitBySize => self.reshape(table, &tablets, Reshape::SplitBySize).await,
            Step::SplitByLoad => self.reshape(table, &tablets, Reshape::SplitByLoad).await,
            Step::MoveTo(server) => self.reshape(table, &tablets, Reshape::MoveTo(server)).await,
            Step::MergeWithNext => self.merge(table, first, &tablets[1]).await,
        };
        let rest = match outcome {
            Ok(true) => {
                tracing::debug!("tablet {} of table {table}: {step:?}", first.id);
                REST_AFTER_MOVE
            }
            Ok(false) => {
                sleep_until(Instant::now() + RETRY_INTERVAL).await;
                Duration::ZERO
            }
            Err(error) => {
                if !matches!(error.kind(), ErrorKind::FailedPrecondition | ErrorKind::NotFound) {
                    tracing::warn!(
                        "tablet {} of table {table}: {step:?} failed: {error}",
                        first.id
                    );
                    // A drain heeds no rest, and must not spin.
                    sleep_until(Instant::now() + PLANNING_INTERVAL).await;
                }
                REST_AFTER_FAILURE
            }
        };
        let mut usage = self.usage.lock();
        usage.bind(&tablets, None);
        usage.rest(first.id, rest);
    }
}
