//! Splits, merges and moves.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use ostraca_client::{Client, Filter, Query, Table};
use ostraca_proto::v1::{ClusterStatus, CollectGarbageRequest};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, sleep};

use super::cluster::{Cluster, is_settled, status_when};
use super::traffic::{Traffic, start_of};
use crate::driver::{self, connect, key};

fn shares(status: &ClusterStatus) -> Vec<u64> {
    status.servers.iter().map(|server| server.tablets).collect()
}

fn is_spread(status: &ClusterStatus, nodes: usize) -> bool {
    let stored = || status.servers.iter().map(|server| server.stored_bytes);
    let fair = stored().sum::<u64>() / nodes as u64;
    is_settled(status, nodes)
        && status.tablets.len() >= 8
        && stored().all(|bytes| bytes >= fair / 4 * 3)
}

async fn put_bytes(client: &Client) -> Result<u64> {
    Ok(client.status(false).await?.servers.iter().map(|server| server.put_bytes).sum())
}

pub async fn growth(cluster: &mut Cluster) -> Result<String> {
    const ROWS: u64 = 100_000;
    let flags = ["--split-size", "8MiB"];
    let nodes: [_; 2] = cluster.start_several(&flags).await?;
    let client = connect(&nodes[0], true);
    let table = driver::create(&client, "t", vec![]).await?;
    driver::fill(&table, 0..ROWS).await?;
    table.flush().await?;
    let is_split =
        |status: &ClusterStatus| status.tablets.iter().all(|tablet| tablet.stored_bytes <= 8 << 20);
    let two =
        status_when(&nodes[0], "the table spread", |s| is_split(s) && is_spread(s, 2)).await?;

    let started = Instant::now();
    cluster.start(&flags).await?;
    let three =
        status_when(&nodes[0], "the new node's share", |status| is_spread(status, 3)).await?;
    let joining = started.elapsed();
    driver::scan(&table, 0..ROWS).await?;

    table.compact(true).await?;
    let (before, files) = (put_bytes(&client).await?, client.status(false).await?.tables);
    table.split_at(key(ROWS / 3)).await?;
    let (written, after) = (put_bytes(&client).await? - before, client.status(false).await?.tables);
    ensure!(after[0].tablets == files[0].tablets + 1, "the split made no tablet");
    ensure!(
        (after[0].files, after[0].stored_bytes) == (files[0].files, files[0].stored_bytes),
        "the split made files"
    );
    Ok(format!(
        "100 MB became {:?} tablets, and {:?} within {joining:.1?} of starting a node; a split \
         wrote {written} bytes",
        shares(&two),
        shares(&three)
    ))
}

pub async fn pauses(cluster: &mut Cluster) -> Result<String> {
    const ROUNDS: usize = 20;
    let nodes: [_; 3] = cluster.start_several(&["--balance=false"]).await?;
    let traffic = Traffic::new(&nodes[0], &nodes[1]).await?;
    let drill = async {
        let mut pauses = [const { Vec::new() }; 3];
        for round in 0..ROUNDS {
            // One tablet of each kind of client, in turn.
            let (tablet, table) = (2 + round % 2, traffic.table());
            let middle = [&start_of(tablet)[..], b"row000000100"].concat();
            for (kind, pauses) in pauses.iter_mut().enumerate() {
                sleep(Duration::from_millis(200)).await;
                let started = Instant::now();
                match kind {
                    0 => table.split_at(middle.clone()).await?,
                    1 => {
                        table
                            .move_tablet(middle.clone(), &other_than_owner(&nodes, &middle).await?)
                            .await?
                    }
                    _ => table.merge_at(middle.clone()).await?,
                }
                traffic.writable_after(Instant::now()).await?;
                pauses.push(traffic.slowest_write(tablet, started));
            }
        }
        let [split, moved, merged] = pauses.map(|mut pauses| {
            pauses.sort();
            format!("{:.0?} / {:.0?}", pauses[ROUNDS / 2], pauses[ROUNDS - 1])
        });
        Ok(format!(
            "slowest write, median / worst of {ROUNDS}: split {split}, move {moved}, move and \
             merge {merged}"
        ))
    };
    traffic.during(drill).await
}

async fn other_than_owner(nodes: &[String], start: &[u8]) -> Result<String> {
    let tablets = connect(&nodes[0], false).status(true).await?.tablets;
    let owns = |node: &&String| {
        tablets.iter().any(|tablet| tablet.start_key == start && tablet.server == **node)
    };
    Ok(nodes.iter().find(|node| !owns(node)).cloned().unwrap_or_default())
}

pub async fn scans(cluster: &mut Cluster) -> Result<String> {
    const ROWS: u64 = 10_000;
    const CHANGES: usize = 150;
    let nodes: [_; 3] = cluster.start_several(&[]).await?;
    let client = connect(&nodes[0], true);
    let table = driver::create(&client, "t", vec![]).await?;
    driver::fill(&table, 0..ROWS).await?;

    let (is_over, scans) = (Cell::new(false), Cell::new(0));
    let reshape = async {
        let (mut random, mut boundaries) = (Xoshiro256PlusPlus::seed_from_u64(1), Vec::new());
        for change in 0..CHANGES {
            let row = random.random_range(1..ROWS);
            driver::write(&table, row..ROWS.min(row + 20)).await?;
            match change % 3 {
                0 => table.move_tablet(key(row), &nodes[random.random_range(0..3)]).await?,
                1 if boundaries.len() > 6 => {
                    table.merge_at(key(boundaries.swap_remove(row as usize % 7))).await?
                }
                _ if boundaries.contains(&row) => {}
                _ => table.split_at(key(row)).await.map(|()| boundaries.push(row))?,
            }
            if boundaries.len() > 12 {
                table.merge_at(key(boundaries.remove(0))).await?;
            }
        }
        is_over.set(true);
        anyhow::Ok(())
    };
    let scan = async |table: Table, reversed: bool| {
        while !is_over.get() {
            scan_slowly(&table, reversed, ROWS).await?;
            scans.update(|count| count + 1);
        }
        anyhow::Ok(())
    };
    let ways = [(true, false), (true, true), (false, false), (false, true)];
    let scanners =
        ways.map(|(direct, reversed)| scan(connect(&nodes[1], direct).table("t"), reversed));
    tokio::try_join!(reshape, try_join_all(scanners))?;
    Ok(format!(
        "{} whole scans, both ways and through both interfaces, exact through {CHANGES} changes",
        scans.get()
    ))
}

/// Slowly, so that each scan meets many changes.
async fn scan_slowly(table: &Table, reversed: bool, rows: u64) -> Result<()> {
    use futures::TryStreamExt;
    let mut expected = (0..rows).map(|row| key(if reversed { rows - 1 - row } else { row }));
    let mut batches =
        table.scan_batches(Query::default().reversed(reversed).filter(Filter::new().latest(1)));
    while let Some(batch) = batches.try_next().await? {
        for row in batch {
            ensure!(Some(&row.key) == expected.next().as_ref(), "{:?} is out of place", row.key);
        }
        sleep(Duration::from_millis(5)).await;
    }
    ensure!(expected.next().is_none(), "a scan ended early");
    Ok(())
}

pub async fn scale(cluster: &mut Cluster) -> Result<String> {
    const IDLE: Duration = Duration::from_secs(10);
    let nodes: [_; 3] = cluster.start_several(&[]).await?;
    let (client, mut findings) = (connect(&nodes[0], true), Vec::new());
    for tablets in [100, 10_000] {
        // Every tablet has a file, as in a table that has really grown so large.
        let table =
            driver::create(&client, &format!("t{tablets}"), (1..tablets).map(key).collect())
                .await?;
        driver::fill(&table, 0..tablets).await?;
        table.flush().await?;
        let mut commits = Vec::new();
        for row in (1..6).map(|fifth| fifth * tablets / 5 - 7) {
            driver::write(&table, row..row + 1).await?;
            client.admin().collect_garbage(CollectGarbageRequest {}).await?;
            let before = put_bytes(&client).await?;
            table.flush().await?;
            commits.push(put_bytes(&client).await? - before);
        }
        commits.sort_unstable();
        client.admin().collect_garbage(CollectGarbageRequest {}).await?;
        let requests = async || {
            let servers = client.status(false).await?.servers;
            anyhow::Ok(
                servers
                    .iter()
                    .map(|server| server.puts + server.gets + server.deletes)
                    .sum::<u64>(),
            )
        };
        let before = requests().await?;
        sleep(IDLE).await;
        findings.push((commits[2], (requests().await? - before) as f64 / IDLE.as_secs_f64()));
    }
    let [(few_bytes, few_requests), (many_bytes, many_requests)] = findings[..] else {
        unreachable!()
    };
    ensure!(
        many_bytes < few_bytes * 3 / 2,
        "a flush wrote {many_bytes} bytes, against {few_bytes}"
    );
    Ok(format!(
        "at 100 and 10,000 tablets, flushing one row put {few_bytes} and {many_bytes} bytes; \
         three idle nodes made {few_requests:.1} and {many_requests:.1} store requests a second"
    ))
}
