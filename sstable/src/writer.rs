//! Builds one file in memory, so that it can be stored with a single conditional put.

use bytes::Bytes;
use ostraca_model::{Entry, FamilyId, FamilyStats, FileId, FileInfo, GroupSettings, Kind, SeqNo};
use ostraca_store::PageBuffer;

use crate::block::{BlockBuilder, DATA_RESTART_INTERVAL};
use crate::bloom::{RowFilter, RowHash};
use crate::compression::Packer;
use crate::index::encode_handle;
use crate::tail::Tail;

/// A block ends with a row, so that a point read needs just one, unless it grows this many
/// times too large.
const BLOCK_STRETCH: usize = 4;

pub struct Writer {
    settings: GroupSettings,
    out: PageBuffer,
    block: BlockBuilder,
    index: BlockBuilder,
    packer: Packer,
    rows: Vec<RowHash>,
    first_row: Bytes,
    tombstones: u64,
    families: Vec<FamilyStats>,
}

impl Writer {
    /// `expected_bytes` saves the buffer from being copied as it grows.
    pub fn new(settings: GroupSettings, expected_bytes: usize) -> Self {
        let out = PageBuffer::with_capacity(expected_bytes);
        Self {
            settings,
            out,
            block: BlockBuilder::new(DATA_RESTART_INTERVAL),
            index: BlockBuilder::new(1),
            packer: Packer::new(settings.compression),
            rows: Vec::new(),
            first_row: Bytes::new(),
            tombstones: 0,
            families: Vec::new(),
        }
    }

    /// Keys must ascend. `family` is that of a cell, and is not used for a tombstone.
    pub fn add(&mut self, entry: Entry<'_>, family: FamilyId) {
        let key = entry.key;
        if self.is_empty() {
            self.first_row = Bytes::copy_from_slice(key.row);
        } else {
            assert!(self.block.last_key() < key, "SSTable keys must ascend");
        }
        let new_row = self.is_empty() || !ostraca_model::same(self.block.last_key().row, key.row);
        let stretch = if new_row { 1 } else { BLOCK_STRETCH };
        if self.block.size_bytes() >= self.settings.block_bytes as usize * stretch {
            self.finish_block(!new_row);
        }
        if new_row {
            self.rows.push(RowHash::of(key.row));
        }
        self.count(entry, family);
        self.block.add(entry);
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// About how much memory it holds, and so an upper estimate of the file's size.
    pub fn size_bytes(&self) -> usize {
        self.written() as usize
            + self.block.size_bytes()
            + self.index.size_bytes()
            + self.rows.len() * 8
    }

    /// `open_row` is a row that the next file may have more of.
    pub fn finish(
        mut self,
        id: FileId,
        as_of: SeqNo,
        open_row: Option<&[u8]>,
    ) -> (FileInfo, Bytes) {
        assert!(!self.is_empty(), "an SSTable has at least one entry");
        self.finish_block(open_row == Some(self.block.last_key().row));
        let data_bytes = self.written();
        let filter = self.settings.bloom.then(|| RowFilter::new(&self.rows));
        self.index.finish(|index| Tail::write(self.out.end(), index, filter.as_ref()));
        let info = FileInfo {
            id,
            bytes: self.written(),
            tail_bytes: self.written() - data_bytes,
            first_row: self.first_row,
            last_row: Bytes::copy_from_slice(self.block.last_key().row),
            rows: self.rows.len() as u64,
            tombstones: self.tombstones,
            families: self.families,
            as_of,
        };
        (info, self.out.freeze())
    }

    fn written(&self) -> u64 {
        self.out.content().len() as u64
    }

    fn count(&mut self, Entry { key, value }: Entry<'_>, id: FamilyId) {
        if key.kind != Kind::Put {
            self.tombstones += 1;
            return;
        }
        let position = self.families.iter().position(|stats| stats.id == id).unwrap_or_else(|| {
            self.families.push(FamilyStats { id, bytes: 0, oldest: i64::MAX, newest: i64::MIN });
            self.families.len() - 1
        });
        let stats = &mut self.families[position];
        stats.bytes += (key.row.len() + key.column.len() + value.len()) as u64;
        stats.oldest = stats.oldest.min(key.timestamp);
        stats.newest = stats.newest.max(key.timestamp);
    }

    fn finish_block(&mut self, row_continues: bool) {
        let start = self.written();
        self.block.finish(|block| self.packer.pack(block, self.out.end()));
        let handle = encode_handle(start..self.written(), row_continues);
        self.index.add(Entry { key: self.block.last_key(), value: &handle });
    }
}
