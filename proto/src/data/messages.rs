//! The messages that have fields newer than the published crate's, or that hold one that has.

use bytes::{Buf, BufMut, Bytes};
use prost::encoding::{DecodeContext, WireType, skip_field, string, uint32};
use prost::{DecodeError, Message, Oneof};

use super::{ColumnRange, Idempotency, RowRange, RowSet, TimestampRange, ValueRange, mutation};

#[derive(Clone, PartialEq, Message)]
pub struct ReadRowsRequest {
    #[prost(string, tag = "1")]
    pub table_name: String,
    #[prost(message, optional, tag = "2")]
    pub rows: Option<RowSet>,
    #[prost(message, optional, tag = "3")]
    pub filter: Option<RowFilter>,
    #[prost(int64, tag = "4")]
    pub rows_limit: i64,
    #[prost(int32, tag = "6")]
    pub request_stats_view: i32,
    #[prost(bool, tag = "7")]
    pub reversed: bool,
    #[prost(string, tag = "9")]
    pub authorized_view_name: String,
    #[prost(string, tag = "11")]
    pub materialized_view_name: String,
}

impl ReadRowsRequest {
    pub const FULL_STATS: i32 = 2;
}

#[derive(Clone, PartialEq, Message)]
pub struct SampleRowKeysRequest {
    #[prost(string, tag = "1")]
    pub table_name: String,
    #[prost(string, tag = "4")]
    pub authorized_view_name: String,
    #[prost(string, tag = "5")]
    pub materialized_view_name: String,
    #[prost(message, optional, tag = "6")]
    pub row_range: Option<RowRange>,
}

#[derive(Clone, PartialEq, Message)]
pub struct MutateRowRequest {
    #[prost(string, tag = "1")]
    pub table_name: String,
    #[prost(bytes = "bytes", tag = "2")]
    pub row_key: Bytes,
    #[prost(message, repeated, tag = "3")]
    pub mutations: Vec<Mutation>,
    #[prost(string, tag = "6")]
    pub authorized_view_name: String,
    #[prost(message, optional, tag = "8")]
    pub idempotency: Option<Idempotency>,
}

#[derive(Clone, PartialEq, Message)]
pub struct MutateRowsRequest {
    #[prost(string, tag = "1")]
    pub table_name: String,
    #[prost(message, repeated, tag = "2")]
    pub entries: Vec<MutateRowsEntry>,
    #[prost(string, tag = "5")]
    pub authorized_view_name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct MutateRowsEntry {
    #[prost(bytes = "bytes", tag = "1")]
    pub row_key: Bytes,
    #[prost(message, repeated, tag = "2")]
    pub mutations: Vec<Mutation>,
    #[prost(message, optional, tag = "3")]
    pub idempotency: Option<Idempotency>,
}

#[derive(Clone, PartialEq, Message)]
pub struct CheckAndMutateRowRequest {
    #[prost(string, tag = "1")]
    pub table_name: String,
    #[prost(bytes = "bytes", tag = "2")]
    pub row_key: Bytes,
    #[prost(message, repeated, tag = "4")]
    pub true_mutations: Vec<Mutation>,
    #[prost(message, repeated, tag = "5")]
    pub false_mutations: Vec<Mutation>,
    #[prost(message, optional, tag = "6")]
    pub predicate_filter: Option<RowFilter>,
    #[prost(string, tag = "9")]
    pub authorized_view_name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Mutation {
    #[prost(oneof = "mutation::Mutation", tags = "1, 2, 3, 4, 5, 6")]
    pub kind: Option<mutation::Mutation>,
    #[prost(int32, tag = "7")]
    pub timestamp_origin: i32,
}

impl Mutation {
    pub const CLIENT_AUTO_GENERATED: i32 = 2;
}

impl From<mutation::Mutation> for Mutation {
    fn from(kind: mutation::Mutation) -> Self {
        Self { kind: Some(kind), timestamp_origin: 0 }
    }
}

/// An empty session configuration sends no traffic to Google's internal session streams.
#[derive(Clone, PartialEq, Message)]
pub struct ClientConfiguration {
    #[prost(message, optional, tag = "2")]
    pub session_configuration: Option<()>,
    #[prost(bool, tag = "3")]
    pub stop_polling: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RowFilter {
    pub kind: Option<FilterKind>,
    /// A derived decoder would drop a filter that it does not know, and so pass every cell.
    pub unknown_field: Option<u32>,
    /// Ostraca's own, on the outermost filter: the only families that the caller may see, if any
    /// are named.
    pub visible: Vec<String>,
}

const VISIBLE_TAG: u32 = 8086;

impl From<FilterKind> for RowFilter {
    fn from(kind: FilterKind) -> Self {
        Self { kind: Some(kind), ..Self::default() }
    }
}

impl Message for RowFilter {
    fn encode_raw(&self, out: &mut impl BufMut) {
        self.kind.iter().for_each(|kind| kind.encode(out));
        string::encode_repeated(VISIBLE_TAG, &self.visible, out);
        // So that a server to which it is forwarded refuses it too.
        self.unknown_field.iter().for_each(|&tag| uint32::encode(tag, &0, out));
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        bytes: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        if (1..=20).contains(&tag) {
            return FilterKind::merge(&mut self.kind, tag, wire_type, bytes, context);
        }
        if tag == VISIBLE_TAG {
            return string::merge_repeated(wire_type, &mut self.visible, bytes, context);
        }
        self.unknown_field = Some(tag);
        skip_field(wire_type, tag, bytes, context)
    }

    fn encoded_len(&self) -> usize {
        self.kind.as_ref().map_or(0, FilterKind::encoded_len)
            + string::encoded_len_repeated(VISIBLE_TAG, &self.visible)
            + self.unknown_field.map_or(0, |tag| uint32::encoded_len(tag, &0))
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

#[derive(Clone, PartialEq, Oneof)]
pub enum FilterKind {
    #[prost(message, tag = "1")]
    Chain(Filters),
    #[prost(message, tag = "2")]
    Interleave(Filters),
    #[prost(message, tag = "3")]
    Condition(Box<Condition>),
    #[prost(bytes = "bytes", tag = "4")]
    RowKeyRegex(Bytes),
    #[prost(string, tag = "5")]
    FamilyNameRegex(String),
    #[prost(bytes = "bytes", tag = "6")]
    ColumnQualifierRegex(Bytes),
    #[prost(message, tag = "7")]
    ColumnRange(ColumnRange),
    #[prost(message, tag = "8")]
    TimestampRange(TimestampRange),
    #[prost(bytes = "bytes", tag = "9")]
    ValueRegex(Bytes),
    #[prost(int32, tag = "10")]
    CellsPerRowOffset(i32),
    #[prost(int32, tag = "11")]
    CellsPerRowLimit(i32),
    #[prost(int32, tag = "12")]
    CellsPerColumnLimit(i32),
    #[prost(bool, tag = "13")]
    StripValue(bool),
    #[prost(double, tag = "14")]
    RowSample(f64),
    #[prost(message, tag = "15")]
    ValueRange(ValueRange),
    #[prost(bool, tag = "16")]
    Sink(bool),
    #[prost(bool, tag = "17")]
    PassAll(bool),
    #[prost(bool, tag = "18")]
    BlockAll(bool),
    #[prost(string, tag = "19")]
    ApplyLabel(String),
    #[prost(message, tag = "20")]
    ValueBitmask(ValueBitmask),
}

#[derive(Clone, PartialEq, Message)]
pub struct Filters {
    #[prost(message, repeated, tag = "1")]
    pub filters: Vec<RowFilter>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Condition {
    #[prost(message, optional, tag = "1")]
    pub predicate_filter: Option<RowFilter>,
    #[prost(message, optional, tag = "2")]
    pub true_filter: Option<RowFilter>,
    #[prost(message, optional, tag = "3")]
    pub false_filter: Option<RowFilter>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ValueBitmask {
    #[prost(bytes = "bytes", tag = "1")]
    pub mask: Bytes,
}
