//! Values that one task keeps current for many.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;
use tokio::sync::Notify;

/// A value that can be waited on. Unlike tokio's `watch`, it wakes its waiters in order, which
/// a seed relies on.
#[derive(Default)]
pub struct Latest<T> {
    value: Mutex<T>,
    changed: Notify,
}

impl<T> Latest<T> {
    pub fn new(value: T) -> Self {
        Self { value: Mutex::new(value), changed: Notify::new() }
    }

    pub fn get(&self) -> T
    where
        T: Clone,
    {
        self.value.lock().clone()
    }

    pub fn set(&self, value: T) {
        self.change(|old| *old = value);
    }

    pub fn change<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = change(&mut self.value.lock());
        self.changed.notify_waiters();
        result
    }

    /// Resolves with the first `Some` that `pick` makes of the value.
    pub async fn wait_for<R>(&self, mut pick: impl FnMut(&T) -> Option<R>) -> R {
        loop {
            let changed = self.changed.notified();
            if let Some(picked) = pick(&self.value.lock()) {
                return picked;
            }
            changed.await;
        }
    }

    pub async fn wait_until(&self, mut holds: impl FnMut(&T) -> bool) {
        self.wait_for(|value| holds(value).then_some(())).await;
    }
}

/// Runs one fetch at a time, and shares its result among all who asked before it began. So
/// each gets an answer that is no older than its question.
pub struct SharedFetch<T> {
    started: AtomicU64,
    last: tokio::sync::Mutex<Option<(u64, T)>>,
}

impl<T> Default for SharedFetch<T> {
    fn default() -> Self {
        Self { started: AtomicU64::new(0), last: Default::default() }
    }
}

impl<T: Clone> SharedFetch<T> {
    pub async fn run(&self, fetch: impl Future<Output = T>) -> T {
        let asked_after = self.started.load(SeqCst);
        let mut last = self.last.lock().await;
        if let Some((_, result)) = last.as_ref().filter(|(number, _)| *number > asked_after) {
            return result.clone();
        }
        let number = self.started.fetch_add(1, SeqCst) + 1;
        last.insert((number, fetch.await)).1.clone()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn those_who_ask_during_a_fetch_share_the_next() {
        let (shared, fetches) = (SharedFetch::default(), AtomicU64::new(0));
        let fetch = async || {
            tokio::time::sleep(Duration::from_secs(1)).await;
            fetches.fetch_add(1, SeqCst)
        };
        let answers = futures::future::join_all((0..4).map(|_| shared.run(fetch()))).await;
        assert_eq!(answers, [0, 1, 1, 1]);
    }
}
