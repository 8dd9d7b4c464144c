//! Every SSTable that a node has open, and the caches that they share. All hold immutable things,
//! so nothing in them is ever invalidated.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use foldhash::fast::FixedState;
use ostraca_model::{FileId, FileInfo, Result};
use ostraca_runtime::Budget;
use ostraca_store::{Caching, Store};
use parking_lot::Mutex;
use quick_cache::{Equivalent, OptionsBuilder, Weighter};

use crate::block::Block;
use crate::file::File;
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
pub type Cache<K, V> = quick_cache::sync::Cache<K, V, BySize, FixedState>;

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
    pub(crate) tails: Cache<FileId, Arc<Tail>>,
    pub(crate) blocks: Cache<(FileId, usize), Block>,
    pub(crate) rows: Cache<(FileId, Box<[u8]>), Block>,
    pub(crate) block_sightings: Sightings,
    pub(crate) row_sightings: Sightings,
    pub(crate) resident: Arc<Budget>,
    pub(crate) read_ahead: Arc<Budget>,
    pub(crate) open: Mutex<BTreeMap<FileId, Weak<File>>>,
}

#[derive(Clone)]
pub struct BySize;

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
pub struct RowOf<'a>(pub FileId, pub &'a [u8]);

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
            let file = Arc::new(File::new(info, self.clone()));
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

    pub(crate) fn store_for(&self, caching: Caching) -> &Store {
        if caching == Caching::Keep { &self.store } else { &self.uncached_store }
    }

    /// The files that a tablet or a running read can still reach.
    pub fn in_use(&self) -> Vec<FileId> {
        self.open.lock().keys().copied().collect()
    }
}
