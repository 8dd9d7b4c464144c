//! Batch jobs: a snapshot cut into splits and read as Arrow records, and Arrow records written as
//! the files of a bulk load. Both go straight to the store, and know nothing of the write path.

mod chunk;
mod columns;
pub mod ipc;
mod part;
mod plan;
mod read;
mod records;
pub mod request;
mod sorter;

use std::sync::Arc;

use arrow_schema::ArrowError;
use ostraca_model::Error;
use ostraca_runtime::{Budget, Runtime};
use ostraca_sstable::{CacheSizes, Files};
use ostraca_store::Store;
use tokio::sync::Semaphore;

pub use chunk::{KEY_FIELD, LINE_FIELD};
pub use part::{Attempt, Reserve};
pub use plan::Plan;
pub use records::{BATCH_BYTES, cell_schema};

/// How many parts of loads a node writes at a time.
const LOADERS: usize = 4;

#[derive(Clone)]
pub struct Memory {
    /// For indexes and read-ahead.
    pub read_bytes: usize,
    /// Shared by the parts that are being written.
    pub load_bytes: usize,
    /// Those are charged here, so that other writers make way.
    pub writes: Arc<Budget>,
}

/// What the batch jobs on one node share.
pub struct Jobs {
    store: Store,
    files: Arc<Files>,
    memory: Memory,
    runtime: Runtime,
    loaders: Semaphore,
}

impl Jobs {
    pub fn new(store: &Store, memory: Memory, runtime: Runtime) -> Arc<Self> {
        let store = store.without_disk_cache();
        let sizes = CacheSizes {
            tail_bytes: memory.read_bytes / 3,
            block_bytes: 0,
            row_bytes: 0,
            resident_bytes: 0,
            read_ahead_bytes: memory.read_bytes / 3 * 2,
        };
        let files = Files::new(store.clone(), sizes);
        Arc::new(Self { store, files, memory, runtime, loaders: Semaphore::new(LOADERS) })
    }
}

fn invalid(error: ArrowError) -> Error {
    Error::invalid(error.to_string())
}
