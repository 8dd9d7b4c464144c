//! The end of a file, read in one request and kept in memory: its index and bloom filter.
//!
//! The tail is an envelope around `index* | bloom*` (each length-prefixed; the bloom may be
//! empty), followed by the envelope's size (u32 LE) so that a file can be opened alone.
//! The index is a block with one entry, and one restart, for each data block. The key is that
//! block's last key, and the value is `offset | size | row continues (1)`.

use std::ops::Range;

use bytes::Bytes;
use ostraca_model::codec::{Format, Malformed, Reader, put_sized, put_varint};
use ostraca_model::{Error, Key, Result};

use crate::block::Block;
use crate::bloom::{RowFilter, RowHash};

const FORMAT: Format = Format { name: "SSTable", magic: *b"OSST", version: 1 };

pub struct Tail {
    index: Block,
    filter: Option<RowFilter>,
    /// What all the index's rows begin with.
    prefix: Vec<u8>,
    /// Searching these two misses the processor's cache far less than searching the index.
    marks: Vec<Mark>,
    /// The head of the last mark in each group.
    fences: Vec<u64>,
}

const MARKS_PER_FENCE: usize = 8;

/// Of one block.
struct Mark {
    /// Of its last row, after the prefix.
    head: u64,
    end: u64,
}

/// Seven bytes, and then the length up to 8. So equal heads of short rows are of equal rows.
fn head(rest: &[u8]) -> u64 {
    let seven =
        (0..7).fold(0, |head, at| head << 8 | u64::from(rest.get(at).copied().unwrap_or(0)));
    seven << 8 | rest.len().min(8) as u64
}

pub struct BlockHandle<'a> {
    pub last_key: Key<'a>,
    pub bytes: Range<u64>,
    /// Whether the next block, here or in the next file, may start inside this one's last row.
    pub row_continues: bool,
}

impl BlockHandle<'_> {
    pub fn encode_value(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(12);
        put_varint(&mut out, self.bytes.start);
        put_varint(&mut out, self.bytes.end - self.bytes.start);
        out.push(self.row_continues.into());
        out
    }

    /// Whether the next block can hold a row below `end`.
    pub fn leads_below(&self, end: Option<&[u8]>) -> bool {
        let row = self.last_key.row;
        let is_last_row = |end: &[u8]| end.split_last() == Some((&0, row));
        end.is_none_or(|end| row < end && (self.row_continues || !is_last_row(end)))
    }
}

impl Tail {
    pub fn write(out: &mut Vec<u8>, index: &[u8], filter: Option<&RowFilter>) {
        let start = out.len();
        FORMAT.wrap(out, |out| {
            put_sized(out, index);
            put_sized(out, filter.map_or(&[], RowFilter::as_bytes));
        });
        out.extend_from_slice(&((out.len() - start) as u32).to_le_bytes());
    }

    /// `bytes` follow `data_bytes` of blocks.
    pub fn decode(object: &str, bytes: &[u8], data_bytes: u64) -> Result<Self> {
        let envelope = bytes
            .split_last_chunk()
            .filter(|(envelope, size)| u32::from_le_bytes(**size) as usize == envelope.len())
            .ok_or_else(|| Error::damaged(object, "its footer is wrong"))?
            .0;
        let mut body = Reader(FORMAT.unwrap(object, envelope)?);
        let mut parse = || -> Result<Self, Malformed> {
            let (index, filter) = (body.sized()?, body.sized()?);
            let mut tail = Self {
                prefix: Vec::new(),
                marks: Vec::new(),
                fences: Vec::new(),
                index: Block::new(Bytes::copy_from_slice(index))?,
                filter: (!filter.is_empty()).then(|| RowFilter::decode(filter)).transpose()?,
            };
            tail.check_covers(data_bytes)?;
            let (first, last) =
                (tail.handle(0)?.last_key.row, tail.handle(tail.blocks() - 1)?.last_key.row);
            let shared = first.iter().zip(last).take_while(|(a, b)| a == b).count();
            let mut marks = Vec::with_capacity(tail.blocks());
            for block in 0..tail.blocks() {
                let BlockHandle { last_key, bytes, .. } = tail.handle(block)?;
                marks.push(Mark {
                    head: head(last_key.row.get(shared..).unwrap_or_default()),
                    end: bytes.end,
                });
            }
            let fences = marks
                .chunks(MARKS_PER_FENCE)
                .filter_map(<[_]>::last)
                .map(|mark| mark.head)
                .collect();
            (tail.prefix, tail.marks, tail.fences) = (first[..shared].to_vec(), marks, fences);
            Ok(tail)
        };
        parse().map_err(|fault| Error::damaged(object, fault))
    }

    /// Readers rely on there being blocks, one after the other.
    fn check_covers(&self, data_bytes: u64) -> Result<(), Malformed> {
        let follow = |end, block| {
            let bytes = self.handle(block)?.bytes;
            (bytes.start == end && bytes.end > end).then_some(bytes.end).ok_or(Malformed)
        };
        let end = (0..self.blocks()).try_fold(0, follow)?;
        (end == data_bytes && end > 0).then_some(()).ok_or(Malformed)
    }

    pub fn size_bytes(&self) -> usize {
        self.index.size_bytes()
            + size_of_val(&self.marks[..])
            + size_of_val(&self.fences[..])
            + self.filter.as_ref().map_or(0, |filter| filter.as_bytes().len())
    }

    pub fn may_contain(&self, row: &[u8]) -> bool {
        self.filter.as_ref().is_none_or(|filter| filter.may_contain(RowHash::of(row)))
    }

    pub fn blocks(&self) -> usize {
        self.index.restarts()
    }

    /// The first block with a key at or above `target`; `blocks()` if there is none.
    pub fn find(&self, target: Key<'_>) -> Result<usize, Malformed> {
        let Some(wanted) = target.row.strip_prefix(&self.prefix[..]).map(head) else {
            return Ok(if *target.row < *self.prefix { 0 } else { self.blocks() });
        };
        let passed = (self.fences.partition_point(|&head| head < wanted) * MARKS_PER_FENCE)
            .min(self.marks.len());
        let first = passed
            + self.marks[passed..]
                .iter()
                .take(MARKS_PER_FENCE)
                .filter(|mark| mark.head < wanted)
                .count();
        if (wanted as u8) < 8 && target.is_row_start() {
            return Ok(first);
        }
        let is_alike = |mark: &Mark| mark.head == wanted;
        let alike = match &self.marks[first..] {
            [one, two, ..] if is_alike(one) && is_alike(two) => {
                self.marks[first..].partition_point(is_alike)
            }
            rest => usize::from(rest.first().is_some_and(is_alike)),
        };
        self.index.restarts_below_among(target, first..first + alike)
    }

    pub fn bytes_of(&self, block: usize) -> Range<u64> {
        block.checked_sub(1).map_or(0, |before| self.marks[before].end)..self.marks[block].end
    }

    pub fn handle(&self, block: usize) -> Result<BlockHandle<'_>, Malformed> {
        let entry = self.index.at_restart(block)?;
        let mut value = Reader(entry.value);
        let (offset, size) = (value.varint()?, value.varint()?);
        let bytes = offset..offset.checked_add(size).ok_or(Malformed)?;
        Ok(BlockHandle { last_key: entry.key, bytes, row_continues: value.byte()? != 0 })
    }
}
