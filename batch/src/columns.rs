//! Arrow columns as bytes or integers, and batches cut to size.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BinaryArray, Int64Array, RecordBatch};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::DataType;
use ostraca_model::{Error, Result};

use crate::invalid;

const SLICE_BYTES: usize = 8 << 20;
/// About what a cell takes beyond what its message holds.
const CELL_BYTES: usize = 48;

/// Cuts a batch so that no piece takes much more memory as a chunk than it did as a message.
pub fn slices(batch: RecordBatch) -> impl Iterator<Item = RecordBatch> {
    let record_bytes: usize =
        batch.columns().iter().map(|column| CELL_BYTES + longest_shared_value(column)).sum();
    let (records, step) = (batch.num_rows(), (SLICE_BYTES / record_bytes.max(1)).max(1));
    (0..records.max(1))
        .step_by(step)
        .map(move |start| batch.slice(start, step.min(records - start)))
}

/// In a dictionary or a view, one copy of a value can stand for it in every record.
fn longest_shared_value(array: &ArrayRef) -> usize {
    let longest = |values: BinaryArray| values.iter().flatten().map(<[u8]>::len).max();
    let length = match array.data_type() {
        DataType::Dictionary(..) => {
            as_bytes(array.as_any_dictionary().values()).ok().and_then(longest)
        }
        DataType::Utf8View => array.as_string_view().lengths().max().map(|length| length as usize),
        DataType::BinaryView => {
            array.as_binary_view().lengths().max().map(|length| length as usize)
        }
        _ => None,
    };
    length.unwrap_or(0)
}

pub fn strictly(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
        .map_err(invalid)
}

pub fn is_binary(kind: &DataType) -> bool {
    match kind {
        DataType::Dictionary(_, values) => is_binary(values),
        other => other.is_binary(),
    }
}

/// Bytes stay as they are, and anything else becomes its text.
pub fn as_bytes(array: &ArrayRef) -> Result<BinaryArray> {
    let text = if is_binary(array.data_type()) {
        array.clone()
    } else {
        strictly(array, &DataType::Utf8)?
    };
    Ok(strictly(&text, &DataType::Binary)?.as_binary().clone())
}

pub fn as_integers(array: &ArrayRef) -> Result<Int64Array> {
    match array.data_type() {
        // A cast would cut off fractions, and ignore a timestamp's unit.
        kind if kind.is_integer() || kind.is_null() => {
            Ok(strictly(array, &DataType::Int64)?.as_primitive().clone())
        }
        kind => Err(Error::invalid(format!("{kind} was given where integers are needed"))),
    }
}
