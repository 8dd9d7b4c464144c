//! Questions about the catalog and the cluster.

use std::sync::Arc;

use futures::future::try_join_all;
use ostraca_manifest::{Manifest, TableEntry};
use ostraca_model::{Result, SnapshotName, TableName};
use ostraca_proto::control::{TableQuery, TableSummary};
use ostraca_proto::from_status;
use ostraca_proto::v1::{ClusterStatus, ServerStatus, TableStatus};

use crate::Master;

pub fn live_tables(manifest: &Manifest) -> impl Iterator<Item = &Arc<TableEntry>> {
    manifest.tables.values().filter(|entry| entry.table.is_live())
}

pub fn live_table<'a>(manifest: &'a Manifest, name: &TableName) -> Result<&'a Arc<TableEntry>> {
    live_tables(manifest).find(|entry| entry.table.name == *name).ok_or_else(|| name.not_found())
}

pub fn snapshot<'a>(manifest: &'a Manifest, name: &SnapshotName) -> Result<&'a Arc<TableEntry>> {
    let is_it = |entry: &&Arc<TableEntry>| entry.table.snapshot().is_some_and(|s| s.name == *name);
    manifest.tables.values().find(is_it).ok_or_else(|| name.not_found())
}

pub fn snapshots_of<'a>(
    manifest: &'a Manifest,
    instance: &str,
) -> impl Iterator<Item = &'a Arc<TableEntry>> {
    let belongs = move |entry: &&Arc<TableEntry>| {
        entry.table.snapshot().is_some_and(|s| s.name.instance == instance)
    };
    manifest.tables.values().filter(belongs)
}

pub fn find(manifest: &Manifest, query: &TableQuery) -> Result<Vec<TableSummary>> {
    let mut found = match query {
        TableQuery::Table(name) => vec![live_table(manifest, name)?],
        TableQuery::Snapshot(name) => vec![snapshot(manifest, name)?],
        TableQuery::TablesUnder(prefix) => live_tables(manifest)
            .filter(|entry| entry.table.name.as_str().starts_with(prefix))
            .collect(),
        TableQuery::SnapshotsOf { instance } => snapshots_of(manifest, instance).collect(),
    };
    found.sort_by_cached_key(|entry| entry.table.served_name());
    Ok(found.into_iter().map(|entry| summary(entry)).collect())
}

pub fn summary(entry: &TableEntry) -> TableSummary {
    TableSummary { table: entry.table.clone(), stored_bytes: table_status(entry).stored_bytes }
}

fn table_status(entry: &TableEntry) -> TableStatus {
    let files = || entry.tablets.iter().flat_map(|tablet| tablet.files());
    TableStatus {
        name: entry.table.name.to_string(),
        tablets: entry.tablets.len() as u64,
        files: files().count() as u64,
        stored_bytes: files().map(|file| file.bytes).sum(),
        most_runs: entry.tablets.iter().map(|tablet| tablet.runs.len() as u64).max().unwrap_or(0),
    }
}

impl Master {
    pub(crate) async fn status(&self) -> Result<ClusterStatus> {
        let manifest = &*self.manifest.current();
        let servers = manifest.live_servers().map(|(id, server)| async move {
            let own = self.server_at(&server.address).get_status(()).await.map_err(from_status)?;
            let tablets = live_tables(manifest).flat_map(|entry| &entry.tablets);
            let tablets = tablets.filter(|tablet| tablet.owner == id).count() as u64;
            Result::Ok(ServerStatus {
                address: server.address.clone(),
                tablets,
                ..own.into_inner()
            })
        });
        let mut tables: Vec<_> = live_tables(manifest).map(|entry| table_status(entry)).collect();
        tables.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(ClusterStatus {
            master: self.address.clone(),
            store: self.store.location().to_owned(),
            servers: try_join_all(servers).await?,
            tables,
        })
    }
}
