//! Turns chunks in any order into sorted runs. What comes in key order is written at once, as one
//! run.

use std::ops::Range;
use std::sync::Arc;

use ostraca_manifest::{Run, TabletMeta};
use ostraca_model::{Entry, FamilyId, KeyBuf, Result, Schema, SeqNo, same};
use ostraca_runtime::Charge;
use ostraca_tablet::{Frozen, RunWriter};

use crate::chunk::Chunk;
use crate::part::{Reserve, Uploads};
use crate::{Jobs, LOADERS};

/// This many runs are merged before the load is published. Fewer are left to compaction.
const MERGED_RUNS: usize = 128;
const GATHERED_PLACES: usize = 128;
/// Each loader builds one file while it stores another.
const FILES_PER_BUDGET: usize = 16;

pub struct Sorter<'a, R> {
    jobs: &'a Jobs,
    schema: Arc<Schema>,
    uploads: &'a mut Uploads<R>,
    waiting: Vec<Chunk>,
    waiting_charge: Charge,
    _files_charge: Charge,
    /// The run that is being written, and its last key.
    open: Option<(RunWriter, KeyBuf)>,
    /// Oldest first.
    runs: Vec<Run>,
    /// How many of those came out of a merge.
    merged: usize,
}

/// Waiting cells that came together, all of one row. The head of that row settles most comparisons
/// without a visit to the chunk.
struct Place {
    head: [u64; 2],
    chunk: usize,
    cells: Range<u32>,
}

impl<'a, R: Reserve> Sorter<'a, R> {
    pub fn new(jobs: &'a Jobs, schema: Arc<Schema>, uploads: &'a mut Uploads<R>) -> Self {
        Self {
            jobs,
            schema,
            uploads,
            waiting: Vec::new(),
            waiting_charge: jobs.memory.writes.charge(0),
            _files_charge: jobs.memory.writes.charge(2 * jobs.file_bytes()),
            open: None,
            runs: Vec::new(),
            merged: 0,
        }
    }

    /// Of cells with the same key and timestamp, the last to be added wins.
    pub async fn add(&mut self, chunk: Chunk) -> Result<()> {
        let keys = (0..chunk.len()).map(|at| chunk.entry(at).0.key);
        let last = self.open.as_ref().map(|(_, last)| last.as_key());
        if self.waiting.is_empty() && last.into_iter().chain(keys).is_sorted_by(|a, b| a < b) {
            return self.write((0..chunk.len()).map(|at| chunk.entry(at))).await;
        }
        self.waiting_charge.grow(chunk.size_bytes() + chunk.len() * size_of::<Place>());
        self.waiting.push(chunk);
        let share = self.jobs.memory.load_bytes / (LOADERS - self.jobs.loaders.available_permits());
        if self.waiting_charge.bytes() + 2 * self.jobs.file_bytes() >= share {
            self.write_waiting().await?;
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Vec<Run>> {
        self.write_waiting().await?;
        self.end_run().await?;
        Ok(self.runs)
    }

    async fn write_waiting(&mut self) -> Result<()> {
        let chunks = std::mem::take(&mut self.waiting);
        let (order, mut entries) = (sort(&chunks), Vec::new());
        let mut left = &order[..];
        while !left.is_empty() {
            left = gather(&chunks, left, &mut entries);
            self.write(entries.drain(..)).await?;
        }
        self.waiting_charge.release();
        Ok(())
    }

    /// The entries ascend. They go on the open run if they follow it.
    async fn write<'e>(
        &mut self,
        entries: impl Iterator<Item = (Entry<'e>, FamilyId)>,
    ) -> Result<()> {
        let mut entries = entries.peekable();
        let Some((first, _)) = entries.peek() else { return Ok(()) };
        if self.open.as_ref().is_some_and(|(_, last)| last.as_key() >= first.key) {
            self.end_run().await?;
        }
        let (mut writer, last) =
            self.open.take().unwrap_or_else(|| (self.writer(), KeyBuf::default()));
        let mut before = last.as_key();
        for (entry, family) in entries {
            let is_in_row = same(before.row, entry.key.row);
            if !is_in_row || writer.is_in_large_row() {
                writer.make_room(is_in_row.then_some(entry.key.row), self.uploads).await?;
            }
            writer.add(entry, Some(family));
            before = entry.key;
        }
        let mut newest = KeyBuf::default();
        newest.set(before);
        self.open = Some((writer, newest));
        Ok(())
    }

    async fn end_run(&mut self) -> Result<()> {
        let Some((writer, _)) = self.open.take() else { return Ok(()) };
        self.runs.push(writer.finish(self.uploads).await?);
        if self.runs.len() - self.merged == MERGED_RUNS {
            self.uploads.settle().await?;
            let stamp = |(run, counter): (Run, u64)| run.stamped(SeqNo { counter, ..SeqNo::MIN });
            let runs = self.runs.drain(self.merged..).zip(1..).map(stamp).collect();
            let inputs = Arc::new(TabletMeta { runs, ..TabletMeta::default() });
            let inputs = Frozen::open(inputs, self.schema.clone(), &self.jobs.files);
            self.runs.push(inputs.merge_into(self.writer(), self.uploads).await?);
            self.merged += 1;
        }
        Ok(())
    }

    fn writer(&self) -> RunWriter {
        let (bytes, now) = (self.jobs.file_bytes(), self.jobs.runtime.now_micros());
        RunWriter::new(&self.schema, bytes, bytes, SeqNo::MIN, now)
    }
}

impl Jobs {
    fn file_bytes(&self) -> usize {
        (self.memory.load_bytes / FILES_PER_BUDGET).min(64 << 20)
    }
}

impl Place {
    fn row<'a>(&self, chunks: &'a [Chunk]) -> &'a [u8] {
        chunks[self.chunk].row(self.cells.start as usize)
    }
}

/// By row, and then in the order in which they came.
fn sort(chunks: &[Chunk]) -> Vec<Place> {
    let mut order = Vec::<Place>::new();
    for (number, chunk) in chunks.iter().enumerate() {
        for cell in 0..chunk.len() {
            match order
                .last_mut()
                .filter(|_| cell > 0 && same(chunk.row(cell - 1), chunk.row(cell)))
            {
                Some(place) => place.cells.end += 1,
                None => order.push(Place {
                    head: [0; 2],
                    chunk: number,
                    cells: cell as u32..cell as u32 + 1,
                }),
            }
        }
    }
    let shared = order.iter().map(|place| place.row(chunks)).reduce(|shared, row| {
        &shared[..shared.iter().zip(row).take_while(|(a, b)| a == b).count()]
    });
    for place in &mut order {
        let (rest, mut head) = (&place.row(chunks)[shared.map_or(0, <[u8]>::len)..], [0; 16]);
        let length = rest.len().min(head.len());
        head[..length].copy_from_slice(&rest[..length]);
        let head = u128::from_be_bytes(head);
        place.head = [(head >> 64) as u64, head as u64];
    }
    order.sort_unstable_by(|a, b| {
        let rest = |place: &Place| (place.row(chunks), place.chunk, place.cells.start);
        a.head.cmp(&b.head).then_with(|| rest(a).cmp(&rest(b)))
    });
    order
}

/// Takes the first few rows, and returns the rest. Of entries with one key, only the last is kept.
///
/// Fetching many before any is used lets their misses of the processor's cache overlap.
fn gather<'a, 'p>(
    chunks: &'a [Chunk],
    order: &'p [Place],
    entries: &mut Vec<(Entry<'a>, FamilyId)>,
) -> &'p [Place] {
    let starts_row = |&at: &usize| order[at - 1].row(chunks) != order[at].row(chunks);
    let (taken, left) =
        order.split_at((GATHERED_PLACES..order.len()).find(starts_row).unwrap_or(order.len()));
    for place in taken {
        entries.extend(place.cells.clone().map(|cell| chunks[place.chunk].entry(cell as usize)));
    }
    for row in entries.chunk_by_mut(|a, b| same(a.0.key.row, b.0.key.row)) {
        row.sort_by_key(|(entry, _)| entry.key);
    }
    entries.dedup_by(|later, kept| {
        let is_repeat = later.0.key.cmp(&kept.0.key).is_eq();
        if is_repeat {
            *kept = *later;
        }
        is_repeat
    });
    left
}
