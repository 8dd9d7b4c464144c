//! Marks that last exactly as long as the process that made them. Only a directory has them.

use std::any::Any;

use ostraca_model::{ErrorKind, Result};

use crate::Store;

/// Keeps a mark until it is dropped, or the process ends.
pub type Presence = Box<dyn Any + Send + Sync>;

impl Store {
    /// Returns `None` if someone else has the mark.
    pub async fn mark_presence(&self, name: &str) -> Result<Option<Presence>> {
        self.retry("lock", name, ErrorKind::Unavailable, || self.backend.mark_presence(name)).await
    }

    /// Whether whoever made the mark has provably gone. In a bucket nobody ever has.
    pub async fn is_deserted(&self, name: &str) -> Result<bool> {
        self.retry("lock", name, ErrorKind::Unavailable, || self.backend.is_deserted(name)).await
    }
}
