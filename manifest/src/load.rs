//! Bulk loads: files that are written outside any tablet, and then enter many tablets in one
//! commit.
//!
//! The loaded cells must follow every earlier write and precede every later one, so the commit is
//! made in a *round*:
//!
//! 1. The master records the round in the manifest.
//! 2. Each owner flushes the tablets concerned, and holds their callers.
//! 3. If the round is still recorded, one commit adds the runs and gives those tablets a new epoch.
//!    The runs take its first sequence numbers, and the owners open the tablets afresh.
//!
//! An owner lets callers in again only after a commit of its own has called the round off. So it
//! can give up on a slow or dead master at any time, and no clock decides which of the two wins.

use std::collections::BTreeSet;
use std::sync::Arc;

use ostraca_model::{Error, FileId, FileInfo, Incarnation, Result, RowRange, SeqNo, TableId};
use serde::{Deserialize, Serialize};

use crate::{Manifest, Run, TableEntry, TabletMeta, Tenure};

/// It writes its files under an incarnation number of its own, which is also its id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub table: TableId,
    /// The name of the token that began it.
    pub owner: String,
    pub started_micros: i64,
    pub expires_micros: i64,
    /// File numbers below this have been handed out, and are not yet published.
    pub reserved_files: u64,
    /// Kept for a while, so that a commit is safe to repeat.
    pub published: Option<Summary>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub records: u64,
    pub cells: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub totals: Totals,
    /// Of the request to commit. It tells a repeat from a rival.
    pub checksum: u32,
}

/// What a load is to publish.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Delivery {
    /// Oldest first.
    pub runs: Vec<Run>,
    pub summary: Summary,
    /// Whether the table's rows go in the same commit.
    pub replaces: bool,
}

impl Load {
    /// Returns what it has published, if this delivery has been made already.
    pub fn repeated_by(&self, checksum: u32) -> Result<Option<Totals>> {
        match self.published {
            Some(summary) if summary.checksum != checksum => {
                Err(Error::precondition("the bulk load has been committed, with other parts"))
            }
            published => Ok(published.map(|summary| summary.totals)),
        }
    }
}

impl Delivery {
    pub fn touches(&self, tablet: &TabletMeta) -> bool {
        let mut files = self.runs.iter().flat_map(Run::files);
        self.replaces || files.any(|file| tablet.range.touches(&file.first_row, &file.last_row))
    }
}

impl Manifest {
    pub fn load(&self, table: TableId, id: Incarnation) -> Result<&Load> {
        self.header.loads.get(&id).filter(|load| load.table == table).ok_or_else(|| {
            Error::not_found(format!(
                "the table has no bulk load {id}; it may have been aborted, or have expired"
            ))
        })
    }

    pub fn unfinished_load(&mut self, table: TableId, id: Incarnation) -> Result<&mut Load> {
        if self.load(table, id)?.published.is_some() {
            return Err(Error::precondition(format!("bulk load {id} has been committed")));
        }
        Ok(self.header.loads.get_mut(&id).expect("it was just found"))
    }

    pub(crate) fn files_being_loaded(&self) -> impl Iterator<Item = FileId> {
        self.header.loads.iter().flat_map(|(&writer, load)| {
            (0..load.reserved_files).map(move |number| FileId { writer, number })
        })
    }

    /// Returns false, and changes nothing, unless the round is on and `held` has every tablet
    /// needed.
    pub fn publish_load(
        &mut self,
        table: TableId,
        id: Incarnation,
        delivery: &Delivery,
        round: u64,
        held: &BTreeSet<Tenure>,
    ) -> Result<bool> {
        let Some(before) = self.tables.get(&table).cloned() else { return Ok(false) };
        let touched = || before.tablets.iter().enumerate().filter(|(_, t)| delivery.touches(t));
        if self.header.load_round != Some(round)
            || touched().any(|(_, t)| !held.contains(&t.tenure()))
        {
            return Ok(false);
        }
        let load = self.unfinished_load(table, id)?;
        (load.published, load.reserved_files) = (Some(delivery.summary), 0);
        self.header.load_round = None;
        let tablets = &mut self.table_mut(table).expect("it was just found").tablets;
        for (at, tablet) in touched() {
            tablets[at] = Arc::new(with_delivery(tablet, delivery, &before));
        }
        Ok(true)
    }
}

fn with_delivery(tablet: &TabletMeta, delivery: &Delivery, table: &TableEntry) -> TabletMeta {
    let epoch = tablet.epoch.next();
    let mut tablet = TabletMeta { epoch, flushed: SeqNo::first_of(epoch), ..tablet.clone() };
    if delivery.replaces {
        tablet.runs.clear();
    }
    let even_share =
        |file: &FileInfo, _: &RowRange| file.bytes / table.within(&file.span()).len() as u64;
    for run in &delivery.runs {
        tablet.flushed = tablet.flushed.next();
        tablet.runs.insert(0, run.clipped(&tablet.range, even_share).stamped(tablet.flushed));
    }
    tablet.tidy();
    tablet
}
