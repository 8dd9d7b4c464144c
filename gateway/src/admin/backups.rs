//! Cloud Bigtable's backups, which here are snapshots under another name.

use std::str::FromStr;

use ostraca_model::{
    self as model, CatalogChange, Error, Result, Snapshot, SnapshotName, TableName,
};
use ostraca_proto::admin::*;
use ostraca_proto::control::{TableQuery, TableSummary};
use prost_types::Timestamp;

use super::backup_query;
use super::paging::page_by_position;
use super::records::{default_cluster_id, split_child};
use super::tables::schema_view;
use crate::Gateway;
use crate::fields::{mask_paths, required, unknown_path};

const HOUR_MICROS: i64 = 60 * 60 * 1_000_000;
const SHORTEST_HOURS: i64 = 6;
const LONGEST_DAYS: i64 = 90;
const LONGEST_COPY_DAYS: i64 = 30;

/// `INSTANCE/clusters/CLUSTER/backups/ID`.
pub struct BackupName {
    pub snapshot: SnapshotName,
    cluster: String,
}

impl BackupName {
    fn new(parent: &str, id: &str) -> Result<Self> {
        let (instance, cluster) = split_child(parent, "clusters")?;
        Ok(Self { snapshot: SnapshotName::new(instance, id)?, cluster: cluster.to_owned() })
    }
}

impl FromStr for BackupName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let malformed = || {
            Error::invalid(format!(
                "\"{name:.200}\" is not of the form INSTANCE/clusters/CLUSTER/backups/BACKUP"
            ))
        };
        name.rsplit_once("/backups/")
            .ok_or_else(malformed)
            .and_then(|(parent, id)| Self::new(parent, id))
    }
}

pub fn snapshot_of(table: &model::Table) -> &Snapshot {
    table.snapshot().expect("the master answers a question about snapshots with snapshots")
}

pub fn backup_info(table: &model::Table) -> BackupInfo {
    let Snapshot { name, cluster, .. } = snapshot_of(table);
    let cluster = cluster.clone().unwrap_or_else(|| default_cluster_id(&name.instance));
    BackupInfo {
        backup: format!("{}/clusters/{cluster}/backups/{}", name.instance, name.id),
        start_time: Some(timestamp(snapshot_of(table).started_micros)),
        end_time: Some(timestamp(snapshot_of(table).finished_micros)),
        source_table: table.name.to_string(),
        source_backup: snapshot_of(table).copied_from.clone().unwrap_or_default(),
    }
}

fn to_backup(found: &TableSummary) -> Backup {
    let BackupInfo { backup: name, start_time, end_time, source_table, source_backup } =
        backup_info(&found.table);
    Backup {
        name,
        source_table,
        source_backup,
        start_time,
        end_time,
        expire_time: snapshot_of(&found.table).expires_micros.map(timestamp),
        size_bytes: found.stored_bytes as i64,
        state: backup::State::Ready.into(),
        backup_type: backup::BackupType::Standard.into(),
        // Go's client requires the field. Its type is unspecified, since Ostraca does not encrypt.
        encryption_info: Some(EncryptionInfo::default()),
        ..Backup::default()
    }
}

/// A snapshot that was not made as a backup belongs to every cluster, or to none if it is a scan's.
fn is_in_cluster(found: &TableSummary, cluster: &str) -> bool {
    let snapshot = snapshot_of(&found.table);
    !snapshot.is_for_scan()
        && (cluster == "-" || snapshot.cluster.as_ref().is_none_or(|own| own == cluster))
}

fn check_expiry(
    expire_time: Option<Timestamp>,
    from_micros: i64,
    longest_days: i64,
) -> Result<i64> {
    // A client that asks for exactly the shortest life read its clock a moment ago.
    const SLACK_MICROS: i64 = HOUR_MICROS / 60;
    let expires = micros(required("expire_time", expire_time)?);
    let allowed = SHORTEST_HOURS * HOUR_MICROS - SLACK_MICROS
        ..=longest_days * 24 * HOUR_MICROS + SLACK_MICROS;
    if !allowed.contains(&expires.saturating_sub(from_micros)) {
        return Err(Error::invalid(format!(
            "expire_time must be from {SHORTEST_HOURS} hours to {longest_days} days after the \
             backup is made or, for a copy, from now"
        )));
    }
    Ok(expires)
}

impl Gateway {
    async fn find_backup(&self, name: &BackupName) -> Result<TableSummary> {
        let found = self.find_one(TableQuery::Snapshot(name.snapshot.clone())).await?;
        Some(found)
            .filter(|found| is_in_cluster(found, &name.cluster))
            .ok_or_else(|| name.snapshot.not_found())
    }

    pub(crate) async fn backup(&self, name: &BackupName) -> Result<Backup> {
        Ok(to_backup(&self.find_backup(name).await?))
    }

    fn new_backup(
        &self,
        name: BackupName,
        expire_time: Option<Timestamp>,
        longest_days: i64,
    ) -> Result<Snapshot> {
        let now = self.runtime.now_micros();
        let expires = check_expiry(expire_time, now, longest_days)?;
        Ok(Snapshot {
            cluster: Some(name.cluster),
            ..Snapshot::new(name.snapshot, now, Some(expires))
        })
    }

    pub(crate) async fn back_up(&self, request: CreateBackupRequest) -> Result<Operation> {
        let (name, wanted) = (
            BackupName::new(&request.parent, &request.backup_id)?,
            required("backup", request.backup)?,
        );
        let table: TableName = wanted.source_table.parse()?;
        if table.instance() != name.snapshot.instance {
            return Err(Error::invalid(
                "backup.source_table must be in the same instance as parent",
            ));
        }
        let snapshot = self.new_backup(name, wanted.expire_time, LONGEST_DAYS)?;
        let backup =
            to_backup(&self.change_one(CatalogChange::CreateSnapshot { table, snapshot }).await?);
        let Backup { name, source_table, start_time, end_time, .. } = backup.clone();
        let metadata = CreateBackupMetadata { name, source_table, start_time, end_time };
        Ok(self.finished(&backup.name, ("Backup", &backup), ("CreateBackupMetadata", &metadata)))
    }

    pub(crate) async fn copy(&self, request: CopyBackupRequest) -> Result<Operation> {
        let (name, source) =
            (BackupName::new(&request.parent, &request.backup_id)?, request.source_backup.parse()?);
        let original = self.find_backup(&source).await?.table;
        if snapshot_of(&original).copied_from.is_some() {
            return Err(Error::precondition(
                "source_backup is itself a copy, and cannot be copied",
            ));
        }
        let copy = self.new_backup(name, request.expire_time, LONGEST_COPY_DAYS)?;
        let copy = Snapshot { copied_from: Some(request.source_backup), ..copy };
        let backup = to_backup(
            &self.change_one(CatalogChange::CopySnapshot { source: source.snapshot, copy }).await?,
        );
        let metadata = CopyBackupMetadata {
            name: backup.name.clone(),
            source_backup_info: Some(backup_info(&original)),
            progress: self.complete(),
        };
        Ok(self.finished(&backup.name, ("Backup", &backup), ("CopyBackupMetadata", &metadata)))
    }

    pub(crate) async fn backups(&self, request: ListBackupsRequest) -> Result<ListBackupsResponse> {
        let (instance, cluster) = split_child(&request.parent, "clusters")?;
        let found = self.find(TableQuery::SnapshotsOf { instance: instance.to_owned() }).await?;
        let backups =
            found.iter().filter(|found| is_in_cluster(found, cluster)).map(to_backup).collect();
        let backups = backup_query::select(backups, &request.filter, &request.order_by)?;
        let (backups, next_page_token) =
            page_by_position(backups, request.page_size, &request.page_token)?;
        Ok(ListBackupsResponse { backups, next_page_token })
    }

    pub(crate) async fn set_backup_expiry(&self, request: UpdateBackupRequest) -> Result<Backup> {
        let wanted = required("backup", request.backup)?;
        if let Some(path) =
            mask_paths(request.update_mask)?.iter().find(|path| *path != "expire_time")
        {
            return Err(unknown_path(path));
        }
        let name: BackupName = wanted.name.parse()?;
        let current = snapshot_of(&self.find_backup(&name).await?.table).clone();
        // A copy keeps its source's times, so its life is measured from now, as when it was made.
        let (from_micros, days) = match current.copied_from {
            Some(_) => (self.runtime.now_micros(), LONGEST_COPY_DAYS),
            None => (current.started_micros, LONGEST_DAYS),
        };
        let expires_micros = Some(check_expiry(wanted.expire_time, from_micros, days)?);
        let change = CatalogChange::SetSnapshotExpiry { name: name.snapshot, expires_micros };
        Ok(to_backup(&self.change_one(change).await?))
    }

    pub(crate) async fn restore(&self, request: RestoreTableRequest) -> Result<Operation> {
        let name = TableName::new(&request.parent, &request.table_id)?;
        let restore_table_request::Source::Backup(source) = required("backup", request.source)?;
        let source: BackupName = source.parse()?;
        let info = backup_info(&self.find_backup(&source).await?.table);
        // Cloud Bigtable leaves the rules behind too, so that restored cells do not expire at once.
        let change =
            CatalogChange::Restore { snapshot: source.snapshot, name, keep_version_rules: false };
        let table = schema_view(&self.change_one(change).await?.table);
        let metadata = RestoreTableMetadata {
            name: table.name.clone(),
            source_type: RestoreSourceType::Backup.into(),
            optimize_table_operation_name: String::new(),
            progress: self.complete(),
            source_info: Some(restore_table_metadata::SourceInfo::BackupInfo(info)),
        };
        Ok(self.finished(&table.name, ("Table", &table), ("RestoreTableMetadata", &metadata)))
    }

    fn complete(&self) -> Option<OperationProgress> {
        Some(OperationProgress {
            progress_percent: 100,
            start_time: self.now(),
            end_time: self.now(),
        })
    }
}
