//! `google.bigtable.admin.v2.BigtableTableAdmin`. The longer methods are in `tables` and `backups`.

use ostraca_model::{CatalogChange, Error, RowRange, TableName, limits};
use ostraca_proto::admin::bigtable_table_admin_server::BigtableTableAdmin;
use ostraca_proto::admin::drop_row_range_request::Target;
use ostraca_proto::admin::table::View;
use ostraca_proto::admin::*;
use ostraca_proto::control::{TableCommand, TableQuery};

use crate::backups::BackupName;
use crate::paging::page;
use crate::tables::{parse_creation, parse_update, parse_view, schema_view};
use crate::{required, unary_service};

/// With one cluster, every acknowledged write is already everywhere.
fn consistency_token(table: &ostraca_model::Table) -> String {
    format!("table-{}", table.id)
}

unary_service!(BigtableTableAdmin {
    async fn create_table(&self, request: CreateTableRequest) -> Table {
        Ok(schema_view(&self.change_one(parse_creation(request)?).await?.table))
    }

    async fn get_table(&self, request: GetTableRequest) -> Table {
        let (view, table) = (parse_view(request.view, View::SchemaView)?, self.find_table(&request.name).await?);
        Ok(self.viewer(table.name.instance(), view).await?(&table))
    }

    async fn list_tables(&self, request: ListTablesRequest) -> ListTablesResponse {
        TableName::check_instance(&request.parent)?;
        let show = self.viewer(&request.parent, parse_view(request.view, View::NameOnly)?).await?;
        let found = self.find(TableQuery::TablesUnder(format!("{}/tables/", request.parent))).await?;
        let tables = found.iter().map(|found| show(&found.table)).collect();
        let (tables, next_page_token) = page(tables, |table: &Table| &table.name, request.page_size, &request.page_token)?;
        Ok(ListTablesResponse { tables, next_page_token })
    }

    async fn update_table(&self, request: UpdateTableRequest) -> Operation {
        let start_time = self.now();
        let table = schema_view(&self.change_one(parse_update(request)?).await?.table);
        let metadata = UpdateTableMetadata { name: table.name.clone(), start_time, end_time: self.now() };
        Ok(self.finished(&table.name, ("Table", &table), ("UpdateTableMetadata", &metadata)))
    }

    async fn delete_table(&self, request: DeleteTableRequest) -> () {
        self.change(CatalogChange::DeleteTable { name: request.name.parse()? }).await.map(drop)
    }

    async fn undelete_table(&self, request: UndeleteTableRequest) -> Operation {
        let (start_time, change) = (self.now(), CatalogChange::UndeleteTable { name: request.name.parse()? });
        let table = schema_view(&self.change_one(change).await?.table);
        let metadata = UndeleteTableMetadata { name: request.name, start_time, end_time: self.now() };
        Ok(self.finished(&table.name, ("Table", &table), ("UndeleteTableMetadata", &metadata)))
    }

    async fn modify_column_families(&self, request: ModifyColumnFamiliesRequest) -> Table {
        required("modifications", request.modifications.first())?;
        let parse = |(index, one)| parse_modification(one).map_err(|e| e.within(format!("modifications[{index}]")));
        let changes = request.modifications.into_iter().enumerate().map(parse).collect::<Result<_, _>>()?;
        let change = CatalogChange::ChangeSchema { name: request.name.parse()?, changes };
        Ok(schema_view(&self.change_one(change).await?.table))
    }

    async fn drop_row_range(&self, request: DropRowRangeRequest) -> () {
        let range = match required("row_key_prefix or delete_all_data_from_table", request.target)? {
            Target::RowKeyPrefix(prefix) => {
                limits::check_row_key("row_key_prefix", &prefix)?;
                RowRange::prefix(prefix)
            }
            Target::DeleteAllDataFromTable(true) => RowRange::default(),
            Target::DeleteAllDataFromTable(false) => return self.find_table(&request.name).await.map(drop),
        };
        self.run(&request.name, TableCommand::DropRows { range, nonce: self.runtime.random() }).await
    }

    async fn generate_consistency_token(&self, request: GenerateConsistencyTokenRequest) -> GenerateConsistencyTokenResponse {
        let consistency_token = consistency_token(&self.find_table(&request.name).await?);
        Ok(GenerateConsistencyTokenResponse { consistency_token })
    }

    async fn check_consistency(&self, request: CheckConsistencyRequest) -> CheckConsistencyResponse {
        if request.consistency_token != consistency_token(&self.find_table(&request.name).await?) {
            return Err(Error::invalid("consistency_token was not generated for this table"));
        }
        Ok(CheckConsistencyResponse { consistent: true })
    }

    async fn create_backup(&self, request: CreateBackupRequest) -> Operation {
        self.back_up(request).await
    }

    async fn copy_backup(&self, request: CopyBackupRequest) -> Operation {
        self.copy(request).await
    }

    async fn get_backup(&self, request: GetBackupRequest) -> Backup {
        self.backup(&request.name.parse()?).await
    }

    async fn list_backups(&self, request: ListBackupsRequest) -> ListBackupsResponse {
        self.backups(request).await
    }

    async fn update_backup(&self, request: UpdateBackupRequest) -> Backup {
        self.set_backup_expiry(request).await
    }

    async fn delete_backup(&self, request: DeleteBackupRequest) -> () {
        let name: BackupName = request.name.parse()?;
        self.backup(&name).await?;
        self.change(CatalogChange::DeleteSnapshot { name: name.snapshot }).await.map(drop)
    }

    async fn restore_table(&self, request: RestoreTableRequest) -> Operation {
        self.restore(request).await
    }
});
