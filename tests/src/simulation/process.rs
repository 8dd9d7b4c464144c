//! A simulated process: a tokio runtime whose clock moves only when the world steps it.

use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::task::LocalSet;

/// Dropping it is a crash: every task ends where it is waiting.
pub struct Process {
    tasks: LocalSet,
    runtime: Runtime,
    name: &'static str,
    /// Microseconds by its clock for each of the world's milliseconds.
    rate: u64,
    owed_micros: u64,
    missed_micros: u64,
}

impl Process {
    pub fn new(name: &'static str, rate: u64) -> Self {
        let runtime =
            Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        Self { tasks: LocalSet::new(), runtime, name, rate, owed_micros: 0, missed_micros: 0 }
    }

    pub fn handle(&self) -> tokio::runtime::Handle {
        self.runtime.handle().clone()
    }

    pub fn spawn(&self, work: impl Future<Output = ()> + 'static) {
        self.tasks.spawn_local(work);
    }

    /// Time passes, but nothing runs.
    pub fn miss(&mut self, millis: u64) {
        self.missed_micros += millis * self.rate;
    }

    pub fn step(&mut self, millis: u64) {
        let _named =
            tracing::info_span!(target: "simulation", "process", name = self.name).entered();
        self.owed_micros += millis * self.rate;
        let (missed, due) = (std::mem::take(&mut self.missed_micros), self.owed_micros / 1000);
        self.owed_micros %= 1000;
        if missed > 0 {
            // The clock jumps before any task runs, as it does for a process that is continued.
            let _inside = self.runtime.enter();
            futures::FutureExt::now_or_never(tokio::time::advance(Duration::from_micros(missed)));
        }
        self.tasks.block_on(&self.runtime, async {
            tokio::time::sleep(Duration::from_millis(due)).await
        });
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // What is dropped may read the clock.
        let _inside = self.runtime.enter();
        self.tasks = LocalSet::new();
    }
}
