//! Group commit.
//!
//! One put is in flight while the next batch gathers, and a second starts only when a full
//! batch is waiting. So a lone write leaves at once, an idle log writes nothing, and the
//! number of requests stays near one per round trip however high the load. A timer would
//! delay the lone write and still not bound the requests.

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
use ostraca_model::{Error, ErrorKind, Incarnation, Result, Slot};
use ostraca_runtime::Backoff;
use ostraca_store::{Outcome, Store};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout};

use crate::{Batch, MOST_IN_FLIGHT, slot_name};

const FULL_BATCH_BYTES: u64 = 4 << 20;
/// A put that takes this many times the usual is sent again: the paper's second log thread.
const HEDGE_FACTOR: u32 = 4;
const SOONEST_HEDGE: Duration = Duration::from_millis(100);

/// A place in the log, both as a slot and as the bytes appended before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub slot: Slot,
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
    /// Every slot below this is stored. Readers check it often, so it has no lock.
    stored_below: AtomicU64,
    /// Signals each commit, and holds why there are none for now.
    trouble: watch::Sender<Option<Error>>,
    usual_put: Mutex<Duration>,
}

#[derive(Default)]
struct Queue {
    full: VecDeque<(Slot, Batch)>,
    gathering: Batch,
    gathering_from_bytes: u64,
    next: Position,
}

impl Queue {
    fn close_batch(&mut self) {
        self.full.push_back((self.next.slot, std::mem::take(&mut self.gathering)));
        self.next.slot = self.next.slot.next();
        self.gathering_from_bytes = self.next.bytes;
    }

    fn take(&mut self, even_if_not_full: bool) -> Option<(Slot, Batch)> {
        if even_if_not_full && self.full.is_empty() && !self.gathering.records.is_empty() {
            self.close_batch();
        }
        self.full.pop_front()
    }
}

impl Log {
    /// `id` must already be in the manifest, so that a successor can find this log.
    pub fn start(store: Store, id: Incarnation) -> Self {
        let shared = Arc::new(Shared {
            store,
            id,
            queue: Mutex::default(),
            appended: Notify::new(),
            stored_below: AtomicU64::new(0),
            trouble: watch::Sender::new(None),
            usual_put: Mutex::default(),
        });
        Self { writer: tokio::spawn(shared.clone().write_batches()).abort_handle(), shared }
    }

    /// Queues a record, and returns where it went. An error means that it did not.
    pub fn append(&self, stream: u64, record: Bytes) -> Result<Position> {
        if let Some(trouble) = &*self.shared.trouble.borrow() {
            return Err(Error::unavailable(format!("the commit log takes no writes: {trouble}")));
        }
        let mut queue = self.shared.queue.lock();
        let position = queue.next;
        queue.next.bytes += record.len() as u64;
        queue.gathering.records.push((stream, record));
        let is_first = queue.gathering.records.len() == 1;
        let is_full = queue.next.bytes - queue.gathering_from_bytes >= FULL_BATCH_BYTES;
        if is_full {
            queue.close_batch();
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

    /// The first slot that is not known to be durable.
    pub fn stored_below(&self) -> Slot {
        Slot(self.shared.stored_below.load(Acquire))
    }

    /// After an error the slot may still become durable.
    pub async fn wait_until_durable(&self, slot: Slot) -> Result<()> {
        let is_durable = || slot < self.stored_below();
        let mut changes = self.shared.trouble.subscribe();
        let trouble = changes.wait_for(|trouble| is_durable() || trouble.is_some()).await;
        match trouble.as_deref() {
            Ok(Some(trouble)) if !is_durable() => Err(Error::new(
                ErrorKind::Unknown,
                format!("the write may or may not be stored: {trouble}"),
            )),
            _ => Ok(()),
        }
    }

    /// Resolves when the log finds that a successor has sealed it.
    pub async fn fenced(&self) -> Error {
        let mut changes = self.shared.trouble.subscribe();
        let trouble = changes.wait_for(is_fenced).await.ok().and_then(|trouble| trouble.clone());
        trouble.expect("the sender lives as long as the log")
    }
}

fn is_fenced(trouble: &Option<Error>) -> bool {
    trouble.as_ref().is_some_and(|error| *error.kind() == ErrorKind::Fenced)
}

impl Drop for Log {
    fn drop(&mut self) {
        self.writer.abort();
    }
}

impl Shared {
    async fn write_batches(self: Arc<Self>) {
        let mut in_flight = FuturesOrdered::new();
        loop {
            while in_flight.len() < MOST_IN_FLIGHT {
                let Some((slot, batch)) = self.queue.lock().take(in_flight.is_empty()) else {
                    break;
                };
                in_flight.push_back(self.settle(slot, batch));
            }
            tokio::select! {
                biased;
                Some((slot, outcome)) = in_flight.next() => {
                    if outcome == Outcome::Lost {
                        let message = format!("another server has sealed log {}", self.id);
                        self.trouble.send_replace(Some(Error::fenced(message)));
                        return;
                    }
                    self.stored_below.store(slot.next().0, Release);
                    self.trouble.send_replace(None);
                }
                () = self.appended.notified() => {}
            }
        }
    }

    /// A slot cannot be skipped or refilled, so its bytes are sent until the store decides.
    async fn settle(&self, slot: Slot, batch: Batch) -> (Slot, Outcome) {
        let (name, content) = (slot_name(self.id, slot), batch.encode(self.id, slot));
        let mut backoff = Backoff::default();
        loop {
            match self.hedged_put(&name, &content).await {
                Ok(outcome) => return (slot, outcome),
                Err(error) => {
                    tracing::warn!("{error}");
                    self.trouble.send_replace(Some(error));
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
