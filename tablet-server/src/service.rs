//! The calls that the master makes to a tablet server.

use std::sync::atomic::Ordering::Relaxed;

use ostraca_proto::control::{CommandById, FileIds, Opaque, ServerStatus, tablet_server_server};
use ostraca_proto::{Reply, reply, to_status};
use ostraca_runtime::uninterrupted;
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
        let traffic = session.store.traffic();
        reply(Ok(ServerStatus {
            memtable_bytes: session.shared.memtables.used_bytes() as u64,
            log_commits: session.shared.log.stored_below().0,
            puts: traffic.puts.load(Relaxed),
            put_bytes: traffic.put_bytes.load(Relaxed),
            gets: traffic.gets.load(Relaxed),
            get_bytes: traffic.get_bytes.load(Relaxed),
            deletes: traffic.deletes.load(Relaxed),
            ..ServerStatus::default()
        }))
    }
}
