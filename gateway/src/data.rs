//! `google.bigtable.v2.Bigtable`.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use ostraca_client::routing::Routed;
use ostraca_model::{Error, ErrorKind, Result};
use ostraca_proto::data::bigtable_server::Bigtable;
use ostraca_proto::data::mutate_rows_response::Entry;
use ostraca_proto::data::*;
use ostraca_proto::rows::is_light_write;
use ostraca_proto::{Reply, reply, rpc_status};
use ostraca_runtime::Task;
use tonic::metadata::MetadataMap;
use tonic::{Request, Status};

use crate::Gateway;
use crate::read_stream::ReadStream;

/// Keeps a message below 4 MiB even when every entry has a long error.
const STATUSES_PER_MESSAGE: usize = 4096;
const HOLD_WITHOUT_DEADLINE: Duration = Duration::from_secs(60);
/// A request is given up this long before its deadline, so that the client learns why.
const TIME_TO_ANSWER: Duration = Duration::from_millis(50);

type Stream<T> = BoxStream<'static, Result<T, Status>>;

#[tonic::async_trait]
impl Bigtable for Gateway {
    type ReadRowsStream = Stream<Encoded>;
    type SampleRowKeysStream = Stream<SampleRowKeysResponse>;
    type MutateRowsStream = Stream<MutateRowsResponse>;

    async fn read_rows(&self, request: Request<ReadRowsRequest>) -> Reply<Stream<Encoded>> {
        let (headers, _, request) = request.into_parts();
        reply(self.start_read(&headers, request).await)
    }

    async fn sample_row_keys(
        &self,
        request: Request<SampleRowKeysRequest>,
    ) -> Reply<Self::SampleRowKeysStream> {
        let (headers, _, request) = request.into_parts();
        reply(self.sample(&headers, request).await)
    }

    async fn mutate_row(&self, request: Request<MutateRowRequest>) -> Reply<MutateRowResponse> {
        let (headers, _, request) = request.into_parts();
        reply(self.mutate_one(&headers, request).await)
    }

    async fn mutate_rows(
        &self,
        request: Request<MutateRowsRequest>,
    ) -> Reply<Self::MutateRowsStream> {
        let (headers, _, request) = request.into_parts();
        reply(self.mutate_many(&headers, request).await)
    }

    async fn check_and_mutate_row(
        &self,
        request: Request<CheckAndMutateRowRequest>,
    ) -> Reply<CheckAndMutateRowResponse> {
        let (headers, _, request) = request.into_parts();
        let table =
            self.target(&headers, &request.table_name, &[&request.authorized_view_name]).await;
        let matched = async { table?.check_and_mutate(request).await }.await;
        reply(matched.map(|predicate_matched| CheckAndMutateRowResponse { predicate_matched }))
    }

    async fn read_modify_write_row(
        &self,
        request: Request<ReadModifyWriteRowRequest>,
    ) -> Reply<ReadModifyWriteRowResponse> {
        let (headers, _, request) = request.into_parts();
        let table =
            self.target(&headers, &request.table_name, &[&request.authorized_view_name]).await;
        reply(async { table?.modify(request).await }.await)
    }

    async fn ping_and_warm(&self, _: Request<PingAndWarmRequest>) -> Reply<PingAndWarmResponse> {
        reply(Ok(PingAndWarmResponse {}))
    }

    async fn get_client_configuration(&self, _: Request<()>) -> Reply<ClientConfiguration> {
        reply(Ok(ClientConfiguration { session_configuration: Some(()), stop_polling: true }))
    }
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
    let is_safe = || parse_row_mutation(entry).is_ok_and(|row| row.is_idempotent());
    if *error.kind() == ErrorKind::Unknown && is_safe() {
        Error::unavailable(error.to_string())
    } else {
        error
    }
}

impl Gateway {
    async fn target(
        &self,
        headers: &MetadataMap,
        table_name: &str,
        view_names: &[&str],
    ) -> Result<Routed> {
        self.router.route(target_table(table_name, view_names)?, hold(headers)).await
    }

    async fn start_read(
        &self,
        headers: &MetadataMap,
        request: ReadRowsRequest,
    ) -> Result<Stream<Encoded>> {
        let views = [&*request.authorized_view_name, &request.materialized_view_name];
        let table = self.target(headers, &request.table_name, &views).await?;
        let wants_stats = request.request_stats_view == ReadRowsRequest::FULL_STATS;
        ReadStream::start(table.read(request, Dialect::of(headers))?, wants_stats).await
    }

    async fn sample(
        &self,
        headers: &MetadataMap,
        request: SampleRowKeysRequest,
    ) -> Result<Stream<SampleRowKeysResponse>> {
        let views = [&*request.authorized_view_name, &request.materialized_view_name];
        let table = self.target(headers, &request.table_name, &views).await?;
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

    async fn mutate_one(
        &self,
        headers: &MetadataMap,
        request: MutateRowRequest,
    ) -> Result<MutateRowResponse> {
        let table =
            self.target(headers, &request.table_name, &[&request.authorized_view_name]).await?;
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
        headers: &MetadataMap,
        request: MutateRowsRequest,
    ) -> Result<Stream<MutateRowsResponse>> {
        let table =
            self.target(headers, &request.table_name, &[&request.authorized_view_name]).await?;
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
