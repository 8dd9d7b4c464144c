//! The front door: Cloud Bigtable's gRPC services, and Ostraca's own admin service.
//! It knows nothing of how a tablet stores rows.

mod admission;
mod backup_query;
mod backups;
mod data;
mod instance_admin;
mod operations;
mod ostraca_admin;
mod paging;
mod read_stream;
mod records;
mod table_admin;
mod tables;

use std::sync::Arc;

use ostraca_model::{CatalogChange, Error, ErrorKind, Result, TableName, limits};
use ostraca_proto::admin::bigtable_instance_admin_server::BigtableInstanceAdminServer;
use ostraca_proto::admin::bigtable_table_admin_server::BigtableTableAdminServer;
use ostraca_proto::admin::operations_server::OperationsServer;
use ostraca_proto::control::{MasterClient, TableCommand, TableQuery, TableSummary};
use ostraca_proto::data::bigtable_server::BigtableServer;
use ostraca_proto::from_status;
use ostraca_proto::v1::admin_server::AdminServer;
use ostraca_runtime::{Budget, Runtime};
use ostraca_tablet_server::TabletServer;
use tonic::service::Routes;

use admission::Admission;
use operations::Finished;

pub struct Gateway {
    tablets: Arc<TabletServer>,
    master: MasterClient,
    runtime: Runtime,
    operations: Finished,
}

impl Gateway {
    pub fn new(tablets: Arc<TabletServer>, master: MasterClient, runtime: Runtime) -> Arc<Self> {
        Arc::new(Self { tablets, master, runtime, operations: Finished::default() })
    }

    /// Large requests wait, unread, while `request_bytes` of them are being served.
    pub fn routes(self: Arc<Self>, request_bytes: usize) -> Routes {
        let largest = limits::MESSAGE_BYTES;
        let data = BigtableServer::from_arc(self.clone()).max_decoding_message_size(largest);
        Routes::new(Admission::new(data, Budget::new(request_bytes)))
            .add_service(
                BigtableTableAdminServer::from_arc(self.clone()).max_decoding_message_size(largest),
            )
            .add_service(BigtableInstanceAdminServer::from_arc(self.clone()))
            .add_service(OperationsServer::from_arc(self.clone()))
            .add_service(AdminServer::from_arc(self))
    }

    /// Holds a request that arrives during start-up, because clients retry only briefly.
    async fn master(&self) -> MasterClient {
        self.tablets.wait_until_loaded().await;
        self.master.clone()
    }

    async fn change(&self, change: CatalogChange) -> Result<Vec<TableSummary>> {
        Ok(self.master().await.change_catalog(change).await.map_err(from_status)?.into_inner())
    }

    /// Makes a change that leaves a table or a snapshot, and returns that.
    async fn change_one(&self, change: CatalogChange) -> Result<TableSummary> {
        only(self.change(change).await?)
    }

    async fn find(&self, query: TableQuery) -> Result<Vec<TableSummary>> {
        Ok(self.master().await.find_tables(query).await.map_err(from_status)?.into_inner())
    }

    async fn find_one(&self, query: TableQuery) -> Result<TableSummary> {
        only(self.find(query).await?)
    }

    async fn find_table(&self, name: &str) -> Result<ostraca_model::Table> {
        Ok(self.find_one(TableQuery::Table(name.parse()?)).await?.table)
    }

    async fn run(&self, table: &str, command: TableCommand) -> Result<()> {
        let request = (table.parse::<TableName>()?, command);
        self.master().await.run_on_table(request).await.map(drop).map_err(from_status)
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

/// Implements a gRPC service whose methods all take a message and return a [`Result`].
macro_rules! unary_service {
    ($service:path { $(async fn $name:ident(&$this:ident, $request:tt: $input:ty) -> $output:ty $body:block)* }) => {
        #[tonic::async_trait]
        impl $service for crate::Gateway {
            $(async fn $name(&$this, request: tonic::Request<$input>) -> ostraca_proto::Reply<$output> {
                let $request = request.into_inner();
                ostraca_proto::reply(async $body.await)
            })*
        }
    };
}

use unary_service;
