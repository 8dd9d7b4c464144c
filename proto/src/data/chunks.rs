//! The ReadRows stream: rows as cell chunks.
//!
//! A message holds whole rows, because Go's client fails otherwise. The exception is a row too
//! large for Python's 4 MiB limit, which Python can take in pieces.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use google_data::google::bigtable::v2::request_stats::StatsView;
use google_data::google::bigtable::v2::{
    FullReadStatsView, ReadIterationStats, RequestLatencyStats, RequestStats,
};
use ostraca_model::codec::{put_sized, put_varint, varint_bytes};
use ostraca_model::{Cell, Error, ErrorKind, Result, RowSink, ScanStats, limits, same};
use prost::Message;
use tonic::metadata::MetadataMap;

use super::{Encoded, ReadRowsResponse};
use crate::rows::FULL_PAGE_BYTES;

/// Leaves room below 4 MiB for a key, a qualifier and the rows that came before.
const PIECE_BYTES: usize = 3 << 20;

// Protobuf keys: the field number times eight, plus 2 if a length follows.
pub(super) const CHUNK: u8 = 0x0a;
pub(super) const ROW_KEY: u8 = 0x0a;
pub(super) const FAMILY_NAME: u8 = 0x12;
pub(super) const QUALIFIER: u8 = 0x1a;
pub(super) const TIMESTAMP: u8 = 0x20;
pub(super) const LABEL: u8 = 0x2a;
pub(super) const VALUE: u8 = 0x32;
pub(super) const VALUE_SIZE: u8 = 0x38;
pub(super) const RESET: u8 = 0x40;
pub(super) const COMMIT: u8 = 0x48;
const COMMIT_ROW: [u8; 2] = [COMMIT, 1];
pub(super) const WRAPPED: u8 = 0x0a;

/// What a client can do with a row that is too large for one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Dialect {
    WholeRows = 0,
    Pieces = 1,
    /// Python's own row reader wants the key at the start of each message, even inside a value.
    PiecesWithKeys = 2,
}

impl Dialect {
    pub fn of(headers: &MetadataMap) -> Self {
        let has = |name, text| {
            headers.get_all(name).iter().any(|value| value.to_str().is_ok_and(|v| v.contains(text)))
        };
        match has("user-agent", "grpc-python") {
            false => Self::WholeRows,
            true if has("x-goog-api-client", "gl-python") => Self::PiecesWithKeys,
            true => Self::Pieces,
        }
    }
}

/// Encodes cells as they are read, straight into `ReadRowsResponse` bytes.
pub struct ChunkEncoder {
    dialect: Dialect,
    ready: VecDeque<Encoded>,
    /// The earlier messages of a row that is being sent in pieces.
    pieces: Vec<Encoded>,
    message: Vec<u8>,
    /// Where the current row, and the length of its last chunk, start in `message`.
    row_start: usize,
    chunk_start: usize,
    row_bytes: usize,
    row: Vec<u8>,
    family: String,
    qualifier: Vec<u8>,
    head: Vec<u8>,
    next_capacity: usize,
    full_bytes: usize,
}

impl ChunkEncoder {
    pub fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            ready: VecDeque::new(),
            pieces: Vec::new(),
            message: Vec::new(),
            row_start: 0,
            chunk_start: 0,
            row_bytes: 0,
            row: Vec::new(),
            family: String::new(),
            qualifier: Vec::new(),
            head: Vec::new(),
            next_capacity: 0,
            full_bytes: FULL_PAGE_BYTES,
        }
    }

    /// Saves growing the first message.
    pub fn expect_bytes(&mut self, bytes: usize) {
        self.next_capacity = bytes;
    }

    /// A message ends with the row that brings it to this size.
    pub fn limit_messages(&mut self, bytes: usize) {
        self.full_bytes = bytes;
    }

    /// The key of the last row that had a cell.
    pub fn last_row(&self) -> &[u8] {
        &self.row
    }

    /// The next message of finished rows. A row that an error cut short is never sent.
    pub fn next_message(&mut self) -> Option<Encoded> {
        self.cut_before_row();
        self.ready.pop_front()
    }

    fn cut_before_row(&mut self) {
        if self.row_start > 0 {
            let row = self.message.split_off(self.row_start);
            self.next_capacity = self.message.len();
            self.ready.push_back(Encoded(std::mem::replace(&mut self.message, row).into()));
            self.chunk_start = self.chunk_start.saturating_sub(self.row_start);
            self.row_start = 0;
        }
    }

    fn cut_piece(&mut self) {
        self.cut_before_row();
        if !self.message.is_empty() {
            self.pieces.push(Encoded(std::mem::take(&mut self.message).into()));
        }
    }

    /// Fills `head` with the fields that say which cell this is.
    fn describe(&mut self, cell: &Cell<'_>, new_row: bool) {
        let head = &mut self.head;
        head.clear();
        if new_row || self.message.is_empty() {
            put_field(head, ROW_KEY, cell.row);
        }
        let new_family = new_row || !same(self.family.as_bytes(), cell.family.as_bytes());
        if new_family {
            put_wrapped(head, FAMILY_NAME, cell.family.as_bytes());
            cell.family.clone_into(&mut self.family);
        }
        if new_family || !same(&self.qualifier, cell.qualifier) {
            put_wrapped(head, QUALIFIER, cell.qualifier);
            cell.qualifier.clone_into(&mut self.qualifier);
        }
        head.push(TIMESTAMP);
        put_varint(head, cell.timestamp as u64);
        if let Some(label) = cell.label {
            put_field(head, LABEL, label.as_bytes());
        }
    }

    fn put_chunk(&mut self, value: &[u8]) {
        let size = self.head.len() + 1 + varint_bytes(value.len() as u64) + value.len();
        let likely = std::mem::take(&mut self.next_capacity).min(self.full_bytes) / 8 * 9;
        self.message.reserve(likely.max(size + 8));
        self.message.push(CHUNK);
        self.chunk_start = self.message.len();
        // The length gets room to grow, in case this chunk turns out to end the row.
        let width = varint_bytes((size + COMMIT_ROW.len()) as u64);
        self.message.resize(self.chunk_start + width, 0);
        write_padded_varint(&mut self.message[self.chunk_start..], size);
        self.message.extend_from_slice(&self.head);
        put_field(&mut self.message, VALUE, value);
    }
}

impl RowSink for ChunkEncoder {
    fn cell(&mut self, cell: &Cell<'_>) -> Result<()> {
        let new_row = self.row_bytes == 0;
        if new_row {
            cell.row.clone_into(&mut self.row);
        }
        self.row_bytes += 16 + cell.qualifier.len() + cell.value.len();
        if self.row_bytes > limits::ROW_READ_BYTES {
            let message = format!(
                "row \"{}\" is over 256 MiB; read it in parts, with a filter",
                cell.row.escape_ascii()
            );
            return Err(Error::new(ErrorKind::RowTooLarge(self.row.clone().into()), message));
        }
        let splits = self.dialect != Dialect::WholeRows;
        if splits && self.message.len() + cell.value.len() > PIECE_BYTES {
            self.cut_piece();
        }
        self.describe(cell, new_row);
        let mut value = cell.value;
        while splits && value.len() > PIECE_BYTES {
            self.head.push(VALUE_SIZE);
            put_varint(&mut self.head, cell.value.len() as u64);
            self.put_chunk(&value[..PIECE_BYTES]);
            self.cut_piece();
            value = &value[PIECE_BYTES..];
            self.head.clear();
            if self.dialect == Dialect::PiecesWithKeys {
                put_field(&mut self.head, ROW_KEY, cell.row);
            }
        }
        self.put_chunk(value);
        Ok(())
    }

    fn end_row(&mut self) {
        self.message.extend_from_slice(&COMMIT_ROW);
        let chunk = &mut self.message[self.chunk_start..];
        let width = 1 + chunk.iter().take_while(|&&byte| byte >= 0x80).count();
        let size = chunk.len() - width;
        write_padded_varint(&mut chunk[..width], size);
        if self.message.len() > PIECE_BYTES {
            self.cut_before_row();
        }
        self.ready.extend(self.pieces.drain(..));
        (self.row_start, self.row_bytes) = (self.message.len(), 0);
    }

    fn is_full(&self) -> bool {
        self.message.len() >= self.full_bytes || !self.ready.is_empty()
    }
}

fn put_field(out: &mut Vec<u8>, key: u8, bytes: &[u8]) {
    out.push(key);
    put_sized(out, bytes);
}

fn put_wrapped(out: &mut Vec<u8>, key: u8, bytes: &[u8]) {
    out.push(key);
    put_varint(out, (1 + varint_bytes(bytes.len() as u64) + bytes.len()) as u64);
    put_field(out, WRAPPED, bytes);
}

/// Fills `out` exactly. Protobuf allows a varint to be longer than it needs to be.
fn write_padded_varint(out: &mut [u8], number: usize) {
    let last = out.len() - 1;
    for (index, byte) in out.iter_mut().enumerate() {
        *byte = (number >> (7 * index)) as u8 & 0x7f | if index < last { 0x80 } else { 0 };
    }
}

pub fn last_scanned_message(row: &[u8]) -> Encoded {
    let last_scanned_row_key = Bytes::copy_from_slice(row);
    Encoded(ReadRowsResponse { last_scanned_row_key, ..Default::default() }.encode_to_vec().into())
}

pub fn stats_message(stats: ScanStats, latency: Duration) -> Encoded {
    let view = FullReadStatsView {
        read_iteration_stats: Some(ReadIterationStats {
            rows_seen_count: stats.rows_seen as i64,
            rows_returned_count: stats.rows_returned as i64,
            cells_seen_count: stats.cells_seen as i64,
            cells_returned_count: stats.cells_returned as i64,
        }),
        request_latency_stats: Some(RequestLatencyStats {
            frontend_server_latency: latency.try_into().ok(),
        }),
    };
    let request_stats = Some(RequestStats { stats_view: Some(StatsView::FullReadStatsView(view)) });
    Encoded(ReadRowsResponse { request_stats, ..Default::default() }.encode_to_vec().into())
}

#[cfg(test)]
mod tests {
    use ostraca_model::Row;

    use super::*;
    use crate::data::ChunkDecoder;

    /// Sends one row for each list of value sizes. Returns how many rows each message completed.
    fn round_trip(dialect: Dialect, rows: &[Vec<usize>]) -> Vec<usize> {
        let (mut encoder, mut decoder) = (ChunkEncoder::new(dialect), ChunkDecoder::default());
        let mut received = Vec::new();
        for (row, sizes) in rows.iter().enumerate() {
            for &size in sizes {
                let (row, value) = (&row.to_be_bytes(), &vec![size as u8; size]);
                let cell =
                    Cell { row, family: "f", qualifier: b"", timestamp: 0, value, label: None };
                encoder.cell(&cell).unwrap();
            }
            encoder.end_row();
            while let Some(message) = (encoder.is_full() || row + 1 == rows.len())
                .then(|| encoder.next_message())
                .flatten()
            {
                assert!(dialect == Dialect::WholeRows || message.0.len() < 4 << 20);
                received.push(decoder.decode(message).unwrap());
                assert!(dialect != Dialect::WholeRows || decoder.finish().is_ok());
            }
        }
        let sizes = |row: &Row| row.cells.iter().map(|cell| cell.value.len()).collect::<Vec<_>>();
        assert_eq!(received.iter().flatten().map(sizes).collect::<Vec<_>>(), rows);
        received.iter().map(Vec::len).collect()
    }

    #[test]
    fn a_chunk_of_any_length_can_end_its_row() {
        let rows: Vec<_> = (0..300).chain(16_300..16_400).map(|size| vec![size, size]).collect();
        round_trip(Dialect::WholeRows, &rows);
    }

    #[test]
    fn a_large_row_travels_alone_and_is_split_only_for_python() {
        let rows = [vec![1], vec![1, 7 << 20, 2 << 20, 2 << 20], vec![1]];
        assert_eq!(round_trip(Dialect::WholeRows, &rows), [1, 1, 1]);
        assert_eq!(round_trip(Dialect::PiecesWithKeys, &rows), [1, 0, 0, 0, 0, 0, 1, 1]);
    }
}
