//! Cells as readers see them, and where a read delivers them.

use bytes::Bytes;

use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell<'a> {
    pub row: &'a [u8],
    pub family: &'a str,
    pub qualifier: &'a [u8],
    pub timestamp: i64,
    pub value: &'a [u8],
    pub label: Option<&'a str>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OwnedCell {
    pub family: String,
    pub qualifier: Bytes,
    pub timestamp: i64,
    pub value: Bytes,
    pub label: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Row {
    pub key: Bytes,
    pub cells: Vec<OwnedCell>,
}

/// Receives a read's cells in order, borrowed straight from blocks and memtables.
pub trait RowSink: Send {
    fn cell(&mut self, cell: &Cell<'_>) -> Result<()>;

    /// Ends a row that had at least one cell.
    fn end_row(&mut self);

    /// Whether the read should pause after this row.
    fn is_full(&self) -> bool;
}

/// "Seen" is what reached the filter, and includes what was returned.
#[derive(Clone, Copy, Debug, Default)]
pub struct ScanStats {
    pub rows_seen: u64,
    pub rows_returned: u64,
    pub cells_seen: u64,
    pub cells_returned: u64,
}
