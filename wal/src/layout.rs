//! Chooses each batch's place in the log.

use bytes::Bytes;
use ostraca_model::{Commit, Incarnation, Slot};

use crate::Batch;
use crate::sectors::{SECTOR_BYTES, frame, framed_bytes};

/// A slot is shared if it could hold this many batches like its first, and like those before it.
/// Blanks cost writing too.
const FEWEST_SHARERS: usize = 8;

pub struct Layout {
    log: Incarnation,
    /// Zero gives each batch a slot of its own.
    shared_slot_bytes: usize,
    /// The first slot that may yet be written to, and how much of it has been.
    slot: Slot,
    used_bytes: usize,
    /// A moving mean, so that a stray small batch among large ones does not open a shared slot.
    usual_batch_bytes: usize,
}

/// Creates its slot if `offset` is zero.
pub struct Write {
    pub slot: Slot,
    pub offset: u64,
    pub content: Bytes,
}

impl Layout {
    pub fn new(log: Incarnation, shared_slot_bytes: usize) -> Self {
        Self { log, shared_slot_bytes, slot: Slot(0), used_bytes: 0, usual_batch_bytes: 0 }
    }

    /// No later batch goes below this.
    pub fn open_slot(&self) -> Slot {
        self.slot
    }

    pub fn place(&mut self, batch: Batch, commit: Commit) -> Write {
        let most_bytes = framed_bytes(batch.most_bytes());
        let counted_bytes = most_bytes.min(self.shared_slot_bytes);
        self.usual_batch_bytes = (self.usual_batch_bytes * 7 + counted_bytes) / 8;
        let fits = self.used_bytes + most_bytes + SECTOR_BYTES <= self.shared_slot_bytes;
        if self.used_bytes > 0 && !fits {
            (self.slot, self.used_bytes) = (self.slot.next(), 0);
        }
        let (slot, offset) = (self.slot, self.used_bytes as u64);
        let batch = batch.encode(self.log, slot, commit);
        let expected_bytes = most_bytes.max(self.usual_batch_bytes);
        if offset == 0 && expected_bytes * FEWEST_SHARERS > self.shared_slot_bytes {
            self.slot = slot.next();
            return Write { slot, offset, content: batch };
        }
        self.used_bytes += framed_bytes(batch.len());
        let least_bytes = if offset == 0 { self.shared_slot_bytes } else { 0 };
        Write { slot, offset, content: frame(&batch, least_bytes) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_batches_share_a_slot_only_once_large_ones_have_stopped() {
        const SLOT_BYTES: usize = 1 << 20;
        let mut layout = Layout::new(Incarnation(1), SLOT_BYTES);
        let mut place = |bytes| {
            let batch = Batch { records: vec![(0, vec![1; bytes].into())] };
            layout.place(batch, Commit(0))
        };
        for _ in 0..8 {
            place(SLOT_BYTES / 2);
        }
        assert!(place(100).content.len() < 200);
        let opened = (0..20).filter(|_| place(100).content.len() == SLOT_BYTES).count();
        assert_eq!(opened, 1);
        assert!(place(100).offset > 0);
    }
}
