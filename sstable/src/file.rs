//! Open files, and the caches that they share. All hold immutable things, so nothing in them
//! is ever invalidated.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use foldhash::fast::FixedState;
use ostraca_model::codec::strip_checksum;
use ostraca_model::{Error, FileId, FileInfo, Result};
use ostraca_runtime::{Budget, Charge};
use ostraca_store::{Caching, Store};
use parking_lot::Mutex;
use quick_cache::{Equivalent, OptionsBuilder, Weighter};
use tokio::sync::OnceCell;

use crate::block::Block;
use crate::compression::{if_raw, unpack};
use crate::sightings::Sightings;
use crate::tail::Tail;

/// What a cache spends on an item beyond its bytes: the slot, the table and the allocator.
const ITEM_OVERHEAD_BYTES: usize = 192;
const SHARD_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug)]
pub struct CacheSizes {
    pub tail_bytes: usize,
    pub block_bytes: usize,
    /// The paper's scan cache: single rows, which keep a hot row without its neighbours.
    pub row_bytes: usize,
    /// Whole files of in-memory locality groups.
    pub resident_bytes: usize,
    pub read_ahead_bytes: usize,
}

/// Hashing is fixed, so that a simulated run evicts the same items each time.
type Cache<K, V> = quick_cache::sync::Cache<K, V, BySize, FixedState>;

/// An item that is larger than its shard is not kept.
fn cache<K: Eq + Hash, V: Clone>(
    bytes: usize,
    usual_item_bytes: usize,
    shards: usize,
) -> Cache<K, V>
where
    BySize: Weighter<K, V>,
{
    let options = OptionsBuilder::new()
        .shards(shards)
        // The rest is for items that have yet to be used, which prefetched ones must outlast.
        .hot_allocation(0.7)
        .estimated_items_capacity(1 + bytes / usual_item_bytes)
        .weight_capacity(bytes as u64)
        .build()
        .expect("both capacities are set");
    Cache::with_options(options, BySize, FixedState::default(), Default::default())
}

/// Every SSTable that a node reads.
pub struct Files {
    pub(crate) store: Store,
    uncached_store: Store,
    tails: Cache<FileId, Arc<Tail>>,
    blocks: Cache<(FileId, usize), Block>,
    rows: Cache<(FileId, Box<[u8]>), Block>,
    block_sightings: Sightings,
    row_sightings: Sightings,
    resident: Arc<Budget>,
    pub(crate) read_ahead: Arc<Budget>,
    open: Mutex<BTreeMap<FileId, Weak<File>>>,
}

#[derive(Clone)]
struct BySize;

impl<K> Weighter<K, Block> for BySize {
    fn weight(&self, _: &K, block: &Block) -> u64 {
        // Allocators round sizes up by about this much.
        (block.size_bytes() / 8 * 9 + ITEM_OVERHEAD_BYTES) as u64
    }
}

impl Weighter<FileId, Arc<Tail>> for BySize {
    fn weight(&self, _: &FileId, tail: &Arc<Tail>) -> u64 {
        (tail.size_bytes() + ITEM_OVERHEAD_BYTES) as u64
    }
}

/// Looks up the row cache without copying the row.
struct RowOf<'a>(FileId, &'a [u8]);

impl Hash for RowOf<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.0, self.1).hash(hasher);
    }
}

impl Equivalent<(FileId, Box<[u8]>)> for RowOf<'_> {
    fn equivalent(&self, (file, row): &(FileId, Box<[u8]>)) -> bool {
        self.0 == *file && *self.1 == **row
    }
}

impl Files {
    pub fn new(store: Store, sizes: CacheSizes) -> Arc<Self> {
        let shards = |bytes: usize| (bytes / SHARD_BYTES).clamp(1, 64);
        Arc::new(Self {
            uncached_store: store.with_caching(Caching::Bypass),
            store,
            tails: cache(sizes.tail_bytes, 64 << 10, 1),
            blocks: cache(sizes.block_bytes, 4 << 10, shards(sizes.block_bytes)),
            rows: cache(sizes.row_bytes, 1 << 10, shards(sizes.row_bytes)),
            block_sightings: Sightings::new(sizes.block_bytes / (32 << 10)),
            row_sightings: Sightings::new(sizes.row_bytes >> 10),
            resident: Budget::new(sizes.resident_bytes),
            read_ahead: Budget::new(sizes.read_ahead_bytes),
            open: Mutex::default(),
        })
    }

    /// Costs no request. The file counts as in use until the last handle is dropped.
    pub fn open(self: &Arc<Self>, info: &FileInfo) -> Arc<File> {
        let mut open = self.open.lock();
        open.get(&info.id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let file = Arc::new(File {
                name: info.id.to_string().into(),
                info: info.clone(),
                files: self.clone(),
                resident: OnceCell::new(),
            });
            open.insert(info.id, Arc::downgrade(&file));
            file
        })
    }

    /// Stores a new file, and keeps its tail so that the first read need not fetch it.
    pub async fn create(&self, info: &FileInfo, content: Bytes, caching: Caching) -> Result<()> {
        let name: Arc<str> = info.id.to_string().into();
        let start = info.bytes - info.tail_bytes;
        let tail = Tail::decode(&name, &content[start as usize..], start)?;
        self.store_for(caching).create_large(&name, content).await?;
        self.tails.insert(info.id, Arc::new(tail));
        Ok(())
    }

    fn store_for(&self, caching: Caching) -> &Store {
        if caching == Caching::Keep { &self.store } else { &self.uncached_store }
    }

    /// The files that a tablet or a running read can still reach.
    pub fn in_use(&self) -> Vec<FileId> {
        self.open.lock().keys().copied().collect()
    }
}

pub struct File {
    pub info: FileInfo,
    name: Arc<str>,
    pub(crate) files: Arc<Files>,
    resident: OnceCell<Resident>,
}

struct Resident {
    content: Bytes,
    /// Whether every block has passed its checksum.
    is_checked: bool,
    _charge: Charge,
}

impl File {
    pub(crate) async fn tail(&self) -> Result<Arc<Tail>> {
        if let Some(tail) = self.cached_tail() {
            return Ok(tail);
        }
        let load = async {
            let (start, end) =
                (self.info.bytes.saturating_sub(self.info.tail_bytes), self.info.bytes);
            Tail::decode(&self.name, &self.read(start..end).await?, start).map(Arc::new)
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
                let tail = Tail::decode(&self.name, &content[start as usize..], start)?;
                let passes = |block| {
                    let Range { start, end } = tail.index.bytes_of(block);
                    strip_checksum(&content[start as usize..end as usize]).is_some()
                };
                Result::<_>::Ok(Resident {
                    is_checked: (0..tail.index.blocks()).all(passes),
                    content,
                    _charge,
                })
            };
            self.resident.get_or_try_init(load).await?;
        }
        Ok(())
    }

    pub(crate) fn resident(&self) -> Option<&Bytes> {
        self.resident.get().map(|resident| &resident.content)
    }

    /// A block that can be read where it lies, with no copy in the block cache.
    pub(crate) fn resident_block(&self, tail: &Tail, block: usize) -> Option<Block> {
        let content = &self.resident.get().filter(|resident| resident.is_checked)?.content;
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

    pub(crate) fn damaged(&self, fault: impl Display) -> Error {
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
