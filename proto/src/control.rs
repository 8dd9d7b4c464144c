//! What the master, tablet servers and gateways say to each other. It is not a public interface.

use std::collections::BTreeMap;

use bytes::Bytes;
use ostraca_model::codec::put_cbor;
use ostraca_model::{
    Epoch, Error, FileId, Peer, Result, RowRange, SnapshotName, Table, TableId, TableName, TabletId,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::PeerChannel;
pub use crate::routes::Routes;
pub use crate::v1::{
    ClusterStatus, CollectGarbageResponse as Collected, DrainRequest, GetStatusRequest, Motion,
    ServerStatus,
};
pub use ostraca_model::{CatalogChange, Incarnation};

include!(concat!(env!("OUT_DIR"), "/ostraca.control.Master.rs"));
include!(concat!(env!("OUT_DIR"), "/ostraca.control.TabletServer.rs"));
include!(concat!(env!("OUT_DIR"), "/ostraca.control.Node.rs"));

pub type MasterClient = master_client::MasterClient<PeerChannel>;
pub type TabletServerClient = tablet_server_client::TabletServerClient<PeerChannel>;

pub type Empty = ();
pub type Prefix = String;
pub type ServedName = String;
pub type Records = Vec<(String, Bytes)>;
pub type Tables = Vec<TableSummary>;
pub type FileIds = Vec<FileId>;
pub type Registration = Option<Incarnation>;
pub type CommandByName = (TableName, TableCommand);
pub type LayoutByName = (TableName, LayoutChange);
pub type LoadByName = (TableName, LoadStep);
pub type Number = u64;
pub type Tenures = Vec<(TabletId, Epoch)>;
pub type HoldOrder = Order<Hold>;
pub type CommandOrder = Order<TableCommand>;
pub type ReshapeOrder = Order<Reshape>;
/// For each tablet of an order: false if it was not there to be worked on, or was busy.
pub type Obeyed = Vec<bool>;
/// The same, for an order that is about its tablets together.
pub type Done = bool;
pub type Loads = Vec<TabletLoad>;
/// With the tablets that are in motion or, if `true`, being compacted.
pub type ServerReport = (ServerStatus, Vec<(TabletId, (Motion, bool))>);
pub type AllCallCounts = Vec<CallCounts>;
/// Oldest first. Times with no load have no column.
pub type Heat = Vec<HeatColumn>;

pub const HEAT_STEP_MICROS: i64 = 5_000_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HeatColumn {
    pub micros: i64,
    /// Sampled keys, each with the rows that it stands for.
    pub tables: BTreeMap<TableId, Vec<(Bytes, f64)>>,
}

/// Since the node started.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallCounts {
    pub method: String,
    pub count: u64,
    pub errors: u64,
    pub micros: u64,
    pub buckets: Vec<u64>,
}

/// A type of the manifest's, which this crate carries without knowing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Opaque(Bytes);

impl Opaque {
    pub fn of(value: &impl Serialize) -> Self {
        let mut bytes = Vec::new();
        put_cbor(&mut bytes, value);
        Self(bytes.into())
    }

    pub fn open<T: DeserializeOwned>(&self) -> Result<T> {
        ciborium::from_reader(&self.0[..]).map_err(|error| Error::invalid(error.to_string()))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JoinRequest {
    pub peer: Peer,
    /// The id of the store that the node keeps logs in, if that is not the main one.
    pub log_store: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommitRequest {
    pub server: Incarnation,
    /// The newest manifest that the server has heard of. A master that is behind it was replaced.
    pub known_version: u64,
    pub edit: Opaque,
}

/// The manifest's version, and the outcome.
pub type CommitAnswer = (u64, Opaque);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order<T> {
    pub table: TableId,
    pub tablets: Tenures,
    pub what: T,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TableCommand {
    Flush,
    Compact {
        major: bool,
    },
    Discard(FileId),
    /// A tablet obeys each `nonce` once, or a late copy would drop rows written after the call.
    DropRows {
        range: RowRange,
        nonce: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reshape {
    SplitAt(Bytes),
    SplitBySize,
    SplitByLoad,
    Merge,
    MoveTo(Incarnation),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LoadStep {
    Begin { owner: String },
    Reserve { load: Incarnation, files: u64 },
    Publish { load: Incarnation, delivery: Opaque },
    Abort { load: Incarnation },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Hold {
    pub round: u64,
    /// After this the owner calls the round off.
    pub limit: std::time::Duration,
}

/// What an operator asks for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LayoutChange {
    SplitAt(Bytes),
    MergeAt(Bytes),
    Move { row: Bytes, address: String },
}

/// A tablet that has been busy, or whose memtables have changed, since the last report.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TabletLoad {
    pub table: TableId,
    pub rows: u64,
    /// The starts of some of those rows' keys.
    pub samples: Vec<Bytes>,
    pub tablet: TabletId,
    pub rows_per_second: f64,
    pub memtable_bytes: u64,
}

/// The first two fail if there is no such thing. Results are sorted by name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TableQuery {
    Table(TableName),
    Snapshot(SnapshotName),
    /// Live tables whose names start with this.
    TablesUnder(Prefix),
    SnapshotsOf {
        instance: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableSummary {
    pub table: Table,
    pub stored_bytes: u64,
}
