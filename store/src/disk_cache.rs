//! Keeps pieces of a remote store's large objects in one local file of bounded size.
//!
//! The index and the checksums are in memory, so the file is never trusted: a piece that is
//! damaged, or cannot be read or written, is only a miss. The cache starts empty.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use ostraca_model::codec::checksum;
use ostraca_model::{Error, Result};
use ostraca_runtime::Runtime;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use quick_cache::{OptionsBuilder, UnitWeighter};

/// A request for this much takes a bucket no longer than one for a single block.
pub const PIECE_BYTES: u64 = 64 << 10;

pub struct DiskCache {
    file: File,
    pieces: Cache<(Arc<str>, u64), Arc<Place>>,
    free_offsets: Arc<Mutex<Vec<u64>>>,
    runtime: Runtime,
}

/// A piece's place in the file. It is reused only once evicted and no longer being read.
struct Place {
    offset: u64,
    bytes: usize,
    checksum: u32,
    free_offsets: Arc<Mutex<Vec<u64>>>,
}

impl Drop for Place {
    fn drop(&mut self) {
        self.free_offsets.lock().push(self.offset);
    }
}

impl DiskCache {
    pub fn open(folder: &Path, bytes: u64, runtime: &Runtime) -> Result<Self> {
        let open = || {
            fs::create_dir_all(folder)?;
            let file = File::options()
                .read(true)
                .write(true)
                .create(true)
                .truncate(false)
                .open(folder.join("ostraca.cache"))?;
            file.try_lock().map_err(|_| io::Error::other("another server is using it"))?;
            file.set_len(0).map(|()| file)
        };
        let file = open().map_err(|error| {
            Error::precondition(format!(
                "cannot use the cache directory {}: {error}",
                folder.display()
            ))
        })?;
        let places = bytes / PIECE_BYTES;
        // Some places stay free, because a new piece is written before an old one is evicted.
        let kept = places - places.div_ceil(8);
        // A fifth is for pieces read once, so that a scan cannot push out the rest.
        let options = OptionsBuilder::new()
            .estimated_items_capacity(kept as usize)
            .weight_capacity(kept)
            .hot_allocation(0.8)
            .build();
        let options = options.expect("both capacities are set");
        Ok(Self {
            file,
            pieces: Cache::with_options(
                options,
                UnitWeighter,
                Default::default(),
                Default::default(),
            ),
            free_offsets: Arc::new(Mutex::new(
                (0..places).rev().map(|place| place * PIECE_BYTES).collect(),
            )),
            runtime: runtime.clone(),
        })
    }

    pub async fn get(self: &Arc<Self>, name: &Arc<str>, pieces: Range<u64>) -> Option<Bytes> {
        let places: Vec<_> =
            pieces.map(|piece| self.pieces.get(&(name.clone(), piece))).collect::<Option<_>>()?;
        let this = self.clone();
        let read = move || {
            let mut whole = vec![0; places.iter().map(|place| place.bytes).sum()];
            for (place, part) in places.iter().zip(whole.chunks_mut(PIECE_BYTES as usize)) {
                this.file
                    .read_exact_at(part, place.offset)
                    .ok()
                    .filter(|()| checksum(part) == place.checksum)?;
            }
            Some(whole.into())
        };
        self.runtime.blocking(read).await
    }

    pub async fn insert(self: &Arc<Self>, name: &Arc<str>, first_piece: u64, content: Bytes) {
        let (this, name) = (self.clone(), name.clone());
        let write = move || {
            for (piece, part) in (first_piece..).zip(content.chunks(PIECE_BYTES as usize)) {
                let offset = this.free_offsets.lock().pop()?;
                let free_offsets = this.free_offsets.clone();
                let place =
                    Place { offset, bytes: part.len(), checksum: checksum(part), free_offsets };
                this.file.write_all_at(part, offset).ok()?;
                this.pieces.insert((name.clone(), piece), Arc::new(place));
            }
            Some(())
        };
        self.runtime.blocking(write).await;
    }

    pub fn remove(&self, name: &Arc<str>, size: u64) {
        for piece in 0..size.div_ceil(PIECE_BYTES) {
            self.pieces.remove(&(name.clone(), piece));
        }
    }
}
