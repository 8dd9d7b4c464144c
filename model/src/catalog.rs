//! Tables by name, and the changes that administrators make to the set of them.

use std::fmt;
use std::str::FromStr;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Error, Result, Schema, SchemaChange, Snapshot, SnapshotName, TableId, limits};

/// `projects/PROJECT/instances/INSTANCE/tables/ID`. Each instance is a namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TableName(String);

impl TableName {
    pub fn new(instance: &str, id: &str) -> Result<Self> {
        Self::check_instance(instance)?;
        check_id("table_id", id, limits::TABLE_ID_CHARS)?;
        Ok(Self(format!("{instance}/tables/{id}")))
    }

    /// Any project and instance will do, as programs written for the emulator expect.
    pub fn check_instance(instance: &str) -> Result<()> {
        limits::check_bytes("instance name", instance.len(), 1024)?;
        match instance.split('/').collect::<Vec<_>>()[..] {
            ["projects", project, "instances", id] if !project.is_empty() && !id.is_empty() => {
                Ok(())
            }
            _ => Err(Error::invalid(format!(
                "{instance:?} is not of the form projects/PROJECT/instances/INSTANCE"
            ))),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn instance(&self) -> &str {
        self.0.rsplit_once("/tables/").unwrap_or_default().0
    }

    pub fn id(&self) -> &str {
        self.0.rsplit_once("/tables/").unwrap_or_default().1
    }

    pub fn not_found(&self) -> Error {
        Error::not_found(format!("table {self} not found"))
    }
}

impl FromStr for TableName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let (instance, id) = name.rsplit_once("/tables/").ok_or_else(|| {
            Error::invalid(format!(
                "table name \"{name:.200}\" is not of the form \
                 projects/PROJECT/instances/INSTANCE/tables/TABLE"
            ))
        })?;
        Self::new(instance, id)
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

/// Checks the id of a table, family or other named resource.
pub fn check_id(field: &str, id: &str, max_chars: usize) -> Result<()> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    if (1..=max_chars).contains(&id.len()) && id.bytes().all(legal) && !id.starts_with(['-', '.']) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{field} \"{id:.80}\" must be 1 to {max_chars} characters that match \
         [_a-zA-Z0-9][-_.a-zA-Z0-9]*"
    )))
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Table {
    pub id: TableId,
    pub name: TableName,
    pub schema: Schema,
    pub options: TableOptions,
    pub role: Role,
}

/// Snapshots and deleted tables are tables too: they own tablets, and so keep files alive.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Live,
    /// It can be undeleted until then.
    Deleted {
        until_micros: i64,
    },
    /// Read-only. The table's name is that of the table it was taken from.
    Snapshot(Snapshot),
}

impl Table {
    /// When version rules are applied. A snapshot stays as it was taken.
    pub fn read_time(&self, now_micros: i64) -> i64 {
        self.snapshot().map_or(now_micros, |snapshot| snapshot.started_micros)
    }

    pub fn is_live(&self) -> bool {
        self.role == Role::Live
    }

    pub fn snapshot(&self) -> Option<&Snapshot> {
        match &self.role {
            Role::Snapshot(snapshot) => Some(snapshot),
            _ => None,
        }
    }

    /// The name that data requests reach it by. A snapshot's ends in `TABLE@SNAPSHOT`.
    pub fn served_name(&self) -> Option<String> {
        match &self.role {
            Role::Live => Some(self.name.to_string()),
            Role::Deleted { .. } => None,
            Role::Snapshot(Snapshot { name, .. }) => {
                Some(format!("{}/tables/{}@{}", name.instance, self.name.id(), name.id))
            }
        }
    }

    pub fn expires_micros(&self) -> Option<i64> {
        match &self.role {
            Role::Live => None,
            Role::Deleted { until_micros } => Some(*until_micros),
            Role::Snapshot(snapshot) => snapshot.expires_micros,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableOptions {
    pub deletion_protection: bool,
    /// Describes row keys to clients. Kept as it was sent, and never interpreted.
    pub row_key_schema: Option<Bytes>,
    /// The snapshot that the table began as, and the table that it was taken from.
    pub restored_from: Option<(Snapshot, TableName)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CatalogChange {
    CreateTable {
        name: TableName,
        schema: Schema,
        options: TableOptions,
        splits: Vec<Bytes>,
    },
    ChangeSchema {
        name: TableName,
        changes: Vec<SchemaChange>,
    },
    /// Sets the options that are `Some`.
    SetOptions {
        name: TableName,
        deletion_protection: Option<bool>,
        row_key_schema: Option<Option<Bytes>>,
    },
    DeleteTable {
        name: TableName,
    },
    /// Brings back the table of this name that was deleted last.
    UndeleteTable {
        name: TableName,
    },
    /// Removes the live table of this name, or the deleted ones, for good.
    PurgeTable {
        name: TableName,
    },
    CreateSnapshot {
        table: TableName,
        snapshot: Snapshot,
    },
    CopySnapshot {
        source: SnapshotName,
        copy: Snapshot,
    },
    SetSnapshotExpiry {
        name: SnapshotName,
        expires_micros: Option<i64>,
    },
    DeleteSnapshot {
        name: SnapshotName,
    },
    /// Makes a new table.
    Restore {
        snapshot: SnapshotName,
        name: TableName,
        keep_version_rules: bool,
    },
    /// Replaces the rows and the schema of the table that the snapshot was taken from.
    RollBack {
        snapshot: SnapshotName,
        name: TableName,
    },
    /// Deletes the instance's tables and records.
    DeleteInstance {
        name: String,
    },
    ChangeRecords(Vec<RecordChange>),
}

/// Records are named descriptions (of instances, clusters, app profiles) that the catalog
/// keeps for the API without reading them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RecordChange {
    Create(String, Bytes),
    Put(String, Bytes),
    Delete(String),
}
