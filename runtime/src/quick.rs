//! A blocking call that is often over sooner than it could be handed to a thread and back, as a
//! sync is on a fast disk.
//!
//! While such calls have been quick they are made in place. If one then hangs, its thread may
//! have been the one that watches the sockets, so a watchdog wakes another.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::{Clock, Runtime, Task};

const QUICK_MICROS: u64 = 750;
/// No call counts for longer, so that one stall does not send all the next to the pool.
const LONGEST_COUNTED_MICROS: u64 = 4 * QUICK_MICROS;
const WATCH_INTERVAL: Duration = Duration::from_millis(5);

pub struct QuickCalls {
    runtime: Runtime,
    record: Arc<Record>,
    watchdog: OnceLock<Task<()>>,
}

#[derive(Default)]
struct Record {
    usual_micros: AtomicU64,
    /// Calls in place.
    begun: AtomicU64,
    ended: AtomicU64,
    has_begun: Notify,
}

impl QuickCalls {
    pub fn new(runtime: Runtime) -> Self {
        // The first few go to the pool, until they have shown themselves quick.
        let record = Record { usual_micros: (2 * QUICK_MICROS).into(), ..Record::default() };
        Self { runtime, record: Arc::new(record), watchdog: OnceLock::new() }
    }

    pub async fn run<T: Send + 'static>(&self, call: impl FnOnce() -> T + Send + 'static) -> T {
        let Self { runtime, record, watchdog } = self;
        if record.usual_micros.load(Relaxed) > QUICK_MICROS
            || !matches!(runtime.0.clock, Clock::System)
        {
            let record = record.clone();
            return runtime.blocking(move || record.time(call)).await;
        }
        watchdog.get_or_init(|| {
            Task::spawn_on(&runtime.0.background, record.clone().watch(Handle::current()))
        });
        record.begun.fetch_add(1, Relaxed);
        record.has_begun.notify_one();
        let output = record.time(call);
        record.ended.fetch_add(1, Relaxed);
        output
    }
}

impl Record {
    fn time<T>(&self, call: impl FnOnce() -> T) -> T {
        let (started, output) = (Instant::now(), call());
        let micros = LONGEST_COUNTED_MICROS.min(started.elapsed().as_micros() as u64);
        let usual = (self.usual_micros.load(Relaxed) * 15 + micros) / 16;
        self.usual_micros.store(usual, Relaxed);
        output
    }

    async fn watch(self: Arc<Self>, callers: Handle) {
        loop {
            self.has_begun.notified().await;
            let begun = self.begun.load(Relaxed);
            sleep(WATCH_INTERVAL).await;
            if self.ended.load(Relaxed) < begun {
                callers.spawn(async {});
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread;

    use tokio::runtime::Builder;

    use super::*;

    #[test]
    fn a_call_that_hangs_in_place_holds_up_no_timer_and_a_few_slow_ones_go_to_the_pool() {
        let threads =
            |count| Builder::new_multi_thread().worker_threads(count).enable_all().build().unwrap();
        let (requests, background) = (threads(2), threads(1));
        let calls = QuickCalls::new(Runtime::real(background.handle().clone()));
        let is_in_place = async |calls: &QuickCalls| {
            let caller = thread::current().id();
            let mut call = std::pin::pin!(calls.run(|| thread::current().id()));
            futures::poll!(&mut call) == std::task::Poll::Ready(caller)
        };
        let (release, released) = mpsc::channel();
        let caller = requests.spawn(async move {
            tokio::spawn(async move {
                sleep(Duration::from_millis(100)).await;
                release.send(()).unwrap();
            });
            // Now it runs on the thread that watches the timers, and the other sleeps.
            sleep(Duration::from_millis(20)).await;
            calls.record.usual_micros.store(0, Relaxed);
            assert!(is_in_place(&calls).await);
            calls.record.usual_micros.store(0, Relaxed);
            calls.run(move || released.recv_timeout(Duration::from_secs(20))).await.unwrap();
            assert!(is_in_place(&calls).await);
            for _ in 0..5 {
                calls.run(|| thread::sleep(Duration::from_micros(LONGEST_COUNTED_MICROS))).await;
            }
            assert!(!is_in_place(&calls).await);
        });
        requests.block_on(caller).unwrap();
    }
}
