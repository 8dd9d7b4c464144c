//! Notices when the network has cut this node off from all others.
//!
//! It may still reach the lock service, and so would keep its tablets, or stay the master, with
//! nobody able to use it. So it gives up its session, and comes back when the network does.

use std::collections::BTreeMap;

use futures::future::select_ok;
use ostraca_locks::Session;
use ostraca_model::{Peer, SessionId};
use ostraca_proto::control::node_client::NodeClient;
use ostraca_proto::{PeerChannel, connect_to_peer};
use tokio::time::{Instant, sleep, timeout};

use super::Parts;

const PINGS_PER_LEASE: u32 = 4;

type Lines = BTreeMap<SessionId, NodeClient<PeerChannel>>;

impl Parts {
    pub(super) async fn until_cut_off(&self, session: &Session) {
        // Before it has once joined, it has nothing to give up.
        self.is_ready.wait().await;
        let (mut lines, mut last_contact) = (Lines::new(), Instant::now());
        // Longer than it takes to see that the others have died, which is no reason to leave.
        let patience = |session: &Session| {
            session
                .roster()
                .get()
                .members
                .values()
                .map(|member| member.lease)
                .max()
                .unwrap_or(self.lease)
                / 4
                * 5
        };
        loop {
            sleep(self.lease / PINGS_PER_LEASE).await;
            let roster = session.roster().get();
            // Of two nodes that have lost each other, the master stays.
            let stays = roster.master == Some(session.id()) && roster.active().count() <= 2;
            if stays
                || !session.lease().is_held()
                || self.reaches_another(session, &mut lines).await
            {
                last_contact = Instant::now();
            } else if last_contact.elapsed() > patience(session) {
                // The roster may be older than the silence.
                session.refresh().await.ok();
                if !self.reaches_another(session, &mut lines).await {
                    return;
                }
            }
        }
    }

    pub(super) async fn until_in_reach(&self, session: &Session) {
        while !self.reaches_another(session, &mut Lines::new()).await {
            sleep(self.lease / PINGS_PER_LEASE).await;
        }
    }

    /// Also true if there is no other.
    async fn reaches_another(&self, session: &Session, lines: &mut Lines) -> bool {
        let roster = session.roster().get();
        let others: Vec<&Peer> =
            roster.active().map(|m| &m.peer).filter(|peer| peer.session != session.id()).collect();
        lines.retain(|id, _| others.iter().any(|peer| peer.session == *id));
        // One is enough, and usually the first will do.
        for peers in [others.get(..1).unwrap_or_default(), others.get(1..).unwrap_or_default()] {
            let pings = peers.iter().map(|peer| {
                let connect = || NodeClient::new(connect_to_peer(&self.runtime, peer));
                let mut node = lines.entry(peer.session).or_insert_with(connect).clone();
                Box::pin(async move { node.ping(()).await })
            });
            let pings: Vec<_> = pings.collect();
            if !pings.is_empty()
                && matches!(timeout(self.lease / 8, select_ok(pings)).await, Ok(Ok(_)))
            {
                return true;
            }
        }
        // A connection that has gone silent may stay so after the network is back.
        lines.clear();
        others.is_empty()
    }
}
