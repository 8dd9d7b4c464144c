//! A token that is limited to some families of a table.

use futures::TryStreamExt;
use ostraca_batch::request::{Action, Begun, Column, Scan};
use ostraca_client::mutations::{delete_family, delete_row, set};
use ostraca_client::{ErrorKind, FamilySettings, Filter, Query, Result, Table};
use ostraca_proto::admin::GetTableRequest;
use ostraca_proto::data::{FilterKind, ReadRowsRequest};
use ostraca_transfer::Flight;

use crate::{Cluster, INSTANCE, eventually, ostraca};

/// As a pattern, the name `a.b` would also match `axb`, which is the secret one.
async fn create(cluster: &Cluster, id: &str, has_secrets: bool) -> Table {
    let families = [
        ("a.b", FamilySettings::default()),
        ("A", FamilySettings::default()),
        ("axb", FamilySettings::default()),
    ];
    let table = cluster
        .client(&cluster.root)
        .create_table(id, &families[..if has_secrets { 3 } else { 1 }], Vec::new())
        .await
        .unwrap();
    table.mutate("both", vec![set("a.b", "q", 1000, "open")]).await.unwrap();
    for row in ["both", "hidden"].into_iter().filter(|_| has_secrets) {
        table
            .mutate(row, vec![set("A", "q", 1000, "secret"), set("axb", "q", 1000, "secret")])
            .await
            .unwrap();
    }
    table
}

fn assert_denied<T: std::fmt::Debug>(outcome: Result<T>) {
    assert_eq!(*outcome.unwrap_err().kind(), ErrorKind::PermissionDenied);
}

#[tokio::test]
async fn other_families_can_be_neither_seen_nor_probed() {
    let cluster = Cluster::start();
    let (whole, _) = (create(&cluster, "t", true).await, create(&cluster, "bare", false).await);
    let grants = |id| ["read", "write"].map(|level| format!("{level} {INSTANCE}/tables/{id} a.b"));
    let client =
        cluster.client(&cluster.token("limited", &[grants("t"), grants("bare")].concat()).await);
    let (table, bare, new) = (client.table("t"), client.table("bare"), Filter::new);

    // Whatever is asked, the answer is that of a table which has no other family.
    let probes = [
        new(),
        new().family("axb"),
        new().then(FilterKind::FamilyNameRegex("axb".into())),
        new().then(FilterKind::FamilyNameRegex("[A]".into())),
        new().column("missing", "q"),
        new().value("secret"),
        new().rows_with(new().value_matches("s.*")),
        new().choose(new().column("axb", "q"), new().strip_values(), new()),
        new().first_cells(1),
        new().skip_cells(1),
        new().any_of([new().then(FilterKind::Sink(true)), new().family("A")]),
    ];
    for probe in probes {
        let query = Query::default().filter(probe.clone());
        assert_eq!(
            table.read(query.clone()).await.unwrap(),
            bare.read(query).await.unwrap(),
            "{probe:?}"
        );
        let check = async |table: &Table, row| {
            table
                .check_and_mutate(
                    row,
                    probe.clone(),
                    vec![set("a.b", "q", 1000, "open")],
                    Vec::new(),
                )
                .await
        };
        for row in ["both", "hidden"] {
            assert_eq!(check(&table, row).await, check(&bare, row).await, "{probe:?}");
        }
    }
    let with_stats = ReadRowsRequest {
        table_name: table.name(),
        request_stats_view: ReadRowsRequest::FULL_STATS,
        ..Default::default()
    };
    let messages: Vec<_> = client
        .data()
        .read_rows(with_stats)
        .await
        .unwrap()
        .into_inner()
        .try_collect()
        .await
        .unwrap();
    let seen_and_returned = [0x08, 1, 0x10, 1, 0x18, 1, 0x20, 1];
    assert!(messages.last().unwrap().0.windows(8).any(|bytes| bytes == seen_and_returned));

    whole.snapshot("s").await.unwrap();
    for id in ["t", "t@s"] {
        assert_eq!(
            client.table(id).read(Query::default()).await.unwrap(),
            bare.read(Query::default()).await.unwrap()
        );
    }
    let described = client
        .table_admin()
        .get_table(GetTableRequest { name: table.name(), view: 0 })
        .await
        .unwrap();
    assert!(described.into_inner().column_families.into_keys().eq(["a.b"]));

    // A ticket that was made for someone else gives no more.
    let (flight, scan) = (Flight::new(&client), Scan { table: table.name(), ..Scan::default() });
    let (_, plan) = Flight::new(&cluster.client(&cluster.root)).plan(&scan).await.unwrap();
    let batches: Vec<_> = flight.read(&plan.splits[0]).try_collect().await.unwrap();
    assert_eq!(batches.iter().map(|batch| batch.num_rows()).sum::<usize>(), 1);
    let columns = vec![Column { family: "axb".into(), ..Column::default() }];
    assert_denied(flight.plan(&Scan { columns, ..scan }).await.map(drop));

    let before = whole.read(Query::default()).await.unwrap();
    assert_denied(table.increment("both", "axb", "q", 0).await);
    for mutation in
        [set("axb", "q", 1000, ""), set("missing", "q", 1000, ""), delete_family("A"), delete_row()]
    {
        assert_denied(
            table.mutate("both", vec![set("a.b", "new", 1000, ""), mutation.clone()]).await,
        );
        assert_denied(table.check_and_mutate("both", new(), Vec::new(), vec![mutation]).await);
    }
    assert_denied(table.drop_rows(None).await);
    assert_eq!(whole.read(Query::default()).await.unwrap(), before);
    bare.mutate("both", vec![delete_row()]).await.unwrap();
    assert_eq!(bare.get("both").await.unwrap(), None);
}

#[tokio::test]
async fn a_bulk_load_stays_within_its_families_and_writing_gives_no_right_to_read() {
    let cluster = Cluster::start();
    let whole = create(&cluster, "t", true).await;
    let token = cluster.token("loader", &[format!("write {INSTANCE}/tables/t a.b")]).await;
    let file = cluster.store.path().join("rows.csv");
    std::fs::write(&file, "id,q\nnew,1\n").unwrap();
    let import = |more: &str| {
        let flags = ["--key", "id", "--endpoint", &cluster.gateway.address, "--token", &token];
        String::from_utf8(
            ostraca()
                .args(["import", "t"])
                .arg(&file)
                .args(flags)
                .args(more.split(' '))
                .output()
                .unwrap()
                .stderr,
        )
        .unwrap()
    };
    assert!(import("--family axb").contains("lacks write on family \"axb\""));
    assert!(import("--family a.b --replace --yes").contains("lacks write on"));
    assert_eq!(whole.get("new").await.unwrap(), None);
    assert_eq!(import("--family a.b"), "");
    assert_eq!(whole.read(Query::default()).await.unwrap().len(), 3);
    let (table, others) = (whole.name(), Flight::new(&cluster.client(&cluster.root)));
    let Begun { load } = others.act(&Action::BeginLoad { table: table.clone() }).await.unwrap();
    let empty =
        Action::CommitLoad { table: table.clone(), load, parts: Vec::new(), replace: false };
    for action in [empty, Action::AbortLoad { table, load }] {
        assert_denied(Flight::new(&cluster.client(&token)).act::<serde_json::Value>(&action).await);
    }
    assert_denied(cluster.client(&token).table("t").increment("new", "a.b", "n", 0).await);
}

#[tokio::test]
async fn revoking_a_token_ends_the_calls_that_it_has_open() {
    let cluster = Cluster::start();
    let whole = create(&cluster, "t", false).await;
    for row in 0..64 {
        whole
            .mutate(format!("row{row}"), vec![set("a.b", "q", 1000, vec![0; 1 << 19])])
            .await
            .unwrap();
    }
    let client = cluster.client(&cluster.token("reader", &[format!("read {INSTANCE}")]).await);
    let request = ReadRowsRequest { table_name: whole.name(), ..Default::default() };
    let scan = client.data().read_rows(request).await.unwrap().into_inner();
    // This opens a pipe to the owner.
    client.table("t").get("both").await.unwrap();
    cluster.revoke("reader").await;
    eventually(async || client.list_tables().await.is_err()).await;
    assert_eq!(
        scan.try_collect::<Vec<_>>().await.unwrap_err().code(),
        tonic::Code::Unauthenticated
    );
    eventually(async || {
        client
            .table("t")
            .get("both")
            .await
            .is_err_and(|error| *error.kind() == ErrorKind::Unauthenticated)
    })
    .await;
}
