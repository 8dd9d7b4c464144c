//! Which rows to read.

use bytes::Bytes;
use ostraca_model::RowRange;
use ostraca_proto::data::row_range::{EndKey, StartKey};
use ostraca_proto::data::{self, ReadRowsRequest, RowFilter};

/// What to read. The default is every cell of the table.
///
/// ```
/// # use ostraca_client::{Filter, Query};
/// let newest = Filter::new().latest(1);
/// let last_ten = Query::prefix("user/7/").reversed(true).limit(10).filter(newest);
/// ```
#[derive(Clone, Default)]
pub struct Query {
    request: ReadRowsRequest,
    /// The API would take an empty set of rows, or an empty end key, for the whole table.
    has_no_rows: bool,
}

impl Query {
    /// These rows, in key order and each once.
    pub fn keys(keys: impl IntoIterator<Item: Into<Bytes>>) -> Self {
        let row_keys: Vec<Bytes> = keys.into_iter().map(Into::into).collect();
        Self::of(row_keys.is_empty(), data::RowSet { row_keys, row_ranges: Vec::new() })
    }

    /// The rows whose keys start with `prefix`.
    pub fn prefix(prefix: impl Into<Bytes>) -> Self {
        Self::range(RowRange::prefix(prefix.into()))
    }

    /// The rows from `start` up to, but not including, `end`.
    pub fn between(start: impl Into<Bytes>, end: impl Into<Bytes>) -> Self {
        Self::range(RowRange { start: start.into(), end: Some(end.into()) })
    }

    /// The rows of a range. One that starts after it ends is an error when it is read.
    pub fn range(RowRange { start, end }: RowRange) -> Self {
        let is_empty = end.as_ref().is_some_and(|end| end.is_empty() || *end == start);
        let range = data::RowRange {
            start_key: Some(StartKey::StartKeyClosed(start)),
            end_key: end.map(EndKey::EndKeyOpen),
        };
        Self::of(is_empty, data::RowSet { row_keys: Vec::new(), row_ranges: vec![range] })
    }

    fn of(has_no_rows: bool, rows: data::RowSet) -> Self {
        Self { request: ReadRowsRequest { rows: Some(rows), ..Default::default() }, has_no_rows }
    }

    /// Only the cells that pass. A row with none is left out.
    #[must_use]
    pub fn filter(mut self, filter: impl Into<RowFilter>) -> Self {
        self.request.filter = Some(filter.into());
        self
    }

    /// At most this many rows. 0 is no limit.
    #[must_use]
    pub fn limit(mut self, rows: i64) -> Self {
        self.request.rows_limit = rows;
        self
    }

    /// From the last row to the first.
    #[must_use]
    pub fn reversed(mut self, reversed: bool) -> Self {
        self.request.reversed = reversed;
        self
    }

    /// `None` if it is for no rows, which the API cannot say.
    pub fn into_request(self) -> Option<ReadRowsRequest> {
        (!self.has_no_rows).then_some(self.request)
    }
}

/// Any read of the Bigtable API. Its table name is ignored.
impl From<ReadRowsRequest> for Query {
    fn from(request: ReadRowsRequest) -> Self {
        Self { request, has_no_rows: false }
    }
}
