//! `google.bigtable.v2.Bigtable`.

use std::sync::Arc;

use futures::stream::{self, BoxStream, StreamExt};
use ostraca_model::{Error, Result, limits};
use ostraca_proto::data::bigtable_server::Bigtable;
use ostraca_proto::data::mutate_rows_response::Entry;
use ostraca_proto::data::*;
use ostraca_proto::{Reply, reply, rpc_status};
use ostraca_tablet_server::HostedTable;
use tonic::{Request, Status};

use crate::Gateway;
use crate::read_stream::ReadStream;

/// Keeps a message below 4 MiB even when every entry has a long error.
const STATUSES_PER_MESSAGE: usize = 4096;

type Stream<T> = BoxStream<'static, Result<T, Status>>;

#[tonic::async_trait]
impl Bigtable for Gateway {
    type ReadRowsStream = Stream<Encoded>;
    type SampleRowKeysStream = Stream<SampleRowKeysResponse>;
    type MutateRowsStream = Stream<MutateRowsResponse>;

    async fn read_rows(&self, request: Request<ReadRowsRequest>) -> Reply<Stream<Encoded>> {
        let dialect = Dialect::of(request.metadata());
        reply(self.start_read(request.into_inner(), dialect).await)
    }

    async fn sample_row_keys(
        &self,
        request: Request<SampleRowKeysRequest>,
    ) -> Reply<Self::SampleRowKeysStream> {
        reply(self.sample(request.into_inner()).await)
    }

    async fn mutate_row(&self, request: Request<MutateRowRequest>) -> Reply<MutateRowResponse> {
        reply(self.mutate_one(request.into_inner()).await)
    }

    async fn mutate_rows(
        &self,
        request: Request<MutateRowsRequest>,
    ) -> Reply<Self::MutateRowsStream> {
        reply(self.mutate_many(request.into_inner()).await)
    }

    async fn check_and_mutate_row(
        &self,
        request: Request<CheckAndMutateRowRequest>,
    ) -> Reply<CheckAndMutateRowResponse> {
        reply(self.check_and_mutate(request.into_inner()).await)
    }

    async fn read_modify_write_row(
        &self,
        request: Request<ReadModifyWriteRowRequest>,
    ) -> Reply<ReadModifyWriteRowResponse> {
        reply(self.read_modify_write(request.into_inner()).await)
    }

    async fn ping_and_warm(&self, _: Request<PingAndWarmRequest>) -> Reply<PingAndWarmResponse> {
        reply(Ok(PingAndWarmResponse {}))
    }

    async fn get_client_configuration(&self, _: Request<()>) -> Reply<ClientConfiguration> {
        reply(Ok(ClientConfiguration { session_configuration: Some(()), stop_polling: true }))
    }
}

impl Gateway {
    async fn target(&self, table_name: &str, view_names: &[&str]) -> Result<Arc<HostedTable>> {
        self.tablets.table(target_table(table_name, view_names)?).await
    }

    async fn start_read(
        &self,
        request: ReadRowsRequest,
        dialect: Dialect,
    ) -> Result<Stream<Encoded>> {
        let views = [&*request.authorized_view_name, &request.materialized_view_name];
        let table = self.target(&request.table_name, &views).await?;
        let limit = u64::try_from(request.rows_limit)
            .map_err(|_| Error::invalid("rows_limit is negative"))?;
        let mut encoder = ChunkEncoder::new(dialect);
        encoder.expect_rows(request.rows.as_ref().map_or(0, |rows| rows.row_keys.len()));
        let (rows, filter) =
            (parse_row_set(request.rows)?, parse_filter("filter", request.filter)?);
        let read = table.read(rows, filter, request.reversed, (limit > 0).then_some(limit))?;
        let wants_stats = request.request_stats_view == ReadRowsRequest::FULL_STATS;
        ReadStream::start(read, encoder, wants_stats).await
    }

    async fn sample(&self, request: SampleRowKeysRequest) -> Result<Stream<SampleRowKeysResponse>> {
        let views = [&*request.authorized_view_name, &request.materialized_view_name];
        let table = self.target(&request.table_name, &views).await?;
        let range = request.row_range.unwrap_or_default();
        let closed_end = match &range.end_key {
            Some(row_range::EndKey::EndKeyClosed(key)) => Some(key.clone()),
            _ => None,
        };
        let mut samples = table.sample_keys(&parse_row_range("row_range", range)?);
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

    async fn mutate_one(&self, request: MutateRowRequest) -> Result<MutateRowResponse> {
        let table = self.target(&request.table_name, &[&request.authorized_view_name]).await?;
        let MutateRowRequest { row_key, mutations, idempotency, .. } = request;
        let row = parse_row_mutation(MutateRowsEntry { row_key, mutations, idempotency })?;
        table.check(&row)?;
        table.mutate(&[row]).await.pop().map_or(Ok(MutateRowResponse {}), |(_, error)| Err(error))
    }

    async fn mutate_many(&self, request: MutateRowsRequest) -> Result<Stream<MutateRowsResponse>> {
        let table = self.target(&request.table_name, &[&request.authorized_view_name]).await?;
        let count = request.entries.len();
        if count == 0 {
            return Err(Error::invalid("No mutations provided").within("entries"));
        }
        let mutations = request.entries.iter().map(|entry| entry.mutations.len().max(1)).sum();
        limits::check_count("the mutations of entries", mutations, limits::MUTATIONS_PER_REQUEST)?;
        let parse = |(index, entry)| {
            let row = parse_row_mutation(entry).and_then(|row| table.check(&row).map(|()| row));
            row.map_err(|error| error.within(format!("entries[{index}]")))
        };
        // As on Cloud Bigtable, one bad entry fails them all, and nothing is written.
        let failures =
            match request.entries.into_iter().enumerate().map(parse).collect::<Result<Vec<_>>>() {
                Ok(rows) => table.mutate(&rows).await,
                Err(error) => (0..count).map(|index| (index, error.clone())).collect(),
            };
        let succeeded = |index| Entry { index, status: Some(Default::default()) };
        let mut entries: Vec<Entry> = (0..count as i64).map(succeeded).collect();
        for (index, error) in failures {
            entries[index].status = Some(rpc_status(&error));
        }
        let message = |entries| Ok(MutateRowsResponse { entries, rate_limit_info: None });
        Ok(stream::iter(entries).chunks(STATUSES_PER_MESSAGE.min(count)).map(message).boxed())
    }

    async fn check_and_mutate(
        &self,
        request: CheckAndMutateRowRequest,
    ) -> Result<CheckAndMutateRowResponse> {
        let table = self.target(&request.table_name, &[&request.authorized_view_name]).await?;
        let matched = table.check_and_mutate(
            request.row_key,
            parse_filter("predicate_filter", request.predicate_filter)?,
            parse_mutations("true_mutations", request.true_mutations)?,
            parse_mutations("false_mutations", request.false_mutations)?,
        );
        Ok(CheckAndMutateRowResponse { predicate_matched: matched.await? })
    }

    async fn read_modify_write(
        &self,
        request: ReadModifyWriteRowRequest,
    ) -> Result<ReadModifyWriteRowResponse> {
        let table = self.target(&request.table_name, &[&request.authorized_view_name]).await?;
        let cells = table.read_modify_write(&request.row_key, &parse_rules(request.rules)?).await?;
        Ok(ReadModifyWriteRowResponse { row: Some(encode_row(request.row_key, &cells)) })
    }
}
