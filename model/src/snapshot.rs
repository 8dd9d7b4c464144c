//! A table's files and schema, pinned at one moment. Cloud Bigtable's backups are these.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Error, Result, TableName, check_id, limits};

/// Unique within an instance, because a snapshot outlives its table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotName {
    pub instance: String,
    pub id: String,
}

impl SnapshotName {
    pub fn new(instance: &str, id: &str) -> Result<Self> {
        TableName::check_instance(instance)?;
        check_id("snapshot or backup id", id, limits::TABLE_ID_CHARS)?;
        Ok(Self { instance: instance.to_owned(), id: id.to_owned() })
    }

    pub fn not_found(&self) -> Error {
        Error::not_found(format!("{self} not found"))
    }
}

impl fmt::Display for SnapshotName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "snapshot {} of {}", self.id, self.instance)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    pub name: SnapshotName,
    /// It has every write acknowledged before this. Reads apply version rules as of this time.
    pub started_micros: i64,
    /// It has no write made after this.
    pub finished_micros: i64,
    pub expires_micros: Option<i64>,
    /// The cluster in its name as a backup, if it was made as one.
    pub cluster: Option<String>,
    /// The backup that it is a copy of.
    pub copied_from: Option<String>,
    /// If it was made for a scan: how long it outlives its making, and each use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scan_life_micros: Option<i64>,
}

impl Snapshot {
    pub fn is_for_scan(&self) -> bool {
        self.scan_life_micros.is_some()
    }

    pub fn new(name: SnapshotName, now_micros: i64, expires_micros: Option<i64>) -> Self {
        Self {
            name,
            started_micros: now_micros,
            finished_micros: now_micros,
            expires_micros,
            cluster: None,
            copied_from: None,
            scan_life_micros: None,
        }
    }
}
