//! Bulk loads beside batched writes, and Flight and export beside scans, on the paper's rows.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow_array::builder::BinaryBuilder;
use arrow_array::{ArrayRef, RecordBatch};
use futures::{StreamExt, TryStreamExt, stream};
use ostraca_batch::ipc::Encoder;
use ostraca_batch::request::{Put, Scan};
use ostraca_client::Table;
use ostraca_proto::v1::{CollectGarbageRequest, TableRequest};
use ostraca_transfer::Flight;
use tokio::process::Command;
use tokio::time::Instant;

use crate::data::Data;
use crate::driver::{self, FAMILY, HOUR, Shape, drive, key, shuffled};
use crate::markdown;
use crate::server::{Ostraca, Server};

const ROWS_PER_BATCH: u64 = 1000;

#[derive(clap::Args)]
pub struct Settings {
    #[command(flatten)]
    ostraca: Ostraca,
    /// Rows of 1000 bytes
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(1..1 << 31))]
    rows: u64,
    /// Each figure is the median of this many
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    repeats: u8,
    /// A Python with the `ostraca` package and Google's client
    #[arg(long)]
    python: Option<PathBuf>,
}

/// Each figure's name and samples, in the order in which they were first taken.
#[derive(Default)]
struct Rates(Vec<(String, Vec<f64>)>);

impl Rates {
    fn add(&mut self, name: &str, rate: f64) {
        match self.0.iter_mut().find(|(own, _)| own == name) {
            Some((_, samples)) => samples.push(rate),
            None => self.0.push((name.to_owned(), vec![rate])),
        }
    }

    async fn time(
        &mut self,
        name: &str,
        rows: u64,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let started = Instant::now();
        work.await.map(|()| self.add(name, rows as f64 / started.elapsed().as_secs_f64()))
    }
}

pub async fn run(settings: Settings) -> Result<()> {
    let (server, mut rates) = (settings.ostraca.start(false)?, Rates::default());
    for _ in 0..settings.repeats {
        time_writes(&server, settings.rows, &mut rates).await?;
        time_reads(&server, &settings, &mut rates).await?;
    }
    let row = |(name, mut samples): (String, Vec<f64>)| {
        samples.sort_by(f64::total_cmp);
        vec![name, format!("{:.0}", samples[samples.len() / 2])]
    };
    print!("{}", markdown(&["Figure", "Rows/s"], rates.0.into_iter().map(row).collect()));
    println!("The server's peak memory: {}", server.peak_memory());
    Ok(())
}

/// Leaves the table `t`, as the last bulk load made it.
async fn time_writes(server: &Server, rows: u64, rates: &mut Rates) -> Result<()> {
    for (order, is_bulk) in
        [("shuffled", false), ("shuffled", true), ("in order", false), ("in order", true)]
    {
        purge(server, "t").await?;
        let table = &driver::create(&server.client, "t", Vec::new()).await?;
        let row = move |number| if order == "shuffled" { shuffled(number, rows) } else { number };
        let write = async {
            let write =
                async |part: std::ops::Range<u64>| driver::write(table, part.map(row)).await;
            match is_bulk {
                true => bulk_load(server, table, rows, row).await,
                false => drive(0..rows, Shape::BULK, HOUR, write).await.map(drop),
            }
        };
        let (name, started) = (
            format!("{}, {order}", if is_bulk { "bulk load" } else { "MutateRows" }),
            Instant::now(),
        );
        rates.time(&name, rows, write).await?;
        table.compact(false).await?;
        rates.add(
            &format!("{name}, until compacted"),
            rows as f64 / started.elapsed().as_secs_f64(),
        );
    }
    Ok(())
}

async fn bulk_load(
    server: &Server,
    table: &Table,
    rows: u64,
    row: impl Fn(u64) -> u64 + Send + 'static,
) -> Result<()> {
    let mut value = Vec::new();
    let mut batch = move |numbers: std::ops::Range<u64>| {
        let builder = |bytes| {
            BinaryBuilder::with_capacity(ROWS_PER_BATCH as usize, ROWS_PER_BATCH as usize * bytes)
        };
        let (mut keys, mut values) = (builder(16), builder(Data::PAPER.value_bytes));
        for row in numbers.map(&row) {
            Data::PAPER.fill_value(row, 0, &mut value);
            keys.append_value(key(row));
            values.append_value(&value);
        }
        let keys: ArrayRef = Arc::new(keys.finish());
        RecordBatch::try_from_iter([
            ("row_key", keys),
            (&*format!("{FAMILY}:\0\0"), Arc::new(values.finish())),
        ])
    };
    let (mut encoder, schema) = Encoder::start(&batch(0..0)?.schema());
    let records = (0..rows).step_by(ROWS_PER_BATCH as usize).map(move |start| {
        Ok(encoder.encode(&batch(start..rows.min(start + ROWS_PER_BATCH))?)?.remove(0))
    });
    let put = Put { table: table.name(), timestamp_micros: Some(1000), ..Put::default() };
    let totals = Flight::new(&server.client)
        .load(put, false, stream::iter([Ok(schema)].into_iter().chain(records)))
        .await?;
    ensure!(totals.cells == rows, "{} cells were loaded", totals.cells);
    Ok(())
}

async fn time_reads(server: &Server, settings: &Settings, rates: &mut Rates) -> Result<()> {
    let (table, rows, flight) =
        (&server.client.table("t"), settings.rows, Flight::new(&server.client));
    let scan = async || {
        drive(0..rows, Shape::new(16, 10_000), HOUR, async |part| driver::scan(table, part).await)
            .await
            .map(drop)
    };
    rates.time("API scan, Rust, first", rows, scan()).await?;
    rates.time("API scan, Rust, again", rows, scan()).await?;
    let through_flight = async {
        let (planned, plan) = flight.plan(&Scan { table: table.name(), ..Scan::default() }).await?;
        let batches = stream::iter(&plan.splits).flat_map_unordered(4, |split| flight.read(split));
        let found =
            batches.try_fold(0, async |found, batch| Ok(found + batch.num_rows() as u64)).await?;
        ensure!(found == rows, "Flight gave {found} rows");
        Ok(flight.release(planned.table).await?)
    };
    rates.time("Flight, Rust", rows, through_flight).await?;
    if let Some(python) = &settings.python {
        let output = Command::new(python)
            .args(["benches/flight.py", &server.address, "t", &rows.to_string()])
            .stderr(Stdio::inherit())
            .output()
            .await?;
        let figures: std::collections::BTreeMap<String, f64> =
            serde_json::from_slice(&output.stdout)?;
        rates.add("Flight, pyarrow", figures["flight"]);
        rates.add("API scan, Google's Python client", figures["official"]);
    }
    let scratch = tempfile::tempdir_in(&settings.ostraca.scratch)?;
    let (dump, scanned) = (scratch.path().join("dump"), scratch.path().join("scanned"));
    let command = async |arguments: &[&str], path: Option<&Path>, output: Stdio| {
        let mut command = Command::new(&settings.ostraca.binary);
        command.args(arguments).args(path).args([
            "--through-gateway",
            "--endpoint",
            &server.address,
        ]);
        ensure!(command.stdout(output).status().await?.success(), "{arguments:?} failed");
        Ok(())
    };
    let scan_to_file = async {
        let file = std::fs::File::create(&scanned)?;
        command(&["scan", "t", "--format", "raw"], None, file.try_clone()?.into()).await?;
        Ok(file.sync_all()?)
    };
    rates.time("API scan, `scan --format raw` into a synced file", rows, scan_to_file).await?;
    std::fs::remove_file(scanned)?;
    rates.time("`export`", rows, command(&["export", "t"], Some(&dump), Stdio::null())).await?;
    driver::create(&server.client, "u", Vec::new()).await?;
    rates
        .time("`import` of that", rows, command(&["import", "u"], Some(&dump), Stdio::null()))
        .await?;
    purge(server, "u").await?;
    let state = scratch.path().join("state");
    rates
        .time("`copy`", rows, command(&["copy", "t", "u", "--state"], Some(&state), Stdio::null()))
        .await?;
    purge(server, "u").await
}

async fn purge(server: &Server, id: &str) -> Result<()> {
    if server.client.list_tables().await?.iter().any(|own| own == id) {
        server
            .client
            .admin()
            .purge_table(TableRequest { table: server.client.table(id).name() })
            .await?;
    }
    Ok(server.client.admin().collect_garbage(CollectGarbageRequest {}).await.map(drop)?)
}
