//! Bulk loads beside batched writes, and Flight and export beside scans, on the paper's rows.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow_array::builder::BinaryBuilder;
use arrow_array::{ArrayRef, BinaryArray, RecordBatch};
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
use crate::workload::Call;

const ROWS_PER_BATCH: u64 = 1000;

#[derive(clap::Args)]
pub struct Settings {
    #[command(flatten)]
    ostraca: Ostraca,
    /// Rows of 1000 bytes
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(1..1 << 31))]
    rows: u64,
    /// How many cells share those bytes
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=100))]
    columns: u64,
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
    let Settings { rows, columns, .. } = settings;
    let data = Data {
        rows,
        columns,
        value_bytes: Data::PAPER.value_bytes / columns as usize,
        ..Data::PAPER
    };
    for _ in 0..settings.repeats {
        time_writes(&server, data, &mut rates).await?;
        time_reads(&server, &settings, data, &mut rates).await?;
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
async fn time_writes(server: &Server, data: Data, rates: &mut Rates) -> Result<()> {
    let rows = data.rows;
    for (order, is_bulk) in
        [("shuffled", false), ("shuffled", true), ("in order", false), ("in order", true)]
    {
        purge(server, "t").await?;
        let table = &driver::create(&server.client, "t", Vec::new()).await?;
        let row = move |number| if order == "shuffled" { shuffled(number, rows) } else { number };
        let write = async {
            let write = async |part: std::ops::Range<u64>| {
                Call::Write(part.map(row).collect()).make(table, &data).await
            };
            match is_bulk {
                true => bulk_load(server, table, data, row).await,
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
    data: Data,
    row: impl Fn(u64) -> u64 + Send + 'static,
) -> Result<()> {
    let (rows, mut value) = (data.rows, Vec::new());
    let mut batch = move |numbers: std::ops::Range<u64>| {
        let keys: ArrayRef =
            Arc::new(BinaryArray::from_iter_values(numbers.clone().map(&row).map(key)));
        let column = |column: u64| {
            let mut values =
                BinaryBuilder::with_capacity(keys.len(), keys.len() * data.value_bytes);
            for row in numbers.clone().map(&row) {
                data.fill_value(row, column, &mut value);
                values.append_value(&value);
            }
            (
                format!("{FAMILY}:\0{}", char::from(column as u8)),
                Arc::new(values.finish()) as ArrayRef,
            )
        };
        RecordBatch::try_from_iter(
            (0..data.columns).map(column).chain([("row_key".to_owned(), keys.clone())]),
        )
    };
    let (mut encoder, schema) = Encoder::start(&batch(0..0)?.schema());
    let records = (0..rows).step_by(ROWS_PER_BATCH as usize).map(move |start| {
        Ok(encoder.encode(&batch(start..rows.min(start + ROWS_PER_BATCH))?)?.remove(0))
    });
    let put = Put { table: table.name(), timestamp_micros: Some(1000), ..Put::default() };
    let totals = Flight::new(&server.client)
        .load(put, false, stream::iter([Ok(schema)].into_iter().chain(records)))
        .await?;
    ensure!(totals.cells == rows * data.columns, "{} cells were loaded", totals.cells);
    Ok(())
}

async fn time_reads(
    server: &Server,
    settings: &Settings,
    data: Data,
    rates: &mut Rates,
) -> Result<()> {
    let (table, rows, flight) =
        (&server.client.table("t"), settings.rows, Flight::new(&server.client));
    let scan = async || {
        drive(0..rows, Shape::new(16, 10_000), HOUR, async |part| {
            Call::Scan(part).make(table, &data).await
        })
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
        ensure!(found == rows * data.columns, "Flight gave {found} cells");
        Ok(flight.release(planned.table).await?)
    };
    rates.time("Flight, Rust", rows, through_flight).await?;
    if let Some(python) = &settings.python {
        let output = Command::new(python)
            .args(["benches/flight.py", &server.address, "t", &rows.to_string()])
            .args(["--columns", &data.columns.to_string()])
            .stderr(Stdio::inherit())
            .output()
            .await?;
        let figures: std::collections::BTreeMap<String, f64> =
            serde_json::from_slice(&output.stdout)?;
        rates.add("Flight, pyarrow", figures["flight"]);
        rates.add("Flight, pyarrow, from a null server", figures["null"]);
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
