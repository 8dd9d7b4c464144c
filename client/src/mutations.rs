//! Builds mutations and read-modify-write rules.

use bytes::Bytes;
use ostraca_proto::data::mutation::{
    AddToCell, DeleteFromColumn, DeleteFromFamily, DeleteFromRow, MergeToCell, Mutation as Kind,
    SetCell,
};
use ostraca_proto::data::read_modify_write_rule::Rule;
use ostraca_proto::data::{Idempotency, Value, value};
pub use ostraca_proto::data::{MutateRowsEntry, Mutation, ReadModifyWriteRule, TimestampRange};

/// The timestamp that asks for the server's clock.
pub const SERVER_TIME: i64 = -1;

/// One row's part of a batch.
pub fn entry(row_key: impl Into<Bytes>, mutations: Vec<Mutation>) -> MutateRowsEntry {
    MutateRowsEntry { row_key: row_key.into(), mutations, idempotency: None }
}

/// An entry that is applied once, however often it is sent in 15 minutes, and so is always safe
/// to repeat. `token` is at least 8 bytes, and differs for each write to the row.
pub fn entry_once(
    row_key: impl Into<Bytes>,
    token: impl Into<Bytes>,
    mutations: Vec<Mutation>,
) -> MutateRowsEntry {
    let idempotency = Some(Idempotency { token: token.into(), start_time: None });
    MutateRowsEntry { idempotency, ..entry(row_key, mutations) }
}

/// Writes a cell. The timestamp is a multiple of 1000 unless the table was made for microseconds.
pub fn set(
    family: &str,
    qualifier: impl Into<Bytes>,
    timestamp_micros: i64,
    value: impl Into<Bytes>,
) -> Mutation {
    let (family_name, column_qualifier) = (family.to_owned(), qualifier.into());
    Kind::SetCell(SetCell { family_name, column_qualifier, timestamp_micros, value: value.into() })
        .into()
}

/// Folds `input` into a cell of a sum, min or max family.
pub fn add(
    family: &str,
    qualifier: impl Into<Bytes>,
    timestamp_micros: i64,
    input: i64,
) -> Mutation {
    Kind::AddToCell(AddToCell {
        family_name: family.to_owned(),
        column_qualifier: value(value::Kind::RawValue(qualifier.into())),
        timestamp: value(value::Kind::RawTimestampMicros(timestamp_micros)),
        input: value(value::Kind::IntValue(input)),
    })
    .into()
}

/// Folds the value of another such cell into a cell of an aggregate family.
pub fn merge(
    family: &str,
    qualifier: impl Into<Bytes>,
    timestamp_micros: i64,
    state: Bytes,
) -> Mutation {
    Kind::MergeToCell(MergeToCell {
        family_name: family.to_owned(),
        column_qualifier: value(value::Kind::RawValue(qualifier.into())),
        timestamp: value(value::Kind::RawTimestampMicros(timestamp_micros)),
        input: value(value::Kind::RawValue(state)),
    })
    .into()
}

fn value(kind: value::Kind) -> Option<Value> {
    Some(Value { r#type: None, kind: Some(kind) })
}

/// Deletes a column's cells: all, or those in a range of timestamps.
pub fn delete_column(
    family: &str,
    qualifier: impl Into<Bytes>,
    time_range: Option<TimestampRange>,
) -> Mutation {
    let (family_name, column_qualifier) = (family.to_owned(), qualifier.into());
    Kind::DeleteFromColumn(DeleteFromColumn { family_name, column_qualifier, time_range }).into()
}

/// Deletes the row's cells in one family.
pub fn delete_family(family: &str) -> Mutation {
    Kind::DeleteFromFamily(DeleteFromFamily { family_name: family.to_owned() }).into()
}

/// Deletes all of the row's cells.
pub fn delete_row() -> Mutation {
    Kind::DeleteFromRow(DeleteFromRow {}).into()
}

/// For [`Table::modify`](crate::Table::modify): adds to a column's newest cell, a 64-bit integer.
pub fn increment(family: &str, qualifier: impl Into<Bytes>, amount: i64) -> ReadModifyWriteRule {
    rule(family, qualifier.into(), Rule::IncrementAmount(amount))
}

/// For [`Table::modify`](crate::Table::modify): extends a column's newest cell.
pub fn append(
    family: &str,
    qualifier: impl Into<Bytes>,
    suffix: impl Into<Bytes>,
) -> ReadModifyWriteRule {
    rule(family, qualifier.into(), Rule::AppendValue(suffix.into()))
}

fn rule(family: &str, column_qualifier: Bytes, rule: Rule) -> ReadModifyWriteRule {
    ReadModifyWriteRule { family_name: family.to_owned(), column_qualifier, rule: Some(rule) }
}
