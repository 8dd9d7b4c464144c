//! What a node tells of itself: whether it is healthy, its figures, and who has left.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use ostraca_gateway::{Figure, Vitals};
use ostraca_locks::{Roster, Session};
use ostraca_model::{Error, Result};

use super::Parts;

const DEPARTURES_KEPT_MICROS: i64 = 3_600_000_000;

#[derive(Default)]
pub struct Company {
    /// The node's own, from when a master has admitted it.
    pub session: Weak<Session>,
    present: BTreeSet<String>,
    departed: BTreeMap<String, i64>,
}

impl Company {
    pub fn observe(&mut self, roster: &Roster, now_micros: i64) {
        let present: BTreeSet<_> =
            roster.members.values().map(|member| member.peer.address.clone()).collect();
        self.departed
            .extend(self.present.difference(&present).map(|address| (address.clone(), now_micros)));
        self.departed.retain(|address, since| {
            !present.contains(address) && now_micros - *since < DEPARTURES_KEPT_MICROS
        });
        self.present = present;
    }
}

impl Parts {
    fn session(&self) -> Option<Arc<Session>> {
        self.company.lock().session.upgrade()
    }
}

impl Vitals for Parts {
    fn health(&self) -> Result<()> {
        let why = match self.session() {
            _ if self.is_stopping.initialized() => "the node is stopping",
            None => "the node has yet to join the cluster",
            Some(session) if !session.lease().is_held() => "the node cannot renew its lease",
            Some(_) => return Ok(()),
        };
        Err(Error::unavailable(why))
    }

    fn figures(&self) -> Vec<Figure> {
        let roster = self.session().map(|session| session.roster().get()).unwrap_or_default();
        let stores = [&self.master_settings.store]
            .into_iter()
            .chain(self.master_settings.log_store.iter().map(|(store, _)| store));
        let traffic = |counter: fn(&ostraca_store::Traffic) -> &std::sync::atomic::AtomicU64| {
            stores.clone().map(|store| counter(store.traffic()).load(Relaxed)).sum()
        };
        let own = [
            (
                "healthy",
                "1 if the node is in the cluster and holds its lease",
                self.health().is_ok().into(),
            ),
            ("nodes", "Nodes that hold a session", roster.members.len() as u64),
            ("has_master", "1 if the cluster has a master", roster.master.is_some().into()),
            ("store_puts_total", "Writes sent to the store", traffic(|traffic| &traffic.puts)),
            (
                "store_put_bytes_total",
                "Bytes written to the store",
                traffic(|traffic| &traffic.put_bytes),
            ),
            ("store_gets_total", "Reads sent to the store", traffic(|traffic| &traffic.gets)),
            (
                "store_get_bytes_total",
                "Bytes read from the store",
                traffic(|traffic| &traffic.get_bytes),
            ),
            ("store_deletes_total", "Objects deleted", traffic(|traffic| &traffic.deletes)),
            (
                "store_faults_total",
                "Requests to the store that failed",
                traffic(|traffic| &traffic.faults),
            ),
        ];
        own.into_iter().chain(self.tablets.figures()).chain(self.seat.figures()).collect()
    }

    fn departed(&self) -> Vec<(String, i64)> {
        let oldest = self.runtime.now_micros() - DEPARTURES_KEPT_MICROS;
        self.company
            .lock()
            .departed
            .clone()
            .into_iter()
            .filter(|(_, since)| *since > oldest)
            .collect()
    }
}
