//! kill -9 under concurrent writes, on a real directory.

mod server;

use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use ostraca_client::{Client, Options, Query, Table, mutations};
use ostraca_model::FamilySettings;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, sleep};

use server::Server;

const ROUNDS: usize = 50;
const WRITERS: usize = 8;
const ROWS_PER_WRITER: u64 = 40;
const FAMILIES: [&str; 3] = ["a", "b", "c"];

fn key(writer: usize, write: u64) -> Bytes {
    format!("{writer}/{:02}", write % ROWS_PER_WRITER).into()
}

fn value(write: u64) -> Bytes {
    write.to_be_bytes().repeat(500).into()
}

/// Makes numbered writes, each replacing one whole row, until the server dies. Returns the
/// number of the first that was not acknowledged.
async fn write_until_killed(table: &Table, writer: usize, first: u64) -> u64 {
    for write in first.. {
        let cells = FAMILIES.map(|family| mutations::set(family, "q", 1000, value(write)));
        let mutations = [mutations::delete_row()].into_iter().chain(cells).collect();
        if table.mutate(key(writer, write), mutations).await.is_err() {
            return write;
        }
    }
    unreachable!()
}

/// Each row must hold, whole, its last acknowledged write or the one that was in flight.
async fn check(table: &Table, writer: usize, in_flight: u64) {
    let acknowledged = in_flight.saturating_sub(ROWS_PER_WRITER)..in_flight;
    let rows = table.read(Query::default()).await.unwrap();
    for write in acknowledged {
        let row = rows.iter().find(|row| row.key == key(writer, write)).expect("a row was lost");
        let found = u64::from_be_bytes(row.cells[0].value[..8].try_into().unwrap());
        assert!(
            found == write || found == in_flight,
            "{:?} has write {found}, not {write}",
            row.key
        );
        let values: Vec<_> = row.cells.iter().map(|cell| cell.value.clone()).collect();
        assert!(values == vec![value(found); FAMILIES.len()], "{:?} is half written", row.key);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn fifty_kills_lose_no_acknowledged_write_and_tear_no_row() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(9));

    let (mut in_flight, mut slowest_start) = (vec![0; WRITERS], Duration::ZERO);
    for round in 0..=ROUNDS {
        let started = Instant::now();
        // Little memory, so that kills also land in flushes and compactions.
        let server =
            Server::start(&["--store", folder.path().to_str().unwrap(), "--memory", "64MiB"]);
        slowest_start = slowest_start.max(started.elapsed());
        let client = Client::with_options(
            &server.address,
            Options { through_gateway: true, ..Options::default() },
        );
        if round == 0 {
            let families = FAMILIES.map(|family| (family, FamilySettings::default()));
            client.create_table("t", &families, vec!["3".into(), "6".into()]).await.unwrap();
        }
        let table = client.table("t");
        join_all((0..WRITERS).map(|writer| check(&table, writer, in_flight[writer]))).await;
        if round < ROUNDS {
            let writers =
                (0..WRITERS).map(|writer| write_until_killed(&table, writer, in_flight[writer]));
            let kill = async {
                sleep(Duration::from_millis(random.random_range(20..700))).await;
                drop(server);
            };
            in_flight = tokio::join!(join_all(writers), kill).0;
        }
    }
    assert!(in_flight.iter().all(|&writes| writes > ROWS_PER_WRITER));
    println!(
        "{} writes acknowledged; slowest start {slowest_start:?}",
        in_flight.iter().sum::<u64>()
    );
}
