//! Large immutable objects, written whole and read in parts, through the disk cache if there is
//! one.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use ostraca_model::{Error, Result};
use ostraca_runtime::Runtime;

use crate::Store;
use crate::disk_cache::{DiskCache, PIECE_BYTES};

impl Store {
    #[must_use]
    pub fn without_disk_cache(&self) -> Self {
        Self { disk_cache: None, ..self.clone() }
    }

    pub fn with_disk_cache(self, folder: &Path, bytes: u64, runtime: &Runtime) -> Result<Self> {
        Ok(Self { disk_cache: Some(Arc::new(DiskCache::open(folder, bytes, runtime)?)), ..self })
    }

    /// Like [`Self::create_unique`], for an object that will be read with [`Self::read_part`].
    pub async fn create_large(&self, name: &Arc<str>, content: Bytes) -> Result<()> {
        let unhurried = Self { urgent: self.backend.clone(), ..self.clone() };
        unhurried.create_unique(name, content.clone()).await?;
        if let Some(cache) = &self.disk_cache {
            cache.insert(name, 0, content).await;
        }
        Ok(())
    }

    /// Reads part of an object of `size` bytes that must exist, with one request at most.
    pub async fn read_part(&self, name: &Arc<str>, size: u64, range: Range<u64>) -> Result<Bytes> {
        let fetch =
            async |range| self.read_range(name, range).await?.ok_or_else(|| Error::missing(name));
        let Some(cache) = &self.disk_cache else { return fetch(range).await };
        let pieces = range.start / PIECE_BYTES..range.end.div_ceil(PIECE_BYTES);
        let start = pieces.start * PIECE_BYTES;
        let whole = match cache.get(name, pieces.clone()).await {
            Some(whole) => whole,
            None => {
                let whole = fetch(start..size.min(pieces.end * PIECE_BYTES)).await?;
                cache.insert(name, pieces.start, whole.clone()).await;
                whole
            }
        };
        let wanted = whole.get((range.start - start) as usize..(range.end - start) as usize);
        wanted.map(Bytes::copy_from_slice).ok_or_else(|| Error::damaged(name, "it is too short"))
    }

    /// Lets go of all that is kept of an object that failed a check, so that a repair is seen.
    pub fn forget(&self, name: &Arc<str>, size: u64) {
        self.close(name);
        if let Some(cache) = &self.disk_cache {
            cache.remove(name, size);
        }
    }
}
