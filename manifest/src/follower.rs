//! Reads the manifest without being the master.

use std::collections::BTreeSet;
use std::sync::Arc;

use ostraca_model::{ErrorKind, Result};
use ostraca_runtime::SharedFetch;
use ostraca_store::{Store, Version};
use parking_lot::Mutex;

use crate::pages::{Root, Stored, read_root};
use crate::{Manifest, PageId};

/// Keeps the last version that it read, so that the next costs only the pages that changed.
pub struct Follower {
    store: Store,
    last: Mutex<Arc<Stored>>,
    reading: SharedFetch<Result<(Arc<Stored>, Version)>>,
}

impl Follower {
    pub fn new(store: Store) -> Self {
        Self { store, last: Mutex::default(), reading: SharedFetch::default() }
    }

    /// A version that was current during this call. In a directory it may not be synced yet,
    /// so it can guide requests but must not make a server take writes.
    pub async fn current(&self) -> Result<Arc<Manifest>> {
        Ok(self.read().await?.0.manifest.clone())
    }

    /// The same, with the pages that hold it.
    pub async fn current_with_pages(&self) -> Result<(Arc<Manifest>, BTreeSet<PageId>)> {
        self.read().await.map(|(stored, _)| (stored.manifest.clone(), stored.pages()))
    }

    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    pub(crate) async fn read(&self) -> Result<(Arc<Stored>, Version)> {
        let read = async {
            let last = self.last.lock().clone();
            let mut root = read_root(&self.store).await?;
            loop {
                let loss = match last.load(&self.store, Root::decode(&root.content)?).await {
                    Ok(stored) => {
                        let stored = Arc::new(stored);
                        *self.last.lock() = stored.clone();
                        return Ok((stored, root));
                    }
                    Err(error) if *error.kind() == ErrorKind::DataLoss => error,
                    Err(error) => return Err(error),
                };
                // A page may have been replaced and collected since the root was read.
                let newer = read_root(&self.store).await?;
                if std::mem::replace(&mut root, newer).content == root.content {
                    return Err(loss);
                }
            }
        };
        self.reading.run(read).await
    }
}
