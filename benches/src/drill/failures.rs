//! Nodes that die and nodes that freeze.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::future::join_all;
use ostraca_client::{Table, mutations};
use ostraca_proto::v1::{ClusterStatus, CollectGarbageRequest, Motion};
use rustix::process::Signal;
use tokio::time::{Instant, sleep};

use super::cluster::{Cluster, is_settled, status_when};
use super::traffic::{TABLETS, Traffic, start_of};
use crate::driver::{self, FAMILY, connect};

/// Long enough for the logs to hold something worth replaying.
const WARM_UP: Duration = Duration::from_secs(5);

pub async fn kill(cluster: &mut Cluster, master_first: bool, backlog: u64) -> Result<String> {
    // So that the victim still has its third of every table.
    let nodes: [_; 3] = cluster.start_several(&["--balance=false"]).await?;
    let gateway = cluster.start(&["--roles", "gateway"]).await?;
    let first = &nodes[usize::from(!master_first)];
    let traffic = Traffic::new(first, &gateway).await?;
    let drill = async {
        let splits = (1..TABLETS as u64)
            .map(|tablet| driver::key(tablet * backlog / TABLETS as u64))
            .collect();
        let bulk = driver::create(&connect(&gateway, true), "bulk", splits).await?;
        sleep(WARM_UP).await;
        driver::fill(&bulk, 0..backlog).await?;
        let writable_after = async |killed: Instant| {
            let in_each_tablet =
                (0..TABLETS as u64).map(|tablet| tablet * backlog / TABLETS as u64);
            driver::write(&bulk, in_each_tablet).await?;
            anyhow::Ok(killed.elapsed().max(traffic.writable_after(killed).await?))
        };
        cluster.kill(first).await?;
        let first_pause = writable_after(Instant::now());
        // The second kill comes as soon as the tablets have new owners, or once they are served.
        let is_dealt = |status: &ClusterStatus| {
            status.master != *first
                && status.tablets.iter().all(|t| !t.server.is_empty() && t.server != *first)
        };
        let (second, first_pause) = if master_first {
            let first_pause = first_pause.await?;
            (
                status_when(&gateway, "a new master", is_dealt).await?.master,
                format!("{first_pause:.2?}"),
            )
        } else {
            status_when(&gateway, "new owners", is_dealt).await?;
            (nodes[2].clone(), "(cut short)".to_owned())
        };
        cluster.kill(&second).await?;
        let second_pause = writable_after(Instant::now()).await?;
        status_when(&gateway, "one server", |status| is_settled(status, 2)).await?;
        driver::scan(&bulk, 0..backlog).await?;
        Ok(format!(
            "every tablet writable after {first_pause}, and after the second kill \
             {second_pause:.2?}"
        ))
    };
    Ok(format!("{}; {}", traffic.during(drill).await?, traffic.summary()))
}

pub async fn masterless(cluster: &mut Cluster) -> Result<String> {
    const ROWS: u64 = 70_000;
    let master = cluster.start(&["--roles", "master", "--balance=false"]).await?;
    let servers: [_; 2] = cluster.start_several(&["--roles", "tablets,gateway"]).await?;
    let traffic = Traffic::new(&servers[0], &servers[1]).await?;
    // Large memtables, so that the split and the move are still flushing when the master dies.
    let client = connect(&servers[0], true);
    let (halved, moved) = (
        driver::create(&client, "halved", vec![]).await?,
        driver::create(&client, "moved", vec![]).await?,
    );
    tokio::try_join!(driver::fill(&halved, 0..ROWS / 2), driver::fill(&moved, 0..ROWS / 2))?;
    let owner = |status: &ClusterStatus| {
        Some(status.tablets.iter().find(|t| t.table == moved.name())?.server.clone())
    };
    let from = owner(&client.status(true).await?);
    let to =
        servers.iter().find(|server| Some(*server) != from.as_ref()).context("no other server")?;

    let drill = async {
        // The commands go to the master's own node, so nobody is left to send them again.
        let doomed = connect(&master, false);
        let (split, hand) = (doomed.table("halved"), doomed.table("moved"));
        let kill = async {
            let has = |status: &ClusterStatus, motion| {
                status.tablets.iter().any(|tablet| tablet.motion() == motion)
            };
            status_when(&master, "a split and a move", |s| {
                has(s, Motion::Splitting) && has(s, Motion::Moving)
            })
            .await?;
            cluster.kill(&master).await
        };
        let (split, hand, killed) =
            tokio::join!(split.split_at(driver::key(ROWS / 4)), hand.move_tablet("", to), kill);
        killed?;
        ensure!(split.is_err() && hand.is_err(), "the master finished before it was killed");

        let started = Instant::now();
        // Past the longest lease, and with a client that has to find the tablets afresh.
        sleep(Duration::from_secs(12)).await;
        traffic.writable_after(Instant::now()).await?;
        for table in ["halved", "moved"].map(|id| connect(&servers[1], true).table(id)) {
            driver::write(&table, ROWS / 2..ROWS / 2 + 100).await?;
            driver::scan(&table, 0..ROWS / 2 + 100).await?;
        }
        let slowest = (0..TABLETS)
            .map(|tablet| traffic.slowest_write(tablet, started))
            .max()
            .unwrap_or_default();

        let standby = cluster.start(&["--roles", "master", "--balance=false"]).await?;
        let is_finished = |status: &ClusterStatus| {
            let halves =
                status.tablets.iter().filter(|tablet| tablet.table == halved.name()).count();
            is_settled(status, 3) && halves == 2 && owner(status).as_ref() == Some(to)
        };
        status_when(&standby, "the split and the move finished", is_finished).await?;
        tokio::try_join!(
            driver::scan(&halved, 0..ROWS / 2 + 100),
            driver::scan(&moved, 0..ROWS / 2 + 100)
        )?;
        Ok(format!(
            "slowest write in 12 s with no master {slowest:.2?}; the next master finished a split \
             and a move"
        ))
    };
    Ok(format!("{}; {}", traffic.during(drill).await?, traffic.summary()))
}

fn marker(tablet: usize) -> Bytes {
    [&start_of(tablet)[..], b"marker"].concat().into()
}

async fn mark_all(table: &Table, round: u8) -> Result<()> {
    let mark = |tablet| {
        mutations::entry(marker(tablet), vec![mutations::set(FAMILY, "m", 1000, vec![round])])
    };
    Ok(table.mutate_rows((0..TABLETS).map(mark).collect()).await?)
}

pub async fn freeze(cluster: &mut Cluster) -> Result<String> {
    let nodes: [_; 3] = cluster.start_several(&[]).await?;
    let gateway = cluster.start(&["--roles", "gateway"]).await?;
    let traffic = Traffic::new(&nodes[0], &gateway).await?;
    let drill = async {
        let mut findings = Vec::new();
        for (round, is_master) in [(1, true), (3, false)] {
            let has_tablets = |s: &ClusterStatus| {
                s.servers.iter().filter(|server| server.tablets > 0).count() == 3
            };
            let status =
                status_when(&gateway, "tablets on all", |s| is_settled(s, 4) && has_tablets(s))
                    .await?;
            let victim = nodes
                .iter()
                .find(|node| (**node == status.master) == is_master)
                .context("no master")?;
            let pause = freeze_one(cluster, &traffic, victim, &gateway, round).await?;
            findings
                .push(format!("{pause:.2?} ({})", if is_master { "master" } else { "other node" }));
        }
        Ok(format!(
            "every tablet writable after {}; no stale read; both rejoined",
            findings.join(" and ")
        ))
    };
    Ok(format!("{}; {}", traffic.during(drill).await?, traffic.summary()))
}

async fn freeze_one(
    cluster: &Cluster,
    traffic: &Traffic,
    victim: &str,
    gateway: &str,
    round: u8,
) -> Result<Duration> {
    // This connection is open, and the victim has the old values, before it freezes.
    let (frozen, others) = (connect(victim, false).table("t"), traffic.table());
    mark_all(&frozen, round).await?;
    cluster.signal(victim, Signal::STOP)?;
    let pause = traffic.writable_after(Instant::now() + Duration::from_millis(50)).await?;
    mark_all(others, round + 1).await?;
    others.compact(true).await?;
    connect(gateway, false).admin().collect_garbage(CollectGarbageRequest {}).await?;

    // These wait in its socket, and are the first thing that it sees when it wakes.
    let reads = join_all((0..TABLETS).map(|tablet| frozen.latest(marker(tablet), FAMILY, "m")));
    let writes = join_all(
        (0..TABLETS).map(|tablet| frozen.increment(marker(tablet), FAMILY, vec![round], 1)),
    );
    let wake = async {
        sleep(Duration::from_millis(300)).await;
        cluster.signal(victim, Signal::CONT)
    };
    let (reads, writes, woken) = tokio::join!(reads, writes, wake);
    woken?;
    for (tablet, (read, write)) in reads.into_iter().zip(writes).enumerate() {
        ensure!(
            read?.is_some_and(|cell| cell.value[..] == [round + 1]),
            "a stale read of tablet {tablet}"
        );
        let stored = others.increment(marker(tablet), FAMILY, vec![round], 0).await?;
        ensure!(write? == 1 && stored == 1, "a write to tablet {tablet} was lost");
    }
    let is_back = |status: &ClusterStatus| {
        status.servers.iter().any(|s| s.address == victim && s.tablets > 0)
    };
    status_when(gateway, "the node back at work", |status| {
        is_settled(status, 4) && is_back(status)
    })
    .await?;
    Ok(pause + Duration::from_millis(50))
}
