//! Flushes and compactions: merge some sources, keep what still counts, and write a new run.
//! The result is an edit for the master. Nothing changes until that is published.

use std::ops::Range;

use ostraca_manifest::{Lane, Run, TabletEdit, TabletMeta};
use ostraca_model::filter::Skip;
use ostraca_model::{Family, FamilyId, FileId, Group, KeyBuf, Result, RowRange, Schema, SeqNo};
use ostraca_sstable::{Caching, Writer};
use tokio::task::coop::consume_budget;

use crate::Tablet;
use crate::merge::{Merge, Source};
use crate::resolver::{Resolver, Verdict, advance};

/// About what a stored entry takes beyond its column and value.
const ENTRY_BYTES: usize = 16;
const LARGE_FILE_BYTES: u64 = 1 << 20;

/// Hands out names that the manifest has reserved.
pub trait FileNumbers: Send {
    fn next(&mut self) -> impl Future<Output = Result<FileId>> + Send;
}

impl Tablet {
    /// Writes out everything that was written before this call, or returns `None` if the files
    /// have it all. One flush must be installed, or have failed, before the next starts.
    pub async fn flush(&self, numbers: &mut impl FileNumbers) -> Result<Option<TabletEdit>> {
        let Some((view, flushed)) = self.freeze() else { return Ok(None) };
        self.receipt().durable(&self.shared).await?;
        let frozen = &view.memtables[1..];
        let drops: Vec<_> = frozen.iter().flat_map(|memtable| memtable.drops()).collect();
        let input_bytes = frozen.iter().map(|memtable| memtable.size_bytes()).sum();
        let merge = Merge::new(frozen.iter().map(|m| Source::Memory(m.cursor())).collect());
        let resolver = Resolver::new(&view.schema, drops.clone(), flushed, None);
        let output = RunWriter::new(self, &view.schema, input_bytes, flushed, numbers);
        // With no files a tombstone has nothing left to hide. A replay may have begun from an
        // entry that an earlier try has since added to.
        let meta = &view.stored.meta;
        let keep_tombstones = !meta.runs.is_empty() || meta.log != meta.owner;
        let run = output.write(merge, resolver, self.range(), keep_tombstones).await?;
        Ok(Some(TabletEdit::Flush { run, drops, flushed }))
    }

    /// Merges the neighbouring runs that `choose` picks from the tablet as it stands.
    pub async fn compact(
        &self,
        choose: impl FnOnce(&TabletMeta) -> Range<usize>,
        numbers: &mut impl FileNumbers,
    ) -> Result<Option<TabletEdit>> {
        // Only these parts of the view, so that a long compaction keeps no memtable alive.
        let (stored, schema) = {
            let view = self.latest_view();
            (view.stored.clone(), view.schema.clone())
        };
        let meta = &stored.meta;
        let runs = choose(meta);
        let inputs = &meta.runs[runs.clone()];
        if inputs.is_empty() {
            return Ok(None);
        }
        // An older run could hold what a tombstone hides, or what a condemned cell overwrote.
        let is_oldest = runs.end == meta.runs.len();
        let now = is_oldest.then(|| self.shared.runtime.now_micros());
        let resolver = Resolver::new(&schema, meta.drops.clone(), meta.flushed, now);
        let mut cursors = stored.bulk_cursors(runs);
        let merge = Merge::new(cursors.iter_mut().map(Source::Files).collect());
        let input_bytes = inputs.iter().map(Run::bytes).sum::<u64>() as usize;
        let output = RunWriter::new(self, &schema, input_bytes, meta.flushed, numbers);
        Ok(Some(TabletEdit::Compact {
            inputs: inputs.to_vec(),
            output: output.write(merge, resolver, self.range(), !is_oldest).await?,
            schema_version: schema.version,
        }))
    }
}

/// Sorts entries into one lane for each locality group, and cuts those into files.
struct RunWriter<'a, N> {
    tablet: &'a Tablet,

    numbers: &'a mut N,
    as_of: SeqNo,
    buffer_bytes: usize,
    lanes: Vec<(Lane, Option<Writer>)>,
}

impl<'a, N: FileNumbers> RunWriter<'a, N> {
    fn new(
        tablet: &'a Tablet,
        schema: &Schema,
        input_bytes: usize,
        as_of: SeqNo,
        numbers: &'a mut N,
    ) -> Self {
        let shared = &*tablet.shared;
        let lane = |group: Group<'_>| {
            let tokens = (group.name == Group::DEFAULT).then(Family::tokens);
            let families =
                group.families.into_iter().chain(tokens).map(|family| family.id).collect();
            Lane {
                group: group.name.to_owned(),
                settings: group.settings,
                families,
                files: Vec::new(),
            }
        };
        let lanes = schema.groups().into_iter().map(lane).filter(|lane| !lane.families.is_empty());
        let lanes: Vec<_> = lanes.map(|lane| (lane, None)).collect();
        let buffer_bytes = input_bytes.min(shared.file_bytes) / 16 * 17 / lanes.len();
        Self { tablet, numbers, as_of, buffer_bytes, lanes }
    }

    async fn write(
        mut self,
        mut merge: Merge<'_>,
        mut resolver: Resolver<'_>,
        range: &RowRange,
        keep_tombstones: bool,
    ) -> Result<Run> {
        let mut target = KeyBuf::default();
        merge.open(range).await?;
        while let Some(first) = merge.entry() {
            resolver.start_row(first.key.row);
            let mut row_bytes = 0;
            while let Some(entry) = merge.entry().filter(|entry| resolver.is_in_row(entry)) {
                let mut skip = Skip::Nothing;
                row_bytes += ENTRY_BYTES + entry.key.column.len() + entry.value.len();
                match resolver.judge(entry) {
                    Verdict::Cell(family) => self.add(entry, Some(family.id)),
                    Verdict::Tombstone(family) if keep_tombstones => {
                        self.add(entry, family.map(|family| family.id));
                    }
                    Verdict::Tombstone(_) => {}
                    Verdict::Hidden(further) => skip = further,
                }
                advance!(merge, resolver, skip, target);
                // Files end between rows, so that a row is one read, unless it is too large for that.
                if row_bytes >= self.tablet.shared.file_bytes / 8 {
                    row_bytes = 0;
                    self.make_room(Some(resolver.row())).await?;
                }
            }
            self.make_room(None).await?;
        }
        for lane in 0..self.lanes.len() {
            self.finish_file(lane, None).await?;
        }
        let lanes =
            self.lanes.into_iter().map(|(lane, _)| lane).filter(|lane| !lane.files.is_empty());
        Ok(Run {
            written_micros: self.tablet.shared.runtime.now_micros(),
            lanes: lanes.collect(),
            share: None,
        })
    }

    /// Stores the largest file if the lanes together hold a file's worth. `open_row` may go on.
    async fn make_room(&mut self, open_row: Option<&[u8]>) -> Result<()> {
        consume_budget().await;
        let sizes =
            self.lanes.iter().map(|(_, writer)| writer.as_ref().map_or(0, Writer::size_bytes));
        if sizes.clone().sum::<usize>() >= self.tablet.shared.file_bytes {
            let (largest, _) =
                sizes.enumerate().max_by_key(|(_, size)| *size).expect("a lane has it");
            Box::pin(self.finish_file(largest, open_row)).await?;
        }
        Ok(())
    }

    /// An entry with no family, a row tombstone, goes to every lane.
    fn add(&mut self, entry: ostraca_model::Entry<'_>, family: Option<FamilyId>) {
        for (lane, writer) in &mut self.lanes {
            if family.is_none_or(|id| lane.families.contains(&id)) {
                let writer =
                    writer.get_or_insert_with(|| Writer::new(lane.settings, self.buffer_bytes));
                writer.add(entry, family.unwrap_or_default());
            }
        }
    }

    async fn finish_file(&mut self, lane: usize, open_row: Option<&[u8]>) -> Result<()> {
        let (lane, writer) = &mut self.lanes[lane];
        if let Some(writer) = writer.take() {
            let (info, content) = writer.finish(self.numbers.next().await?, self.as_of, open_row);
            let files = &self.tablet.shared.files;
            // A bulk load should not fill the page cache, at the cost of what is being read.
            let is_bulk = self.tablet.is_unread() && info.bytes >= LARGE_FILE_BYTES;
            files
                .create(&info, content, if is_bulk { Caching::Bypass } else { Caching::Keep })
                .await?;
            lane.files.push(info);
        }
        Ok(())
    }
}
