//! Group commit.
//!
//! One put is in flight while the next batch gathers, and a second starts only when a full
//! batch is waiting. So a lone write leaves at once, an idle log writes nothing, and the
//! number of requests stays near one per round trip however high the load. A timer would
//! delay the lone write and still not bound the requests.
//!
//! In a directory a new file costs several times as much as an append, so small batches share a
//! slot. An append counts only if the next slot, where a successor would put its seal, is still
//! empty once the append is synced.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::future::select_ok;
use futures::stream::FuturesOrdered;
use ostraca_model::{Commit, Error, Incarnation, Result, Slot, slot_name};
use ostraca_runtime::Backoff;
use ostraca_store::{Caching, Outcome, Store};
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout};

use crate::layout::{Layout, Write};
use crate::{Batch, MOST_IN_FLIGHT};

const FULL_BATCH_BYTES: u64 = 4 << 20;

/// A put that takes this many times the usual is sent again: the paper's second log thread.
const HEDGE_FACTOR: u32 = 4;
const SOONEST_HEDGE: Duration = Duration::from_millis(100);

/// A place in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub commit: Commit,
    /// It lies in this slot or a later one.
    pub slot: Slot,
    /// The size of all the records before it.
    pub bytes: u64,
}

pub struct Log {
    shared: Arc<Shared>,
    writer: AbortHandle,
}

struct Shared {
    store: Store,
    id: Incarnation,
    queue: Mutex<Queue>,
    appended: Notify,
    /// Every commit below this is stored. Readers check it often, so it has no lock.
    durable_below: AtomicU64,
    finished_below: Mutex<Slot>,
    /// Why nothing is being committed, if that is so.
    trouble: Mutex<Option<Error>>,
    /// Signals each commit and each trouble. It wakes waiters in order, which a seed relies on.
    changed: Notify,
    fenced: SetOnce<Error>,
    usual_put: Mutex<Duration>,
}

#[derive(Default)]
struct Queue {
    full: VecDeque<(Commit, Batch)>,
    gathering: Batch,
    /// `next.bytes` when the gathering batch began.
    batch_start: u64,
    next: Position,
}

impl Queue {
    fn close_batch(&mut self) -> (Commit, Batch) {
        let commit = self.next.commit;
        (self.next.commit, self.batch_start) = (commit.next(), self.next.bytes);
        (commit, std::mem::take(&mut self.gathering))
    }

    /// Only a full batch, which has a slot to itself, may be started beside another put.
    fn take(&mut self, is_idle: bool) -> Option<(Commit, Batch)> {
        let is_due = is_idle && !self.gathering.records.is_empty();
        self.full.pop_front().or_else(|| is_due.then(|| self.close_batch()))
    }
}

impl Log {
    /// `id` must already be in the manifest, so that a successor can find this log.
    pub fn start(store: Store, id: Incarnation) -> Self {
        let shared = Arc::new(Shared {
            store: store.with_caching(Caching::Bypass),
            id,
            queue: Mutex::default(),
            appended: Notify::new(),
            durable_below: AtomicU64::new(0),
            finished_below: Mutex::default(),
            trouble: Mutex::default(),
            changed: Notify::new(),
            fenced: SetOnce::new(),
            usual_put: Mutex::default(),
        });
        let writer = tokio::spawn(shared.clone().write_batches());
        Self { writer: writer.abort_handle(), shared }
    }

    /// Queues a record, which is not empty, and returns where it went. An error means that it
    /// did not.
    pub fn append(&self, stream: u64, record: Bytes) -> Result<Position> {
        if let Some(trouble) = &*self.shared.trouble.lock() {
            return Err(Error::unavailable(format!("the commit log takes no writes: {trouble}")));
        }
        let mut queue = self.shared.queue.lock();
        let position = queue.next;
        queue.next.bytes += record.len() as u64;
        queue.gathering.records.push((stream, record));
        let is_first = queue.gathering.records.len() == 1;
        let is_full = queue.next.bytes - queue.batch_start >= FULL_BATCH_BYTES;
        if is_full {
            let closed = queue.close_batch();
            queue.full.push_back(closed);
        }
        drop(queue);
        if is_first || is_full {
            self.shared.appended.notify_one();
        }
        Ok(position)
    }

    /// Where the next record will go.
    pub fn end(&self) -> Position {
        self.shared.queue.lock().next
    }

    /// The first commit that is not known to be durable.
    pub fn durable_below(&self) -> Commit {
        Commit(self.shared.durable_below.load(Acquire))
    }

    /// The first slot that may yet be written to.
    pub fn finished_below(&self) -> Slot {
        *self.shared.finished_below.lock()
    }

    /// After an error the commit may still become durable.
    pub async fn wait_until_durable(&self, commit: Commit) -> Result<()> {
        loop {
            let changed = self.shared.changed.notified();
            if commit < self.durable_below() {
                return Ok(());
            }
            if let Some(trouble) = &*self.shared.trouble.lock() {
                let message = format!("the write may or may not be stored: {trouble}");
                return Err(Error::unknown(message));
            }
            changed.await;
        }
    }

    /// Resolves when the log finds that a successor has sealed it.
    pub async fn fenced(&self) -> Error {
        self.shared.fenced.wait().await.clone()
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.writer.abort();
    }
}

impl Shared {
    async fn write_batches(self: Arc<Self>) {
        let mut layout = Layout::new(self.id, self.store.appendable_bytes());
        let (mut in_flight, mut is_appending) = (FuturesOrdered::new(), false);
        loop {
            // Nothing starts beside an append, which would take the next slot for a seal.
            while in_flight.len() < if is_appending { 1 } else { MOST_IN_FLIGHT } {
                let Some((commit, batch)) = self.queue.lock().take(in_flight.is_empty()) else {
                    break;
                };
                let (write, open_slot) = (layout.place(batch, commit), layout.open_slot());
                (self.queue.lock().next.slot, is_appending) = (open_slot, write.offset > 0);
                let settled = self.settle(write);
                in_flight.push_back(async move { (commit, open_slot, settled.await) });
            }
            tokio::select! {
                biased;
                Some((commit, open_slot, outcome)) = in_flight.next() => {
                    if outcome == Outcome::Lost {
                        let why = format!("another server has sealed log {}", self.id);
                        let error = Error::fenced(why);
                        self.report(Some(error.clone()));
                        self.fenced.set(error).ok();
                        return;
                    }
                    *self.finished_below.lock() = open_slot;
                    self.durable_below.store(commit.next().0, Release);
                    self.report(None);
                    // The next append may be made in place, so those who were waiting answer first.
                    // With none to make, a yield would only move this task to another thread.
                    if !self.queue.lock().gathering.records.is_empty() {
                        tokio::task::yield_now().await;
                    }
                }
                () = self.appended.notified() => {}
            }
        }
    }

    fn report(&self, trouble: Option<Error>) {
        *self.trouble.lock() = trouble;
        self.changed.notify_waiters();
    }

    /// A commit cannot be skipped or replaced, so its bytes are sent until the store decides.
    async fn settle(&self, Write { slot, offset, content }: Write) -> Outcome {
        let (name, next_name) = (slot_name(self.id, slot), slot_name(self.id, slot.next()));
        let mut backoff = Backoff::default();
        loop {
            let attempt = match offset {
                0 => self.hedged_put(&name, &content).await,
                _ => self.store.append(&name, offset, content.clone(), &next_name).await,
            };
            match attempt {
                Ok(outcome) => return outcome,
                Err(error) => {
                    tracing::warn!("{error}");
                    self.report(Some(error));
                    backoff.pause().await;
                }
            }
        }
    }

    async fn hedged_put(&self, name: &str, content: &Bytes) -> Result<Outcome> {
        let put = || self.store.create(name, content.clone());
        let (started, patience) = (Instant::now(), *self.usual_put.lock() * HEDGE_FACTOR);
        let mut first = pin!(put());
        let outcome = match timeout(patience.max(SOONEST_HEDGE), &mut first).await {
            Ok(outcome) => outcome?,
            Err(_) => select_ok([first, pin!(put())]).await?.0,
        };
        let mut usual = self.usual_put.lock();
        *usual = (*usual * 7 + started.elapsed()) / 8;
        Ok(outcome)
    }
}
