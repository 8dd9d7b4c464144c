//! One open SSTable: its tail, blocks and rows, from a cache or else from the store.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use ostraca_model::codec::strip_checksum;
use ostraca_model::{Error, FileInfo, Result};
use ostraca_runtime::Charge;
use ostraca_store::Caching;
use tokio::sync::OnceCell;

use crate::block::Block;
use crate::compression::{if_raw, unpack};
use crate::files::{Files, RowOf};
use crate::tail::Tail;

pub struct File {
    pub info: FileInfo,
    name: Arc<str>,
    pub(crate) files: Arc<Files>,
    /// `None` once a block of it has failed its checksum.
    resident: OnceCell<Option<Resident>>,
}

struct Resident {
    content: Bytes,
    _charge: Charge,
}

impl File {
    pub(crate) fn new(info: &FileInfo, files: Arc<Files>) -> Self {
        Self {
            name: info.id.to_string().into(),
            info: info.clone(),
            files,
            resident: OnceCell::new(),
        }
    }

    pub(crate) async fn tail(&self) -> Result<Arc<Tail>> {
        if let Some(tail) = self.cached_tail() {
            return Ok(tail);
        }
        let load = async {
            let (start, end) =
                (self.info.bytes.saturating_sub(self.info.tail_bytes), self.info.bytes);
            self.decode_tail(&self.read(start..end).await?, start).map(Arc::new)
        };
        Box::pin(self.files.tails.get_or_insert_async(&self.info.id, load)).await
    }

    pub(crate) fn cached_tail(&self) -> Option<Arc<Tail>> {
        self.files.tails.get(&self.info.id)
    }

    pub(crate) fn cached_block(&self, block: usize) -> Option<Block> {
        self.files.blocks.get(&(self.info.id, block))
    }

    pub(crate) fn cache_block(&self, number: usize, block: &Block) {
        self.files.blocks.insert((self.info.id, number), block.detached());
    }

    /// A block that the operating system has. It is cached only if it has been asked for before.
    pub(crate) fn block_if_at_hand(&self, number: usize, bytes: Range<u64>) -> Option<Block> {
        let block = self
            .decode_block(bytes.start, &self.files.store.read_range_if_at_hand(&self.name, bytes)?)
            .ok()?;
        let key = (self.info.id, number);
        if self.files.block_sightings.is_repeat(key) {
            self.files.blocks.insert(key, block.clone());
        }
        Some(block)
    }

    /// Fetches one block into the cache. Readers of the same block share the request.
    pub(crate) async fn fetch_block(&self, number: usize, bytes: Range<u64>) -> Result<Block> {
        let load = async { self.decode_block(bytes.start, &self.read(bytes.clone()).await?) };
        self.files.blocks.get_or_insert_async(&(self.info.id, number), load).await
    }

    pub(crate) fn is_worth_caching(&self, row: &[u8]) -> bool {
        !self.files.store.is_local_disk()
            || self.files.row_sightings.is_repeat(RowOf(self.info.id, row))
    }

    pub(crate) fn decode_block(&self, offset: u64, stored: &Bytes) -> Result<Block> {
        unpack(stored)
            .and_then(Block::new)
            .ok()
            .filter(|block| block.restarts() > 0)
            .ok_or_else(|| self.damaged(format_args!("the block at byte {offset} fails its check")))
    }

    pub(crate) fn cached_row(&self, row: &[u8]) -> Option<Block> {
        self.files.rows.get(&RowOf(self.info.id, row))
    }

    pub(crate) fn cache_row(&self, row: &[u8], entries: Block) {
        self.files.rows.insert((self.info.id, row.into()), entries);
    }

    /// Reads the whole file into memory for as long as it is open, if there is room.
    pub(crate) async fn make_resident(&self) -> Result<()> {
        let (budget, bytes) = (&self.files.resident, self.info.bytes);
        if budget.used_bytes() + bytes as usize <= budget.limit_bytes() {
            let load = || async {
                let _charge = budget.charge(bytes as usize);
                let (content, start) =
                    (self.read(0..bytes).await?, bytes.saturating_sub(self.info.tail_bytes));
                let tail = self.decode_tail(&content[start as usize..], start)?;
                let passes = |block| {
                    let Range { start, end } = tail.index.bytes_of(block);
                    strip_checksum(&content[start as usize..end as usize]).is_some()
                };
                let is_whole = (0..tail.index.blocks()).all(passes);
                Result::<_>::Ok(is_whole.then_some(Resident { content, _charge }))
            };
            self.resident.get_or_try_init(load).await?;
        }
        Ok(())
    }

    pub(crate) fn resident(&self) -> Option<&Bytes> {
        self.resident.get()?.as_ref().map(|resident| &resident.content)
    }

    /// A block that can be read where it lies, with no copy in the block cache.
    pub(crate) fn resident_block(&self, tail: &Tail, block: usize) -> Option<Block> {
        let content = self.resident()?;
        let bytes = tail.index.bytes_of(block);
        let plain = if_raw(&content[bytes.start as usize..bytes.end as usize])?;
        Block::new(content.slice_ref(plain)).ok().filter(|block| block.restarts() > 0)
    }

    async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        self.read_with(range, Caching::Keep).await
    }

    pub(crate) async fn read_with(&self, range: Range<u64>, caching: Caching) -> Result<Bytes> {
        match self.resident() {
            Some(whole) if range.end <= whole.len() as u64 => {
                Ok(Bytes::copy_from_slice(&whole[range.start as usize..range.end as usize]))
            }
            _ => self.files.store_for(caching).read_part(&self.name, self.info.bytes, range).await,
        }
    }

    fn decode_tail(&self, bytes: &[u8], start: u64) -> Result<Tail> {
        Tail::decode(&self.name, bytes, start).inspect_err(|_| self.forget())
    }

    /// The next read goes to the store, where a good copy may have been put back.
    fn forget(&self) {
        self.files.store.forget(&self.name, self.info.bytes);
    }

    pub(crate) fn damaged(&self, fault: impl Display) -> Error {
        self.forget();
        Error::damaged(&self.name, fault)
    }
}

impl Drop for File {
    fn drop(&mut self) {
        let mut open = self.files.open.lock();
        // It may have been opened again since the last handle went.
        if open.get(&self.info.id).is_some_and(|file| file.strong_count() == 0) {
            open.remove(&self.info.id);
            self.files.tails.remove(&self.info.id);
            self.files.store.close(&self.name);
        }
    }
}
