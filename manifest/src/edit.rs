//! The changes that a tablet server asks the master to commit.
//!
//! Each states what it assumes and is safe to send twice. The answer is the tablet as it now
//! stands, so the server never has to know whether this copy, an earlier one or none took effect.

use std::sync::Arc;

use ostraca_model::{Epoch, FileId, Incarnation, Result, SeqNo, Slot, TableId, TabletId};
use serde::{Deserialize, Serialize};

use crate::{Manifest, Objects, RangeDrop, Run, TabletMeta};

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
        tablet: TabletId,
        epoch: Epoch,
        edit: TabletEdit,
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
    /// `inputs` are all the files of some neighbouring runs, newest first.
    Compact {
        inputs: Vec<FileId>,
        output: Run,
        schema_version: u64,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Committed {
    /// `None` unless the edit was to a tablet that the server still owns.
    pub tablet: Option<Arc<TabletMeta>>,
}

impl Manifest {
    pub fn apply(&mut self, from: Incarnation, edit: ServerEdit) -> Result<Committed> {
        let server = self.live_server_mut(from)?;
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
            ServerEdit::Tablet { table, tablet, epoch, edit } => {
                // Files that leave this set without entering a tablet become garbage.
                let mut is_fresh = true;
                for file in edit.new_run().into_iter().flat_map(Run::files) {
                    is_fresh &= server.unpublished_files.remove(&file.id.number);
                }
                let tablet = self.table_mut(table).and_then(|entry| {
                    let owned = |meta: &&mut Arc<TabletMeta>| {
                        (meta.id, meta.owner, meta.epoch) == (tablet, from, epoch)
                    };
                    let meta = entry.tablets.iter_mut().find(owned)?;
                    if is_fresh {
                        edit.apply(Arc::make_mut(meta), entry.table.schema.version);
                    }
                    Some(meta.clone())
                });
                return Ok(Committed { tablet });
            }
        }
        Ok(Committed { tablet: None })
    }
}

impl TabletEdit {
    pub fn new_run(&self) -> Option<&Run> {
        match self {
            Self::Flush { run, .. } | Self::Compact { output: run, .. } => Some(run),
            Self::AdoptLog => None,
        }
    }

    fn apply(self, tablet: &mut TabletMeta, current_schema: u64) {
        match self {
            Self::Flush { run, drops, flushed } if flushed > tablet.flushed => {
                tablet.runs.insert(0, run);
                tablet.drops.extend(drops);
                tablet.flushed = flushed;
            }
            Self::AdoptLog => tablet.log = tablet.owner,
            // Under an older schema it may have dropped cells that the rules now keep.
            Self::Compact { inputs, output, schema_version }
                if schema_version == current_schema =>
            {
                let is_input = |run: &Run| run.files().any(|file| inputs.contains(&file.id));
                let start = tablet.runs.iter().take_while(|run| !is_input(run)).count();
                let end = start + tablet.runs[start..].iter().take_while(|r| is_input(r)).count();
                let found = tablet.runs[start..end].iter().flat_map(Run::files).map(|file| file.id);
                if found.eq(inputs.iter().copied()) {
                    tablet.runs.splice(start..end, [output]);
                }
            }
            Self::Flush { .. } | Self::Compact { .. } => {}
        }
        tablet.tidy();
    }
}
