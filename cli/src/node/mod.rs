//! A node from start to stop.

mod connection;
mod cork;
mod listen;
mod reach;
mod settings;
mod stay;

use std::sync::Arc;
use std::time::Duration;

use ostraca_batch::{Jobs, Memory};
use ostraca_client::routing::{Locator, Router};
use ostraca_gateway::{Allowances, Gateway, Intake, ManifestLocator};
use ostraca_locks::LockService;
use ostraca_manifest::Follower;
use ostraca_master::{MasterSeat, MasterSettings};
use ostraca_model::{Error, ErrorKind, Result, Roles, SessionId};
use ostraca_proto::MasterLink;
use ostraca_proto::control::master_server::MasterServer;
use ostraca_proto::control::node_server::NodeServer;
use ostraca_proto::control::tablet_server_server::TabletServerServer;
use ostraca_proto::rows::rows_server::RowsServer;
use ostraca_proto::rows::{LocalServer, Owner};
use ostraca_runtime::{Budget, Listener, Runtime, Task};
use ostraca_store::Store;
use ostraca_tablet_server::{MemoryPlan, TabletServer};
use tokio::sync::{SetOnce, oneshot};
use tonic::service::Routes;

pub use settings::NodeSettings;

const LAST_ANSWERS: Duration = Duration::from_secs(2);

/// Dropping it ends the node as a crash would.
pub struct Node {
    parts: Arc<Parts>,
    life: Task<Result<()>>,
    stop_serving: oneshot::Sender<()>,
    serving: Task<()>,
}

/// What stays the same from one of the node's sessions to the next.
struct Parts {
    address: String,
    roles: Roles,
    lease: Duration,
    runtime: Runtime,
    locks: LockService,
    master_settings: MasterSettings,
    follower: Arc<Follower>,
    locator: Arc<ManifestLocator>,
    master: Arc<MasterLink>,
    seat: Arc<MasterSeat>,
    tablets: Arc<TabletServer>,
    is_ready: SetOnce<()>,
    is_stopping: SetOnce<()>,
    /// Watches the roster for the requests that are still being answered after the node has left.
    epilogue: SetOnce<Task<()>>,
}

impl Node {
    /// Joins the cluster of this store, or starts one. Returns once a master has admitted it, and
    /// it serves whatever tablets were waiting for a server.
    pub async fn start(
        listener: Listener,
        store: Store,
        settings: NodeSettings,
        runtime: Runtime,
    ) -> Result<Self> {
        let (locks, master_settings) = settings.enrol(&store, &runtime).await?;
        let (memory, master) =
            (MemoryPlan::new(settings.memory_bytes), Arc::new(MasterLink::new(runtime.clone())));
        let follower = Arc::new(Follower::new(store.clone()));
        let parts = Arc::new(Parts {
            address: settings.advertise.clone().unwrap_or_else(|| listener.address.clone()),
            roles: settings.roles,
            lease: settings.lease_on(&store),
            locks,
            master_settings,
            locator: ManifestLocator::new(follower.clone()),
            follower,
            seat: Arc::default(),
            tablets: TabletServer::new(
                store,
                settings.log_store,
                memory,
                master.clone(),
                runtime.clone(),
            ),
            master,
            runtime,
            is_ready: SetOnce::new(),
            is_stopping: SetOnce::new(),
            epilogue: SetOnce::new(),
        });
        let (stop_serving, stop) = oneshot::channel();
        let serving = Task::spawn(listen::serve(parts.routes(memory), listener, stop));
        let mut node = Self {
            parts: parts.clone(),
            life: Task::spawn(parts.clone().live()),
            stop_serving,
            serving,
        };
        tokio::select! {
            biased;
            error = node.failure() => return Err(error),
            _ = parts.is_ready.wait() => {}
        }
        Ok(node)
    }

    /// For a router in this process.
    pub fn locator(&self) -> Arc<dyn Locator> {
        self.parts.locator.clone()
    }

    /// Its tablet server, for calls that do not go through the network.
    pub async fn tablet_server(&self) -> Option<(SessionId, Arc<dyn Owner>)> {
        let session = self.parts.locator.admitted().await;
        Some((session, self.parts.tablets.owner(session)?))
    }

    /// Resolves if the node can no longer serve. Being replaced is no such case: it rejoins.
    pub async fn failure(&mut self) -> Error {
        tokio::select! {
            biased;
            Err(error) = &mut self.life => error,
            () = &mut self.serving => Error::new(ErrorKind::Internal, "the listener has closed"),
        }
    }

    /// Hands its tablets to other servers, or flushes them if there are none, and leaves.
    pub async fn stop(self) -> Result<()> {
        self.parts.is_stopping.set(()).ok();
        self.life.await?;
        drop(self.stop_serving);
        tokio::time::timeout(LAST_ANSWERS, self.serving).await.ok();
        Ok(())
    }
}

impl Parts {
    fn routes(&self, memory: MemoryPlan) -> Routes {
        let answers = self.tablets.outbox().clone();
        let allowances = |writes| Allowances {
            calls: Budget::new(memory.call_bytes),
            reads: Intake::new(Budget::new(memory.request_bytes / 4)),
            writes: Intake::new(writes),
            answers: answers.clone(),
        };
        // Apart, because clients' calls here may be waiting for the very nodes that are calling.
        let clients = allowances(Budget::new(memory.request_bytes));
        let peers = allowances(self.tablets.call_budget().clone());
        let router = Router::new(
            self.runtime.clone(),
            self.locator.clone(),
            Some(self.tablets.clone()),
            answers.clone(),
        );
        let for_jobs = Memory {
            read_bytes: memory.batch_read_bytes,
            load_bytes: memory.load_bytes,
            writes: self.tablets.write_budget().clone(),
        };
        let jobs = Jobs::new(&self.master_settings.store, for_jobs, self.runtime.clone());
        let gateway = Gateway::new(
            router,
            self.locator.clone(),
            self.master.clone(),
            jobs,
            answers,
            self.runtime.clone(),
        );
        // A node without the role still answers for the cluster's state.
        let public = if self.roles.gateway {
            gateway.routes(&clients)
        } else {
            gateway.admin_routes(&clients)
        };
        let largest = ostraca_model::limits::MESSAGE_BYTES + (1 << 20);
        public
            .add_service(NodeServer::from_arc(self.locator.clone()))
            .add_service(peers.guard(
                RowsServer::from_arc(self.tablets.clone()).max_decoding_message_size(largest),
            ))
            .add_service(
                MasterServer::from_arc(self.seat.clone()).max_decoding_message_size(usize::MAX),
            )
            .add_service(
                TabletServerServer::from_arc(self.tablets.clone())
                    .max_decoding_message_size(usize::MAX),
            )
    }
}
