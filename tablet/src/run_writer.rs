//! Sorts entries into one lane for each locality group, and cuts those into files.

use bytes::Bytes;
use ostraca_manifest::{Lane, Run};
use ostraca_model::filter::Skip;
use ostraca_model::{
    Entry, Family, FamilyId, FileId, FileInfo, Group, KeyBuf, Result, RowRange, Schema, SeqNo,
};
use ostraca_sstable::Writer;
use tokio::task::coop::consume_budget;

use crate::merge::Merge;
use crate::resolver::{Resolver, Verdict, advance};

/// About what a stored entry takes beyond its column and value.
const ENTRY_BYTES: usize = 16;

/// Hands out names that the manifest has reserved.
pub trait FileNumbers: Send {
    fn next(&mut self) -> impl Future<Output = Result<FileId>> + Send;
}

pub trait FileSink: FileNumbers {
    fn create(
        &mut self,
        info: &FileInfo,
        content: Bytes,
    ) -> impl Future<Output = Result<()>> + Send;
}

pub struct RunWriter {
    as_of: SeqNo,
    written_micros: i64,
    file_bytes: usize,
    buffer_bytes: usize,
    /// Of the current row, since there was last a chance to end a file.
    row_bytes: usize,
    lanes: Vec<(Lane, Option<Writer>)>,
}

impl RunWriter {
    pub fn new(
        schema: &Schema,
        input_bytes: usize,
        file_bytes: usize,
        as_of: SeqNo,
        now_micros: i64,
    ) -> Self {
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
        let buffer_bytes = input_bytes.min(file_bytes) / 16 * 17 / lanes.len();
        Self { as_of, written_micros: now_micros, file_bytes, buffer_bytes, row_bytes: 0, lanes }
    }

    /// Writes whatever in `range` still counts.
    pub(crate) async fn write(
        mut self,
        mut merge: Merge<'_>,
        mut resolver: Resolver<'_>,
        range: &RowRange,
        keep_tombstones: bool,
        sink: &mut impl FileSink,
    ) -> Result<Run> {
        let mut target = KeyBuf::default();
        merge.open(range).await?;
        while let Some(first) = merge.entry() {
            resolver.start_row(first.key.row);
            while let Some(entry) = merge.entry().filter(|entry| resolver.is_in_row(entry)) {
                let mut skip = Skip::Nothing;
                match resolver.judge(entry) {
                    Verdict::Cell(family) => self.add(entry, Some(family.id)),
                    Verdict::Tombstone(family) if keep_tombstones => {
                        self.add(entry, family.map(|family| family.id));
                    }
                    Verdict::Tombstone(_) => {}
                    Verdict::Hidden(further) => skip = further,
                }
                advance!(merge, resolver, skip, target);
                if self.is_in_large_row() {
                    self.make_room(Some(resolver.row()), sink).await?;
                }
            }
            self.make_room(None, sink).await?;
        }
        self.finish(sink).await
    }

    /// Keys must ascend. An entry with no family, a row tombstone, goes to every lane.
    pub fn add(&mut self, entry: Entry<'_>, family: Option<FamilyId>) {
        self.row_bytes += ENTRY_BYTES + entry.key.column.len() + entry.value.len();
        for (lane, writer) in &mut self.lanes {
            if family.is_none_or(|id| lane.families.contains(&id)) {
                let writer =
                    writer.get_or_insert_with(|| Writer::new(lane.settings, self.buffer_bytes));
                writer.add(entry, family.unwrap_or_default());
            }
        }
    }

    /// Files end between rows, so that a row is one read, unless it is too large for that.
    pub fn is_in_large_row(&self) -> bool {
        self.row_bytes >= self.file_bytes / 8
    }

    /// Stores the largest file if the lanes together hold a file's worth. Call it after each row,
    /// and inside a large one with that as `open_row`.
    pub async fn make_room(
        &mut self,
        open_row: Option<&[u8]>,
        sink: &mut impl FileSink,
    ) -> Result<()> {
        consume_budget().await;
        self.row_bytes = 0;
        let sizes =
            self.lanes.iter().map(|(_, writer)| writer.as_ref().map_or(0, Writer::size_bytes));
        if sizes.clone().sum::<usize>() >= self.file_bytes {
            let (largest, _) =
                sizes.enumerate().max_by_key(|(_, size)| *size).expect("a lane has it");
            Box::pin(self.finish_file(largest, open_row, sink)).await?;
        }
        Ok(())
    }

    pub async fn finish(mut self, sink: &mut impl FileSink) -> Result<Run> {
        for lane in 0..self.lanes.len() {
            self.finish_file(lane, None, sink).await?;
        }
        let lanes =
            self.lanes.into_iter().map(|(lane, _)| lane).filter(|lane| !lane.files.is_empty());
        Ok(Run { written_micros: self.written_micros, lanes: lanes.collect(), ..Run::default() })
    }

    async fn finish_file(
        &mut self,
        lane: usize,
        open_row: Option<&[u8]>,
        sink: &mut impl FileSink,
    ) -> Result<()> {
        let (lane, writer) = &mut self.lanes[lane];
        if let Some(writer) = writer.take() {
            let (info, content) = writer.finish(sink.next().await?, self.as_of, open_row);
            sink.create(&info, content).await?;
            lane.files.push(info);
        }
        Ok(())
    }
}
