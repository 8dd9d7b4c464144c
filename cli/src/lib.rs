//! Wires a node together: a master, a tablet server and a gateway behind one address.
//!
//! They are separate components that reach each other through the transport, as they would
//! across machines. Only the gateway calls its own node's tablets directly.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use ostraca_gateway::Gateway;
use ostraca_master::{Master, MasterSettings};
use ostraca_model::{Error, ErrorKind, Result};
use ostraca_proto::control::MasterClient;
use ostraca_proto::control::master_server::MasterServer;
use ostraca_proto::control::tablet_server_server::TabletServerServer;
use ostraca_proto::{CONNECTION_WINDOW_BYTES, FRAME_BYTES, connect};
use ostraca_runtime::{Listener, Runtime};
use ostraca_store::Store;
use ostraca_tablet_server::{MemoryPlan, TabletServer};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tonic::transport::Server;

/// What a request that is waiting for memory may have sent meanwhile.
const STREAM_WINDOW_BYTES: u32 = 512 << 10;
/// So few that waiting requests cannot fill the connection's window and starve an admitted one.
const STREAMS_PER_CONNECTION: u32 = CONNECTION_WINDOW_BYTES / STREAM_WINDOW_BYTES - 48;
/// Frees what a vanished client's half-sent requests and unread scans hold.
const KEEPALIVE: Duration = Duration::from_secs(60);
const LAST_ANSWERS: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct NodeSettings {
    /// Where the commit log goes, if not in the main store.
    pub log_store: Option<Store>,
    /// Start even if a log is out of reach, giving up the writes that only it holds.
    pub abandon_log: bool,
    pub memory_bytes: usize,
    pub undelete_window: Duration,
}

impl Default for NodeSettings {
    fn default() -> Self {
        Self {
            log_store: None,
            abandon_log: false,
            memory_bytes: 2 << 30,
            undelete_window: Duration::from_secs(24 * 60 * 60),
        }
    }
}

pub struct Node {
    master: Master,
    tablets: Arc<TabletServer>,
    stop_serving: oneshot::Sender<()>,
    serving: JoinHandle<Result<(), tonic::transport::Error>>,
}

impl Node {
    /// Takes over the store, and returns once every table is being served.
    pub async fn start(
        listener: Listener,
        store: Store,
        settings: NodeSettings,
        runtime: Runtime,
    ) -> Result<Self> {
        let Listener { address, connections } = listener;
        let NodeSettings { log_store, abandon_log, memory_bytes, undelete_window } = settings;
        let memory = MemoryPlan::new(memory_bytes);
        let master_settings =
            MasterSettings { log_store: log_store.clone(), abandon_log, undelete_window };
        let master =
            Master::start(address.clone(), store.clone(), master_settings, runtime.clone()).await?;
        let master_client =
            MasterClient::new(connect(&runtime, &address)).max_decoding_message_size(usize::MAX);
        let tablets = Arc::new(TabletServer::default());

        let routes = Gateway::new(tablets.clone(), master_client.clone(), runtime.clone())
            .routes(memory.request_bytes)
            .add_service(MasterServer::new(master.clone()).max_decoding_message_size(usize::MAX))
            .add_service(
                TabletServerServer::from_arc(tablets.clone()).max_decoding_message_size(usize::MAX),
            );
        let connections = connections.then(async |accepted| {
            if let Err(error) = &accepted {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            accepted
        });
        let (stop_serving, stop) = oneshot::channel();
        let serving = Server::builder()
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .max_concurrent_streams(STREAMS_PER_CONNECTION)
            .max_frame_size(FRAME_BYTES)
            .http2_keepalive_interval(Some(KEEPALIVE))
            .http2_keepalive_timeout(Some(KEEPALIVE))
            .serve_with_incoming_shutdown(routes.prepare(), connections, async {
                stop.await.unwrap_or(())
            });
        let serving = tokio::spawn(serving);

        tablets.join(address, master_client, store, log_store, memory, runtime).await?;
        Ok(Self { master, tablets, stop_serving, serving })
    }

    /// Resolves if the node can no longer serve, as when another has taken over its store.
    pub async fn failure(&mut self) -> Error {
        tokio::select! {
            biased;
            error = self.master.fenced() => error,
            error = self.tablets.fenced() => error,
            ended = &mut self.serving => Error::new(ErrorKind::Internal, format!("the server stopped: {ended:?}")),
        }
    }

    /// Flushes everything, so that the next start replays nothing, and stops serving.
    pub async fn stop(self) -> Result<()> {
        self.tablets.drain().await?;
        // The next start may keep its log elsewhere, and could then never delete this one.
        if let Err(error) = self.master.sweep_now().await {
            tracing::warn!("some garbage is left for the next start: {error}");
        }
        drop(self.stop_serving);
        tokio::time::timeout(LAST_ANSWERS, self.serving).await.ok();
        Ok(())
    }
}
