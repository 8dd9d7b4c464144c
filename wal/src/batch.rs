//! What one slot holds: group commits, a seal, or a notice that it was given up.
//!
//! ```text
//! slot     batch, or in a directory several in sectors
//! batch    envelope( index size (u32 LE) | incarnation | slot | commit
//!                    | (stream | section size)... ) | section...
//! section  length-prefixed record... | crc32c
//! seal     envelope( incarnation | slot )
//! gap      envelope( incarnation | slot )
//! ```
//!
//! Records are grouped by stream, so that a successor need check only the streams it takes on.

use std::ops::Range;

use bytes::Bytes;
use ostraca_model::codec::{
    Format, Malformed, Reader, put_checksum, put_sized, put_varint, strip_checksum, varint_bytes,
};
use ostraca_model::{Commit, Error, Incarnation, Result, Slot, slot_name};
use ostraca_store::PageBuffer;

use crate::sectors;

const BATCH: Format = Format { name: "log batch", magic: *b"OLOG", version: 1 };
pub const SEAL: Format = Format { name: "log seal", magic: *b"OSEA", version: 1 };
pub const GAP: Format = Format { name: "log gap", magic: *b"OGAP", version: 1 };

const LONGEST_VARINT: usize = 10;

/// Whether an object that starts with these bytes is a seal.
pub fn is_seal(start: &[u8]) -> bool {
    start.starts_with(&SEAL.magic)
}

/// A seal or a gap.
pub fn encode_notice(format: Format, log: Incarnation, slot: Slot) -> Bytes {
    let mut out = Vec::new();
    format.wrap(&mut out, |out| [log.0, slot.0].into_iter().for_each(|n| put_varint(out, n)));
    out.into()
}

/// Records by stream. Those of one stream keep the order in which they were appended.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Batch {
    pub records: Vec<(u64, Bytes)>,
}

impl Batch {
    /// Its encoding is no longer than this, wherever it goes.
    pub(crate) fn most_bytes(&self) -> usize {
        let records = self.records.iter().map(|(_, record)| record.len() + 3 * LONGEST_VARINT + 4);
        Format::ENVELOPE_BYTES + 4 + 3 * LONGEST_VARINT + records.sum::<usize>()
    }

    pub fn encode(mut self, log: Incarnation, slot: Slot, commit: Commit) -> Bytes {
        self.records.sort_by_key(|(stream, _)| *stream);
        let sections = || self.records.chunk_by(|a, b| a.0 == b.0);
        let (mut index, mut total) = (Vec::new(), 0);
        [log.0, slot.0, commit.0].into_iter().for_each(|number| put_varint(&mut index, number));
        for section in sections() {
            let sizes = section.iter().map(|(_, record)| record.len());
            let size = sizes.map(|size| varint_bytes(size as u64) + size).sum::<usize>() + 4;
            put_varint(&mut index, section[0].0);
            put_varint(&mut index, size as u64);
            total += size;
        }
        let mut buffer =
            PageBuffer::with_capacity(Format::ENVELOPE_BYTES + 4 + index.len() + total);
        let out = buffer.end();
        BATCH.wrap(out, |out| {
            out.extend_from_slice(&(index.len() as u32).to_le_bytes());
            out.extend_from_slice(&index);
        });
        for section in sections() {
            let start = out.len();
            section.iter().for_each(|(_, record)| put_sized(out, record));
            put_checksum(out, start);
        }
        buffer.freeze()
    }
}

/// Reads one slot's batches.
pub struct SlotReader<'a, F> {
    pub log: Incarnation,
    pub slot: Slot,
    pub wanted: &'a F,
}

#[derive(Default)]
pub struct Contents {
    /// `None` for a gap.
    pub commits: Option<Range<u64>>,
    /// Copies of the wanted streams.
    pub batch: Batch,
}

impl<F: Fn(u64) -> bool> SlotReader<'_, F> {
    pub fn read(&self, bytes: &[u8]) -> Result<Contents> {
        let (name, mut contents) = (slot_name(self.log, self.slot), Contents::default());
        if sectors::is_shared(bytes) {
            let batches = sectors::unframe(bytes).map_err(|fault| Error::damaged(&name, fault))?;
            // The first batch was there before the slot had its name.
            let first = batches.first().map_or(&[][..], Vec::as_slice);
            self.add_batch(&name, first, &mut contents)?;
            for batch in batches.iter().skip(1) {
                self.add_batch(&name, batch, &mut contents)?;
            }
        } else if bytes != encode_notice(GAP, self.log, self.slot) {
            self.add_batch(&name, bytes, &mut contents)?;
        }
        Ok(contents)
    }

    fn add_batch(&self, name: &str, bytes: &[u8], contents: &mut Contents) -> Result<()> {
        let index_size = bytes.get(8..).and_then(<[u8]>::first_chunk).copied().unwrap_or_default();
        let (envelope, sections) = bytes
            .split_at_checked(Format::ENVELOPE_BYTES + 4 + u32::from_le_bytes(index_size) as usize)
            .ok_or_else(|| Error::damaged(name, "it is cut short"))?;
        let mut index = Reader(&BATCH.unwrap(name, envelope)?[4..]);
        let misplaced = || Error::damaged(name, "it belongs in another place");
        let [Ok(log), Ok(slot), Ok(commit)] = [index.varint(), index.varint(), index.varint()]
        else {
            return Err(misplaced());
        };
        let commits = contents.commits.get_or_insert(commit..commit);
        if (log, slot, commit) != (self.log.0, self.slot.0, commits.end) {
            return Err(misplaced());
        }
        commits.end = commit.wrapping_add(1);
        self.add_sections(index, Reader(sections), &mut contents.batch)
            .map_err(|fault| Error::damaged(name, fault))
    }

    fn add_sections(
        &self,
        mut index: Reader<'_>,
        mut sections: Reader<'_>,
        batch: &mut Batch,
    ) -> Result<(), Malformed> {
        while !index.0.is_empty() {
            let (stream, size) = (index.varint()?, index.varint()?);
            let section = sections.take(size as usize)?;
            if (self.wanted)(stream) {
                let mut section = Reader(strip_checksum(section).ok_or(Malformed)?);
                while !section.0.is_empty() {
                    batch.records.push((stream, Bytes::copy_from_slice(section.sized()?)));
                }
            }
        }
        sections.0.iter().all(|&padding| padding == 0).ok_or(Malformed)
    }
}
