//! Makes the root of a new store, and tells a store from any other folder or bucket.

use ostraca_model::codec::Format;
use ostraca_model::{Error, Result};
use ostraca_runtime::Runtime;
use ostraca_store::Store;

use crate::Header;
use crate::pages::{ROOT_NAME, Root, read_root};

/// Written once the root exists, so that a lost root is not mistaken for a new store.
const MARKER_NAME: &str = "ostraca";
const MARKER: Format = Format { name: "store marker", magic: *b"OSTR", version: 1 };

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
    is_store.ok_or_else(|| Error::not_found(format!("there is no store at {}", store.location())))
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
