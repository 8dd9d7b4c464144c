//! Decides which stored entries still count: tombstones, overwrites and version rules.
//!
//! Reads, flushes and compactions all ask here, so they cannot disagree. A tombstone hides
//! only entries with a lower sequence number, whatever their timestamps.

use std::cmp::Reverse;

use ostraca_manifest::RangeDrop;
use ostraca_model::filter::Skip;
use ostraca_model::{
    Cell, Entry, Family, Key, KeyBuf, Kind, Schema, SeqNo, TimeRange, VersionRule, same,
};

pub enum Verdict<'a> {
    Cell(&'a Family),
    /// It hides something that no tombstone before it did. A row's has no family.
    Tombstone(Option<&'a Family>),
    Hidden(Skip),
}

pub struct Resolver<'a> {
    schema: &'a Schema,
    drops: Vec<RangeDrop>,
    visible: SeqNo,
    /// The time at which to apply version rules; `None` leaves them for later.
    rules_at_micros: Option<i64>,

    row: Vec<u8>,
    drop_floor: SeqNo,
    row_floor: SeqNo,

    family: Option<&'a Family>,
    prefix_bytes: usize,
    family_floor: SeqNo,

    column: Vec<u8>,
    columns_entered: u64,
    column_floor: SeqNo,
    deleted_times: Vec<(TimeRange, SeqNo)>,
    last_timestamp: Option<i64>,
    versions: u32,
}

impl<'a> Resolver<'a> {
    pub fn new(
        schema: &'a Schema,
        drops: Vec<RangeDrop>,
        visible: SeqNo,
        rules_at_micros: Option<i64>,
    ) -> Self {
        Self {
            schema,
            drops,
            visible,
            rules_at_micros,
            row: Vec::new(),
            drop_floor: SeqNo::MIN,
            row_floor: SeqNo::MIN,
            family: None,
            prefix_bytes: 0,
            family_floor: SeqNo::MIN,
            column: Vec::new(),
            columns_entered: 0,
            column_floor: SeqNo::MIN,
            deleted_times: Vec::new(),
            last_timestamp: None,
            versions: 0,
        }
    }

    #[inline]
    pub fn row(&self) -> &[u8] {
        &self.row
    }

    #[inline]
    pub fn is_in_row(&self, entry: &Entry<'_>) -> bool {
        same(entry.key.row, &self.row)
    }

    /// Differs from one column to the next.
    pub fn column_number(&self) -> u64 {
        self.columns_entered
    }

    pub fn start_row(&mut self, row: &[u8]) {
        row.clone_into(&mut self.row);
        let covering = self.drops.iter().filter(|drop| drop.range.contains(row));
        self.drop_floor = covering.map(|drop| drop.seq).max().unwrap_or(SeqNo::MIN);
        self.restart_row();
    }

    pub fn restart_row(&mut self) {
        self.row_floor = self.drop_floor;
        self.column.clear();
        self.prefix_bytes = 0;
    }

    /// Entries of the current row must come in order. Any that a skip covers may be left out.
    #[inline]
    pub fn judge(&mut self, Entry { key, value }: Entry<'_>) -> Verdict<'a> {
        // Tombstones come latest first, so after one that is redundant all the rest are.
        const PAST_TOMBSTONES: Skip = Skip::ToTimestamp(Reverse(i64::MAX));
        if key.seq > self.visible {
            return Verdict::Hidden(Skip::Nothing);
        }
        if key.kind == Kind::DeleteRow {
            if key.seq <= self.row_floor {
                return Verdict::Hidden(PAST_TOMBSTONES);
            }
            self.row_floor = key.seq;
            return Verdict::Tombstone(None);
        }
        if !same(key.column, &self.column) {
            self.enter_column(key.column);
        }
        let Some(family) = self.family else { return Verdict::Hidden(Skip::Family) };
        match key.kind {
            Kind::Put => return self.judge_cell(key, family),
            Kind::DeleteColumn if key.seq <= self.column_floor => {
                return Verdict::Hidden(PAST_TOMBSTONES);
            }
            Kind::DeleteColumn => match TimeRange::decode(value).expect("it passed its checksum") {
                all if all == TimeRange::default() => self.column_floor = key.seq,
                // A replay that was tried twice can leave the same entry in two runs.
                _ if self.deleted_times.last().is_some_and(|(_, seq)| *seq == key.seq) => {
                    return Verdict::Hidden(Skip::Nothing);
                }
                some => self.deleted_times.push((some, key.seq)),
            },
            _ if key.seq <= self.family_floor => return Verdict::Hidden(Skip::Nothing),
            _ => (self.family_floor, self.column_floor) = (key.seq, key.seq),
        }
        Verdict::Tombstone(Some(family))
    }

    #[inline]
    fn judge_cell(&mut self, key: Key<'_>, family: &'a Family) -> Verdict<'a> {
        let Key { timestamp, seq, .. } = key;
        if self.last_timestamp.replace(timestamp) == Some(timestamp) {
            return Verdict::Hidden(Skip::ToTimestamp(Reverse(timestamp - 1)));
        }
        let deletes = |(times, at): &(TimeRange, SeqNo)| seq < *at && times.contains(timestamp);
        if seq < self.column_floor || self.deleted_times.iter().any(deletes) {
            return Verdict::Hidden(Skip::Nothing);
        }
        if let (Some(rule), Some(now)) = (&family.settings.rule, self.rules_at_micros)
            && rule.condemns(self.versions, now - timestamp)
        {
            return Verdict::Hidden(Skip::Column);
        }
        self.versions = self.versions.saturating_add(1);
        Verdict::Cell(family)
    }

    fn enter_column(&mut self, column: &[u8]) {
        if self.prefix_bytes == 0
            || !column
                .get(..self.prefix_bytes)
                .is_some_and(|prefix| same(prefix, &self.column[..self.prefix_bytes]))
        {
            (self.family, self.prefix_bytes) = self.schema.family_of(column);
            // Deleting a row must not let a retried increment through.
            let holds_tokens = self.family.is_some_and(Family::holds_tokens);
            self.family_floor = if holds_tokens { self.drop_floor } else { self.row_floor };
        }
        column.clone_into(&mut self.column);
        self.columns_entered += 1;
        self.column_floor = self.family_floor;
        self.deleted_times.clear();
        (self.last_timestamp, self.versions) = (None, 0);
    }

    /// The entry that was just judged to be a cell, as readers see it.
    #[inline]
    pub fn cell<'e>(&self, entry: Entry<'e>, family: &'e Family) -> Cell<'e> {
        Cell {
            row: entry.key.row,
            family: &family.name,
            qualifier: &entry.key.column[self.prefix_bytes..],
            timestamp: entry.key.timestamp,
            value: entry.value,
            label: None,
        }
    }

    /// Narrows a skip that a reader would like: a last-n rule has to count every newer version.
    #[inline]
    pub fn allow(&self, wanted: Skip) -> Skip {
        let rule = || self.family.and_then(|family| family.settings.rule.as_ref());
        match wanted {
            Skip::ToTimestamp(_) if rule().is_some_and(VersionRule::counts_versions) => {
                Skip::Nothing
            }
            _ => wanted,
        }
    }

    /// Sets `target` to the first key that a skip from the current entry does not cover.
    pub fn aim(&self, skip: &Skip, target: &mut KeyBuf) {
        target.set(Key::column_start(&self.row, &self.column));
        match skip {
            Skip::Nothing => {}
            Skip::ToTimestamp(Reverse(newest)) => {
                (target.kind, target.timestamp) = (Kind::Put, *newest)
            }
            Skip::Column => target.column.push(0),
            Skip::ToQualifier(qualifier) => {
                target.column.truncate(self.prefix_bytes);
                target.column.extend_from_slice(qualifier);
            }
            Skip::Family => {
                // A prefix ends with a varint, whose last byte is below 0x80.
                target.column.truncate(self.prefix_bytes);
                target.column[self.prefix_bytes - 1] += 1;
            }
            Skip::Row => {
                target.row.push(0);
                target.column.clear();
            }
        }
    }
}

/// Moves past the current entry of `$merge`, and past whatever `$skip` covers.
///
/// A macro, so that the usual case, one step within a block, builds no future.
macro_rules! advance {
    ($merge:expr, $resolver:expr, $skip:expr, $target:expr) => {
        match $skip {
            ostraca_model::filter::Skip::Nothing => {
                if !$merge.step() {
                    $merge.load_next().await?;
                }
            }
            skip => {
                $resolver.aim(&skip, &mut $target);
                $merge.skip_to($target.as_key()).await?;
            }
        }
    };
}

pub(crate) use advance;
