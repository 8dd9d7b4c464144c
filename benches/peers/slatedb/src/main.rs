//! Usage: `slatedb-peer FOLDER ROWS SECONDS REPEATS CACHE_BYTES`. It prints each repeat's rate.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use object_store::local::LocalFileSystem;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, RngExt, SeedableRng};
use slatedb::Db;
use slatedb::config::{FlushOptions, FlushType, ScanOptions, Settings};
use slatedb::db_cache::foyer::{FoyerCache, FoyerCacheOptions};
use tokio::time::Instant;

const WRITERS: u64 = 64;
const VALUE_BYTES: usize = 1000;

fn key(row: u64) -> String {
    format!("{row:016}")
}

fn value(random: &mut impl Rng) -> [u8; VALUE_BYTES] {
    let mut value = [0; VALUE_BYTES];
    random.fill_bytes(&mut value);
    value
}

/// By default it does not sync, and gathers writes for 100 ms.
async fn open(folder: &str, name: &str, max_capacity: u64) -> Result<Db> {
    let store = Arc::new(LocalFileSystem::new_with_prefix(folder)?.with_fsync(true));
    let settings =
        Settings { flush_interval: Some(Duration::from_millis(1)), ..Settings::default() };
    let cache = FoyerCache::new_with_opts(FoyerCacheOptions { max_capacity, ..Default::default() });
    Ok(Db::builder(name, store)
        .with_settings(settings)
        .with_db_cache(Arc::new(cache), 0)
        .build()
        .await?)
}

async fn write_for(db: Db, seed: u64, rows: u64, time: Duration) -> Result<u64> {
    let (mut random, started, mut count) =
        (Xoshiro256PlusPlus::seed_from_u64(seed), Instant::now(), 0);
    while started.elapsed() < time {
        db.put(key(random.random_range(0..rows)), value(&mut random))
            .await?
            .await_durable()
            .await?;
        count += 1;
    }
    Ok(count)
}

fn report(workload: &str, rows: u64, started: Instant) {
    println!("{workload} {} ops/sec", rows as f64 / started.elapsed().as_secs_f64());
}

#[tokio::main]
async fn main() -> Result<()> {
    let [_, folder, rows, seconds, repeats, cache_bytes] =
        &std::env::args().collect::<Vec<_>>()[..]
    else {
        bail!("usage: slatedb-peer FOLDER ROWS SECONDS REPEATS CACHE_BYTES");
    };
    let (rows, time) = (rows.parse()?, Duration::from_secs_f64(seconds.parse()?));
    let (repeats, cache_bytes) = (repeats.parse::<u8>()?, cache_bytes.parse()?);
    for repeat in 0..repeats {
        let (db, started) =
            (open(folder, &format!("write{repeat}"), cache_bytes).await?, Instant::now());
        let writers =
            (0..WRITERS).map(|seed| tokio::spawn(write_for(db.clone(), seed, rows, time)));
        report("write", try_join_all(writers).await?.into_iter().sum::<Result<u64>>()?, started);
        db.close().await?;
    }
    let (db, mut random) =
        (open(folder, "read", cache_bytes).await?, Xoshiro256PlusPlus::seed_from_u64(0));
    for row in 0..rows {
        db.put(key(row), value(&mut random)).await?;
    }
    db.flush_with_options(FlushOptions { flush_type: FlushType::MemTable }).await?;
    for _ in 0..repeats {
        let (started, mut count) = (Instant::now(), 0);
        while started.elapsed() < time {
            db.get(key(random.random_range(0..rows))).await?.context("a row is missing")?;
            count += 1;
        }
        report("read", count, started);

        let options =
            ScanOptions { read_ahead_bytes: 1 << 20, max_fetch_tasks: 2, ..Default::default() };
        let (started, mut scan, mut count) =
            (Instant::now(), db.scan_with_options(.., &options).await?, 0);
        while scan.next().await?.is_some() {
            count += 1;
        }
        ensure!(count == rows, "the scan missed rows");
        report("scan", rows, started);
    }
    Ok(db.close().await?)
}
