//! What Ostraca stores and how it is queried: keys, cells, mutations, filters, version
//! rules, schemas and limits. Pure: no I/O and no protobuf.

pub mod access;
mod catalog;
mod cell;
pub mod codec;
mod error;
mod file;
pub mod filter;
mod group;
mod ids;
mod key;
pub mod limits;
mod member;
mod mutation;
mod rows;
mod schema;
mod snapshot;
pub mod text;
mod version_rule;

pub use catalog::{CatalogChange, RecordChange, Role, Table, TableName, TableOptions, check_id};
pub use cell::{Cell, OwnedCell, Row, RowSink, ScanStats};
pub use error::{Error, ErrorKind, Result};
pub use file::{FamilyStats, FileInfo};
pub use group::{Compression, Group, GroupSettings};
pub use ids::{
    Commit, Epoch, FamilyId, FileId, Incarnation, SeqNo, Slot, TableId, TabletId, slot_name,
};
pub use key::{Entry, Key, KeyBuf, Kind, compare, same};
pub use member::{Member, Peer, Roles, SessionId};
pub use mutation::{
    Idempotency, Modification, ModifyRule, Mutation, RowMutation, TimeRange, Timestamp,
};
pub use rows::{RowRange, RowSet};
pub use schema::{Aggregator, Family, FamilySettings, Granularity, Schema, SchemaChange};
pub use snapshot::{Snapshot, SnapshotName};
pub use version_rule::VersionRule;
