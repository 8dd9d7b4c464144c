//! One tablet and its log, with this file standing in for the server and the master.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use ostraca_manifest::{TabletEdit, TabletMeta};
use ostraca_model::filter::Filter;
use ostraca_model::{Cell, Epoch, FileId, Incarnation, RowRange, RowSink, Schema, SchemaChange};
use ostraca_proto::data::parse_row_mutation;
use ostraca_runtime::{Budget, Lease, Runtime, Task};
use ostraca_sstable::Files;
use ostraca_store::Store;
use ostraca_tablet::{FileNumbers, RowLocks, Scan, Service, Shared, Tablet};
use ostraca_tablet_server::MemoryPlan;
use ostraca_wal::Log;
use tokio::time::{Instant, sleep};

use super::{Rates, WRITERS};
use crate::compare::case::Effort;
use crate::data::{Data, FAMILY, key};
use crate::driver::{HOUR, Shape, drive, scattered};

struct Engine {
    tablet: Tablet,
    shared: Arc<Shared>,
    schema: Arc<Schema>,
    flush_bytes: usize,
    files: tokio::sync::Mutex<Numbers>,
    _folder: tempfile::TempDir,
}

struct Numbers(u64);

impl FileNumbers for Numbers {
    async fn next(&mut self) -> ostraca_model::Result<FileId> {
        self.0 += 1;
        Ok(FileId { writer: Incarnation::default(), number: self.0 })
    }
}

/// Counts the bytes of values, which is all that the other engines' programs do with them.
#[derive(Default)]
struct Tally(u64);

impl RowSink for Tally {
    fn cell(&mut self, cell: &Cell<'_>) -> ostraca_model::Result<()> {
        self.0 += cell.value.len() as u64;
        Ok(())
    }

    fn end_row(&mut self) {}

    fn is_full(&self) -> bool {
        false
    }
}

impl Engine {
    fn open(scratch: &Path, memory: MemoryPlan, runtime: &Runtime) -> Result<Arc<Self>> {
        let _folder = tempfile::tempdir_in(scratch)?;
        let store = Store::open(
            _folder.path().to_str().context("the path is not text")?,
            Default::default(),
            runtime,
        )?;
        let lease = Arc::new(Lease::new(runtime.clone()));
        lease.extend(lease.now(), HOUR);
        let shared = Arc::new(Shared {
            runtime: runtime.clone(),
            lease,
            log: Log::start(store.clone(), Incarnation::default()),
            files: Files::new(store, memory.caches),
            memtables: Budget::new(memory.memtable_bytes),
            row_locks: RowLocks::default(),
            file_bytes: memory.file_bytes,
        });
        let schema = Arc::new(
            Schema::default()
                .changed(&[SchemaChange::CreateFamily(FAMILY.into(), Default::default())])?,
        );
        let tablet = Tablet::open(
            Arc::new(TabletMeta { epoch: Epoch(1), ..Default::default() }),
            schema.clone(),
            shared.clone(),
        );
        tablet.set_service(Service::Open);
        Ok(Arc::new(Self {
            tablet,
            shared,
            schema,
            flush_bytes: memory.flush_bytes,
            files: Numbers(0).into(),
            _folder,
        }))
    }

    async fn write(&self, rows: impl Iterator<Item = u64>) -> Result<()> {
        let entries: Vec<_> = rows.map(|row| Data::PAPER.entry(row)).collect();
        let rows = entries.iter().map(parse_row_mutation).collect::<Result<Vec<_>, _>>()?;
        self.shared.memtables.wait_for_room().await;
        let receipt = self.tablet.write_blind(&Vec::from_iter(&rows), &self.schema).await?;
        Ok(receipt.durable(&self.shared).await?)
    }

    async fn flush(&self) -> Result<()> {
        let numbers = &mut *self.files.lock().await;
        self.tablet.flush(numbers).await.map(|edit| self.publish(edit)).map_err(Into::into)
    }

    fn publish(&self, edit: Option<TabletEdit>) {
        if let Some(edit) = edit {
            let mut meta = TabletMeta::clone(&self.tablet.meta());
            edit.apply(&mut meta, self.schema.version);
            self.tablet.install(Arc::new(meta));
        }
    }

    async fn keep_flushing(self: Arc<Self>) -> Result<()> {
        loop {
            match self.tablet.backlog().bytes >= self.flush_bytes {
                true => self.flush().await?,
                false => sleep(Duration::from_millis(5)).await,
            }
        }
    }

    async fn read(&self, range: RowRange, rows: u64) -> Result<()> {
        let (mut scan, mut tally) =
            (Scan::new(range.into(), Filter::PassAll, &self.schema, 0)?, Tally::default());
        while scan.next_range().is_some() {
            self.tablet.read_page(self.tablet.durable_view()?, &mut scan, 0, &mut tally).await?;
        }
        ensure!(tally.0 == rows * Data::PAPER.value_bytes as u64, "a read missed rows");
        Ok(())
    }

    async fn time_writes(self: Arc<Self>, effort: Effort) -> Result<f64> {
        let (_flushing, started, next) = (
            Task::spawn(self.clone().keep_flushing()),
            Instant::now(),
            Arc::new(AtomicU64::new(0)),
        );
        let writer = |_| {
            let (engine, next) = (self.clone(), next.clone());
            Task::spawn(async move {
                while started.elapsed() < effort.time_limit() {
                    let number = next.fetch_add(1, Relaxed);
                    engine.write(scattered(number..number + 1, effort.rows)).await?;
                }
                anyhow::Ok(())
            })
        };
        try_join_all((0..WRITERS).map(writer)).await?;
        Ok(next.load(Relaxed) as f64 / started.elapsed().as_secs_f64())
    }
}

pub async fn measure(
    scratch: &Path,
    memory: MemoryPlan,
    effort: Effort,
    runtime: &Runtime,
) -> Result<Rates> {
    let ([mut writes, mut reads, mut scans], rows) = (Rates::default(), effort.rows);
    for _ in 0..effort.repeats {
        writes.push(Engine::open(scratch, memory, runtime)?.time_writes(effort).await?);
    }
    let engine = Engine::open(scratch, memory, runtime)?;
    let flushing = Task::spawn(engine.clone().keep_flushing());
    drive(0..rows, Shape::BULK, HOUR, async |rows| engine.write(rows).await).await?;
    engine.flush().await?;
    drop(flushing);
    // RocksDB too ends a load in key order with one run.
    engine.publish(
        engine.tablet.compact(|meta| 0..meta.runs.len(), &mut *engine.files.lock().await).await?,
    );
    // This brings the files into the page cache, where the other engines leave theirs.
    engine.read(RowRange::default(), rows).await?;
    let get_each = async |numbers| {
        for row in scattered(numbers, rows) {
            engine.read(RowRange::single(key(row)), 1).await?;
        }
        Ok(())
    };
    for repeat in 0..u64::from(effort.repeats) {
        let numbers = repeat * rows..(repeat + 1) * rows;
        reads.push(
            drive(numbers, Shape::new(1, 100), effort.time_limit(), &get_each)
                .await?
                .rows_per_second(),
        );
        let scan = async |_| engine.read(RowRange::default(), rows).await;
        scans.push(drive(0..rows, Shape::new(1, rows), HOUR, scan).await?.rows_per_second());
    }
    Ok([writes, reads, scans])
}
