//! The memory that answers take from when they are read until their callers have them.
//!
//! Callers that stop reading must neither grow the process nor stop those that do read. So once
//! a quarter of it is taken, reads go on in small pages and keep nothing between them. Only when
//! all of it is taken are large reads turned away.

use std::sync::Arc;

use ostraca_runtime::{Budget, Charge};

#[derive(Clone)]
pub struct Outbox(Arc<Budget>);

impl Outbox {
    pub fn new(limit_bytes: usize) -> Self {
        Self(Budget::new(limit_bytes))
    }

    /// Room for a read to go at full speed, if there is any.
    /// Such a read can come to hold twice as much again in pages that it has yet to send.
    pub fn reserve(&self, bytes: usize) -> Option<Charge> {
        (self.0.used_bytes() < self.0.limit_bytes() / 4).then(|| self.0.charge(bytes))
    }

    pub fn charge(&self, bytes: usize) -> Charge {
        self.0.charge(bytes)
    }

    pub fn is_full(&self) -> bool {
        !self.0.has_room()
    }
}
