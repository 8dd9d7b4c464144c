//! Flushes and compactions: merge some sources, keep what still counts, and write a new run.
//! The result is an edit for the master. Nothing changes until that is published.

use std::ops::Range;

use bytes::Bytes;
use ostraca_manifest::{Run, TabletEdit, TabletMeta};
use ostraca_model::{FileId, FileInfo, Result, Schema, SeqNo};
use ostraca_sstable::Caching;

use crate::merge::{Merge, Source};
use crate::resolver::Resolver;
use crate::{FileNumbers, FileSink, RunWriter, Tablet};

const LARGE_FILE_BYTES: u64 = 1 << 20;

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
        let output = self.run_writer(&view.schema, input_bytes, flushed);
        // With no files a tombstone has nothing left to hide. A replay may have begun from an
        // entry that an earlier try has since added to.
        let meta = &view.stored.meta;
        let keep_tombstones = !meta.runs.is_empty() || meta.log != meta.owner;
        let sink = &mut Output { tablet: self, numbers };
        let run = output.write(merge, resolver, self.range(), keep_tombstones, sink).await?;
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
        let output = self.run_writer(&schema, input_bytes, meta.flushed);
        let sink = &mut Output { tablet: self, numbers };
        Ok(Some(TabletEdit::Compact {
            inputs: inputs.to_vec(),
            output: output.write(merge, resolver, self.range(), !is_oldest, sink).await?,
            schema_version: schema.version,
        }))
    }

    fn run_writer(&self, schema: &Schema, input_bytes: usize, as_of: SeqNo) -> RunWriter {
        RunWriter::new(
            schema,
            input_bytes,
            self.shared.file_bytes,
            as_of,
            self.shared.runtime.now_micros(),
        )
    }
}

/// Stores a tablet's own files.
struct Output<'a, N> {
    tablet: &'a Tablet,
    numbers: &'a mut N,
}

impl<N: FileNumbers> FileNumbers for Output<'_, N> {
    async fn next(&mut self) -> Result<FileId> {
        self.numbers.next().await
    }
}

impl<N: FileNumbers> FileSink for Output<'_, N> {
    async fn create(&mut self, info: &FileInfo, content: Bytes) -> Result<()> {
        // A stream of writes should not fill the page cache, at the cost of what is being read.
        let is_bulk = self.tablet.is_unread() && info.bytes >= LARGE_FILE_BYTES;
        let caching = if is_bulk { Caching::Bypass } else { Caching::Keep };
        self.tablet.shared.files.create(info, content, caching).await
    }
}
