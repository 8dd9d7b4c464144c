//! Divides one memory budget among everything that a node keeps.

use ostraca_sstable::CacheSizes;

const MIB: usize = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub struct MemoryPlan {
    pub memtable_bytes: usize,
    /// The part of that which bulk loads may take.
    pub load_bytes: usize,
    /// The indexes and read-ahead of batch jobs.
    pub batch_read_bytes: usize,
    /// A tablet is flushed when its memtables reach this.
    pub flush_bytes: usize,
    /// The size of an SSTable. Flushes and compactions each have room to build two at a time,
    /// which is set aside so that a full node can always drain.
    pub file_bytes: usize,
    pub caches: CacheSizes,
    /// Requests that have been read but not yet answered: this much from clients of the
    /// Bigtable API, and as much again from other nodes and the Rust client.
    pub request_bytes: usize,
    /// Open calls, from each of those two.
    pub call_bytes: usize,
    /// Answers that their callers have yet to take.
    pub outbox_bytes: usize,
}

impl MemoryPlan {
    pub fn new(total_bytes: usize) -> Self {
        let percent = |share: usize| total_bytes / 100 * share;
        Self {
            memtable_bytes: percent(28),
            load_bytes: percent(16),
            batch_read_bytes: percent(3),
            flush_bytes: percent(8).min(128 * MIB),
            file_bytes: percent(2).min(64 * MIB),
            caches: CacheSizes {
                tail_bytes: percent(9),
                block_bytes: percent(13),
                row_bytes: percent(4),
                resident_bytes: percent(12),
                read_ahead_bytes: percent(5),
            },
            request_bytes: percent(3),
            call_bytes: percent(2).max(16 * MIB),
            outbox_bytes: percent(8).max(8 * MIB),
        }
    }
}
