//! Gathers the cells of a text file into batches, each with the line that it came from.

use std::sync::Arc;

use anyhow::Result;
use arrow_array::builder::{BinaryBuilder, Int64Builder};
use arrow_array::{ArrayRef, RecordBatch};
use ostraca_batch::{BATCH_BYTES, LINE_FIELD};

use super::Sink;

/// Its offsets, timestamp and line.
const CELL_BYTES: usize = 32;

pub struct Cells<'a> {
    sink: Sink<'a>,
    /// Whether the values are text, rather than an export's bytes.
    are_text: bool,
    /// Row key, family, qualifier and value.
    parts: [BinaryBuilder; 4],
    timestamps: Int64Builder,
    lines: Int64Builder,
    bytes: usize,
    pub records: u64,
}

impl<'a> Cells<'a> {
    pub fn new(sink: Sink<'a>, are_text: bool) -> Self {
        let (parts, timestamps, lines) = Default::default();
        Self { sink, are_text, parts, timestamps, lines, bytes: 0, records: 0 }
    }

    /// `parts` are its row key, family, qualifier and value.
    pub fn add(&mut self, parts: [&[u8]; 4], timestamp: Option<i64>, line: u64) -> Result<()> {
        self.parts.iter_mut().zip(parts).for_each(|(builder, part)| builder.append_value(part));
        self.timestamps.append_option(timestamp);
        self.lines.append_value(line as i64);
        self.bytes += CELL_BYTES + parts.iter().map(|part| part.len()).sum::<usize>();
        if self.bytes >= BATCH_BYTES { self.send() } else { Ok(()) }
    }

    /// Returns how many records there were.
    pub fn finish(mut self) -> Result<u64> {
        self.send().map(|()| self.records)
    }

    fn send(&mut self) -> Result<()> {
        self.bytes = 0;
        let mut parts = self.parts.each_mut().map(|builder| Arc::new(builder.finish()) as ArrayRef);
        if self.are_text {
            parts[3] = arrow_cast::cast(&parts[3], &arrow_schema::DataType::Utf8)?;
        }
        let numbers = [&mut self.timestamps, &mut self.lines]
            .map(|builder| Arc::new(builder.finish()) as ArrayRef);
        let names = ["row_key", "family", "qualifier", "value", "timestamp_micros", LINE_FIELD];
        let columns = names
            .into_iter()
            .zip(parts.into_iter().chain(numbers))
            .map(|(name, column)| (name, column, true));
        (self.sink)(RecordBatch::try_from_iter_with_nullable(columns)?)
    }
}
