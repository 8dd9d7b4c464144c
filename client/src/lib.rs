//! A Rust client for Ostraca, or for any other server of Cloud Bigtable's gRPC API that needs
//! no credentials. It sends each request once, to the one address that it was given.

pub mod filters;
pub mod mutations;
mod table;

use ostraca_model::{FamilySettings, Result, limits};
use ostraca_proto::admin::bigtable_table_admin_client::BigtableTableAdminClient;
use ostraca_proto::admin::create_table_request::Split;
use ostraca_proto::admin::{self, CreateTableRequest, encode_family};
use ostraca_proto::data::bigtable_client::BigtableClient;
use ostraca_proto::from_status;
use ostraca_proto::v1::admin_client::AdminClient;
use ostraca_runtime::Runtime;
use tonic::transport::Channel;

pub use table::{Query, Table};

/// One connection, and the instance that short table names refer to. Clones share both.
#[derive(Clone)]
pub struct Client {
    channel: Channel,
    instance: String,
}

impl Client {
    /// `endpoint` is `HOST:PORT`. The connection is made on first use.
    pub fn new(runtime: &Runtime, endpoint: &str, project: &str, instance: &str) -> Self {
        let instance = format!("projects/{project}/instances/{instance}");
        Self { channel: ostraca_proto::connect(runtime, endpoint), instance }
    }

    pub fn instance(&self) -> &str {
        &self.instance
    }

    pub fn table(&self, id: &str) -> Table {
        Table::new(self.clone(), format!("{}/tables/{id}", self.instance))
    }

    /// Each of `splits` starts a tablet.
    pub async fn create_table(
        &self,
        id: &str,
        families: &[(&str, FamilySettings)],
        splits: Vec<bytes::Bytes>,
    ) -> Result<Table> {
        let families =
            families.iter().map(|(name, settings)| (name.to_string(), encode_family(settings)));
        let request = CreateTableRequest {
            parent: self.instance.clone(),
            table_id: id.to_owned(),
            table: Some(admin::Table { column_families: families.collect(), ..Default::default() }),
            initial_splits: splits.into_iter().map(|key| Split { key }).collect(),
        };
        self.table_admin().create_table(request).await.map_err(from_status)?;
        Ok(self.table(id))
    }

    pub fn channel(&self) -> Channel {
        self.channel.clone()
    }

    pub fn data(&self) -> BigtableClient<Channel> {
        BigtableClient::new(self.channel()).max_decoding_message_size(2 * limits::ROW_READ_BYTES)
    }

    pub fn table_admin(&self) -> BigtableTableAdminClient<Channel> {
        BigtableTableAdminClient::new(self.channel())
            .max_decoding_message_size(limits::MESSAGE_BYTES)
    }

    /// Ostraca's own admin service.
    pub fn admin(&self) -> AdminClient<Channel> {
        AdminClient::new(self.channel()).max_decoding_message_size(limits::MESSAGE_BYTES)
    }
}
