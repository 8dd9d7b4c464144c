//! The pieces that every stored format is made of: varints, checksums and the envelope.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Epoch, Error, Result, SeqNo};

/// Bytes that do not follow their format. The caller knows which object they came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("its contents are malformed")]
pub struct Malformed;

pub fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// Appends the CRC-32C of `out[start..]`.
pub fn put_checksum(out: &mut Vec<u8>, start: usize) {
    out.extend_from_slice(&checksum(&out[start..]).to_le_bytes());
}

/// The bytes before a trailing CRC-32C, if it matches them.
pub fn strip_checksum(bytes: &[u8]) -> Option<&[u8]> {
    let (body, stored) = bytes.split_last_chunk()?;
    (cfg!(fuzzing) || checksum(body) == u32::from_le_bytes(*stored)).then_some(body)
}

/// LEB128: seven bits a byte, low bits first.
#[inline]
pub fn put_varint(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
pub fn varint_bytes(number: u64) -> usize {
    (number | 1).ilog2() as usize / 7 + 1
}

#[inline]
pub fn put_sized(out: &mut Vec<u8>, bytes: &[u8]) {
    put_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

#[inline]
pub fn put_seq(out: &mut Vec<u8>, seq: SeqNo) {
    put_varint(out, seq.epoch.0.into());
    put_varint(out, seq.counter);
}

/// Reads what the `put_` functions wrote, from the front of a slice.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn byte(&mut self) -> Result<u8, Malformed> {
        self.0.split_off_first().copied().ok_or(Malformed)
    }

    #[inline(always)]
    pub fn varint(&mut self) -> Result<u64, Malformed> {
        let (mut number, mut shift) = (0, 0);
        while shift < u64::BITS {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
            shift += 7;
        }
        Err(Malformed)
    }

    #[inline]
    pub fn take(&mut self, count: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..count).ok_or(Malformed)
    }

    #[inline]
    pub fn sized(&mut self) -> Result<&'a [u8], Malformed> {
        let count = self.varint()?;
        self.take(count as usize)
    }

    #[inline]
    pub fn seq(&mut self) -> Result<SeqNo, Malformed> {
        let epoch = Epoch(self.varint()?.try_into().or(Err(Malformed))?);
        Ok(SeqNo { epoch, counter: self.varint()? })
    }
}

/// A stored format. Its envelope is `magic (4) | version (u32 LE) | body | crc32c (4)`.
#[derive(Clone, Copy)]
pub struct Format {
    pub name: &'static str,
    pub magic: [u8; 4],
    pub version: u32,
}

impl Format {
    pub const ENVELOPE_BYTES: usize = 12;

    pub fn wrap(self, out: &mut Vec<u8>, write_body: impl FnOnce(&mut Vec<u8>)) {
        let start = out.len();
        out.extend_from_slice(&self.magic);
        out.extend_from_slice(&self.version.to_le_bytes());
        write_body(out);
        put_checksum(out, start);
    }

    /// Checks the envelope of the named object and returns its body.
    pub fn unwrap<'a>(self, object: &str, bytes: &'a [u8]) -> Result<&'a [u8]> {
        let name = self.name;
        let checked = strip_checksum(bytes)
            .ok_or_else(|| Error::damaged(object, "its checksum does not match"))?;
        let (version, body) = checked
            .strip_prefix(&self.magic)
            .and_then(<[u8]>::split_first_chunk)
            .ok_or_else(|| Error::damaged(object, format_args!("it is no {name}")))?;
        match u32::from_le_bytes(*version) {
            version if version == self.version => Ok(body),
            version => Err(Error::precondition(format!(
                "stored object {object} has {name} format version {version}; \
                 this release reads version {}",
                self.version
            ))),
        }
    }

    pub fn encode(self, value: &impl Serialize) -> Bytes {
        let mut out = Vec::new();
        self.wrap(&mut out, |out| put_cbor(out, value));
        out.into()
    }

    pub fn decode<T: DeserializeOwned>(self, object: &str, bytes: &[u8]) -> Result<T> {
        ciborium::from_reader(self.unwrap(object, bytes)?)
            .map_err(|error| Error::damaged(object, error))
    }
}

pub fn put_cbor(out: &mut Vec<u8>, value: &impl Serialize) {
    ciborium::into_writer(value, out).expect("plain data always serialises into memory");
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    const FORMAT: Format = Format { name: "sample", magic: *b"TEST", version: 1 };

    #[test]
    fn checksum_is_crc32c() {
        assert_eq!(checksum(b"123456789"), 0xe306_9283);
    }

    #[test]
    fn varints_round_trip_and_reject_truncation() {
        for number in [0, 127, 128, 1 << 35, u64::MAX] {
            let mut out = Vec::new();
            put_varint(&mut out, number);
            assert_eq!(Reader(&out).varint(), Ok(number));
            assert_eq!(varint_bytes(number), out.len());
            assert_eq!(Reader(&out[..out.len() - 1]).varint(), Err(Malformed));
        }
    }

    #[test]
    fn any_flipped_bit_is_data_loss_that_names_the_object() {
        let whole = FORMAT.encode(&"text");
        assert_eq!(FORMAT.decode::<String>("x/1", &whole).unwrap(), "text");
        for bit in 0..whole.len() * 8 {
            let mut damaged = whole.to_vec();
            damaged[bit / 8] ^= 1 << (bit % 8);
            let error = FORMAT.decode::<String>("x/1", &damaged).unwrap_err();
            assert_eq!(error.kind(), &ErrorKind::DataLoss);
            assert!(error.to_string().contains("x/1"));
        }
    }

    #[test]
    fn a_newer_version_is_refused_by_name() {
        let newer = Format { version: 2, ..FORMAT }.encode(&"text");
        let error = FORMAT.decode::<String>("x/1", &newer).unwrap_err();
        assert!(error.to_string().contains("sample format version 2"), "{error}");
    }
}
