//! `arrow.flight.protocol.FlightService`: scans for batch jobs, and bulk loads.

mod loads;
mod scans;

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use ostraca_batch::ipc::framed_schema;
use ostraca_batch::request::{Action, Scan, from_json, to_json};
use ostraca_model::Result;
use ostraca_model::access::{Families, Level};
use ostraca_proto::flight::flight_service_server::FlightService;
use ostraca_proto::flight::{self, ActionType, FlightData, FlightDescriptor, FlightInfo, Payload};
use ostraca_proto::{Reply, caller, reply, to_status};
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

/// Narrows a scan to the caller's families. A ticket is only a scan, so it is checked again when it
/// is read.
fn readable<T>(mut scan: Scan, request: &Request<T>) -> Result<Scan> {
    let caller = caller(request)?;
    if let Families::Only(names) = caller.families(Level::Read, &scan.table)? {
        scan.columns.iter().try_for_each(|column| {
            caller.require_family(Level::Read, &scan.table, &column.family)
        })?;
        scan.visible = Some(names.into_iter().map(str::to_owned).collect());
    }
    Ok(scan)
}

#[tonic::async_trait]
impl FlightService for Gateway {
    type DoGetStream = Stream<FlightData>;
    type DoPutStream = Stream<Payload>;
    type DoActionStream = Stream<Payload>;
    type ListActionsStream = Stream<ActionType>;

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Reply<Payload> {
        let schema = async {
            let scan = readable(scan_of(request.get_ref())?, &request)?;
            scan.check(&self.locator.entry(&scan.table).await?.1.table.schema)?;
            Ok(Payload { bytes: framed_schema(&*scan.schema()?)? })
        };
        reply(schema.await)
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        let info =
            async { self.plan(readable(scan_of(request.get_ref())?, &request)?).await }.await;
        reply(info.map(|info| FlightInfo { descriptor: Some(request.into_inner()), ..info }))
    }

    async fn do_get(&self, request: Request<Payload>) -> Reply<Stream<FlightData>> {
        let messages = async {
            self.read_split(readable(from_json(&request.get_ref().bytes)?, &request)?).await
        }
        .await;
        reply(messages.map(|messages| messages.map_err(to_status).boxed()))
    }

    /// It answers at once, so that the call is not charged for the messages that it has done with.
    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Reply<Stream<Payload>> {
        let caller = caller(&request).map_err(to_status)?;
        let written =
            self.runtime.spawn_background(self.clone().write_part(caller, request.into_inner()));
        let result = stream::once(written).map_ok(|written| Payload { bytes: to_json(&written) });
        reply(Ok(result.map_err(to_status).boxed()))
    }

    async fn do_action(&self, request: Request<flight::Action>) -> Reply<Stream<Payload>> {
        let act = async {
            let done = |()| "{}".into();
            let (caller, action) = (caller(&request)?, Action::decode(request.get_ref())?);
            match &action {
                Action::Renew { table } | Action::Release { table } => {
                    caller.families(Level::Read, table)
                }
                Action::BeginLoad { table }
                | Action::CommitLoad { table, .. }
                | Action::AbortLoad { table, .. } => caller.families(Level::Write, table),
            }?;
            match action {
                Action::Renew { table } => self.renew(&table).await.map(done),
                Action::Release { table } => self.release(&table).await.map(done),
                Action::BeginLoad { table } => {
                    self.begin_load(&caller, &table).await.map(|begun| to_json(&begun))
                }
                Action::CommitLoad { table, load, parts, replace } => self
                    .commit_load(&caller, &table, load, parts, replace)
                    .await
                    .map(|totals| to_json(&totals)),
                Action::AbortLoad { table, load } => {
                    self.abort_load(&caller, &table, load).await.map(done)
                }
            }
        };
        reply(act.await.map(|bytes| stream::iter([Ok(Payload { bytes })]).boxed()))
    }

    async fn list_actions(&self, _: Request<()>) -> Reply<Stream<ActionType>> {
        let describe = |(name, description): (&str, &str)| {
            Ok(ActionType { name: name.into(), description: description.into() })
        };
        reply(Ok(stream::iter(Action::DESCRIPTIONS.map(describe)).boxed()))
    }
}
