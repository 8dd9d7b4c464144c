//! Reads the manifest without being the master, and creates it in a new store.

use std::collections::BTreeSet;
use std::sync::Arc;

use ostraca_model::codec::Format;
use ostraca_model::{Error, ErrorKind, Result};
use ostraca_runtime::{Runtime, SharedFetch};
use ostraca_store::{Store, Version};
use parking_lot::Mutex;

use crate::pages::{ROOT_NAME, Root, Stored};
use crate::{Header, Manifest, PageId};

/// Written once the root exists, so that a lost root is not mistaken for a new store.
const MARKER_NAME: &str = "ostraca";
const MARKER: Format = Format { name: "store marker", magic: *b"OSTR", version: 1 };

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

async fn read_root(store: &Store) -> Result<Version> {
    store.read(ROOT_NAME).await?.ok_or_else(|| Error::missing(ROOT_NAME))
}

/// Whether the store has been used. One that holds something else is refused.
async fn is_marked(store: &Store) -> Result<bool> {
    let Some(marker) = store.read(MARKER_NAME).await? else { return Ok(false) };
    if !marker.content.starts_with(&MARKER.magic) && store.read(ROOT_NAME).await?.is_none() {
        let location = store.location();
        return Err(Error::precondition(format!(
            "{location} holds something else: its object {MARKER_NAME} does not mark a store"
        )));
    }
    MARKER.decode::<()>(MARKER_NAME, &marker.content).map(|()| true)
}

pub async fn check_marked(store: &Store) -> Result<()> {
    let is_store = is_marked(store).await? || store.read(ROOT_NAME).await?.is_some();
    is_store
        .then_some(())
        .ok_or_else(|| Error::not_found(format!("there is no store at {}", store.location())))
}

/// Returns the root's header. An empty store first gets a root that names `lock_service`.
pub async fn open(store: &Store, lock_service: &str, runtime: &Runtime) -> Result<Header> {
    if !is_marked(store).await? {
        let (cluster, lock_service) = (runtime.random(), lock_service.to_owned());
        let header = Header { cluster, lock_service, ..Header::default() };
        // Of nodes that start together, any may win.
        store.swap(ROOT_NAME, None, Root { header, ..Root::default() }.encode()).await?;
        Root::decode(&read_root(store).await?.content)?;
        store.create_unique(MARKER_NAME, MARKER.encode(&())).await?;
    }
    Ok(Root::decode(&read_root(store).await?.content)?.header)
}

/// Records another lock service, which also bars a master that is running.
pub async fn switch_lock_service(store: &Store, name: &str, runtime: &Runtime) -> Result<()> {
    loop {
        let old = read_root(store).await?;
        let mut root = Root { nonce: runtime.random(), ..Root::decode(&old.content)? };
        root.header.lock_service = name.to_owned();
        if store.swap(ROOT_NAME, Some(&old), root.encode()).await?.is_some() {
            return Ok(());
        }
    }
}
