//! What the manifest knows of one tablet.

use ostraca_model::{
    Epoch, FamilyId, FileInfo, GroupSettings, Incarnation, RowRange, SeqNo, TabletId,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TabletMeta {
    pub id: TabletId,
    pub range: RowRange,
    pub owner: Incarnation,
    pub epoch: Epoch,
    /// The log that holds what is not flushed. It is a former owner's until that is replayed.
    pub log: Incarnation,
    /// Everything up to here is in `runs` and `drops`.
    pub flushed: SeqNo,
    /// Newest first. Each holds a stretch of the tablet's history, in commit order.
    pub runs: Vec<Run>,
    /// Those that some file has not had applied.
    pub drops: Vec<RangeDrop>,
}

/// The output of one flush or compaction.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub written_micros: i64,
    pub lanes: Vec<Lane>,
}

/// One locality group's part of a run, as the group was defined when it was written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lane {
    pub group: String,
    pub settings: GroupSettings,
    /// A read of one of these finds all of the run's cells and tombstones for it here.
    pub families: Vec<FamilyId>,
    /// In key order. Only a very large row is in more than one.
    pub files: Vec<FileInfo>,
}

/// Hides everything in the range that was written before `seq`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RangeDrop {
    pub range: RowRange,
    pub seq: SeqNo,
}

impl RangeDrop {
    pub fn affects(&self, file: &FileInfo) -> bool {
        file.as_of < self.seq && self.range.touches(&file.first_row, &file.last_row)
    }

    fn hides_all_of(&self, file: &FileInfo) -> bool {
        self.affects(file)
            && self.range.contains(&file.first_row)
            && self.range.contains(&file.last_row)
    }
}

impl Run {
    pub fn files(&self) -> impl Iterator<Item = &FileInfo> {
        self.lanes.iter().flat_map(|lane| &lane.files)
    }

    pub fn bytes(&self) -> u64 {
        self.files().map(|file| file.bytes).sum()
    }
}

impl TabletMeta {
    pub fn files(&self) -> impl Iterator<Item = &FileInfo> {
        self.runs.iter().flat_map(Run::files)
    }

    /// Lets go of files that a drop hides whole, and then of drops that hide nothing.
    pub(crate) fn tidy(&mut self) {
        let Self { runs, drops, .. } = self;
        for run in runs.iter_mut() {
            for lane in &mut run.lanes {
                lane.files.retain(|file| !drops.iter().any(|drop| drop.hides_all_of(file)));
            }
            run.lanes.retain(|lane| !lane.files.is_empty());
        }
        runs.retain(|run| !run.lanes.is_empty());
        drops.retain(|drop| runs.iter().flat_map(Run::files).any(|file| drop.affects(file)));
    }
}
