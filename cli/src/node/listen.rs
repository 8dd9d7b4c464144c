//! Accepts connections, and serves HTTP/2 on each.

use std::time::Duration;

use futures::StreamExt;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use ostraca_gateway::STREAM_WINDOW_BYTES;
use ostraca_proto::CONNECTION_WINDOW_BYTES;
use ostraca_runtime::Listener;
use tokio::sync::oneshot;
use tonic::service::Routes;

use super::connection::{self, Arrivals};
use super::cork::Corked;

/// So few that waiting requests cannot fill the connection's window and starve an admitted one.
const STREAMS_PER_CONNECTION: u32 = CONNECTION_WINDOW_BYTES / STREAM_WINDOW_BYTES - 48;
/// Each connection keeps a buffer of this size.
const FRAME_BYTES: u32 = 64 << 10;
/// A stream's next page is not read while it has this much unsent.
const UNSENT_BYTES: usize = 16 << 10;
/// Frees what a vanished client's half-sent requests and unread scans hold.
const KEEPALIVE: Duration = Duration::from_mins(1);
/// Leaves file descriptors for the store. Further clients wait to be accepted.
const MOST_CONNECTIONS: usize = 10_000;
const PAUSE: Duration = Duration::from_millis(100);

/// Once `stop` resolves, it returns when the open calls have been answered.
pub async fn serve(routes: Routes, listener: Listener, stop: oneshot::Receiver<()>) {
    let (service, open) = (TowerToHyperService::new(routes.prepare()), GracefulShutdown::new());
    let mut accepted = listener.connections.take_until(stop);
    while let Some(connection) = accepted.next().await {
        match connection {
            Ok(connection) => {
                let (arrivals, socket) = (Arrivals::default(), Corked::new(connection));
                let served = http(arrivals.clone())
                    .serve_connection(TokioIo::new(socket.clone()), service.clone());
                tokio::spawn(connection::run(open.watch(served), socket, arrivals));
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(PAUSE).await;
            }
        }
        while open.count() >= MOST_CONNECTIONS {
            tokio::time::sleep(PAUSE).await;
        }
    }
    drop(accepted);
    open.shutdown().await;
}

fn http(arrivals: Arrivals) -> http2::Builder<Arrivals> {
    let mut http = http2::Builder::new(arrivals);
    http.timer(TokioTimer::new())
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .max_frame_size(FRAME_BYTES)
        .max_send_buf_size(UNSENT_BYTES)
        .auto_date_header(false)
        .keep_alive_interval(KEEPALIVE)
        .keep_alive_timeout(KEEPALIVE);
    http
}
