//! One version of the manifest, in memory. Cloning it shares every table and tablet.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use ostraca_model::{
    Error, FileId, FileInfo, Incarnation, Peer, Result, RowRange, Slot, Table, TableId, TableName,
    TabletId,
};
use serde::{Deserialize, Serialize};

use crate::{Garbage, Load, TabletMeta};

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
    /// Nodes that used different ones could not tell which of them are alive.
    pub lock_service: String,
    pub version: u64,
    /// When this version was made, by the master's clock.
    pub time_micros: i64,
    pub last_table: TableId,
    pub last_tablet: TabletId,
    pub last_incarnation: Incarnation,
    pub servers: BTreeMap<Incarnation, Server>,
    pub garbage: Vec<Garbage>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub loads: BTreeMap<Incarnation, Load>,
    /// The version in which the master began to hold tablets for a load, until that is decided.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load_round: Option<u64>,
}

impl Header {
    pub fn next_tablet(&mut self) -> TabletId {
        self.last_tablet = self.last_tablet.next();
        self.last_tablet
    }
}

/// A tablet server's incarnation, from before its first log write until its log is replayed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Server {
    pub peer: Peer,
    /// Where its log is, if not beside the manifest.
    pub log_store: Option<LogStore>,
    /// Its tablets are to be moved away, and it gets others only if no other server can.
    pub draining: bool,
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
    /// Why its log cannot be sealed, if that takes a repair.
    pub damage: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogStore {
    /// From the store's mark, which stays the same if the store is moved or named another way.
    pub id: u64,
    pub location: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableEntry {
    pub table: Table,
    /// In key order, covering every key once.
    pub tablets: Vec<Arc<TabletMeta>>,
}

impl TableEntry {
    pub fn tablet_of(&self, row: &[u8]) -> &Arc<TabletMeta> {
        &self.tablets[self.tablets.partition_point(|tablet| tablet.range.ends_by(row))]
    }

    pub(crate) fn is_tiled(&self) -> bool {
        let follow = |start: Option<Bytes>, tablet: &Arc<TabletMeta>| {
            (start? == tablet.range.start && !tablet.range.is_empty())
                .then(|| tablet.range.end.clone())
        };
        self.tablets.iter().try_fold(Some(Bytes::new()), follow) == Some(None)
    }

    /// The tablets that have rows in `range`, which is not empty.
    pub fn within(&self, range: &RowRange) -> &[Arc<TabletMeta>] {
        let start = self.tablets.partition_point(|tablet| tablet.range.ends_by(&range.start));
        let end = self.tablets.partition_point(|tablet| !range.ends_by(&tablet.range.start));
        &self.tablets[start..end]
    }

    /// Each tablet, with the one that starts at the same key in another version.
    pub fn beside<'a>(
        &'a self,
        other: &'a Manifest,
    ) -> impl Iterator<Item = (&'a Arc<TabletMeta>, Option<&'a Arc<TabletMeta>>)> {
        let theirs = other.tables.get(&self.table.id).map_or(&[][..], |entry| &entry.tablets);
        let mut theirs = theirs.iter().peekable();
        self.tablets.iter().map(move |ours| {
            let start = &ours.range.start;
            let same = theirs.next_if(|tablet| Arc::ptr_eq(tablet, ours)).or_else(|| {
                while theirs.next_if(|tablet| tablet.range.start < *start).is_some() {}
                theirs.next_if(|tablet| tablet.range.start == *start)
            });
            (ours, same)
        })
    }
}

/// What the master tells a server to host. It takes no tablet away: a server gives one up only
/// by a commit of its own, with its table, or with its session.
#[derive(Debug, Serialize, Deserialize)]
pub struct Assignment {
    /// Of the manifest that this was drawn from.
    pub version: u64,
    /// The tables whose definitions changed, or in which it has new tablets; with those tablets.
    pub tables: Vec<TableEntry>,
    /// Every table that exists.
    pub existing: BTreeSet<TableId>,
    /// What to replay of each sealed log.
    pub logs: BTreeMap<Incarnation, Range<Slot>>,
}

impl Manifest {
    /// Its owner has failed, or has yet to replay the log of one that did.
    pub fn is_recovering(&self, tablet: &TabletMeta) -> bool {
        tablet.log != tablet.owner || self.live_server(tablet.owner).is_none()
    }

    pub fn tablets(&self) -> impl Iterator<Item = &Arc<TabletMeta>> {
        self.tables.values().flat_map(|entry| &entry.tablets)
    }

    pub fn files(&self) -> impl Iterator<Item = &FileInfo> {
        self.tablets().flat_map(|tablet| tablet.files())
    }

    pub fn unpublished_files(&self) -> impl Iterator<Item = FileId> {
        let of_servers = self.header.servers.iter().flat_map(|(&writer, server)| {
            server.unpublished_files.iter().map(move |&number| FileId { writer, number })
        });
        of_servers.chain(self.files_being_loaded())
    }

    /// The table or snapshot that data requests reach by this name.
    pub fn served(&self, name: &str) -> Result<&Arc<TableEntry>> {
        let snapshot = name.rsplit_once('@').filter(|(_, snapshot)| !snapshot.contains('/'));
        let table: TableName = snapshot.map_or(name, |(table, _)| table).parse()?;
        let mut namesakes =
            self.tables.values().filter(|entry| entry.table.name.id() == table.id());
        let entry =
            namesakes.find(|entry| entry.table.served_name().is_some_and(|served| served == name));
        entry.ok_or_else(|| Error::not_found(format!("table {name:.1200} not found")))
    }

    pub fn live_servers(&self) -> impl Iterator<Item = (Incarnation, &Server)> {
        self.header.servers.iter().filter(|(_, server)| !server.revoked).map(|(id, s)| (*id, s))
    }

    /// The servers that can take on a tablet.
    pub fn hosts(&self) -> impl Iterator<Item = (Incarnation, &Server)> {
        self.live_servers().filter(|(_, server)| !server.drained)
    }

    pub fn live_server(&self, id: Incarnation) -> Option<&Server> {
        self.header.servers.get(&id).filter(|server| !server.revoked)
    }

    /// Whether it has this very entry, and so the table is the same in both versions.
    pub fn shares_table(&self, entry: &Arc<TableEntry>) -> bool {
        self.tables.get(&entry.table.id).is_some_and(|own| Arc::ptr_eq(own, entry))
    }

    pub fn live_server_mut(&mut self, id: Incarnation) -> Result<&mut Server> {
        let server = self.header.servers.get_mut(&id).filter(|server| !server.revoked);
        server.ok_or_else(|| Error::fenced(format!("server incarnation {id} has been replaced")))
    }

    pub fn table_mut(&mut self, id: TableId) -> Option<&mut TableEntry> {
        self.tables.get_mut(&id).map(Arc::make_mut)
    }
}
