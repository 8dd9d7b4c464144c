//! Everything that a read of a tablet draws on, taken in one step.

use std::ops::Range;
use std::sync::Arc;

use ostraca_manifest::{Lane, RangeDrop, Run, TabletMeta};
use ostraca_model::filter::Scope;
use ostraca_model::{RowRange, Schema, SeqNo};
use ostraca_sstable::{Access, Cursor, File, Files};

use crate::lane::LaneCursor;
use crate::memtable::Memtable;
use crate::merge::{Merge, Source};

#[derive(Clone)]
pub struct View {
    /// At least as new as any under which the memtables or the files were written.
    pub schema: Arc<Schema>,
    /// Newest first. The first takes the writes.
    pub memtables: Vec<Arc<Memtable>>,
    pub stored: Arc<Stored>,
    /// Whether reads go past the caches.
    pub is_bulk: bool,
}

/// One version of a tablet's manifest entry, with its files open.
pub struct Stored {
    pub meta: Arc<TabletMeta>,
    pub crowding: usize,
    /// By run, then by lane.
    files: Vec<Vec<Arc<[Arc<File>]>>>,
}

impl Stored {
    pub fn open(meta: Arc<TabletMeta>, files: &Arc<Files>) -> Arc<Self> {
        let open = |lane: &Lane| lane.files.iter().map(|info| files.open(info)).collect();
        let files = meta.runs.iter().map(|run| run.lanes.iter().map(open).collect()).collect();
        Arc::new(Self { crowding: crate::policy::crowding(&meta.runs), meta, files })
    }

    fn lanes(&self, runs: Range<usize>) -> impl Iterator<Item = (&Run, &Lane, &Arc<[Arc<File>]>)> {
        (self.meta.runs[runs.clone()].iter().zip(&self.files[runs])).flat_map(|(run, files)| {
            run.lanes.iter().zip(files).map(move |(lane, files)| (run, lane, files))
        })
    }

    fn cursor(&self, run: &Run, files: Arc<[Arc<File>]>, access: Access) -> LaneCursor {
        LaneCursor::new(Cursor::new(files, access), run, &self.meta.range)
    }

    pub fn bulk_cursors(&self, runs: Range<usize>) -> Vec<LaneCursor> {
        self.lanes(runs)
            .map(|(run, _, files)| self.cursor(run, files.clone(), Access::Bulk))
            .collect()
    }
}

impl View {
    /// A cursor for each lane that can affect a read of `scope` in `rows`, over just the files that
    /// can.
    pub fn cursors(&self, scope: &Scope, rows: &RowRange) -> Vec<LaneCursor> {
        let touches = |lane: &Lane| {
            let ends = lane.files.first().zip(lane.files.last());
            ends.is_some_and(|(first, last)| rows.touches(&first.first_row, &last.last_row))
        };
        let cursor = |(run, lane, files): (&Run, &Lane, &Arc<[Arc<File>]>)| {
            let access = match self.schema.group_settings(&lane.group).in_memory {
                _ if self.is_bulk => Access::Bulk,
                true => Access::Resident,
                false => Access::Cached,
            };
            if !scope.limits_time() {
                return self.stored.cursor(run, files.clone(), access);
            }
            let needed = files.iter().filter(|file| scope.needs(&file.info, &self.schema));
            self.stored.cursor(run, needed.cloned().collect(), access)
        };
        (self.stored.lanes(0..self.stored.files.len()))
            .filter(|(_, lane, _)| {
                touches(lane) && lane.families.iter().any(|&id| scope.has_family(id))
            })
            .map(cursor)
            .collect()
    }

    pub fn merge<'a>(&'a self, cursors: &'a mut [LaneCursor]) -> Merge<'a> {
        let memtables = self.memtables.iter().map(|memtable| Source::Memory(memtable.cursor()));
        Merge::new(memtables.chain(cursors.iter_mut().map(Source::Files)).collect())
    }

    pub fn drops(&self, visible: SeqNo) -> Vec<RangeDrop> {
        let recent = self.memtables.iter().flat_map(|memtable| memtable.drops());
        let all = recent.chain(self.stored.meta.drops.iter().cloned());
        all.filter(|drop| drop.seq <= visible).collect()
    }
}
