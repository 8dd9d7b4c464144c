//! The time until which a node may answer, without asking anyone, as if it had not been replaced.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Runtime;

/// Held only while two clocks agree that it is: the wall clock can be set back, and the
/// monotonic one stands still while a machine is suspended.
pub struct Lease {
    runtime: Runtime,
    origin: Instant,
    steady_end_micros: AtomicI64,
    wall_end_micros: AtomicI64,
    trouble: Mutex<Option<String>>,
}

/// When a renewal was sent, by both clocks.
#[derive(Clone, Copy)]
pub struct Moment {
    steady_micros: i64,
    wall_micros: i64,
}

impl Lease {
    /// It starts out lapsed.
    pub fn new(runtime: Runtime) -> Self {
        let (steady_end_micros, wall_end_micros, trouble) = Default::default();
        Self { runtime, origin: Instant::now(), steady_end_micros, wall_end_micros, trouble }
    }

    pub fn now(&self) -> Moment {
        let steady_micros = self.origin.elapsed().as_micros() as i64;
        Moment { steady_micros, wall_micros: self.runtime.now_micros() }
    }

    pub fn is_held(&self) -> bool {
        let now = self.now();
        now.steady_micros < self.steady_end_micros.load(SeqCst)
            && now.wall_micros < self.wall_end_micros.load(SeqCst)
    }

    pub fn extend(&self, from: Moment, by: Duration) {
        let by = by.as_micros() as i64;
        self.wall_end_micros.store(from.wall_micros + by, SeqCst);
        let unless_given_up = |end| if end < 0 { end } else { from.steady_micros + by };
        self.steady_end_micros.update(SeqCst, SeqCst, unless_given_up);
    }

    /// Why the last renewal failed, if it did.
    pub fn trouble(&self) -> Option<String> {
        self.trouble.lock().clone()
    }

    pub fn set_trouble(&self, trouble: Option<String>) {
        *self.trouble.lock() = trouble;
    }

    /// For good: a renewal that is still under way cannot bring it back.
    pub fn give_up(&self) {
        self.steady_end_micros.store(-1, SeqCst);
    }
}
