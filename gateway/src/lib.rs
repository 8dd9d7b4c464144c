//! The front door: Cloud Bigtable's gRPC services, Arrow Flight, Ostraca's own admin service,
//! tokens and the console. It knows nothing of how a tablet stores rows.

mod access;
mod admin;
mod admission;
mod calls;
mod console;
mod data;
mod fields;
mod flight;
mod health;
mod locator;
mod master;
mod node;
mod read_stream;

use std::sync::Arc;

use ostraca_batch::Jobs;
use ostraca_client::routing::Router;
use ostraca_model::limits;
use ostraca_proto::admin::bigtable_instance_admin_server::BigtableInstanceAdminServer;
use ostraca_proto::admin::bigtable_table_admin_server::BigtableTableAdminServer;
use ostraca_proto::admin::operations_server::OperationsServer;
use ostraca_proto::data::bigtable_server::BigtableServer;
use ostraca_proto::flight::flight_service_server::FlightServiceServer;
use ostraca_proto::v1::admin_server::AdminServer;
use ostraca_proto::{MasterLink, Outbox};
use ostraca_runtime::Runtime;
use tonic::service::Routes;

pub use access::{Registry, Tokens, new_secret};
use admin::Finished;
pub use admission::{Allowances, Audience, Intake, STREAM_WINDOW_BYTES};
pub use axum::Router as ConsoleRouter;
pub use calls::Calls;
pub use console::{Console, Figure, tablet_json};
pub use health::{Health, Vitals};
pub use locator::ManifestLocator;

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
}
