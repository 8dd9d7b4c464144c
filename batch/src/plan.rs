//! Cuts a scan into key ranges of about equal bytes, from the manifest and the files' indexes.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use ostraca_manifest::{TableEntry, TabletMeta};
use ostraca_model::filter::Scope;
use ostraca_model::{FileInfo, Result, RowRange, RowSet, Schema, limits};

use crate::Jobs;
use crate::request::Scan;

/// By default a table is cut into this many splits, if their size then lies within the bounds.
const USUAL_SPLITS: u64 = 32;
const LEAST_SPLIT_BYTES: u64 = 64 << 20;
const MOST_SPLIT_BYTES: u64 = 512 << 20;
const INDEXES_IN_FLIGHT: usize = 16;

pub struct Plan {
    /// In key order. Together they read each row once.
    pub splits: Vec<Scan>,
    /// As stored.
    pub bytes: u64,
}

impl Jobs {
    pub async fn plan(&self, entry: &TableEntry, scan: &Scan) -> Result<Plan> {
        let (schema, mut rows) = (&entry.table.schema, scan.rows()?);
        scan.check(schema)?;
        let scope = Scope::of(&scan.filter(), schema);
        let weights = {
            let mut unweighed = rows.clone();
            let tablets = entry.tablets.iter().map(|tablet| {
                Stretch::new(
                    tablet,
                    unweighed.take_all_within(&tablet.range, false),
                    &scope,
                    schema,
                )
            });
            let stretches: Vec<_> = tablets.filter(|stretch| !stretch.rows.is_empty()).collect();
            let at_most = stretches.iter().map(|stretch| stretch.bytes).sum();
            self.weigh(&stretches, at_most / split_count(scan, at_most)).await?
        };
        let bytes = weights.values().sum();
        let count = split_count(scan, bytes);
        let (mut cuts, mut below, mut next) = (Vec::new(), 0, 1);
        for (key, weight) in weights {
            below += weight;
            if below < bytes && below >= bytes / count * next && next < count {
                cuts.push(Some(key));
                next = below / (bytes / count).max(1) + 1;
            }
        }
        let split = |end| {
            let taken = rows.take_all_within(&RowRange { start: Bytes::new(), end }, false);
            let ranges = taken.in_order(false).cloned().map(Into::into).collect();
            (!taken.is_empty()).then(|| scan.within(ranges))
        };
        Ok(Plan { splits: cuts.into_iter().chain([None]).filter_map(split).collect(), bytes })
    }

    /// Keys, each with the bytes that lie between it and the one before.
    async fn weigh(
        &self,
        stretches: &[Stretch<'_>],
        split_bytes: u64,
    ) -> Result<BTreeMap<Bytes, u64>> {
        let (mut weights, mut lookups) = (BTreeMap::new(), Vec::new());
        for Stretch { tablet, rows, files, bytes } in stretches {
            // A large table is cut between tablets, which spares reading all its indexes.
            let is_whole = rows.in_order(false).eq([&tablet.range]);
            if let Some(end) =
                tablet.range.end.clone().filter(|_| is_whole && *bytes <= split_bytes / 2)
            {
                *weights.entry(end).or_default() += bytes;
                continue;
            }
            for (file, served) in files {
                // Opened now, so that tablets which share it share its index too.
                let file = self.files.open(file);
                lookups.push(async move {
                    let outline = file.outline().await?;
                    let parts = rows.in_order(false).map(|range| range.intersect(served));
                    let parts = parts.filter(|part| !part.is_empty());
                    Result::Ok(Vec::from_iter(parts.flat_map(|part| outline.landmarks(&part))))
                });
            }
        }
        let mut found = stream::iter(lookups).buffered(INDEXES_IN_FLIGHT);
        while let Some(landmarks) = found.try_next().await? {
            for (row, bytes) in landmarks {
                *weights.entry(RowRange::successor(&row)).or_default() += bytes;
            }
        }
        Ok(weights)
    }
}

/// The part of a scan that lies in one tablet.
struct Stretch<'a> {
    tablet: &'a TabletMeta,
    rows: RowSet,
    /// Those that the scan needs, with the rows that each may serve.
    files: Vec<(&'a FileInfo, RowRange)>,
    /// If it covers the tablet.
    bytes: u64,
}

impl<'a> Stretch<'a> {
    fn new(tablet: &'a TabletMeta, rows: RowSet, scope: &Scope, schema: &Schema) -> Self {
        let (mut files, mut bytes, hull) = (Vec::new(), 0.0, rows.hull());
        for run in &tablet.runs {
            let share = run.bytes() as f64 / run.files().map(|file| file.bytes).sum::<u64>() as f64;
            for file in run.files().filter(|file| scope.needs(file, schema)) {
                let served = file.span().intersect(&run.range()).intersect(&hull);
                if !served.is_empty() {
                    bytes += file.bytes as f64 * share;
                    files.push((file, served));
                }
            }
        }
        Self { tablet, rows, files, bytes: bytes as u64 }
    }
}

fn split_count(scan: &Scan, bytes: u64) -> u64 {
    let usual = bytes.div_ceil((bytes / USUAL_SPLITS).clamp(LEAST_SPLIT_BYTES, MOST_SPLIT_BYTES));
    scan.splits.map_or(usual, |count| count.get().into()).clamp(1, limits::SPLITS_PER_SCAN)
}

impl Scan {
    fn within(&self, ranges: Vec<crate::request::Range>) -> Self {
        Self {
            table: self.table.clone(),
            ranges: Some(ranges),
            columns: self.columns.clone(),
            key: self.key.clone(),
            visible: self.visible.clone(),
            ..*self
        }
    }
}
