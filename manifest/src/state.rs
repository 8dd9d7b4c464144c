//! One version of the manifest, in memory. Cloning it shares every table and tablet.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use ostraca_model::{Error, FileId, FileInfo, Incarnation, Result, Slot, Table, TableId, TabletId};
use serde::{Deserialize, Serialize};

use crate::{Garbage, TabletMeta};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Manifest {
    pub header: Header,
    pub tables: BTreeMap<TableId, Arc<TableEntry>>,
    pub records: Arc<BTreeMap<String, Bytes>>,
}

/// The part that is stored in the root itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Header {
    /// Chosen at random when the store is first used.
    pub cluster: u64,
    pub version: u64,
    /// When this version was made, by the master's clock.
    pub time_micros: i64,
    pub last_table: TableId,
    pub last_tablet: TabletId,
    pub last_incarnation: Incarnation,
    pub servers: BTreeMap<Incarnation, Server>,
    pub garbage: Vec<Garbage>,
}

/// A tablet server's incarnation, from before its first log write until its log is replayed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Server {
    pub address: String,
    /// Where its log is, if not beside the manifest.
    pub log_store: Option<LogStore>,
    /// It has flushed everything and takes no more writes, so its log is not needed.
    pub drained: bool,
    /// Everything below this slot has been flushed.
    pub log_floor: Slot,
    /// File numbers below this have been handed to it.
    pub reserved_files: u64,
    /// Those of them that it has neither published nor given up.
    pub unpublished_files: BTreeSet<u64>,
    /// It can commit nothing more, and so its floor is frozen.
    pub revoked: bool,
    pub seal: Option<Slot>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogStore {
    /// From the store's mark, which stays the same if the store is moved or named another way.
    pub id: u64,
    pub location: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableEntry {
    pub table: Table,
    /// In key order, covering every key once.
    pub tablets: Vec<Arc<TabletMeta>>,
}

/// What the master tells a server to host.
#[derive(Debug, Serialize, Deserialize)]
pub struct Assignment {
    /// New to the server, or changed.
    pub tables: Vec<Arc<TableEntry>>,
    pub released: Vec<TableId>,
    /// What to replay of each sealed log.
    pub logs: BTreeMap<Incarnation, Range<Slot>>,
}

impl Manifest {
    pub fn tablets(&self) -> impl Iterator<Item = &Arc<TabletMeta>> {
        self.tables.values().flat_map(|entry| &entry.tablets)
    }

    pub fn files(&self) -> impl Iterator<Item = &FileInfo> {
        self.tablets().flat_map(|tablet| tablet.files())
    }

    pub fn unpublished_files(&self) -> impl Iterator<Item = FileId> {
        self.header.servers.iter().flat_map(|(&writer, server)| {
            server.unpublished_files.iter().map(move |&number| FileId { writer, number })
        })
    }

    pub fn live_servers(&self) -> impl Iterator<Item = (Incarnation, &Server)> {
        self.header.servers.iter().filter(|(_, server)| !server.revoked).map(|(id, s)| (*id, s))
    }

    pub fn live_server_mut(&mut self, id: Incarnation) -> Result<&mut Server> {
        let server = self.header.servers.get_mut(&id).filter(|server| !server.revoked);
        server.ok_or_else(|| Error::fenced(format!("server incarnation {id} has been replaced")))
    }

    pub fn table_mut(&mut self, id: TableId) -> Option<&mut TableEntry> {
        self.tables.get_mut(&id).map(Arc::make_mut)
    }
}
