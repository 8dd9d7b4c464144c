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

use super::backups::snapshot_of;
use super::unary_service;
use crate::Gateway;
use crate::fields::required;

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

unary_service!(
    #[tonic::async_trait]
    impl admin_server::Admin for Gateway {
        #[needs(caller.require(Monitor, CLUSTER))]
        async fn get_status(
            &self,
            caller: Caller,
            request: GetStatusRequest,
        ) -> Result<ClusterStatus> {
            self.status(request).await
        }

        #[needs(caller.require(Admin, CLUSTER))]
        async fn create_token(
            &self,
            caller: Caller,
            request: CreateTokenRequest,
        ) -> Result<CreateTokenResponse> {
            Ok(CreateTokenResponse { secret: self.tokens.registry()?.create(request).await? })
        }

        #[needs(caller.require(Admin, CLUSTER))]
        async fn list_tokens(
            &self,
            caller: Caller,
            _: ListTokensRequest,
        ) -> Result<ListTokensResponse> {
            Ok(ListTokensResponse { tokens: self.tokens.registry()?.list().await? })
        }

        #[needs(caller.require(Admin, CLUSTER))]
        async fn revoke_token(&self, caller: Caller, request: RevokeTokenRequest) -> Result<Done> {
            self.tokens.registry()?.revoke(&request.name).await?;

            Ok(Done {})
        }

        #[needs(caller.require(Admin, &request.table))]
        async fn discard_file(&self, caller: Caller, request: DiscardFileRequest) -> Result<Done> {
            self.run(&request.table, TableCommand::Discard(request.file.parse()?))
                .await
                .map(|()| Done {})
        }

        #[needs(caller.require(Admin, &request.table))]
        async fn split(&self, caller: Caller, request: KeyRequest) -> Result<Done> {
            self.change_layout(&request.table, LayoutChange::SplitAt(request.key.into()))
                .await
                .map(|()| Done {})
        }

        #[needs(caller.require(Admin, &request.table))]
        async fn merge(&self, caller: Caller, request: KeyRequest) -> Result<Done> {
            self.change_layout(&request.table, LayoutChange::MergeAt(request.key.into()))
                .await
                .map(|()| Done {})
        }

        #[needs(caller.require(Admin, CLUSTER))]
        async fn r#move(&self, caller: Caller, request: MoveRequest) -> Result<Done> {
            let change = LayoutChange::Move { row: request.key.into(), address: request.server };
            self.change_layout(&request.table, change).await.map(|()| Done {})
        }

        #[needs(caller.require(Admin, CLUSTER))]
        async fn drain(&self, caller: Caller, request: DrainRequest) -> Result<Done> {
            self.ask_master(Harmless, request, async |mut master, request| {
                master.drain(request).await
            })
            .await
            .map(|()| Done {})
        }

        #[needs(caller.require(Admin, &request.table))]
        async fn flush(&self, caller: Caller, request: TableRequest) -> Result<Done> {
            self.run(&request.table, TableCommand::Flush).await.map(|()| Done {})
        }

        #[needs(caller.require(Admin, &request.table))]
        async fn compact(&self, caller: Caller, request: CompactRequest) -> Result<Done> {
            self.run(&request.table, TableCommand::Compact { major: request.major })
                .await
                .map(|()| Done {})
        }

        #[needs(caller.require(Admin, CLUSTER))]
        async fn collect_garbage(
            &self,
            caller: Caller,
            _: CollectGarbageRequest,
        ) -> Result<CollectGarbageResponse> {
            self.ask_master(Harmless, (), async |mut master, ()| master.collect_garbage(()).await)
                .await
        }

        #[needs(caller.require(Admin, &request.table))]
        async fn purge_table(&self, caller: Caller, request: TableRequest) -> Result<Done> {
            self.change(CatalogChange::PurgeTable { name: request.table.parse()? })
                .await
                .map(|_| Done {})
        }

        #[needs(caller.require(Admin, &request.table))]
        async fn list_locality_groups(
            &self,
            caller: Caller,
            request: TableRequest,
        ) -> Result<ListLocalityGroupsResponse> {
            let table = self.find_table(&request.table).await?;
            Ok(ListLocalityGroupsResponse {
                groups: table.schema.groups().into_iter().map(encode_group).collect(),
            })
        }

        #[needs(caller.require(Admin, &request.table))]
        async fn set_locality_group(
            &self,
            caller: Caller,
            request: SetLocalityGroupRequest,
        ) -> Result<LocalityGroup> {
            let (wanted, table) =
                (required("group", request.group)?, self.find_table(&request.table).await?);
            let settings = merge_settings(&wanted, table.schema.group_settings(&wanted.name))?;
            let change = SchemaChange::SetGroup {
                name: wanted.name.clone(),
                settings,
                families: wanted.families,
            };
            let table = self
                .change_one(CatalogChange::ChangeSchema { name: table.name, changes: vec![change] })
                .await?
                .table;
            required(
                "group",
                table
                    .schema
                    .groups()
                    .into_iter()
                    .find(|group| group.name == wanted.name)
                    .map(encode_group),
            )
        }

        #[needs(caller.require(Admin, &request.table))]
        async fn drop_locality_group(
            &self,
            caller: Caller,
            request: DropLocalityGroupRequest,
        ) -> Result<Done> {
            let changes = vec![SchemaChange::DropGroup(request.name)];
            self.change(CatalogChange::ChangeSchema { name: request.table.parse()?, changes })
                .await
                .map(|_| Done {})
        }

        #[needs(caller.require(Admin, &request.table))]
        async fn create_snapshot(
            &self,
            caller: Caller,
            request: CreateSnapshotRequest,
        ) -> Result<Snapshot> {
            let (table, name) = names(&request.table, &request.id)?;
            let snapshot =
                model::Snapshot::new(name, self.runtime.now_micros(), request.expires_micros);
            self.change_one(CatalogChange::CreateSnapshot { table, snapshot })
                .await
                .map(encode_snapshot)
        }

        #[needs(caller.require(Admin, &request.instance))]
        async fn list_snapshots(
            &self,
            caller: Caller,
            request: ListSnapshotsRequest,
        ) -> Result<ListSnapshotsResponse> {
            TableName::check_instance(&request.instance)?;
            let found = self.find(TableQuery::SnapshotsOf { instance: request.instance }).await?;
            Ok(ListSnapshotsResponse {
                snapshots: found.into_iter().map(encode_snapshot).collect(),
            })
        }

        #[needs(caller.require(Admin, &request.instance))]
        async fn set_snapshot_expiry(
            &self,
            caller: Caller,
            request: SetSnapshotExpiryRequest,
        ) -> Result<Snapshot> {
            let (name, expires_micros) =
                (SnapshotName::new(&request.instance, &request.id)?, request.expires_micros);
            self.change_one(CatalogChange::SetSnapshotExpiry { name, expires_micros })
                .await
                .map(encode_snapshot)
        }

        #[needs(caller.require(Admin, &request.instance))]
        async fn delete_snapshot(
            &self,
            caller: Caller,
            request: DeleteSnapshotRequest,
        ) -> Result<Done> {
            let name = SnapshotName::new(&request.instance, &request.id)?;
            self.change(CatalogChange::DeleteSnapshot { name }).await.map(|_| Done {})
        }

        #[needs(caller.require(Admin, request.table.rsplit_once("/tables/").unwrap_or_default().0))]
        async fn restore_snapshot(&self, caller: Caller, request: SnapshotRequest) -> Result<Done> {
            let (name, snapshot) = names(&request.table, &request.id)?;
            self.change(CatalogChange::Restore { snapshot, name, keep_version_rules: true })
                .await
                .map(|_| Done {})
        }

        #[needs(caller.require(Admin, &request.table))]
        async fn roll_back(&self, caller: Caller, request: SnapshotRequest) -> Result<Done> {
            let (name, snapshot) = names(&request.table, &request.id)?;
            self.change(CatalogChange::RollBack { snapshot, name }).await.map(|_| Done {})
        }
    }
);
