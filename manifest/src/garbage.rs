//! Objects that nothing refers to any more. They stay in the root until they are deleted.

use std::collections::BTreeSet;
use std::ops::Range;

use ostraca_model::{FileId, Incarnation, Slot, slot_name};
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

impl Objects {
    pub fn names(&self) -> Vec<String> {
        match self {
            Self::File(file) => vec![file.to_string()],
            Self::Page(page) => vec![page.to_string()],
            Self::Log { log, slots } => {
                (slots.start.0..slots.end.0).map(|slot| slot_name(*log, Slot(slot))).collect()
            }
        }
    }
}

impl Manifest {
    pub fn discard(&mut self, objects: Objects) {
        self.header.garbage.push(Garbage { objects, since_micros: self.header.time_micros });
    }

    /// Discards each file that `before` could reach, published or not, and this version cannot.
    /// Deriving garbage, rather than having each edit report it, keeps shared files safe.
    pub(crate) fn discard_files_dropped_since(&mut self, before: &Self) {
        let mut dropped = &before.files_changed_from(self) - &self.files_changed_from(before);
        // Most commits drop nothing, and need not look through every tablet for another holder.
        if !dropped.is_empty() {
            for kept in self.files() {
                dropped.remove(&kept.id);
            }
        }
        dropped.into_iter().for_each(|file| self.discard(Objects::File(file)));
    }

    /// The files that are unpublished, or in a tablet that `other` does not have as it is.
    fn files_changed_from(&self, other: &Self) -> BTreeSet<FileId> {
        let mut files: BTreeSet<_> = self.unpublished_files().collect();
        for entry in self.tables.values().filter(|entry| !other.shares_table(entry)) {
            let changed = entry.beside(other).filter(|(ours, theirs)| *theirs != Some(*ours));
            files.extend(changed.flat_map(|(tablet, _)| tablet.files()).map(|file| file.id));
        }
        files
    }
}
