//! The front door: Cloud Bigtable's gRPC services, Arrow Flight, and Ostraca's own admin service.
//! It knows nothing of how a tablet stores rows.

mod access;
mod admission;
mod backup_query;
mod backups;
mod calls;
mod console;
mod data;
mod flight;
mod health;
mod hot_tablets;
mod instance_admin;
mod locator;
mod operations;
mod ostraca_admin;
mod paging;
mod read_stream;
mod records;
mod table_admin;
mod tables;

use std::sync::Arc;
use std::time::Duration;

use ostraca_batch::Jobs;
use ostraca_client::routing::Router;

use ostraca_model::{CatalogChange, Error, ErrorKind, Result, TableName, limits};
use ostraca_proto::admin::bigtable_instance_admin_server::BigtableInstanceAdminServer;
use ostraca_proto::admin::bigtable_table_admin_server::BigtableTableAdminServer;
use ostraca_proto::admin::operations_server::OperationsServer;
use ostraca_proto::control::{LayoutChange, MasterClient, TableCommand, TableQuery, TableSummary};
use ostraca_proto::data::bigtable_server::BigtableServer;
use ostraca_proto::flight::flight_service_server::FlightServiceServer;
use ostraca_proto::v1::admin_server::AdminServer;
use ostraca_proto::v1::{ClusterStatus, GetStatusRequest};
use ostraca_proto::{MasterLink, Repeat, Reply};
use ostraca_runtime::{Outbox, Runtime};

use tonic::service::Routes;

pub use access::{Registry, Tokens, new_secret};
pub use admission::{Allowances, Audience, Intake, STREAM_WINDOW_BYTES};
pub use axum::Router as ConsoleRouter;
pub use calls::Calls;
pub use console::{Console, Figure};
pub use health::{Health, Vitals};
pub use locator::ManifestLocator;
use operations::Finished;

/// How long an admin call waits for there to be a master. It outlasts a failover.
const MASTER_HOLD: Duration = Duration::from_secs(20);

/// A cheap handle.
#[derive(Clone)]
pub struct Gateway {
    jobs: Arc<Jobs>,
    tokens: Arc<Tokens>,
    calls: Arc<Calls>,
    outbox: Outbox,
    router: Arc<Router>,
    locator: Arc<ManifestLocator>,
    master: Arc<MasterLink>,
    runtime: Runtime,
    operations: Arc<Finished>,
}

impl Gateway {
    pub fn new(
        router: Arc<Router>,
        locator: Arc<ManifestLocator>,
        master: Arc<MasterLink>,
        jobs: Arc<Jobs>,
        door: &Allowances,
        runtime: Runtime,
    ) -> Arc<Self> {
        let (tokens, calls, outbox) =
            (door.tokens.clone(), door.timings.clone(), door.answers.clone());
        Arc::new(Self {
            tokens,
            calls,
            router,
            locator,
            master,
            jobs,
            outbox,
            runtime,
            operations: Arc::default(),
        })
    }

    /// Ostraca's own admin service, without the Bigtable API.
    pub fn admin_routes(self: Arc<Self>, allowances: &Allowances) -> Routes {
        Routes::new(allowances.guard(Audience::TokenHolders, AdminServer::from_arc(self)))
    }

    pub fn routes(self: Arc<Self>, allowances: &Allowances) -> Routes {
        let largest = limits::MESSAGE_BYTES;
        let data = BigtableServer::from_arc(self.clone()).max_decoding_message_size(largest);
        let tables =
            BigtableTableAdminServer::from_arc(self.clone()).max_decoding_message_size(largest);
        let flight = FlightServiceServer::from_arc(self.clone()).max_decoding_message_size(largest);
        (self.clone().admin_routes(allowances))
            .add_service(allowances.guard(Audience::TokenHolders, flight))
            .add_service(allowances.guard(Audience::TokenHolders, data))
            .add_service(allowances.guard(Audience::TokenHolders, tables))
            .add_service(
                allowances.guard(
                    Audience::TokenHolders,
                    BigtableInstanceAdminServer::from_arc(self.clone()),
                ),
            )
            .add_service(allowances.guard(Audience::TokenHolders, OperationsServer::from_arc(self)))
    }

    /// Holds a request through start-up or a failover, because clients retry only briefly.
    async fn ask_master<Q: Clone, A, F: Future<Output = Reply<A>>>(
        &self,
        repeat: Repeat,
        request: Q,
        send: impl Fn(MasterClient, Q) -> F,
    ) -> Result<A> {
        self.locator.admitted().await;
        self.master.call(repeat, MASTER_HOLD, |master| send(master, request.clone())).await
    }

    async fn status(&self, request: GetStatusRequest) -> Result<ClusterStatus> {
        self.ask_master(Repeat::Harmless, request, async |mut master, request| {
            master.get_status(request).await
        })
        .await
    }

    async fn change(&self, change: CatalogChange) -> Result<Vec<TableSummary>> {
        self.ask_master(Repeat::Harmful, change, async |mut master, change| {
            master.change_catalog(change).await
        })
        .await
    }

    async fn change_layout(&self, table: &str, change: LayoutChange) -> Result<()> {
        let request = (table.parse::<TableName>()?, change);
        self.ask_master(Repeat::Harmless, request, async |mut master, request| {
            master.change_layout(request).await
        })
        .await
    }

    /// Makes a change that leaves a table or a snapshot, and returns that.
    async fn change_one(&self, change: CatalogChange) -> Result<TableSummary> {
        only(self.change(change).await?)
    }

    async fn find(&self, query: TableQuery) -> Result<Vec<TableSummary>> {
        self.ask_master(Repeat::Harmless, query, async |mut master, query| {
            master.find_tables(query).await
        })
        .await
    }

    async fn find_one(&self, query: TableQuery) -> Result<TableSummary> {
        only(self.find(query).await?)
    }

    async fn find_table(&self, name: &str) -> Result<ostraca_model::Table> {
        Ok(self.find_one(TableQuery::Table(name.parse()?)).await?.table)
    }

    async fn run(&self, table: &str, command: TableCommand) -> Result<()> {
        let request = (table.parse::<TableName>()?, command);
        self.ask_master(Repeat::Harmless, request, async |mut master, request| {
            master.run_on_table(request).await
        })
        .await
    }
}

fn only(mut found: Vec<TableSummary>) -> Result<TableSummary> {
    found.pop().ok_or_else(|| Error::new(ErrorKind::Internal, "the master returned no table"))
}

fn required<T>(field: &str, value: Option<T>) -> Result<T> {
    value.ok_or_else(|| Error::invalid(format!("{field} is required")))
}

fn mask_paths(mask: Option<prost_types::FieldMask>) -> Result<Vec<String>> {
    required("update_mask", mask.map(|mask| mask.paths).filter(|paths| !paths.is_empty()))
}

fn top_field(path: &str) -> &str {
    path.split('.').next().unwrap_or_default()
}

fn unknown_path(path: &str) -> Error {
    Error::invalid(format!("update_mask: \"{path:.80}\" cannot be updated"))
}

/// Implements a gRPC service whose methods all take a message and return a [`Result`]. Each must
/// state what it `needs` of the caller, which is checked first.
macro_rules! unary_service {
    ($service:path, $caller:ident {
        $(async fn $name:ident(&$this:ident, $request:tt: $input:ty) -> $output:ty, needs $rule:expr => $body:block)*
    }) => {
        #[tonic::async_trait]
        impl $service for crate::Gateway {
            $(async fn $name(&$this, request: tonic::Request<$input>) -> ostraca_proto::Reply<$output> {
                let $caller = ostraca_proto::caller(&request).map_err(ostraca_proto::to_status)?;
                let $request = request.into_inner();
                $rule.map_err(ostraca_proto::to_status)?;
                ostraca_proto::reply(async $body.await)
            })*
        }
    };
}
use unary_service;
