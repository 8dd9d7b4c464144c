//! What the manifest knows of one tablet.

use bytes::Bytes;
use ostraca_model::{
    Epoch, FamilyId, FileInfo, GroupSettings, Incarnation, RowRange, SeqNo, TabletId,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TabletMeta {
    pub id: TabletId,
    pub range: RowRange,
    /// Someone asked for a tablet to start here, so it is merged with the one before only on
    /// request.
    pub is_pinned: bool,
    pub owner: Incarnation,
    pub epoch: Epoch,
    /// The log that holds what is not flushed. It is a former owner's until that is replayed.
    pub log: Incarnation,
    /// Everything up to here is in `runs` and `drops`.
    pub flushed: SeqNo,
    /// Newest first. Each holds a stretch of its rows' history, in commit order.
    pub runs: Vec<Run>,
    /// Those that some file has not had applied.
    pub drops: Vec<RangeDrop>,
}

/// One owner's spell with one tablet.
pub type Tenure = (TabletId, Epoch);

/// The output of one flush or compaction, or part of a bulk load.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub written_micros: i64,
    pub lanes: Vec<Lane>,
    /// Set once a split has cut through one of its files.
    pub share: Option<Share>,
    /// The sequence number of all its entries, if they were written before that was known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stamp: Option<SeqNo>,
}

/// The part of a run's files that a tablet may serve. The rest is another's, which may since
/// have deleted those rows, so even a merge must not bring them back into view.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub range: RowRange,
    pub bytes: u64,
}

/// One locality group's part of a run, as the group was defined when it was written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lane {
    pub group: String,
    pub settings: GroupSettings,
    /// A read of one of these finds all of the run's cells and tombstones for it here.
    pub families: Vec<FamilyId>,
    /// In key order. Only a very large row is in more than one.
    pub files: Vec<FileInfo>,
}

/// Hides everything in the range that was written before `seq`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RangeDrop {
    pub range: RowRange,
    pub seq: SeqNo,
}

impl RangeDrop {
    pub fn affects(&self, file: &FileInfo) -> bool {
        file.as_of < self.seq && self.range.touches(&file.first_row, &file.last_row)
    }
}

impl Run {
    pub fn files(&self) -> impl Iterator<Item = &FileInfo> {
        self.lanes.iter().flat_map(|lane| &lane.files)
    }

    /// The size of the tablet's share of it.
    pub fn bytes(&self) -> u64 {
        let whole = self.files().map(|file| file.bytes).sum();
        self.share.as_ref().map_or(whole, |share| share.bytes.min(whole))
    }

    /// From the first row of its files to the last.
    pub fn span(&self) -> RowRange {
        let start = self.files().map(|file| &file.first_row).min().cloned().unwrap_or_default();
        let last = self.files().map(|file| &file.last_row).max();
        RowRange {
            start,
            end: Some(last.map_or_else(Bytes::new, |last| RowRange::successor(last))),
        }
    }

    /// The rows that it may serve.
    pub fn range(&self) -> RowRange {
        self.share.as_ref().map(|share| share.range.clone()).unwrap_or_default()
    }

    #[must_use]
    pub fn stamped(mut self, seq: SeqNo) -> Self {
        self.lanes.iter_mut().flat_map(|lane| &mut lane.files).for_each(|file| file.as_of = seq);
        Self { stamp: Some(seq), ..self }
    }

    /// Takes in a run whose rows all come after its own.
    pub fn extend(&mut self, next: Self) {
        for lane in next.lanes {
            let is_alike = |own: &&mut Lane| {
                (&own.group, own.settings, &own.families)
                    == (&lane.group, lane.settings, &lane.families)
            };
            match self.lanes.iter_mut().find(is_alike) {
                Some(own) => own.files.extend(lane.files),
                None => self.lanes.push(lane),
            }
        }
    }

    /// The part of it that serves `range`. `bytes_within` estimates how much of a file lies in a
    /// range.
    pub(crate) fn clipped(
        &self,
        range: &RowRange,
        bytes_within: impl Fn(&FileInfo, &RowRange) -> u64,
    ) -> Self {
        let range = self.range().intersect(range);
        let is_within =
            |file: &&FileInfo| !range.is_empty() && range.touches(&file.first_row, &file.last_row);
        let clip = |lane: &Lane| Lane {
            group: lane.group.clone(),
            settings: lane.settings,
            families: lane.families.clone(),
            files: lane.files.iter().filter(is_within).cloned().collect(),
        };
        let lanes = self.lanes.iter().map(clip).filter(|lane| !lane.files.is_empty()).collect();
        let run = Self { lanes, share: None, ..*self };
        let is_shared = run.files().any(|file| !range.covers(&file.span()));
        let bytes = run.files().map(|file| bytes_within(file, &range)).sum();
        Self { share: is_shared.then_some(Share { range, bytes }), ..run }
    }

    pub(crate) fn retain_files(&mut self, keep: impl Fn(&FileInfo) -> bool) {
        self.lanes.iter_mut().for_each(|lane| lane.files.retain(&keep));
        self.lanes.retain(|lane| !lane.files.is_empty());
    }
}

impl TabletMeta {
    pub fn tenure(&self) -> Tenure {
        (self.id, self.epoch)
    }

    pub fn files(&self) -> impl Iterator<Item = &FileInfo> {
        self.runs.iter().flat_map(Run::files)
    }

    pub fn bytes(&self) -> u64 {
        self.runs.iter().map(Run::bytes).sum()
    }

    /// The tablets below `key` and from `key` on, which list the same files. `bytes_within`
    /// estimates how much of a file lies in a range.
    pub fn split(
        &self,
        key: &Bytes,
        is_pinned: bool,
        bytes_within: impl Fn(&FileInfo, &RowRange) -> u64,
    ) -> Vec<Self> {
        let RowRange { start, end } = self.range.clone();
        let lower = (RowRange { start, end: Some(key.clone()) }, self.is_pinned);
        let upper = (RowRange { start: key.clone(), end }, is_pinned);
        let part = |(range, is_pinned)| {
            let mut part = Self { range, is_pinned, ..self.clone() };
            part.runs.iter_mut().for_each(|run| *run = run.clipped(&part.range, &bytes_within));
            part.drops.iter_mut().for_each(|drop| drop.range = drop.range.intersect(&part.range));
            part.drops.retain(|drop| !drop.range.is_empty());
            part.tidy();
            part
        };
        [lower, upper].map(part).into()
    }

    /// This tablet and the next as one. No row is in runs of both, so those can be interleaved
    /// in any way that keeps each one's order.
    #[must_use]
    pub fn merged_with(&self, next: &Self) -> Self {
        let mut runs = Vec::new();
        let (mut lower, mut upper) = (self.runs.iter().peekable(), next.runs.iter().peekable());
        // Like sizes end up as neighbours, where compaction finds them.
        while let Some(run) = lower
            .next_if(|run| upper.peek().is_none_or(|other| run.bytes() <= other.bytes()))
            .or_else(|| upper.next())
        {
            runs.push(run.clone());
        }
        Self {
            range: RowRange { start: self.range.start.clone(), end: next.range.end.clone() },
            flushed: self.flushed.max(next.flushed),
            runs,
            drops: [&self.drops[..], &next.drops].concat(),
            ..self.clone()
        }
    }

    /// Lets go of files that a drop hides whole, and then of drops that hide nothing.
    pub(crate) fn tidy(&mut self) {
        let Self { runs, drops, .. } = self;
        for run in runs.iter_mut().filter(|_| !drops.is_empty()) {
            let range = run.range();
            run.retain_files(|file| {
                let served = file.span().intersect(&range);
                !drops.iter().any(|drop| drop.affects(file) && drop.range.covers(&served))
            });
        }
        runs.retain(|run| !run.lanes.is_empty());
        drops.retain(|drop| runs.iter().flat_map(Run::files).any(|file| drop.affects(file)));
    }
}
