//! `google.bigtable.admin.v2.BigtableTableAdmin`. The longer methods are in `tables` and `backups`.

use ostraca_model::access::Level::{Admin, Write};
use ostraca_model::access::{CLUSTER, Caller};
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

unary_service!(BigtableTableAdmin, caller {
    async fn create_table(&self, request: CreateTableRequest) -> Table,
    needs caller.require(Admin, &format!("{}/tables/{}", request.parent, request.table_id)) => {
        Ok(schema_view(&self.change_one(parse_creation(request)?).await?.table))
    }

    async fn get_table(&self, request: GetTableRequest) -> Table,
    needs caller.known_families(&request.name) => {
        let (view, is_snapshot) = (parse_view(request.view, View::SchemaView)?, id_of(&request.name).contains('@'));
        let table = match is_snapshot {
            true => self.locator.entry(&request.name).await?.1.table.clone(),
            false => self.find_table(&request.name).await?,
        };
        as_known_to(&caller, Table { name: request.name, ..self.viewer(table.name.instance(), view).await?(&table) })
    }

    async fn list_tables(&self, request: ListTablesRequest) -> ListTablesResponse,
    needs caller.require_any_within(&request.parent) => {
        TableName::check_instance(&request.parent)?;
        let show = self.viewer(&request.parent, parse_view(request.view, View::NameOnly)?).await?;
        let found = self.find(TableQuery::TablesUnder(format!("{}/tables/", request.parent))).await?;
        let tables = found.iter().filter_map(|found| as_known_to(&caller, show(&found.table)).ok()).collect();
        let (tables, next_page_token) = page(tables, |table: &Table| &table.name, request.page_size, &request.page_token)?;
        Ok(ListTablesResponse { tables, next_page_token })
    }

    async fn update_table(&self, request: UpdateTableRequest) -> Operation,
    needs caller.require(Admin, request.table.as_ref().map_or(CLUSTER, |own| &own.name)) => {
        let start_time = self.now();
        let table = schema_view(&self.change_one(parse_update(request)?).await?.table);
        let metadata = UpdateTableMetadata { name: table.name.clone(), start_time, end_time: self.now() };
        Ok(self.finished(&table.name, ("Table", &table), ("UpdateTableMetadata", &metadata)))
    }

    async fn delete_table(&self, request: DeleteTableRequest) -> (),
    needs caller.require(Admin, &request.name) => {
        self.change(CatalogChange::DeleteTable { name: request.name.parse()? }).await.map(drop)
    }

    async fn undelete_table(&self, request: UndeleteTableRequest) -> Operation,
    needs caller.require(Admin, &request.name) => {
        let (start_time, change) = (self.now(), CatalogChange::UndeleteTable { name: request.name.parse()? });
        let table = schema_view(&self.change_one(change).await?.table);
        let metadata = UndeleteTableMetadata { name: request.name, start_time, end_time: self.now() };
        Ok(self.finished(&table.name, ("Table", &table), ("UndeleteTableMetadata", &metadata)))
    }

    async fn modify_column_families(&self, request: ModifyColumnFamiliesRequest) -> Table,
    needs known_and_administered(&caller, &request) => {
        required("modifications", request.modifications.first())?;
        let parse = |(index, one)| parse_modification(one).map_err(|e| e.within(format!("modifications[{index}]")));
        let changes = request.modifications.into_iter().enumerate().map(parse).collect::<Result<_, _>>()?;
        let change = CatalogChange::ChangeSchema { name: request.name.parse()?, changes };
        as_known_to(&caller, schema_view(&self.change_one(change).await?.table))
    }

    async fn drop_row_range(&self, request: DropRowRangeRequest) -> (),
    needs caller.families(Write, &request.name) => {
        if !caller.has(Write, &request.name) {
            self.require_every_family(&caller, &request.name).await?;
        }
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

    async fn generate_consistency_token(&self, request: GenerateConsistencyTokenRequest) -> GenerateConsistencyTokenResponse,
    needs caller.known_families(&request.name) => {
        let consistency_token = consistency_token(&self.find_table(&request.name).await?);
        Ok(GenerateConsistencyTokenResponse { consistency_token })
    }

    async fn check_consistency(&self, request: CheckConsistencyRequest) -> CheckConsistencyResponse,
    needs caller.known_families(&request.name) => {
        if request.consistency_token != consistency_token(&self.find_table(&request.name).await?) {
            return Err(Error::invalid("consistency_token was not generated for this table"));
        }
        Ok(CheckConsistencyResponse { consistent: true })
    }

    async fn create_backup(&self, request: CreateBackupRequest) -> Operation,
    needs caller.require(Admin, &request.parent) => {
        self.back_up(request).await
    }

    async fn copy_backup(&self, request: CopyBackupRequest) -> Operation,
    needs caller.require(Admin, &request.parent).and(caller.require(Admin, &request.source_backup)) => {
        self.copy(request).await
    }

    async fn get_backup(&self, request: GetBackupRequest) -> Backup,
    needs caller.require(Admin, &request.name) => {
        self.backup(&request.name.parse()?).await
    }

    async fn list_backups(&self, request: ListBackupsRequest) -> ListBackupsResponse,
    needs caller.require(Admin, &request.parent) => {
        self.backups(request).await
    }

    async fn update_backup(&self, request: UpdateBackupRequest) -> Backup,
    needs caller.require(Admin, request.backup.as_ref().map_or(CLUSTER, |own| &own.name)) => {
        self.set_backup_expiry(request).await
    }

    async fn delete_backup(&self, request: DeleteBackupRequest) -> (),
    needs caller.require(Admin, &request.name) => {
        let name: BackupName = request.name.parse()?;
        self.backup(&name).await?;
        self.change(CatalogChange::DeleteSnapshot { name: name.snapshot }).await.map(drop)
    }

    async fn restore_table(&self, request: RestoreTableRequest) -> Operation,
    needs caller.require(Admin, &request.parent).and(caller.require(Admin, source_backup(&request))) => {
        self.restore(request).await
    }
});
