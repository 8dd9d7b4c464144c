//! Random requests over a small space of keys, so that they collide often.

use bytes::Bytes;
use ostraca_client::{Filter, mutations};
use ostraca_proto::data::column_range::{EndQualifier, StartQualifier};
use ostraca_proto::data::row_range::{EndKey, StartKey};
use ostraca_proto::data::value_range::{EndValue, StartValue};
use ostraca_proto::data::*;
use ostraca_tests::HOUR_MICROS;
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;

use crate::reference::PATTERNS;

pub const FAMILIES: [&str; 8] = ["a", "a-b", "age", "last-n", "union", "both", "sum", "min"];

pub struct Generator {
    pub random: Xoshiro256PlusPlus,
    /// The last whole hour.
    pub hour_micros: i64,
}

impl Generator {
    pub fn below(&mut self, bound: usize) -> usize {
        self.random.random_range(0..bound)
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub fn several<T>(
        &mut self,
        least: usize,
        most: usize,
        mut one: impl FnMut(&mut Self) -> T,
    ) -> Vec<T> {
        (0..self.random.random_range(least..=most)).map(|_| one(self)).collect()
    }

    fn text(&mut self, least: usize, most: usize) -> Bytes {
        self.several(least, most, |this| this.pick(b"\0ab\xff")).into()
    }

    pub fn key(&mut self) -> Bytes {
        self.text(1, 2)
    }

    pub fn qualifier(&mut self) -> Bytes {
        self.pick(&["", "a", "a\0", "b"]).into()
    }

    fn timestamp(&mut self) -> i64 {
        self.hour_micros + (self.below(9) as i64 - 7) * HOUR_MICROS
    }

    fn time_range(&mut self) -> TimestampRange {
        let start = self.timestamp();
        let end = start + (1 + self.below(4) as i64) * HOUR_MICROS;
        TimestampRange {
            start_timestamp_micros: self.pick(&[0, start, start]),
            end_timestamp_micros: self.pick(&[0, end, end]),
        }
    }

    pub fn mutations(&mut self) -> Vec<Mutation> {
        self.several(1, 8, |this| {
            let (family, qualifier) = (this.pick(&FAMILIES), this.qualifier());
            match this.below(50) {
                0 => mutations::delete_row(),
                1..=2 => mutations::delete_family(family),
                3..=5 => mutations::delete_column(family, qualifier, None),
                // Under a last-n rule this may expose an older version or not, as compaction has
                // it.
                6..=10 if !["last-n", "union", "both"].contains(&family) => {
                    mutations::delete_column(family, qualifier, Some(this.time_range()))
                }
                _ if ["sum", "min"].contains(&family) => mutations::add(
                    family,
                    qualifier,
                    this.timestamp(),
                    this.below(200) as i64 - 100,
                ),
                11..=14 => mutations::set(family, qualifier, this.timestamp(), this.text(100, 300)),
                _ => mutations::set(family, qualifier, this.timestamp(), this.text(0, 2)),
            }
        })
    }

    pub fn read(&mut self) -> ReadRowsRequest {
        let rows = RowSet {
            row_keys: self.several(0, 3, Self::key),
            row_ranges: self.several(0, 2, Self::row_range),
        };
        ReadRowsRequest {
            rows: self.pick(&[Some(rows.clone()), Some(rows), None]),
            filter: Some(self.filter(3, true, true)),
            rows_limit: self.pick(&[0, 0, 1, 3]),
            reversed: self.below(3) == 0,
            ..Default::default()
        }
    }

    fn row_range(&mut self) -> RowRange {
        let (start, end) = self.ordered(Self::key);
        RowRange {
            start_key: self.bound(start, StartKey::StartKeyOpen, StartKey::StartKeyClosed),
            end_key: self.bound(end, EndKey::EndKeyOpen, EndKey::EndKeyClosed),
        }
    }

    fn ordered(&mut self, one: impl Fn(&mut Self) -> Bytes) -> (Bytes, Bytes) {
        loop {
            let (low, high) = (one(self), one(self));
            if low < high {
                return (low, high);
            }
        }
    }

    fn bound<T: Clone>(
        &mut self,
        at: Bytes,
        open: fn(Bytes) -> T,
        closed: fn(Bytes) -> T,
    ) -> Option<T> {
        self.pick(&[None, Some(open(at.clone())), Some(closed(at))])
    }

    pub fn filter(&mut self, depth: usize, may_label: bool, may_sink: bool) -> RowFilter {
        let pattern = self.pick(&PATTERNS).0;
        let kind = match self.below(if depth == 0 { 19 } else { 45 }) {
            0 => FilterKind::RowKeyRegex(pattern.into()),
            1 => FilterKind::FamilyNameRegex(self.pick(&PATTERNS[2..]).0.into()),
            2 => FilterKind::FamilyNameRegex(self.pick(&FAMILIES).into()),
            3 => FilterKind::ColumnQualifierRegex(pattern.into()),
            4 => FilterKind::ValueRegex(pattern.into()),
            5 | 6 => {
                let (start, end) = self.ordered(Self::qualifier);
                FilterKind::ColumnRange(ColumnRange {
                    family_name: self.pick(&FAMILIES).into(),
                    start_qualifier: self.bound(
                        start,
                        StartQualifier::StartQualifierOpen,
                        StartQualifier::StartQualifierClosed,
                    ),
                    end_qualifier: self.bound(
                        end,
                        EndQualifier::EndQualifierOpen,
                        EndQualifier::EndQualifierClosed,
                    ),
                })
            }
            7 => {
                let (start, end) = self.ordered(|this| this.text(0, 2));
                FilterKind::ValueRange(ValueRange {
                    start_value: self.bound(
                        start,
                        StartValue::StartValueOpen,
                        StartValue::StartValueClosed,
                    ),
                    end_value: self.bound(end, EndValue::EndValueOpen, EndValue::EndValueClosed),
                })
            }
            8 => FilterKind::ValueBitmask(ValueBitmask { mask: self.text(1, 1) }),
            9..=11 => FilterKind::TimestampRange(self.time_range()),
            12 => FilterKind::CellsPerRowOffset(self.below(6) as i32),
            13 => FilterKind::CellsPerRowLimit(1 + self.below(12) as i32),
            14 | 15 => FilterKind::CellsPerColumnLimit(1 + self.below(2) as i32),
            16 => self.pick(&[
                FilterKind::StripValue(true),
                FilterKind::PassAll(true),
                FilterKind::BlockAll(true),
            ]),
            17 if may_label => FilterKind::ApplyLabel(self.pick(&["x", "y"]).into()),
            18 if may_sink => FilterKind::Sink(true),
            19..=32 => {
                let (count, labelled) = (2 + self.below(2), self.below(3));
                let steps = (0..count)
                    .map(|n| self.filter(depth - 1, may_label && n == labelled, may_sink));
                return steps.fold(Filter::new(), Filter::then).into();
            }
            33..=39 => {
                let members =
                    self.several(2, 3, |this| this.filter(depth - 1, may_label, may_sink));
                return Filter::new().any_of(members).into();
            }
            40.. => {
                let mut part =
                    || (self.below(6) > 0).then(|| self.filter(depth - 1, may_label, false));
                FilterKind::Condition(Box::new(Condition {
                    predicate_filter: part(),
                    true_filter: part(),
                    false_filter: part(),
                }))
            }
            _ => FilterKind::PassAll(true),
        };
        kind.into()
    }
}
