//! A tablet server in another process.
//!
//! Calls travel on a *pipe*: one long gRPC stream, in which those that are made at about the same
//! time share frames and system calls. Reads have their own, so as not to queue behind writes.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use ostraca_model::{Error, Peer, Result, limits};
use ostraca_proto::rows::rows_client::RowsClient;
use ostraca_proto::rows::{Answer, Call, LARGEST_CALL_BYTES, Outcome, Page, Work};
use ostraca_proto::{PeerChannel, answered, connect_to_peer, from_status};
use ostraca_runtime::{Runtime, Task};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{mpsc, oneshot};
use tonic::Streaming;

const QUEUED_CALLS: usize = 256;

/// A connection is served by one of the server's threads, so more lookups than this get another.
const READS_PER_CONNECTION: usize = 128;
const MOST_CONNECTIONS: usize = 4;

pub struct Remote {
    /// The first also carries the writes and the scans.
    reads: [Slot; MOST_CONNECTIONS],
    writes: Slot,
}

/// A connection, and a pipe on it once one is needed.
struct Slot {
    client: RowsClient<PeerChannel>,
    pipe: tokio::sync::Mutex<Option<Arc<Pipe>>>,
}

pub struct Pipe {
    calls: mpsc::Sender<Call>,
    waiting: Arc<Mutex<Waiting>>,
    _listener: Task<()>,
}

#[derive(Default)]
struct Waiting {
    last_id: u64,
    callers: BTreeMap<u64, oneshot::Sender<Result<Outcome>>>,
    is_closed: bool,
}

impl Remote {
    pub fn new(runtime: &Runtime, peer: &Peer) -> Self {
        let slot = |client| Slot { client, pipe: Default::default() };
        let connect = || {
            RowsClient::new(connect_to_peer(runtime, peer)).max_decoding_message_size(usize::MAX)
        };
        let reads = std::array::from_fn(|_| slot(connect()));
        Self { writes: slot(reads[0].client.clone()), reads }
    }

    fn slot_for(&self, work: &Work) -> &Slot {
        if !is_read(work) {
            return &self.writes;
        }
        // Each connection can hold a window of large pages.
        if !work.is_light() {
            return &self.reads[0];
        }
        let waiting =
            |slot: &&Slot| slot.open_pipe().map_or(0, |pipe| pipe.waiting.lock().callers.len());
        let with_room = self.reads.iter().find(|slot| waiting(slot) < READS_PER_CONNECTION);
        with_room.or_else(|| self.reads.iter().min_by_key(waiting)).expect("there are some")
    }

    pub fn open_pipe_for(&self, work: &Work) -> Option<Arc<Pipe>> {
        self.slot_for(work).open_pipe()
    }

    /// Opening comes before sending, so that a call to a server that is down is known not to be
    /// applied.
    pub async fn pipe_for(&self, work: &Work) -> Result<Arc<Pipe>> {
        let Slot { client, pipe } = self.slot_for(work);
        let mut slot = pipe.lock().await;
        if let Some(pipe) = if_open(&slot) {
            return Ok(pipe);
        }
        let (calls, mut queue) = mpsc::channel(QUEUED_CALLS);
        let outgoing = stream::poll_fn(move |context| queue.poll_recv(context));
        let mut client = client.clone();
        let opened = match is_read(work) {
            true => client.read_pipe(outgoing).await,
            false => client.write_pipe(outgoing).await,
        };
        let answers = answered(opened)?;
        let waiting = Arc::<Mutex<Waiting>>::default();
        let _listener = Task::spawn(listen(answers, waiting.clone()));
        Ok(slot.insert(Arc::new(Pipe { calls, waiting, _listener })).clone())
    }

    /// A long read has a stream to itself, whose flow control holds back only it.
    pub async fn scan(&self, call: Call) -> Result<BoxStream<'static, Result<Page>>> {
        let pages = self.writes.client.clone().scan(call).await.map_err(from_status)?;
        Ok(pages.into_inner().map_err(from_status).boxed())
    }
}

impl Slot {
    fn open_pipe(&self) -> Option<Arc<Pipe>> {
        if_open(&*self.pipe.try_lock().ok()?)
    }
}

fn is_read(work: &Work) -> bool {
    matches!(work, Work::Read(_) | Work::Sample(_))
}

fn if_open(pipe: &Option<Arc<Pipe>>) -> Option<Arc<Pipe>> {
    pipe.as_ref().filter(|pipe| !pipe.waiting.lock().is_closed).cloned()
}

impl Pipe {
    pub async fn call(&self, call: Call) -> Result<Outcome> {
        // The server would end the pipe over it, and with that everyone else's calls.
        limits::check_bytes("the request", call.encoded_len(), LARGEST_CALL_BYTES)?;
        let place = self.calls.reserve().await.or(Err(never_started()))?;
        let (answer, answered) = oneshot::channel();
        let id = {
            let waiting = &mut *self.waiting.lock();
            if waiting.is_closed {
                return Err(never_started());
            }
            waiting.last_id += 1;
            waiting.callers.insert(waiting.last_id, answer);
            waiting.last_id
        };
        place.send(Call { id, ..call });
        answered.await.unwrap_or_else(|_| Err(broken()))
    }
}

async fn listen(mut answers: Streaming<Answer>, waiting: Arc<Mutex<Waiting>>) {
    let end = loop {
        let (id, outcome) = match answers.message().await {
            Ok(Some(Answer { id, outcome: Some(Outcome::Failed(failure)) })) => {
                (id, Err(failure.into_error()))
            }
            Ok(Some(Answer { id, outcome: Some(outcome) })) => (id, Ok(outcome)),
            Ok(Some(Answer { outcome: None, .. })) => break never_started(),
            Ok(None) | Err(_) => break broken(),
        };
        if let Some(caller) = waiting.lock().callers.remove(&id) {
            caller.send(outcome).ok();
        }
    };
    let mut waiting = waiting.lock();
    waiting.is_closed = true;
    for caller in std::mem::take(&mut waiting.callers).into_values() {
        caller.send(Err(end.clone())).ok();
    }
}

fn never_started() -> Error {
    Error::unavailable("the rows' server has stopped")
}

fn broken() -> Error {
    Error::unknown("the connection to the rows' server was lost before it answered")
}
