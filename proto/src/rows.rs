//! What gateways and the Rust client send to the server that owns the rows. Cells come back
//! already encoded for the Bigtable API, so a gateway passes them on without reading them.

use bytes::Bytes;
use futures::stream::BoxStream;
use ostraca_model::{Error, ErrorKind, Result, RowRange, RowSet, ScanStats, SessionId};
use prost::{Message, Oneof};
use tonic::Status;

use crate::data::{
    CheckAndMutateRowRequest, Dialect, ReadModifyWriteRowRequest, ReadModifyWriteRowResponse,
    RowFilter,
};
pub use crate::mutate::Mutate;
use crate::{from_status, rpc_status};

include!(concat!(env!("OUT_DIR"), "/ostraca.rows.Rows.rs"));

/// The largest request, and room for what wraps it.
pub const LARGEST_CALL_BYTES: usize = ostraca_model::limits::MESSAGE_BYTES + (1 << 10);

/// Small enough to stay in the processor's cache on its way to the socket.
pub const FULL_PAGE_BYTES: usize = 256 << 10;
/// For when memory is short.
pub const SMALL_PAGE_BYTES: usize = 16 << 10;
/// A call for no more rows than this is quicker to serve than to hand to another thread.
const LIGHT_CALL_ROWS: usize = 14;
const USUAL_ROW_BYTES: usize = 1152;

pub fn likely_page_bytes(rows: &RowSet, limit: Option<u64>) -> usize {
    let most = limit.unwrap_or(u64::MAX).min((FULL_PAGE_BYTES / USUAL_ROW_BYTES) as u64) as usize;
    let rows =
        rows.in_order(false).take(most).map(|range| if range.is_single() { 1 } else { most });
    rows.sum::<usize>().min(most) * USUAL_ROW_BYTES
}

pub fn outbox_is_full() -> Error {
    Error::unavailable("the server holds too many answers that their callers have not read")
}

/// A tablet server, in this process or another. A call for rows that it does not have now fails
/// as unavailable, with nothing applied.
#[tonic::async_trait]
pub trait Owner: Send + Sync {
    /// A read is answered with its first page.
    async fn call(&self, call: Call) -> Result<Outcome>;

    async fn scan(&self, call: Call) -> Result<BoxStream<'static, Result<Page>>>;
}

/// The tablet server of this node, which changes with each session.
pub trait LocalServer: Send + Sync {
    fn owner(&self, session: SessionId) -> Option<std::sync::Arc<dyn Owner>>;
}

#[derive(Clone, Message)]
pub struct Call {
    /// Pairs it with its answer, on a pipe.
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub table: u64,
    #[prost(oneof = "Work", tags = "3, 4, 5, 6, 7")]
    pub work: Option<Work>,
}

#[derive(Clone, Oneof)]
pub enum Work {
    #[prost(message, tag = "3")]
    Read(Read),
    #[prost(message, tag = "4")]
    Mutate(Mutate),
    #[prost(message, tag = "5")]
    Check(CheckAndMutateRowRequest),
    #[prost(message, tag = "6")]
    Modify(ReadModifyWriteRowRequest),
    #[prost(message, tag = "7")]
    Sample(Span),
}

impl Work {
    pub fn is_light(&self) -> bool {
        match self {
            Self::Read(read) => read
                .is_light(read.spans.iter().map(|span| RowRange::from(span.clone()).is_single())),
            Self::Mutate(batch) => is_light_write(batch.entries().len()),
            _ => true,
        }
    }
}

pub fn is_light_write(rows: usize) -> bool {
    rows <= LIGHT_CALL_ROWS
}

impl Read {
    /// Whether it looks at a few rows at most, given which of its ranges are single rows.
    pub fn is_light(&self, mut are_single: impl Iterator<Item = bool>) -> bool {
        self.limit.is_some_and(|rows| rows <= LIGHT_CALL_ROWS as u64 && self.filter.is_none())
            || (are_single.by_ref().take(LIGHT_CALL_ROWS).all(|is_single| is_single)
                && are_single.next().is_none())
    }
}

#[derive(Clone, Message)]
pub struct Read {
    #[prost(message, repeated, tag = "1")]
    pub spans: Vec<Span>,
    #[prost(message, optional, tag = "2")]
    pub filter: Option<RowFilter>,
    #[prost(bool, tag = "3")]
    pub reversed: bool,
    #[prost(uint64, optional, tag = "4")]
    pub limit: Option<u64>,
    #[prost(enumeration = "Dialect", tag = "5")]
    pub dialect: i32,
    #[prost(bool, tag = "6")]
    pub wants_small_pages: bool,
}

#[derive(Clone, Message)]
pub struct Span {
    #[prost(bytes = "bytes", tag = "1")]
    pub start: Bytes,
    #[prost(bytes = "bytes", optional, tag = "2")]
    pub end: Option<Bytes>,
}

impl From<RowRange> for Span {
    fn from(RowRange { start, end }: RowRange) -> Self {
        Self { start, end }
    }
}

impl From<Span> for RowRange {
    fn from(Span { start, end }: Span) -> Self {
        Self { start, end }
    }
}

/// One with no outcome ends a pipe: the calls that are still unanswered were never started.
#[derive(Clone, Message)]
pub struct Answer {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(oneof = "Outcome", tags = "2, 3, 4, 5, 6, 7, 8")]
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Oneof)]
pub enum Outcome {
    /// How an error crosses a pipe. An [`Owner`] returns it as `Err`.
    #[prost(message, tag = "2")]
    Failed(Failure),
    #[prost(message, tag = "3")]
    Page(Page),
    #[prost(message, tag = "4")]
    Mutated(Failures),
    /// This entry is not valid, so none was applied.
    #[prost(message, tag = "5")]
    Rejected(Failure),
    #[prost(bool, tag = "6")]
    Matched(bool),
    #[prost(message, tag = "7")]
    Modified(ReadModifyWriteRowResponse),
    #[prost(message, tag = "8")]
    Samples(Samples),
}

/// Whole rows, and how far the read has come.
#[derive(Clone, Message)]
pub struct Page {
    /// Each is a `ReadRowsResponse`.
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub messages: Vec<Bytes>,
    /// Left to read are the keys from this on or, going backwards, below it. Absent at the end.
    #[prost(bytes = "bytes", optional, tag = "2")]
    pub rest: Option<Bytes>,
    /// The last row that was looked at, if the page has no messages.
    #[prost(bytes = "bytes", tag = "3")]
    pub passed_over: Bytes,
    #[prost(uint64, tag = "4")]
    pub rows_seen: u64,
    #[prost(uint64, tag = "5")]
    pub rows_returned: u64,
    #[prost(uint64, tag = "6")]
    pub cells_seen: u64,
    #[prost(uint64, tag = "7")]
    pub cells_returned: u64,
    /// What ended the read after these rows. No server would fare better.
    #[prost(message, optional, tag = "8")]
    pub failure: Option<Failure>,
}

impl Page {
    pub fn add_to(&self, total: &mut ScanStats) {
        total.rows_seen += self.rows_seen;
        total.rows_returned += self.rows_returned;
        total.cells_seen += self.cells_seen;
        total.cells_returned += self.cells_returned;
    }
}

#[derive(Clone, Message)]
pub struct Failures {
    #[prost(message, repeated, tag = "1")]
    pub failures: Vec<Failure>,
}

#[derive(Clone, Message)]
pub struct Failure {
    /// Which entry of a batch it is about.
    #[prost(uint32, tag = "1")]
    pub index: u32,
    #[prost(int32, tag = "2")]
    code: i32,
    #[prost(string, tag = "3")]
    message: String,
    #[prost(bytes = "bytes", optional, tag = "4")]
    large_row: Option<Bytes>,
}

impl Failure {
    pub fn new(index: usize, error: &Error) -> Self {
        let status = rpc_status(error);
        let large_row = match error.kind() {
            ErrorKind::RowTooLarge(row) => Some(row.clone()),
            _ => None,
        };
        Self { index: index as u32, code: status.code, message: status.message, large_row }
    }

    pub fn into_error(self) -> Error {
        match self.large_row {
            Some(row) => Error::new(ErrorKind::RowTooLarge(row), self.message),
            None => from_status(Status::new(self.code.into(), self.message)),
        }
    }
}

#[derive(Clone, Message)]
pub struct Samples {
    #[prost(message, repeated, tag = "1")]
    pub samples: Vec<Sample>,
}

/// The part of one tablet that lies in the span.
#[derive(Clone, Message)]
pub struct Sample {
    /// Empty at the end of the table.
    #[prost(bytes = "bytes", tag = "1")]
    pub end: Bytes,
    #[prost(uint64, tag = "2")]
    pub bytes: u64,
}
