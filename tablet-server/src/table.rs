//! The part of a table that is on this server.

use std::collections::BTreeMap;
use std::sync::Arc;

use ostraca_manifest::Tenure;
use ostraca_model::{Error, Result, RowRange, Table};
use ostraca_proto::rows::Sample;

use crate::hosted::HostedTablet;

/// One version of a table's definition and of its set of tablets. A change makes a new one.
pub struct HostedTable {
    pub table: Table,
    /// The name that grants go by.
    pub served_name: String,
    /// In key order, with gaps where other servers have the rows.
    pub tablets: Vec<Arc<HostedTablet>>,
}

pub fn not_here() -> Error {
    Error::unavailable("the rows are not on this server")
}

impl HostedTable {
    /// The position of the tablet that holds `row`.
    pub fn position_of(&self, row: &[u8]) -> Option<usize> {
        let at = self.tablets.partition_point(|hosted| hosted.tablet.range().ends_by(row));
        self.tablets.get(at).is_some_and(|hosted| hosted.tablet.range().contains(row)).then_some(at)
    }

    pub fn tablet_of(&self, row: &[u8]) -> Result<&Arc<HostedTablet>> {
        self.position_of(row).map(|at| &self.tablets[at]).ok_or_else(not_here)
    }

    /// The tablet in which a read of `range`, in this direction, begins.
    pub fn first_tablet(&self, range: &RowRange, reversed: bool) -> Result<&Arc<HostedTablet>> {
        if !reversed {
            return self.tablet_of(&range.start);
        }
        let after =
            self.tablets.partition_point(|hosted| !range.ends_by(&hosted.tablet.range().start));
        let reaches_end = |hosted: &&Arc<HostedTablet>| {
            hosted.tablet.range().end.as_ref().is_none_or(|end| range.ends_by(end))
        };
        self.tablets[..after].last().filter(reaches_end).ok_or_else(not_here)
    }

    pub fn find(&self, wanted: &[Tenure]) -> Vec<Option<Arc<HostedTablet>>> {
        let mut found: BTreeMap<_, _> = wanted.iter().map(|tenure| (*tenure, None)).collect();
        for hosted in &self.tablets {
            found.entry(hosted.tablet.tenure()).and_modify(|slot| *slot = Some(hosted.clone()));
        }
        wanted.iter().map(|tenure| found[tenure].clone()).collect()
    }

    pub fn sample(&self, mut range: RowRange) -> Result<Vec<Sample>> {
        let mut samples = Vec::new();
        loop {
            let tablet = &self.tablet_of(&range.start)?.tablet;
            tablet.check_readable()?;
            let end = tablet.range().intersect(&range).end;
            let bytes = tablet.meta().bytes() + tablet.backlog().bytes as u64;
            samples.push(Sample { end: end.clone().unwrap_or_default(), bytes });
            match end.filter(|end| !range.ends_by(end)) {
                Some(next) => range.start = next,
                None => return Ok(samples),
            }
        }
    }
}
