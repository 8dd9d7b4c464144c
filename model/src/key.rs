//! The order of stored entries, shared by memtables and SSTables.

use std::cmp::Ordering;

use crate::SeqNo;
use crate::codec::Malformed;

/// The order of slices, without a call to `memcmp`. That costs more than comparing a short key
/// does, and on some processors a hundred nanoseconds for an empty one.
#[inline]
pub fn compare(mut a: &[u8], mut b: &[u8]) -> Ordering {
    while let (Some((x, rest_a)), Some((y, rest_b))) =
        (a.split_first_chunk(), b.split_first_chunk())
    {
        if x != y {
            return u64::from_be_bytes(*x).cmp(&u64::from_be_bytes(*y));
        }
        (a, b) = (rest_a, rest_b);
    }
    a.iter().cmp(b)
}

/// See [`compare`].
#[inline]
pub fn same(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len() && compare(a, b).is_eq()
}

/// Tombstones sort before what they hide, so one forward pass resolves a row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// The column is empty.
    #[default]
    DeleteRow = 0,
    /// The column is the family's prefix alone.
    DeleteFamily = 1,
    /// The value is the deleted [`TimeRange`](crate::TimeRange).
    DeleteColumn = 2,
    Put = 3,
}

impl TryFrom<u8> for Kind {
    type Error = Malformed;

    #[inline]
    fn try_from(byte: u8) -> Result<Self, Malformed> {
        let kinds = [Self::DeleteRow, Self::DeleteFamily, Self::DeleteColumn, Self::Put];
        kinds.get(usize::from(byte)).copied().ok_or(Malformed)
    }
}

/// Sorts by row, column and kind, then newest timestamp, then latest write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key<'a> {
    pub row: &'a [u8],
    /// The [family's prefix](crate::Family::prefix), then the qualifier.
    pub column: &'a [u8],
    pub kind: Kind,
    /// Zero in a tombstone.
    pub timestamp: i64,
    pub seq: SeqNo,
}

impl<'a> Key<'a> {
    /// Below every entry of the row.
    pub fn row_start(row: &'a [u8]) -> Self {
        Self::column_start(row, &[])
    }

    pub fn is_row_start(&self) -> bool {
        self.column.is_empty()
            && (self.kind, self.timestamp, self.seq) == (Kind::DeleteRow, i64::MAX, SeqNo::MAX)
    }

    /// Below every entry of the column, tombstones included.
    pub fn column_start(row: &'a [u8], column: &'a [u8]) -> Self {
        Self { row, column, kind: Kind::DeleteRow, timestamp: i64::MAX, seq: SeqNo::MAX }
    }
}

impl Ord for Key<'_> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        compare(self.row, other.row)
            .then_with(|| compare(self.column, other.column))
            .then_with(|| self.kind.cmp(&other.kind))
            .then_with(|| (other.timestamp, other.seq).cmp(&(self.timestamp, self.seq)))
    }
}

impl PartialOrd for Key<'_> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// A [`Key`] that owns, and reuses, its buffers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyBuf {
    pub row: Vec<u8>,
    pub column: Vec<u8>,
    pub kind: Kind,
    pub timestamp: i64,
    pub seq: SeqNo,
}

impl KeyBuf {
    #[inline]
    pub fn as_key(&self) -> Key<'_> {
        let Self { row, column, kind, timestamp, seq } = self;
        Key { row, column, kind: *kind, timestamp: *timestamp, seq: *seq }
    }

    #[inline]
    pub fn set(&mut self, key: Key<'_>) {
        key.row.clone_into(&mut self.row);
        key.column.clone_into(&mut self.column);
        (self.kind, self.timestamp, self.seq) = (key.kind, key.timestamp, key.seq);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub key: Key<'a>,
    pub value: &'a [u8],
}
