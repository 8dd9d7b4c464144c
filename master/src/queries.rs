//! Questions about the catalog.

use std::collections::BTreeMap;
use std::sync::Arc;

use ostraca_manifest::{Manifest, TableEntry};
use ostraca_model::{Result, SnapshotName, TableName};
use ostraca_proto::control::{Records, TableQuery, TableSummary};
use ostraca_proto::v1::TableStatus;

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

/// A file that several tablets share is counted once.
pub fn table_status(entry: &TableEntry) -> TableStatus {
    let files = entry.tablets.iter().flat_map(|tablet| tablet.files());
    let sizes: BTreeMap<_, _> = files.map(|file| (file.id, file.bytes)).collect();
    TableStatus {
        name: entry.table.name.to_string(),
        tablets: entry.tablets.len() as u64,
        files: sizes.len() as u64,
        stored_bytes: sizes.values().sum(),
        most_runs: entry.tablets.iter().map(|tablet| tablet.runs.len() as u64).max().unwrap_or(0),
    }
}

pub fn records(manifest: &Manifest, prefix: String) -> Records {
    let from_prefix = manifest.records.range(prefix.clone()..);
    let found = from_prefix.take_while(|(name, _)| name.starts_with(&prefix));
    found.map(|(name, record)| (name.clone(), record.clone())).collect()
}
