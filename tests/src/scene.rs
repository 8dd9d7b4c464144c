//! Three nodes, each with a way to the store that a test can slow or cut, for staging one race.

use std::sync::Arc;
use std::time::Duration;

use ostraca_client::{Table, mutations};
use ostraca_manifest::{Follower, Manifest};
use ostraca_model::Result;
use ostraca_store::{Fate, RequestKind, Store, TestStore};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::network::{Host, Network};
use crate::{Live, Machine, Sim, all_rows, fill, key, noise};

pub const LEASE: Duration = Duration::from_secs(3);
/// Long enough for a node to be replaced and cleaned up after, and within a call's patience.
pub const LONG: Duration = Duration::from_secs(40);
pub const ROWS: usize = 100;
pub const ROW_BYTES: usize = 20;

/// One node's way to the store.
#[derive(Clone, Default)]
pub struct Link(Arc<Mutex<Vec<Rule>>>);

struct Rule {
    kind: RequestKind,
    prefix: &'static str,
    fate: (Fate, Duration),
    matches: usize,
}

impl Link {
    pub fn to(&self, store: &TestStore) -> Store {
        let rules = self.0.clone();
        store.distant(tokio::runtime::Handle::current(), move |kind, name| {
            let mut rules = rules.lock();
            let rule =
                rules.iter_mut().find(|rule| rule.kind == kind && name.starts_with(rule.prefix));
            rule.map_or((Fate::Answered, Duration::ZERO), |rule| {
                rule.matches += 1;
                rule.fate
            })
        })
    }

    pub fn set(&self, kind: RequestKind, prefix: &'static str, fate: Fate, delay: Duration) {
        self.0.lock().push(Rule { kind, prefix, fate: (fate, delay), matches: 0 });
    }

    /// Such requests land, but only after [`LONG`], even if their sender has died by then.
    pub fn hold(&self, kind: RequestKind, prefix: &'static str) {
        self.set(kind, prefix, Fate::Answered, LONG);
    }

    pub fn refuse(&self, kind: RequestKind, prefix: &'static str) {
        self.set(kind, prefix, Fate::Refused, Duration::ZERO);
    }

    /// Resolves when a request has met the rule that was set last.
    pub async fn met(&self) {
        while self.0.lock().last().expect("a rule is set").matches == 0 {
            sleep(Duration::from_millis(1)).await;
        }
    }

    pub fn mend(&self) {
        self.0.lock().clear();
    }

    /// Returns once the node has been replaced. It runs on, and has not heard of that.
    pub async fn make_zombie(&self) {
        [RequestKind::Get, RequestKind::Put]
            .into_iter()
            .for_each(|kind| self.refuse(kind, "locks/"));
        sleep(LEASE * 2).await;
    }
}

pub struct Actor {
    /// Its table goes through its own gateway.
    pub table: Table,
    pub link: Link,
    pub live: Live,
}

impl Actor {
    pub async fn start(machine: &Machine, host: Host) -> Result<Self> {
        let link = Link::default();
        let live = machine.start_on(host, link.to(&machine.store)).await?;
        Ok(Self { table: live.client.table("t"), link, live })
    }
}

/// Table `t` has families `f` and `g`, and one tablet, with [`ROWS`] rows that are only in the log.
pub struct Scene {
    pub master: Actor,
    pub owner: Actor,
    pub other: Actor,
    pub store: TestStore,
    pub network: Network,
}

/// Stages it on a bucket, and then on a directory.
pub fn stage(play: impl AsyncFn(Scene)) {
    for seed in [0, 2] {
        let mut sim = Sim::new(seed);
        sim.settings.placement.balance = false;
        sim.power_on(async |machine| {
            let start = async |host| Actor::start(&machine, host).await.unwrap();
            let (master, owner, other) =
                (start("master").await, start("owner").await, start("other").await);
            master.live.create("t", &["f", "g"]).await.move_tablet("", "owner").await.unwrap();
            fill(&owner.table, 0..ROWS, "f", 1000, ROW_BYTES).await;
            play(Scene { master, owner, other, store: machine.store, network: machine.network })
                .await;
        });
        // Whatever happened, the first rows outlast the loss of every node.
        sim.run(async |live| {
            assert_first_rows(&live.client.table("t")).await;
            assert_whole(&live.store).await;
        });
    }
}

pub async fn assert_first_rows(table: &Table) {
    let rows = all_rows(table).await;
    let found = rows.iter().filter(|row| row.key.starts_with(b"row")).take(ROWS);
    let found = found.map(|row| (row.key.clone(), row.cells[0].value.clone()));
    assert!(found.eq((0..ROWS).map(|row| (key(row), noise(row, ROW_BYTES)))));
}

pub async fn assert_whole(store: &TestStore) {
    let report = ostraca::fsck::check(&store.handle(), None).await.unwrap();
    assert_eq!(report.faults.first().map(|fault| &fault.error), None);
}

pub async fn manifest(store: &TestStore) -> Arc<Manifest> {
    Follower::new(store.handle()).current().await.unwrap()
}

pub fn names(store: &TestStore, prefix: &str) -> Vec<String> {
    store.objects().into_keys().filter(|name| name.starts_with(prefix)).collect()
}

pub async fn put(table: &Table, row: &'static str, value: &'static str) -> Result<()> {
    table.mutate(row, vec![mutations::set("f", "q", 1000, value)]).await
}

/// Adds to the scene's counter.
pub async fn count(table: &Table, amount: i64) -> Result<i64> {
    table.increment("counter", "f", "q", amount).await
}
