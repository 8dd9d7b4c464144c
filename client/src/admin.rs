//! Administration. These calls go to the endpoint, which passes them to the master.

use bytes::Bytes;
use ostraca_model::{FamilySettings, Result, limits};
use ostraca_proto::admin::bigtable_table_admin_client::BigtableTableAdminClient;
use ostraca_proto::admin::create_table_request::Split;
use ostraca_proto::admin::drop_row_range_request::Target;
use ostraca_proto::admin::{
    self, CreateTableRequest, DeleteTableRequest, DropRowRangeRequest, ListTablesRequest,
    encode_family, id_of,
};
use ostraca_proto::v1::admin_client::AdminClient;
use ostraca_proto::v1::{
    ClusterStatus, CompactRequest, CreateSnapshotRequest, DrainRequest, GetStatusRequest,
    KeyRequest, MoveRequest, TableRequest,
};
use ostraca_proto::{Channel, Reply, answered, from_status};

use crate::{Client, Table};

fn done<T>(reply: Reply<T>) -> Result<()> {
    reply.map(drop).map_err(from_status)
}

impl Client {
    /// Creates a table with these column families. Each of `splits` starts a tablet.
    pub async fn create_table(
        &self,
        id: &str,
        families: &[(&str, FamilySettings)],
        splits: Vec<Bytes>,
    ) -> Result<Table> {
        let families =
            families.iter().map(|(name, settings)| (name.to_string(), encode_family(settings)));
        let request = CreateTableRequest {
            parent: self.instance().to_owned(),
            table_id: id.to_owned(),
            table: Some(admin::Table { column_families: families.collect(), ..Default::default() }),
            initial_splits: splits.into_iter().map(|key| Split { key }).collect(),
        };
        done(self.table_admin().create_table(request).await).map(|()| self.table(id))
    }

    /// The ids of the instance's tables.
    pub async fn list_tables(&self) -> Result<Vec<String>> {
        let mut request =
            ListTablesRequest { parent: self.instance().to_owned(), ..Default::default() };
        let mut ids = Vec::new();
        loop {
            let page = answered(self.table_admin().list_tables(request.clone()).await)?;
            ids.extend(page.tables.iter().map(|table| id_of(&table.name).to_owned()));
            if page.next_page_token.is_empty() {
                return Ok(ids);
            }
            request.page_token = page.next_page_token;
        }
    }

    /// The servers, tables and tablets. Without `all_tablets`, only tablets in motion are listed.
    pub async fn status(&self, all_tablets: bool) -> Result<ClusterStatus> {
        answered(self.admin().get_status(GetStatusRequest { all_tablets }).await)
    }

    /// Moves every tablet off the server at this address, and keeps it empty.
    pub async fn drain(&self, server: &str) -> Result<()> {
        done(self.admin().drain(DrainRequest { server: server.to_owned(), undo: false }).await)
    }

    /// Lets a drained server take tablets again.
    pub async fn undrain(&self, server: &str) -> Result<()> {
        done(self.admin().drain(DrainRequest { server: server.to_owned(), undo: true }).await)
    }

    /// The connection to the endpoint, for any other of its gRPC services.
    pub fn channel(&self) -> Channel {
        self.0.channel.clone()
    }

    /// All of Bigtable's table admin API.
    pub fn table_admin(&self) -> BigtableTableAdminClient<Channel> {
        BigtableTableAdminClient::new(self.channel())
            .max_decoding_message_size(limits::MESSAGE_BYTES)
    }

    /// All of Ostraca's own admin API.
    pub fn admin(&self) -> AdminClient<Channel> {
        AdminClient::new(self.channel()).max_decoding_message_size(limits::MESSAGE_BYTES)
    }
}

impl Table {
    /// Deletes the table. It can be undeleted for a while.
    pub async fn delete(&self) -> Result<()> {
        done(self.client.table_admin().delete_table(DeleteTableRequest { name: self.name() }).await)
    }

    /// Deletes the rows whose keys start with `prefix`, or all rows for `None`.
    pub async fn drop_rows(&self, prefix: Option<Bytes>) -> Result<()> {
        let target =
            Some(prefix.map_or(Target::DeleteAllDataFromTable(true), Target::RowKeyPrefix));
        done(
            self.client
                .table_admin()
                .drop_row_range(DropRowRangeRequest { name: self.name(), target })
                .await,
        )
    }

    /// Writes the table's memtables to files.
    pub async fn flush(&self) -> Result<()> {
        done(self.client.admin().flush(TableRequest { table: self.name() }).await)
    }

    /// Flushes, then merges files: each tablet's into one run, if `major`.
    pub async fn compact(&self, major: bool) -> Result<()> {
        done(self.client.admin().compact(CompactRequest { table: self.name(), major }).await)
    }

    /// Pins the table as it is now, and returns a handle for reading that.
    pub async fn snapshot(&self, id: &str) -> Result<Self> {
        let request =
            CreateSnapshotRequest { table: self.name(), id: id.to_owned(), expires_micros: None };
        done(self.client.admin().create_snapshot(request).await)?;
        Ok(Self { client: self.client.clone(), name: format!("{}@{id}", self.name).into() })
    }

    /// Makes a tablet start at `key`.
    pub async fn split_at(&self, key: impl Into<Bytes>) -> Result<()> {
        done(
            self.client
                .admin()
                .split(KeyRequest { table: self.name(), key: key.into().into() })
                .await,
        )
    }

    /// Joins the tablet that starts at `key` to the one before it.
    pub async fn merge_at(&self, key: impl Into<Bytes>) -> Result<()> {
        done(
            self.client
                .admin()
                .merge(KeyRequest { table: self.name(), key: key.into().into() })
                .await,
        )
    }

    /// Hands the tablet that holds `key` to the server at this address.
    pub async fn move_tablet(&self, key: impl Into<Bytes>, server: &str) -> Result<()> {
        let request =
            MoveRequest { table: self.name(), key: key.into().into(), server: server.to_owned() };
        done(self.client.admin().r#move(request).await)
    }
}
