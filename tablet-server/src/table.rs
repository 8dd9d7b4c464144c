//! A table as requests see it: checks them, routes them to tablets, and waits for the log.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures::future::try_join_all;
use ostraca_manifest::Run;
use ostraca_model::filter::Filter;
use ostraca_model::{
    Error, ErrorKind, ModifyRule, Mutation, OwnedCell, Result, RowMutation, RowRange, RowSet,
    RowSink, ScanStats, Table, limits,
};
use ostraca_proto::control::TableCommand;
use ostraca_tablet::{Receipt, Scan};

use crate::hosted::HostedTablet;
use crate::session::Session;

/// One version of a table's definition. A schema change makes a new one over the same tablets.
pub struct HostedTable {
    pub(crate) table: Table,
    /// In key order.
    pub(crate) tablets: Vec<Arc<HostedTablet>>,
    pub(crate) session: Arc<Session>,
}

/// A read in progress.
pub struct Read {
    table: Arc<HostedTable>,
    scan: Scan,
}

impl HostedTable {
    pub fn read(
        self: Arc<Self>,
        rows: RowSet,
        filter: Filter,
        reversed: bool,
        limit: Option<u64>,
    ) -> Result<Read> {
        let seed = self.session.shared.runtime.random();
        let scan = Scan::new(rows, filter, &self.table.schema, seed)?.with(reversed, limit);
        Ok(Read { table: self, scan })
    }

    pub fn check(&self, row: &RowMutation) -> Result<()> {
        row.check(&self.table.schema, self.session.shared.runtime.now_micros())
    }

    /// Applies rows that have passed [`Self::check`], each atomically and those with the same key
    /// in order. Returns when they are durable, with the position and error of each that failed.
    pub async fn mutate(&self, rows: &[RowMutation]) -> Vec<(usize, Error)> {
        let schema = &self.table.schema;
        let mut routed: Vec<_> =
            rows.iter().enumerate().map(|(at, row)| (self.locate(&row.row), at)).collect();
        routed.sort_unstable();
        let is_blind = |at: usize| !rows[at].reads_row();
        let mut steps = Vec::new();
        for step in routed.chunk_by(|a, b| a.0 == b.0 && is_blind(a.1) && is_blind(b.1)) {
            let batch: Vec<&RowMutation> = step.iter().map(|&(_, at)| &rows[at]).collect();
            let hosted = &self.tablets[step[0].0];
            self.admit(hosted, batch.iter().map(|row| row.bytes()).sum()).await;
            let applied = match batch[..] {
                [row] if row.reads_row() => {
                    Box::pin(hosted.tablet.write_reading(row, schema)).await
                }
                _ => hosted.tablet.write_blind(&batch, schema).await,
            };
            steps.push((step, applied));
        }
        let mut failures = Vec::new();
        for (step, applied) in steps {
            if let Err(error) = self.settle(applied).await {
                failures
                    .extend(step.iter().map(|&(_, at)| (at, retryable_if_safe(&error, &rows[at]))));
            }
        }
        failures
    }

    /// Returns whether the predicate matched.
    pub async fn check_and_mutate(
        &self,
        row: Bytes,
        predicate: Filter,
        if_matched: Vec<Mutation>,
        otherwise: Vec<Mutation>,
    ) -> Result<bool> {
        let schema = &self.table.schema;
        limits::check_row_key("row_key", &row)?;
        if if_matched.is_empty() && otherwise.is_empty() {
            return Err(
                Error::invalid("No mutations provided").within("true_mutations or false_mutations")
            );
        }
        Mutation::check_all("true_mutations", &if_matched, schema)?;
        Mutation::check_all("false_mutations", &otherwise, schema)?;
        let hosted = &self.tablets[self.locate(&row)];
        let branches = [if_matched, otherwise].map(|branch| RowMutation::new(row.clone(), branch));
        self.admit(hosted, branches[0].bytes().max(branches[1].bytes())).await;
        let (matched, receipt) =
            hosted.tablet.check_and_mutate(predicate, branches, schema).await?;
        self.settle(Ok(receipt)).await.map(|()| matched)
    }

    pub async fn read_modify_write(
        &self,
        row: &[u8],
        rules: &[ModifyRule],
    ) -> Result<Vec<OwnedCell>> {
        limits::check_row_key("row_key", row)?;
        ModifyRule::check_all(rules, &self.table.schema)?;
        let hosted = &self.tablets[self.locate(row)];
        self.admit(hosted, row.len()).await;
        let outcome = hosted.tablet.read_modify_write(row, rules, &self.table.schema).await;
        // A refusal that rests on the row's contents can reveal a pending write too.
        if outcome.as_ref().err().is_none_or(|error| *error.kind() != ErrorKind::Unavailable) {
            self.settle(Ok(hosted.tablet.receipt())).await?;
        }
        outcome
    }

    /// The end of each tablet within `range`, with the bytes up to there. The last is the end
    /// of the range; an empty key is the end of the table.
    pub fn sample_keys(&self, range: &RowRange) -> Vec<(Bytes, u64)> {
        let mut bytes = 0;
        let sample = |hosted: &Arc<HostedTablet>| {
            let part =
                Some(hosted.tablet.range().intersect(range)).filter(|part| !part.is_empty())?;
            bytes += hosted.tablet.meta().runs.iter().map(Run::bytes).sum::<u64>();
            bytes += hosted.tablet.backlog().bytes as u64;
            Some((part.end.unwrap_or_default(), bytes))
        };
        self.tablets.iter().filter_map(sample).collect()
    }

    pub(crate) async fn run(&self, command: TableCommand) -> Result<()> {
        let (session, command) = (&self.session, &command);
        let run_on = async |hosted: &Arc<HostedTablet>| match *command {
            TableCommand::Flush => hosted.flush(session).await,
            TableCommand::Compact { major } => {
                let compaction = hosted.clone().compact_now(session.clone(), major);
                session.shared.runtime.spawn_background(compaction).await
            }
            TableCommand::DropRows(ref range) => {
                let part = hosted.tablet.range().intersect(range);
                if part.is_empty() {
                    return Ok(());
                }
                self.settle(hosted.tablet.drop_range(&part).await).await?;
                // The flush lets go of the files that the drop covers.
                hosted.flush(session).await
            }
        };
        try_join_all(self.tablets.iter().map(run_on)).await?;
        session.trim_log().await
    }

    /// Ends the table's service. Reads that have begun may finish.
    pub(crate) fn close(&self) {
        for hosted in &self.tablets {
            hosted.is_live.store(false, Relaxed);
            hosted.tablet.abandon(Error::unavailable(format!(
                "table {} was just replaced or deleted",
                self.table.name
            )));
        }
    }

    fn locate(&self, row: &[u8]) -> usize {
        self.tablets.partition_point(|hosted| hosted.tablet.range().ends_by(row))
    }

    /// Holds a writer back while memory is short or compaction is behind.
    async fn admit(&self, hosted: &HostedTablet, bytes: usize) {
        if self.session.is_pressing(hosted.tablet.backlog())
            && !hosted.flush_is_queued.load(Relaxed)
        {
            self.session.needs_maintenance.notify_one();
        }
        self.session.shared.memtables.wait_for_room().await;
        hosted.pace(bytes).await;
    }

    async fn settle(&self, applied: Result<Receipt>) -> Result<()> {
        applied?.durable(&self.session.shared).await
    }
}

/// Clients resend on UNAVAILABLE. That is right for an undecided write unless it would count twice.
fn retryable_if_safe(error: &Error, row: &RowMutation) -> Error {
    match error.kind() {
        ErrorKind::Unknown if !row.is_unsafe_to_repeat() => Error::unavailable(error.to_string()),
        _ => error.clone(),
    }
}

impl Read {
    pub fn is_finished(&self) -> bool {
        self.scan.next_range().is_none()
    }

    /// Gives `sink` the next page of rows, which may have none.
    pub async fn next_page(&mut self, sink: &mut impl RowSink) -> Result<()> {
        let HostedTable { table, tablets, session } = &*self.table;
        let now = table
            .snapshot()
            .map_or_else(|| session.shared.runtime.now_micros(), |s| s.started_micros);
        while let Some(range) = self.scan.next_range() {
            let at = match (self.scan.is_reversed(), &range.end) {
                (false, _) => self.table.locate(&range.start),
                (true, None) => tablets.len() - 1,
                (true, Some(end)) => {
                    tablets.partition_point(|hosted| hosted.tablet.range().start < end) - 1
                }
            };
            if !tablets[at].tablet.read_page(&mut self.scan, now, sink).await? {
                break;
            }
        }
        Ok(())
    }

    pub fn stats(&self) -> ScanStats {
        self.scan.stats()
    }

    /// The last row that was looked at, whether or not the filter passed it.
    pub fn last_row(&self) -> &[u8] {
        self.scan.last_row()
    }
}
