//! Accepts connections to the console, and serves HTTP/1.1 on each.

use std::time::Duration;

use futures::StreamExt;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use ostraca_gateway::ConsoleRouter;
use ostraca_runtime::{Listener, Task};

/// Further clients wait to be accepted.
const MOST_CONNECTIONS: usize = 256;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

pub async fn serve(router: ConsoleRouter, listener: Listener) {
    let serve = |connection: std::io::Result<_>| {
        let service = TowerToHyperService::new(router.clone());
        Task::spawn(async move {
            let Ok(connection) = connection else {
                return tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            };
            // With a timer, a connection that sends no request for 30 seconds is closed.
            http1::Builder::new()
                .timer(TokioTimer::new())
                .serve_connection(TokioIo::new(connection), service)
                .await
                .ok();
        })
    };
    listener.connections.for_each_concurrent(MOST_CONNECTIONS, serve).await;
}
