//! Loads many rows, as fast as the cluster takes them.

use std::sync::Arc;

use bytes::Bytes;
use ostraca_model::codec::checksum;
use ostraca_model::{Error, Result};
use ostraca_proto::data::{MutateRowsEntry, Mutation};
use ostraca_runtime::Task;
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SetOnce, mpsc};

use crate::{Table, mutations};

/// Each has one batch in flight while its next gathers. A key always takes the same lane.
const LANES: usize = 8;
const BATCH_ROWS: usize = 1000;
const UNWRITTEN_BYTES: usize = 32 << 20;
/// What a mutation takes in memory beyond its bytes. It also keeps a batch within the API's limit
/// on their number.
const MUTATION_BYTES: usize = 400;

type Queued = (MutateRowsEntry, OwnedSemaphorePermit);

/// Batches rows and keeps several batches in flight. Writes to one row are applied in order.
///
/// ```no_run
/// # use ostraca_client::mutations::set;
/// # async fn example(table: ostraca_client::Table) -> ostraca_client::Result<()> {
/// let mut writer = table.bulk_writer();
/// for number in 0..1_000_000 {
///     writer.write(format!("row{number}"), vec![set("f", "q", 0, "value")]).await?;
/// }
/// writer.finish().await
/// # }
/// ```
///
/// It stops at the first error. The rows since the last [`flush`](Self::flush) may then be
/// written or not, and so too if it is dropped unfinished.
#[must_use = "rows are known to be written only after `finish`"]
pub struct BulkWriter {
    lanes: Vec<(mpsc::UnboundedSender<Queued>, Task<()>)>,
    room: Arc<Semaphore>,
    failure: Arc<SetOnce<Error>>,
}

impl Table {
    /// Starts a bulk load.
    pub fn bulk_writer(&self) -> BulkWriter {
        let failure = Arc::new(SetOnce::new());
        let lane = |_| {
            let (sender, queue) = mpsc::unbounded_channel();
            (sender, Task::spawn(write_batches(self.clone(), queue, failure.clone())))
        };
        let lanes = (0..LANES).map(lane).collect();
        BulkWriter { lanes, room: Arc::new(Semaphore::new(UNWRITTEN_BYTES)), failure }
    }
}

impl BulkWriter {
    /// Queues a row. Waits while 32 MiB are queued or in flight.
    pub async fn write(&mut self, row: impl Into<Bytes>, mutations: Vec<Mutation>) -> Result<()> {
        let entry = mutations::entry(row, mutations);
        let room =
            self.take_room(entry.encoded_len() + MUTATION_BYTES * entry.mutations.len()).await?;
        let (lane, _) = &self.lanes[checksum(&entry.row_key) as usize % LANES];
        lane.send((entry, room)).expect("a lane lasts as long as its writer");
        Ok(())
    }

    /// Returns when every row so far is durable.
    pub async fn flush(&mut self) -> Result<()> {
        self.take_room(UNWRITTEN_BYTES).await.map(drop)
    }

    /// Returns when every row is durable.
    pub async fn finish(mut self) -> Result<()> {
        self.flush().await
    }

    async fn take_room(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        let room =
            self.room.clone().acquire_many_owned(bytes.clamp(1, UNWRITTEN_BYTES) as u32).await;
        self.failure.get().cloned().map_or(Ok(room.expect("it is never closed")), Err)
    }
}

async fn write_batches(
    table: Table,
    mut queue: mpsc::UnboundedReceiver<Queued>,
    failure: Arc<SetOnce<Error>>,
) {
    let mut batch = Vec::new();
    while queue.recv_many(&mut batch, BATCH_ROWS).await > 0 {
        let (entries, _room): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
        if !failure.initialized()
            && let Err(error) = table.mutate_rows(entries).await
        {
            failure.set(error).ok();
        }
    }
}
