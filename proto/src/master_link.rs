//! A node's line to whichever node is the master.

use std::time::Duration;

use ostraca_model::{Error, ErrorKind, Peer, Result};
use ostraca_runtime::{Latest, Patience, Runtime};
use tokio::time::{sleep, timeout};

use crate::control::MasterClient;
use crate::{Reply, connect_to_peer, from_status};

/// A master that steps down has answered its last calls, and those answers may still be in flight.
const LAST_ANSWERS: Duration = Duration::from_millis(200);

pub struct MasterLink {
    runtime: Runtime,
    master: Latest<Option<(Peer, MasterClient)>>,
}

/// Whether a call may be sent again when its outcome is unknown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Repeat {
    Harmless,
    Harmful,
}

impl MasterLink {
    pub fn new(runtime: Runtime) -> Self {
        Self { runtime, master: Latest::default() }
    }

    pub fn point_at(&self, master: Option<&Peer>) {
        self.master.change(|current| {
            if current.as_ref().map(|(peer, _)| peer) != master {
                *current = master.map(|peer| {
                    let client = MasterClient::new(connect_to_peer(&self.runtime, peer));
                    (peer.clone(), client.max_decoding_message_size(usize::MAX))
                });
            }
        });
    }

    /// Makes a call, and holds it for up to `hold` while there is no master to take it.
    pub async fn call<T, F: Future<Output = Reply<T>>>(
        &self,
        repeat: Repeat,
        hold: Duration,
        send: impl Fn(MasterClient) -> F,
    ) -> Result<T> {
        let (mut patience, mut is_in_doubt) = (None, false);
        loop {
            let elected =
                timeout(hold.min(Duration::from_secs(1)), self.master.wait_for(Option::clone));
            let error = match elected.await {
                Ok((peer, client)) => tokio::select! {
                    biased;
                    answer = send(client) => match answer {
                        Ok(answer) => return Ok(answer.into_inner()),
                        Err(status) => from_status(status),
                    },
                    error = self.replaced(&peer) => error,
                },
                Err(_) => Error::unavailable("no master is running"),
            };
            let is_safe = repeat == Repeat::Harmless || *error.kind() == ErrorKind::Unavailable;
            let patience = patience.get_or_insert_with(|| Patience::new(hold));
            if !(error.is_transient() && is_safe && patience.pause().await) {
                return Err(if is_in_doubt && error.is_transient() {
                    Error::unknown(error.to_string())
                } else {
                    error
                });
            }
            is_in_doubt |= *error.kind() == ErrorKind::Unknown;
            tracing::debug!("a call to the master will be sent again: {error}");
        }
    }

    /// A master that has frozen never answers, nor closes its connections.
    async fn replaced(&self, old: &Peer) -> Error {
        self.master.wait_until(|now| now.as_ref().is_none_or(|(peer, _)| peer != old)).await;
        sleep(LAST_ANSWERS).await;
        Error::unknown("the master failed, and may or may not have made the change")
    }
}
