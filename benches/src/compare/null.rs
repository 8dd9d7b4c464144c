//! A stock tonic server that stores nothing: what the transport alone costs. It makes up the
//! paper's rows for whatever is asked.

use anyhow::Result;
use futures::stream::{self, BoxStream, StreamExt};
use ostraca_model::{Cell, RowSink};
use ostraca_proto::Reply;
use ostraca_proto::data::bigtable_server::{Bigtable, BigtableServer};
use ostraca_proto::data::*;
use tonic::transport::server::{Server, TcpIncoming};
use tonic::{Request, Response, Status};

use crate::data::{Data, FAMILY, key};

struct Null;

type Stream<T> = BoxStream<'static, Result<T, Status>>;

pub async fn serve() -> Result<()> {
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse()?)?.with_nodelay(Some(true));
    println!("serving on {}", incoming.local_addr()?);
    Ok(Server::builder().serve_with_incoming(BigtableServer::new(Null), incoming).await?)
}

fn make_up(request: ReadRowsRequest) -> Result<Vec<Encoded>> {
    let number = |key: &[u8]| anyhow::Ok(str::from_utf8(&key[..16])?.parse::<u64>()?);
    let (mut encoder, mut value, mut messages) =
        (ChunkEncoder::new(Dialect::WholeRows), Vec::new(), Vec::new());
    for range in parse_row_set(request.rows)?.in_order(false) {
        let start = number(&range.start)?;
        for row in start..range.end.as_deref().map_or(Ok(0), number)?.max(start + 1) {
            Data::PAPER.fill_value(row, 0, &mut value);
            encoder.cell(&Cell {
                row: &key(row),
                family: FAMILY,
                qualifier: &[0; 2],
                timestamp: 1000,
                value: &value,
                label: None,
            })?;
            encoder.end_row();
            messages.extend(encoder.is_full().then(|| encoder.next_message()).flatten());
        }
    }
    messages.extend(encoder.next_message());
    Ok(messages)
}

fn unserved<T>() -> Reply<T> {
    Err(Status::unimplemented("the null server only reads and writes"))
}

#[tonic::async_trait]
impl Bigtable for Null {
    type ReadRowsStream = Stream<Encoded>;
    type SampleRowKeysStream = Stream<SampleRowKeysResponse>;
    type MutateRowsStream = Stream<MutateRowsResponse>;

    async fn read_rows(&self, request: Request<ReadRowsRequest>) -> Reply<Stream<Encoded>> {
        let messages = make_up(request.into_inner())
            .map_err(|error| Status::invalid_argument(error.to_string()))?;
        Ok(Response::new(stream::iter(messages).map(Ok).boxed()))
    }

    async fn mutate_row(&self, _: Request<MutateRowRequest>) -> Reply<MutateRowResponse> {
        Ok(Response::new(MutateRowResponse {}))
    }

    async fn mutate_rows(
        &self,
        request: Request<MutateRowsRequest>,
    ) -> Reply<Stream<MutateRowsResponse>> {
        let succeeded =
            |index| mutate_rows_response::Entry { index, status: Some(Default::default()) };
        let entries = (0..request.get_ref().entries.len() as i64).map(succeeded).collect();
        Ok(Response::new(
            stream::iter([Ok(MutateRowsResponse { entries, rate_limit_info: None })]).boxed(),
        ))
    }

    async fn sample_row_keys(
        &self,
        _: Request<SampleRowKeysRequest>,
    ) -> Reply<Self::SampleRowKeysStream> {
        unserved()
    }

    async fn check_and_mutate_row(
        &self,
        _: Request<CheckAndMutateRowRequest>,
    ) -> Reply<CheckAndMutateRowResponse> {
        unserved()
    }

    async fn read_modify_write_row(
        &self,
        _: Request<ReadModifyWriteRowRequest>,
    ) -> Reply<ReadModifyWriteRowResponse> {
        unserved()
    }

    async fn ping_and_warm(&self, _: Request<PingAndWarmRequest>) -> Reply<PingAndWarmResponse> {
        unserved()
    }

    async fn get_client_configuration(&self, _: Request<()>) -> Reply<ClientConfiguration> {
        unserved()
    }
}
