//! A block: entries in key order, each sharing prefixes with the one before.
//!
//! ```text
//! entry    shared_row | row_suffix* | shared_column | column_suffix* | kind (1)
//!          | timestamp | epoch | counter | value*          (varints; * is length-prefixed)
//! block    entry... | restart offset (u32 LE)... | restart count (u32 LE)
//! ```
//!
//! An entry at a restart shares nothing, so a search can start there.

use std::ops::Range;

use bytes::Bytes;
use ostraca_model::codec::{Malformed, Reader, put_seq, put_sized, put_varint};
use ostraca_model::{Entry, Key, KeyBuf};

pub const DATA_RESTART_INTERVAL: usize = 16;

pub struct BlockBuilder {
    bytes: Vec<u8>,
    restarts: Vec<u32>,
    restart_interval: usize,
    entries: usize,
    last: KeyBuf,
}

impl BlockBuilder {
    pub fn new(restart_interval: usize) -> Self {
        let last = KeyBuf::default();
        Self { bytes: Vec::new(), restarts: Vec::new(), restart_interval, entries: 0, last }
    }

    pub fn add(&mut self, Entry { key, value }: Entry<'_>) {
        let restart = self.entries.is_multiple_of(self.restart_interval);
        if restart {
            self.restarts.push(self.bytes.len() as u32);
        }
        for (part, before) in [(key.row, &self.last.row), (key.column, &self.last.column)] {
            let shared = part.iter().zip(before).take_while(|(a, b)| !restart && a == b).count();
            put_varint(&mut self.bytes, shared as u64);
            put_sized(&mut self.bytes, &part[shared..]);
        }
        self.bytes.push(key.kind as u8);
        put_varint(&mut self.bytes, key.timestamp as u64);
        put_seq(&mut self.bytes, key.seq);
        put_sized(&mut self.bytes, value);
        self.last.set(key);
        self.entries += 1;
    }

    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// The last key added, even if its block has been finished.
    pub(crate) fn last_key(&self) -> Key<'_> {
        self.last.as_key()
    }

    /// Lends the finished block to `take`, and starts the next one.
    pub fn finish<T>(&mut self, take: impl FnOnce(&[u8]) -> T) -> T {
        let count = self.restarts.len() as u32;
        self.bytes.extend(self.restarts.drain(..).chain([count]).flat_map(u32::to_le_bytes));
        let taken = take(&self.bytes);
        self.bytes.clear();
        self.entries = 0;
        taken
    }
}

#[derive(Clone, Default)]
pub struct Block {
    bytes: Bytes,
    entries_end: usize,
    restarts: usize,
}

/// An entry as stored: the key holds only the suffixes of its row and column.
struct Stored<'a> {
    shared_row: usize,
    shared_column: usize,
    key: Key<'a>,
    value: Range<usize>,
}

impl Block {
    pub fn new(bytes: Bytes) -> Result<Self, Malformed> {
        let (rest, count) = bytes.split_last_chunk().ok_or(Malformed)?;
        let restarts = u32::from_le_bytes(*count) as usize;
        let entries_end = rest.len().checked_sub(restarts * 4).ok_or(Malformed)?;
        Ok(Self { bytes, entries_end, restarts })
    }

    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn restarts(&self) -> usize {
        self.restarts
    }

    /// A copy that does not keep a larger buffer alive.
    pub(crate) fn detached(&self) -> Self {
        Self { bytes: Bytes::copy_from_slice(&self.bytes), ..*self }
    }

    pub(crate) fn at_restart(&self, restart: usize) -> Result<Entry<'_>, Malformed> {
        let Stored { key, value, .. } = self.stored_at(self.restart_offset(restart))?;
        Ok(Entry { key, value: &self.bytes[value] })
    }

    /// How many restarts have a key below `target`.
    fn restarts_below(&self, target: Key<'_>) -> Result<usize, Malformed> {
        let (mut low, mut high) = (0, self.restarts);
        while low < high {
            let middle = low.midpoint(high);
            if self.at_restart(middle)?.key < target {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Ok(low)
    }

    fn restart_offset(&self, restart: usize) -> usize {
        let offsets = self.bytes[self.entries_end..].as_chunks().0;
        u32::from_le_bytes(offsets[restart]) as usize
    }

    #[inline(always)]
    fn stored_at(&self, offset: usize) -> Result<Stored<'_>, Malformed> {
        let mut reader = Reader(self.bytes.get(offset..self.entries_end).ok_or(Malformed)?);
        let (shared_row, row) = (reader.varint()? as usize, reader.sized()?);
        let (shared_column, column) = (reader.varint()? as usize, reader.sized()?);
        let kind = reader.byte()?.try_into()?;
        let key = Key { row, column, kind, timestamp: reader.varint()? as i64, seq: reader.seq()? };
        let value_bytes = reader.sized()?.len();
        let end = self.entries_end - reader.0.len();
        Ok(Stored { shared_row, shared_column, key, value: end - value_bytes..end })
    }
}

/// A position in one block, or past its end.
#[derive(Default)]
pub struct BlockCursor {
    block: Block,
    key: KeyBuf,
    /// It also ends the entry. `None` past the end.
    value: Option<Range<usize>>,
    offset: usize,
}

impl BlockCursor {
    /// Changes to `block`, with no position in it yet.
    pub fn open(&mut self, block: Block) {
        self.block = block;
        self.leave();
    }

    pub fn leave(&mut self) {
        self.value = None;
    }

    #[inline]
    pub fn entry(&self) -> Option<Entry<'_>> {
        Some(Entry { key: self.key.as_key(), value: &self.block.bytes[self.value.clone()?] })
    }

    #[inline]
    pub fn key(&self) -> Option<Key<'_>> {
        self.value.is_some().then(|| self.key.as_key())
    }

    pub fn first(&mut self) -> Result<(), Malformed> {
        self.read_at(0)
    }

    #[inline]
    pub fn advance(&mut self) -> Result<(), Malformed> {
        self.read_at(self.value.as_ref().map_or(usize::MAX, |value| value.end))
    }

    /// Once there is no entry, tells the end of the block from one that did not decode.
    pub(crate) fn check_end(&self) -> Result<(), Malformed> {
        if self.offset < self.block.entries_end { Err(Malformed) } else { Ok(()) }
    }

    /// Moves to the first entry at or above `target`.
    pub fn seek(&mut self, target: Key<'_>) -> Result<(), Malformed> {
        let restart = self.block.restarts_below(target)?.saturating_sub(1);
        let offset = self.block.restart_offset(restart);
        if self.offset < offset || self.key().is_none_or(|key| key > target) {
            self.read_at(offset)?;
        }
        while self.key().is_some_and(|key| key < target) {
            self.advance()?;
        }
        Ok(())
    }

    /// Moves to the last entry below `target`, or the very last for `None`.
    pub fn seek_before(&mut self, target: Option<Key<'_>>) -> Result<(), Malformed> {
        let below = target.map_or(Ok(self.block.restarts), |key| self.block.restarts_below(key))?;
        self.leave();
        let Some(restart) = below.checked_sub(1) else { return Ok(()) };
        // Entries only decode forwards: find the last that qualifies, then decode up to it.
        let start = self.block.restart_offset(restart);
        let mut last = start;
        self.read_at(start)?;
        while self.key().is_some_and(|key| target.is_none_or(|target| key < target)) {
            last = self.offset;
            self.advance()?;
        }
        self.read_at(start)?;
        while self.offset < last {
            self.advance()?;
        }
        Ok(())
    }

    #[inline]
    fn read_at(&mut self, offset: usize) -> Result<(), Malformed> {
        self.offset = offset;
        self.value = None;
        if offset < self.block.entries_end {
            let Stored { shared_row, shared_column, key, value } = self.block.stored_at(offset)?;
            self.key.row.truncate(shared_row);
            self.key.row.extend_from_slice(key.row);
            self.key.column.truncate(shared_column);
            self.key.column.extend_from_slice(key.column);
            (self.key.kind, self.key.timestamp, self.key.seq) = (key.kind, key.timestamp, key.seq);
            self.value = Some(value);
        }
        Ok(())
    }
}
