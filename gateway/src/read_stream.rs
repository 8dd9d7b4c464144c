//! Turns a read into a ReadRows stream. A page is read only when the client has taken the last,
//! so memory stays bounded, and a cancelled stream stops at once.

use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use ostraca_client::routing::Reader;
use ostraca_model::{Result, ScanStats};
use ostraca_proto::data::{Encoded, last_scanned_message, stats_message};
use ostraca_proto::to_status;
use ostraca_runtime::{Task, apart};
use tokio::time::Instant;
use tonic::Status;

/// While a filter discards everything, progress is reported this often. A client that times out
/// then resumes from there, rather than from the start.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

pub struct ReadStream {
    reader: Reader,
    ready: std::vec::IntoIter<Bytes>,
    started: Instant,
    stats: ScanStats,
    wants_stats: bool,
    /// Whether the caller may not know of what its filter has passed over.
    is_discreet: bool,
    last_reported_row: Bytes,
}

impl ReadStream {
    /// Reads the first page, so that a short read goes out with its headers in one write.
    pub async fn start(
        reader: Reader,
        wants_stats: bool,
        is_discreet: bool,
    ) -> Result<BoxStream<'static, Result<Encoded, Status>>> {
        let (ready, stats, last_reported_row) = Default::default();
        let mut this = Self {
            reader,
            ready,
            started: Instant::now(),
            stats,
            wants_stats,
            is_discreet,
            last_reported_row,
        };
        let first = match this.reader.is_light() {
            true => this.next().await?,
            false => {
                let first;
                (first, this) = Task::spawn(async move { (this.next().await, this) }).await;
                first?
            }
        };
        if this.reader.is_finished() && !this.wants_stats {
            return Ok(
                stream::iter(first.into_iter().chain(this.ready.map(Encoded)).map(Ok)).boxed()
            );
        }
        let next = async |mut this: Self| {
            Ok(this.next().await.map_err(to_status)?.map(|message| (message, this)))
        };
        Ok(stream::iter(first.map(Ok)).chain(apart(stream::try_unfold(this, next).boxed())).boxed())
    }

    async fn next(&mut self) -> Result<Option<Encoded>> {
        let asked = Instant::now();
        loop {
            if let Some(message) = self.ready.next() {
                return Ok(Some(Encoded(message)));
            }
            let Some(mut page) = self.reader.next().await? else {
                let stats = || stats_message(self.stats, self.started.elapsed());
                return Ok(std::mem::take(&mut self.wants_stats).then(stats));
            };
            if self.is_discreet {
                (page.rows_seen, page.cells_seen) = (page.rows_returned, page.cells_returned);
                page.passed_over.clear();
            }
            page.add_to(&mut self.stats);
            self.ready = page.messages.into_iter();
            let is_news =
                !page.passed_over.is_empty() && page.passed_over != self.last_reported_row;
            if is_news && asked.elapsed() >= PROGRESS_INTERVAL && !self.reader.is_finished() {
                self.last_reported_row = page.passed_over;
                return Ok(Some(last_scanned_message(&self.last_reported_row)));
            }
        }
    }
}
