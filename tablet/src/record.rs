//! A tablet's log record. The memtable points into the same bytes, so a write is applied, and
//! replayed, by one piece of code.
//!
//! ```text
//! record   epoch | counter | change...           (varints; * is length-prefixed)
//! change   0..=3 (a Kind) | column* | timestamp | value*      an entry of the current row
//!          4 | row*                                           sets the current row
//!          5 | start* | end*                                  drops a range; empty end: none
//! ```
//!
//! The first entry or drop has the record's sequence number, and each further one the next.

use bytes::Bytes;
use ostraca_model::codec::{Malformed, Reader, put_seq, put_sized, put_varint};
use ostraca_model::{Entry, Family, Key, Kind, RowRange, SeqNo};

const ROW: u8 = 4;
const DROP: u8 = 5;
/// Room for the longest sequence number, which is known only once the record is complete.
const HEADER_BYTES: usize = 15;

pub struct RecordBuilder {
    bytes: Vec<u8>,
    prefix: Vec<u8>,
    changes: u64,
}

impl RecordBuilder {
    pub fn with_capacity(bytes: usize) -> Self {
        let mut bytes = Vec::with_capacity(HEADER_BYTES + bytes);
        bytes.resize(HEADER_BYTES, 0);
        Self { bytes, prefix: Vec::new(), changes: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.changes == 0
    }

    pub fn start_row(&mut self, row: &[u8]) {
        self.bytes.push(ROW);
        put_sized(&mut self.bytes, row);
    }

    /// `column` is `None` for a row tombstone.
    pub fn add(
        &mut self,
        kind: Kind,
        column: Option<(&Family, &[u8])>,
        timestamp: i64,
        value: &[u8],
    ) {
        self.prefix.clear();
        let qualifier = column.map_or(&[][..], |(family, qualifier)| {
            family.prefix(&mut self.prefix);
            qualifier
        });
        self.bytes.push(kind as u8);
        put_varint(&mut self.bytes, (self.prefix.len() + qualifier.len()) as u64);
        self.bytes.extend_from_slice(&self.prefix);
        self.bytes.extend_from_slice(qualifier);
        put_varint(&mut self.bytes, timestamp as u64);
        put_sized(&mut self.bytes, value);
        self.changes += 1;
    }

    pub fn drop_range(&mut self, range: &RowRange) {
        self.bytes.push(DROP);
        put_sized(&mut self.bytes, &range.start);
        put_sized(&mut self.bytes, range.end.as_deref().unwrap_or_default());
        self.changes += 1;
    }

    pub fn finish(mut self, first: SeqNo) -> Bytes {
        self.prefix.clear();
        put_seq(&mut self.prefix, first);
        let start = HEADER_BYTES - self.prefix.len();
        self.bytes[start..HEADER_BYTES].copy_from_slice(&self.prefix);
        self.bytes.shrink_to_fit();
        Bytes::from(self.bytes).slice(start..)
    }
}

pub enum Change<'a> {
    Entry(Entry<'a>),
    Drop(RowRange, SeqNo),
}

pub(crate) fn first_seq(record: &[u8]) -> Result<SeqNo, Malformed> {
    Reader(record).seq()
}

/// Passes each change to `apply`, and returns the sequence number of the last.
pub fn decode<'a>(record: &'a [u8], mut apply: impl FnMut(Change<'a>)) -> Result<SeqNo, Malformed> {
    let mut reader = Reader(record);
    let (mut seq, mut row, mut last) = (reader.seq()?, None, None);
    while let Ok(tag) = reader.byte() {
        match tag {
            ROW => {
                row = Some(reader.sized()?);
                continue;
            }
            DROP => {
                let (start, end) = (reader.sized()?, reader.sized()?);
                let end = (!end.is_empty()).then(|| Bytes::copy_from_slice(end));
                apply(Change::Drop(RowRange { start: Bytes::copy_from_slice(start), end }, seq));
            }
            kind => {
                let (row, column) = (row.ok_or(Malformed)?, reader.sized()?);
                let timestamp = reader.varint()? as i64;
                let key = Key { row, column, kind: kind.try_into()?, timestamp, seq };
                apply(Change::Entry(Entry { key, value: reader.sized()? }));
            }
        }
        last = Some(seq);
        seq = seq.next();
    }
    last.ok_or(Malformed)
}
