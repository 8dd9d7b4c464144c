//! What reads and writes cost in requests to the store.

use std::time::Duration;

use futures::TryStreamExt;
use futures::future::join_all;
use ostraca_client::{Filter, Query, Table, mutations};
use ostraca_model::RowRange;
use ostraca_proto::v1::{LocalityGroup, SetLocalityGroupRequest};
use ostraca_store::{Request, RequestKind};
use ostraca_tests::{Live, Sim, all_rows, fill, key, noise};
use tokio::time::{Instant, sleep};

const PUT_DELAY: Duration = Duration::from_millis(50);
const GET_DELAY: Duration = Duration::from_millis(30);

fn gets(live: &Live) -> Vec<Request> {
    live.take(RequestKind::Get, "data/")
}

fn bytes(requests: &[Request]) -> usize {
    requests.iter().map(|request| request.bytes).sum()
}

async fn set_group(live: &Live, table: &Table, family: &str, in_memory: bool) {
    let group = LocalityGroup {
        name: family.into(),
        families: vec![family.into()],
        in_memory: Some(in_memory),
        ..Default::default()
    };
    live.client
        .admin()
        .set_locality_group(SetLocalityGroupRequest { table: table.name(), group: Some(group) })
        .await
        .unwrap();
}

/// Three files, each with every sixth row. Odd rows are absent.
fn three_files() -> Sim {
    let mut sim = Sim::new(0);
    sim.run(async |live| {
        let table = live.create("t", &["f"]).await;
        for first in [0, 2, 4] {
            fill(&table, (first..18_000).step_by(6), "f", 1000, 1000).await;
            table.flush().await.unwrap();
        }
    });
    sim
}

/// Loads each file's index, as the first read after a start does.
async fn with_indexes(live: &Live) -> Table {
    let table = live.client.table("t");
    table.read(Query::keys([key(11)])).await.unwrap();
    gets(live);
    table
}

#[test]
fn a_cold_point_read_is_one_get_and_an_absent_row_is_almost_always_none() {
    three_files().run(async |live| {
        let table = with_indexes(&live).await;
        let mut costs = Vec::new();
        for row in (100..18_000).step_by(100) {
            let found = table.read(Query::keys([key(row)])).await.unwrap();
            assert_eq!(found[0].cells[0].value, noise(row, 1000));
            let requests = gets(&live);
            assert!(requests.iter().all(|request| request.bytes < 10_000));
            costs.push(requests.len());
        }
        // A second get is the bloom filter of another file being wrong.
        assert!(
            costs.iter().filter(|&&gets| gets == 1).count() * 100 >= costs.len() * 96,
            "{costs:?}"
        );
        table.read(Query::keys((100..18_000).step_by(100).map(key))).await.unwrap();
        assert_eq!(gets(&live), []);

        let absent = (1..18_000).step_by(2).map(key);
        assert_eq!(table.read(Query::keys(absent)).await.unwrap(), []);
        assert!(gets(&live).len() <= 9000 * 3 * 2 / 100);
    });
}

#[test]
fn the_lookups_of_a_multi_get_run_together() {
    three_files().run(async |live| {
        let table = with_indexes(&live).await;
        live.store.set_get_delay("", GET_DELAY);
        let started = Instant::now();
        assert_eq!(
            table.read(Query::keys((0..100).map(|n| key(n * 178)))).await.unwrap().len(),
            100
        );
        assert!(started.elapsed() <= GET_DELAY * 3, "{:?}", started.elapsed());
        assert!(gets(&live).len() <= 106);
    });
}

#[test]
fn a_scan_reads_ahead_in_few_requests_and_a_short_one_reads_little() {
    three_files().run(async |live| {
        let table = with_indexes(&live).await;
        live.store.set_get_delay("", GET_DELAY);
        table.read(Query::range(RowRange { start: key(9000), end: None }).limit(3)).await.unwrap();
        assert!(bytes(&gets(&live)) < 100_000);
        for reversed in [false, true] {
            assert_eq!(table.read(Query::default().reversed(reversed)).await.unwrap().len(), 9000);
            let requests = gets(&live);
            assert!(requests.len() < 45 && bytes(&requests) < 10_000_000, "{requests:?}");
        }
    });
}

#[test]
fn a_read_of_one_group_touches_no_other_and_a_loaded_in_memory_group_costs_nothing() {
    let mut sim = Sim::new(0);
    // The in-memory group fits in its share of this, and the other overflows the block cache.
    sim.settings.memory_bytes = 16 << 20;
    sim.run(async |live| {
        let table = live.create("t", &["big", "hot"]).await;
        set_group(&live, &table, "hot", true).await;
        fill(&table, 0..3000, "big", 1000, 2000).await;
        fill(&table, 0..3000, "hot", 1000, 500).await;
        table.mutate(key(7), vec![mutations::delete_row()]).await.unwrap();
        table.flush().await.unwrap();
        table.compact(false).await.unwrap();
    });
    sim.run(async |live| {
        let table = live.client.table("t");
        let manifest =
            ostraca_manifest::Follower::new(live.store.handle()).current().await.unwrap();
        let lanes = manifest.tablets().flat_map(|tablet| &tablet.runs).flat_map(|run| &run.lanes);
        let hot_files: Vec<_> = lanes
            .filter(|lane| lane.group == "hot")
            .flat_map(|lane| &lane.files)
            .map(|file| file.id.to_string())
            .collect();
        let scan = async |family| {
            table.read(Query::default().filter(Filter::new().family(family))).await.unwrap().len()
        };
        for family in ["hot", "big"] {
            assert_eq!(scan(family).await, 2999);
            let requests = gets(&live);
            assert!(!requests.is_empty());
            assert!(family == "big" || requests.len() == hot_files.len(), "each is loaded whole");
            assert!(
                requests
                    .iter()
                    .all(|request| hot_files.contains(&request.name) == (family == "hot"))
            );
        }
        // Evicts whatever the block cache had.
        for _ in 0..2 {
            table
                .read(Query::keys((0..3000).map(key)).filter(Filter::new().family("big")))
                .await
                .unwrap();
        }
        gets(&live);
        assert_eq!(scan("hot").await, 2999);
        table
            .read(Query::keys((0..3000).map(key)).filter(Filter::new().family("hot")))
            .await
            .unwrap();
        assert_eq!(gets(&live), []);
    });
}

#[test]
fn a_read_of_one_time_range_skips_the_files_of_others() {
    let mut sim = Sim::new(0);
    sim.run(async |live| {
        let table = live.create("t", &["f"]).await;
        for timestamp in [1000, 2000, 3000] {
            fill(&table, 0..500, "f", timestamp, 100).await;
            table.flush().await.unwrap();
        }
    });
    sim.run(async |live| {
        let rows = live
            .client
            .table("t")
            .read(Query::default().filter(Filter::new().timestamps(2000..3000)))
            .await;
        assert_eq!(rows.unwrap().len(), 500);
        let files: std::collections::BTreeSet<_> =
            gets(&live).into_iter().map(|get| get.name).collect();
        assert_eq!(files.len(), 1);
    });
}

#[test]
fn one_cell_of_a_huge_row_and_the_row_after_a_huge_gap_cost_a_few_blocks() {
    const MANY: usize = 30_000;
    let mut sim = Sim::new(0);
    sim.run(async |live| {
        let table = live.create("t", &["f"]).await;
        let wide = (0..MANY).map(|n| mutations::set("f", key(n), 0, noise(n, 50)));
        let deep = (0..MANY).map(|n| mutations::set("f", "q", n as i64 * 1000, noise(n, 50)));
        table.mutate("wide", wide.collect()).await.unwrap();
        table.mutate("versions", deep.collect()).await.unwrap();
        fill(&table, 0..MANY + 1, "f", 0, 50).await;
        table.flush().await.unwrap();
        table
            .mutate_rows(
                (0..MANY)
                    .map(|n| mutations::entry(key(n), vec![mutations::delete_row()]))
                    .collect(),
            )
            .await
            .unwrap();
        table.compact(true).await.unwrap();
    });
    sim.run(async |live| {
        let table = with_indexes(&live).await;
        let queries = [
            (Query::keys(["wide"]).filter(Filter::new().column("f", key(20_000))), 20_000),
            (Query::keys(["versions"]).filter(Filter::new().latest(1)), MANY - 1),
            (Query::keys(["versions"]).filter(Filter::new().timestamps(5000..6000)), 5),
            (Query::default().limit(1), MANY),
        ];
        for (query, expected) in queries {
            let rows = table.read(query).await.unwrap();
            assert_eq!(
                rows[0].cells.iter().map(|cell| &cell.value).collect::<Vec<_>>(),
                [&noise(expected, 50)]
            );
            // The row's first block, for its tombstones; the cell's; and perhaps the one after.
            let requests = gets(&live);
            assert!(requests.len() <= 3 && bytes(&requests) < 150_000, "{requests:?}");
        }
    });
}

#[test]
fn with_slow_puts_writes_share_round_trips() {
    Sim::new(0).run(async |live| {
        let table = &live.create("t", &["f"]).await;
        live.store.set_sync_delay(PUT_DELAY);
        let write = |row| table.mutate(key(row), vec![mutations::set("f", "q", 0, "v")]);
        let started = Instant::now();
        write(0).await.unwrap();
        assert_eq!(started.elapsed(), PUT_DELAY);

        live.store.take_requests();
        let paced = (0..10_000).map(async |row| {
            sleep(Duration::from_micros(row as u64 * 100)).await;
            write(row).await.unwrap();
        });
        join_all(paced).await;
        assert!(live.take(RequestKind::Put, "log/").len() <= 25);

        let started = Instant::now();
        let client = async |_| {
            for _ in 0..10 {
                table.modify("counter", vec![mutations::increment("f", "n", 1)]).await.unwrap();
            }
        };
        join_all((0..64).map(client)).await;
        assert!(640.0 / started.elapsed().as_secs_f64() >= 400.0);
        let total = table.modify("counter", vec![mutations::increment("f", "n", 0)]).await.unwrap();
        assert_eq!(total[0][..], 640i64.to_be_bytes());
    });
}

#[test]
fn a_scan_that_returns_nothing_still_reports_its_progress() {
    let mut sim = Sim::new(0);
    sim.run(async |live| fill(&live.create("t", &["f"]).await, 0..70_000, "f", 0, 20).await);
    sim.run(async |live| {
        use ostraca_proto::data::{FilterKind, ReadRowsRequest, ReadRowsResponse};
        live.store.set_get_delay("", Duration::from_secs(1));
        let table = live.client.table("t");
        let request = ReadRowsRequest {
            table_name: table.name(),
            filter: Some(FilterKind::ValueRegex("none".into()).into()),
            ..Default::default()
        };
        let messages: Vec<_> = live
            .client
            .data()
            .read_rows(request)
            .await
            .unwrap()
            .into_inner()
            .try_collect()
            .await
            .unwrap();
        let progress: ReadRowsResponse = prost::Message::decode(messages[0].0.clone()).unwrap();
        assert!(progress.chunks.is_empty() && progress.last_scanned_row_key > key(60_000));
        assert_eq!(all_rows(&table).await.len(), 70_000);
    });
}

#[test]
fn a_cold_multi_get_does_not_wait_in_each_tablet() {
    let mut sim = Sim::new(0);
    sim.run(async |live| {
        let splits = (1..50).map(|tablet| key(tablet * 10)).collect();
        let table =
            live.client.create_table("t", &[("f", Default::default())], splits).await.unwrap();
        fill(&table, 0..500, "f", 0, 100).await;
        live.node.stop().await.unwrap();
    });
    sim.run(async |live| {
        live.store.set_get_delay("data/", GET_DELAY);
        let (table, started) = (live.client.table("t"), tokio::time::Instant::now());
        assert_eq!(table.read(Query::keys((0..500).step_by(7).map(key))).await.unwrap().len(), 72);
        // An index and a block for the first tablet, and then for all the others at once.
        assert_eq!(started.elapsed(), GET_DELAY * 4);
    });
}
