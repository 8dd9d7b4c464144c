//! Mutations and read-modify-write rules. What depends on the schema is checked by the model.

use bytes::Bytes;
use google_data::google::bigtable::v2::{Cell, Column, Family, Row};
use ostraca_model::{
    self as model, Error, Modification, ModifyRule, OwnedCell, Result, RowMutation, Schema,
    TimeRange, Timestamp,
};

use super::mutation::{AddToCell, MergeToCell, Mutation as Kind};
use super::read_modify_write_rule::Rule;
use super::value::Kind as ValueKind;
use super::{MutateRowsEntry, Mutation, ReadModifyWriteRule, TimestampRange, Value};
use crate::admin::micros;

/// Fails with the position of the first entry that is not valid.
pub fn check_entries<'a>(
    entries: impl IntoIterator<Item = &'a MutateRowsEntry>,
    schema: &Schema,
    now_micros: i64,
) -> Result<Vec<RowMutation<'a>>, (usize, Error)> {
    let entries = entries.into_iter();
    let mut rows = Vec::with_capacity(entries.size_hint().0);
    for (at, entry) in entries.enumerate() {
        let row =
            parse_row_mutation(entry).and_then(|row| row.check(schema, now_micros).map(|()| row));
        rows.push(row.map_err(|error| (at, error))?);
    }
    Ok(rows)
}

pub fn parse_row_mutation(entry: &MutateRowsEntry) -> Result<RowMutation<'_>> {
    // Some clients send the message with nothing in it.
    let idempotency =
        entry.idempotency.as_ref().filter(|idempotency| !idempotency.token.is_empty());
    Ok(RowMutation {
        row: &entry.row_key,
        mutations: parse_mutations("mutations", &entry.mutations)?,
        idempotency: idempotency.map(|idempotency| model::Idempotency {
            first_sent_micros: idempotency.start_time.map(micros).filter(|&start| start != 0),
            token: idempotency.token.clone(),
        }),
    })
}

pub fn parse_mutations<'a>(
    field: &str,
    mutations: &'a [Mutation],
) -> Result<Vec<model::Mutation<'a>>> {
    let mut parsed = Vec::with_capacity(mutations.len());
    for (index, mutation) in mutations.iter().enumerate() {
        parsed.push(parse(mutation).map_err(|error| error.within(format!("{field}[{index}]")))?);
    }
    Ok(parsed)
}

fn parse<'a>(mutation: &'a Mutation) -> Result<model::Mutation<'a>> {
    let stamp = match mutation.timestamp_origin {
        Mutation::CLIENT_AUTO_GENERATED => Timestamp::ClientClock,
        _ => Timestamp::Exact,
    };
    let aggregate = |family: &'a str, qualifier: &'a Option<Value>, timestamp, input| {
        let Some(ValueKind::RawValue(qualifier) | ValueKind::BytesValue(qualifier)) =
            kind(qualifier)
        else {
            return Err(Error::invalid("column_qualifier must be a raw_value"));
        };
        let Some(&ValueKind::RawTimestampMicros(timestamp)) = kind(timestamp) else {
            return Err(Error::invalid("timestamp must be a raw_timestamp_micros"));
        };
        Ok(model::Mutation::Aggregate { family, qualifier, timestamp: stamp(timestamp), input })
    };
    match mutation
        .kind
        .as_ref()
        .ok_or_else(|| Error::invalid("the mutation is of no known kind"))?
    {
        Kind::SetCell(set) => Ok(model::Mutation::Set {
            family: &set.family_name,
            qualifier: &set.column_qualifier,
            timestamp: match set.timestamp_micros {
                -1 => Timestamp::Server,
                micros => stamp(micros),
            },
            value: &set.value,
        }),
        Kind::AddToCell(AddToCell { family_name, column_qualifier, timestamp, input }) => {
            let input = int64(input)?.ok_or_else(|| Error::invalid("input is required"))?;
            aggregate(family_name, column_qualifier, timestamp, Some(input))
        }
        Kind::MergeToCell(MergeToCell { family_name, column_qualifier, timestamp, input }) => {
            aggregate(family_name, column_qualifier, timestamp, int64(input)?)
        }
        Kind::DeleteFromColumn(delete) => Ok(model::Mutation::DeleteColumn {
            family: &delete.family_name,
            qualifier: &delete.column_qualifier,
            range: time_range(delete.time_range.unwrap_or_default()),
        }),
        Kind::DeleteFromFamily(delete) => {
            Ok(model::Mutation::DeleteFamily { family: &delete.family_name })
        }
        Kind::DeleteFromRow(_) => Ok(model::Mutation::DeleteRow),
    }
}

fn kind(value: &Option<Value>) -> Option<&ValueKind> {
    value.as_ref()?.kind.as_ref()
}

/// `None` is NULL.
fn int64(input: &Option<Value>) -> Result<Option<i64>> {
    let number = match kind(input) {
        None => return Ok(None),
        Some(ValueKind::IntValue(number)) => Some(*number),
        Some(ValueKind::RawValue(bytes) | ValueKind::BytesValue(bytes)) => {
            bytes[..].try_into().ok().map(i64::from_be_bytes)
        }
        Some(_) => None,
    };
    number
        .map(Some)
        .ok_or_else(|| Error::invalid("input must be an int_value or 8 big-endian bytes"))
}

pub(super) fn time_range(range: TimestampRange) -> TimeRange {
    let end = range.end_timestamp_micros;
    TimeRange { start: range.start_timestamp_micros, end: (end != 0).then_some(end) }
}

pub fn parse_rules(rules: Vec<ReadModifyWriteRule>) -> Result<Vec<ModifyRule>> {
    let parse = |(index, rule): (usize, ReadModifyWriteRule)| {
        let modification = match rule.rule {
            Some(Rule::AppendValue(suffix)) => Modification::Append(suffix),
            Some(Rule::IncrementAmount(amount)) => Modification::Increment(amount),
            None => return Err(Error::invalid(format!("rules[{index}] is of no known kind"))),
        };
        Ok(ModifyRule { family: rule.family_name, qualifier: rule.column_qualifier, modification })
    };
    rules.into_iter().enumerate().map(parse).collect()
}

/// `cells` are in row order, one to a column.
pub fn encode_row(key: Bytes, cells: &[OwnedCell]) -> Row {
    let column = |cell: &OwnedCell| Column {
        qualifier: cell.qualifier.clone(),
        cells: vec![Cell {
            timestamp_micros: cell.timestamp,
            value: cell.value.clone(),
            labels: vec![],
        }],
    };
    let families = cells.chunk_by(|a, b| a.family == b.family).map(|cells| Family {
        name: cells[0].family.clone(),
        columns: cells.iter().map(column).collect(),
    });
    Row { key, families: families.collect() }
}

impl MutateRowsEntry {
    /// Whether it may be sent again after an unknown outcome.
    pub fn is_idempotent(&self) -> bool {
        parse_row_mutation(self).is_ok_and(|row| row.is_idempotent())
    }
}
