//! The file formats, and how a cell is written in each.

use std::io::Write;
use std::str::FromStr;

use anyhow::{Result, anyhow};
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, RecordBatch};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ostraca_batch::cell_schema;
use ostraca_model::Cell;
use ostraca_model::text::write_escaped;
use ostraca_store::PageBuffer;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

/// Each is copied several times, which is quicker while it fits the processor's caches.
const ROW_GROUP_BYTES: usize = 8 << 20;
const PAGE_BYTES: usize = 128 << 10;
const SAMPLE_BYTES: usize = 512 << 10;
const SHORT_VALUE_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Parquet,
    Jsonl,
    Csv,
    Tsv,
}

/// From a name or a file extension, in either case.
impl FromStr for Format {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        match &*name.to_ascii_lowercase() {
            "parquet" | "pq" => Ok(Self::Parquet),
            "jsonl" | "ndjson" | "json" => Ok(Self::Jsonl),
            "csv" | "txt" => Ok(Self::Csv),
            "tsv" | "tab" => Ok(Self::Tsv),
            _ => Err(anyhow!("the formats are parquet, jsonl, csv and tsv")),
        }
    }
}

impl Format {
    pub(crate) fn extension(self) -> &'static str {
        match self {
            Self::Parquet => "parquet",
            Self::Jsonl => "jsonl",
            Self::Csv => "csv",
            Self::Tsv => "tsv",
        }
    }

    pub(crate) fn delimiter(self) -> u8 {
        if self == Self::Tsv { b'\t' } else { b',' }
    }
}

/// A file of cells, in memory.
pub(crate) enum CellFile {
    Parquet(Box<ArrowWriter<PageBuffer>>),
    Jsonl(PageBuffer),
    Delimited(Box<csv::Writer<PageBuffer>>),
}

impl CellFile {
    /// `first` is the first batch that it will be given.
    pub fn new(format: Format, first: &RecordBatch, out: PageBuffer) -> Result<Self> {
        Ok(match format {
            Format::Jsonl => Self::Jsonl(out),
            Format::Csv | Format::Tsv => {
                let mut writer =
                    csv::WriterBuilder::new().delimiter(format.delimiter()).from_writer(out);
                writer.write_record(cell_schema().fields().iter().map(|field| field.name()))?;
                Self::Delimited(Box::new(writer))
            }
            Format::Parquet => {
                let properties = WriterProperties::builder()
                    .set_compression(Compression::SNAPPY)
                    .set_column_compression("value".into(), compression_for_values(first))
                    .set_data_page_size_limit(PAGE_BYTES)
                    .set_column_dictionary_enabled("row_key".into(), false)
                    .set_column_dictionary_enabled("value".into(), false)
                    .set_column_statistics_enabled("value".into(), EnabledStatistics::None)
                    .set_max_row_group_bytes(Some(ROW_GROUP_BYTES));
                Self::Parquet(Box::new(ArrowWriter::try_new(
                    out,
                    cell_schema(),
                    Some(properties.build()),
                )?))
            }
        })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        match self {
            Self::Parquet(writer) => writer.write(batch)?,
            Self::Jsonl(out) => cells(batch).for_each(|cell| write_cell_json(out.end(), &cell)),
            Self::Delimited(writer) => {
                let mut field = Vec::new();
                for Cell { row, family, qualifier, timestamp, value, .. } in cells(batch) {
                    for bytes in
                        [row, family.as_bytes(), qualifier, timestamp.to_string().as_bytes(), value]
                    {
                        field.clear();
                        write_escaped(&mut field, bytes);
                        writer.write_field(&field)?;
                    }
                    writer.write_record(None::<&[u8]>)?;
                }
            }
        }
        Ok(())
    }

    pub fn size_bytes(&self) -> usize {
        match self {
            Self::Parquet(writer) => writer.bytes_written() + writer.in_progress_size(),
            Self::Jsonl(out) => out.content().len(),
            Self::Delimited(writer) => writer.get_ref().content().len(),
        }
    }

    pub fn finish(self) -> Result<PageBuffer> {
        Ok(match self {
            Self::Parquet(writer) => writer.into_inner()?,
            Self::Jsonl(out) => out,
            Self::Delimited(writer) => writer.into_inner().map_err(|error| error.into_error())?,
        })
    }
}

/// Values that are already compressed or encrypted would only be copied once more.
fn compression_for_values(batch: &RecordBatch) -> Compression {
    let values = batch.column(4).as_binary::<i32>();
    let offsets = values.value_offsets();
    let all = &values.value_data()[offsets[0] as usize..offsets[values.len()] as usize];
    let sample = &all[..all.len().min(SAMPLE_BYTES)];
    // Too little says nothing of the rest, and the lengths of short values compress by themselves.
    let is_telling = sample.len() == SAMPLE_BYTES && all.len() / values.len() >= SHORT_VALUE_BYTES;
    match is_telling && lz4_flex::block::compress(sample).len() > sample.len() / 16 * 15 {
        true => Compression::UNCOMPRESSED,
        false => Compression::SNAPPY,
    }
}

fn cells(batch: &RecordBatch) -> impl Iterator<Item = Cell<'_>> {
    let [rows, qualifiers, values] =
        [0, 2, 4].map(|column| batch.column(column).as_binary::<i32>());
    let (families, timestamps) =
        (batch.column(1).as_string::<i32>(), batch.column(3).as_primitive::<Int64Type>());
    (0..batch.num_rows()).map(move |at| Cell {
        row: rows.value(at),
        family: families.value(at),
        qualifier: qualifiers.value(at),
        timestamp: timestamps.value(at),
        value: values.value(at),
        label: None,
    })
}

/// One line of JSON.
pub fn write_cell_json(out: &mut Vec<u8>, cell: &Cell<'_>) {
    for (opening, name, bytes) in [
        (b'{', "row_key", cell.row),
        (b',', "family", cell.family.as_bytes()),
        (b',', "qualifier", cell.qualifier),
    ] {
        out.push(opening);
        write_json_member(out, name, bytes);
    }
    write!(out, ",\"timestamp_micros\":{},", cell.timestamp).expect("memory takes any write");
    write_json_member(out, "value", cell.value);
    out.extend_from_slice(b"}\n");
}

/// Bytes that are not UTF-8 go under the name with `_base64` added, so none is ever altered.
fn write_json_member(out: &mut Vec<u8>, name: &str, bytes: &[u8]) {
    let written = match str::from_utf8(bytes) {
        Ok(text) => write!(out, "\"{name}\":").and_then(|()| Ok(serde_json::to_writer(out, text)?)),
        Err(_) => write!(out, "\"{name}_base64\":\"{}\"", BASE64_STANDARD.encode(bytes)),
    };
    written.expect("memory takes any write");
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{ArrayRef, BinaryArray, Int64Array, StringArray};
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn batch_of(values: &[u8], value_bytes: usize) -> RecordBatch {
        let values = BinaryArray::from_iter_values(values.chunks(value_bytes));
        let keys: ArrayRef = Arc::new(BinaryArray::from(vec![&b"k"[..]; values.len()]));
        let families = Arc::new(StringArray::from(vec!["f"; values.len()]));
        let timestamps = Arc::new(Int64Array::from(vec![0; values.len()]));
        let columns = vec![keys.clone(), families, keys, timestamps, Arc::new(values)];
        RecordBatch::try_new(cell_schema(), columns).unwrap()
    }

    #[test]
    fn only_much_noise_in_long_values_goes_uncompressed() {
        let mut noise = vec![0; SAMPLE_BYTES];
        StdRng::seed_from_u64(1).fill_bytes(&mut noise);
        let text = b"com.example.www/ ".repeat(SAMPLE_BYTES / 16);
        assert_eq!(compression_for_values(&batch_of(&noise, 1000)), Compression::UNCOMPRESSED);
        for (values, value_bytes) in
            [(&noise[..], 8), (&noise[..9000], 1000), (&text, 1000), (&[], 1)]
        {
            assert_eq!(compression_for_values(&batch_of(values, value_bytes)), Compression::SNAPPY);
        }
    }
}
