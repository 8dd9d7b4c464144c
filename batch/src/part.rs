//! A *part* is what one attempt of one task wrote: its files, under numbers that no other attempt
//! has, and an object that lists them. The number of that object is all that a client needs to
//! keep.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use ostraca_manifest::{Delivery, Load, Run, Totals};
use ostraca_model::codec::Format;
use ostraca_model::{Error, FileId, FileInfo, Incarnation, Result, Schema, Timestamp};
use ostraca_proto::flight::FlightData;
use ostraca_runtime::Task;
use ostraca_store::{Caching, Store};
use ostraca_tablet::{FileNumbers, FileSink};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::Jobs;
use crate::chunk::Mapping;
use crate::columns::slices;
use crate::ipc::Decoder;
use crate::request::{Put, Written};
use crate::sorter::Sorter;

const PART: Format = Format { name: "part of a bulk load", magic: *b"OPAR", version: 1 };
const FILES_PER_RESERVATION: u64 = 8;
/// A silent client must not keep others from their turn.
const LONGEST_SILENCE: Duration = Duration::from_mins(10);
const PARTS_IN_FLIGHT: usize = 32;

#[derive(Serialize, Deserialize)]
struct Part {
    /// Oldest first.
    runs: Vec<Run>,
    totals: Totals,
}

pub trait Reserve: Send {
    /// Returns the first of so many file numbers. It fails once the load has ended.
    fn reserve(&mut self, files: u64) -> impl Future<Output = Result<u64>> + Send;
}

/// Says whether the caller may write a family.
pub type Permit = dyn Fn(&str) -> Result<()> + Send + Sync;

pub struct Attempt<R> {
    pub put: Put,
    pub load: Load,
    pub schema: Arc<Schema>,
    pub permit: Box<Permit>,
    pub numbers: R,
}

impl Jobs {
    pub async fn write_part(
        &self,
        Attempt { put, load, schema, permit, numbers }: Attempt<impl Reserve>,
        messages: BoxStream<'static, Result<FlightData>>,
    ) -> Result<Written> {
        let timestamp =
            put.timestamp_micros.unwrap_or(schema.granularity.truncate(load.started_micros));
        Timestamp::Exact(timestamp).check("timestamp_micros", schema.granularity)?;
        let mapping = Mapping { put: &put, schema: &schema, timestamp, permit: &*permit };
        let _turn = self.loaders.acquire().await;
        let mut uploads = Uploads {
            store: self.store.with_caching(Caching::Bypass),
            writer: put.load,
            source: numbers,
            numbers: 0..0,
            names: Vec::new(),
            last: None,
        };
        let written = async {
            let part =
                sort(Sorter::new(self, schema.clone(), &mut uploads), &mapping, messages).await?;
            let id = uploads.next().await?;
            uploads.put(id, PART.encode(&part)).await?;
            uploads.settle().await?;
            // If the load has ended, its files may have been collected before these were written.
            uploads.source.reserve(0).await?;
            Ok(Written { part: id.number, totals: part.totals })
        };
        let written = written.await;
        if written.is_err() {
            // Nothing can refer to them. Whatever this misses goes when the load ends.
            uploads.settle().await.ok();
            self.store.delete(&uploads.names).await.ok();
        }
        written
    }

    /// Gathers parts, oldest first, for the master to publish.
    pub async fn delivery(
        &self,
        load: Incarnation,
        parts: Vec<u64>,
        replaces: bool,
    ) -> Result<Delivery> {
        if BTreeSet::from_iter(&parts).len() < parts.len() {
            return Err(Error::invalid("a part is named twice"));
        }
        let read = async |number| {
            let name = FileId { writer: load, number }.to_string();
            let found = self.store.read(&name).await?;
            let found = found.filter(|found| found.content.starts_with(&PART.magic));
            let unknown = || Error::not_found(format!("bulk load {load} has no part {number}"));
            PART.decode::<Part>(&name, &found.ok_or_else(unknown)?.content)
        };
        let mut parts = stream::iter(parts).map(read).buffered(PARTS_IN_FLIGHT);
        let mut delivery = Delivery { replaces, ..Delivery::default() };
        while let Some(Part { runs, totals }) = parts.try_next().await? {
            delivery.summary.totals.records += totals.records;
            delivery.summary.totals.cells += totals.cells;
            for run in runs {
                match delivery.runs.last_mut() {
                    Some(last) if last.span().ends_by(&run.span().start) => last.extend(run),
                    _ => delivery.runs.push(run),
                }
            }
        }
        Ok(delivery)
    }
}

async fn sort(
    mut sorter: Sorter<'_, impl Reserve>,
    mapping: &Mapping<'_>,
    mut messages: BoxStream<'static, Result<FlightData>>,
) -> Result<Part> {
    // The next messages arrive while this one is written.
    let (sender, mut received) = mpsc::channel(1);
    let _receiving = Task::spawn(async move {
        while let Some(message) = messages.next().await
            && sender.send(message).await.is_ok()
        {}
    });
    let (mut decoder, mut totals) = (Decoder::default(), Totals::default());
    let (mut source, mut records_before) = (String::new(), 0);
    let silent = |_| Error::precondition("nothing was sent for ten minutes");
    while let Some(message) = timeout(LONGEST_SILENCE, received.recv()).await.map_err(silent)? {
        let message = message?;
        if !message.app_metadata.is_empty() {
            (source, records_before) = (String::from_utf8_lossy(&message.app_metadata).into(), 0);
        }
        for batch in decoder.decode(&message)?.into_iter().flat_map(slices) {
            let chunk = mapping.chunk(&batch, &source, records_before)?;
            records_before += batch.num_rows() as u64;
            totals.records += batch.num_rows() as u64;
            totals.cells += chunk.len() as u64;
            sorter.add(chunk).await?;
        }
    }
    Ok(Part { runs: sorter.finish().await?, totals })
}

/// Stores each file while the next is being built.
pub struct Uploads<R> {
    store: Store,
    writer: Incarnation,
    source: R,
    numbers: Range<u64>,
    names: Vec<String>,
    last: Option<Task<Result<()>>>,
}

impl<R> Uploads<R> {
    async fn put(&mut self, id: FileId, content: Bytes) -> Result<()> {
        self.settle().await?;
        let (store, name) = (self.store.clone(), id.to_string());
        self.names.push(name.clone());
        self.last =
            Some(Task::spawn(async move { store.create_large(&name.into(), content).await }));
        Ok(())
    }

    pub async fn settle(&mut self) -> Result<()> {
        futures::future::OptionFuture::from(self.last.take()).await.unwrap_or(Ok(()))
    }
}

impl<R: Reserve> FileNumbers for Uploads<R> {
    async fn next(&mut self) -> Result<FileId> {
        if self.numbers.is_empty() {
            let first = self.source.reserve(FILES_PER_RESERVATION).await?;
            self.numbers = first..first + FILES_PER_RESERVATION;
        }
        Ok(FileId { writer: self.writer, number: self.numbers.next().expect("some were reserved") })
    }
}

impl<R: Reserve> FileSink for Uploads<R> {
    async fn create(&mut self, info: &FileInfo, content: Bytes) -> Result<()> {
        self.put(info.id, content).await
    }
}
