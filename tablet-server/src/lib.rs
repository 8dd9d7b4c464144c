//! Hosts tablets: the path from a request to a tablet, and when to flush and compact.
//! It does as the master says, and knows nothing of the master's policies.

mod activity;
mod assignment;
mod calls;
mod commands;
mod figures;
mod hold;
mod hosted;
mod maintenance;
mod memory;
mod pipe;
mod read;
mod reshape;
mod service;
mod session;
mod table;
mod write;

use std::sync::Arc;

use ostraca_model::{Error, Incarnation, Result, SessionId};
use ostraca_proto::rows::{LocalServer, Owner};
use ostraca_proto::{MasterLink, Outbox, Timing};
use ostraca_runtime::{Budget, Lease, Runtime, Task};
use ostraca_store::Store;
use parking_lot::RwLock;
use tonic::Request;

pub use memory::MemoryPlan;

use session::Session;

/// What stays the same from one of a node's sessions to the next.
pub struct TabletServer {
    store: Store,
    log_store: Option<Store>,
    memory: MemoryPlan,
    master: Arc<MasterLink>,
    runtime: Runtime,
    call_budget: Arc<Budget>,
    write_budget: Arc<Budget>,
    outbox: Outbox,
    /// Of the reads and the writes on pipes.
    timings: [Arc<Timing>; 2],
    session: RwLock<Option<Arc<Session>>>,
}

/// A running incarnation. Dropping it drops every tablet, flushed or not.
pub struct Serving {
    server: Arc<TabletServer>,
    session: Arc<Session>,
    _tasks: [Task<()>; 3],
}

impl TabletServer {
    pub fn new(
        store: Store,
        log_store: Option<Store>,
        memory: MemoryPlan,
        master: Arc<MasterLink>,
        timings: [Arc<Timing>; 2],
        runtime: Runtime,
    ) -> Arc<Self> {
        let (call_budget, session) = (Budget::new(memory.request_bytes), RwLock::default());
        let outbox = Outbox::new(memory.outbox_bytes);
        let write_budget = Budget::new(memory.memtable_bytes);
        Arc::new(Self {
            store,
            log_store,
            memory,
            master,
            runtime,
            call_budget,
            write_budget,
            outbox,
            timings,
            session,
        })
    }

    /// For memtables, and for what bulk loads have yet to store.
    pub fn write_budget(&self) -> &Arc<Budget> {
        &self.write_budget
    }

    /// For writes from other nodes and the Rust client.
    pub fn call_budget(&self) -> &Arc<Budget> {
        &self.call_budget
    }

    pub fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    /// Starts an incarnation that the master has registered. It answers only while `lease` is held.
    pub fn serve(
        self: &Arc<Self>,
        id: SessionId,
        incarnation: Incarnation,
        lease: Arc<Lease>,
    ) -> Serving {
        let session = Session::start(self, id, incarnation, lease);
        *self.session.write() = Some(session.clone());
        let _tasks = [
            Task::spawn(session.clone().load_forever()),
            Task::spawn(session.clone().maintain()),
            Task::spawn(session.clone().report_forever()),
        ];
        Serving { server: self.clone(), session, _tasks }
    }

    fn session(&self, id: SessionId) -> Option<Arc<Session>> {
        self.session.read().as_ref().filter(|session| session.id == id).cloned()
    }

    fn addressed<T>(&self, request: &Request<T>) -> Result<Arc<Session>> {
        let session = self.session(ostraca_proto::addressee(request)?);
        session.ok_or_else(|| Error::unavailable("that tablet server is not running"))
    }
}

impl LocalServer for TabletServer {
    fn owner(&self, session: SessionId) -> Option<Arc<dyn Owner>> {
        Some(self.session(session)?)
    }
}

impl Serving {
    /// Resolves when it has tried once to load each tablet that it has been given.
    pub async fn loaded(&self) {
        self.session.loaded().await;
    }

    /// Resolves if another server takes this one's place.
    pub async fn fenced(&self) -> Error {
        self.session.fenced().await
    }

    /// Refuses further writes and flushes the rest, so that its successor replays nothing.
    pub async fn drain(&self) -> Result<()> {
        self.session.drain().await
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.server.session.write().take_if(|current| Arc::ptr_eq(current, &self.session));
        self.session.end();
    }
}
