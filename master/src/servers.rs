//! Calls to tablet servers. Each is repeated until its server answers or is revoked.

use std::time::Duration;

use ostraca_manifest::Server;
use ostraca_model::{ErrorKind, Incarnation, Result};
use ostraca_proto::control::TabletServerClient;
use ostraca_proto::{Reply, connect_to_peer, from_status, is_from_transport};
use ostraca_runtime::Patience;
use tokio::time::timeout;

use crate::Master;

const PING_TIME: Duration = Duration::from_secs(1);

impl Master {
    /// Makes a call that is safe to repeat, until the server answers. `None` if it is revoked
    /// first.
    pub(crate) async fn ask<T, F: Future<Output = Reply<T>>>(
        &self,
        id: Incarnation,
        send: impl Fn(TabletServerClient) -> F,
    ) -> Result<Option<T>> {
        let Some(server) =
            self.manifest.current().live_server(id).map(|server| self.connection(id, server))
        else {
            return Ok(None);
        };
        let patience = Patience::new(Patience::FOREVER);
        let until_answered = async {
            loop {
                match send(server.clone()).await {
                    Ok(answer) => return Ok(Some(answer.into_inner())),
                    Err(status)
                        if is_from_transport(&status)
                            || status.code() == tonic::Code::Unavailable =>
                    {
                        tracing::debug!("cannot reach server {id}: {}", status.message());
                        patience.pause().await;
                    }
                    Err(status) => match from_status(status) {
                        error if *error.kind() == ErrorKind::Fenced => std::future::pending().await,
                        error => return Err(error),
                    },
                }
            }
        };
        tokio::select! {
            biased;
            () = self.revoked(id) => Ok(None),
            answer = until_answered => answer,
        }
    }

    pub(crate) fn connection(&self, id: Incarnation, server: &Server) -> TabletServerClient {
        let open = || {
            TabletServerClient::new(connect_to_peer(&self.runtime, &server.peer))
                .max_decoding_message_size(usize::MAX)
        };
        self.connections.lock().entry(id).or_insert_with(open).clone()
    }

    /// A server that has just died looks idle until its lease ends, and must not be given more.
    pub(crate) async fn is_answering(&self, id: Incarnation) -> bool {
        let server =
            self.manifest.current().live_server(id).map(|server| self.connection(id, server));
        let Some(mut server) = server else { return false };
        matches!(timeout(PING_TIME, server.ping(())).await, Ok(Ok(_)))
    }

    pub(crate) async fn revoked(&self, server: Incarnation) {
        self.manifest.wait_until(|now| now.live_server(server).is_none()).await;
    }
}
