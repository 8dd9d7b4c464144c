//! Decides when tablets are flushed and compacted, and when the log is trimmed.

use std::cmp::Reverse;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ostraca_model::{ErrorKind, Result};
use ostraca_tablet::Backlog;
use ostraca_wal::Position;
use tokio::time::{sleep, timeout};

use crate::hosted::HostedTablet;
use crate::session::Session;

const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);

/// These two keep a replay to a second or so. Flushing a tablet costs several requests, so a
/// server with many to flush lets the log grow by that many slots for each.
const LOG_BACKLOG_BYTES: u64 = 256 << 20;
const LOG_BACKLOG_SLOTS: RangeInclusive<u64> = 512..=4096;
const SLOTS_PER_DIRTY_TABLET: u64 = 8;
/// Lets the deletes in a quiet tablet reach its files, where they can free space.
const OLDEST_MEMTABLE_MICROS: i64 = 10 * 60 * 1_000_000;
/// About what a small flush costs, counted in dead entries that reads have stepped over.
const WASTED_STEPS: u64 = 1 << 20;

impl Session {
    pub async fn maintain(self: Arc<Self>) {
        loop {
            timeout(LONGEST_PAUSE, self.needs_maintenance.notified()).await.ok();
            let tablets = self.tablets();
            self.start_flushes(&tablets);
            self.start_compactions(&tablets);
            drop(tablets);
            if self.trim_log().await.is_err() {
                return;
            }
            sleep(SHORTEST_PAUSE).await;
        }
    }

    /// Whether a write that has left `tablet` with this backlog should wake the loop early.
    pub fn is_pressing(&self, backlog: Backlog) -> bool {
        self.excess_memtable_bytes() > 0
            || self.is_due(backlog, self.shared.log.end(), *LOG_BACKLOG_SLOTS.end())
    }

    /// Flushing starts well before the budget is full, so that writers need not wait for it.
    fn excess_memtable_bytes(&self) -> usize {
        self.shared.memtables.used_bytes().saturating_sub(self.memory.memtable_bytes / 3 * 2)
    }

    fn is_due(&self, backlog: Backlog, log_end: Position, most_slots: u64) -> bool {
        let holds_back_log = |first: Position| {
            log_end.bytes.saturating_sub(first.bytes) > LOG_BACKLOG_BYTES
                || log_end.slot.0.saturating_sub(first.slot.0) > most_slots
        };
        backlog.bytes >= self.memory.flush_bytes
            || backlog.first.is_some_and(holds_back_log)
            || backlog.wasted_steps > WASTED_STEPS + backlog.bytes as u64 / 8
    }

    fn start_flushes(self: &Arc<Self>, tablets: &[Arc<HostedTablet>]) {
        let (now, log_end) = (self.shared.runtime.now_micros(), self.shared.log.end());
        let mut excess = self.excess_memtable_bytes();
        let mut waiting = Vec::new();
        let backlogs: Vec<_> = tablets.iter().map(|hosted| hosted.tablet.backlog()).collect();
        let dirty = backlogs.iter().filter(|backlog| backlog.first.is_some()).count() as u64;
        let most_slots = (dirty * SLOTS_PER_DIRTY_TABLET)
            .clamp(*LOG_BACKLOG_SLOTS.start(), *LOG_BACKLOG_SLOTS.end());
        for (hosted, backlog) in tablets.iter().zip(backlogs) {
            if hosted.flush_is_queued.load(Relaxed) {
                excess = excess.saturating_sub(backlog.bytes);
            } else if let Some(since) = backlog.since_micros {
                let is_due = self.is_due(backlog, log_end, most_slots)
                    || now - since > OLDEST_MEMTABLE_MICROS;
                waiting.push((is_due, backlog.bytes, hosted));
            }
        }
        waiting.sort_by_key(|&(is_due, bytes, _)| Reverse((is_due, bytes)));
        for (is_due, bytes, hosted) in waiting {
            if !is_due && excess == 0 {
                break;
            }
            excess = excess.saturating_sub(bytes);
            hosted.flush_is_queued.store(true, Relaxed);
            let (session, hosted) = (self.clone(), hosted.clone());
            tokio::spawn(async move {
                hosted.wait_for_fewer_runs().await;
                session.rest_after_failure("flush", hosted.flush(&session).await).await;
                hosted.flush_is_queued.store(false, Relaxed);
                session.needs_maintenance.notify_one();
            });
        }
    }

    fn start_compactions(self: &Arc<Self>, tablets: &[Arc<HostedTablet>]) {
        let now = self.shared.runtime.now_micros();
        for hosted in tablets {
            let is_ready =
                hosted.is_worth_compacting() && !hosted.compaction_is_queued.load(Relaxed);
            if !is_ready || hosted.plan(&hosted.tablet.meta(), now).is_empty() {
                continue;
            }
            hosted.compaction_is_queued.store(true, Relaxed);
            let (session, hosted) = (self.clone(), hosted.clone());
            drop(self.shared.runtime.spawn_background(async move {
                let result = hosted.compact_as_planned(&session).await;
                let result = result.map_err(|error| session.unless_replaced(error));
                if result.is_err() && !hosted.compaction_is_queued.swap(true, Relaxed) {
                    session.rest_after_failure("compaction", result).await;
                    hosted.compaction_is_queued.store(false, Relaxed);
                }
                session.needs_maintenance.notify_one();
            }));
        }
    }

    async fn rest_after_failure(&self, job: &str, result: Result<()>) {
        if let Err(error) = result {
            // A tablet may be dropped, split or taken over while a job runs.
            if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Fenced) {
                self.failed_jobs.fetch_add(1, Relaxed);
                tracing::error!("a {job} failed and will be tried again: {error}");
                sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }
}
