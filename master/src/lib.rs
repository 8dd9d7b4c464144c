//! The master: keeps the catalog, assigns tablets, publishes manifests and collects garbage.
//! It never sees a row, and no data request waits for it.

mod assignment;
mod catalog;
mod garbage;
mod log_store;
mod queries;
mod service;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ostraca_manifest::{LogStore, Publisher, Takeover};
use ostraca_model::{Error, Result};
use ostraca_proto::connect;
use ostraca_proto::control::TabletServerClient;
use ostraca_runtime::Runtime;
use ostraca_store::Store;

#[derive(Clone)]
pub struct MasterSettings {
    /// Where commit logs go, if not in the main store.
    pub log_store: Option<Store>,
    /// Start even if a log is out of reach, giving up the writes that only it holds.
    pub abandon_log: bool,
    /// How long a deleted table can be brought back.
    pub undelete_window: Duration,
}

/// A cheap handle.
#[derive(Clone)]
pub struct Master(Arc<Parts>);

#[doc(hidden)]
pub struct Parts {
    address: String,
    settings: MasterSettings,
    store: Store,
    log_store: Option<LogStore>,
    runtime: Runtime,
    manifest: Publisher,
    /// Held from a change to the catalog until the servers have it, so that they get changes
    /// in order.
    assigning: tokio::sync::Mutex<()>,
    sweeping: tokio::sync::Mutex<()>,
    connections: parking_lot::Mutex<BTreeMap<String, TabletServerClient>>,
}

impl std::ops::Deref for Master {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Master {
    /// Takes over the store: bars any earlier master, and fences every earlier server.
    pub async fn start(
        address: String,
        store: Store,
        settings: MasterSettings,
        runtime: Runtime,
    ) -> Result<Self> {
        store.probe(&runtime).await?;
        // A start that is refused must not have barred a master that is running.
        let takeover = Takeover::prepare(store.clone(), runtime.clone()).await?;
        let header = takeover.header();
        let claim = settings
            .log_store
            .as_ref()
            .map(|logs| log_store::claim(logs, header.cluster, &runtime));
        let log_store = futures::future::OptionFuture::from(claim).await.transpose()?;
        for server in header.servers.values().filter(|_| !settings.abandon_log) {
            log_store::check_reachable(server, log_store.as_ref())?;
        }
        let manifest = takeover.commit().await?;
        let master = Self(Arc::new(Parts {
            address,
            log_store,
            settings,
            manifest,
            store,
            runtime,
            assigning: Default::default(),
            sweeping: Default::default(),
            connections: Default::default(),
        }));
        master.fence_all_servers().await?;
        tokio::spawn(master.clone().sweep_forever());
        Ok(master)
    }

    /// Resolves if another master takes over.
    pub async fn fenced(&self) -> Error {
        self.manifest.fenced().await
    }

    /// Deletes now all garbage that nothing can reach.
    pub async fn sweep_now(&self) -> Result<()> {
        self.sweep(Duration::ZERO).await.map(drop)
    }

    fn logs(&self) -> &Store {
        self.settings.log_store.as_ref().unwrap_or(&self.store)
    }

    fn server_at(&self, address: &str) -> TabletServerClient {
        let mut connections = self.connections.lock();
        let open = || {
            TabletServerClient::new(connect(&self.runtime, address))
                .max_decoding_message_size(usize::MAX)
        };
        connections.entry(address.to_owned()).or_insert_with(open).clone()
    }
}
