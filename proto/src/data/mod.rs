//! `google.bigtable.v2`: the data API.

mod chunk_decoder;
mod chunks;
mod filter;
mod messages;
mod mutations;
mod rows;

pub use google_data::google::bigtable::v2::{
    CheckAndMutateRowResponse, ColumnRange, Idempotency, MutateRowResponse, MutateRowsResponse,
    PingAndWarmRequest, PingAndWarmResponse, ReadModifyWriteRowRequest, ReadModifyWriteRowResponse,
    ReadModifyWriteRule, ReadRowsResponse, RowRange, RowSet, SampleRowKeysResponse, TimestampRange,
    Value, ValueRange, column_range, mutate_rows_response, mutation, read_modify_write_rule,
    row_range, value, value_range,
};

pub use crate::codec::Encoded;
pub use chunk_decoder::ChunkDecoder;
pub use chunks::{ChunkEncoder, Dialect, last_scanned_message, stats_message};
pub use filter::{check_nesting, parse_filter};
pub use messages::*;
pub use mutations::{check_entries, encode_row, parse_mutations, parse_row_mutation, parse_rules};
pub use rows::{parse_row_range, parse_row_set, target_table};

pub type Empty = ();

include!(concat!(env!("OUT_DIR"), "/google.bigtable.v2.Bigtable.rs"));
