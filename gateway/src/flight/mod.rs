//! `arrow.flight.protocol.FlightService`: scans for batch jobs, and bulk loads.

mod loads;
mod scans;

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use ostraca_batch::ipc::framed_schema;
use ostraca_batch::request::{Action, Scan, from_json, to_json};
use ostraca_model::{Error, Result};
use ostraca_proto::flight::flight_service_server::FlightService;
use ostraca_proto::flight::{self, ActionType, FlightData, FlightDescriptor, FlightInfo, Payload};
use ostraca_proto::{Reply, reply, to_status};
use tonic::{Request, Status, Streaming};

use crate::Gateway;

type Stream<T> = BoxStream<'static, Result<T, Status>>;

/// A path is a table's name, and stands for all its cells.
fn scan_of(descriptor: &FlightDescriptor) -> Result<Scan> {
    match &descriptor.path[..] {
        [] => from_json(&descriptor.command),
        path => Ok(Scan { table: path.join("/"), ..Scan::default() }),
    }
}

#[tonic::async_trait]
impl FlightService for Gateway {
    type DoGetStream = Stream<FlightData>;
    type DoPutStream = Stream<Payload>;
    type DoActionStream = Stream<Payload>;
    type ListActionsStream = Stream<ActionType>;

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Reply<Payload> {
        let schema = async {
            let scan = scan_of(request.get_ref())?;
            scan.check(&self.locator.entry(&scan.table).await?.1.table.schema)?;
            Ok(Payload { bytes: framed_schema(&*scan.schema()?)? })
        };
        reply(schema.await)
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        let descriptor = request.into_inner();
        let info = async { self.plan(scan_of(&descriptor)?).await }.await;
        reply(info.map(|info| FlightInfo { descriptor: Some(descriptor), ..info }))
    }

    async fn do_get(&self, request: Request<Payload>) -> Reply<Stream<FlightData>> {
        let messages = async { self.read_split(from_json(&request.get_ref().bytes)?).await }.await;
        reply(messages.map(|messages| messages.map_err(to_status).boxed()))
    }

    /// It answers at once, so that the call is not charged for the messages that it has done with.
    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Reply<Stream<Payload>> {
        let (this, messages) = (self.clone(), request.into_inner());
        let written = self.runtime.spawn_background(this.write_part(messages));
        let result = stream::once(written).map_ok(|written| Payload { bytes: to_json(&written) });
        reply(Ok(result.map_err(to_status).boxed()))
    }

    async fn do_action(&self, request: Request<flight::Action>) -> Reply<Stream<Payload>> {
        let act = async {
            let done = |()| "{}".into();
            match Action::decode(request.get_ref())? {
                Action::Renew { table } => self.renew(&table).await.map(done),
                Action::Release { table } => self.release(&table).await.map(done),
                Action::BeginLoad { table } => {
                    self.begin_load(&table).await.map(|begun| to_json(&begun))
                }
                Action::CommitLoad { table, load, parts, replace } => self
                    .commit_load(&table, load, parts, replace)
                    .await
                    .map(|totals| to_json(&totals)),
                Action::AbortLoad { table, load } => self.abort_load(&table, load).await.map(done),
            }
        };
        reply(act.await.map(|bytes| stream::iter([Ok(Payload { bytes })]).boxed()))
    }

    async fn list_actions(&self, _: Request<()>) -> Reply<Stream<ActionType>> {
        let describe = |(name, description): (&str, &str)| {
            Ok(ActionType { name: name.into(), description: description.into() })
        };
        reply(Ok::<_, Error>(stream::iter(Action::DESCRIPTIONS.map(describe)).boxed()))
    }
}
