//! The ReadRows stream, back into rows. Fields are read where they lie: building each chunk as a
//! struct first would double the time that a scan takes.

use bytes::Bytes;
use ostraca_model::codec::{Malformed, Reader};
use ostraca_model::{Error, ErrorKind, OwnedCell, Result, Row};

use super::Encoded;
use super::chunks::{
    CHUNK, COMMIT, FAMILY_NAME, LABEL, QUALIFIER, RESET, ROW_KEY, TIMESTAMP, VALUE, VALUE_SIZE,
    WRAPPED,
};

/// Puts rows back together, from this server or any other that follows the protocol.
#[derive(Default)]
pub struct ChunkDecoder {
    row: Row,
    /// The value so far of a cell that comes in pieces.
    partial: Option<Vec<u8>>,
    /// Rows tend to be alike.
    cells_in_last_row: usize,
}

#[derive(Default)]
struct Chunk<'a> {
    row_key: &'a [u8],
    family: Option<&'a [u8]>,
    qualifier: Option<&'a [u8]>,
    timestamp: i64,
    label: Option<&'a [u8]>,
    value: &'a [u8],
    value_goes_on: bool,
    resets_row: bool,
    commits_row: bool,
}

impl ChunkDecoder {
    /// The rows that this message completes.
    pub fn decode(&mut self, Encoded(message): Encoded) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        let decoded = for_each_field(&message, |key, _, chunk| {
            if key == CHUNK {
                rows.extend(self.add(&message, Chunk::decode(chunk)?)?);
            }
            Ok(())
        });
        decoded.map(|()| rows).map_err(|Malformed| broken("is malformed"))
    }

    /// Call this when the stream has ended without an error.
    pub fn finish(&self) -> Result<()> {
        if self.row.cells.is_empty() { Ok(()) } else { Err(broken("ends inside a row")) }
    }

    #[inline]
    fn add(&mut self, message: &Bytes, chunk: Chunk<'_>) -> Result<Option<Row>, Malformed> {
        if chunk.resets_row {
            *self = Self::default();
            return Ok(None);
        }
        let cells = &mut self.row.cells;
        if let (Some(partial), Some(cell)) = (&mut self.partial, cells.last_mut()) {
            partial.extend_from_slice(chunk.value);
            if let Some(whole) = self.partial.take_if(|_| !chunk.value_goes_on) {
                cell.value = whole.into();
            }
        } else {
            if cells.is_empty() {
                self.row.key = message.slice_ref(chunk.row_key);
                cells.reserve_exact(self.cells_in_last_row.min(64));
            }
            let text = |bytes| str::from_utf8(bytes).map(str::to_owned).or(Err(Malformed));
            let before = cells.last().ok_or(Malformed);
            let cell = OwnedCell {
                family: chunk.family.map_or_else(|| Ok(before?.family.clone()), text)?,
                qualifier: match chunk.qualifier {
                    Some(qualifier) => message.slice_ref(qualifier),
                    None => before?.qualifier.clone(),
                },
                timestamp: chunk.timestamp,
                value: message.slice_ref(chunk.value),
                label: chunk.label.map(text).transpose()?,
            };
            cells.push(cell);
            self.partial = chunk.value_goes_on.then(|| chunk.value.to_vec());
        }
        self.cells_in_last_row = cells.len();
        Ok(chunk.commits_row.then(|| std::mem::take(&mut self.row)))
    }
}

impl<'a> Chunk<'a> {
    #[inline]
    fn decode(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut chunk = Self::default();
        for_each_field(bytes, |key, number, bytes| {
            match key {
                ROW_KEY => chunk.row_key = bytes,
                FAMILY_NAME => chunk.family = Some(unwrapped(bytes)?),
                QUALIFIER => chunk.qualifier = Some(unwrapped(bytes)?),
                TIMESTAMP => chunk.timestamp = number as i64,
                LABEL => chunk.label = chunk.label.or(Some(bytes)),
                VALUE => chunk.value = bytes,
                VALUE_SIZE => chunk.value_goes_on = number > 0,
                RESET => chunk.resets_row = number > 0,
                COMMIT => chunk.commits_row = number > 0,
                _ => {}
            }
            Ok(())
        })?;
        Ok(chunk)
    }
}

#[inline]
fn unwrapped(wrapper: &[u8]) -> Result<&[u8], Malformed> {
    let mut value = &[][..];
    for_each_field(wrapper, |key, _, bytes| {
        value = if key == WRAPPED { bytes } else { value };
        Ok(())
    })?;
    Ok(value)
}

/// Passes on each field's key, and its number or its bytes.
#[inline(always)]
fn for_each_field<'a>(
    message: &'a [u8],
    mut take: impl FnMut(u8, u64, &'a [u8]) -> Result<(), Malformed>,
) -> Result<(), Malformed> {
    let mut reader = Reader(message);
    while !reader.0.is_empty() {
        let key = reader.varint()?;
        let (number, bytes) = match key & 7 {
            0 => (reader.varint()?, &[][..]),
            1 => (0, reader.take(8)?),
            2 => (0, reader.sized()?),
            5 => (0, reader.take(4)?),
            _ => return Err(Malformed),
        };
        take(key.try_into().unwrap_or(u8::MAX), number, bytes)?;
    }
    Ok(())
}

fn broken(fault: &str) -> Error {
    Error::new(ErrorKind::Internal, format!("the server's stream of rows {fault}"))
}
