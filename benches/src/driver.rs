//! A loop that keeps calls in flight, and shorthands for tables of the paper's rows.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::TryStreamExt;
use futures::stream::FuturesUnordered;
use hdrhistogram::Histogram;
use ostraca_client::{Client, Options, Table};
use ostraca_model::FamilySettings;
use tokio::time::{Instant, sleep_until};

use crate::data::Data;
pub use crate::data::{FAMILY, key};
use crate::workload::Call;
pub use crate::workload::scattered;

pub const HOUR: Duration = Duration::from_hours(1);
const ANY_ROWS: Data = Data { rows: u64::MAX, ..Data::PAPER };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub in_flight: usize,
    pub rows_per_call: u64,
    /// Calls a second, if they arrive on a schedule rather than as soon as a caller is free.
    pub rate: Option<u32>,
}

impl Shape {
    pub const BULK: Self = Self::new(64, 100);
    pub const SINGLE: Self = Self::new(64, 1);
    pub const LONE: Self = Self::new(1, 1);

    pub const fn new(in_flight: usize, rows_per_call: u64) -> Self {
        Self { in_flight, rows_per_call, rate: None }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.rate {
            Some(rate) => write!(out, "{rate} a second"),
            None => write!(out, "{}x{}", self.in_flight, self.rows_per_call),
        }
    }
}

/// Visits each of up to 2³¹ rows once, in an order that jumps all over the table.
pub fn shuffled(number: u64, rows: u64) -> u64 {
    const PRIME: u64 = 2_654_435_761;
    number * PRIME % rows
}

/// Through the Bigtable API, unless `direct`: then as the Rust client does by default.
pub fn connect(endpoint: &str, direct: bool) -> Client {
    Client::with_options(endpoint, Options { through_gateway: !direct, ..Options::default() })
}

pub async fn create(client: &Client, id: &str, splits: Vec<Bytes>) -> Result<Table> {
    Ok(client.create_table(id, &[(FAMILY, FamilySettings::default())], splits).await?)
}

pub async fn write(table: &Table, rows: impl Iterator<Item = u64>) -> Result<()> {
    Call::Write(rows.collect()).make(table, &ANY_ROWS).await
}

pub async fn read(table: &Table, rows: impl Iterator<Item = u64>) -> Result<()> {
    Call::Read(rows.collect()).make(table, &ANY_ROWS).await
}

pub async fn scan(table: &Table, rows: Range<u64>) -> Result<()> {
    Call::Scan(rows).make(table, &ANY_ROWS).await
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

/// Hands each next stretch of `numbers` to whichever caller is free, until they or the time run
/// out.
pub async fn drive(
    numbers: Range<u64>,
    shape: Shape,
    time_limit: Duration,
    call: impl AsyncFn(Range<u64>) -> Result<()>,
) -> Result<Timing> {
    let (started, next, call_micros) =
        (Instant::now(), Cell::new(numbers.start), RefCell::new(Histogram::new(3)?));
    let caller = async || {
        let mut now = Instant::now();
        while next.get() < numbers.end && now - started < time_limit {
            let end = numbers.end.min(next.get() + shape.rows_per_call);
            let (part, mut sent) = (next.replace(end)..end, now);
            if let Some(rate) = shape.rate {
                // A call that is late because every caller was busy counts from when it was due.
                let calls = (part.start - numbers.start) / shape.rows_per_call;
                sent = started + Duration::from_secs(calls) / rate;
                if sent > now {
                    sleep_until(sent).await;
                    sent = Instant::now();
                }
            }
            call(part).await?;
            now = Instant::now();
            call_micros.borrow_mut().record((now - sent).as_micros() as u64)?;
        }
        anyhow::Ok(())
    };
    let callers: FuturesUnordered<_> = (0..shape.in_flight).map(|_| caller()).collect();
    callers.try_collect::<()>().await?;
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
    let timing =
        drive(rows.clone(), Shape::BULK, HOUR, async |rows| write(table, rows).await).await?;
    ensure!(timing.reached == rows.end, "loading the table took over an hour");
    Ok(())
}
