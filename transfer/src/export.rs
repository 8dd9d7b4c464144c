//! Writes a snapshot's cells as files. Nothing is renamed: each file is created under its final
//! name, then a manifest of them, and `_SUCCESS` last.

use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow_array::RecordBatch;
use bytes::Bytes;
use futures::future::OptionFuture;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use indicatif::ProgressBar;
use ostraca_batch::request::{Planned, Scan};
use ostraca_batch::{Jobs, Memory, Plan, cell_schema};
use ostraca_manifest::{Follower, TableEntry};
use ostraca_runtime::{Budget, Runtime, Task};
use ostraca_store::{Caching, Outcome, PageBuffer, Store};
use serde::{Deserialize, Serialize};

use crate::format::CellFile;
use crate::{Flight, Format};

pub const MANIFEST_NAME: &str = "_manifest.json";
pub const SUCCESS_NAME: &str = "_SUCCESS";
/// A file ends with the batch that takes it past this. It is built in memory.
const FILE_BYTES: usize = 32 << 20;
const OFFLINE_READ_BYTES: usize = 128 << 20;

#[derive(Serialize, Deserialize)]
pub struct Listing {
    pub table: String,
    pub cells: u64,
    /// In key order.
    pub files: Vec<Listed>,
}

#[derive(Serialize, Deserialize)]
pub struct Listed {
    pub name: String,
    pub bytes: u64,
    pub cells: u64,
}

#[derive(Clone)]
pub enum Source {
    Server(Flight),
    Store(Arc<Jobs>, Arc<TableEntry>),
}

impl Source {
    /// Reads the table's files with no server.
    pub async fn in_store(store: &Store, table: &str, runtime: Runtime) -> Result<Self> {
        ostraca_manifest::check_marked(store).await?;
        let manifest = Follower::new(store.clone()).current().await?;
        let entry = manifest.served(table)?.clone();
        ensure!(
            !entry.table.is_live() || manifest.header.servers.values().all(|server| server.drained),
            "a server is running or has crashed, so the files may lack recent writes; export a snapshot \
             (TABLE@SNAPSHOT), or go through a server"
        );
        let memory =
            Memory { read_bytes: OFFLINE_READ_BYTES, load_bytes: 0, writes: Budget::new(0) };
        Ok(Self::Store(Jobs::new(store, memory, runtime), entry))
    }

    async fn plan(&self, scan: &Scan) -> Result<(Planned, Plan)> {
        Ok(match self {
            Self::Server(flight) => flight.plan(scan).await?,
            Self::Store(jobs, entry) => (
                Planned { table: scan.table.clone(), pinned: false },
                jobs.plan(entry, scan).await?,
            ),
        })
    }

    fn read(&self, split: &Scan) -> Result<BoxStream<'static, ostraca_model::Result<RecordBatch>>> {
        Ok(match self {
            Self::Server(flight) => flight.read(split),
            Self::Store(jobs, entry) => jobs.read(entry.clone(), split)?,
        })
    }
}

#[derive(Clone)]
pub struct Export {
    pub source: Source,
    pub destination: Store,
    pub format: Format,
    /// How many splits to work on at a time.
    pub jobs: usize,
    pub progress: ProgressBar,
}

impl Export {
    pub async fn run(&self, scan: &Scan) -> Result<Listing> {
        let existing = ostraca_store::list_for_checking(&self.destination).await?;
        ensure!(
            existing.is_empty(),
            "{} is not empty; choose a new folder",
            self.destination.location()
        );
        let (Planned { table, pinned }, plan) = self.source.plan(scan).await?;
        let files = self.write_splits(plan).await;
        if let (Source::Server(flight), true) = (&self.source, pinned) {
            // It also expires by itself.
            flight.release(table.clone()).await.ok();
        }
        let mut files = files?;
        if files.is_empty() {
            // Readers still find the columns.
            let file = self.new_file(&RecordBatch::new_empty(cell_schema()))?;
            files.push(self.store(0, 0, file, 0)?.await?);
        }
        let listing = Listing { table, cells: files.iter().map(|file| file.cells).sum(), files };
        create(&self.destination, MANIFEST_NAME, serde_json::to_vec_pretty(&listing)?.into())
            .await?;
        create(&self.destination, SUCCESS_NAME, Bytes::new()).await?;
        Ok(listing)
    }

    async fn write_splits(&self, Plan { splits, bytes }: Plan) -> Result<Vec<Listed>> {
        self.progress.set_length(bytes);
        let split_bytes = bytes / splits.len().max(1) as u64;
        let start =
            |(number, split)| Task::spawn(self.clone().write_split(number, split, split_bytes));
        let written = stream::iter(splits).enumerate().map(start).buffer_unordered(self.jobs);
        let mut files: Vec<Listed> = written.try_concat().await?;
        files.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(files)
    }

    async fn write_split(
        self,
        number: usize,
        split: Scan,
        mut bytes_left: u64,
    ) -> Result<Vec<Listed>> {
        let (mut batches, mut files) = (self.source.read(&split)?, Vec::new());
        let (mut storing, mut next) = (None, batches.try_next().await?);
        while let Some(first) = &next {
            let (mut file, mut cells) = (self.new_file(first)?, 0);
            while let Some(batch) = next.take_if(|_| file.size_bytes() < FILE_BYTES) {
                file.write(&batch)?;
                cells += batch.num_rows() as u64;
                let step = bytes_left.min(ostraca_batch::BATCH_BYTES as u64);
                bytes_left -= step;
                self.progress.inc(step);
                drop(batch);
                next = batches.try_next().await?;
            }
            files.extend(OptionFuture::from(storing.take()).await.transpose()?);
            storing = Some(self.store(number, files.len(), file, cells)?);
        }
        files.extend(OptionFuture::from(storing).await.transpose()?);
        self.progress.inc(bytes_left);
        Ok(files)
    }

    fn new_file(&self, first: &RecordBatch) -> Result<CellFile> {
        CellFile::new(self.format, first, PageBuffer::with_capacity(FILE_BYTES / 8 * 9))
    }

    fn store(
        &self,
        split: usize,
        piece: usize,
        file: CellFile,
        cells: u64,
    ) -> Result<Task<Result<Listed>>> {
        let name = format!("part-{split:05}-{piece:04}.{}", self.format.extension());
        let (store, content) = (self.destination.clone(), file.finish()?.freeze());
        let listed = Listed { name, bytes: content.len() as u64, cells };
        Ok(Task::spawn(async move { create(&store, &listed.name, content).await.map(|()| listed) }))
    }
}

async fn create(store: &Store, name: &str, content: Bytes) -> Result<()> {
    let outcome = store.with_caching(Caching::Bypass).create(name, content).await?;
    ensure!(outcome == Outcome::Won, "something else is writing {name} in {}", store.location());
    Ok(())
}
