//! The calls that the master makes to a tablet server.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ostraca_proto::control::{CommandById, FileIds, Opaque, ServerStatus, tablet_server_server};
use ostraca_proto::{Reply, reply, to_status};
use ostraca_runtime::uninterrupted;
use ostraca_store::Traffic;
use tonic::{Request, Status};

use crate::TabletServer;

#[tonic::async_trait]
impl tablet_server_server::TabletServer for TabletServer {
    async fn host(&self, request: Request<Opaque>) -> Reply<()> {
        let assignment = request.get_ref().open().map_err(to_status)?;
        reply(uninterrupted(self.session.wait().await.clone().host(assignment)).await)
    }

    async fn run(&self, request: Request<CommandById>) -> Reply<()> {
        let (id, command) = request.into_inner();
        let table = self.session.wait().await.tables.read().get(id);
        let table = table.ok_or_else(|| Status::unavailable("the table is not being served"))?;
        reply(uninterrupted(async move { table.run(command).await }).await)
    }

    async fn files_in_use(&self, _: Request<()>) -> Reply<FileIds> {
        reply(Ok(self.session.wait().await.shared.files.in_use()))
    }

    async fn get_status(&self, _: Request<()>) -> Reply<ServerStatus> {
        let session = self.session.wait().await;
        let total = |counter: fn(&Traffic) -> &AtomicU64| {
            let stores = [&session.store].into_iter().chain(&session.log_store);
            stores.map(|store| counter(store.traffic()).load(Relaxed)).sum()
        };
        reply(Ok(ServerStatus {
            memtable_bytes: session.shared.memtables.used_bytes() as u64,
            log_commits: session.shared.log.durable_below().0,
            puts: total(|traffic| &traffic.puts),
            put_bytes: total(|traffic| &traffic.put_bytes),
            gets: total(|traffic| &traffic.gets),
            get_bytes: total(|traffic| &traffic.get_bytes),
            deletes: total(|traffic| &traffic.deletes),
            ..ServerStatus::default()
        }))
    }
}
