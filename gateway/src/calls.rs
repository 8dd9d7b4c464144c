//! The timings of every kind of call that a node answers.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ostraca_proto::Timing;
use ostraca_proto::control::CallCounts;

pub struct Calls {
    /// By path. Calls between the master and servers are left out, as many wait by design.
    rpcs: HashMap<&'static str, Arc<Timing>>,
    /// Of the reads and the writes on pipes.
    pub piped: [Arc<Timing>; 2],
}

impl Calls {
    /// Calls for rows that take `slow` are logged.
    pub fn new(slow: Duration) -> Arc<Self> {
        let timing = |&path: &&'static str| {
            let method = path.rsplit('.').next()?;
            let is_for_rows =
                ["Bigtable/", "Rows/"].iter().any(|service| method.starts_with(service));
            let timing =
                Timing::new(method.to_owned(), if is_for_rows { slow } else { Duration::MAX });
            let is_timed = !(path.starts_with("/ostraca.control.") || path.ends_with("Pipe"));
            is_timed.then(|| (path, Arc::new(timing)))
        };
        let piped = ["Rows/read", "Rows/write"]
            .map(|method| Arc::new(Timing::new(method.to_owned(), slow)));
        Arc::new(Self { rpcs: ostraca_proto::RPC_PATHS.iter().filter_map(timing).collect(), piped })
    }

    pub(crate) fn timing(&self, path: &str) -> Option<Arc<Timing>> {
        self.rpcs.get(path).cloned()
    }

    /// Of the kinds that there have been, by name.
    pub(crate) fn counts(&self) -> Vec<CallCounts> {
        let count = |timing: &Arc<Timing>| {
            let buckets: Vec<u64> =
                timing.buckets.iter().map(|bucket| bucket.load(Relaxed)).collect();
            let (errors, micros) = (timing.errors.load(Relaxed), timing.micros.load(Relaxed));
            CallCounts {
                method: timing.method.clone(),
                count: buckets.iter().sum(),
                errors,
                micros,
                buckets,
            }
        };
        let mut counts: Vec<_> = self
            .rpcs
            .values()
            .chain(&self.piped)
            .map(count)
            .filter(|calls| calls.count > 0)
            .collect();
        counts.sort_by(|a, b| a.method.cmp(&b.method));
        counts
    }
}
