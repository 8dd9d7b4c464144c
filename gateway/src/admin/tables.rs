//! Tables as the admin API describes them.

use std::collections::BTreeMap;

use ostraca_model::{
    self as model, CatalogChange, Error, Result, Role, Schema, SchemaChange, TableName,
    TableOptions,
};
use ostraca_proto::admin::table::cluster_state::ReplicationState;
use ostraca_proto::admin::table::{ClusterState, View};
use ostraca_proto::admin::*;
use prost::Message;

use super::backups::backup_info;
use crate::Gateway;
use crate::fields::{mask_paths, required, top_field, unknown_path};

pub fn parse_creation(request: CreateTableRequest) -> Result<CatalogChange> {
    let name = TableName::new(&request.parent, &request.table_id)?;
    let table = request.table.unwrap_or_default();
    refuse_unsupported(&table, |_| true)?;
    let create = |(id, family): (String, ColumnFamily)| {
        let settings =
            parse_family(family).map_err(|e| e.within(format!("column_families[\"{id:.80}\"]")))?;
        Ok(SchemaChange::CreateFamily(id, settings))
    };
    let families = table.column_families.into_iter().map(create).collect::<Result<Vec<_>>>()?;
    Ok(CatalogChange::CreateTable {
        name,
        schema: Schema::new(parse_granularity(table.granularity)?).changed(&families)?,
        options: TableOptions {
            deletion_protection: table.deletion_protection,
            row_key_schema: table.row_key_schema.map(|schema| schema.encode_to_vec().into()),
            restored_from: None,
        },
        splits: request.initial_splits.into_iter().map(|split| split.key).collect(),
    })
}

pub fn parse_update(request: UpdateTableRequest) -> Result<CatalogChange> {
    let (table, paths) = (required("table", request.table)?, mask_paths(request.update_mask)?);
    refuse_unsupported(&table, |field| paths.iter().any(|path| path.starts_with(field)))?;
    let (mut deletion_protection, mut row_key_schema) = (None, None);
    for path in &paths {
        match top_field(path) {
            "deletion_protection" => deletion_protection = Some(table.deletion_protection),
            "row_key_schema" => {
                row_key_schema =
                    Some(table.row_key_schema.as_ref().map(|schema| schema.encode_to_vec().into()));
            }
            // Turning these off changes nothing, since they cannot be turned on.
            "change_stream_config" | "automated_backup_policy" | "tiered_storage_config" => {}
            "column_families" => {
                return Err(Error::unimplemented("use ModifyColumnFamilies for column_families"));
            }
            _ => return Err(unknown_path(path)),
        }
    }
    Ok(CatalogChange::SetOptions { name: table.name.parse()?, deletion_protection, row_key_schema })
}

/// Accepting one of these and doing nothing would promise, say, backups that are never made.
fn refuse_unsupported(table: &Table, applies: impl Fn(&str) -> bool) -> Result<()> {
    let features = [
        ("change_stream_config", table.change_stream_config.is_some()),
        ("automated_backup_policy", table.automated_backup_config.is_some()),
        ("tiered_storage_config", table.tiered_storage_config.is_some()),
    ];
    match features.into_iter().find(|&(field, is_set)| is_set && applies(field)) {
        Some((field, _)) => Err(Error::unimplemented(format!("{field} is not supported"))),
        None => Ok(()),
    }
}

pub fn parse_view(view: i32, default: View) -> Result<View> {
    match View::try_from(view) {
        Ok(View::Unspecified) => Ok(default),
        view => view.map_err(|unknown| Error::invalid(format!("view: {unknown}"))),
    }
}

pub fn schema_view(table: &model::Table) -> Table {
    let families = table.schema.families().iter();
    let restore_info = |(snapshot, source): &(model::Snapshot, TableName)| {
        let source = model::Table {
            name: source.clone(),
            role: Role::Snapshot(snapshot.clone()),
            ..table.clone()
        };
        RestoreInfo {
            source_type: RestoreSourceType::Backup.into(),
            source_info: Some(restore_info::SourceInfo::BackupInfo(backup_info(&source))),
        }
    };
    Table {
        name: table.name.to_string(),
        column_families: families
            .map(|family| (family.name.clone(), encode_family(&family.settings)))
            .collect(),
        granularity: encode_granularity(table.schema.granularity),
        deletion_protection: table.options.deletion_protection,
        row_key_schema: table
            .options
            .row_key_schema
            .clone()
            .and_then(|schema| Message::decode(schema).ok()),
        restore_info: table.options.restored_from.as_ref().map(restore_info),
        ..Table::default()
    }
}

impl Gateway {
    /// Returns a function that shows tables of `instance` in this view.
    pub(crate) async fn viewer(
        &self,
        instance: &str,
        view: View,
    ) -> Result<impl Fn(&model::Table) -> Table + use<>> {
        let mut cluster_states = BTreeMap::new();
        if !matches!(view, View::NameOnly | View::SchemaView) {
            let ready = ClusterState {
                replication_state: ReplicationState::Ready.into(),
                encryption_info: Vec::new(),
            };
            for cluster in self.clusters(instance).await? {
                cluster_states.insert(id_of(&cluster.name).to_owned(), ready.clone());
            }
        }
        Ok(move |table: &model::Table| {
            let base = match view {
                View::SchemaView | View::Full => schema_view(table),
                _ => Table { name: table.name.to_string(), ..Table::default() },
            };
            Table { cluster_states: cluster_states.clone(), ..base }
        })
    }
}
