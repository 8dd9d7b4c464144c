//! What is known about an SSTable without reading it.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{FamilyId, FileId, RowRange, SeqNo};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileInfo {
    pub id: FileId,
    pub bytes: u64,
    /// The size of its index, filter and footer, which one ranged read fetches.
    pub tail_bytes: u64,
    pub first_row: Bytes,
    pub last_row: Bytes,
    pub rows: u64,
    pub tombstones: u64,
    pub families: Vec<FamilyStats>,
    /// No entry is newer than this, and every range drop up to it has been applied.
    pub as_of: SeqNo,
}

impl FileInfo {
    /// From its first row to its last.
    pub fn span(&self) -> RowRange {
        RowRange { start: self.first_row.clone(), end: Some(RowRange::successor(&self.last_row)) }
    }
}

/// The cells of one family in one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FamilyStats {
    pub id: FamilyId,
    /// Keys and values, before compression.
    pub bytes: u64,
    pub oldest: i64,
    pub newest: i64,
}
