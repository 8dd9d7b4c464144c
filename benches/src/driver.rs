//! The paper's rows, the calls that write and check them, and a loop that keeps calls in flight.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::TryStreamExt;
use futures::stream::FuturesUnordered;
use hdrhistogram::Histogram;
use ostraca_client::{Client, Options, Query, Table, mutations};
use ostraca_model::{FamilySettings, Row, RowRange};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};
use tokio::time::Instant;

pub const VALUE_BYTES: usize = 1000;
pub const FAMILY: &str = "f";
/// A scan reads this many rows a call, whatever the other workloads do.
pub const SCAN_ROWS: u64 = 1000;

#[derive(Clone, Copy)]
pub struct Shape {
    pub in_flight: usize,
    pub rows_per_call: u64,
}

impl Shape {
    pub const BULK: Self = Self { in_flight: 64, rows_per_call: 100 };
}

impl FromStr for Shape {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (calls, rows) = text.split_once('x').context("a shape is CALLSxROWS")?;
        let shape = Self { in_flight: calls.parse()?, rows_per_call: rows.parse()? };
        ensure!(shape.in_flight > 0 && shape.rows_per_call > 0, "a shape's numbers start at 1");
        Ok(shape)
    }
}

pub fn key(row: u64) -> Bytes {
    format!("{row:016}").into()
}

/// Incompressible, and different for every row.
fn value(row: u64) -> [u8; VALUE_BYTES] {
    let mut value = [0; VALUE_BYTES];
    Xoshiro256PlusPlus::seed_from_u64(row).fill_bytes(&mut value);
    value
}

/// The paper's random order: the row number hashed, modulo the number of rows.
pub fn scattered(numbers: Range<u64>, rows: u64) -> impl Iterator<Item = u64> {
    numbers.map(move |number| xxhash_rust::xxh3::xxh3_64(&number.to_le_bytes()) % rows)
}

/// Through the Bigtable API, unless `direct`: then as the Rust client does by default.
pub fn connect(endpoint: &str, direct: bool) -> Client {
    Client::with_options(endpoint, Options { through_gateway: !direct, ..Options::default() })
}

pub async fn create(client: &Client, id: &str, splits: Vec<Bytes>) -> Result<Table> {
    Ok(client.create_table(id, &[(FAMILY, FamilySettings::default())], splits).await?)
}

pub async fn write(table: &Table, rows: impl Iterator<Item = u64>) -> Result<()> {
    let entry = |row| {
        mutations::entry(key(row), vec![mutations::set(FAMILY, "q", 1000, value(row).to_vec())])
    };
    let mut entries: Vec<_> = rows.map(entry).collect();
    match entries.len() {
        1 => table.mutate(entries[0].row_key.clone(), entries.remove(0).mutations).await?,
        _ => table.mutate_rows(entries).await?,
    }
    Ok(())
}

pub async fn read(table: &Table, rows: impl Iterator<Item = u64>) -> Result<()> {
    let mut rows: Vec<u64> = rows.collect();
    let query = Query::keys(rows.iter().copied().map(key));
    rows.sort_unstable();
    rows.dedup();
    read_and_check(table, query, rows.into_iter()).await
}

pub async fn scan(table: &Table, rows: Range<u64>) -> Result<()> {
    let range = RowRange { start: key(rows.start), end: Some(key(rows.end)) };
    read_and_check(table, Query::range(range), rows).await
}

async fn read_and_check(
    table: &Table,
    query: Query,
    mut expected: impl Iterator<Item = u64>,
) -> Result<()> {
    let mut batches = table.scan_batches(query);
    while let Some(rows) = batches.try_next().await? {
        for Row { key, cells } in rows {
            let row = expected.next().context("the server returned too many rows")?;
            ensure!(str::from_utf8(&key)?.parse() == Ok(row), "wanted row {row}, got {key:?}");
            ensure!(
                cells.len() == 1 && cells[0].value[..] == value(row),
                "row {row} has the wrong value"
            );
        }
    }
    ensure!(expected.next().is_none(), "the server left out a row");
    Ok(())
}

pub struct Timing {
    /// Every number below this was dealt with.
    pub reached: u64,
    pub rows: u64,
    pub elapsed: Duration,
    pub call_micros: Histogram<u64>,
}

impl Timing {
    pub fn rows_per_second(&self) -> f64 {
        self.rows as f64 / self.elapsed.as_secs_f64()
    }

    pub fn millis_at(&self, quantile: f64) -> f64 {
        self.call_micros.value_at_quantile(quantile) as f64 / 1000.0
    }
}

/// Hands each next stretch of `numbers` to whichever caller is free, until they or the time run out.
pub async fn drive(
    numbers: Range<u64>,
    shape: Shape,
    time_limit: Duration,
    call: impl AsyncFn(Range<u64>) -> Result<()>,
) -> Result<Timing> {
    let (started, next, call_micros) =
        (Instant::now(), Cell::new(numbers.start), RefCell::new(Histogram::new(3)?));
    let caller = async || {
        while next.get() < numbers.end && started.elapsed() < time_limit {
            let (end, sent) = (numbers.end.min(next.get() + shape.rows_per_call), Instant::now());
            call(next.replace(end)..end).await?;
            call_micros.borrow_mut().record(sent.elapsed().as_micros() as u64)?;
        }
        anyhow::Ok(())
    };
    (0..shape.in_flight)
        .map(|_| caller())
        .collect::<FuturesUnordered<_>>()
        .try_collect::<()>()
        .await?;
    let (reached, elapsed) = (next.get(), started.elapsed());
    Ok(Timing {
        reached,
        rows: reached - numbers.start,
        elapsed,
        call_micros: call_micros.into_inner(),
    })
}

/// Writes these rows in order, as fast as the server takes them.
pub async fn fill(table: &Table, rows: Range<u64>) -> Result<()> {
    let timing = drive(rows.clone(), Shape::BULK, Duration::from_secs(3600), async |rows| {
        write(table, rows).await
    })
    .await?;
    ensure!(timing.reached == rows.end, "loading the table took over an hour");
    Ok(())
}
