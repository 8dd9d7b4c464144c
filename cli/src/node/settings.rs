//! What a node is told, and the checks that it agrees with the cluster that it is to join.

use std::time::Duration;

use futures::future::OptionFuture;
use ostraca_locks::{Etcd, LockService};
use ostraca_master::{MasterSettings, PlacementSettings, log_store};
use ostraca_model::codec::checksum;
use ostraca_model::{Error, Result, Roles};
use ostraca_runtime::Runtime;
use ostraca_store::Store;

const LOCAL_LEASE: Duration = Duration::from_secs(3);
/// A bucket now and then takes seconds over a request.
const REMOTE_LEASE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct NodeSettings {
    pub roles: Roles,
    /// Where others reach it, if not where it listens.
    pub advertise: Option<String>,
    /// The lock service, if not leases in the store.
    pub etcd: Option<Etcd>,
    /// Record this node's lock service as the cluster's. No other node may be running.
    pub switch_locks: bool,
    /// `None` suits the lock service.
    pub lease: Option<Duration>,
    /// Where the commit log goes, if not in the main store.
    pub log_store: Option<Store>,
    /// Start even if a log is out of reach, giving up the writes that only it holds.
    pub abandon_log: bool,
    pub memory_bytes: usize,
    pub undelete_window: Duration,
    pub placement: PlacementSettings,
    /// Calls for rows that take this long are logged.
    pub slow_call: Duration,
    /// Further names that the console may be reached by.
    pub http_hosts: Vec<String>,
}

impl Default for NodeSettings {
    fn default() -> Self {
        Self {
            roles: Roles::ALL,
            advertise: None,
            etcd: None,
            switch_locks: false,
            lease: None,
            log_store: None,
            abandon_log: false,
            memory_bytes: 2 << 30,
            undelete_window: Duration::from_hours(24),
            placement: PlacementSettings::default(),
            slow_call: Duration::from_secs(1),
            http_hosts: Vec::new(),
        }
    }
}

impl NodeSettings {
    pub(super) fn lease_on(&self, store: &Store) -> Duration {
        self.lease.unwrap_or(if store.is_remote() && self.etcd.is_none() {
            REMOTE_LEASE
        } else {
            LOCAL_LEASE
        })
    }

    /// Makes the checks that can refuse a node. A refusal leaves a running cluster as it was.
    pub(super) async fn enrol(
        &self,
        store: &Store,
        runtime: &Runtime,
    ) -> Result<(LockService, MasterSettings)> {
        store.probe(runtime).await?;
        // A copy of the store has the same root. By its location it is kept out of the original's
        // locks.
        let lock_service = self.etcd.as_ref().map_or("leases in the store".to_owned(), |etcd| {
            format!("etcd cluster {}, for the store at {}", etcd.cluster_id(), store.location())
        });
        let header = ostraca_manifest::open(store, &lock_service, runtime).await?;
        if header.lock_service != lock_service && !self.switch_locks {
            return Err(Error::precondition(format!(
                "this cluster uses {}, but this node would use {lock_service}; give every node the \
                 same --locks, or stop them all and start one with --switch-locks",
                header.lock_service
            )));
        }
        let claim =
            self.log_store.as_ref().map(|logs| log_store::claim(logs, header.cluster, runtime));
        let mark = OptionFuture::from(claim).await.transpose()?;
        for server in header.servers.values().filter(|_| !self.abandon_log) {
            log_store::check_reachable(server, mark.as_ref())?;
        }
        if header.lock_service != lock_service {
            ostraca_manifest::switch_lock_service(store, &lock_service, runtime).await?;
        }
        let namespace = header.cluster ^ u64::from(checksum(lock_service.as_bytes()));
        let locks = self.etcd.clone().map_or(LockService::InStore(store.clone()), |etcd| {
            LockService::Etcd { etcd, namespace }
        });
        let master = MasterSettings {
            store: store.clone(),
            log_store: self.log_store.clone().zip(mark),
            abandon_log: self.abandon_log,
            lock_service,
            undelete_window: self.undelete_window,
            placement: self.placement,
        };
        Ok((locks, master))
    }
}
