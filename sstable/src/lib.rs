//! Sorted, immutable files of entries. `docs/formats.md` has the byte layout.
//!
//! A file is a row of small blocks and then a tail: the index and the bloom filter.
//! With the tail in memory, any row costs one ranged read.

// Public for the benchmarks and the fuzzers.
pub mod block;
pub mod bloom;

mod compression;
mod cursor;
mod file;
mod files;
mod index;
mod outline;
mod read_ahead;
mod sightings;
mod tail;
mod verify;
mod writer;

pub use cursor::{Access, Cursor};
pub use file::File;
pub use files::{CacheSizes, Files};
pub use ostraca_store::Caching;
pub use outline::Outline;
pub use verify::verify;
pub use writer::Writer;
