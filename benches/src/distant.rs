//! A node in this process, on a store in memory that answers as slowly as a bucket does.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use ostraca::{Node, NodeSettings};
use ostraca_client::{Client, mutations};
use ostraca_runtime::Runtime;
use ostraca_store::{RequestKind, TestStore};
use tokio::time::{Instant, sleep_until};

use crate::driver::{self, FAMILY, Shape, Timing, drive, scattered};
use crate::markdown;

const PUT_DELAY: Duration = Duration::from_millis(50);
const GET_DELAY: Duration = Duration::from_millis(30);
const WORKLOAD_TIME: Duration = Duration::from_secs(8);
const ROWS: u64 = 1_000_000;
/// S3 Standard's list prices, in dollars per million requests.
const PUT_PRICE: f64 = 5.0;
const GET_PRICE: f64 = 0.4;

struct Rig {
    store: TestStore,
    server_threads: tokio::runtime::Handle,
    node: Option<Node>,
    lines: Vec<Vec<String>>,
}

impl Rig {
    /// Starts a node with empty caches.
    async fn restart(&mut self) -> Result<Client> {
        let (old, store, threads) =
            (self.node.take(), self.store.handle(), self.server_threads.clone());
        let start = async move {
            if let Some(old) = old {
                old.stop().await?;
            }
            let runtime = Runtime::real(threads);
            let listener = runtime.transport().listen("127.0.0.1:0").await?;
            anyhow::Ok((
                listener.address.clone(),
                Node::start(listener, store, NodeSettings::default(), runtime).await?,
            ))
        };
        let (address, node) = self.server_threads.spawn(start).await??;
        self.node = Some(node);
        self.store.take_requests();
        Ok(crate::driver::connect(&address, false))
    }

    /// Counts every request since the last call, whatever part of the node made it.
    fn record(&mut self, workload: &str, timing: Timing) {
        let requests = self.store.take_requests();
        let count = |kind, prefix| {
            requests.iter().filter(|r| r.kind == kind && r.name.starts_with(prefix)).count() as f64
        };
        let [puts, gets] =
            [RequestKind::Put, RequestKind::Get].map(|kind| count(kind, "") / timing.rows as f64);
        self.lines.push(vec![
            workload.to_owned(),
            format!("{:.0}", timing.rows_per_second()),
            if timing.call_micros.is_empty() {
                "-".into()
            } else {
                format!("{:.1}", timing.millis_at(0.5))
            },
            format!("{:.1}", count(RequestKind::Put, "log/") / timing.elapsed.as_secs_f64()),
            format!("{:.0}", puts * 1e6),
            format!("{:.0}", gets * 1e6),
            format!("{:.4}", puts * PUT_PRICE + gets * GET_PRICE),
        ]);
    }
}

pub async fn run() -> Result<()> {
    let threads = Box::leak(Box::new(tokio::runtime::Runtime::new()?));
    let mut rig = Rig {
        store: TestStore::default(),
        server_threads: threads.handle().clone(),
        node: None,
        lines: Vec::new(),
    };
    rig.store.set_sync_delay(PUT_DELAY);
    time_writes(&mut rig).await?;
    time_reads(&mut rig).await?;
    let header = [
        "Workload",
        "Rows/s",
        "p50 ms",
        "Log puts/s",
        "Puts per million",
        "Gets per million",
        "$ per million",
    ];
    print!("{}", markdown(&header, rig.lines));
    Ok(())
}

fn single_rows(in_flight: usize) -> Shape {
    Shape::new(in_flight, 1)
}

async fn time_writes(rig: &mut Rig) -> Result<()> {
    let client = rig.restart().await?;
    let (table, counter) = (
        &driver::create(&client, "rows", Vec::new()).await?,
        driver::create(&client, "counter", Vec::new()).await?,
    );
    rig.store.take_requests();
    let write = async |rows| driver::write(table, rows).await;
    rig.record("one writer", drive(0..ROWS, single_rows(1), WORKLOAD_TIME, write).await?);

    let started = Instant::now();
    let paced = async |rows: Range<u64>| {
        sleep_until(started + Duration::from_micros(rows.start * 100)).await;
        write(rows).await
    };
    let mut timing = drive(0..80_000, single_rows(1500), WORKLOAD_TIME, paced).await?;
    // These calls' times include the wait for their turn.
    timing.call_micros.clear();
    rig.record("10,000 single writes a second", timing);

    let increment = async |_| {
        Ok(counter.modify("row", vec![mutations::increment(FAMILY, "n", 1)]).await.map(drop)?)
    };
    let timing = drive(0..ROWS, single_rows(64), WORKLOAD_TIME, increment).await?;
    let total = counter.modify("row", vec![mutations::increment(FAMILY, "n", 0)]).await?;
    anyhow::ensure!(total[0][..] == timing.rows.to_be_bytes(), "increments were lost");
    rig.record("64 clients incrementing one cell", timing);

    let timing = drive(0..ROWS, Shape::BULK, Duration::from_mins(10), write).await?;
    table.compact(false).await?;
    rig.record("bulk writes, with their flushes and merges", timing);
    Ok(table.compact(true).await?)
}

async fn time_reads(rig: &mut Rig) -> Result<()> {
    let whole = Shape::new(1, ROWS);
    for (workload, delay) in
        [("one scan, store with no delay", Duration::ZERO), ("one scan, cold", GET_DELAY)]
    {
        let table = rig.restart().await?.table("rows");
        rig.store.set_get_delay("", delay);
        rig.record(
            workload,
            drive(0..ROWS, whole, WORKLOAD_TIME, async |rows| driver::scan(&table, rows).await)
                .await?,
        );
    }
    let table = &rig.restart().await?.table("rows");
    let read = async |numbers| driver::read(table, scattered(numbers, ROWS)).await;
    rig.record("point reads, cold", drive(0..2000, single_rows(64), WORKLOAD_TIME, read).await?);
    let multi_get = Shape::new(1, 100);
    rig.record("gets of 100 rows, cold", drive(2000..4000, multi_get, WORKLOAD_TIME, read).await?);
    rig.record("point reads, cached", drive(0..4000, single_rows(64), WORKLOAD_TIME, read).await?);
    Ok(())
}
