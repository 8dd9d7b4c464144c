//! A plain model of one table: a map of cells, and filters as functions on lists.
//! It shares no code with the server.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use bytes::Bytes;
use ostraca_model::{OwnedCell, Row};
use ostraca_proto::data::column_range::{EndQualifier, StartQualifier};
use ostraca_proto::data::mutation::Mutation as Kind;
use ostraca_proto::data::row_range::{EndKey, StartKey};
use ostraca_proto::data::value_range::{EndValue, StartValue};
use ostraca_proto::data::{
    FilterKind, Mutation, ReadRowsRequest, RowFilter, RowRange, TimestampRange, value,
};

/// Half way between whole hours, which timestamps are, so a request never sees a cell expire.
pub const MAX_AGE_MICROS: i64 = 11 * ostraca_tests::HOUR_MICROS / 2;

pub type Matcher = fn(&[u8]) -> bool;

pub const PATTERNS: [(&str, Matcher); 6] = [
    ("", |text| text.is_empty()),
    ("b", |text| text == b"b"),
    (r"a\C*", |text| text.starts_with(b"a")),
    (r"\C*[bn]", |text| text.ends_with(b"b") || text.ends_with(b"n")),
    (r"\C?", |text| text.len() <= 1),
    (r"\C\C+", |text| text.len() >= 2),
];

type Cells = BTreeMap<(String, Bytes, Reverse<i64>), Bytes>;

#[derive(Clone, Default)]
pub struct Reference {
    pub rows: BTreeMap<Bytes, Cells>,
}

fn is_condemned(family: &str, newer: usize, age: i64) -> bool {
    let (too_many, too_old) = (newer >= 2, age > MAX_AGE_MICROS);
    match family {
        "last-n" => too_many,
        "age" => too_old,
        "union" => too_many || too_old,
        "both" => too_many && too_old,
        _ => false,
    }
}

fn within(range: TimestampRange, timestamp: i64) -> bool {
    let end = range.end_timestamp_micros;
    timestamp >= range.start_timestamp_micros && (end == 0 || timestamp < end)
}

impl Reference {
    pub fn mutate(&mut self, key: &Bytes, mutations: &[Mutation]) {
        let row = self.rows.entry(key.clone()).or_default();
        for mutation in mutations {
            match mutation.kind.clone().unwrap() {
                Kind::SetCell(set) => {
                    row.insert(
                        (set.family_name, set.column_qualifier, Reverse(set.timestamp_micros)),
                        set.value,
                    );
                }
                Kind::AddToCell(add) => {
                    use value::Kind::{IntValue, RawTimestampMicros, RawValue};
                    let parts = [add.column_qualifier, add.timestamp, add.input]
                        .map(|part| part.unwrap().kind.unwrap());
                    let [RawValue(qualifier), RawTimestampMicros(at), IntValue(input)] = parts
                    else {
                        panic!()
                    };
                    let cell = (add.family_name.clone(), qualifier, Reverse(at));
                    let state = row
                        .get(&cell)
                        .map(|state| i64::from_be_bytes(state[..].try_into().unwrap()));
                    let state = state.map_or(input, |state| match &*add.family_name {
                        "sum" => state + input,
                        _ => state.min(input),
                    });
                    row.insert(cell, state.to_be_bytes().to_vec().into());
                }
                Kind::DeleteFromColumn(delete) => row.retain(|(family, qualifier, at), _| {
                    (family, qualifier) != (&delete.family_name, &delete.column_qualifier)
                        || !within(delete.time_range.unwrap_or_default(), at.0)
                }),
                Kind::DeleteFromFamily(delete) => {
                    row.retain(|cell, _| cell.0 != delete.family_name)
                }
                Kind::DeleteFromRow(_) => row.clear(),
                Kind::MergeToCell(_) => panic!("not generated"),
            }
        }
    }

    pub fn row(&self, key: &Bytes, filter: Option<&RowFilter>, now: i64) -> Vec<OwnedCell> {
        let all: Vec<_> = self.rows.get(key).into_iter().flatten().collect();
        let columns = all.chunk_by(|(a, _), (b, _)| (&a.0, &a.1) == (&b.0, &b.1));
        let live = columns.flat_map(|versions| versions.iter().enumerate()).filter_map(
            |(newer, (cell, value))| {
                let (family, qualifier, Reverse(timestamp)) = (*cell).clone();
                (!is_condemned(&family, newer, now - timestamp)).then(|| OwnedCell {
                    family,
                    qualifier,
                    timestamp,
                    value: (*value).clone(),
                    label: None,
                })
            },
        );
        let mut sunk = Vec::new();
        let mut cells =
            apply(filter.unwrap_or(&RowFilter::default()), key, live.collect(), &mut sunk);
        cells.append(&mut sunk);
        cells.sort_by_key(position);
        cells
    }

    pub fn read(&self, request: &ReadRowsRequest, now: i64) -> Vec<Row> {
        let set = request.rows.clone().unwrap_or_default();
        let everything = set.row_keys.is_empty() && set.row_ranges.is_empty();
        let chosen = |key: &&Bytes| {
            everything
                || set.row_keys.contains(key)
                || set.row_ranges.iter().any(|range| holds(range, key))
        };
        let row = |key: &Bytes| Row {
            key: key.clone(),
            cells: self.row(key, request.filter.as_ref(), now),
        };
        let mut rows: Vec<Row> =
            self.rows.keys().filter(chosen).map(row).filter(|row| !row.cells.is_empty()).collect();
        if request.reversed {
            rows.reverse();
        }
        if request.rows_limit > 0 {
            rows.truncate(request.rows_limit as usize);
        }
        rows
    }
}

fn holds(range: &RowRange, key: &Bytes) -> bool {
    let after_start = range.start_key.as_ref().is_none_or(|start| match start {
        StartKey::StartKeyClosed(start) => key >= start,
        StartKey::StartKeyOpen(start) => key > start,
    });
    after_start
        && range.end_key.as_ref().is_none_or(|end| match end {
            EndKey::EndKeyClosed(end) => key <= end,
            EndKey::EndKeyOpen(end) => key < end,
        })
}

pub fn position(cell: &OwnedCell) -> (String, Bytes, Reverse<i64>) {
    (cell.family.clone(), cell.qualifier.clone(), Reverse(cell.timestamp))
}

fn matches(pattern: &[u8], text: &[u8]) -> bool {
    let known = PATTERNS.iter().find(|(known, _)| known.as_bytes() == pattern);
    known.map_or(pattern == text, |(_, matcher)| matcher(text))
}

fn apply(
    filter: &RowFilter,
    key: &Bytes,
    mut cells: Vec<OwnedCell>,
    sunk: &mut Vec<OwnedCell>,
) -> Vec<OwnedCell> {
    match filter.kind.as_ref().unwrap_or(&FilterKind::PassAll(true)) {
        FilterKind::Chain(chain) => {
            return chain
                .filters
                .iter()
                .fold(cells, |cells, member| apply(member, key, cells, sunk));
        }
        FilterKind::Interleave(members) => {
            cells = members
                .filters
                .iter()
                .flat_map(|member| apply(member, key, cells.clone(), sunk))
                .collect();
            cells.sort_by_key(position);
        }
        FilterKind::Condition(condition) => {
            let predicate = condition.predicate_filter.clone().unwrap_or_default();
            let matched = !apply(&predicate, key, cells.clone(), sunk).is_empty();
            let branch = if matched { &condition.true_filter } else { &condition.false_filter };
            return branch.as_ref().map_or(Vec::new(), |branch| apply(branch, key, cells, sunk));
        }
        FilterKind::Sink(_) => sunk.append(&mut cells),
        FilterKind::PassAll(_) => {}
        FilterKind::BlockAll(_) => cells.clear(),
        FilterKind::RowKeyRegex(pattern) => cells.retain(|_| matches(pattern, key)),
        FilterKind::FamilyNameRegex(pattern) => {
            cells.retain(|cell| matches(pattern.as_bytes(), cell.family.as_bytes()))
        }
        FilterKind::ColumnQualifierRegex(pattern) => {
            cells.retain(|cell| matches(pattern, &cell.qualifier))
        }
        FilterKind::ValueRegex(pattern) => cells.retain(|cell| matches(pattern, &cell.value)),
        FilterKind::TimestampRange(range) => cells.retain(|cell| within(*range, cell.timestamp)),
        FilterKind::ColumnRange(range) => cells.retain(|cell| {
            cell.family == range.family_name
                && range.start_qualifier.as_ref().is_none_or(|start| match start {
                    StartQualifier::StartQualifierClosed(start) => cell.qualifier >= start,
                    StartQualifier::StartQualifierOpen(start) => cell.qualifier > start,
                })
                && range.end_qualifier.as_ref().is_none_or(|end| match end {
                    EndQualifier::EndQualifierClosed(end) => cell.qualifier <= end,
                    EndQualifier::EndQualifierOpen(end) => cell.qualifier < end,
                })
        }),
        FilterKind::ValueRange(range) => cells.retain(|cell| {
            range.start_value.as_ref().is_none_or(|start| match start {
                StartValue::StartValueClosed(start) => cell.value >= start,
                StartValue::StartValueOpen(start) => cell.value > start,
            }) && range.end_value.as_ref().is_none_or(|end| match end {
                EndValue::EndValueClosed(end) => cell.value <= end,
                EndValue::EndValueOpen(end) => cell.value < end,
            })
        }),
        FilterKind::ValueBitmask(bits) => cells
            .retain(|cell| matches!(cell.value[..], [byte] if byte & bits.mask[0] == bits.mask[0])),
        FilterKind::CellsPerRowOffset(offset) => {
            return cells.into_iter().skip(*offset as usize).collect();
        }
        FilterKind::CellsPerRowLimit(limit) => cells.truncate(*limit as usize),
        FilterKind::CellsPerColumnLimit(limit) => {
            let columns =
                cells.chunk_by(|a, b| (&a.family, &a.qualifier) == (&b.family, &b.qualifier));
            return columns
                .flat_map(|versions| versions.iter().take(*limit as usize))
                .cloned()
                .collect();
        }
        FilterKind::StripValue(_) => cells.iter_mut().for_each(|cell| cell.value.clear()),
        FilterKind::ApplyLabel(label) => {
            cells.iter_mut().for_each(|cell| cell.label = Some(label.clone()))
        }
        FilterKind::RowSample(_) => panic!("not generated"),
    }
    cells
}
