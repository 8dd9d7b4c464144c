//! What each call of a workload does. That follows from the call's number, so every server that is
//! compared gets the same calls in the same order.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use ostraca_client::{Filter, Query, Table};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::Zipf;

use crate::data::{Data, key};

/// A scan reads this many rows a call, whatever the other workloads do.
pub const SCAN_ROWS: u64 = 1000;
const YCSB_SKEW: f64 = 0.99;
const YCSB_LONGEST_SCAN: u64 = 100;
/// In YCSB's D and E, one call in this many adds a row.
const CALLS_PER_INSERT: u64 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workload {
    RandomRead,
    RandomWrite,
    SequentialRead,
    SequentialWrite,
    Scan,
    /// YCSB's A, B and C: this percentage of calls update a column, and the rest read a row.
    Updates(u32),
    /// D: reads of recent rows.
    Latest,
    /// E.
    ShortScans,
    /// F.
    ReadThenUpdate,
}

pub enum Call {
    /// Rows past the loaded ones may be absent, as their insert may be under way.
    Read(Vec<u64>),
    Write(Vec<u64>),
    Scan(Range<u64>),
    Update {
        row: u64,
        column: u64,
        reads_first: bool,
    },
}

/// The paper's random order: the row number hashed, modulo the number of rows.
pub fn scattered(numbers: Range<u64>, rows: u64) -> impl Iterator<Item = u64> {
    numbers.map(move |number| xxhash_rust::xxh3::xxh3_64(&number.to_le_bytes()) % rows)
}

impl Workload {
    /// Such a workload starts on an empty table.
    pub fn only_writes(self) -> bool {
        matches!(self, Self::RandomWrite | Self::SequentialWrite)
    }

    /// How many calls go once through the data.
    pub fn calls(self, data: &Data, rows_per_call: u64) -> u64 {
        data.rows / if self == Self::Scan { SCAN_ROWS.min(data.rows) } else { rows_per_call }
    }

    pub fn call(self, number: u64, data: &Data, rows_per_call: u64) -> Call {
        let (rows, numbers) = (data.rows, number * rows_per_call..(number + 1) * rows_per_call);
        let mut random = Xoshiro256PlusPlus::seed_from_u64(number);
        let mut rank = || {
            let ranks = Zipf::new(rows as f64, YCSB_SKEW).expect("there are rows");
            random.sample(ranks) as u64
        };
        let mut popular = || {
            let rank = rank();
            scattered(rank..rank + 1, rows).sum()
        };
        let newest = rows + number / CALLS_PER_INSERT;
        match self {
            Self::RandomRead => Call::Read(scattered(numbers, rows).collect()),
            Self::RandomWrite => Call::Write(scattered(numbers, rows).collect()),
            Self::SequentialRead => Call::Read(numbers.map(|row| row % rows).collect()),
            Self::SequentialWrite => Call::Write(numbers.collect()),
            Self::Scan => {
                let start = number % self.calls(data, 0) * SCAN_ROWS;
                Call::Scan(start..rows.min(start + SCAN_ROWS))
            }
            Self::Latest | Self::ShortScans if number.is_multiple_of(CALLS_PER_INSERT) => {
                Call::Write(vec![newest])
            }
            Self::Latest => Call::Read(vec![newest - rank()]),
            Self::ShortScans => {
                let start = popular();
                Call::Scan(start..rows.min(start + random.random_range(1..=YCSB_LONGEST_SCAN)))
            }
            Self::Updates(_) | Self::ReadThenUpdate => {
                let (row, reads_first) = (popular(), self == Self::ReadThenUpdate);
                let percent = if let Self::Updates(percent) = self { percent } else { 50 };
                match random.random_ratio(percent, 100) {
                    true => Call::Update { row, column: number % data.columns, reads_first },
                    false => Call::Read(vec![row]),
                }
            }
        }
    }
}

impl Call {
    pub fn rows(&self) -> u64 {
        match self {
            Self::Read(rows) | Self::Write(rows) => rows.len() as u64,
            Self::Scan(rows) => rows.end - rows.start,
            Self::Update { .. } => 1,
        }
    }

    /// Makes the call, and checks what it reads.
    pub async fn make(self, table: &Table, data: &Data) -> Result<()> {
        match self {
            Self::Read(rows) => read(table, data, rows).await,
            Self::Write(rows) => match rows[..] {
                [row] => {
                    let entry = data.entry(row);
                    Ok(table.mutate(entry.row_key, entry.mutations).await?)
                }
                _ => {
                    Ok(table.mutate_rows(rows.iter().map(|&row| data.entry(row)).collect()).await?)
                }
            },
            Self::Scan(rows) => scan(table, data, rows).await,
            Self::Update { row, column, reads_first } => {
                if reads_first {
                    read(table, data, vec![row]).await?;
                }
                Ok(table.mutate(key(row), vec![data.cell(row, column, 0)]).await?)
            }
        }
    }
}

fn newest_only(query: Query, data: &Data) -> Query {
    if data.versions > 1 { query.filter(Filter::new().latest(1)) } else { query }
}

async fn read(table: &Table, data: &Data, mut rows: Vec<u64>) -> Result<()> {
    let found = table.read(newest_only(Query::keys(rows.iter().copied().map(key)), data)).await?;
    rows.sort_unstable();
    rows.dedup();
    let may_be_absent = rows.len() == 1 && rows[0] >= data.rows;
    ensure!(found.len() == rows.len() || may_be_absent, "{} rows came for {rows:?}", found.len());
    let mut scratch = Vec::new();
    rows.into_iter().zip(&found).try_for_each(|(row, found)| data.check(row, found, &mut scratch))
}

async fn scan(table: &Table, data: &Data, mut rows: Range<u64>) -> Result<()> {
    let query = newest_only(
        Query::between(key(rows.start), key(rows.end)).limit((rows.end - rows.start) as i64),
        data,
    );
    let (mut batches, mut scratch) = (table.scan_batches(query), Vec::new());
    while let Some(batch) = batches.try_next().await? {
        for found in &batch {
            data.check(
                rows.next().context("the server returned too many rows")?,
                found,
                &mut scratch,
            )?;
        }
    }
    ensure!(rows.is_empty(), "the server left out row {}", rows.start);
    Ok(())
}
