//! Which cells to read.

use std::ops::{Bound, RangeBounds};

use bytes::Bytes;
use ostraca_proto::data::column_range::{EndQualifier, StartQualifier};
use ostraca_proto::data::value_range::{EndValue, StartValue};
use ostraca_proto::data::{
    ColumnRange, Condition, FilterKind, Filters, RowFilter, TimestampRange, ValueRange,
};

/// A chain of steps, each of which works on the cells that the one before has passed.
///
/// ```
/// # use ostraca_client::Filter;
/// let name_and_links = Filter::new()
///     .any_of([Filter::new().column("info", "name"), Filter::new().family("links")])
///     .timestamps(1_700_000_000_000_000..)
///     .latest(1);
/// ```
///
/// Patterns are RE2, and must match the whole key, qualifier or value.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Filter(Vec<RowFilter>);

impl Filter {
    /// Passes every cell.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds any step: another [`Filter`], or one of the Bigtable API's.
    pub fn then(mut self, step: impl Into<RowFilter>) -> Self {
        self.0.push(step.into());
        self
    }

    /// The cells of one family.
    pub fn family(self, name: &str) -> Self {
        self.columns::<Bytes>(name, ..)
    }

    /// The cells of one column.
    pub fn column(self, family: &str, qualifier: impl Into<Bytes>) -> Self {
        let qualifier = qualifier.into();
        self.columns(family, qualifier.clone()..=qualifier)
    }

    /// The columns of a family whose qualifiers are in the range.
    pub fn columns<T: AsRef<[u8]>>(self, family: &str, qualifiers: impl RangeBounds<T>) -> Self {
        use {EndQualifier::*, StartQualifier::*};
        self.then(FilterKind::ColumnRange(ColumnRange {
            family_name: family.to_owned(),
            start_qualifier: bound(
                qualifiers.start_bound(),
                StartQualifierClosed,
                StartQualifierOpen,
            ),
            end_qualifier: bound(qualifiers.end_bound(), EndQualifierClosed, EndQualifierOpen),
        }))
    }

    /// The cells whose timestamps, in microseconds, are in the range.
    pub fn timestamps(self, micros: impl RangeBounds<i64>) -> Self {
        let start = match micros.start_bound() {
            Bound::Included(start) => *start,
            Bound::Excluded(start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match micros.end_bound() {
            Bound::Included(end) => end.checked_add(1),
            Bound::Excluded(end) => Some(*end),
            Bound::Unbounded => None,
        };
        // The API would take an end of 0 for none.
        if end.is_some_and(|end| end <= start.max(0)) {
            return self.then(FilterKind::BlockAll(true));
        }
        let (start_timestamp_micros, end_timestamp_micros) = (start.max(0), end.unwrap_or(0));
        self.then(FilterKind::TimestampRange(TimestampRange {
            start_timestamp_micros,
            end_timestamp_micros,
        }))
    }

    /// The cells whose values are in the range, compared as bytes.
    pub fn values<T: AsRef<[u8]>>(self, values: impl RangeBounds<T>) -> Self {
        use {EndValue::*, StartValue::*};
        self.then(FilterKind::ValueRange(ValueRange {
            start_value: bound(values.start_bound(), StartValueClosed, StartValueOpen),
            end_value: bound(values.end_bound(), EndValueClosed, EndValueOpen),
        }))
    }

    /// The cells with exactly this value.
    pub fn value(self, value: impl AsRef<[u8]>) -> Self {
        self.values(value.as_ref()..=value.as_ref())
    }

    /// The rows whose keys match.
    pub fn key_matches(self, pattern: impl Into<Bytes>) -> Self {
        self.then(FilterKind::RowKeyRegex(pattern.into()))
    }

    /// The columns whose qualifiers match.
    pub fn qualifier_matches(self, pattern: impl Into<Bytes>) -> Self {
        self.then(FilterKind::ColumnQualifierRegex(pattern.into()))
    }

    /// The cells whose values match.
    pub fn value_matches(self, pattern: impl Into<Bytes>) -> Self {
        self.then(FilterKind::ValueRegex(pattern.into()))
    }

    /// The newest `versions` cells of each column.
    pub fn latest(self, versions: i32) -> Self {
        self.then(FilterKind::CellsPerColumnLimit(versions))
    }

    /// The first `count` cells of each row.
    pub fn first_cells(self, count: i32) -> Self {
        self.then(FilterKind::CellsPerRowLimit(count))
    }

    /// All but the first `count` cells of each row.
    pub fn skip_cells(self, count: i32) -> Self {
        self.then(FilterKind::CellsPerRowOffset(count))
    }

    /// Each row with this probability.
    pub fn sample(self, share: f64) -> Self {
        self.then(FilterKind::RowSample(share))
    }

    /// Empties the values.
    pub fn strip_values(self) -> Self {
        self.then(FilterKind::StripValue(true))
    }

    /// What any of the filters passes. A cell that several pass is returned as many times.
    pub fn any_of(self, filters: impl IntoIterator<Item: Into<RowFilter>>) -> Self {
        let filters: Vec<_> = filters.into_iter().map(Into::into).collect();
        self.then(if filters.is_empty() {
            FilterKind::BlockAll(true)
        } else {
            FilterKind::Interleave(Filters { filters })
        })
    }

    /// Only the rows in which `predicate` passes some cell.
    pub fn rows_with(self, predicate: Self) -> Self {
        self.choose(predicate, Self::new(), Self::new().then(FilterKind::BlockAll(true)))
    }

    /// Applies `then` to the rows in which `predicate` passes some cell, and `otherwise` to the
    /// rest.
    pub fn choose(self, predicate: Self, then: Self, otherwise: Self) -> Self {
        let [predicate_filter, true_filter, false_filter] =
            [predicate, then, otherwise].map(|f| Some(f.into()));
        self.then(FilterKind::Condition(Box::new(Condition {
            predicate_filter,
            true_filter,
            false_filter,
        })))
    }
}

fn bound<T: AsRef<[u8]>, B>(
    bound: Bound<&T>,
    closed: fn(Bytes) -> B,
    open: fn(Bytes) -> B,
) -> Option<B> {
    match bound.map(|bytes| Bytes::copy_from_slice(bytes.as_ref())) {
        Bound::Included(bytes) => Some(closed(bytes)),
        Bound::Excluded(bytes) => Some(open(bytes)),
        Bound::Unbounded => None,
    }
}

impl From<Filter> for RowFilter {
    fn from(Filter(mut filters): Filter) -> Self {
        match filters.len() {
            0 => FilterKind::PassAll(true).into(),
            1 => filters.remove(0),
            _ => FilterKind::Chain(Filters { filters }).into(),
        }
    }
}
