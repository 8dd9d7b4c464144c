//! What a tablet server shows on `/metrics`.

use std::sync::atomic::Ordering::Relaxed;

use ostraca_tablet::policy::MOST_RUNS;

use crate::TabletServer;
use crate::hosted::HostedTablet;

impl TabletServer {
    /// The name, meaning and value of each of its figures, while it has a session.
    pub fn figures(&self) -> Vec<(&'static str, &'static str, u64)> {
        let Some(session) = self.session.read().clone() else { return Vec::new() };
        let tablets = session.tablets();
        let count = |holds: fn(&HostedTablet) -> bool| {
            tablets.iter().filter(|hosted| holds(hosted)).count() as u64
        };
        vec![
            ("tablets", "Tablets on this node", tablets.len() as u64),
            (
                "compacting_tablets",
                "Tablets that are being compacted",
                count(|hosted| hosted.is_compacting()),
            ),
            (
                "crowded_tablets",
                "Tablets whose writers are paced until compaction catches up",
                count(|hosted| {
                    hosted.is_worth_compacting() && hosted.tablet.crowding() >= MOST_RUNS
                }),
            ),
            (
                "memtable_bytes",
                "Memory in memtables and bulk loads",
                self.write_budget.used_bytes() as u64,
            ),
            (
                "memtable_limit_bytes",
                "At this much, writers wait",
                self.write_budget.limit_bytes() as u64,
            ),
            (
                "log_commits_total",
                "Batches of writes made durable",
                session.shared.log.durable_below().0,
            ),
            (
                "failed_jobs_total",
                "Flushes and compactions that failed",
                session.failed_jobs.load(Relaxed),
            ),
        ]
    }
}
