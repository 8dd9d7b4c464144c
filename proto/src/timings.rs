//! How many calls of each kind a node has answered, and how quickly.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// The upper end of each bucket. One more takes the rest.
pub const BUCKET_BOUNDS_MICROS: [u64; 18] = [
    50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000, 30_000_000,
];

pub struct Timing {
    pub method: String,
    /// Calls that take this long are logged.
    slow: Duration,
    pub errors: AtomicU64,
    pub micros: AtomicU64,
    pub buckets: [AtomicU64; BUCKET_BOUNDS_MICROS.len() + 1],
}

impl Timing {
    pub fn new(method: String, slow: Duration) -> Self {
        let (errors, micros, buckets) = Default::default();
        Self { method, slow, errors, micros, buckets }
    }

    /// `subject` says what the call was about, if it has to be logged.
    pub fn record(
        &self,
        elapsed: Duration,
        has_failed: bool,
        caller: &str,
        subject: impl FnOnce() -> String,
    ) {
        let micros = elapsed.as_micros() as u64;
        self.buckets[BUCKET_BOUNDS_MICROS.partition_point(|&bound| bound < micros)]
            .fetch_add(1, Relaxed);
        self.micros.fetch_add(micros, Relaxed);
        if has_failed {
            self.errors.fetch_add(1, Relaxed);
        }
        if elapsed >= self.slow {
            let (method, millis, subject) = (&self.method, micros / 1000, subject());
            tracing::warn!(
                target: "ostraca::slow",
                method, millis, has_failed, caller, subject,
                "a slow call"
            );
        }
    }
}
