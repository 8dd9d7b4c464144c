//! More than a node can take. It holds callers back or refuses them, stays within its memory, and
//! goes on serving.

mod server;

use std::time::Duration;

use futures::future::join_all;
use ostraca_client::{Client, FamilySettings, Query, Table, mutations};
use ostraca_model::codec::put_varint;
use ostraca_proto::codec::Protobuf;
use ostraca_proto::data::bigtable_client::BigtableClient;
use ostraca_proto::data::{Encoded, MutateRowRequest, ReadRowsRequest};
use ostraca_proto::v1::CollectGarbageRequest;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use server::Server;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status, Streaming};

const MEMORY_MIB: usize = 256;
const CONNECTIONS: usize = 1000;
const ROWS: usize = 8000;

fn start(store: &tempfile::TempDir, roles: &str) -> Server {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let (store, memory) = (store.path().to_str().unwrap(), format!("{MEMORY_MIB}MiB"));
    Server::start(&["--store", store, "--memory", &memory, "--roles", roles, "--lease", "60s"])
}

fn assert_within_memory(server: &Server) {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.process.id())).unwrap();
    let kib = |label| {
        status
            .split_once(label)
            .unwrap()
            .1
            .split_whitespace()
            .next()
            .unwrap()
            .parse::<usize>()
            .unwrap()
    };
    // The program's own pages are no part of the budget, and unoptimised they are 40 MiB.
    let peak_mib = (kib("VmHWM:") - kib("RssFile:")) >> 10;
    println!("peak memory {peak_mib} MiB");
    assert!(peak_mib < MEMORY_MIB);
}

async fn create(server: &Server) -> Table {
    let (client, families) = (Client::connect(&server.address), [("f", FamilySettings::default())]);
    client.create_table("t", &families, vec![]).await.unwrap()
}

async fn connect(server: &Server) -> Channel {
    let endpoint = Endpoint::from_shared(format!("http://{}", server.address)).unwrap();
    endpoint.initial_stream_window_size(64 << 10).connect().await.unwrap()
}

async fn connect_many(server: &Server, count: usize) -> Vec<BigtableClient<Channel>> {
    let mut clients = Vec::new();
    for _ in 0..count {
        clients.push(BigtableClient::new(connect(server).await));
    }
    clients
}

/// Scans that are begun, each on a connection of its own, and then not read.
async fn stall(server: &Server, table: &Table, count: usize) -> Vec<Streaming<Encoded>> {
    let begin = async |mut client: BigtableClient<Channel>| {
        let scan = ReadRowsRequest { table_name: table.name(), ..Default::default() };
        let mut request = Request::new(scan);
        request.set_timeout(Duration::from_secs(8));
        client.read_rows(request).await.map(tonic::Response::into_inner)
    };
    let begun = join_all(connect_many(server, count).await.into_iter().map(begin)).await;
    let is_turned_away =
        |status: &Status| [Code::Unavailable, Code::Cancelled].contains(&status.code());
    begun
        .into_iter()
        .filter_map(|scan| scan.inspect_err(|e| assert!(is_turned_away(e), "{e}")).ok())
        .collect()
}

#[tokio::test]
async fn scans_that_nobody_reads_neither_grow_a_node_nor_stop_other_calls() {
    let store = tempfile::tempdir().unwrap();
    let (owner, gateway) = (start(&store, "master,tablets,gateway"), start(&store, "gateway"));
    let table = create(&owner).await;
    let entry = |row| {
        mutations::entry(format!("{row:05}"), vec![mutations::set("f", "q", 0, vec![7; 1000])])
    };
    table.mutate_rows((0..ROWS).map(entry).collect()).await.unwrap();
    table.flush().await.unwrap();

    for server in [&owner, &gateway] {
        let options = ostraca_client::Options { through_gateway: true, ..Default::default() };
        let client = Client::with_options(&server.address, options);
        let table = client.table("t");
        let some = stall(server, &table, 100).await;
        assert_eq!((some.len(), table.read(Query::default()).await.unwrap().len()), (100, ROWS));

        let many = stall(server, &table, CONNECTIONS).await;
        table.mutate_rows(vec![entry(0)]).await.unwrap();
        assert!(table.get("00001").await.unwrap().is_some());
        table.compact(true).await.unwrap();
        drop((some, many));
        assert_eq!(table.read(Query::default()).await.unwrap().len(), ROWS);
        let files_in_use = async || {
            client
                .admin()
                .collect_garbage(CollectGarbageRequest {})
                .await
                .unwrap()
                .get_ref()
                .files_in_use
        };
        let released = async { while files_in_use().await > 0 {} };
        tokio::time::timeout(Duration::from_mins(1), released).await.unwrap();
    }
    assert_within_memory(&owner);
    assert_within_memory(&gateway);
}

#[tokio::test]
async fn a_flood_of_large_writes_is_applied_or_refused_whole() {
    let store = tempfile::tempdir().unwrap();
    let server = start(&store, "master,tablets,gateway");
    let (table, value) = (create(&server).await, bytes::Bytes::from(vec![7; 600 << 10]));
    let write = async |(row, mut client): (usize, BigtableClient<Channel>)| {
        let (row_key, mutations) =
            (format!("{row:04}").into(), vec![mutations::set("f", "q", 0, value.clone())]);
        let request =
            MutateRowRequest { table_name: table.name(), row_key, mutations, ..Default::default() };
        let answer = client.mutate_row(request).await;
        answer
            .inspect_err(|status| assert_eq!(status.code(), Code::Unavailable, "{status}"))
            .ok()
            .map(|_| row)
    };
    let clients = connect_many(&server, CONNECTIONS).await;
    let options = ostraca_client::Options { through_gateway: true, ..Default::default() };
    let reader = Client::with_options(&server.address, options).table("t");
    let read = async {
        loop {
            assert_eq!(reader.get("absent").await, Ok(None));
        }
    };
    let written = tokio::select! {
        written = join_all(clients.into_iter().enumerate().map(write)) => written,
        never = read => never,
    };
    let keys = Query::default().filter(ostraca_client::Filter::new().strip_values());
    let found = table.read(keys).await.unwrap().into_iter().map(|row| row.key);
    assert!(found.eq(written.iter().flatten().map(|row| format!("{row:04}"))));
    assert!(written.iter().any(Option::is_some) && written.contains(&None));
    assert_within_memory(&server);
}

/// Messages within messages, innermost first, as the keys of the fields that hold them.
fn nest(keys: impl Iterator<Item = u8>) -> Vec<u8> {
    let mut backwards = Vec::new();
    for key in keys {
        let mut head = vec![key];
        put_varint(&mut head, backwards.len() as u64);
        backwards.extend(head.into_iter().rev());
    }
    backwards.into_iter().rev().collect()
}

#[tokio::test]
async fn oversized_and_deeply_nested_requests_are_refused() {
    let store = tempfile::tempdir().unwrap();
    let server = start(&store, "master,tablets,gateway");
    let table = create(&server).await;
    let (read, create) = (
        "/google.bigtable.v2.Bigtable/ReadRows",
        "/google.bigtable.admin.v2.BigtableTableAdmin/CreateTable",
    );
    let chains = [0x0a; 200_000].into_iter().chain([0x1a]);
    let unions = [0x22, 0x0a].repeat(100_000).into_iter().chain([0x22, 0x0a, 0x12, 0x1a, 0x1a]);
    let cases = [
        (read, vec![0; 257 << 20], Code::OutOfRange, "too large"),
        (read, nest(chains), Code::InvalidArgument, "recursion limit"),
        (create, nest(unions), Code::InvalidArgument, "recursion limit"),
    ];
    for (path, message, code, cause) in cases {
        let mut client = tonic::client::Grpc::new(connect(&server).await);
        client.ready().await.unwrap();
        let (request, codec) =
            (Request::new(Encoded(message.into())), Protobuf::<Encoded, Encoded>::default());
        let refusal = client.unary(request, path.parse().unwrap(), codec).await.unwrap_err();
        assert!(refusal.code() == code && refusal.message().contains(cause), "{refusal:.300}");
    }
    assert_eq!(table.get("row").await, Ok(None));
    assert_within_memory(&server);
}
