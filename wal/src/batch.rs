//! What one slot holds: the records of a group commit, or a seal.
//!
//! ```text
//! batch    envelope( index size (u32 LE) | incarnation | slot | (stream | section size)... )
//!          | section...
//! section  length-prefixed record... | crc32c
//! seal     envelope( incarnation | slot )
//! ```
//!
//! Records are grouped by stream, so that a successor need check only the streams it takes on.

use bytes::Bytes;
use ostraca_model::codec::{
    Format, Malformed, Reader, put_checksum, put_sized, put_varint, strip_checksum, varint_bytes,
};
use ostraca_model::{Error, Incarnation, Result, Slot};

const BATCH: Format = Format { name: "log batch", magic: *b"OLOG", version: 1 };
pub(crate) const SEAL: Format = Format { name: "log seal", magic: *b"OSEA", version: 1 };

pub fn slot_name(log: Incarnation, slot: Slot) -> String {
    format!("log/{log}/{slot}")
}

pub(crate) fn encode_seal(log: Incarnation, slot: Slot) -> Bytes {
    let mut out = Vec::new();
    SEAL.wrap(&mut out, |out| [log.0, slot.0].into_iter().for_each(|n| put_varint(out, n)));
    out.into()
}

/// Records by stream. Those of one stream keep the order in which they were appended.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Batch {
    pub records: Vec<(u64, Bytes)>,
}

impl Batch {
    pub fn encode(mut self, log: Incarnation, slot: Slot) -> Bytes {
        self.records.sort_by_key(|(stream, _)| *stream);
        let sections = || self.records.chunk_by(|a, b| a.0 == b.0);
        let (mut index, mut total) = (Vec::new(), 0);
        put_varint(&mut index, log.0);
        put_varint(&mut index, slot.0);
        for section in sections() {
            let sizes = section.iter().map(|(_, record)| record.len());
            let size = sizes.map(|size| varint_bytes(size as u64) + size).sum::<usize>() + 4;
            put_varint(&mut index, section[0].0);
            put_varint(&mut index, size as u64);
            total += size;
        }
        let mut out = Vec::with_capacity(Format::ENVELOPE_BYTES + 4 + index.len() + total);
        BATCH.wrap(&mut out, |out| {
            out.extend_from_slice(&(index.len() as u32).to_le_bytes());
            out.extend_from_slice(&index);
        });
        for section in sections() {
            let start = out.len();
            section.iter().for_each(|(_, record)| put_sized(&mut out, record));
            put_checksum(&mut out, start);
        }
        out.into()
    }

    /// Checks that `bytes` is the batch for this slot, and copies out the wanted streams.
    pub fn decode(
        log: Incarnation,
        slot: Slot,
        bytes: &[u8],
        wanted: impl Fn(u64) -> bool,
    ) -> Result<Self> {
        let name = slot_name(log, slot);
        let index_size = bytes.get(8..).and_then(<[u8]>::first_chunk).copied().unwrap_or_default();
        let (envelope, sections) = bytes
            .split_at_checked(Format::ENVELOPE_BYTES + 4 + u32::from_le_bytes(index_size) as usize)
            .ok_or_else(|| Error::damaged(&name, "it is cut short"))?;
        let mut index = Reader(&BATCH.unwrap(&name, envelope)?[4..]);
        let mut parse = || {
            if (index.varint()?, index.varint()?) != (log.0, slot.0) {
                return Err(Malformed);
            }
            let (mut sections, mut records) = (Reader(sections), Vec::new());
            while !index.0.is_empty() {
                let (stream, section) = (index.varint()?, sections.take(index.varint()? as usize)?);
                if wanted(stream) {
                    let mut section = Reader(strip_checksum(section).ok_or(Malformed)?);
                    while !section.0.is_empty() {
                        records.push((stream, Bytes::copy_from_slice(section.sized()?)));
                    }
                }
            }
            Ok(Self { records })
        };
        parse().map_err(|fault| Error::damaged(&name, fault))
    }
}
