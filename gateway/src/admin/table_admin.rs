//! `google.bigtable.admin.v2.BigtableTableAdmin`. The longer methods are in `tables` and `backups`.

use ostraca_model::access::Level::{Admin, Write};
use ostraca_model::access::{CLUSTER, Caller};
use ostraca_model::{CatalogChange, Error, RowRange, TableName, limits};
use ostraca_proto::admin::bigtable_table_admin_server::BigtableTableAdmin;
use ostraca_proto::admin::drop_row_range_request::Target;
use ostraca_proto::admin::table::View;
use ostraca_proto::admin::*;
use ostraca_proto::control::{TableCommand, TableQuery};

use super::backups::BackupName;
use super::paging::page;
use super::tables::{parse_creation, parse_update, parse_view, schema_view};
use super::unary_service;
use crate::Gateway;
use crate::fields::required;

/// With one cluster, every acknowledged write is already everywhere.
fn consistency_token(table: &ostraca_model::Table) -> String {
    format!("table-{}", table.id)
}

fn known_and_administered(
    caller: &Caller,
    request: &ModifyColumnFamiliesRequest,
) -> ostraca_model::Result<()> {
    caller.families(Admin, &request.name)?;
    request
        .modifications
        .iter()
        .try_for_each(|change| caller.require_family(Admin, &request.name, &change.id))
}

fn source_backup(request: &RestoreTableRequest) -> &str {
    request.source.as_ref().map_or(CLUSTER, |restore_table_request::Source::Backup(name)| name)
}

/// The table without the families that the caller may not know of, unless that is all of them.
fn as_known_to(caller: &Caller, mut table: Table) -> ostraca_model::Result<Table> {
    let known = caller.known_families(&table.name)?;
    table.column_families.retain(|family, _| known.contains(family));
    Ok(table)
}

unary_service!(
    #[tonic::async_trait]
    impl BigtableTableAdmin for Gateway {
        #[needs(caller.require(Admin, &format!("{}/tables/{}", request.parent, request.table_id)))]
        async fn create_table(&self, caller: Caller, request: CreateTableRequest) -> Result<Table> {
            Ok(schema_view(&self.change_one(parse_creation(request)?).await?.table))
        }

        #[needs(caller.known_families(&request.name))]
        async fn get_table(&self, caller: Caller, request: GetTableRequest) -> Result<Table> {
            let (view, is_snapshot) =
                (parse_view(request.view, View::SchemaView)?, id_of(&request.name).contains('@'));
            let table = match is_snapshot {
                true => self.locator.entry(&request.name).await?.1.table.clone(),
                false => self.find_table(&request.name).await?,
            };
            as_known_to(
                &caller,
                Table {
                    name: request.name,
                    ..self.viewer(table.name.instance(), view).await?(&table)
                },
            )
        }

        #[needs(caller.require_any_within(&request.parent))]
        async fn list_tables(
            &self,
            caller: Caller,
            request: ListTablesRequest,
        ) -> Result<ListTablesResponse> {
            TableName::check_instance(&request.parent)?;
            let show =
                self.viewer(&request.parent, parse_view(request.view, View::NameOnly)?).await?;
            let found =
                self.find(TableQuery::TablesUnder(format!("{}/tables/", request.parent))).await?;
            let tables = found
                .iter()
                .filter_map(|found| as_known_to(&caller, show(&found.table)).ok())
                .collect();
            let (tables, next_page_token) =
                page(tables, |table: &Table| &table.name, request.page_size, &request.page_token)?;
            Ok(ListTablesResponse { tables, next_page_token })
        }

        #[needs(caller.require(Admin, request.table.as_ref().map_or(CLUSTER, |own| &own.name)))]
        async fn update_table(
            &self,
            caller: Caller,
            request: UpdateTableRequest,
        ) -> Result<Operation> {
            let start_time = self.now();
            let table = schema_view(&self.change_one(parse_update(request)?).await?.table);
            let metadata =
                UpdateTableMetadata { name: table.name.clone(), start_time, end_time: self.now() };
            Ok(self.finished(&table.name, ("Table", &table), ("UpdateTableMetadata", &metadata)))
        }

        #[needs(caller.require(Admin, &request.name))]
        async fn delete_table(&self, caller: Caller, request: DeleteTableRequest) -> Result<()> {
            self.change(CatalogChange::DeleteTable { name: request.name.parse()? }).await.map(drop)
        }

        #[needs(caller.require(Admin, &request.name))]
        async fn undelete_table(
            &self,
            caller: Caller,
            request: UndeleteTableRequest,
        ) -> Result<Operation> {
            let (start_time, change) =
                (self.now(), CatalogChange::UndeleteTable { name: request.name.parse()? });
            let table = schema_view(&self.change_one(change).await?.table);
            let metadata =
                UndeleteTableMetadata { name: request.name, start_time, end_time: self.now() };
            Ok(self.finished(&table.name, ("Table", &table), ("UndeleteTableMetadata", &metadata)))
        }

        #[needs(known_and_administered(&caller, &request))]
        async fn modify_column_families(
            &self,
            caller: Caller,
            request: ModifyColumnFamiliesRequest,
        ) -> Result<Table> {
            required("modifications", request.modifications.first())?;
            let parse = |(index, one)| {
                parse_modification(one).map_err(|e| e.within(format!("modifications[{index}]")))
            };
            let changes = request
                .modifications
                .into_iter()
                .enumerate()
                .map(parse)
                .collect::<Result<_, _>>()?;
            let change = CatalogChange::ChangeSchema { name: request.name.parse()?, changes };
            as_known_to(&caller, schema_view(&self.change_one(change).await?.table))
        }

        #[needs(caller.families(Write, &request.name))]
        async fn drop_row_range(&self, caller: Caller, request: DropRowRangeRequest) -> Result<()> {
            if !caller.has(Write, &request.name) {
                self.require_every_family(&caller, &request.name).await?;
            }
            let range =
                match required("row_key_prefix or delete_all_data_from_table", request.target)? {
                    Target::RowKeyPrefix(prefix) => {
                        limits::check_row_key("row_key_prefix", &prefix)?;
                        RowRange::prefix(prefix)
                    }
                    Target::DeleteAllDataFromTable(true) => RowRange::default(),
                    Target::DeleteAllDataFromTable(false) => {
                        return self.find_table(&request.name).await.map(drop);
                    }
                };
            self.run(&request.name, TableCommand::DropRows { range, nonce: self.runtime.random() })
                .await
        }

        #[needs(caller.known_families(&request.name))]
        async fn generate_consistency_token(
            &self,
            caller: Caller,
            request: GenerateConsistencyTokenRequest,
        ) -> Result<GenerateConsistencyTokenResponse> {
            let consistency_token = consistency_token(&self.find_table(&request.name).await?);
            Ok(GenerateConsistencyTokenResponse { consistency_token })
        }

        #[needs(caller.known_families(&request.name))]
        async fn check_consistency(
            &self,
            caller: Caller,
            request: CheckConsistencyRequest,
        ) -> Result<CheckConsistencyResponse> {
            if request.consistency_token
                != consistency_token(&self.find_table(&request.name).await?)
            {
                return Err(Error::invalid("consistency_token was not generated for this table"));
            }
            Ok(CheckConsistencyResponse { consistent: true })
        }

        #[needs(caller.require(Admin, &request.parent))]
        async fn create_backup(
            &self,
            caller: Caller,
            request: CreateBackupRequest,
        ) -> Result<Operation> {
            self.back_up(request).await
        }

        #[needs(caller.require(Admin, &request.parent).and(caller.require(Admin, &request.source_backup)))]
        async fn copy_backup(
            &self,
            caller: Caller,
            request: CopyBackupRequest,
        ) -> Result<Operation> {
            self.copy(request).await
        }

        #[needs(caller.require(Admin, &request.name))]
        async fn get_backup(&self, caller: Caller, request: GetBackupRequest) -> Result<Backup> {
            self.backup(&request.name.parse()?).await
        }

        #[needs(caller.require(Admin, &request.parent))]
        async fn list_backups(
            &self,
            caller: Caller,
            request: ListBackupsRequest,
        ) -> Result<ListBackupsResponse> {
            self.backups(request).await
        }

        #[needs(caller.require(Admin, request.backup.as_ref().map_or(CLUSTER, |own| &own.name)))]
        async fn update_backup(
            &self,
            caller: Caller,
            request: UpdateBackupRequest,
        ) -> Result<Backup> {
            self.set_backup_expiry(request).await
        }

        #[needs(caller.require(Admin, &request.name))]
        async fn delete_backup(&self, caller: Caller, request: DeleteBackupRequest) -> Result<()> {
            let name: BackupName = request.name.parse()?;
            self.backup(&name).await?;
            self.change(CatalogChange::DeleteSnapshot { name: name.snapshot }).await.map(drop)
        }

        #[needs(caller.require(Admin, &request.parent).and(caller.require(Admin, source_backup(&request))))]
        async fn restore_table(
            &self,
            caller: Caller,
            request: RestoreTableRequest,
        ) -> Result<Operation> {
            self.restore(request).await
        }
    }
);
