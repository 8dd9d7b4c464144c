//! Writes far more than fits in memory, at random, and reports what that cost.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Result, ensure};
use ostraca_proto::v1::{ClusterStatus, CollectGarbageRequest, GetStatusRequest};
use tokio::time::sleep;

use crate::data::Data;
use crate::driver::{self, Shape, drive, key};
use crate::markdown;
use crate::server::Ostraca;

#[derive(clap::Args)]
pub struct Settings {
    #[command(flatten)]
    ostraca: Ostraca,
    /// Rows of 1000 bytes
    #[arg(long, default_value_t = 10_000_000, value_parser = clap::value_parser!(u64).range(1..1 << 31))]
    rows: u64,
    #[arg(long, default_value_t = 40)]
    tablets: u64,
}

pub async fn run(Settings { ostraca, rows, tablets }: Settings) -> Result<()> {
    let server = ostraca.start(false)?;
    let splits = (1..tablets).map(|tablet| key(rows * tablet / tablets)).collect();
    let table = &driver::create(&server.client, "load", splits).await?;
    let status = async || {
        anyhow::Ok::<ClusterStatus>(
            server.client.admin().get_status(GetStatusRequest::default()).await?.into_inner(),
        )
    };
    let shuffled = |number| driver::shuffled(number, rows);

    let most_runs = Cell::new(0);
    let watch = async {
        loop {
            most_runs.set(most_runs.get().max(status().await?.tables[0].most_runs));
            // Without this, a minute's garbage would need several times the table's size in disk.
            server.client.admin().collect_garbage(CollectGarbageRequest {}).await?;
            sleep(Duration::from_secs(1)).await;
        }
    };
    let write = async |part: std::ops::Range<u64>| driver::write(table, part.map(shuffled)).await;
    let writing = tokio::select! {
        timing = drive(0..rows, Shape::BULK, Duration::from_hours(1), write) => timing?,
        failure = watch => return failure,
    };
    ensure!(writing.reached == rows, "the load took over an hour");
    // Compactions that the load left undone are part of its cost.
    table.compact(false).await?;
    let settled = status().await?;

    let read = async |part| driver::read(table, driver::scattered(part, rows)).await;
    let reading = drive(0..rows, Shape::BULK, Duration::from_secs(10), read).await?;
    let gets = status().await?.servers[0].gets - settled.servers[0].gets;
    let scanning = Shape::new(16, 10_000);
    let scan = drive(0..rows, scanning, Duration::from_hours(1), async |part| {
        driver::scan(table, part).await
    })
    .await?;

    let amplification =
        settled.servers[0].put_bytes as f64 / (rows as usize * Data::PAPER.value_bytes) as f64;
    let figures = [
        ("random writes, rows/s", format!("{:.0}", writing.rows_per_second())),
        (
            "write call p50 / p99 ms",
            format!("{:.0} / {:.0}", writing.millis_at(0.5), writing.millis_at(0.99)),
        ),
        ("write amplification, log included", format!("{amplification:.2}")),
        (
            "most runs in a tablet, during / after",
            format!("{} / {}", most_runs.get(), settled.tables[0].most_runs),
        ),
        ("random reads, rows/s", format!("{:.0}", reading.rows_per_second())),
        ("store reads per random read", format!("{:.2}", gets as f64 / reading.rows as f64)),
        ("scan of every row, rows/s", format!("{:.0}", scan.rows_per_second())),
        ("peak memory", server.peak_memory()),
    ];
    print!(
        "{}",
        markdown(
            &["Figure", "Result"],
            figures.into_iter().map(|(name, result)| vec![name.to_owned(), result]).collect(),
        )
    );
    Ok(())
}
