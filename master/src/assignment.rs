//! Tells each server what to host, and passes commands on to the tablets' owners.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::try_join_all;
use ostraca_manifest::{Assignment, Manifest, Server, TableEntry, TabletMeta};
use ostraca_model::{ErrorKind, Incarnation, Result, RowRange, TableName};
use ostraca_proto::control::{Opaque, Order, TableCommand, TabletServerClient};
use ostraca_proto::{Reply, connect_to_peer, from_status, is_from_transport};
use ostraca_runtime::{Backoff, Patience, Task};

use crate::Master;
use crate::queries::live_table;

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

    async fn revoked(&self, server: Incarnation) {
        self.manifest.wait_until(|now| now.live_server(server).is_none()).await;
    }

    /// Makes a call that is safe to repeat, until the server answers. `None` if it is revoked first.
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

    /// Runs the command on every row, however the tablets are split, merged and moved meanwhile.
    pub(crate) async fn run_on_table(&self, name: &TableName, command: TableCommand) -> Result<()> {
        let mut left = vec![match &command {
            TableCommand::DropRows { range, .. } => range.clone(),
            TableCommand::Discard(id) => {
                let manifest = self.manifest.current();
                let mut files =
                    live_table(&manifest, name)?.tablets.iter().flat_map(|tablet| tablet.files());
                let missing =
                    || ostraca_model::Error::not_found(format!("table {name} has no file {id}"));
                files.find(|file| file.id == *id).ok_or_else(missing)?.rows()
            }
            _ => RowRange::default(),
        }];
        let patience = Patience::new(Patience::FOREVER);
        loop {
            let manifest = self.manifest.current();
            let entry = live_table(&manifest, name)?;
            let mut by_owner = BTreeMap::<_, BTreeMap<_, _>>::new();
            for tablet in left.iter().flat_map(|range| entry.within(range)) {
                by_owner.entry(tablet.owner).or_default().insert(tablet.tenure(), &tablet.range);
            }
            let (table, command) = (entry.table.id, &command);
            let run = |(owner, tablets): (Incarnation, BTreeMap<_, &RowRange>)| {
                let order = Order {
                    table,
                    tablets: tablets.keys().copied().collect(),
                    what: command.clone(),
                };
                let ranges: Vec<RowRange> = tablets.into_values().cloned().collect();
                async move {
                    let order = &order;
                    let run = |mut server: TabletServerClient| async move {
                        server.run(order.clone()).await
                    };
                    let mut obeyed = self.ask(owner, run).await?.unwrap_or_default().into_iter();
                    Result::Ok(Vec::from_iter(
                        ranges.into_iter().filter(|_| obeyed.next() != Some(true)),
                    ))
                }
            };
            let runs: Vec<_> = by_owner.into_iter().map(run).collect();
            left = try_join_all(runs).await?.concat();
            if let TableCommand::DropRows { range, .. } = command {
                left.iter_mut().for_each(|part| *part = part.intersect(range));
            }
            if left.is_empty() {
                return Ok(());
            }
            self.check_recoverable(entry, &left)?;
            patience.pause().await;
        }
    }

    /// Fails if waiting for these rows' tablets is no use.
    pub(crate) fn check_recoverable(&self, entry: &TableEntry, ranges: &[RowRange]) -> Result<()> {
        let manifest = self.manifest.current();
        let mut owners =
            ranges.iter().flat_map(|range| entry.within(range)).map(|tablet| tablet.owner);
        if let Some(damage) =
            owners.find_map(|owner| manifest.header.servers.get(&owner)?.damage.as_ref())
        {
            return Err(ostraca_model::Error::new(ErrorKind::DataLoss, damage));
        }
        manifest.hosts().next().map(drop).ok_or_else(crate::placement::no_server)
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
