//! Parquet. Its batches go to the server as they are.

use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow_array::RecordBatch;
use arrow_schema::{Field, Schema};
use ostraca_batch::BATCH_BYTES;
use ostraca_batch::ipc::check_flat;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};

use super::input::Input;
use super::{Import, Sink};

const MOST_RECORDS: usize = 8192;
const LARGEST_BATCH_BYTES: usize = 8 * BATCH_BYTES;

pub fn read(input: &Input, import: &Import, sink: Sink<'_>) -> Result<u64> {
    let (file, mut bytes_left) = match input.plain_file()? {
        Some(file) => (file, input.bytes),
        None => {
            // The format is read from its end.
            let mut copy = tempfile::tempfile()?;
            std::io::copy(&mut input.open(&import.progress)?, &mut copy)?;
            (copy, 0)
        }
    };
    // Dictionaries and views would be sent whole with each slice.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let reader = ParquetRecordBatchReaderBuilder::try_new_with_options(file, options)?;
    // As pandas saves an index that has no name.
    let is_key = |name: &String| import.rows.as_ref().is_some_and(|(key, _)| key == name);
    let is_data = |name: &String| is_key(name) || !name.starts_with("__index_level_");
    let kept: Vec<_> = (0..reader.schema().fields().len())
        .filter(|&at| is_data(reader.schema().field(at).name()))
        .collect();
    check_flat(reader.schema())?;
    let schema = import.name_columns(&reader.schema().project(&kept)?)?;
    let plain_bytes: i64 =
        reader.metadata().row_groups().iter().map(|group| group.total_byte_size()).sum();
    let records = reader.metadata().file_metadata().num_rows() as u64;
    let size = (BATCH_BYTES as u64 * records / (plain_bytes as u64).max(1)) as usize;
    let mut left = records;
    for batch in reader.with_batch_size(size.clamp(1, MOST_RECORDS)).build()? {
        let batch =
            RecordBatch::try_new(schema.clone(), batch?.project(&kept)?.columns().to_vec())?;
        let step = bytes_left * batch.num_rows() as u64 / left.max(1);
        (bytes_left, left) =
            (bytes_left.saturating_sub(step), left.saturating_sub(batch.num_rows() as u64));
        import.progress.inc(step);
        send_in_slices(batch, sink)?;
    }
    Ok(records)
}

fn send_in_slices(batch: RecordBatch, sink: Sink<'_>) -> Result<()> {
    let sizes = batch.columns().iter().map(|column| column.to_data().get_slice_memory_size());
    let half = batch.num_rows() / 2;
    if half == 0 || sizes.sum::<Result<usize, _>>()? <= LARGEST_BATCH_BYTES {
        return sink(batch);
    }
    send_in_slices(batch.slice(0, half), sink)?;
    send_in_slices(batch.slice(half, batch.num_rows() - half), sink)
}

impl Import {
    /// Gives the columns of rows the names by which the server places them.
    fn name_columns(&self, schema: &Schema) -> Result<Arc<Schema>> {
        let Some((key, family)) = &self.rows else { return Ok(Arc::new(schema.clone())) };
        let names: Vec<_> = schema.fields().iter().map(|field| &**field.name()).collect();
        ensure!(
            names.contains(&&**key),
            "it has no column {key:?}, only: {:.400}",
            names.join(", ")
        );
        let rename = |field: &Arc<Field>| match field.name() {
            name if name == key => Field::clone(field).with_name(ostraca_batch::KEY_FIELD),
            name => Field::clone(field).with_name(format!("{family}:{name}")),
        };
        Ok(Arc::new(Schema::new(schema.fields().iter().map(rename).collect::<Vec<_>>())))
    }
}
