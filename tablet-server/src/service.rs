//! The calls that the master makes to a tablet server.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ostraca_proto::control::{
    CommandOrder, FileIds, HoldOrder, Motion, Obeyed, Opaque, ReshapeOrder, ServerReport,
    ServerStatus, Tenures, tablet_server_server,
};
use ostraca_proto::{Reply, reply, to_status};
use ostraca_runtime::uninterrupted;
use ostraca_store::Traffic;
use tonic::Request;

use crate::TabletServer;

#[tonic::async_trait]
impl tablet_server_server::TabletServer for TabletServer {
    async fn host(&self, request: Request<Opaque>) -> Reply<()> {
        let session = self.addressed(&request).map_err(to_status)?;
        reply(request.get_ref().open().map(|assignment| session.host(assignment)))
    }

    async fn run(&self, request: Request<CommandOrder>) -> Reply<Obeyed> {
        let session = self.addressed(&request).map_err(to_status)?;
        reply(uninterrupted(session.run(request.into_inner())).await)
    }

    async fn reshape(&self, request: Request<ReshapeOrder>) -> Reply<bool> {
        let session = self.addressed(&request).map_err(to_status)?;
        reply(uninterrupted(session.reshape(request.into_inner())).await)
    }

    async fn hold(&self, request: Request<HoldOrder>) -> Reply<Tenures> {
        let session = self.addressed(&request).map_err(to_status)?;
        reply(Ok(session.hold(request.into_inner()).await))
    }

    async fn end_hold(&self, request: Request<u64>) -> Reply<()> {
        let (session, round) = (self.addressed(&request), *request.get_ref());
        reply(
            session.map(|session| session.ended_rounds.change(|ended| *ended = round.max(*ended))),
        )
    }

    async fn ping(&self, request: Request<()>) -> Reply<()> {
        reply(self.addressed(&request).and_then(|session| session.shared.check_lease()))
    }

    async fn files_in_use(&self, request: Request<()>) -> Reply<FileIds> {
        reply(self.addressed(&request).map(|session| session.shared.files.in_use()))
    }

    async fn get_status(&self, request: Request<()>) -> Reply<ServerReport> {
        let session = self.addressed(&request).map_err(to_status)?;
        let total = |counter: fn(&Traffic) -> &AtomicU64| {
            let stores = [&session.store].into_iter().chain(&session.log_store);
            stores.map(|store| counter(store.traffic()).load(Relaxed)).sum()
        };
        let status = ServerStatus {
            memtable_bytes: session.shared.memtables.used_bytes() as u64,
            log_commits: session.shared.log.durable_below().0,
            puts: total(|traffic| &traffic.puts),
            put_bytes: total(|traffic| &traffic.put_bytes),
            gets: total(|traffic| &traffic.gets),
            get_bytes: total(|traffic| &traffic.get_bytes),
            deletes: total(|traffic| &traffic.deletes),
            ..ServerStatus::default()
        };
        let tablets = session.tablets().into_iter();
        let doings = tablets
            .map(|hosted| (hosted.tablet.tenure().0, (hosted.motion(), hosted.is_compacting())));
        reply(Ok((status, doings.filter(|(_, doing)| *doing != (Motion::Still, false)).collect())))
    }
}
