//! Writes, and which of them may be sent again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::join_all;
use ostraca_model::{Error, ErrorKind, Incarnation, Result, limits};
use ostraca_proto::data::{
    CheckAndMutateRowRequest, MutateRowsEntry, ReadModifyWriteRowRequest,
    ReadModifyWriteRowResponse, check_entries, check_nesting,
};
use ostraca_proto::rows::{Mutate, Outcome, Work};

use super::{Routed, wrong_answer};

/// The position and error of each entry that failed.
type Failures = Vec<(usize, Error)>;

struct Batch<'a> {
    entries: &'a Arc<Vec<MutateRowsEntry>>,
    /// Whether the caller's request has a list of entries for an error to point into.
    is_list: bool,
}

impl Batch<'_> {
    /// As on Cloud Bigtable, one bad entry fails them all.
    fn rejected(&self, all: &[usize], (bad, error): (usize, Error)) -> Failures {
        let error =
            if self.is_list { error.within(format!("entries[{}]", all[bad])) } else { error };
        fail_all(all, &error)
    }
}

fn fail_all(positions: &[usize], error: &Error) -> Failures {
    positions.iter().map(|&at| (at, error.clone())).collect()
}

impl Routed {
    pub async fn mutate_row(self, only_entry: &Arc<Vec<MutateRowsEntry>>) -> Result<()> {
        let batch = Batch { entries: only_entry, is_list: false };
        self.mutate(&batch).await?.pop().map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Applies each entry atomically. If one is not valid, none is applied.
    pub async fn mutate_rows(self, entries: &Arc<Vec<MutateRowsEntry>>) -> Result<Failures> {
        let mutations = entries.iter().map(|entry| entry.mutations.len().max(1)).sum();
        limits::check_count("the mutations of entries", mutations, limits::MUTATIONS_PER_REQUEST)?;
        self.mutate(&Batch { entries, is_list: true }).await
    }

    async fn mutate(mut self, batch: &Batch<'_>) -> Result<Failures> {
        let mut pending: Vec<usize> = (0..batch.entries.len()).collect();
        let (mut failures, mut maybe_applied) = (Vec::new(), BTreeSet::new());
        loop {
            let mut last_error = None;
            for (at, error) in self.attempt(batch, &std::mem::take(&mut pending)).await {
                match error.kind() {
                    ErrorKind::Unavailable => {}
                    ErrorKind::Unknown if batch.entries[at].is_idempotent() => {
                        maybe_applied.extend([at])
                    }
                    _ => {
                        failures.push((at, error));
                        continue;
                    }
                }
                pending.push(at);
                last_error = Some(error);
            }
            pending.sort_unstable();
            let Some(error) = last_error else { break };
            match Box::pin(self.recover_from(error)).await {
                Ok(()) => {}
                Err(error)
                    if !error.is_transient()
                        && pending.len() == batch.entries.len()
                        && maybe_applied.is_empty() =>
                {
                    return Err(error);
                }
                Err(error) => {
                    let kind = if error.is_transient() {
                        ErrorKind::Unavailable
                    } else {
                        error.kind().clone()
                    };
                    failures.extend(fail_all(&pending, &Error::new(kind, error.to_string())));
                    break;
                }
            }
        }
        for (_, error) in failures.iter_mut().filter(|(at, _)| maybe_applied.contains(at)) {
            *error = Error::unknown(error.to_string());
        }
        failures.sort_by_key(|(at, _)| *at);
        Ok(failures)
    }

    async fn attempt(&self, batch: &Batch<'_>, positions: &[usize]) -> Failures {
        let owner_of =
            |at: usize| self.routes.owner(self.routes.stretch_of(&batch.entries[at].row_key));
        let Some(first) = positions.first().map(|&at| owner_of(at)) else { return Vec::new() };
        if positions.iter().all(|&at| owner_of(at) == first) {
            return self.send_part(batch, first, positions, None).await;
        }
        // No owner sees the whole batch, so it is checked here, against a schema that each
        // confirms.
        let schema = &self.routes.table.schema;
        match check_entries(
            positions.iter().map(|&at| &batch.entries[at]),
            schema,
            self.router.runtime.now_micros(),
        ) {
            Ok(_) => {}
            Err(fault) if self.is_fresh => return batch.rejected(positions, fault),
            Err((_, error)) => return fail_all(positions, &Error::unavailable(error.to_string())),
        }
        let mut parts = BTreeMap::<_, Vec<_>>::new();
        positions.iter().for_each(|&at| parts.entry(owner_of(at)).or_default().push(at));
        let sends: Vec<_> = parts
            .iter()
            .map(|(owner, part)| self.send_part(batch, *owner, part, Some(schema.version)))
            .collect();
        Box::pin(join_all(sends)).await.concat()
    }

    async fn send_part(
        &self,
        batch: &Batch<'_>,
        owner: Incarnation,
        part: &[usize],
        schema_version: Option<u64>,
    ) -> Failures {
        let work = Work::Mutate(Mutate::new(batch.entries, part, schema_version));
        match self.send(owner, work).await {
            Ok(Outcome::Mutated(answer)) => answer
                .failures
                .into_iter()
                .map(|failed| (part[failed.index as usize], failed.into_error()))
                .collect(),
            Ok(Outcome::Rejected(bad)) => {
                batch.rejected(part, (bad.index as usize, bad.into_error()))
            }
            Ok(_) => fail_all(part, &wrong_answer()),
            Err(error) => fail_all(part, &error),
        }
    }

    /// Returns whether the predicate matched.
    pub async fn check_and_mutate(self, request: CheckAndMutateRowRequest) -> Result<bool> {
        check_nesting("predicate_filter", request.predicate_filter.as_ref())?;
        match self.at_most_once(&request.row_key.clone(), Work::Check(request)).await? {
            Outcome::Matched(matched) => Ok(matched),
            _ => Err(wrong_answer()),
        }
    }

    pub async fn modify(
        self,
        request: ReadModifyWriteRowRequest,
    ) -> Result<ReadModifyWriteRowResponse> {
        match self.at_most_once(&request.row_key.clone(), Work::Modify(request)).await? {
            Outcome::Modified(response) => Ok(response),
            _ => Err(wrong_answer()),
        }
    }

    async fn at_most_once(mut self, row: &[u8], work: Work) -> Result<Outcome> {
        loop {
            match self.send(self.routes.owner(self.routes.stretch_of(row)), work.clone()).await {
                Err(error) if *error.kind() == ErrorKind::Unavailable => {
                    Box::pin(self.recover_from(error)).await?
                }
                answer => return answer,
            }
        }
    }
}
