//! The end of a file, read in one request and kept in memory: its index and bloom filter.
//!
//! The tail is an envelope around `index* | bloom*` (each length-prefixed; the bloom may be
//! empty), followed by the envelope's size (u32 LE) so that a file can be opened alone.
//! The index is a block with one entry, and one restart, for each data block. The key is that
//! block's last key, and the value is `offset | size | row continues (1)`.

use bytes::Bytes;
use ostraca_model::codec::{Format, Malformed, Reader, put_sized};
use ostraca_model::{Error, Result};

use crate::block::Block;
use crate::bloom::{RowFilter, RowHash};
use crate::index::Index;

const FORMAT: Format = Format { name: "SSTable", magic: *b"OSST", version: 1 };

pub struct Tail {
    pub index: Index,
    filter: Option<RowFilter>,
}

impl Tail {
    pub fn write(out: &mut Vec<u8>, index: &[u8], filter: Option<&RowFilter>) {
        let start = out.len();
        FORMAT.wrap(out, |out| {
            put_sized(out, index);
            put_sized(out, filter.map_or(&[], RowFilter::as_bytes));
        });
        out.extend_from_slice(&((out.len() - start) as u32).to_le_bytes());
    }

    /// `bytes` follow `data_bytes` of blocks.
    pub fn decode(object: &str, bytes: &[u8], data_bytes: u64) -> Result<Self> {
        let envelope = bytes
            .split_last_chunk()
            .filter(|(envelope, size)| u32::from_le_bytes(**size) as usize == envelope.len())
            .ok_or_else(|| Error::damaged(object, "its footer is wrong"))?
            .0;
        let mut body = Reader(FORMAT.unwrap(object, envelope)?);
        let mut parse = || -> Result<Self, Malformed> {
            let (index, filter) = (body.sized()?, body.sized()?);
            Ok(Self {
                index: Index::new(&Block::new(Bytes::copy_from_slice(index))?, data_bytes)?,
                filter: (!filter.is_empty()).then(|| RowFilter::decode(filter)).transpose()?,
            })
        };
        parse().map_err(|fault| Error::damaged(object, fault))
    }

    pub fn size_bytes(&self) -> usize {
        self.index.size_bytes() + self.filter.as_ref().map_or(0, |filter| filter.as_bytes().len())
    }

    pub fn may_contain(&self, row: &[u8]) -> bool {
        self.filter.as_ref().is_none_or(|filter| filter.may_contain(RowHash::of(row)))
    }
}
