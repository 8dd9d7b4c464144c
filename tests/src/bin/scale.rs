//! Simulates the paper's benchmark on a cluster of any size, for `ostraca-bench paper`.
//!
//! Usage: `scale SERVERS shared|apart ORDER,CALL,SERVER_MICROS,CLIENT_MICROS...`. It prints the
//! rows a second of the whole cluster for each workload.
//!
//! The nodes, their master, its balancing and the clients' routing are real. A call's processor
//! time is charged to a queue for its machine. Everything runs in slow motion, so that few calls
//! will do.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::future::try_join_all;
use futures::stream::BoxStream;
use ostraca_client::mutations::{entry, set};
use ostraca_client::routing::Router;
use ostraca_model::SessionId;
use ostraca_proto::Outbox;
use ostraca_proto::data::{Dialect, ReadRowsRequest, RowRange, RowSet, row_range};
use ostraca_proto::rows::{Call, LocalServer, Outcome, Owner, Page};
use ostraca_tests::{Live, Machine, Sim, fill, key, noise};
use parking_lot::Mutex;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, sleep, sleep_until};

const SLOW_MOTION: u32 = 500;
const CORES: u32 = 2;
const ROUND_TRIP: Duration = Duration::from_micros(200);
const LOG_SYNC: Duration = Duration::from_micros(250);
const CALLERS_PER_CLIENT: usize = 64;
const TABLETS_PER_SERVER: usize = 10;
const ROWS_PER_TABLET: usize = 32;
/// A scan reads a few rows here, and is charged for this many.
const SCAN_ROWS: u32 = 1000;
/// Each caller makes about this many calls before the count starts, and twice as many during it.
const WARM_UP_CALLS: usize = 4;

/// A machine's processors, as one queue.
#[derive(Default)]
struct Processors(Mutex<Option<Instant>>);

impl Processors {
    async fn spend(&self, time: Duration, cores: u32) {
        let free = {
            let mut free = self.0.lock();
            let start = free.map_or(Instant::now(), |free| free.max(Instant::now()));
            *free.insert(start + time * SLOW_MOTION / cores)
        };
        sleep_until(free).await;
    }
}

/// A real tablet server, reached over a network and charged for its work.
struct Charged {
    owner: Arc<dyn Owner>,
    processors: Arc<Processors>,
    cost: Duration,
    round_trip: Duration,
}

#[async_trait::async_trait]
impl Owner for Charged {
    async fn call(&self, call: Call) -> ostraca_model::Result<Outcome> {
        sleep(self.round_trip * SLOW_MOTION).await;
        self.processors.spend(self.cost, CORES).await;
        self.owner.call(call).await
    }

    async fn scan(
        &self,
        call: Call,
    ) -> ostraca_model::Result<BoxStream<'static, ostraca_model::Result<Page>>> {
        self.owner.scan(call).await
    }
}

struct Servers(std::collections::BTreeMap<SessionId, Arc<Charged>>);

impl LocalServer for Servers {
    fn owner(&self, session: SessionId) -> Option<Arc<dyn Owner>> {
        Some(self.0.get(&session)?.clone())
    }
}

struct Cluster {
    nodes: Vec<Live>,
    table: String,
    rows: usize,
    /// The one machine that has every server and one client, if they do not each have their own.
    shared: Option<Arc<Processors>>,
}

impl Cluster {
    /// The last tenth of the servers get their tablets from the balancer.
    async fn start(machine: &Machine, servers: usize, is_shared: bool) -> Result<Self> {
        let (mut nodes, rows) = (Vec::new(), servers * TABLETS_PER_SERVER * ROWS_PER_TABLET);
        let start = async |number: usize| machine.start(format!("node{number}").leak()).await;
        for number in 0..servers - servers / 10 {
            nodes.push(start(number).await?);
        }
        let splits = (ROWS_PER_TABLET..rows).step_by(ROWS_PER_TABLET).map(key).collect();
        let table = nodes[0].client.create_table("t", &[("f", Default::default())], splits).await?;
        fill(&table, 0..rows, "f", 0, 10).await;
        for number in nodes.len()..servers {
            nodes.push(start(number).await?);
        }
        sleep(Duration::from_secs(20)).await;
        machine.store.set_sync_delay(LOG_SYNC * SLOW_MOTION);
        Ok(Self { nodes, table: table.name(), rows, shared: is_shared.then(Arc::default) })
    }

    async fn measure(&self, workload: &str) -> Result<f64> {
        let [order, call, server_micros, client_micros] =
            workload.split(',').collect::<Vec<_>>()[..]
        else {
            bail!("{workload:?} is not a workload");
        };
        let rows_per_call = if call == "scan" { SCAN_ROWS } else { 1 };
        let cost = |micros: &str| {
            anyhow::Ok(Duration::from_secs_f64(micros.parse::<f64>()? / 1e6) * rows_per_call)
        };
        let (server_cost, client_cost) = (cost(server_micros)?, cost(client_micros)?);
        let servers = self.servers(server_cost).await?;
        let clients = if self.shared.is_some() { 1 } else { self.nodes.len() };
        let (callers, calls, marks) =
            (clients * CALLERS_PER_CLIENT, Cell::new(0), [const { Cell::new(None) }; 2]);
        let counted = callers * WARM_UP_CALLS..(callers * WARM_UP_CALLS * 3).max(5000);

        let first = &self.nodes[0];
        let router = Router::new(
            first.runtime.clone(),
            first.node.locator(),
            Some(servers),
            Outbox::new(usize::MAX),
        );
        let threads: Vec<_> = (0..clients).map(|_| Processors::default()).collect();
        let caller = async |number: usize| {
            let (mut random, mut row) =
                (Xoshiro256PlusPlus::seed_from_u64(number as u64), number * self.rows / callers);
            while calls.get() < counted.end {
                row = if order == "random" {
                    random.random_range(0..self.rows)
                } else {
                    (row + 1) % self.rows
                };
                // A client has one thread.
                let on_machine = futures::future::OptionFuture::from(
                    self.shared.as_ref().map(|shared| shared.spend(client_cost, CORES)),
                );
                tokio::join!(threads[number % clients].spend(client_cost, 1), on_machine);
                self.call(&router, call, row).await?;
                calls.update(|calls| calls + 1);
                if let Some(at) =
                    [counted.start, counted.end].iter().position(|&mark| mark == calls.get())
                {
                    marks[at].set(Some(Instant::now()));
                }
            }
            anyhow::Ok(())
        };
        let callers: futures::stream::FuturesUnordered<_> = (0..callers).map(caller).collect();
        futures::TryStreamExt::try_collect::<()>(callers).await?;
        first.store.take_requests();
        let (start, end) =
            marks[0].get().zip(marks[1].get()).context("the calls were not counted")?;
        Ok(counted.len() as f64 * f64::from(rows_per_call * SLOW_MOTION)
            / (end - start).as_secs_f64())
    }

    async fn servers(&self, cost: Duration) -> Result<Arc<Servers>> {
        let round_trip = if self.shared.is_some() { Duration::ZERO } else { ROUND_TRIP };
        let charged = async |live: &Live| {
            let (session, owner) =
                live.node.tablet_server().await.context("a node has no tablet server")?;
            let processors = self.shared.clone().unwrap_or_default();
            anyhow::Ok((session, Arc::new(Charged { owner, processors, cost, round_trip })))
        };
        Ok(Arc::new(Servers(
            try_join_all(self.nodes.iter().map(charged)).await?.into_iter().collect(),
        )))
    }

    async fn call(&self, router: &Arc<Router>, call: &str, row: usize) -> Result<()> {
        let routed = router.route(&self.table, Duration::from_hours(24)).await?;
        if call == "write" {
            return Ok(routed
                .mutate_row(&std::sync::Arc::new(vec![entry(
                    key(row),
                    vec![set("f", "q", 0, noise(row, 10))],
                )]))
                .await?);
        }
        let from_row = RowRange {
            start_key: Some(row_range::StartKey::StartKeyClosed(key(row))),
            end_key: None,
        };
        let rows = match call {
            "scan" => RowSet { row_ranges: vec![from_row], row_keys: Vec::new() },
            _ => RowSet { row_keys: vec![key(row)], row_ranges: Vec::new() },
        };
        let request = ReadRowsRequest { rows: Some(rows), rows_limit: 1, ..Default::default() };
        let page = routed.read(request, Dialect::WholeRows)?.next().await?;
        anyhow::ensure!(page.is_some_and(|page| page.rows_returned == 1), "row {row} is missing");
        Ok(())
    }
}

fn main() -> Result<()> {
    let [_, servers, machines, workloads @ ..] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: scale SERVERS shared|apart ORDER,CALL,SERVER_MICROS,CLIENT_MICROS...");
    };
    let mut sim = Sim::new(0);
    (sim.settings.memory_bytes, sim.settings.lease) =
        (64 << 20, Some(Duration::from_secs(3) * SLOW_MOTION));
    sim.power_on(async |machine| {
        let cluster = Cluster::start(&machine, servers.parse()?, machines == "shared").await?;
        for workload in workloads {
            println!("{}", cluster.measure(workload).await?);
        }
        Ok(())
    })
}
