//! Which items were asked for not long ago, roughly.
//!
//! Putting an item into a full cache costs as much as reading it from a local file, and most items
//! of a scattered load are never asked for again. So some are cached only when seen twice.

use std::hash::{BuildHasher, Hash};
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::quality::FixedState;

pub struct Sightings(Box<[AtomicU16]>);

impl Sightings {
    /// It remembers about this many.
    pub fn new(items: usize) -> Self {
        Self(std::iter::repeat_with(AtomicU16::default).take(items.max(64)).collect())
    }

    /// Notes the item, and returns whether it had been seen.
    pub fn is_repeat(&self, item: impl Hash) -> bool {
        let hash = FixedState::default().hash_one(item);
        let mark = hash as u16 | 1;
        self.0[(hash >> 16) as usize % self.0.len()].swap(mark, Relaxed) == mark
    }
}
