//! Servers and their tablets: joining, fencing, and telling each what to host.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::try_join_all;
use ostraca_manifest::{Assignment, Manifest, Objects, Server, TableEntry};
use ostraca_model::{ErrorKind, Incarnation, Result, TableId, TableName};
use ostraca_proto::control::{Opaque, TableCommand};
use ostraca_proto::from_status;
use ostraca_runtime::Backoff;

use crate::{Master, log_store};

impl Master {
    /// The order matters. Revoking freezes each log's floor; the seal then ends the log; and
    /// recording the seal lets slots be deleted without making a false gap.
    pub(crate) async fn fence_all_servers(&self) -> Result<()> {
        let current_logs = self.log_store.clone();
        let revoke = move |manifest: &mut Manifest| {
            for (log, server) in &mut manifest.header.servers {
                if log_store::check_reachable(server, current_logs.as_ref()).is_err() {
                    tracing::warn!("abandoning log {log}, and any writes that only it held");
                    server.drained = true;
                }
                server.revoked = true;
                server.unpublished_files.clear();
            }
            Ok(manifest.header.servers.clone())
        };
        let servers = self.manifest.commit(revoke).await?;
        let unsealed = servers.into_iter().filter(|(_, server)| server.seal.is_none());
        try_join_all(unsealed.map(|(log, server)| async move {
            let seal = ostraca_wal::seal(self.logs(), log, server.log_floor).await?;
            let record = move |manifest: &mut Manifest| {
                manifest.header.servers.entry(log).and_modify(|server| server.seal = Some(seal));
                Ok(())
            };
            self.manifest.commit(record).await
        }))
        .await
        .map(drop)
    }

    /// Registers an incarnation before it logs anything, so that its log can be found.
    pub(crate) async fn register(&self, address: String) -> Result<Incarnation> {
        let server = Server { address, log_store: self.log_store.clone(), ..Server::default() };
        let last = self.manifest.current().header.last_incarnation;
        let reserved = match &self.settings.log_store {
            Some(logs) => log_store::reserve_log(logs, last, &self.runtime).await?,
            None => last,
        };
        let register = move |manifest: &mut Manifest| {
            let header = &mut manifest.header;
            header.last_incarnation = header.last_incarnation.next().max(reserved);
            header.servers.insert(header.last_incarnation, server);
            Ok(header.last_incarnation)
        };
        self.manifest.commit(register).await
    }

    /// Gives `heir` every tablet whose owner has been revoked, and waits until it serves them.
    pub(crate) async fn assign_orphans(self, heir: Incarnation) -> Result<()> {
        let _in_order = self.assigning.lock().await;
        let assign = move |manifest: &mut Manifest| {
            manifest.live_server_mut(heir)?;
            let live: BTreeSet<_> = manifest.live_servers().map(|(id, _)| id).collect();
            for entry in manifest.tables.values_mut() {
                for tablet in &mut Arc::make_mut(entry).tablets {
                    if !live.contains(&tablet.owner) {
                        let tablet = Arc::make_mut(tablet);
                        (tablet.owner, tablet.epoch) = (heir, tablet.epoch.next());
                    }
                }
            }
            Ok(manifest.tables.keys().copied().collect::<Vec<_>>())
        };
        let tables = self.manifest.commit(assign).await?;
        self.send_assignment(heir, &tables).await?;
        self.manifest.commit(forget_replayed_logs).await
    }

    /// Returns once every live server has the current definition of these tables.
    pub(crate) async fn announce(&self, tables: &[TableId]) -> Result<()> {
        let manifest = self.manifest.current();
        let servers = manifest.live_servers().map(|(id, _)| id).filter(|_| !tables.is_empty());
        try_join_all(servers.map(|id| self.send_assignment(id, tables))).await.map(drop)
    }

    async fn send_assignment(&self, server: Incarnation, tables: &[TableId]) -> Result<()> {
        let mut backoff = Backoff::default();
        loop {
            // Built afresh each time, because a try that failed may have flushed some tablets.
            let manifest = self.manifest.current();
            let assignment = Opaque::of(&assignment(&manifest, server, tables));
            let mut client = self.server_at(&manifest.header.servers[&server].address);
            match client.host(assignment).await.map_err(from_status) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Unknown) =>
                {
                    tracing::warn!("server {server} has not loaded its tablets yet: {error}");
                }
                outcome => return outcome.map(drop),
            }
            backoff.pause().await;
        }
    }

    pub(crate) async fn run_on_table(&self, name: &TableName, command: TableCommand) -> Result<()> {
        // A table that is still being created is in the manifest before its servers have it.
        let manifest = {
            let _settled = self.assigning.lock().await;
            self.manifest.current()
        };
        let entry = crate::queries::live_table(&manifest, name)?;
        let owners: BTreeSet<_> = entry.tablets.iter().map(|tablet| tablet.owner).collect();
        let run = |owner| {
            let mut server = self.server_at(&manifest.header.servers[&owner].address);
            let request = (entry.table.id, command.clone());
            async move { server.run(request).await.map_err(from_status) }
        };
        try_join_all(owners.into_iter().map(run)).await.map(drop)
    }
}

fn assignment(manifest: &Manifest, server: Incarnation, tables: &[TableId]) -> Assignment {
    let part = |id: &TableId| {
        let entry = manifest.tables.get(id)?;
        let owned = entry.tablets.iter().filter(|tablet| tablet.owner == server);
        let part = TableEntry { table: entry.table.clone(), tablets: owned.cloned().collect() };
        (!part.tablets.is_empty()).then(|| Arc::new(part))
    };
    let to_replay = |(&log, server): (&Incarnation, &Server)| {
        let seal = server.seal?;
        Some((log, if server.drained { seal } else { server.log_floor }..seal))
    };
    Assignment {
        tables: tables.iter().filter_map(part).collect(),
        released: tables.iter().copied().filter(|id| !manifest.tables.contains_key(id)).collect(),
        logs: manifest.header.servers.iter().filter_map(to_replay).collect(),
    }
}

/// Discards each sealed log that no tablet needs, all but its seal.
fn forget_replayed_logs(manifest: &mut Manifest) -> Result<()> {
    let needed: BTreeSet<_> =
        manifest.tablets().flat_map(|tablet| [tablet.log, tablet.owner]).collect();
    for (log, server) in manifest.header.servers.clone() {
        if let Some(seal) = server.seal.filter(|_| !needed.contains(&log)) {
            manifest.header.servers.remove(&log);
            manifest.discard(Objects::Log { log, slots: server.log_floor..seal });
            manifest.discard(Objects::Log { log, slots: ostraca_wal::leftovers(seal) });
        }
    }
    Ok(())
}
