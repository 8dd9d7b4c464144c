//! Servers coming and going.
//!
//! When a server's session has left the roster, the order matters. Revoking it in the manifest
//! freezes its log's floor; the seal then ends the log; recording the seal lets slots be deleted
//! without making a false gap; and only then do its tablets go to others, who replay.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use ostraca_locks::Roster;
use ostraca_manifest::{Manifest, Objects, Server};
use ostraca_model::{Error, ErrorKind, Incarnation, Result, Slot};
use ostraca_proto::control::JoinRequest;
use tokio::time::{sleep, timeout};

use crate::placement::Dealer;
use crate::{Master, log_store};

/// How soon a recovery that is not finished is looked at again.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

impl Master {
    /// Admits a node. A tablet server is registered before it logs anything, so that its log can
    /// be found. Safe to repeat.
    pub(crate) async fn register(&self, request: JoinRequest) -> Result<Option<Incarnation>> {
        let JoinRequest { peer, log_store } = request;
        // A node that runs on a copy of the store has this master's address, but not its roster.
        let roster = self.session.refresh().await?;
        let member = roster.members.get(&peer.session);
        let member = member
            .ok_or_else(|| Error::unavailable("the master does not know this node's session"))?;
        if log_store != self.log_store().map(|store| store.id) {
            let how = log_store::flag(self.log_store());
            return Err(Error::precondition(format!("the cluster's other nodes run {how}")));
        }
        if !member.roles.tablets {
            return Ok(None);
        }
        let last = self.manifest.current().header.last_incarnation;
        let reserved = match &self.settings.log_store {
            Some((logs, _)) => log_store::reserve_log(logs, last, &self.runtime).await?,
            None => last,
        };
        let server = Server { peer, log_store: self.log_store().cloned(), ..Server::default() };
        let register = move |manifest: &mut Manifest| {
            let header = &mut manifest.header;
            if let Some((id, _)) =
                header.servers.iter().find(|(_, known)| known.peer == server.peer)
            {
                return Ok(Some(*id));
            }
            header.last_incarnation = header.last_incarnation.next().max(reserved);
            header.servers.insert(header.last_incarnation, server);
            Ok(Some(header.last_incarnation))
        };
        self.manifest.commit(register).await
    }

    /// Returns once a new server has been told of whatever tablets were waiting for one.
    pub(crate) async fn welcome(&self, server: Incarnation) -> Result<()> {
        self.recover().await?;
        self.wait_until_informed(server, self.manifest.current().header.version).await;
        self.needs_placement.notify_one();
        Ok(())
    }

    pub(crate) async fn recover_forever(&self) {
        loop {
            let (roster, outcome) = (self.session.roster().get(), self.recover().await);
            if let Err(error) = outcome {
                tracing::warn!("a recovery will be tried again: {error}");
                sleep(RETRY_INTERVAL).await;
            }
            let changed = self.session.roster().wait_until(|now| !Arc::ptr_eq(now, &roster));
            timeout(RETRY_INTERVAL, changed).await.ok();
        }
    }

    pub(crate) async fn recover(&self) -> Result<()> {
        let _one_at_a_time = self.recovering.lock().await;
        self.revoke_the_departed().await?;
        let manifest = self.manifest.current();
        let revoked = || manifest.header.servers.iter().filter(|(_, server)| server.revoked);
        if revoked().next().is_none() {
            return Ok(());
        }
        let unsealed = revoked().filter(|(_, server)| server.seal.is_none());
        let seals =
            join_all(unsealed.map(async |(&log, server)| (log, self.seal(log, server).await)))
                .await;
        let failure = seals.iter().find_map(|(_, seal)| seal.as_ref().err()).cloned();
        let reassign = move |manifest: &mut Manifest| {
            for (log, seal) in seals {
                let Some(server) = manifest.header.servers.get_mut(&log) else { continue };
                // Not in the commit that revokes it: names that it reserved in that same commit
                // would never have been in a version, and so never become garbage.
                server.unpublished_files.clear();
                let damage = seal.as_ref().err().filter(|error| !error.is_transient());
                (server.damage, server.seal) =
                    (damage.map(Error::to_string), server.seal.or(seal.ok()));
            }
            reassign_orphans(manifest);
            forget_replayed_logs(manifest);
            Ok(())
        };
        self.manifest.commit(reassign).await?;
        // Damage is on record, and is no reason to keep a node from serving the other tablets.
        failure.filter(|error| *error.kind() != ErrorKind::DataLoss).map_or(Ok(()), Err)
    }

    async fn revoke_the_departed(&self) -> Result<()> {
        let manifest = self.manifest.current();
        let departed = |roster: &Roster| -> Vec<Incarnation> {
            let servers = manifest.live_servers();
            servers
                .filter(|(_, s)| !roster.members.contains_key(&s.peer.session))
                .map(|(id, _)| id)
                .collect()
        };
        let is_abandoned = |server: &Server| {
            self.settings.abandon_log
                && log_store::check_reachable(server, self.log_store()).is_err()
        };
        if departed(&self.session.roster().get()).is_empty()
            && !manifest.header.servers.values().any(is_abandoned)
        {
            return Ok(());
        }
        // Only a roster that is newer than the manifest tells one that has left from one that is
        // new.
        let departed = departed(&*self.session.refresh().await?);
        let (logs, abandon_log) = (self.log_store().cloned(), self.settings.abandon_log);
        let revoke = move |manifest: &mut Manifest| {
            for log in departed {
                let Ok(server) = manifest.live_server_mut(log) else { continue };
                if !server.drained {
                    tracing::warn!("the server at {} has failed", server.peer.address);
                }
                server.revoked = true;
            }
            for (log, server) in
                manifest.header.servers.iter_mut().filter(|(_, s)| s.revoked && abandon_log)
            {
                if log_store::check_reachable(server, logs.as_ref()).is_err() {
                    tracing::warn!("abandoning log {log}, and any writes that only it held");
                    server.drained = true;
                }
            }
            Ok(())
        };
        self.manifest.commit(revoke).await
    }

    async fn seal(&self, log: Incarnation, server: &Server) -> Result<Slot> {
        log_store::check_reachable(server, self.log_store())?;
        let seal = ostraca_wal::seal(self.logs(), log, server.log_floor).await;
        seal.inspect_err(|error| {
            if server.damage.is_none() {
                tracing::error!(
                    "the log of the server at {} cannot be sealed: {error}",
                    server.peer.address
                );
            }
        })
    }
}

/// Deals the tablets of each sealed server out among the others, which recover them side by side.
fn reassign_orphans(manifest: &mut Manifest) {
    let sealed = manifest.header.servers.iter().filter(|(_, server)| server.seal.is_some());
    let sealed: BTreeSet<Incarnation> = sealed.map(|(id, _)| *id).collect();
    let mut dealer = Dealer::new(manifest);
    for entry in manifest.tables.values_mut() {
        for at in 0..entry.tablets.len() {
            if sealed.contains(&entry.tablets[at].owner)
                && let Some(heir) = dealer.deal()
            {
                let tablet = Arc::make_mut(&mut Arc::make_mut(entry).tablets[at]);
                (tablet.owner, tablet.epoch) = (heir, tablet.epoch.next());
            }
        }
    }
}

/// Discards each sealed log that no tablet needs, all but its seal.
fn forget_replayed_logs(manifest: &mut Manifest) {
    let needed: BTreeSet<_> =
        manifest.tablets().flat_map(|tablet| [tablet.log, tablet.owner]).collect();
    for (log, server) in manifest.header.servers.clone() {
        if let Some(seal) = server.seal.filter(|_| !needed.contains(&log)) {
            manifest.header.servers.remove(&log);
            manifest.discard(Objects::Log { log, slots: server.log_floor..seal });
            manifest.discard(Objects::Log { log, slots: ostraca_wal::leftovers(seal) });
        }
    }
}
