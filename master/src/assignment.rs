//! Tells each server what to host.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ostraca_manifest::{Assignment, Manifest, Server, TableEntry, TabletMeta};
use ostraca_model::Incarnation;
use ostraca_proto::control::{Opaque, TabletServerClient};
use ostraca_runtime::{Backoff, Task};

use crate::Master;

impl Master {
    /// Keeps one task for each server, so that one that is frozen holds up no other.
    pub(crate) async fn inform_forever(&self) {
        let mut tasks = BTreeMap::<Incarnation, Task<()>>::new();
        loop {
            let has_changed =
                |now: &Manifest| !now.live_servers().map(|(id, _)| id).eq(tasks.keys().copied());
            let manifest = self.manifest.wait_until(has_changed).await;
            let is_live = |id: &Incarnation| manifest.live_server(*id).is_some();
            tasks.retain(|id, _| is_live(id));
            self.connections.lock().retain(|id, _| is_live(id));
            self.informed.change(|informed| informed.retain(|id, _| is_live(id)));
            for (id, _) in manifest.live_servers() {
                tasks.entry(id).or_insert_with(|| Task::spawn(self.clone().keep_informed(id)));
            }
        }
    }

    async fn keep_informed(self, id: Incarnation) {
        let (mut known, mut backoff) = (None::<Arc<Manifest>>, Backoff::default());
        loop {
            let known_version = known.as_ref().map(|known| known.header.version);
            let now =
                self.manifest.wait_until(|now| Some(now.header.version) > known_version).await;
            if let Some(assignment) = assignment(&now, known.as_deref(), id) {
                let assignment = &Opaque::of(&assignment);
                let host = |mut server: TabletServerClient| async move {
                    server.host(assignment.clone()).await
                };
                if let Err(error) = self.ask(id, host).await {
                    tracing::error!("server {id} did not take its assignment: {error}");
                    backoff.pause().await;
                    continue;
                }
            }
            self.informed.change(|informed| informed.insert(id, now.header.version));
            known = Some(now);
        }
    }

    /// Resolves when the server has what this version assigns to it, or has been revoked.
    pub(crate) async fn wait_until_informed(&self, server: Incarnation, version: u64) {
        tokio::select! {
            biased;
            () = self.informed.wait_until(|informed| informed.get(&server) >= Some(&version)) => {}
            () = self.revoked(server) => {}
        }
    }

    /// Returns once every server has the tables as they now are, or has been revoked.
    pub(crate) async fn announce(&self) {
        let manifest = self.manifest.current();
        for (server, _) in manifest.live_servers() {
            self.wait_until_informed(server, manifest.header.version).await;
        }
    }
}

/// What `server` has to be told of `now` if it knows `known`; `None` if nothing.
fn assignment(now: &Manifest, known: Option<&Manifest>, server: Incarnation) -> Option<Assignment> {
    let nothing = Manifest::default();
    let old = known.unwrap_or(&nothing);
    let news = |entry: &Arc<TableEntry>| {
        let is_new = |(tablet, was): &(&Arc<TabletMeta>, Option<&Arc<TabletMeta>>)| {
            tablet.owner == server && was.is_none_or(|was| was.tenure() != tablet.tenure())
        };
        let tablets: Vec<_> =
            entry.beside(old).filter(is_new).map(|(tablet, _)| tablet.clone()).collect();
        let is_redefined =
            old.tables.get(&entry.table.id).is_none_or(|was| was.table != entry.table)
                && entry.tablets.iter().any(|tablet| tablet.owner == server);
        (is_redefined || !tablets.is_empty())
            .then(|| TableEntry { table: entry.table.clone(), tablets })
    };
    let tables: Vec<_> =
        now.tables.values().filter(|entry| !old.shares_table(entry)).filter_map(news).collect();
    let has_lost_table =
        known.is_none() || old.tables.keys().any(|id| !now.tables.contains_key(id));
    let to_replay = |(&log, server): (&Incarnation, &Server)| {
        let seal = server.seal?;
        Some((log, if server.drained { seal } else { server.log_floor }..seal))
    };
    (has_lost_table || !tables.is_empty()).then(|| Assignment {
        version: now.header.version,
        tables,
        existing: now.tables.keys().copied().collect::<BTreeSet<_>>(),
        logs: now.header.servers.iter().filter_map(to_replay).collect(),
    })
}
