//! Steps the processes in turn, and visits faults on them.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ostraca::{Node, NodeSettings, fsck};
use ostraca_client::{Client, Options};
use ostraca_runtime::Runtime;
use ostraca_store::{Fate, RequestKind, Store, TestStore};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::Trial;
use super::monitor::Monitor;
use super::process::Process;
use super::workload::{Workload, collect_garbage};
use crate::HOUR_MICROS;
use crate::network::{Host, Network};

const HOSTS: [Host; 4] = ["north", "east", "south", "west"];
const CLIENT: Host = "client";
const TICK_MILLIS: u64 = 4;
const STORM_MILLIS: u64 = 15_000;
/// The cluster has this long to recover once the faults have stopped.
const CALM_MILLIS: u64 = 300_000;

struct World {
    trial: Trial,
    now_millis: u64,
    network: Network,
    store: TestStore,
    store_process: Process,
    weather: Arc<Mutex<Weather>>,
    settings: NodeSettings,
    lease_millis: u64,
    machines: Vec<Machine>,
    stalls: Vec<(u64, Vec<(Host, Host)>)>,
    clients: Process,
    monitor: Monitor,
}

/// How the store is behaving.
#[derive(Default)]
struct Weather {
    now_millis: u64,
    latency_millis: u64,
    /// One request in this many meets a fault; 0 for none.
    faults_one_in: u64,
    /// For each machine, until when its requests fail, and how.
    outages: [(u64, Outage); HOSTS.len()],
}

#[derive(Clone, Copy, Default)]
enum Outage {
    #[default]
    Refusing,
    Hanging,
    /// Only the leases, so that the node is replaced while it can still write.
    OfLeases,
    Throttling,
}

#[derive(Default)]
struct Machine {
    process: Option<Process>,
    /// Until then it is frozen or, with no process, switched off.
    idle_until: u64,
    stop: Rc<Notify>,
    has_exited: Rc<Cell<bool>>,
}

pub fn run(trial: &Trial) {
    let mut world = World::new(trial);
    let workload = Rc::new(Workload::new(trial.clone(), world.clients(), world.hosts().to_vec()));
    let first = world.clients()[1].clone();
    let nodes = world.machines.len();
    let all_up = async move || {
        let is_up = |server: &ostraca_proto::v1::ServerStatus| server.state == "up";
        while !first.status(false).await.is_ok_and(|status| {
            status.servers.len() == nodes
                && status.servers.iter().all(is_up)
                && status.tablets.is_empty()
        }) {
            sleep(Duration::from_millis(200)).await;
        }
    };

    let (work, up) = (workload.clone(), all_up.clone());
    world.run_calmly("starting", async move {
        up().await;
        work.set_up().await
    });

    let (work, is_over, has_ended) =
        (workload.clone(), Rc::new(Cell::new(false)), Rc::new(Notify::new()));
    let (over, ended) = (is_over.clone(), has_ended.clone());
    world.clients.spawn(async move {
        work.run_until(&over).await;
        ended.notify_one();
    });
    world.storm();
    is_over.set(true);
    let old_listing = world.store.objects().into_keys().collect();

    let (work, admin, lease) = (workload.clone(), world.clients()[1].clone(), world.lease_millis);
    world.run_calmly("recovering", async move {
        has_ended.notified().await;
        // Until every fault has run its course, and whoever has been replaced has noticed.
        sleep(Duration::from_millis(lease * 5)).await;
        all_up().await;
        work.finish().await?;
        sleep(Duration::from_secs(2)).await;
        collect_garbage(&admin).await
    });
    if !trial.has_failed() {
        world.check_leaks();
        world.check_with_fsck(old_listing);
        workload.check_history();
    }
}

impl World {
    fn new(trial: &Trial) -> Self {
        let store = TestStore::default();
        store.set_appends(trial.one_in(2));
        let lease_millis = trial.pick(&[1000, 2000]);
        let mut settings = NodeSettings {
            lease: Some(Duration::from_millis(lease_millis)),
            memory_bytes: trial.pick(&[60 << 10, 300 << 10, 64 << 20]),
            ..NodeSettings::default()
        };
        settings.placement.split_bytes = trial.pick(&[6 << 10, 20 << 10, 1 << 30]);
        Self {
            trial: trial.clone(),
            now_millis: 0,
            network: Network::default(),
            monitor: Monitor::new(trial.clone(), store.clone()),
            store,
            store_process: Process::new("store", 1000),
            weather: Arc::new(Mutex::new(Weather {
                latency_millis: trial.pick(&[1, 8, 20]),
                ..Weather::default()
            })),
            settings,
            lease_millis,
            machines: (0..trial.pick(&[1, 2, 3, 3, 3, 4])).map(|_| Machine::default()).collect(),
            stalls: Vec::new(),
            clients: Process::new(CLIENT, 1000),
        }
    }

    fn hosts(&self) -> &[Host] {
        &HOSTS[..self.machines.len()]
    }

    /// Wall clocks are up to two seconds off.
    fn runtime(&self, host: Host) -> Runtime {
        let millis = self.now_millis + self.trial.within(0..2000);
        Runtime::simulated(
            self.trial.within(0..u64::MAX),
            500_000 * HOUR_MICROS + millis as i64 * 1000,
            self.network.of(host),
        )
    }

    fn clients(&self) -> Vec<Client> {
        let handle = self.clients.handle();
        let _inside = handle.enter();
        let client = |host: Host, through_gateway| {
            let (runtime, hold) = (Some(self.runtime(CLIENT)), Duration::from_secs(6));
            Client::with_options(
                host,
                Options { through_gateway, runtime, hold, ..Options::default() },
            )
        };
        [client(HOSTS[0], false)]
            .into_iter()
            .chain(self.hosts().iter().map(|host| client(host, true)))
            .collect()
    }

    fn store_of(&self, machine: usize) -> Store {
        let (trial, weather) = (self.trial.clone(), self.weather.clone());
        self.store.distant(self.store_process.handle(), move |kind, name| {
            let (what, fate, millis) = weather.lock().fate(&trial, machine, kind, name);
            what.into_iter().for_each(|what| trial.count(what));
            (fate, Duration::from_millis(millis))
        })
    }

    fn boot(&mut self, at: usize) {
        // Clocks run up to 4% fast or slow.
        let (process, host) = (Process::new(HOSTS[at], self.trial.within(960..1041)), HOSTS[at]);
        let handle = process.handle();
        let _inside = handle.enter();
        let (store, settings, runtime) =
            (self.store_of(at), self.settings.clone(), self.runtime(host));
        let machine = Machine::default();
        let (stop, has_exited, trial) =
            (machine.stop.clone(), machine.has_exited.clone(), self.trial.clone());
        process.spawn(async move {
            let life = async {
                let listener =
                    runtime.transport().listen(host).await.expect("the address is its own");
                let mut node = Node::start(listener, store, settings, runtime).await?;
                tokio::select! {
                    biased;
                    error = node.failure() => return Err(error),
                    () = stop.notified() => {}
                }
                node.stop().await.inspect(|()| trial.count("clean stops"))
            };
            if let Some(error) = life.await.err().filter(|error| !error.is_transient()) {
                trial.fail(format!("node {host} ended with {error:?}"));
            }
            has_exited.set(true);
        });
        self.machines[at] = Machine { process: Some(process), ..machine };
    }

    fn tick(&mut self) {
        self.now_millis += TICK_MILLIS;
        let now = self.now_millis;
        let _timed = tracing::info_span!(target: "simulation", "at", ms = now).entered();
        self.weather.lock().now_millis = now;
        for (_, directions) in self.stalls.extract_if(.., |(until, _)| *until <= now) {
            self.network.resume(&directions);
        }
        for at in 0..self.machines.len() {
            let machine = &mut self.machines[at];
            match &mut machine.process {
                Some(_) if machine.has_exited.get() => {
                    *machine = Machine { idle_until: now + 100, ..Machine::default() }
                }
                Some(process) if now < machine.idle_until => process.miss(TICK_MILLIS),
                Some(process) => process.step(TICK_MILLIS),
                None if now < machine.idle_until => {}
                None => self.boot(at),
            }
        }
        self.store_process.step(TICK_MILLIS);
        self.clients.step(TICK_MILLIS);
        self.monitor.look(false);
    }

    fn run_calmly(
        &mut self,
        phase: &'static str,
        work: impl Future<Output = ostraca_model::Result<()>> + 'static,
    ) {
        let (is_done, trial) = (Rc::new(Cell::new(false)), self.trial.clone());
        let done = is_done.clone();
        self.clients.spawn(async move {
            work.await.unwrap_or_else(|error| {
                trial.fail(format!("while {phase}, with no faults: {error:?}"))
            });
            done.set(true);
        });
        let deadline = self.now_millis + CALM_MILLIS;
        while !is_done.get() && !self.trial.has_failed() {
            self.tick();
            if self.now_millis > deadline {
                self.trial.fail(format!("the cluster never finished {phase}"));
            }
        }
    }

    /// A flush or a move may be under way at any one moment, so a leak is what stays.
    fn check_leaks(&mut self) {
        for _ in 0..10 {
            if self.monitor.find_leak().is_none() {
                return;
            }
            let admin = self.clients()[1].clone();
            self.run_calmly("collecting", async move {
                sleep(Duration::from_secs(3)).await;
                collect_garbage(&admin).await
            });
        }
        self.monitor
            .find_leak()
            .into_iter()
            .for_each(|name| self.trial.fail(format!("{name} has leaked")));
    }

    fn storm(&mut self) {
        self.weather.lock().faults_one_in = self.trial.pick(&[0, 200, 25]);
        let (end, millis_between_faults) =
            (self.now_millis + STORM_MILLIS, self.trial.pick(&[500, 1500, 3000]));
        while self.now_millis < end && !self.trial.has_failed() {
            if self.trial.one_in(millis_between_faults / TICK_MILLIS) {
                self.strike();
            }
            self.tick();
        }
        self.weather.lock().faults_one_in = 0;
    }

    fn repeat_messages(&self) {
        let (trial, network, repeatable) =
            (self.trial.clone(), self.network.clone(), self.network.repeatable());
        if !repeatable.is_empty() {
            self.clients.spawn(async move {
                if network.repeat(trial.pick(&repeatable)).await {
                    trial.count("connections whose messages all came again");
                }
            });
        }
    }

    /// Only `fsck` lists. A listing that is out of date must not make it call a needed object a
    /// leak.
    fn check_with_fsck(&mut self, old_listing: Vec<String>) {
        let (trial, store) = (self.trial.clone(), self.store.clone());
        if old_listing.iter().any(|name| !store.holds(name)) {
            trial.count("listings that showed deleted objects");
        }
        if store.objects().keys().any(|name| !old_listing.contains(name)) {
            trial.count("listings that left out new objects");
        }
        let (lister, late_uploads) =
            (store.with_listing(old_listing), self.monitor.late_uploads.clone());
        self.run_calmly("checking", async move {
            let faults = fsck::check(&lister, None).await?.faults;
            faults.into_iter().for_each(|fault| trial.fail(fault.error));
            let leaks = fsck::find_leaks(&lister).await?.into_iter();
            for (name, _) in leaks
                .filter(|(name, _)| !late_uploads.contains(name) && !name.starts_with("probe-"))
            {
                trial.fail(format!("fsck takes {name} for a leak"));
            }
            Ok(())
        });
    }

    fn strike(&mut self) {
        let at = self.trial.within(0..self.machines.len() as u64) as usize;
        let millis = self.trial.within(0..self.lease_millis * 3);
        let (host, until) = (HOSTS[at], self.now_millis + millis);
        let others: Vec<Host> =
            self.hosts().iter().copied().chain([CLIENT]).filter(|other| *other != host).collect();
        let (other, machine) = (self.trial.pick(&others), &mut self.machines[at]);
        tracing::debug!(target: "simulation", "a fault strikes {host} (and {other}) until {until}");
        let mut stall = |what, directions: Vec<(Host, Host)>| {
            self.network.stall(&directions);
            self.stalls.push((until, directions));
            what
        };
        let outage = |what, machines: std::ops::Range<usize>, kind| {
            self.weather.lock().outages[machines].fill((until, kind));
            what
        };
        let what = match self.trial.within(0..18) {
            0..6 if machine.process.is_none() => return,
            0..3 => {
                *machine = Machine { idle_until: until, ..Machine::default() };
                "crashes"
            }
            3..6 => {
                machine.idle_until = machine.idle_until.max(until);
                if millis > self.lease_millis { "pauses past the lease" } else { "shorter pauses" }
            }
            6 => {
                machine.stop.notify_one();
                "requests to stop"
            }
            7 => {
                stall("one-way partitions", vec![self.trial.pick(&[(host, other), (other, host)])])
            }
            8 => stall("two-way partitions", vec![(host, other), (other, host)]),
            9 => {
                let nodes = others.iter().filter(|other| **other != CLIENT);
                stall(
                    "nodes cut off",
                    nodes.flat_map(|&other| [(host, other), (other, host)]).collect(),
                )
            }
            10 | 11 if self.network.break_connections([host, other]) => "broken connections",
            12 => outage(
                "store outages for one node",
                at..at + 1,
                self.trial.pick(&[Outage::Refusing, Outage::Hanging]),
            ),
            13 => outage("lease outages for one node", at..at + 1, Outage::OfLeases),
            14 => outage(
                "store outages for all",
                0..HOSTS.len(),
                self.trial.pick(&[Outage::Refusing, Outage::Hanging]),
            ),
            15 => outage("spells of throttling", 0..HOSTS.len(), Outage::Throttling),
            16 | 17 => return self.repeat_messages(),
            _ => return,
        };
        self.trial.count(what);
    }
}

impl Weather {
    /// The fault to count, if any, and the request's fate and delay.
    fn fate(
        &self,
        trial: &Trial,
        machine: usize,
        kind: RequestKind,
        name: &str,
    ) -> (Option<&'static str>, Fate, u64) {
        let (usual, (until, outage)) =
            (trial.within(0..self.latency_millis), self.outages[machine]);
        match outage {
            _ if until <= self.now_millis => {}
            Outage::Refusing => return (None, Fate::Refused, usual),
            Outage::Hanging => return (None, Fate::Answered, until - self.now_millis + usual),
            Outage::OfLeases if name.starts_with("locks/") => return (None, Fate::Refused, usual),
            Outage::Throttling if trial.one_in(2) => return (None, Fate::Refused, usual),
            _ => {}
        }
        if self.faults_one_in == 0 || !trial.one_in(self.faults_one_in) {
            return (None, Fate::Answered, usual);
        }
        let (what, fate, millis) = match trial.within(0..4) {
            0 => ("slow store requests", Fate::Answered, trial.within(0..1500)),
            _ if kind == RequestKind::Get => ("failed store reads", Fate::Refused, usual),
            1 => ("store writes that failed before landing", Fate::Refused, usual),
            2 => ("store writes that failed after landing", Fate::AnswerLost, usual),
            _ => ("store writes that landed after failing", Fate::LandsLate, trial.within(0..4000)),
        };
        (Some(what), fate, millis)
    }
}
