//! What one slot holds: group commits, or a seal.
//!
//! ```text
//! slot     batch...                 (just one, unless the store can append)
//! batch    envelope( index size (u32 LE) | incarnation | slot | commit
//!                    | (stream | section size)... ) | section...
//! section  length-prefixed record... | crc32c
//! seal     envelope( incarnation | slot )
//! ```
//!
//! Records are grouped by stream, so that a successor need check only the streams it takes on.

use std::ops::Range;

use bytes::Bytes;
use ostraca_model::codec::{
    Format, Malformed, Reader, put_checksum, put_sized, put_varint, strip_checksum, varint_bytes,
};
use ostraca_model::{Commit, Error, ErrorKind, Incarnation, Result, Slot, slot_name};

const BATCH: Format = Format { name: "log batch", magic: *b"OLOG", version: 1 };
const SEAL: Format = Format { name: "log seal", magic: *b"OSEA", version: 1 };

/// Whether an object that starts with these bytes is a seal.
pub fn is_seal(start: &[u8]) -> bool {
    start.starts_with(&SEAL.magic)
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
}

/// Reads one slot's batches.
pub(crate) struct SlotReader<'a, F> {
    pub log: Incarnation,
    pub slot: Slot,
    pub wanted: &'a F,
}

/// A batch whose envelope has been checked.
struct Opened<'a> {
    commit: u64,
    index: Reader<'a>,
    rest: Reader<'a>,
}

impl<F: Fn(u64) -> bool> SlotReader<'_, F> {
    /// Returns the numbers of the slot's commits, and copies of the wanted streams.
    ///
    /// A crash can tear one append, which was then never acknowledged. So in the log's last
    /// slot, a bad batch is let go if it is not the first and no later one follows it.
    pub fn read(&self, mut bytes: &[u8], is_last: bool) -> Result<(Range<u64>, Batch)> {
        let name = slot_name(self.log, self.slot);
        let first = self.open(&name, bytes)?.commit;
        let (mut next, mut records) = (first, Vec::new());
        while !bytes.is_empty() {
            let read = self.open(&name, bytes).and_then(|batch| {
                self.sections(batch, next).map_err(|fault| Error::damaged(&name, fault))
            });
            let may_be_torn =
                |error: &Error| is_last && next > first && *error.kind() == ErrorKind::DataLoss;
            match read {
                Ok((found, rest)) => {
                    records.extend(found);
                    (next, bytes) = (next + 1, rest);
                }
                Err(error) if may_be_torn(&error) && !self.holds_commit_after(next, bytes) => break,
                Err(error) => return Err(error),
            }
        }
        Ok((first..next, Batch { records }))
    }

    fn holds_commit_after(&self, commit: u64, bytes: &[u8]) -> bool {
        let mut starts =
            (0..bytes.len()).map(|at| &bytes[at..]).filter(|rest| rest.starts_with(&BATCH.magic));
        starts.any(|rest| self.open("", rest).is_ok_and(|batch| batch.commit > commit))
    }

    fn open<'a>(&self, name: &str, bytes: &'a [u8]) -> Result<Opened<'a>> {
        let index_size = bytes.get(8..).and_then(<[u8]>::first_chunk).copied().unwrap_or_default();
        let (envelope, rest) = bytes
            .split_at_checked(Format::ENVELOPE_BYTES + 4 + u32::from_le_bytes(index_size) as usize)
            .ok_or_else(|| Error::damaged(name, "it is cut short"))?;
        let mut index = Reader(&BATCH.unwrap(name, envelope)?[4..]);
        match [index.varint(), index.varint(), index.varint()] {
            [Ok(log), Ok(slot), Ok(commit)] if (log, slot) == (self.log.0, self.slot.0) => {
                Ok(Opened { commit, index, rest: Reader(rest) })
            }
            _ => Err(Error::damaged(name, "it belongs in another place")),
        }
    }

    /// Also returns what follows the batch.
    fn sections<'a>(
        &self,
        mut batch: Opened<'a>,
        commit: u64,
    ) -> Result<(Records, &'a [u8]), Malformed> {
        let mut records = Vec::new();
        while !batch.index.0.is_empty() {
            let (stream, size) = (batch.index.varint()?, batch.index.varint()?);
            let section = batch.rest.take(size as usize)?;
            if (self.wanted)(stream) {
                let mut section = Reader(strip_checksum(section).ok_or(Malformed)?);
                while !section.0.is_empty() {
                    records.push((stream, Bytes::copy_from_slice(section.sized()?)));
                }
            }
        }
        (batch.commit == commit).then_some((records, batch.rest.0)).ok_or(Malformed)
    }
}

type Records = Vec<(u64, Bytes)>;
