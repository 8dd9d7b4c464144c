//! Objects that nothing refers to any more. They stay in the root until they are deleted.

use std::collections::BTreeSet;
use std::ops::Range;

use ostraca_model::{FileId, Incarnation, Slot};
use serde::{Deserialize, Serialize};

use crate::{Manifest, PageId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Garbage {
    pub objects: Objects,
    pub since_micros: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Objects {
    File(FileId),
    Page(PageId),
    Log { log: Incarnation, slots: Range<Slot> },
}

impl Manifest {
    pub fn discard(&mut self, objects: Objects) {
        self.header.garbage.push(Garbage { objects, since_micros: self.header.time_micros });
    }

    /// Discards each file that `before` could reach, published or not, and this version cannot.
    /// Deriving garbage, rather than having each edit report it, keeps shared files safe.
    pub(crate) fn discard_files_dropped_since(&mut self, before: &Self) {
        let changed = before.tables.iter().filter(|(id, entry)| {
            self.tables.get(id).is_none_or(|now| !std::sync::Arc::ptr_eq(now, entry))
        });
        let published = changed.flat_map(|(_, entry)| &entry.tablets).flat_map(|t| t.files());
        let mut dropped: BTreeSet<FileId> =
            published.map(|file| file.id).chain(before.unpublished_files()).collect();
        for kept in self.files().map(|file| file.id).chain(self.unpublished_files()) {
            dropped.remove(&kept);
        }
        dropped.into_iter().for_each(|file| self.discard(Objects::File(file)));
    }
}
