//! Data calls: checks them, routes them to tablets, and waits for the log.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use ostraca_model::access::{CLUSTER, Caller, Level};
use ostraca_model::{
    Error, ErrorKind, ModifyRule, Mutation, Result, Role, RowMutation, TableId, limits,
};
use ostraca_proto::data::{
    CheckAndMutateRowRequest, ReadModifyWriteRowRequest, ReadModifyWriteRowResponse, check_entries,
    encode_row, parse_filter, parse_mutations, parse_rules,
};
use ostraca_proto::rows::{
    Call, Failure, Failures, Mutate, Outcome, Owner, Page, Read, Samples, Work,
};
use ostraca_tablet::Receipt;

use crate::hosted::HostedTablet;
use crate::read::Reading;
use crate::session::Session;
use crate::table::{HostedTable, not_here};

#[tonic::async_trait]
impl Owner for Session {
    async fn call(&self, call: Call) -> Result<Outcome> {
        let table = self.served(call.table)?;
        let outcome =
            match call.work.ok_or_else(|| Error::invalid("the call is of no known kind"))? {
                Work::Read(read) => self.read_page(table, read).await.map(Outcome::Page),
                Work::Mutate(batch) => self.mutate(&table, batch).await,
                Work::Check(request) => Box::pin(self.check_and_mutate(&table, request)).await,
                Work::Modify(request) => Box::pin(self.read_modify_write(&table, request)).await,
                Work::Sample(span) => {
                    table.sample(span.into()).map(|samples| Outcome::Samples(Samples { samples }))
                }
            };
        outcome.map_err(|error| self.unless_replaced(error))
    }

    async fn scan(&self, call: Call) -> Result<BoxStream<'static, Result<Page>>> {
        let Some(Work::Read(read)) = call.work else {
            return Err(Error::invalid("only a read can be a scan"));
        };
        Ok(Reading::new(self, self.served(call.table)?, read)?.pages(self.shared_handle()))
    }
}

impl Session {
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

    /// Applies each row atomically, and those with the same key in order.
    async fn mutate(&self, table: &HostedTable, batch: Mutate) -> Result<Outcome> {
        let schema = &table.table.schema;
        if batch.schema_version.is_some_and(|checked| checked != schema.version) {
            return Err(Error::unavailable("the table's schema is being changed"));
        }
        let rows = match check_entries(batch.entries(), schema, self.shared.runtime.now_micros()) {
            Ok(rows) => rows,
            Err((at, error)) => {
                return self
                    .shared
                    .check_lease()
                    .map(|()| Outcome::Rejected(Failure::new(at, &error)));
            }
        };
        let mut routed: Vec<_> =
            rows.iter().enumerate().map(|(at, row)| (table.position_of(row.row), at)).collect();
        routed.sort_unstable();
        let is_blind = |at: usize| !rows[at].reads_row();
        let mut steps = Vec::new();
        // A step that is to be sent again must not be overtaken by a later one for its tablet.
        let mut refused: Option<(Option<usize>, Error)> = None;
        for step in routed.chunk_by(|a, b| a.0 == b.0 && is_blind(a.1) && is_blind(b.1)) {
            let batch: Vec<&RowMutation> = step.iter().map(|&(_, at)| &rows[at]).collect();
            let applied = match (step[0].0, &refused) {
                (tablet, Some((refuser, error))) if tablet == *refuser => Err(error.clone()),
                (Some(at), _) => self.apply(table, &table.tablets[at], &batch).await,
                (None, _) => Err(not_here()),
            };
            let applied = applied.map_err(|error| self.unless_replaced(error));
            if let Some(error) = applied.as_ref().err().filter(|error| error.is_transient()) {
                refused = Some((step[0].0, error.clone()));
            }
            steps.push((step, applied));
        }
        let mut failures = Vec::new();
        for (step, applied) in steps {
            if let Err(error) = self.settle(applied).await {
                failures.extend(step.iter().map(|&(_, at)| Failure::new(at, &error)));
            }
        }
        Ok(Outcome::Mutated(Failures { failures }))
    }

    async fn apply(
        &self,
        table: &HostedTable,
        hosted: &HostedTablet,
        rows: &[&RowMutation<'_>],
    ) -> Result<Receipt> {
        let schema = &table.table.schema;
        hosted.activity.sample(|pick| Some(rows[pick % rows.len()].row));
        self.admit(hosted, rows.len(), rows.iter().map(|row| row.bytes()).sum()).await?;
        match rows {
            [row] if row.reads_row() => Box::pin(hosted.tablet.write_reading(row, schema)).await,
            _ => hosted.tablet.write_blind(rows, schema).await,
        }
    }

    async fn check_and_mutate(
        &self,
        table: &HostedTable,
        request: CheckAndMutateRowRequest,
    ) -> Result<Outcome> {
        let (schema, row) = (&table.table.schema, request.row_key);
        let predicate = parse_filter("predicate_filter", request.predicate_filter)?;
        let if_matched = parse_mutations("true_mutations", &request.true_mutations)?;
        let otherwise = parse_mutations("false_mutations", &request.false_mutations)?;
        limits::check_row_key("row_key", &row)?;
        if if_matched.is_empty() && otherwise.is_empty() {
            return Err(
                Error::invalid("No mutations provided").within("true_mutations or false_mutations")
            );
        }
        Mutation::check_all("true_mutations", &if_matched, schema)?;
        Mutation::check_all("false_mutations", &otherwise, schema)?;
        let hosted = table.tablet_of(&row)?;
        hosted.activity.sample(|_| Some(&row));
        let branches = [if_matched, otherwise].map(|branch| RowMutation::new(&row, branch));
        self.admit(hosted, 1, branches[0].bytes().max(branches[1].bytes())).await?;
        let (matched, receipt) =
            hosted.tablet.check_and_mutate(predicate, branches, schema).await?;
        self.settle(Ok(receipt)).await.map(|()| Outcome::Matched(matched))
    }

    async fn read_modify_write(
        &self,
        table: &HostedTable,
        request: ReadModifyWriteRowRequest,
    ) -> Result<Outcome> {
        let (schema, row, rules) =
            (&table.table.schema, request.row_key, parse_rules(request.rules)?);
        limits::check_row_key("row_key", &row)?;
        ModifyRule::check_all(&rules, schema)?;
        let hosted = table.tablet_of(&row)?;
        hosted.activity.sample(|_| Some(&row));
        self.admit(hosted, 1, row.len()).await?;
        let outcome = hosted.tablet.read_modify_write(&row, &rules, schema).await;
        if outcome.is_err() {
            hosted.tablet.check_readable()?;
        }
        // A refusal that rests on the row's contents can reveal a pending write too.
        if outcome.as_ref().err().is_none_or(|error| *error.kind() != ErrorKind::Unavailable) {
            self.settle(Ok(hosted.tablet.receipt())).await?;
        }
        Ok(Outcome::Modified(ReadModifyWriteRowResponse { row: Some(encode_row(row, &outcome?)) }))
    }

    /// Holds a writer back while memory is short or compaction is behind.
    async fn admit(&self, hosted: &HostedTablet, rows: usize, bytes: usize) -> Result<()> {
        hosted.tablet.check_writable()?;
        hosted.activity.count_rows(rows as u64);
        if self.is_pressing(hosted.tablet.backlog()) && !hosted.flush_is_queued.load(Relaxed) {
            self.needs_maintenance.notify_one();
        }
        self.shared.memtables.wait_for_room().await;
        if let Some(turn) = hosted.next_turn(bytes, self) {
            Box::pin(tokio::time::sleep_until(turn)).await;
        }
        Ok(())
    }

    async fn settle(&self, applied: Result<Receipt>) -> Result<()> {
        applied?.durable(&self.shared).await
    }
}
