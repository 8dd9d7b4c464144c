//! Locality groups: families that share SSTables, and how those are written and cached.

use serde::{Deserialize, Serialize};

use crate::{Error, Family, Result};

pub struct Group<'a> {
    pub name: &'a str,
    pub settings: GroupSettings,
    pub families: Vec<&'a Family>,
}

impl Group<'_> {
    /// Holds every family that was not put elsewhere.
    pub const DEFAULT: &'static str = "default";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupSettings {
    /// Before compression. A point read fetches one block.
    pub block_bytes: u32,
    pub compression: Compression,
    pub bloom: bool,
    /// Whether a file is kept whole in memory once it has been read.
    pub in_memory: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Compression {
    None,
    Lz4,
    Zstd,
}

impl Default for GroupSettings {
    fn default() -> Self {
        Self { block_bytes: 4 << 10, compression: Compression::Lz4, bloom: true, in_memory: false }
    }
}

impl GroupSettings {
    pub(crate) fn check(&self) -> Result<()> {
        match self.block_bytes {
            256..=0x40_0000 => Ok(()),
            other => Err(Error::invalid(format!("block size {other} is not from 256 B to 4 MiB"))),
        }
    }
}
