//! Which block holds a key. It is far smaller than the stored index that it is built from, because
//! a node's random reads are only quick while every file's index fits in memory.

use std::ops::Range;

use ostraca_model::codec::{Malformed, Reader, put_varint};
use ostraca_model::{Entry, Key, KeyBuf, RowRange};

use crate::block::Block;

const HEADS_PER_FENCE: usize = 8;
/// Above every column, since those begin with ASCII.
const PAST_COLUMNS: &[u8] = &[0xff];

#[derive(Default)]
pub struct Index {
    /// The last row of each block, one after the other.
    rows: Vec<u8>,
    ends: Vec<Ends>,
    /// For the blocks that end inside a row, or end a row that began in an earlier one.
    cuts: Vec<Cut>,
    /// How many bytes all the rows begin with alike.
    shared: usize,
    /// Of each row, after those. Searching these misses the processor's cache far less.
    heads: Vec<u64>,
    /// The last head of each group.
    fences: Vec<u64>,
}

struct Cut {
    block: usize,
    last_key: KeyBuf,
    row_continues: bool,
}

/// Where a block ends in the file, and its last row in `rows`.
#[derive(Clone, Copy, Default)]
struct Ends {
    block: u32,
    row: u32,
}

/// Seven bytes, and then the length up to 8. So equal heads of short rows are of equal rows.
fn head(rest: &[u8]) -> u64 {
    let seven =
        (0..7).fold(0, |head, at| head << 8 | u64::from(rest.get(at).copied().unwrap_or(0)));
    seven << 8 | rest.len().min(8) as u64
}

/// The value of a block's entry in the stored index. `row_continues` says that the next block, here
/// or in the next file, may start inside this one's last row.
pub fn encode_handle(bytes: Range<u64>, row_continues: bool) -> Vec<u8> {
    let mut out = Vec::with_capacity(12);
    put_varint(&mut out, bytes.start);
    put_varint(&mut out, bytes.end - bytes.start);
    out.push(row_continues.into());
    out
}

impl Index {
    /// Readers rely on there being blocks, one after the other, that fill `data_bytes`.
    pub fn new(stored: &Block, data_bytes: u64) -> Result<Self, Malformed> {
        let mut index = Self { ends: Vec::with_capacity(stored.restarts()), ..Self::default() };
        let mut end = 0;
        for block in 0..stored.restarts() {
            let Entry { key, value } = stored.at_restart(block)?;
            let mut handle = Reader(value);
            let (offset, size) = (handle.varint()?, handle.varint()?);
            if offset != end || size == 0 {
                return Err(Malformed);
            }
            end = offset.saturating_add(size);
            index.rows.extend_from_slice(key.row);
            let narrow = |number: u64| u32::try_from(number).or(Err(Malformed));
            index.ends.push(Ends { block: narrow(end)?, row: narrow(index.rows.len() as u64)? });
            let row_continues = handle.byte()? != 0;
            if row_continues || index.cuts.last().is_some_and(|cut| cut.last_key.row == key.row) {
                let cut = Cut { block, last_key: KeyBuf::default(), row_continues };
                index.cuts.push_mut(cut).last_key.set(key);
            }
        }
        if end != data_bytes || end == 0 {
            return Err(Malformed);
        }
        index.rows.shrink_to_fit();
        let (first, last) = (index.last_row(0), index.last_row(index.blocks() - 1));
        index.shared = first.iter().zip(last).take_while(|(a, b)| a == b).count();
        let head_of = |block| head(index.last_row(block).get(index.shared..).unwrap_or_default());
        index.heads = (0..index.blocks()).map(head_of).collect();
        index.fences =
            index.heads.chunks(HEADS_PER_FENCE).filter_map(<[_]>::last).copied().collect();
        Ok(index)
    }

    pub fn size_bytes(&self) -> usize {
        let cut = |cut: &Cut| size_of_val(cut) + cut.last_key.row.len() + cut.last_key.column.len();
        self.rows.len()
            + size_of_val(&self.ends[..])
            + size_of_val(&self.heads[..])
            + size_of_val(&self.fences[..])
            + self.cuts.iter().map(cut).sum::<usize>()
    }

    pub fn blocks(&self) -> usize {
        self.ends.len()
    }

    /// The first block that may have a key at or above `target`; `blocks()` if there is none. If
    /// `target` lies past the last entry of a block's last row, it may still be that block.
    pub fn find(&self, target: Key<'_>) -> usize {
        let prefix = &self.rows[..self.shared];
        let Some(wanted) = target.row.strip_prefix(prefix).map(head) else {
            return if target.row < prefix { 0 } else { self.blocks() };
        };
        let passed = (self.fences.partition_point(|&head| head < wanted) * HEADS_PER_FENCE)
            .min(self.blocks());
        let group = self.heads[passed..].iter().take(HEADS_PER_FENCE);
        let mut low = passed + group.filter(|&&head| head < wanted).count();
        if (wanted as u8) < 8 && target.is_row_start() {
            return low;
        }
        let mut high = low
            + match &self.heads[low..] {
                alike @ [_, second, ..] if *second == wanted => {
                    alike.partition_point(|&head| head == wanted)
                }
                rest => usize::from(rest.first() == Some(&wanted)),
            };
        while low < high {
            let middle = low.midpoint(high);
            let whole_row = || Key::column_start(self.last_row(middle), PAST_COLUMNS);
            if self.cut(middle).map_or_else(whole_row, |cut| cut.last_key.as_key()) < target {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low
    }

    pub fn bytes_of(&self, block: usize) -> Range<u64> {
        self.starts(block).block.into()..self.ends[block].block.into()
    }

    pub fn last_row(&self, block: usize) -> &[u8] {
        &self.rows[self.starts(block).row as usize..self.ends[block].row as usize]
    }

    /// Whether the block after this one can hold a row below `end`.
    pub fn leads_below(&self, block: usize, end: Option<&[u8]>) -> bool {
        let row = self.last_row(block);
        let is_last_row = |end| RowRange::is_successor(row, end);
        end.is_none_or(|end| {
            row < end && (!is_last_row(end) || self.cut(block).is_some_and(|cut| cut.row_continues))
        })
    }

    fn starts(&self, block: usize) -> Ends {
        block.checked_sub(1).map(|before| self.ends[before]).unwrap_or_default()
    }

    fn cut(&self, block: usize) -> Option<&Cut> {
        self.cuts.binary_search_by_key(&block, |cut| cut.block).ok().map(|at| &self.cuts[at])
    }
}
