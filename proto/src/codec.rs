//! How messages become bytes: protobuf for the public services, CBOR between servers.

use std::marker::PhantomData;

use bytes::{Buf, BufMut, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tonic::Status;
use tonic::codec::{BufferSettings, DecodeBuf, Decoder, EncodeBuf, Encoder};

pub type Protobuf<E, D> = Codec<AsProtobuf, E, D>;
pub type Cbor<E, D> = Codec<AsCbor, E, D>;

/// A protobuf message that is already encoded, so that rows go from blocks to the wire without
/// being built as structs.
#[derive(Clone, Debug, Default)]
pub struct Encoded(pub Bytes);

pub trait Encoding<T> {
    fn encode(message: T, out: &mut EncodeBuf<'_>) -> Result<(), String>;
    fn decode(bytes: Bytes) -> Result<T, String>;
}

pub struct AsProtobuf;

impl<T: prost::Message + Default> Encoding<T> for AsProtobuf {
    fn encode(message: T, out: &mut EncodeBuf<'_>) -> Result<(), String> {
        out.reserve(message.encoded_len());
        message.encode_raw(out);
        Ok(())
    }

    fn decode(bytes: Bytes) -> Result<T, String> {
        let mut metered = Metered { bytes, steps_left: DECODING_STEPS };
        let decoded = T::decode(&mut metered).map_err(|error| error.to_string());
        if metered.steps_left == 0 {
            Err("the message has too many fields".to_owned())
        } else {
            decoded
        }
    }
}

/// Two bytes of a message can decode to a hundred, so its size alone does not bound its memory.
/// A field takes two or three steps, and the most mutations that a request may have take 3 million.
const DECODING_STEPS: u32 = 6_000_000;

/// Seems to end once it has been read in too many steps.
struct Metered {
    bytes: Bytes,
    steps_left: u32,
}

impl Buf for Metered {
    fn remaining(&self) -> usize {
        self.chunk().len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.steps_left = self.steps_left.saturating_sub(1);
        self.bytes.advance(if self.steps_left == 0 { self.bytes.len() } else { count });
    }

    fn copy_to_bytes(&mut self, count: usize) -> Bytes {
        self.bytes.copy_to_bytes(count)
    }
}

impl Encoding<Encoded> for AsProtobuf {
    fn encode(message: Encoded, out: &mut EncodeBuf<'_>) -> Result<(), String> {
        out.put_slice(&message.0);
        Ok(())
    }

    fn decode(bytes: Bytes) -> Result<Encoded, String> {
        Ok(Encoded(bytes))
    }
}

pub struct AsCbor;

impl<T: Serialize + DeserializeOwned> Encoding<T> for AsCbor {
    fn encode(message: T, out: &mut EncodeBuf<'_>) -> Result<(), String> {
        ciborium::into_writer(&message, out.writer()).map_err(|error| error.to_string())
    }

    fn decode(bytes: Bytes) -> Result<T, String> {
        ciborium::from_reader(&bytes[..]).map_err(|error| error.to_string())
    }
}

/// Encodes `E` and decodes `D`, both in the encoding `As`.
pub struct Codec<As, E, D>(PhantomData<(As, E, D)>);

impl<As, E, D> Default for Codec<As, E, D> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

/// Most messages are small, and a buffer grows at once to fit one that is not.
fn buffer_settings() -> BufferSettings {
    BufferSettings::new(2 << 10, 16 << 10)
}

impl<As, E, D> tonic::codec::Codec for Codec<As, E, D>
where
    As: Encoding<E> + Encoding<D> + Send + 'static,
    E: Send + 'static,
    D: Send + 'static,
{
    type Encode = E;
    type Decode = D;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self::default()
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<As: Encoding<E>, E, D> Encoder for Codec<As, E, D> {
    type Item = E;
    type Error = Status;

    fn encode(&mut self, message: E, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        As::encode(message, out).map_err(Status::internal)
    }

    fn buffer_settings(&self) -> BufferSettings {
        buffer_settings()
    }
}

impl<As: Encoding<D>, E, D> Decoder for Codec<As, E, D> {
    type Item = D;
    type Error = Status;

    fn decode(&mut self, bytes: &mut DecodeBuf<'_>) -> Result<Option<D>, Status> {
        let bytes = bytes.copy_to_bytes(bytes.remaining());
        As::decode(bytes).map(Some).map_err(Status::invalid_argument)
    }

    fn buffer_settings(&self) -> BufferSettings {
        buffer_settings()
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::data::mutation::{AddToCell, Mutation};
    use crate::data::{Idempotency, MutateRowsEntry, MutateRowsRequest, Value, value};

    fn decode(bytes: Vec<u8>) -> Result<usize, String> {
        <AsProtobuf as Encoding<MutateRowsRequest>>::decode(bytes.into())
            .map(|request| request.entries.len())
    }

    #[test]
    fn the_largest_batch_is_decoded_but_a_flood_of_empty_entries_is_not() {
        let value = |kind| Some(Value { r#type: None, kind: Some(kind) });
        let add = Mutation::AddToCell(AddToCell {
            family_name: "f".into(),
            column_qualifier: value(value::Kind::RawValue("q".into())),
            timestamp: value(value::Kind::RawTimestampMicros(1000)),
            input: value(value::Kind::IntValue(1)),
        });
        let idempotency = Some(Idempotency {
            token: "12345678".into(),
            start_time: Some(prost_types::Timestamp { seconds: 1, nanos: 1 }),
        });
        let entry =
            MutateRowsEntry { row_key: "r".into(), mutations: vec![add.into()], idempotency };
        let count = ostraca_model::limits::MUTATIONS_PER_REQUEST;
        let largest = MutateRowsRequest { entries: vec![entry; count], ..Default::default() };
        assert_eq!(decode(largest.encode_to_vec()), Ok(count));
        assert!(decode(b"\x12\x00".repeat(3_100_000)).unwrap_err().contains("too many fields"));
    }
}
