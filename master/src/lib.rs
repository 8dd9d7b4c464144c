//! The master: keeps the catalog, places tablets, publishes manifests and collects garbage.
//! It never sees a cell, and no data request waits for it.
//!
//! It keeps nothing that matters outside the manifest. Each of its loops compares that with how
//! things should be, so a new master carries on wherever the last one stopped.

mod assignment;
mod balancer;
mod catalog;
mod commands;
mod garbage;
mod heat;
mod layout;
mod loads;
pub mod log_store;
mod membership;
mod placement;
mod queries;
mod servers;
mod service;
mod status;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ostraca_locks::Session;
use ostraca_manifest::{Follower, LogStore, Publisher, Takeover};
use ostraca_model::{Error, Incarnation, Result};
use ostraca_proto::control::TabletServerClient;
use ostraca_runtime::{Latest, Runtime};
use ostraca_store::Store;
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};

pub use placement::PlacementSettings;
pub use service::MasterSeat;

#[derive(Clone)]
pub struct MasterSettings {
    pub store: Store,
    /// Where commit logs go, if not in the main store.
    pub log_store: Option<(Store, LogStore)>,
    /// Recover without a log that is out of reach, giving up the writes that only it holds.
    pub abandon_log: bool,
    /// The one that this node uses, as the root names it.
    pub lock_service: String,
    /// How long a deleted table can be brought back.
    pub undelete_window: Duration,
    pub placement: PlacementSettings,
}

/// A cheap handle.
#[derive(Clone)]
struct Master(Arc<Parts>);

struct Parts {
    session: Arc<Session>,
    settings: MasterSettings,
    runtime: Runtime,
    manifest: Publisher,
    /// For each server, the newest version of the manifest whose assignment it has.
    informed: Latest<BTreeMap<Incarnation, u64>>,
    usage: Mutex<balancer::Usage>,
    heat: Mutex<heat::History>,
    needs_placement: Notify,
    recovering: tokio::sync::Mutex<()>,
    sweeping: tokio::sync::Mutex<()>,
    load_round: tokio::sync::Mutex<()>,
    /// Shared by the calls that cannot safely be sent again, so that stepping down waits for them.
    unrepeatable_calls: tokio::sync::RwLock<()>,
    connections: Mutex<BTreeMap<Incarnation, TabletServerClient>>,
    deposed: SetOnce<()>,
}

impl std::ops::Deref for Master {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Master {
    /// Bars any earlier master.
    async fn take_over(
        session: Arc<Session>,
        follower: &Follower,
        settings: MasterSettings,
        runtime: Runtime,
    ) -> Result<Self> {
        let takeover = Takeover::prepare(follower, runtime.clone()).await?;
        let recorded = &takeover.header().lock_service;
        if *recorded != settings.lock_service {
            return Err(Error::precondition(format!(
                "the cluster's locks have been switched to {recorded}"
            )));
        }
        // Between reading and swapping, so that a node that was elected and then froze cannot
        // bar its successor.
        if !session.lease().is_held() {
            return Err(Error::unavailable("the lease has lapsed"));
        }
        Ok(Self(Arc::new(Parts {
            manifest: takeover.commit().await?,
            session,
            settings,
            runtime,
            informed: Latest::default(),
            usage: Mutex::default(),
            heat: Mutex::default(),
            needs_placement: Notify::new(),
            recovering: Default::default(),
            sweeping: Default::default(),
            load_round: Default::default(),
            unrepeatable_calls: Default::default(),
            connections: Mutex::default(),
            deposed: SetOnce::new(),
        })))
    }

    /// Resolves if another master takes over.
    async fn govern(&self) {
        let duties = async {
            tokio::join!(
                biased;
                self.recover_forever(),
                self.inform_forever(),
                self.place_forever(),
                self.sweep_forever(),
            )
        };
        tokio::select! {
            biased;
            () = self.manifest.fenced() => {}
            _ = duties => {}
        }
    }

    fn logs(&self) -> &Store {
        self.settings.log_store.as_ref().map_or(&self.settings.store, |(store, _)| store)
    }

    fn log_store(&self) -> Option<&LogStore> {
        self.settings.log_store.as_ref().map(|(_, mark)| mark)
    }
}
