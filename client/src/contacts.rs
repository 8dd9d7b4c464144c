//! Asks the cluster's nodes where tablets are. Any of them knows, so the client outlives the
//! one that it was given.

use std::collections::VecDeque;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use ostraca_model::{Error, Peer, Result};
use ostraca_proto::control::node_client::NodeClient;
use ostraca_proto::{Channel, PeerChannel, Routes, connect_to_peer, from_status};
use ostraca_runtime::Runtime;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::routing::Locator;

/// The next node is asked as well once one has taken this long.
const HEDGE: Duration = Duration::from_millis(300);

pub struct Contacts {
    runtime: Runtime,
    endpoint: String,
    hold: Duration,
    state: Mutex<State>,
}

struct State {
    /// The last to answer comes first.
    order: VecDeque<Contact>,
    /// The server behind the endpoint. The address that it goes by may not be reachable from here.
    at_endpoint: Option<Peer>,
}

#[derive(Clone)]
enum Contact {
    Endpoint(NodeClient<Channel>),
    Learned(Peer, NodeClient<PeerChannel>),
}

impl Contact {
    fn peer(&self) -> Option<&Peer> {
        if let Self::Learned(peer, _) = self { Some(peer) } else { None }
    }

    async fn ask(self, table: String) -> (Self, Result<Routes>) {
        let answer = match self.clone() {
            Self::Endpoint(node) => node.max_decoding_message_size(usize::MAX).locate(table).await,
            Self::Learned(_, node) => {
                node.max_decoding_message_size(usize::MAX).locate(table).await
            }
        };
        (self, answer.map(tonic::Response::into_inner).map_err(from_status))
    }
}

impl Contacts {
    pub fn new(runtime: Runtime, endpoint: String, channel: Channel, hold: Duration) -> Self {
        let order = [Contact::Endpoint(NodeClient::new(channel))].into();
        Self { runtime, endpoint, hold, state: Mutex::new(State { order, at_endpoint: None }) }
    }

    fn learn(&self, from: &Contact, mut routes: Routes) -> Routes {
        let State { order, at_endpoint } = &mut *self.state.lock();
        if from.peer().is_none() {
            *at_endpoint = routes.local.and_then(|id| routes.servers.get(&id)).cloned();
        }
        for peer in routes.servers.values_mut().filter(|peer| Some(&**peer) == at_endpoint.as_ref())
        {
            peer.address.clone_from(&self.endpoint);
        }
        let others = || routes.servers.values().filter(|peer| peer.address != self.endpoint);
        order.retain(|contact| {
            contact.peer().is_none_or(|known| others().any(|peer| peer == known))
        });
        for peer in others() {
            if !order.iter().any(|contact| contact.peer() == Some(peer)) {
                order.push_back(Contact::Learned(
                    peer.clone(),
                    NodeClient::new(connect_to_peer(&self.runtime, peer)),
                ));
            }
        }
        order.rotate_left(
            order.iter().position(|contact| contact.peer() == from.peer()).unwrap_or(0),
        );
        routes
    }
}

#[tonic::async_trait]
impl Locator for Contacts {
    async fn locate(&self, table: &str) -> Result<Routes> {
        let (mut unasked, started) = (self.state.lock().order.clone(), Instant::now());
        let (mut asks, mut last_fault) = (FuturesUnordered::new(), None);
        loop {
            asks.extend(unasked.pop_front().map(|contact| contact.ask(table.to_owned())));
            if asks.is_empty() || started.elapsed() > self.hold {
                return Err(Error::unavailable(
                    last_fault.unwrap_or_else(|| format!("{} did not answer", self.endpoint)),
                ));
            }
            tokio::select! {
                biased;
                Some((contact, answer)) = asks.next() => match answer {
                    Ok(routes) => return Ok(self.learn(&contact, routes)),
                    Err(error) if error.is_transient() => last_fault = Some(error.to_string()),
                    Err(error) => return Err(error),
                },
                () = sleep(HEDGE) => {}
            }
        }
    }
}
