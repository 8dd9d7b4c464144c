//! Every RPC and HTTP route, with no token, a wrong one, a revoked one, and each that is too weak.

use std::collections::BTreeMap;
use std::io::{Read as _, Write as _};

use bytes::Bytes;
use futures::future::join_all;
use futures::{TryStreamExt, stream};
use ostraca_client::{Client, Options};
use ostraca_gateway::Console;
use ostraca_model::codec::{put_cbor, put_sized};
use ostraca_proto::codec::{Encoded, Protobuf};
use ostraca_proto::control::node_client::NodeClient;
use ostraca_proto::rows::{self, Answer, Call, Outcome, Work};
use ostraca_proto::{RPC_PATHS, Routes, to_status};
use prost::Message;
use serde_json::json;
use tonic::{Code, Request, Status};

use crate::{Cluster, INSTANCE, eventually};

/// What the calls are about. None of it exists, so they do no harm.
const PROJECT: &str = "projects/p";
const OTHER: &str = "projects/p/instances/i";
const TABLE: &str = "projects/p/instances/i/tables/t";
const CLUSTER: &str = "projects/p/instances/i/clusters/c";

/// The tokens, each named for what it has.
const HOLDERS: [&str; 8] =
    ["stranger", "reader", "writer", "user", "table-admin", "instance-admin", "monitor", "root"];
type Allowed = &'static [&'static str];
const NO_TOKEN: Allowed = &["anyone"];
const ANY_TOKEN: Allowed = &HOLDERS;
const KNOW: Allowed = &["reader", "writer", "user", "table-admin", "instance-admin", "root"];
const READ: Allowed = &["reader", "user", "table-admin", "instance-admin", "root"];
const WRITE: Allowed = &["writer", "user", "table-admin", "instance-admin", "root"];
const BOTH: Allowed = &["user", "table-admin", "instance-admin", "root"];
const TABLE_ADMIN: Allowed = &["table-admin", "instance-admin", "root"];
const INSTANCE_ADMIN: Allowed = &["instance-admin", "root"];
const HOT_TABLETS: Allowed = &["instance-admin", "monitor", "root"];
const MONITOR: Allowed = &["monitor", "root"];
const ROOT: Allowed = &["root"];
const NODES: Allowed = &[];

/// One length-prefixed protobuf field.
fn field(tag: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut out = vec![tag << 3 | 2];
    put_sized(&mut out, content.as_ref());
    out
}

/// Who may make a call, and such calls. An RPC that is not here fails the test.
fn rules(path: &str, table_id: u64) -> Vec<(Allowed, Vec<u8>)> {
    let (service, method) = path.rsplit('.').next().unwrap().split_once('/').unwrap();
    let (backup, profile) = (format!("{CLUSTER}/backups/b"), format!("{OTHER}/appProfiles/a"));
    let (name, nested) = (|name: &str| field(1, name), |name: &str| field(1, field(1, name)));
    let command = |more: serde_json::Value| field(2, more.to_string());
    let action = |kind, body| [name(kind), command(body)].concat();
    let call = |work| Call { id: 1, table: table_id, work: Some(work) }.encode_to_vec();
    let (table, load) = (json!({ "table": TABLE }), json!({ "table": TABLE, "load": 1 }));
    let only = match (service, method) {
        ("Health", "Check" | "Watch") => (NO_TOKEN, vec![]),
        ("Master" | "TabletServer", _) => (NODES, vec![]),
        ("Node", "Ping" | "GetCalls") => (NODES, vec![0xf6]),
        ("Node", "Locate") => {
            let mut text = Vec::new();
            put_cbor(&mut text, &TABLE);
            (KNOW, text)
        }
        ("Rows", "Scan" | "ReadPipe" | "WritePipe") => {
            return vec![
                (READ, call(Work::Read(rows::Read::default()))),
                (READ, call(Work::Sample(rows::Span::default()))),
                (WRITE, call(Work::Mutate(rows::Mutate::default()))),
                (BOTH, call(Work::Check(Default::default()))),
                (BOTH, call(Work::Modify(Default::default()))),
            ];
        }
        (_, "PingAndWarm" | "GetClientConfiguration" | "ListActions") => (ANY_TOKEN, vec![]),
        (_, "ReadRows" | "SampleRowKeys") => (READ, name(TABLE)),
        (_, "MutateRow" | "MutateRows" | "DropRowRange") => (WRITE, name(TABLE)),
        (_, "CheckAndMutateRow" | "ReadModifyWriteRow") => (BOTH, name(TABLE)),
        (_, "GetSchema" | "GetFlightInfo") => (READ, command(table)),
        (_, "DoGet") => (READ, name(&table.to_string())),
        (_, "DoPut") => (WRITE, field(1, command(load))),
        (_, "DoAction") => {
            let actions = vec![
                (READ, action("renew", table.clone())),
                (READ, action("release", table.clone())),
                (WRITE, action("begin_load", table)),
                (WRITE, action("commit_load", json!({ "table": TABLE, "load": 1, "parts": [] }))),
                (WRITE, action("abort_load", load)),
            ];
            assert_eq!(actions.len(), ostraca_batch::request::Action::DESCRIPTIONS.len());
            return actions;
        }
        (_, "CreateTable") => (TABLE_ADMIN, [name(OTHER), field(2, "t")].concat()),
        (_, "GetTable" | "GenerateConsistencyToken" | "CheckConsistency") => (KNOW, name(TABLE)),
        (_, "ListTables" | "GetInstance" | "ListClusters" | "ListAppProfiles") => {
            (KNOW, name(OTHER))
        }
        (_, "ListInstances") => (KNOW, name(PROJECT)),
        (_, "GetCluster") => (KNOW, name(CLUSTER)),
        (_, "GetAppProfile") => (KNOW, name(&profile)),
        (_, "UpdateTable") => (TABLE_ADMIN, nested(TABLE)),
        (
            _,
            "DeleteTable"
            | "UndeleteTable"
            | "ModifyColumnFamilies"
            | "Flush"
            | "Compact"
            | "PurgeTable",
        )
        | (_, "DiscardFile" | "Split" | "Merge" | "CreateSnapshot" | "RollBack")
        | (_, "ListLocalityGroups" | "SetLocalityGroup" | "DropLocalityGroup") => {
            (TABLE_ADMIN, name(TABLE))
        }
        (_, "RestoreSnapshot") => (INSTANCE_ADMIN, name(TABLE)),
        (_, "CreateBackup" | "ListBackups" | "UpdateCluster" | "DeleteCluster") => {
            (INSTANCE_ADMIN, name(CLUSTER))
        }
        (_, "GetBackup" | "DeleteBackup") => (INSTANCE_ADMIN, name(&backup)),
        (_, "UpdateBackup") => (INSTANCE_ADMIN, nested(&backup)),
        (_, "CopyBackup" | "RestoreTable") => {
            let elsewhere = "projects/p/instances/elsewhere";
            let request = |to: &str, from: &str| {
                [name(to), field(3, format!("{from}/clusters/c/backups/b"))].concat()
            };
            return vec![
                (INSTANCE_ADMIN, request(OTHER, OTHER)),
                (ROOT, request(OTHER, elsewhere)),
                (ROOT, request(elsewhere, OTHER)),
            ];
        }
        (_, "CreateInstance") => (INSTANCE_ADMIN, [name(PROJECT), field(2, "i")].concat()),
        (_, "UpdateInstance" | "DeleteInstance" | "CreateCluster" | "CreateAppProfile")
        | (_, "ListSnapshots" | "SetSnapshotExpiry" | "DeleteSnapshot") => {
            (INSTANCE_ADMIN, name(OTHER))
        }
        (_, "PartialUpdateInstance") => (INSTANCE_ADMIN, nested(OTHER)),
        (_, "PartialUpdateCluster") => (INSTANCE_ADMIN, nested(CLUSTER)),
        (_, "UpdateAppProfile") => (INSTANCE_ADMIN, nested(&profile)),
        (_, "DeleteAppProfile") => (INSTANCE_ADMIN, name(&profile)),
        (_, "ListHotTablets") => (HOT_TABLETS, name(CLUSTER)),
        (_, "ListOperations") => (TABLE_ADMIN, field(4, format!("operations/{TABLE}"))),
        (_, "GetOperation" | "WaitOperation" | "CancelOperation" | "DeleteOperation") => {
            (TABLE_ADMIN, name(&format!("operations/{TABLE}/operations/1")))
        }
        ("Admin", "GetStatus") => (MONITOR, vec![]),
        (_, "Move" | "Drain" | "CollectGarbage" | "CreateToken" | "ListTokens" | "RevokeToken") => {
            (ROOT, name(TABLE))
        }
        _ => panic!("{path} has no rule"),
    };
    vec![only]
}

fn http_rule(path: &str) -> Allowed {
    match path {
        "/" | "/healthz" | "/console.css" | "/console.js" => NO_TOKEN,
        "/api.js" | "/format.js" | "/cluster.js" | "/heat.js" | "/rows.js" => NO_TOKEN,
        "/metrics" | "/api/status" | "/api/heat" => MONITOR,
        "/api/rows" => READ,
        _ => panic!("{path} has no rule"),
    }
}

/// The refusal that a caller should get, if any.
fn expected(allowed: Allowed, who: &str) -> Option<Code> {
    match (allowed == NO_TOKEN || allowed.contains(&who), HOLDERS.contains(&who)) {
        (true, _) => None,
        (false, true) => Some(Code::PermissionDenied),
        (false, false) => Some(Code::Unauthenticated),
    }
}

async fn grpc_code(client: &Client, path: &'static str, message: &[u8], session: u64) -> Code {
    let answer = async {
        let mut request = Request::new(stream::iter([Encoded(Bytes::copy_from_slice(message))]));
        request.metadata_mut().insert("ostraca-session", session.into());
        let mut grpc = tonic::client::Grpc::new(client.channel());
        grpc.ready().await.unwrap();
        let answers = grpc
            .streaming(request, path.parse().unwrap(), Protobuf::<Encoded, Encoded>::default())
            .await?;
        let first = answers.into_inner().try_next().await?.filter(|_| path.ends_with("Pipe"));
        match first.and_then(|first| Answer::decode(first.0).unwrap().outcome) {
            Some(Outcome::Failed(failure)) => Err(to_status(failure.into_error())),
            _ => Ok::<_, Status>(()),
        }
    };
    answer.await.map_or_else(|status| status.code(), |()| Code::Ok)
}

fn http_get(address: &str, host: &str, path: &str, token: Option<&String>) -> (u16, String) {
    let authorization =
        token.map(|token| format!("Authorization: Bearer {token}\r\n")).unwrap_or_default();
    let (mut connection, mut answer) =
        (std::net::TcpStream::connect(address).unwrap(), String::new());
    write!(
        connection,
        "GET {path} HTTP/1.1\r\nHost: {host}\r\n{authorization}Connection: close\r\n\r\n"
    )
    .unwrap();
    connection.read_to_string(&mut answer).unwrap();
    (answer[9..12].parse().unwrap(), answer)
}

#[tokio::test]
async fn every_door_lets_in_just_those_that_its_rule_names() {
    let cluster = Cluster::start();
    // Calls at an owner need a table that is there.
    let root = cluster.client(&cluster.root);
    let hosted = root.create_table("t", &[], Vec::new()).await.unwrap().name();
    let routes: Routes =
        NodeClient::new(root.channel()).locate(hosted.clone()).await.unwrap().into_inner();
    let session = routes.servers.values().next().unwrap().session.0;

    let on_tables = |level: &str| vec![format!("{level} {TABLE}"), format!("{level} {hosted}")];
    let grants = [
        ("stranger", vec!["admin projects/q/instances/i".to_owned()]),
        ("reader", on_tables("read")),
        ("writer", on_tables("write")),
        ("user", [on_tables("read"), on_tables("write")].concat()),
        ("table-admin", on_tables("admin")),
        ("instance-admin", vec![format!("admin {OTHER}"), format!("admin {INSTANCE}")]),
        ("monitor", vec!["monitor *".to_owned()]),
        ("revoked", vec!["admin *".to_owned()]),
    ];
    let mut tokens = BTreeMap::from([
        ("none", None),
        ("wrong", Some(format!("{}x", cluster.root))),
        ("root", Some(cluster.root.clone())),
    ]);
    for (name, grants) in grants {
        tokens.insert(name, Some(cluster.token(name, &grants).await));
    }
    let connect = |who| {
        Client::with_options(
            &cluster.owner.address,
            Options { token: tokens[who].clone(), ..Options::default() },
        )
    };
    let clients: BTreeMap<_, _> = tokens.keys().map(|who| (*who, connect(who))).collect();
    let both_nodes =
        [clients["revoked"].clone(), cluster.client(tokens["revoked"].as_ref().unwrap())];
    for client in &both_nodes {
        client.status(false).await.unwrap();
    }
    cluster.revoke("revoked").await;
    for client in &both_nodes {
        eventually(async || client.status(false).await.is_err()).await;
    }

    let walk = async |(who, client): (&&str, &Client)| {
        let calls = RPC_PATHS.iter().flat_map(|path| {
            rules(path, routes.table.id.0).into_iter().map(move |rule| (*path, rule))
        });
        let check = async |(path, (allowed, message)): (_, (Allowed, Vec<u8>))| {
            let code = grpc_code(client, path, &message, session).await;
            assert_ne!(code, Code::Unimplemented, "{path}");
            let refusal = Some(code)
                .filter(|code| [Code::Unauthenticated, Code::PermissionDenied].contains(code));
            assert_eq!(refusal, expected(allowed, who), "{path} for {who}");
        };
        join_all(calls.map(check)).await.len()
    };
    assert!(join_all(clients.iter().map(walk)).await.iter().all(|&calls| calls > 100));

    for path in Console::paths() {
        let target = format!("{path}?table={hosted}");
        for (who, token) in &tokens {
            let wanted = expected(http_rule(path), who)
                .map_or(200, |code| if code == Code::Unauthenticated { 401 } else { 403 });
            assert_eq!(
                http_get(&cluster.http, &cluster.http, &target, token.as_ref()).0,
                wanted,
                "{path} for {who}"
            );
        }
        let (status, _) =
            http_get(&cluster.http, "rebound.example:80", &target, Some(&cluster.root));
        assert_eq!(status, if path == "/healthz" { 200 } else { 400 }, "{path}");
    }
    let (_, metrics) = http_get(&cluster.http, "localhost", "/metrics", Some(&cluster.root));
    for line in [
        "ostraca_healthy 1\n",
        "ostraca_nodes 2\n",
        "ostraca_call_seconds_count{method=\"Admin/CreateToken\"} 8\n",
    ] {
        assert!(metrics.contains(line), "{metrics}");
    }
}
