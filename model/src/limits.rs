//! Cloud Bigtable's limits, which Ostraca keeps so that programs move either way, and its own.

use crate::{Error, Result};

pub const ROW_KEY_BYTES: usize = 4 << 10;
pub const QUALIFIER_BYTES: usize = 16 << 10;
pub const VALUE_BYTES: usize = 100 << 20;
pub const ROW_MUTATION_BYTES: usize = 200 << 20;
pub const ROW_READ_BYTES: usize = 256 << 20;
pub const MESSAGE_BYTES: usize = 256 << 20;
pub const MUTATIONS_PER_REQUEST: usize = 100_000;
/// Each takes some 200 bytes while it is being read.
pub const KEYS_PER_READ: usize = 500_000;
pub const FILTER_BYTES: usize = 20_480;
pub const FILTER_DEPTH: usize = 20;
/// Chained interleaves multiply the copies of a cell, so a short filter could make billions.
pub const FILTER_COPIES_PER_CELL: usize = 16_384;
pub const LABEL_CHARS: usize = 15;
pub const VERSION_RULE_BYTES: usize = 500;
pub const TABLE_ID_CHARS: usize = 50;
pub const FAMILY_ID_CHARS: usize = 64;
pub const TABLES_PER_INSTANCE: usize = 1_000;
/// Beyond this many, the oldest deleted tables can no longer be undeleted.
pub const DELETED_TABLES: usize = 1_000;
pub const SNAPSHOTS_PER_TABLE: usize = 150;
/// Those that scans have pinned are counted apart.
pub const SCANS_PER_TABLE: usize = 1_000;
pub const SPLITS_PER_SCAN: u64 = 100_000;
pub const UNFINISHED_LOADS: usize = 1_000;
/// Of all tokens together. Each node reads them every second.
pub const GRANTS: usize = 20_000;
pub const GRANTS_PER_TOKEN: usize = 1_000;
pub const GROUPS: usize = 32;
pub const INITIAL_SPLITS: usize = 10_000;
pub const TOKEN_MIN_BYTES: usize = 8;
pub const TOKEN_WINDOW_MICROS: i64 = 15 * 60 * 1_000_000;

pub fn check_bytes(field: &str, bytes: usize, limit: usize) -> Result<()> {
    if bytes > limit {
        return Err(Error::invalid(format!("{field} is {bytes} bytes; the limit is {limit}")));
    }
    Ok(())
}

pub fn check_count(field: &str, count: usize, limit: usize) -> Result<()> {
    if count > limit {
        return Err(Error::invalid(format!("{field} has {count} items; the limit is {limit}")));
    }
    Ok(())
}

pub fn check_row_key(field: &str, key: &[u8]) -> Result<()> {
    if key.is_empty() {
        return Err(Error::invalid("Row keys must be non-empty").within(field));
    }
    check_bytes(field, key.len(), ROW_KEY_BYTES)
}
