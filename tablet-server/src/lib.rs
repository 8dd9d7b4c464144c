//! Hosts tablets: the path from a request to a tablet, and when to flush and compact.
//! It does as the master says, and knows nothing of the master's policies.

mod hosted;
mod load;
mod maintenance;
mod memory;
mod service;
mod session;
mod table;

use std::sync::Arc;

use ostraca_model::{Error, Result};
use ostraca_proto::control::MasterClient;
use ostraca_proto::from_status;
use ostraca_runtime::Runtime;
use ostraca_store::Store;
use tokio::sync::SetOnce;

pub use memory::MemoryPlan;
pub use table::{HostedTable, Read};

use session::Session;

#[derive(Default)]
pub struct TabletServer {
    session: SetOnce<Arc<Session>>,
    /// Set once the master's first assignment is loaded. Until then, a table that is not here
    /// may yet exist.
    loaded: SetOnce<()>,
}

/// Tables refer back to their session, so they have to be let go of.
impl Drop for TabletServer {
    fn drop(&mut self) {
        if let Some(session) = self.session.get() {
            drop(std::mem::take(&mut *session.tables.write()));
        }
    }
}

impl TabletServer {
    /// Registers with the master and loads what it assigns. The server must already be
    /// reachable at `address`.
    pub async fn join(
        &self,
        address: String,
        mut master: MasterClient,
        store: Store,
        log_store: Option<Store>,
        memory: MemoryPlan,
        runtime: Runtime,
    ) -> Result<()> {
        let incarnation = master.join(address).await.map_err(from_status)?.into_inner();
        let session =
            Session::start(incarnation, master.clone(), store, log_store, memory, runtime);
        assert!(self.session.set(session.clone()).is_ok(), "a server joins once");
        tokio::spawn(session.maintain());
        master.request_tablets(incarnation).await.map_err(from_status)?;
        self.loaded.set(()).ok();
        Ok(())
    }

    pub async fn wait_until_loaded(&self) {
        self.loaded.wait().await;
    }

    /// Finds a table, or a snapshot, by the name in a data request.
    pub async fn table(&self, name: &str) -> Result<Arc<HostedTable>> {
        self.wait_until_loaded().await;
        self.session.wait().await.table_named(name)
    }

    /// Resolves if another server takes this one's place.
    pub async fn fenced(&self) -> Error {
        self.session.wait().await.fenced().await
    }

    /// Refuses further writes and flushes the rest, so that the next start replays nothing.
    pub async fn drain(&self) -> Result<()> {
        self.session.wait().await.drain().await
    }
}
