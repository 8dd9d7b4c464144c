//! Record batches as Flight messages, and back.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_buffer::Buffer;
use arrow_ipc::convert::try_fb_to_schema;
use arrow_ipc::reader::{read_dictionary, read_record_batch};
use arrow_ipc::writer::{DictionaryTracker, EncodedData, IpcDataGenerator, write_message};
use arrow_schema::{DataType, Schema, SchemaRef};
use bytes::Bytes;
use ostraca_model::{Error, Result};
use ostraca_proto::flight::FlightData;

use crate::invalid;

pub struct Encoder(DictionaryTracker);

fn message(EncodedData { ipc_message, arrow_data }: EncodedData) -> FlightData {
    FlightData { header: ipc_message.into(), body: arrow_data.into(), ..FlightData::default() }
}

fn encode_schema(schema: &Schema) -> (DictionaryTracker, EncodedData) {
    let mut tracker = DictionaryTracker::new(false);
    let encoded = IpcDataGenerator::default().schema_to_bytes_with_dictionary_tracker(
        schema,
        &mut tracker,
        &Default::default(),
    );
    (tracker, encoded)
}

/// As `FlightInfo` holds it.
pub fn framed_schema(schema: &Schema) -> Result<Bytes> {
    let mut framed = Vec::new();
    write_message(&mut framed, encode_schema(schema).1, &Default::default()).map_err(invalid)?;
    Ok(framed.into())
}

impl Encoder {
    /// Returns the message that must come before its batches.
    pub fn start(schema: &Schema) -> (Self, FlightData) {
        let (tracker, encoded) = encode_schema(schema);
        (Self(tracker), message(encoded))
    }

    pub fn encode(&mut self, batch: &RecordBatch) -> Result<Vec<FlightData>> {
        let (dictionaries, records) = IpcDataGenerator::default()
            .encode(batch, &mut self.0, &Default::default(), &mut Default::default())
            .map_err(invalid)?;
        Ok(dictionaries.into_iter().chain([records]).map(message).collect())
    }
}

/// A stream may change its schema on the way.
#[derive(Default)]
pub struct Decoder {
    schema: Option<SchemaRef>,
    dictionaries: HashMap<i64, ArrayRef>,
}

impl Decoder {
    pub fn decode(&mut self, data: &FlightData) -> Result<Option<RecordBatch>> {
        if data.header.is_empty() {
            return Ok(None);
        }
        let header = arrow_ipc::root_as_message(&data.header)
            .map_err(|error| Error::invalid(format!("a message is not Arrow IPC: {error}")))?;
        if let Some(schema) = header.header_as_schema() {
            let schema = try_fb_to_schema(schema).map_err(invalid)?;
            check_flat(&schema)?;
            *self = Self { schema: Some(Arc::new(schema)), ..Self::default() };
            return Ok(None);
        }
        let schema = self
            .schema
            .clone()
            .ok_or_else(|| Error::invalid("records came before their schema"))?;
        let (body, version) = (Buffer::from(data.body.clone()), header.version());
        if let Some(dictionary) = header.header_as_dictionary_batch() {
            let read =
                read_dictionary(&body, dictionary, &schema, &mut self.dictionaries, &version);
            return read.map(|()| None).map_err(invalid);
        }
        let read =
            |batch| read_record_batch(&body, batch, schema, &self.dictionaries, None, &version);
        header.header_as_record_batch().map(read).transpose().map_err(invalid)
    }
}

pub fn check_flat(schema: &Schema) -> Result<()> {
    let is_flat =
        |kind: &DataType| !kind.is_nested() && !matches!(kind, DataType::RunEndEncoded(..));
    match schema.fields().iter().find(|field| !is_flat(field.data_type())) {
        Some(field) => Err(Error::invalid(format!(
            "column \"{:.80}\" is a list, a map, a struct or run-end encoded, which a cell cannot \
             hold; turn it into text first",
            field.name()
        ))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::types::Int8Type;
    use arrow_array::{BooleanArray, DictionaryArray, Int64Array, StringArray, StringViewArray};

    use super::*;

    /// A panic would end the server.
    #[test]
    fn a_damaged_header_is_an_error_and_never_a_panic() {
        let words = [Some("a long enough piece of text"), None, Some("b")];
        let columns: [(_, ArrayRef); 5] = [
            ("text", Arc::new(StringArray::from_iter(words))),
            ("view", Arc::new(StringViewArray::from_iter(words))),
            ("coded", Arc::new(DictionaryArray::<Int8Type>::from_iter(words))),
            ("number", Arc::new(Int64Array::from_iter([Some(1), None, Some(3)]))),
            ("flag", Arc::new(BooleanArray::from_iter([None, Some(true), None]))),
        ];
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        let (mut encoder, schema) = Encoder::start(&batch.schema());
        let whole = [vec![schema], encoder.encode(&batch).unwrap()].concat();
        let decode = |messages: &[FlightData]| {
            let mut decoder = Decoder::default();
            messages.iter().try_fold(None, |_, message| decoder.decode(message))
        };
        assert_eq!(decode(&whole), Ok(Some(batch)));
        let mut refused = 0;
        for (which, message) in whole.iter().enumerate() {
            for (at, byte) in (0..message.header.len())
                .flat_map(|at| [0, 1, 7, 0x7f, 0xff].map(|byte| (at, byte)))
            {
                let (mut damaged, mut header) = (whole.clone(), message.header.to_vec());
                header[at] = byte;
                damaged[which].header = header.into();
                refused += usize::from(decode(&damaged).is_err());
            }
        }
        assert!(refused > 1000, "{refused}");
    }
}
