//! The cluster as an operator sees it.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use ostraca_manifest::{Manifest, Server};
use ostraca_model::{Incarnation, Result, TabletId};
use ostraca_proto::control::ServerReport;
use ostraca_proto::v1::{ClusterStatus, GetStatusRequest, Motion, ServerStatus, TabletStatus};
use tokio::time::timeout;

use crate::Master;
use crate::queries::{live_tables, table_status};

const ANSWER_TIME: Duration = Duration::from_secs(1);

impl Master {
    pub(crate) async fn status(&self, request: GetStatusRequest) -> Result<ClusterStatus> {
        let manifest = &*self.manifest.current();
        let reports = manifest
            .live_servers()
            .map(async |(id, server)| (id, self.report_of(id, server).await));
        let (mut servers, mut motions) = (BTreeMap::new(), BTreeMap::new());
        for (id, (status, moving)) in join_all(reports).await {
            servers.insert(id, status);
            motions.extend(moving);
        }
        let mut tablets = self.tablets(manifest, &motions, &mut servers);
        tablets.retain(|tablet| {
            request.all_tablets || tablet.compacting || tablet.motion() != Motion::Still
        });

        let mut servers: BTreeMap<_, _> = servers
            .into_iter()
            .map(|(id, status)| (manifest.header.servers[&id].peer.session, status))
            .collect();
        for (session, member) in &self.session.roster().get().members {
            let state = if member.roles.tablets { "joining" } else { "up" };
            let bare = ServerStatus {
                address: member.peer.address.clone(),
                state: state.into(),
                ..Default::default()
            };
            servers.entry(*session).or_insert(bare).roles =
                member.roles.names().map(str::to_owned).collect();
        }
        let mut servers: Vec<_> = servers.into_values().collect();
        servers.sort_by(|a, b| a.address.cmp(&b.address));
        let mut tables: Vec<_> = live_tables(manifest).map(|entry| table_status(entry)).collect();
        tables.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(ClusterStatus {
            master: self.session.member().peer.address.clone(),
            store: self.settings.store.location().to_owned(),
            lock_service: manifest.header.lock_service.clone(),
            servers,
            tables,
            tablets,
        })
    }

    pub(crate) fn figures(&self) -> Vec<(&'static str, &'static str, u64)> {
        let (manifest, now) = (self.manifest.current(), self.runtime.now_micros());
        let header = &manifest.header;
        let unserved = manifest.tablets().filter(|tablet| manifest.is_recovering(tablet));
        let oldest_garbage =
            header.garbage.iter().map(|garbage| (now - garbage.since_micros) / 1_000_000).max();
        vec![
            (
                "cluster_stored_bytes",
                "Bytes in the files of live tables",
                live_tables(&manifest).map(|entry| table_status(entry).stored_bytes).sum(),
            ),
            (
                "cluster_unserved_tablets",
                "Tablets that wait to be recovered",
                unserved.count() as u64,
            ),
            (
                "cluster_damaged_logs",
                "Logs that cannot be replayed without a repair",
                header.servers.values().filter(|server| server.damage.is_some()).count() as u64,
            ),
            (
                "cluster_oldest_garbage_seconds",
                "How long the oldest garbage has waited to be deleted",
                oldest_garbage.unwrap_or(0).max(0) as u64,
            ),
            (
                "cluster_open_loads",
                "Bulk loads that are neither committed nor aborted",
                header.loads.values().filter(|load| load.published.is_none()).count() as u64,
            ),
        ]
    }

    async fn report_of(&self, id: Incarnation, server: &Server) -> ServerReport {
        let answer = timeout(ANSWER_TIME, self.connection(id, server).get_status(())).await;
        let (state, (status, motions)) = match answer {
            Ok(Ok(answer)) => {
                (if server.draining { "draining" } else { "up" }, answer.into_inner())
            }
            _ => ("unreachable", ServerReport::default()),
        };
        (
            ServerStatus { address: server.peer.address.clone(), state: state.into(), ..status },
            motions,
        )
    }

    /// Also adds each tablet to its server's totals.
    fn tablets(
        &self,
        manifest: &Manifest,
        motions: &BTreeMap<TabletId, (Motion, bool)>,
        servers: &mut BTreeMap<Incarnation, ServerStatus>,
    ) -> Vec<TabletStatus> {
        let (usage, mut tablets) = (self.usage.lock(), Vec::new());
        for (entry, tablet) in
            live_tables(manifest).flat_map(|e| e.tablets.iter().map(move |t| (e, t)))
        {
            let mut status = TabletStatus {
                table: entry.table.name.to_string(),
                start_key: tablet.range.start.to_vec(),
                end_key: tablet.range.end.clone().unwrap_or_default().to_vec(),
                server: String::new(),
                stored_bytes: tablet.bytes(),
                rows_per_second: usage.rows_per_second(tablet.id) as u64,
                motion: Motion::Recovering.into(),
                compacting: false,
            };
            if let Some(server) = servers.get_mut(&tablet.owner) {
                server.tablets += 1;
                server.stored_bytes += status.stored_bytes;
                server.rows_per_second += status.rows_per_second;
                status.server.clone_from(&server.address);
                if tablet.log == tablet.owner {
                    let (motion, is_compacting) =
                        motions.get(&tablet.id).copied().unwrap_or_default();
                    status.set_motion(motion);
                    status.compacting = is_compacting;
                }
            }
            tablets.push(status);
        }
        tablets.sort_by(|a, b| a.table.cmp(&b.table));
        tablets
    }
}
