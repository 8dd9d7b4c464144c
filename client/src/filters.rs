//! Builds the usual filters. Any other is a [`FilterKind`] and `into()`.

use bytes::Bytes;
use ostraca_proto::data::column_range::{EndQualifier, StartQualifier};
use ostraca_proto::data::{ColumnRange, FilterKind, Filters, RowFilter, TimestampRange};

pub fn chain(filters: impl IntoIterator<Item = RowFilter>) -> RowFilter {
    FilterKind::Chain(Filters { filters: filters.into_iter().collect() }).into()
}

pub fn interleave(filters: impl IntoIterator<Item = RowFilter>) -> RowFilter {
    FilterKind::Interleave(Filters { filters: filters.into_iter().collect() }).into()
}

pub fn family(name: &str) -> RowFilter {
    FilterKind::ColumnRange(ColumnRange { family_name: name.to_owned(), ..Default::default() })
        .into()
}

pub fn column(family: &str, qualifier: impl Into<Bytes>) -> RowFilter {
    let qualifier = qualifier.into();
    FilterKind::ColumnRange(ColumnRange {
        family_name: family.to_owned(),
        start_qualifier: Some(StartQualifier::StartQualifierClosed(qualifier.clone())),
        end_qualifier: Some(EndQualifier::EndQualifierClosed(qualifier)),
    })
    .into()
}

/// The newest `versions` cells of each column.
pub fn latest(versions: i32) -> RowFilter {
    FilterKind::CellsPerColumnLimit(versions).into()
}

/// `end` is not included; 0 is no end.
pub fn timestamps(start: i64, end: i64) -> RowFilter {
    FilterKind::TimestampRange(TimestampRange {
        start_timestamp_micros: start,
        end_timestamp_micros: end,
    })
    .into()
}
