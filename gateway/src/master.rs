//! What a gateway asks of the master. A call is held through start-up or a failover, because
//! clients retry only briefly.

use std::time::Duration;

use ostraca_model::{CatalogChange, Error, ErrorKind, Result, TableName};
use ostraca_proto::control::{
    Heat, LayoutChange, MasterClient, TableCommand, TableQuery, TableSummary,
};
use ostraca_proto::v1::{ClusterStatus, GetStatusRequest};
use ostraca_proto::{Repeat, Reply};

use crate::Gateway;

/// How long an admin call waits for there to be a master. It outlasts a failover.
const MASTER_HOLD: Duration = Duration::from_secs(20);

impl Gateway {
    pub(crate) async fn ask_master<Q: Clone, A, F: Future<Output = Reply<A>>>(
        &self,
        repeat: Repeat,
        request: Q,
        send: impl Fn(MasterClient, Q) -> F,
    ) -> Result<A> {
        self.locator.admitted().await;
        self.master.call(repeat, MASTER_HOLD, |master| send(master, request.clone())).await
    }

    pub(crate) async fn status(&self, request: GetStatusRequest) -> Result<ClusterStatus> {
        self.ask_master(Repeat::Harmless, request, async |mut master, request| {
            master.get_status(request).await
        })
        .await
    }

    pub(crate) async fn heat(&self) -> Result<Heat> {
        self.ask_master(Repeat::Harmless, (), async |mut master, ()| master.get_heat(()).await)
            .await
    }

    pub(crate) async fn change(&self, change: CatalogChange) -> Result<Vec<TableSummary>> {
        self.ask_master(Repeat::Harmful, change, async |mut master, change| {
            master.change_catalog(change).await
        })
        .await
    }

    pub(crate) async fn change_layout(&self, table: &str, change: LayoutChange) -> Result<()> {
        let request = (table.parse::<TableName>()?, change);
        self.ask_master(Repeat::Harmless, request, async |mut master, request| {
            master.change_layout(request).await
        })
        .await
    }

    /// Makes a change that leaves a table or a snapshot, and returns that.
    pub(crate) async fn change_one(&self, change: CatalogChange) -> Result<TableSummary> {
        only(self.change(change).await?)
    }

    pub(crate) async fn find(&self, query: TableQuery) -> Result<Vec<TableSummary>> {
        self.ask_master(Repeat::Harmless, query, async |mut master, query| {
            master.find_tables(query).await
        })
        .await
    }

    pub(crate) async fn find_one(&self, query: TableQuery) -> Result<TableSummary> {
        only(self.find(query).await?)
    }

    pub(crate) async fn find_table(&self, name: &str) -> Result<ostraca_model::Table> {
        Ok(self.find_one(TableQuery::Table(name.parse()?)).await?.table)
    }

    pub(crate) async fn run(&self, table: &str, command: TableCommand) -> Result<()> {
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
