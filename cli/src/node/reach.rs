//! Notices when the network has cut this node off from the others, or from the master.
//!
//! It may still reach the lock service, and so would keep its tablets, or stay the master, with
//! nobody able to use it. So it gives up its session, and comes back when the network does.

use std::collections::BTreeMap;

use futures::future::select_ok;
use ostraca_locks::Session;
use ostraca_model::{Peer, SessionId};
use ostraca_proto::control::node_client::NodeClient;
use ostraca_proto::{PeerChannel, connect_to_peer};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Parts;

const PINGS_PER_LEASE: u32 = 4;
/// Longer than it takes to see that the others have died, which is no reason to leave.
const LEASES_WITH_NOBODY: f64 = 1.25;
/// Longer still, so that a master that is cut off from all leaves before they do.
const LEASES_WITHOUT_MASTER: f64 = 3.0;

type Lines = BTreeMap<SessionId, NodeClient<PeerChannel>>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    Nobody,
    NotTheMaster,
    Enough,
}

impl Parts {
    pub(super) async fn until_cut_off(&self, session: &Session) {
        // Before it has once joined, it has nothing to give up.
        self.is_ready.wait().await;
        let (mut lines, mut had_anyone, mut had_enough) =
            (Lines::new(), Instant::now(), Instant::now());
        let mut asked = Instant::now();
        loop {
            sleep_until(asked + self.lease / PINGS_PER_LEASE).await;
            asked = Instant::now();
            let roster = session.roster().get();
            let reach = if session.lease().is_held() {
                self.reach(session, &mut lines).await
            } else {
                Reach::Enough
            };
            had_anyone = if reach > Reach::Nobody { Instant::now() } else { had_anyone };
            had_enough = if reach == Reach::Enough { Instant::now() } else { had_enough };
            let lease =
                roster.members.values().map(|member| member.lease).max().unwrap_or(self.lease);
            if had_anyone.elapsed() > lease.mul_f64(LEASES_WITH_NOBODY)
                || had_enough.elapsed() > lease.mul_f64(LEASES_WITHOUT_MASTER)
            {
                // The roster may be older than the silence.
                if session.refresh().await.is_ok_and(|now| now == roster) {
                    return;
                }
            }
        }
    }

    pub(super) async fn until_in_reach(&self, session: &Session) {
        while self.reach(session, &mut Lines::new()).await < Reach::Enough {
            sleep(self.lease / PINGS_PER_LEASE).await;
        }
    }

    async fn reach(&self, session: &Session, lines: &mut Lines) -> Reach {
        let roster = session.roster().get();
        let mut others: Vec<&Peer> =
            roster.active().map(|m| &m.peer).filter(|peer| peer.session != session.id()).collect();
        lines.retain(|id, _| others.iter().any(|peer| peer.session == *id));
        others.sort_by_key(|peer| Some(peer.session) != roster.master);
        // Of two nodes that have lost each other, the master stays.
        let is_master = roster.master == Some(session.id());
        let Some((first, rest)) =
            others.split_first().filter(|(_, rest)| !(is_master && rest.is_empty()))
        else {
            return Reach::Enough;
        };
        if self.answers(&[first], lines).await {
            return Reach::Enough;
        }
        match self.answers(rest, lines).await {
            true if Some(first.session) == roster.master => Reach::NotTheMaster,
            true => Reach::Enough,
            false => Reach::Nobody,
        }
    }

    async fn answers(&self, peers: &[&Peer], lines: &mut Lines) -> bool {
        let pings = peers.iter().map(|peer| {
            let connect = || NodeClient::new(connect_to_peer(&self.runtime, peer));
            let mut node = lines.entry(peer.session).or_insert_with(connect).clone();
            Box::pin(async move { node.ping(()).await })
        });
        let pings: Vec<_> = pings.collect();
        let answered = !pings.is_empty()
            && matches!(timeout(self.lease / 6, select_ok(pings)).await, Ok(Ok(_)));
        if !answered {
            // A connection that has gone silent may stay so after the network is back.
            lines.retain(|id, _| peers.iter().all(|peer| peer.session != *id));
        }
        answered
    }
}
