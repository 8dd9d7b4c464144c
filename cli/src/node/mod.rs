//! A node from start to stop.

mod connection;
mod cork;
mod http;
mod listen;
mod reach;
mod settings;
mod stay;
mod vitals;

use std::sync::Arc;
use std::time::Duration;

use ostraca_batch::{Jobs, Memory};
use ostraca_client::routing::{Locator, Router};
use ostraca_gateway::{
    Allowances, Audience, Calls, Console, ConsoleRouter, Gateway, Health, Intake, ManifestLocator,
    Registry, Tokens,
};
use ostraca_locks::LockService;
use ostraca_manifest::Follower;
use ostraca_master::{MasterSeat, MasterSettings};
use ostraca_model::{Error, ErrorKind, Result, Roles, SessionId};
use ostraca_proto::control::master_server::MasterServer;
use ostraca_proto::control::node_server::NodeServer;
use ostraca_proto::control::tablet_server_server::TabletServerServer;
use ostraca_proto::health::health_server::HealthServer;
use ostraca_proto::rows::rows_server::RowsServer;
use ostraca_proto::rows::{LocalServer, Owner};
use ostraca_proto::{MasterLink, Outbox};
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
    life: Task<Result<Option<Task<()>>>>,
    console: ConsoleRouter,
    _chores: Vec<Task<()>>,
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
    company: parking_lot::Mutex<vitals::Company>,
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
        let address = settings.advertise.clone().unwrap_or_else(|| listener.address.clone());
        let tokens =
            Tokens::open(Registry { store: store.clone(), runtime: runtime.clone() }, &address)
                .await?;
        let (calls, is_bucket) = (Calls::new(settings.slow_call), store.is_remote());
        let parts = Arc::new(Parts {
            address: address.clone(),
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
                calls.piped.clone(),
                runtime.clone(),
            ),
            master,
            runtime,
            is_ready: SetOnce::new(),
            is_stopping: SetOnce::new(),
            company: Default::default(),
        });
        let (stop_serving, stop) = oneshot::channel();
        let (gateway, routes) = parts.routes(memory, &tokens, &calls);
        let serving = Task::spawn(listen::serve(routes, listener, stop));
        let mut node = Self {
            console: Console::router(
                gateway,
                parts.clone(),
                address,
                settings.http_hosts,
                is_bucket,
            ),
            _chores: vec![Task::spawn(tokens.follow())],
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

    /// Serves the console, `/metrics` and `/healthz` until the node is gone.
    pub fn serve_http(&mut self, listener: Listener) {
        self._chores.push(Task::spawn(http::serve(self.console.clone(), listener)));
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
        let _until_answered = self.life.await?;
        drop(self.stop_serving);
        tokio::time::timeout(LAST_ANSWERS, self.serving).await.ok();
        Ok(())
    }
}

impl Parts {
    fn routes(
        self: &Arc<Self>,
        memory: MemoryPlan,
        tokens: &Arc<Tokens>,
        timings: &Arc<Calls>,
    ) -> (Arc<Gateway>, Routes) {
        let answers = self.tablets.outbox().clone();
        let allowances = |writes| Allowances {
            tokens: tokens.clone(),
            timings: timings.clone(),
            calls: Budget::new(memory.call_bytes),
            reads: Intake::new(Budget::new(memory.request_bytes / 4)),
            writes: Intake::new(writes),
            answers: answers.clone(),
        };
        // Apart, because clients' calls here may be waiting for the very nodes that are calling.
        let clients = allowances(Budget::new(memory.request_bytes));
        let peers = allowances(self.tablets.call_budget().clone());
        // A node that is full must still be able to drain.
        let unlimited = || Budget::new(usize::MAX);
        let control = Allowances {
            calls: unlimited(),
            reads: Intake::new(unlimited()),
            answers: Outbox::new(usize::MAX),
            ..allowances(unlimited())
        };
        // Its callers need no token, and so must not be able to crowd out those who have one.
        let health = allowances(Budget::new(memory.request_bytes / 4));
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
            &clients,
            self.runtime.clone(),
        );
        // A node without the role still answers for the cluster's state.
        let public = if self.roles.gateway {
            gateway.clone().routes(&clients)
        } else {
            gateway.clone().admin_routes(&clients)
        };
        // A call gets its id after its sender has checked its size.
        let largest = ostraca_proto::rows::LARGEST_CALL_BYTES + (1 << 10);
        let rows = RowsServer::from_arc(self.tablets.clone()).max_decoding_message_size(largest);
        let master =
            MasterServer::from_arc(self.seat.clone()).max_decoding_message_size(usize::MAX);
        let tablets = TabletServerServer::from_arc(self.tablets.clone())
            .max_decoding_message_size(usize::MAX);
        let check = Health { vitals: self.clone(), is_gateway: self.roles.gateway };
        let routes = public
            .add_service(health.guard(
                Audience::Anyone,
                HealthServer::new(check).max_decoding_message_size(1 << 10),
            ))
            .add_service(
                control.guard(Audience::TokenHolders, NodeServer::from_arc(gateway.clone())),
            )
            .add_service(peers.guard(Audience::TokenHolders, rows))
            .add_service(control.guard(Audience::Nodes, master))
            .add_service(control.guard(Audience::Nodes, tablets));
        (gateway, routes)
    }
}
