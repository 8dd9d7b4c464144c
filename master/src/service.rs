//! The calls that tablet servers and gateways make to the master.

use std::time::Duration;

use ostraca_proto::control::{
    Address, CatalogChange, ClusterStatus, Collected, CommandByName, CommitRequest, Incarnation,
    Opaque, Prefix, Records, TableQuery, Tables, master_server,
};
use ostraca_proto::{Reply, reply, to_status};
use ostraca_runtime::uninterrupted;
use tonic::Request;

use crate::{Master, queries};

#[tonic::async_trait]
impl master_server::Master for Master {
    async fn join(&self, request: Request<Address>) -> Reply<Incarnation> {
        reply(self.register(request.into_inner()).await)
    }

    async fn request_tablets(&self, request: Request<Incarnation>) -> Reply<()> {
        reply(uninterrupted(self.clone().assign_orphans(request.into_inner())).await)
    }

    async fn commit(&self, request: Request<CommitRequest>) -> Reply<Opaque> {
        let (server, edit) = request.into_inner();
        let edit = edit.open().map_err(to_status)?;
        let committed = self.manifest.commit(move |manifest| manifest.apply(server, edit)).await;
        reply(committed.map(|committed| Opaque::of(&committed)))
    }

    async fn change_catalog(&self, request: Request<CatalogChange>) -> Reply<Tables> {
        // The servers must hear of a committed change even if the client has hung up.
        let change = Self::change_catalog(self.clone(), request.into_inner());
        reply(uninterrupted(change).await.map(Vec::from_iter))
    }

    async fn find_tables(&self, request: Request<TableQuery>) -> Reply<Tables> {
        // Whoever learns of a table here must be able to use it at once.
        let _settled = self.assigning.lock().await;
        reply(queries::find(&self.manifest.current(), request.get_ref()))
    }

    async fn find_records(&self, request: Request<Prefix>) -> Reply<Records> {
        let (manifest, prefix) = (self.manifest.current(), request.into_inner());
        let found = manifest
            .records
            .range(prefix.clone()..)
            .take_while(|(name, _)| name.starts_with(&prefix));
        reply(Ok(found.map(|(name, record)| (name.clone(), record.clone())).collect()))
    }

    async fn run_on_table(&self, request: Request<CommandByName>) -> Reply<()> {
        let (name, command) = request.into_inner();
        reply(Self::run_on_table(self, &name, command).await)
    }

    async fn collect_garbage(&self, _: Request<()>) -> Reply<Collected> {
        let master = self.clone();
        reply(uninterrupted(async move { master.sweep(Duration::ZERO).await }).await)
    }

    async fn get_status(&self, _: Request<()>) -> Reply<ClusterStatus> {
        reply(self.status().await)
    }
}
