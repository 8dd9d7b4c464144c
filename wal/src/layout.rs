//! Chooses each batch's place in the log.

use bytes::Bytes;
use ostraca_model::{Commit, Incarnation, Slot};

use crate::Batch;
use crate::sectors::{SECTOR_BYTES, frame, framed_bytes};

/// A slot is shared if it could hold this many batches like its first. Blanks cost writing too.
const FEWEST_SHARERS: usize = 8;

pub struct Layout {
    log: Incarnation,
    /// Zero gives each batch a slot of its own.
    shared_slot_bytes: usize,
    /// The first slot that may yet be written to, and how much of it has been.
    slot: Slot,
    used_bytes: usize,
}

/// Creates its slot if `offset` is zero.
pub struct Write {
    pub slot: Slot,
    pub offset: u64,
    pub content: Bytes,
}

impl Layout {
    pub fn new(log: Incarnation, shared_slot_bytes: usize) -> Self {
        Self { log, shared_slot_bytes, slot: Slot(0), used_bytes: 0 }
    }

    /// No later batch goes below this.
    pub fn open_slot(&self) -> Slot {
        self.slot
    }

    pub fn place(&mut self, batch: Batch, commit: Commit) -> Write {
        let most_bytes = framed_bytes(batch.most_bytes());
        let fits = self.used_bytes + most_bytes + SECTOR_BYTES <= self.shared_slot_bytes;
        if self.used_bytes > 0 && !fits {
            (self.slot, self.used_bytes) = (self.slot.next(), 0);
        }
        let (slot, offset) = (self.slot, self.used_bytes as u64);
        let batch = batch.encode(self.log, slot, commit);
        if offset == 0 && most_bytes * FEWEST_SHARERS > self.shared_slot_bytes {
            self.slot = slot.next();
            return Write { slot, offset, content: batch };
        }
        self.used_bytes += framed_bytes(batch.len());
        let least_bytes = if offset == 0 { self.shared_slot_bytes } else { 0 };
        Write { slot, offset, content: frame(&batch, least_bytes) }
    }
}
