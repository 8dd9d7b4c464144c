//! The changes that a tablet server asks the master to commit.
//!
//! Each states what it assumes and is safe to send twice. The answer is the server's tablets as
//! they now stand, so it never has to know whether this copy, an earlier one or none took effect.

use std::sync::Arc;

use ostraca_model::{FileId, Incarnation, Result, RowRange, SeqNo, Slot, TableId};
use serde::{Deserialize, Serialize};

use crate::{Manifest, Objects, RangeDrop, Run, TabletMeta, Tenure};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ServerEdit {
    /// Claims the file numbers below this, so that files it never publishes can be deleted.
    ReserveFiles {
        below: u64,
    },
    AbandonFiles(Vec<u64>),
    TrimLog {
        floor: Slot,
    },
    Drained,
    Tablet {
        table: TableId,
        tablet: Tenure,
        edit: TabletEdit,
    },
    /// Replaces neighbouring tablets, which are flushed and no longer served, by others over the
    /// same rows: a split, a merge or a move. A new owner that has gone is replaced by the sender.
    Reshape {
        table: TableId,
        old: Vec<Tenure>,
        new: Vec<TabletMeta>,
    },
    /// Ends a bulk load's round, unless it is over. The answer has those of the held tablets that
    /// the load did not enter.
    CallOffLoad {
        round: u64,
        table: TableId,
        tablets: Vec<Tenure>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TabletEdit {
    Flush {
        run: Run,
        drops: Vec<RangeDrop>,
        flushed: SeqNo,
    },
    /// Everything in the former owner's log is flushed, and new writes go to the owner's.
    AdoptLog,
    /// Gives up a damaged file, and so whatever only it held.
    Discard(FileId),
    /// `inputs` are neighbouring runs, newest first.
    Compact {
        inputs: Vec<Run>,
        output: Run,
        schema_version: u64,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Committed {
    /// Those of the tablets that the edit was about, or that replaced them, which the server owns.
    pub tablets: Vec<Arc<TabletMeta>>,
}

impl Manifest {
    pub fn apply(&mut self, from: Incarnation, edit: ServerEdit) -> Result<Committed> {
        let server = self.live_server_mut(from)?;
        let mut tablets = Vec::new();
        match edit {
            ServerEdit::ReserveFiles { below } => {
                server.unpublished_files.extend(server.reserved_files..below);
                server.reserved_files = server.reserved_files.max(below);
            }
            ServerEdit::AbandonFiles(numbers) => {
                server.unpublished_files.retain(|number| !numbers.contains(number));
            }
            ServerEdit::Drained => server.drained = true,
            ServerEdit::TrimLog { floor } => {
                let slots = server.log_floor..floor;
                if !slots.is_empty() {
                    server.log_floor = floor;
                    self.discard(Objects::Log { log: from, slots });
                }
            }
            ServerEdit::Tablet { table, tablet, edit } => {
                // Files that leave this set without entering a tablet become garbage.
                let mut is_fresh = true;
                for file in edit.new_run().into_iter().flat_map(Run::files) {
                    is_fresh &= server.unpublished_files.remove(&file.id.number);
                }
                if let Some(at) = self.position_of(table, from, &[tablet]) {
                    let entry = self.table_mut(table).expect("it was just found");
                    let meta = &mut entry.tablets[at];
                    if is_fresh {
                        edit.apply(Arc::make_mut(meta), entry.table.schema.version);
                    }
                    tablets.push(meta.clone());
                }
            }
            ServerEdit::CallOffLoad { round, table, tablets: held } => {
                self.header.load_round.take_if(|current| *current == round);
                let now = self.tables.get(&table).into_iter().flat_map(|entry| &entry.tablets);
                tablets.extend(now.filter(|tablet| held.contains(&tablet.tenure())).cloned());
            }
            ServerEdit::Reshape { table, old, new } => {
                let range = RowRange {
                    start: new.first().map(|first| first.range.start.clone()).unwrap_or_default(),
                    end: new.last().and_then(|last| last.range.end.clone()),
                };
                self.reshape(table, from, &old, new);
                let now = self.tables.get(&table).map_or(&[][..], |entry| entry.within(&range));
                tablets.extend(now.iter().filter(|tablet| tablet.owner == from).cloned());
            }
        }
        Ok(Committed { tablets })
    }

    /// Where these tablets are in their table, if `owner` has them all and they are neighbours.
    fn position_of(&self, table: TableId, owner: Incarnation, wanted: &[Tenure]) -> Option<usize> {
        self.tables.get(&table)?.tablets.windows(wanted.len().max(1)).position(|tablets| {
            let owned = tablets.iter().filter(|tablet| tablet.owner == owner);
            owned.map(|tablet| tablet.tenure()).eq(wanted.iter().copied())
        })
    }

    fn reshape(&mut self, table: TableId, from: Incarnation, old: &[Tenure], new: Vec<TabletMeta>) {
        let Some(at) = self.position_of(table, from, old) else { return };
        // Above every parent's, so that new writes follow all that the files hold.
        let epoch = old.iter().map(|(_, epoch)| epoch.next()).max().unwrap_or_default();
        let is_move = old.len() == new.len();
        let renew = |tablet: TabletMeta| {
            let is_there = self.hosts().any(|(id, _)| id == tablet.owner);
            let owner = if is_there { tablet.owner } else { from };
            let id = if is_move { tablet.id } else { self.header.next_tablet() };
            Arc::new(TabletMeta { id, owner, epoch, log: owner, ..tablet })
        };
        let new: Vec<_> = new.into_iter().map(renew).collect();
        self.table_mut(table).expect("it was just found").tablets.splice(at..at + old.len(), new);
    }
}

impl TabletEdit {
    pub fn new_run(&self) -> Option<&Run> {
        match self {
            Self::Flush { run, .. } | Self::Compact { output: run, .. } => Some(run),
            Self::AdoptLog | Self::Discard(_) => None,
        }
    }

    pub fn apply(self, tablet: &mut TabletMeta, current_schema: u64) {
        match self {
            Self::Flush { run, drops, flushed } if flushed > tablet.flushed => {
                tablet.runs.insert(0, run);
                tablet.drops.extend(drops);
                tablet.flushed = flushed;
            }
            Self::AdoptLog => tablet.log = tablet.owner,
            Self::Discard(id) => {
                tablet.runs.iter_mut().for_each(|run| run.retain_files(|file| file.id != id))
            }
            // Under an older schema it may have dropped cells that the rules now keep.
            Self::Compact { inputs, output, schema_version }
                if schema_version == current_schema =>
            {
                let mut windows = tablet.runs.windows(inputs.len().max(1));
                if let Some(start) = windows.position(|runs| *runs == inputs) {
                    tablet.runs.splice(start..start + inputs.len(), [output]);
                }
            }
            Self::Flush { .. } | Self::Compact { .. } => {}
        }
        tablet.tidy();
    }
}
