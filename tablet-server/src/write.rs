//! Writes: checks them, routes them to tablets, and answers once the log has them.

use std::sync::atomic::Ordering::Relaxed;

use ostraca_model::{Error, ErrorKind, ModifyRule, Mutation, Result, RowMutation, limits};
use ostraca_proto::data::{
    CheckAndMutateRowRequest, ReadModifyWriteRowRequest, ReadModifyWriteRowResponse, check_entries,
    encode_row, parse_filter, parse_mutations, parse_rules,
};
use ostraca_proto::rows::{Failure, Failures, Mutate, Outcome};
use ostraca_tablet::Receipt;

use crate::hosted::HostedTablet;
use crate::session::Session;
use crate::table::{HostedTable, not_here};

/// A call that holds no lock any more, and at most has to wait for the log.
pub enum Begun {
    Done(Outcome),
    Applied {
        /// Each entry's tablet and position, in the order in which they were applied.
        routed: Vec<(Option<usize>, usize)>,
        /// How many of those each step took, and what came of it.
        steps: Vec<(usize, Result<Receipt>)>,
    },
}

impl Session {
    /// Applies each row atomically, and those with the same key in order.
    pub async fn mutate(&self, table: &HostedTable, batch: Mutate) -> Result<Begun> {
        let schema = &table.table.schema;
        if batch.schema_version.is_some_and(|checked| checked != schema.version) {
            return Err(Error::unavailable("the table's schema is being changed"));
        }
        let rows = match check_entries(batch.entries(), schema, self.shared.runtime.now_micros()) {
            Ok(rows) => rows,
            Err((at, error)) => {
                self.shared.check_lease()?;
                return Ok(Begun::Done(Outcome::Rejected(Failure::new(at, &error))));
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
            steps.push((step.len(), applied));
        }
        Ok(Begun::Applied { routed, steps })
    }

    /// Resolves once what the call has written is durable, or has failed.
    pub async fn finish(&self, begun: Begun) -> Outcome {
        let (routed, steps) = match begun {
            Begun::Done(outcome) => return outcome,
            Begun::Applied { routed, steps } => (routed, steps),
        };
        let (mut failures, mut start) = (Vec::new(), 0);
        for (entries, applied) in steps {
            if let Err(error) = self.settle(applied).await {
                let step = &routed[start..start + entries];
                failures.extend(step.iter().map(|&(_, at)| Failure::new(at, &error)));
            }
            start += entries;
        }
        Outcome::Mutated(Failures { failures })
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

    pub async fn check_and_mutate(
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

    pub async fn read_modify_write(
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
