//! Data calls: who may make them, which table they reach, and what kind each is.

use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use ostraca_model::access::{CLUSTER, Caller, Level};
use ostraca_model::{Error, Result, Role, TableId};
use ostraca_proto::rows::{Call, Outcome, Owner, Page, Read, Samples, Work};

use crate::read::Reading;
use crate::session::Session;
use crate::table::{HostedTable, not_here};
use crate::write::Begun;

#[tonic::async_trait]
impl Owner for Session {
    async fn call(&self, call: Call) -> Result<Outcome> {
        let begun = self.begin(call).await?;
        Ok(self.finish(begun).await)
    }

    async fn scan(&self, call: Call) -> Result<BoxStream<'static, Result<Page>>> {
        let Some(Work::Read(read)) = call.work else {
            return Err(Error::invalid("only a read can be a scan"));
        };
        Ok(Reading::new(self, self.served(call.table)?, read)?.pages(self.shared_handle()))
    }
}

impl Session {
    pub async fn begin(&self, call: Call) -> Result<Begun> {
        let table = self.served(call.table)?;
        let outcome =
            match call.work.ok_or_else(|| Error::invalid("the call is of no known kind"))? {
                Work::Read(read) => self.read_page(table, read).await.map(Outcome::Page),
                Work::Mutate(batch) => {
                    return self
                        .mutate(&table, batch)
                        .await
                        .map_err(|error| self.unless_replaced(error));
                }
                Work::Check(request) => Box::pin(self.check_and_mutate(&table, request)).await,
                Work::Modify(request) => Box::pin(self.read_modify_write(&table, request)).await,
                Work::Sample(span) => {
                    table.sample(span.into()).map(|samples| Outcome::Samples(Samples { samples }))
                }
            };
        outcome.map(Begun::Done).map_err(|error| self.unless_replaced(error))
    }

    /// Boxed, since a write would otherwise carry the room for it.
    fn read_page(&self, table: Arc<HostedTable>, read: Read) -> BoxFuture<'_, Result<Page>> {
        Box::pin(async move { Reading::new(self, table, read)?.only_page(self).await })
    }

    /// Callers that are limited to some families go through a gateway, which sees to that.
    pub fn authorise(&self, caller: &Caller, call: &Call) -> Result<()> {
        caller.check_current()?;
        let needed: &[Level] = match call.work {
            Some(Work::Read(_) | Work::Sample(_)) => &[Level::Read],
            Some(Work::Mutate(_)) => &[Level::Write],
            _ => &[Level::Read, Level::Write],
        };
        if needed.iter().all(|&level| caller.has(level, CLUSTER)) {
            return Ok(());
        }
        let table = self.served(call.table)?;
        let require_on = |name| needed.iter().try_for_each(|&level| caller.require(level, name));
        // Whoever has no right to the table is not told its name.
        require_on(&table.served_name).or_else(|refusal| {
            match caller.known_families(&table.served_name) {
                Ok(_) => Err(refusal),
                Err(_) => require_on(CLUSTER),
            }
        })
    }

    fn served(&self, table: u64) -> Result<Arc<HostedTable>> {
        // Only the owners of a table's tablets hear of changes to its schema.
        let is_served = |hosted: &Arc<HostedTable>| {
            !matches!(hosted.table.role, Role::Deleted { .. })
                && hosted.tablets.iter().any(|tablet| !tablet.is_retired())
        };
        self.table(TableId(table)).filter(is_served).ok_or_else(not_here)
    }

    /// A server that may have been replaced cannot vouch for a refusal: its schema may be old,
    /// and its files collected. An unknown outcome stays unknown.
    pub fn unless_replaced(&self, error: Error) -> Error {
        match error.is_transient() {
            true => error,
            false => self.shared.check_lease().err().unwrap_or(error),
        }
    }
}
