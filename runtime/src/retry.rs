//! Pauses between the attempts of a retry loop.

use std::time::Duration;

use tokio::time::{Instant, sleep};

/// Doubling pauses, for a fault that nobody is waiting to see the end of.
pub struct Backoff(Duration);

impl Default for Backoff {
    fn default() -> Self {
        Self(Duration::from_millis(10))
    }
}

impl Backoff {
    const LONGEST: Duration = Duration::from_secs(2);

    pub async fn pause(&mut self) {
        sleep(self.0).await;
        self.0 = Self::LONGEST.min(self.0 * 2);
    }
}

/// Holds a request through a move or a failover. Its pauses are a small part of the wait so
/// far, so that polling adds little to it.
#[derive(Clone, Copy)]
pub struct Patience {
    limit: Duration,
    since: Instant,
}

impl Patience {
    pub const FOREVER: Duration = Duration::MAX;
    const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
    const LONGEST_PAUSE: Duration = Duration::from_millis(100);

    pub fn new(limit: Duration) -> Self {
        Self { limit, since: Instant::now() }
    }

    /// Starts the wait afresh, because there has been progress.
    pub fn restart(&mut self) {
        self.since = Instant::now();
    }

    pub fn left(&self) -> Duration {
        self.limit.saturating_sub(self.since.elapsed())
    }

    /// Returns false, at once, if the time is up.
    pub async fn pause(&self) -> bool {
        let pause = (self.since.elapsed() / 5).clamp(Self::SHORTEST_PAUSE, Self::LONGEST_PAUSE);
        let has_time = pause < self.left();
        if has_time {
            sleep(pause).await;
        }
        has_time
    }
}
