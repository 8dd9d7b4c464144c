//! `ostraca.v1.Admin`: what Ostraca offers beyond Cloud Bigtable's API.

use ostraca_model::access::CLUSTER;
use ostraca_model::access::Level::{Admin, Monitor};
use ostraca_model::{
    self as model, CatalogChange, Error, Group, GroupSettings, Result, SchemaChange, SnapshotName,
    TableName,
};
use ostraca_proto::Repeat::Harmless;
use ostraca_proto::control::{LayoutChange, TableCommand, TableQuery, TableSummary};
use ostraca_proto::v1::*;

use crate::backups::snapshot_of;
use crate::{required, unary_service};

const CODECS: [(model::Compression, Compression); 3] = [
    (model::Compression::None, Compression::None),
    (model::Compression::Lz4, Compression::Lz4),
    (model::Compression::Zstd, Compression::Zstd),
];

fn encode_group(Group { name, settings, families }: Group<'_>) -> LocalityGroup {
    let compression = CODECS.iter().find(|(codec, _)| *codec == settings.compression);
    LocalityGroup {
        name: name.to_owned(),
        families: families.iter().map(|family| family.name.clone()).collect(),
        block_bytes: Some(settings.block_bytes),
        compression: compression.map_or(0, |(_, wire)| (*wire).into()),
        bloom: Some(settings.bloom),
        in_memory: Some(settings.in_memory),
    }
}

fn merge_settings(wanted: &LocalityGroup, current: GroupSettings) -> Result<GroupSettings> {
    let wire = Compression::try_from(wanted.compression)
        .map_err(|error| Error::invalid(format!("compression: {error}")))?;
    Ok(GroupSettings {
        block_bytes: wanted.block_bytes.unwrap_or(current.block_bytes),
        compression: CODECS
            .iter()
            .find(|codec| codec.1 == wire)
            .map_or(current.compression, |codec| codec.0),
        bloom: wanted.bloom.unwrap_or(current.bloom),
        in_memory: wanted.in_memory.unwrap_or(current.in_memory),
    })
}

fn encode_snapshot(TableSummary { table, stored_bytes }: TableSummary) -> Snapshot {
    let snapshot = snapshot_of(&table);
    Snapshot {
        id: snapshot.name.id.clone(),
        table: table.name.to_string(),
        taken_micros: snapshot.started_micros,
        expires_micros: snapshot.expires_micros,
        stored_bytes,
    }
}

fn names(table: &str, snapshot_id: &str) -> Result<(TableName, SnapshotName)> {
    let table: TableName = table.parse()?;
    SnapshotName::new(table.instance(), snapshot_id).map(|snapshot| (table, snapshot))
}

unary_service!(admin_server::Admin, caller {
    async fn get_status(&self, request: GetStatusRequest) -> ClusterStatus,
    needs caller.require(Monitor, CLUSTER) => {
        self.status(request).await
    }

    async fn create_token(&self, request: CreateTokenRequest) -> CreateTokenResponse,
    needs caller.require(Admin, CLUSTER) => {
        Ok(CreateTokenResponse { secret: self.tokens.registry()?.create(request).await? })
    }

    async fn list_tokens(&self, _: ListTokensRequest) -> ListTokensResponse,
    needs caller.require(Admin, CLUSTER) => {
        Ok(ListTokensResponse { tokens: self.tokens.registry()?.list().await? })
    }

    async fn revoke_token(&self, request: RevokeTokenRequest) -> Done,
    needs caller.require(Admin, CLUSTER) => {
        self.tokens.registry()?.revoke(&request.name).await?;

        Ok(Done {})
    }

    async fn discard_file(&self, request: DiscardFileRequest) -> Done,
    needs caller.require(Admin, &request.table) => {
        self.run(&request.table, TableCommand::Discard(request.file.parse()?)).await.map(|()| Done {})
    }

    async fn split(&self, request: KeyRequest) -> Done,
    needs caller.require(Admin, &request.table) => {
        self.change_layout(&request.table, LayoutChange::SplitAt(request.key.into())).await.map(|()| Done {})
    }

    async fn merge(&self, request: KeyRequest) -> Done,
    needs caller.require(Admin, &request.table) => {
        self.change_layout(&request.table, LayoutChange::MergeAt(request.key.into())).await.map(|()| Done {})
    }

    async fn r#move(&self, request: MoveRequest) -> Done,
    needs caller.require(Admin, CLUSTER) => {
        let change = LayoutChange::Move { row: request.key.into(), address: request.server };
        self.change_layout(&request.table, change).await.map(|()| Done {})
    }

    async fn drain(&self, request: DrainRequest) -> Done,
    needs caller.require(Admin, CLUSTER) => {
        self.ask_master(Harmless, request, async |mut master, request| master.drain(request).await).await.map(|()| Done {})
    }

    async fn flush(&self, request: TableRequest) -> Done,
    needs caller.require(Admin, &request.table) => {
        self.run(&request.table, TableCommand::Flush).await.map(|()| Done {})
    }

    async fn compact(&self, request: CompactRequest) -> Done,
    needs caller.require(Admin, &request.table) => {
        self.run(&request.table, TableCommand::Compact { major: request.major }).await.map(|()| Done {})
    }

    async fn collect_garbage(&self, _: CollectGarbageRequest) -> CollectGarbageResponse,
    needs caller.require(Admin, CLUSTER) => {
        self.ask_master(Harmless, (), async |mut master, ()| master.collect_garbage(()).await).await
    }

    async fn purge_table(&self, request: TableRequest) -> Done,
    needs caller.require(Admin, &request.table) => {
        self.change(CatalogChange::PurgeTable { name: request.table.parse()? }).await.map(|_| Done {})
    }

    async fn list_locality_groups(&self, request: TableRequest) -> ListLocalityGroupsResponse,
    needs caller.require(Admin, &request.table) => {
        let table = self.find_table(&request.table).await?;
        Ok(ListLocalityGroupsResponse { groups: table.schema.groups().into_iter().map(encode_group).collect() })
    }

    async fn set_locality_group(&self, request: SetLocalityGroupRequest) -> LocalityGroup,
    needs caller.require(Admin, &request.table) => {
        let (wanted, table) = (required("group", request.group)?, self.find_table(&request.table).await?);
        let settings = merge_settings(&wanted, table.schema.group_settings(&wanted.name))?;
        let change = SchemaChange::SetGroup { name: wanted.name.clone(), settings, families: wanted.families };
        let table = self.change_one(CatalogChange::ChangeSchema { name: table.name, changes: vec![change] }).await?.table;
        required("group", table.schema.groups().into_iter().find(|group| group.name == wanted.name).map(encode_group))
    }

    async fn drop_locality_group(&self, request: DropLocalityGroupRequest) -> Done,
    needs caller.require(Admin, &request.table) => {
        let changes = vec![SchemaChange::DropGroup(request.name)];
        self.change(CatalogChange::ChangeSchema { name: request.table.parse()?, changes }).await.map(|_| Done {})
    }

    async fn create_snapshot(&self, request: CreateSnapshotRequest) -> Snapshot,
    needs caller.require(Admin, &request.table) => {
        let (table, name) = names(&request.table, &request.id)?;
        let snapshot = model::Snapshot::new(name, self.runtime.now_micros(), request.expires_micros);
        self.change_one(CatalogChange::CreateSnapshot { table, snapshot }).await.map(encode_snapshot)
    }

    async fn list_snapshots(&self, request: ListSnapshotsRequest) -> ListSnapshotsResponse,
    needs caller.require(Admin, &request.instance) => {
        TableName::check_instance(&request.instance)?;
        let found = self.find(TableQuery::SnapshotsOf { instance: request.instance }).await?;
        Ok(ListSnapshotsResponse { snapshots: found.into_iter().map(encode_snapshot).collect() })
    }

    async fn set_snapshot_expiry(&self, request: SetSnapshotExpiryRequest) -> Snapshot,
    needs caller.require(Admin, &request.instance) => {
        let (name, expires_micros) = (SnapshotName::new(&request.instance, &request.id)?, request.expires_micros);
        self.change_one(CatalogChange::SetSnapshotExpiry { name, expires_micros }).await.map(encode_snapshot)
    }

    async fn delete_snapshot(&self, request: DeleteSnapshotRequest) -> Done,
    needs caller.require(Admin, &request.instance) => {
        let name = SnapshotName::new(&request.instance, &request.id)?;
        self.change(CatalogChange::DeleteSnapshot { name }).await.map(|_| Done {})
    }

    async fn restore_snapshot(&self, request: SnapshotRequest) -> Done,
    needs caller.require(Admin, request.table.rsplit_once("/tables/").unwrap_or_default().0) => {
        let (name, snapshot) = names(&request.table, &request.id)?;
        self.change(CatalogChange::Restore { snapshot, name, keep_version_rules: true }).await.map(|_| Done {})
    }

    async fn roll_back(&self, request: SnapshotRequest) -> Done,
    needs caller.require(Admin, &request.table) => {
        let (name, snapshot) = names(&request.table, &request.id)?;
        self.change(CatalogChange::RollBack { snapshot, name }).await.map(|_| Done {})
    }
});
