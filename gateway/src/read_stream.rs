//! Turns a read into a ReadRows stream. A page is read only when the client has taken the last,
//! so memory stays bounded, and a cancelled stream stops at once.

use std::task::Poll;
use std::time::Duration;

use futures::poll;
use futures::stream::{self, BoxStream, StreamExt};
use ostraca_model::{Error, Result};
use ostraca_proto::data::{ChunkEncoder, Encoded, last_scanned_message, stats_message};
use ostraca_proto::to_status;
use ostraca_runtime::uninterrupted;
use ostraca_tablet_server::Read;
use tokio::time::Instant;
use tonic::Status;

/// While a filter discards everything, progress is reported this often. A client that times out
/// then resumes from there, rather than from the start.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

pub struct ReadStream {
    read: Read,
    encoder: ChunkEncoder,
    started: Instant,
    wants_stats: bool,
    last_reported_row: Vec<u8>,
    /// Sent after the rows that were read before it.
    failure: Option<Error>,
}

impl ReadStream {
    /// Reads the first page, so that a short read goes out with its headers in one write.
    pub async fn start(
        read: Read,
        encoder: ChunkEncoder,
        wants_stats: bool,
    ) -> Result<BoxStream<'static, Result<Encoded, Status>>> {
        let (started, last_reported_row) = (Instant::now(), Vec::new());
        let mut this =
            Self { read, encoder, started, wants_stats, last_reported_row, failure: None };
        let first = this.next().await?;
        if this.read.is_finished() && this.failure.is_none() && !this.wants_stats {
            let rest = std::iter::from_fn(move || this.encoder.next_message());
            return Ok(stream::iter(first.into_iter().chain(rest).map(Ok)).boxed());
        }
        let rest = stream::try_unfold(this, async |mut this| {
            let mut page = Box::pin(async move {
                Ok(this.next().await.map_err(to_status)?.map(|message| (message, this)))
            });
            // The stream is not polled while the client's window is shut. A page must not stop
            // there, holding memtables and block loads that other readers are waiting for.
            match poll!(&mut page) {
                Poll::Ready(page) => page,
                Poll::Pending => uninterrupted(page).await,
            }
        });
        Ok(stream::iter(first.map(Ok)).chain(rest).boxed())
    }

    async fn next(&mut self) -> Result<Option<Encoded>> {
        let asked = Instant::now();
        loop {
            if let Some(message) = self.encoder.next_message() {
                return Ok(Some(message));
            }
            if let Some(failure) = self.failure.take() {
                return Err(failure);
            }
            if self.read.is_finished() {
                let stats = || stats_message(self.read.stats(), self.started.elapsed());
                return Ok(std::mem::take(&mut self.wants_stats).then(stats));
            }
            let row = self.read.last_row();
            let is_news = row != self.encoder.last_row() && row != self.last_reported_row;
            if is_news && asked.elapsed() >= PROGRESS_INTERVAL {
                row.clone_into(&mut self.last_reported_row);
                return Ok(Some(last_scanned_message(row)));
            }
            self.failure = self.read.next_page(&mut self.encoder).await.err();
        }
    }
}
