//! What the master, tablet servers and gateways say to each other. It is not a public interface.

use bytes::Bytes;
use ostraca_model::codec::put_cbor;
use ostraca_model::{
    Error, ErrorKind, FileId, Result, RowRange, SnapshotName, Table, TableId, TableName,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tonic::transport::Channel;

pub use crate::v1::{ClusterStatus, CollectGarbageResponse as Collected, ServerStatus};
pub use ostraca_model::{CatalogChange, Incarnation};

include!(concat!(env!("OUT_DIR"), "/ostraca.control.Master.rs"));
include!(concat!(env!("OUT_DIR"), "/ostraca.control.TabletServer.rs"));

pub type MasterClient = master_client::MasterClient<Channel>;
pub type TabletServerClient = tablet_server_client::TabletServerClient<Channel>;

pub type Empty = ();
pub type Address = String;
pub type Prefix = String;
pub type Records = Vec<(String, Bytes)>;
pub type Tables = Vec<TableSummary>;
pub type FileIds = Vec<FileId>;
pub type CommandByName = (TableName, TableCommand);
pub type CommandById = (TableId, TableCommand);
pub type CommitRequest = (Incarnation, Opaque);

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
        ciborium::from_reader(&self.0[..])
            .map_err(|error| Error::new(ErrorKind::InvalidArgument, error.to_string()))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TableCommand {
    Flush,
    Compact { major: bool },
    DropRows(RowRange),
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
