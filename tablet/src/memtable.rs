//! Recent writes, sorted in memory.
//!
//! Insert-only: every key holds a sequence number, so none is ever replaced. Replacing a key in
//! the skip list would hide it from concurrent readers for a moment.

use std::cmp::Ordering;
use std::ops::{Bound, Range};
use std::sync::Arc;

use bytes::Bytes;
use crossbeam_skiplist::{SkipSet, set};
use ostraca_manifest::RangeDrop;
use ostraca_model::codec::Malformed;
use ostraca_model::{Entry, Key, Kind, SeqNo};
use ostraca_runtime::{Budget, Charge};
use parking_lot::RwLock;

use crate::record::{self, Change};

/// A skip list node of average height, as the allocator rounds it.
const NODE_BYTES: usize = size_of::<Node>() + 40;
const RECORD_OVERHEAD_BYTES: usize = 64;

pub struct Memtable {
    nodes: SkipSet<Node>,
    drops: RwLock<Vec<RangeDrop>>,
    charge: Charge,
}

struct Node {
    /// The start of the row, which settles most comparisons without a second cache miss.
    head: [u64; 2],
    record: Bytes,
    row: Range<u32>,
    column: Range<u32>,
    value: Range<u32>,
    kind: Kind,
    timestamp: i64,
    seq: SeqNo,
}

impl Node {
    /// `entry` must borrow from `record`.
    fn new(record: &Bytes, Entry { key, value }: Entry<'_>) -> Self {
        let span = |part: &[u8]| {
            let start = part.as_ptr().addr() - record.as_ptr().addr();
            start as u32..(start + part.len()) as u32
        };
        let mut head = [0; 16];
        let known = key.row.len().min(head.len());
        head[..known].copy_from_slice(&key.row[..known]);
        let head = u128::from_be_bytes(head);
        Self {
            head: [(head >> 64) as u64, head as u64],
            record: record.clone(),
            row: span(key.row),
            column: span(key.column),
            value: span(value),
            kind: key.kind,
            timestamp: key.timestamp,
            seq: key.seq,
        }
    }

    /// A node to search with.
    fn probe(key: Key<'_>) -> Self {
        let bytes = Bytes::from([key.row, key.column].concat());
        let (row, column) = bytes.split_at(key.row.len());
        Self::new(&bytes, Entry { key: Key { row, column, ..key }, value: column })
    }

    #[inline]
    fn part(&self, span: &Range<u32>) -> &[u8] {
        &self.record[span.start as usize..span.end as usize]
    }

    #[inline]
    fn key(&self) -> Key<'_> {
        let Self { kind, timestamp, seq, .. } = *self;
        Key { row: self.part(&self.row), column: self.part(&self.column), kind, timestamp, seq }
    }
}

impl Ord for Node {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.head.cmp(&other.head).then_with(|| self.key().cmp(&other.key()))
    }
}

impl PartialOrd for Node {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Node {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Node {}

impl Memtable {
    pub fn new(budget: &Arc<Budget>) -> Self {
        Self { nodes: SkipSet::new(), drops: RwLock::default(), charge: budget.charge(0) }
    }

    /// Adds a log record's changes, and returns the last one's sequence number.
    pub fn apply(&self, record: &Bytes) -> Result<SeqNo, Malformed> {
        let mut bytes = RECORD_OVERHEAD_BYTES + record.len() / 8 * 9;
        let last = record::decode(record, |change| match change {
            Change::Entry(entry) => {
                self.nodes.insert(Node::new(record, entry));
                bytes += NODE_BYTES;
            }
            Change::Drop(range, seq) => self.drops.write().push(RangeDrop { range, seq }),
        });
        self.charge.grow(bytes);
        last
    }

    pub fn size_bytes(&self) -> usize {
        self.charge.bytes()
    }

    pub(crate) fn leave_budget(&self) {
        self.charge.release();
    }

    pub(crate) fn drops(&self) -> Vec<RangeDrop> {
        self.drops.read().clone()
    }

    pub fn cursor(&self) -> MemtableCursor<'_> {
        MemtableCursor { nodes: &self.nodes, at: None }
    }
}

pub struct MemtableCursor<'a> {
    nodes: &'a SkipSet<Node>,
    at: Option<set::Entry<'a, Node>>,
}

impl MemtableCursor<'_> {
    #[inline]
    pub fn entry(&self) -> Option<Entry<'_>> {
        let node = self.at.as_ref()?.value();
        Some(Entry { key: node.key(), value: node.part(&node.value) })
    }

    #[inline]
    pub fn step(&mut self) {
        self.at = self.at.as_ref().and_then(set::Entry::next);
    }

    /// Moves to the first entry at or above `target`.
    pub fn seek(&mut self, target: Key<'_>) {
        if !self.nodes.is_empty() {
            self.at = self.nodes.lower_bound(Bound::Included(&Node::probe(target)));
        }
    }

    /// Moves to the last entry below `target`, or the very last for `None`.
    pub fn seek_before(&mut self, target: Option<Key<'_>>) {
        let probe = target.map(Node::probe);
        self.at = self.nodes.upper_bound(probe.as_ref().map_or(Bound::Unbounded, Bound::Excluded));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::RecordBuilder;

    #[test]
    fn rows_sort_bytewise_whatever_their_first_sixteen_bytes() {
        let rows: [&[u8]; 6] =
            [b"a", b"a\0", b"a\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0", b"a\x01", b"b", b"\xff"];
        let mut record = RecordBuilder::with_capacity(0);
        for row in rows.iter().rev() {
            record.start_row(row);
            record.add(Kind::DeleteRow, None, 0, b"");
        }
        let budget = Budget::new(1 << 20);
        let memtable = Memtable::new(&budget);
        assert_eq!(memtable.apply(&record.finish(SeqNo::MIN)).unwrap().counter, 5);
        assert_eq!(budget.used_bytes(), memtable.size_bytes());

        let mut cursor = memtable.cursor();
        cursor.seek(Key::row_start(b""));
        for row in rows {
            assert_eq!(cursor.entry().unwrap().key.row, row);
            cursor.step();
        }
        assert_eq!(cursor.entry(), None);
    }
}
