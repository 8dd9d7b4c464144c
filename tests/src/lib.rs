//! Runs whole nodes on one thread, in simulated time, on a store that cannot list, copy or
//! rename. Tests reach them as users do, through gRPC.

pub mod network;
pub mod scene;
pub mod simulation;

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use ostraca::{Node, NodeSettings};
use ostraca_client::{Client, Options, Query, Table, mutations};
use ostraca_model::{FamilySettings, Result, Row};
use ostraca_proto::v1::{CollectGarbageRequest, CollectGarbageResponse, TableStatus};
use ostraca_runtime::Runtime;
use ostraca_store::{Request, RequestKind, Store, TestStore};

use network::{Host, Network};

pub const HOUR_MICROS: i64 = 3_600_000_000;

/// What outlives a node: its store, and the clock.
pub struct Sim {
    pub store: TestStore,
    pub settings: NodeSettings,
    pub now_micros: i64,
    /// How many objects crashes have cost because they were not yet synced.
    pub unsynced_lost: usize,
    seed: u64,
}

impl Sim {
    pub fn new(seed: u64) -> Self {
        let (store, settings) = <(TestStore, _)>::default();
        // Half of all seeds run as on a directory, and the rest as on a bucket.
        store.set_appends(seed % 4 >= 2);
        Self { store, settings, now_micros: 500_000 * HOUR_MICROS, unsynced_lost: 0, seed }
    }

    /// Starts a node, runs `life` against it, and then cuts the power.
    pub fn run<T>(&mut self, life: impl AsyncFnOnce(Live) -> T) -> T {
        self.power_on(async |machine| life(machine.start("node").await.unwrap()).await)
    }

    /// Like [`Self::run`], but `life` starts the nodes.
    pub fn power_on<T>(&mut self, life: impl AsyncFnOnce(Machine) -> T) -> T {
        let thread =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        self.seed += 1;
        let output = thread.unwrap().block_on(async {
            let network = Network::default();
            let runtime = Runtime::simulated(self.seed, self.now_micros, network.of("client"));
            let machine = Machine {
                network,
                runtime: runtime.clone(),
                store: self.store.clone(),
                settings: self.settings.clone(),
            };
            let output = tokio::time::timeout(Duration::from_hours(720), life(machine)).await;
            self.now_micros = runtime.now_micros();
            output.expect("the test hung")
        });
        self.unsynced_lost += self.store.crash();
        output
    }
}

pub struct Machine {
    pub network: Network,
    /// The clients'.
    runtime: Runtime,
    pub store: TestStore,
    pub settings: NodeSettings,
}

impl Machine {
    pub async fn start(&self, address: Host) -> Result<Live> {
        self.start_on(address, self.store.handle()).await
    }

    async fn start_on(&self, address: Host, store: Store) -> Result<Live> {
        let runtime = Runtime::simulated(
            self.runtime.random(),
            self.runtime.now_micros(),
            self.network.of(address),
        );
        let listener = runtime.transport().listen(address).await.unwrap();
        let node = Node::start(listener, store, self.settings.clone(), runtime.clone()).await?;
        let client = |through_gateway| {
            let (project, instance, runtime) = ("p".into(), "i".into(), Some(self.runtime.clone()));
            Client::with_options(
                address,
                Options { project, instance, through_gateway, runtime, ..Options::default() },
            )
        };
        Ok(Live {
            client: client(true),
            direct: client(false),
            node,
            runtime,
            store: self.store.clone(),
        })
    }
}

/// A running node.
pub struct Live {
    /// Goes through this node's gateway.
    pub client: Client,
    /// Goes straight to the owners.
    pub direct: Client,
    pub node: Node,
    pub runtime: Runtime,
    pub store: TestStore,
}

impl Live {
    /// Creates a table whose families have no rules.
    pub async fn create(&self, id: &str, families: &[&str]) -> Table {
        let families: Vec<_> =
            families.iter().map(|&name| (name, FamilySettings::default())).collect();
        self.client.create_table(id, &families, Vec::new()).await.unwrap()
    }

    pub async fn gc(&self) -> CollectGarbageResponse {
        self.client.admin().collect_garbage(CollectGarbageRequest {}).await.unwrap().into_inner()
    }

    pub async fn status(&self, table: &Table) -> TableStatus {
        let status = self.client.status(false).await.unwrap();
        status.tables.into_iter().find(|status| status.name == table.name()).unwrap()
    }

    /// The requests of this kind, to names with this prefix, since requests were last taken.
    pub fn take(&self, kind: RequestKind, prefix: &str) -> Vec<Request> {
        let mut requests = self.store.take_requests();
        requests.retain(|request| request.kind == kind && request.name.starts_with(prefix));
        requests
    }

    /// Collects garbage, then checks that the store holds just what the root reaches.
    pub async fn assert_no_leaks(&self) {
        assert_eq!(self.gc().await.files_in_use, 0);
        let follower = ostraca_manifest::Follower::new(self.store.handle());
        let (manifest, pages) = follower.current_with_pages().await.unwrap();
        assert_eq!(manifest.header.garbage, []);
        let mut reachable: BTreeSet<String> = ["root".into(), "ostraca".into()].into();
        reachable.extend(pages.iter().map(ToString::to_string));
        reachable.extend(manifest.files().map(|file| file.id.to_string()));
        let mut listed = self.store.objects();
        listed.retain(|name, content| !content.starts_with(b"OSEA") && !name.starts_with("locks/"));
        for (log, server) in &manifest.header.servers {
            let slots = (server.log_floor.0..).map(|slot| format!("log/{log}/{slot}"));
            reachable.extend(slots.take_while(|name| listed.contains_key(name)));
        }
        assert_eq!(listed.into_keys().collect::<BTreeSet<_>>(), reachable);
    }
}

pub fn key(number: usize) -> Bytes {
    format!("row{number:07}").into()
}

/// Bytes that do not compress, and that differ for each seed.
pub fn noise(seed: usize, bytes: usize) -> Bytes {
    use rand::{Rng, SeedableRng};
    let mut value = vec![0; bytes];
    rand::rngs::Xoshiro256PlusPlus::seed_from_u64(seed as u64).fill_bytes(&mut value);
    value.into()
}

/// Gives each row a cell `FAMILY:q` of [`noise`].
pub async fn fill(
    table: &Table,
    rows: impl IntoIterator<Item = usize>,
    family: &str,
    timestamp: i64,
    bytes: usize,
) {
    let entry = |row: &usize| {
        mutations::entry(
            key(*row),
            vec![mutations::set(family, "q", timestamp, noise(*row, bytes))],
        )
    };
    for batch in rows.into_iter().collect::<Vec<_>>().chunks(500) {
        table.mutate_rows(batch.iter().map(entry).collect()).await.unwrap();
    }
}

pub async fn all_rows(table: &Table) -> Vec<Row> {
    table.read(Query::default()).await.unwrap()
}

/// Every cell as `row family:qualifier=value`.
pub async fn contents(table: &Table) -> Vec<String> {
    let line = |row: &Row, cell: &ostraca_model::OwnedCell| {
        let (qualifier, value) = (cell.qualifier.escape_ascii(), cell.value.escape_ascii());
        format!("{} {}:{qualifier}={value}", row.key.escape_ascii(), cell.family)
    };
    all_rows(table)
        .await
        .iter()
        .flat_map(|row| row.cells.iter().map(|cell| line(row, cell)))
        .collect()
}
