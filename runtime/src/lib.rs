//! The outside world, passed in: clock, randomness, background work and the network.
//!
//! Each is real or simulated. Timers are tokio's own, which a paused runtime controls, so
//! a simulated node on one thread is decided by its seed.

mod budget;
mod latest;
mod lease;
mod quick;
mod retry;
mod secure;
mod task;
mod transport;

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tokio::runtime::Handle;
use tokio::time::Instant;

pub use budget::{Budget, Charge};
pub use latest::{Latest, SharedFetch};
pub use lease::{Lease, Moment};
pub use quick::QuickCalls;
pub use retry::{Backoff, Patience};
pub use secure::{Secured, Tls};
use task::join;
pub use task::{Task, apart, uninterrupted, unstalled};
pub use transport::{Connection, Listener, Tcp, Transport};

/// A cheap handle, shared by every component of a node.
#[derive(Clone)]
pub struct Runtime(Arc<Parts>);

struct Parts {
    clock: Clock,
    random: Mutex<Xoshiro256PlusPlus>,
    background: Handle,
    transport: Box<dyn Transport>,
}

enum Clock {
    System,
    Simulated { start: Instant, start_micros: i64 },
}

impl Runtime {
    /// The system clock and TCP. Flushes and compactions run on `background`.
    pub fn real(background: Handle) -> Self {
        Self::over(Tcp, background)
    }

    /// The same with another network.
    pub fn over(transport: impl Transport + 'static, background: Handle) -> Self {
        Self(Arc::new(Parts {
            clock: Clock::System,
            random: Mutex::new(rand::make_rng()),
            background,
            transport: Box::new(transport),
        }))
    }

    /// Everything stays on the calling tokio runtime, and the wall clock follows its timer.
    pub fn simulated(seed: u64, start_micros: i64, network: impl Transport + 'static) -> Self {
        Self(Arc::new(Parts {
            clock: Clock::Simulated { start: Instant::now(), start_micros },
            random: Mutex::new(Xoshiro256PlusPlus::seed_from_u64(seed)),
            background: Handle::current(),
            transport: Box::new(network),
        }))
    }

    /// Wall-clock microseconds since 1970.
    pub fn now_micros(&self) -> i64 {
        match self.0.clock {
            #[expect(clippy::disallowed_methods, reason = "this is the real clock")]
            Clock::System => {
                SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as i64
            }
            Clock::Simulated { start, start_micros } => {
                start_micros + start.elapsed().as_micros() as i64
            }
        }
    }

    pub fn random(&self) -> u64 {
        self.0.random.lock().random()
    }

    pub fn transport(&self) -> &dyn Transport {
        &*self.0.transport
    }

    /// Starts CPU-heavy work beside the request threads. Dropping the result leaves it running.
    pub fn spawn_background<F>(&self, work: F) -> impl Future<Output = F::Output> + use<F>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        join(self.0.background.spawn(work))
    }

    /// Runs a blocking system call off the async threads.
    pub async fn blocking<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        match self.0.clock {
            #[expect(clippy::disallowed_methods, reason = "this is the real blocking pool")]
            Clock::System => join(tokio::task::spawn_blocking(call)).await,
            Clock::Simulated { .. } => call(),
        }
    }
}
