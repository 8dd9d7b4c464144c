//! `google.bigtable.v2.Bigtable`.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use ostraca_client::routing::Routed;
use ostraca_model::access::{Caller, Families, Level};
use ostraca_model::{Error, ErrorKind, Result};
use ostraca_proto::data::bigtable_server::Bigtable;
use ostraca_proto::data::mutate_rows_response::Entry;
use ostraca_proto::data::*;
use ostraca_proto::rows::is_light_write;
use ostraca_proto::{Reply, caller, reply, rpc_status, to_status};
use ostraca_runtime::Task;
use tonic::metadata::MetadataMap;
use tonic::{Request, Status};

use crate::Gateway;
use crate::access::{SharedCaller, check_mutations, deletes_row, restrict};
use crate::read_stream::ReadStream;

/// Keeps a message below 4 MiB even when every entry has a long error.
const STATUSES_PER_MESSAGE: usize = 4096;
const HOLD_WITHOUT_DEADLINE: Duration = Duration::from_mins(1);
/// A request is given up this long before its deadline, so that the client learns why.
const TIME_TO_ANSWER: Duration = Duration::from_millis(50);

type Stream<T> = BoxStream<'static, Result<T, Status>>;

#[tonic::async_trait]
impl Bigtable for Gateway {
    type ReadRowsStream = Stream<Encoded>;
    type SampleRowKeysStream = Stream<SampleRowKeysResponse>;
    type MutateRowsStream = Stream<MutateRowsResponse>;

    async fn read_rows(&self, request: Request<ReadRowsRequest>) -> Reply<Stream<Encoded>> {
        answer(request, async |call, request| self.start_read(call, request).await).await
    }

    async fn sample_row_keys(
        &self,
        request: Request<SampleRowKeysRequest>,
    ) -> Reply<Self::SampleRowKeysStream> {
        answer(request, async |call, request| self.sample(call, request).await).await
    }

    async fn mutate_row(&self, request: Request<MutateRowRequest>) -> Reply<MutateRowResponse> {
        answer(request, async |call, request| self.mutate_one(call, request).await).await
    }

    async fn mutate_rows(
        &self,
        request: Request<MutateRowsRequest>,
    ) -> Reply<Self::MutateRowsStream> {
        answer(request, async |call, request| self.mutate_many(call, request).await).await
    }

    async fn check_and_mutate_row(
        &self,
        request: Request<CheckAndMutateRowRequest>,
    ) -> Reply<CheckAndMutateRowResponse> {
        answer(request, async |call, request| self.check_and_mutate(call, request).await).await
    }

    async fn read_modify_write_row(
        &self,
        request: Request<ReadModifyWriteRowRequest>,
    ) -> Reply<ReadModifyWriteRowResponse> {
        answer(request, async |call, request| self.modify(call, request).await).await
    }

    async fn ping_and_warm(&self, _: Request<PingAndWarmRequest>) -> Reply<PingAndWarmResponse> {
        reply(Ok(PingAndWarmResponse {}))
    }

    async fn get_client_configuration(&self, _: Request<()>) -> Reply<ClientConfiguration> {
        reply(Ok(ClientConfiguration { session_configuration: Some(()), stop_polling: true }))
    }
}

/// What comes with a request.
struct Call {
    caller: SharedCaller,
    headers: MetadataMap,
}

async fn answer<T, U, F: Future<Output = Result<U>>>(
    request: Request<T>,
    handle: impl FnOnce(Call, T) -> F,
) -> Reply<U> {
    let caller = caller(&request).map_err(to_status)?;
    let (headers, _, message) = request.into_parts();
    reply(handle(Call { caller, headers }, message).await)
}

/// Official clients retry only briefly, so a request waits here, until its deadline, for a
/// tablet that is changing hands.
fn hold(headers: &MetadataMap) -> Duration {
    let deadline = || {
        let text = headers.get("grpc-timeout")?.to_str().ok()?;
        let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
        let nanos = [("H", 3.6e12), ("M", 6e10), ("S", 1e9), ("m", 1e6), ("u", 1e3), ("n", 1.0)];
        let (_, nanos) = nanos.into_iter().find(|(name, _)| *name == unit)?;
        Duration::from_nanos(nanos as u64).checked_mul(count.parse().ok()?)
    };
    deadline()
        .map_or(HOLD_WITHOUT_DEADLINE, |deadline| deadline - TIME_TO_ANSWER.min(deadline / 10))
}

/// Clients resend on UNAVAILABLE. That is right for an undecided write only if it is idempotent.
fn retryable_if_safe(error: Error, entry: &MutateRowsEntry) -> Error {
    if *error.kind() == ErrorKind::Unknown && entry.is_idempotent() {
        Error::unavailable(error.to_string())
    } else {
        error
    }
}

impl Gateway {
    async fn route(&self, call: &Call, table: &str) -> Result<Routed> {
        self.router.route(table, hold(&call.headers)).await
    }

    async fn authorise_writes<'a>(
        &self,
        caller: &Caller,
        table: &str,
        mutations: impl Iterator<Item = &'a Mutation> + Clone,
    ) -> Result<()> {
        if caller.families(Level::Write, table)? == Families::All {
            return Ok(());
        }
        check_mutations(caller, table, mutations.clone())?;
        if mutations.into_iter().any(deletes_row) {
            Box::pin(self.require_every_family(caller, table)).await
        } else {
            Ok(())
        }
    }

    /// Deleting rows takes the right to write all of their families.
    pub(crate) async fn require_every_family(&self, caller: &Caller, table: &str) -> Result<()> {
        let (allowed, (_, entry)) =
            (caller.families(Level::Write, table)?, self.locator.entry(table).await?);
        match entry.table.schema.families().iter().all(|family| allowed.contains(&family.name)) {
            true => Ok(()),
            false => caller.require(Level::Write, table),
        }
    }

    async fn check_and_mutate(
        &self,
        call: Call,
        mut request: CheckAndMutateRowRequest,
    ) -> Result<CheckAndMutateRowResponse> {
        let table = target_table(&request.table_name, &[&request.authorized_view_name])?;
        request.predicate_filter =
            restrict(request.predicate_filter.take(), &call.caller.families(Level::Read, table)?);
        self.authorise_writes(
            &call.caller,
            table,
            request.true_mutations.iter().chain(&request.false_mutations),
        )
        .await?;
        let predicate_matched = self.route(&call, table).await?.check_and_mutate(request).await?;
        Ok(CheckAndMutateRowResponse { predicate_matched })
    }

    /// It returns what it reads, so it takes both rights.
    async fn modify(
        &self,
        call: Call,
        request: ReadModifyWriteRowRequest,
    ) -> Result<ReadModifyWriteRowResponse> {
        let table = target_table(&request.table_name, &[&request.authorized_view_name])?;
        for level in [Level::Read, Level::Write] {
            call.caller.families(level, table)?;
            request
                .rules
                .iter()
                .try_for_each(|rule| call.caller.require_family(level, table, &rule.family_name))?;
        }
        self.route(&call, table).await?.modify(request).await
    }

    async fn start_read(
        &self,
        call: Call,
        mut request: ReadRowsRequest,
    ) -> Result<Stream<Encoded>> {
        let table = target_table(
            &request.table_name,
            &[&request.authorized_view_name, &request.materialized_view_name],
        )?;
        let families = call.caller.families(Level::Read, table)?;
        request.filter = restrict(request.filter.take(), &families);
        let (routed, wants_stats) = (
            self.route(&call, table).await?,
            request.request_stats_view == ReadRowsRequest::FULL_STATS,
        );
        ReadStream::start(
            routed.read(request, Dialect::of(&call.headers))?,
            wants_stats,
            families != Families::All,
        )
        .await
    }

    async fn sample(
        &self,
        call: Call,
        request: SampleRowKeysRequest,
    ) -> Result<Stream<SampleRowKeysResponse>> {
        let table = target_table(
            &request.table_name,
            &[&request.authorized_view_name, &request.materialized_view_name],
        )?;
        call.caller.families(Level::Read, table)?;
        let table = self.route(&call, table).await?;
        let range = request.row_range.unwrap_or_default();
        let closed_end = match &range.end_key {
            Some(row_range::EndKey::EndKeyClosed(key)) => Some(key.clone()),
            _ => None,
        };
        let mut samples = table.sample_keys(&parse_row_range("row_range", range)?).await?;
        if let Some(end) = closed_end
            && let Some(last) = samples.pop()
        {
            samples.retain(|(key, _)| *key != end);
            samples.push((end, last.1));
        }
        let message =
            |(row_key, bytes)| Ok(SampleRowKeysResponse { row_key, offset_bytes: bytes as i64 });
        Ok(stream::iter(samples).map(message).boxed())
    }

    async fn mutate_one(&self, call: Call, request: MutateRowRequest) -> Result<MutateRowResponse> {
        let table = target_table(&request.table_name, &[&request.authorized_view_name])?;
        self.authorise_writes(&call.caller, table, request.mutations.iter()).await?;
        let table = self.route(&call, table).await?;
        let MutateRowRequest { row_key, mutations, idempotency, .. } = request;
        let only_entry = Arc::new(vec![MutateRowsEntry { row_key, mutations, idempotency }]);
        table
            .mutate_row(&only_entry)
            .await
            .map(|()| MutateRowResponse {})
            .map_err(|error| retryable_if_safe(error, &only_entry[0]))
    }

    async fn mutate_many(
        &self,
        call: Call,
        request: MutateRowsRequest,
    ) -> Result<Stream<MutateRowsResponse>> {
        let table = target_table(&request.table_name, &[&request.authorized_view_name])?;
        fn mutations_of(entry: &MutateRowsEntry) -> &[Mutation] {
            &entry.mutations
        }
        self.authorise_writes(&call.caller, table, request.entries.iter().flat_map(mutations_of))
            .await?;
        let table = self.route(&call, table).await?;
        let (count, batch) = (request.entries.len(), Arc::new(request.entries));
        if count == 0 {
            return Err(Error::invalid("No mutations provided").within("entries"));
        }
        let apply = async move {
            let succeeded = |index| Entry { index, status: Some(Default::default()) };
            let mut entries: Vec<Entry> = (0..count as i64).map(succeeded).collect();
            for (index, error) in table.mutate_rows(&batch).await? {
                entries[index].status = Some(rpc_status(&retryable_if_safe(error, &batch[index])));
            }
            Result::Ok(entries)
        };
        let entries = if is_light_write(count) { apply.await } else { Task::spawn(apply).await }?;
        let message = |entries| Ok(MutateRowsResponse { entries, rate_limit_info: None });
        Ok(stream::iter(entries).chunks(STATUSES_PER_MESSAGE.min(count)).map(message).boxed())
    }
}
