//! Writers that remember what they were told, for each tablet of a table.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::TryStreamExt;
use futures::future::try_join_all;
use ostraca_client::{ErrorKind, FamilySettings, Filter, Query, Table, VersionRule, mutations};
use tokio::time::{Instant, sleep};

use super::cluster::PATIENCE;
use crate::driver::{FAMILY, connect};

pub const TABLETS: usize = 12;
const ROWS_PER_WRITE: u64 = 10;
const VALUE_BYTES: usize = 1000;
const THINKING_TIME: Duration = Duration::from_millis(10);

pub struct Traffic {
    /// The Rust client, and the Bigtable API of a node that stays up. Tablets take turns.
    tables: [Table; 2],
    tablets: Vec<Ledger>,
    is_over: Cell<bool>,
}

#[derive(Default)]
struct Ledger {
    /// Every row below this was acknowledged.
    rows: Cell<u64>,
    increments: Cell<i64>,
    doubtful_increments: Cell<i64>,
    /// When each acknowledged write of rows was sent and answered.
    writes: RefCell<Vec<(Instant, Instant)>>,
}

pub fn start_of(tablet: usize) -> Bytes {
    format!("{tablet:02}/").into()
}

fn row_key(tablet: usize, row: u64) -> Bytes {
    format!("{tablet:02}/row{row:09}").into()
}

fn value(row: u64) -> Vec<u8> {
    row.to_be_bytes().repeat(VALUE_BYTES / 8)
}

impl Traffic {
    /// The Rust client starts from `seed`, which may fail. `gateway` should not.
    pub async fn new(seed: &str, gateway: &str) -> Result<Self> {
        let families = [(
            FAMILY,
            FamilySettings { rule: Some(VersionRule::MaxVersions(1)), aggregator: None },
        )];
        let direct = connect(seed, true)
            .create_table("t", &families, (1..TABLETS).map(start_of).collect())
            .await?;
        let tablets = std::iter::repeat_with(Ledger::default).take(TABLETS).collect();
        Ok(Self {
            tables: [direct, connect(gateway, false).table("t")],
            tablets,
            is_over: Cell::new(false),
        })
    }

    pub fn table(&self) -> &Table {
        &self.tables[1]
    }

    /// Keeps writing while `drill` runs, and then checks that all that was acknowledged is there.
    pub async fn during<T>(&self, drill: impl Future<Output = Result<T>>) -> Result<T> {
        let writers = (0..TABLETS)
            .map(|tablet| async move { tokio::try_join!(self.write(tablet), self.count(tablet)) });
        let drill = async { drill.await.inspect(|_| self.is_over.set(true)) };
        let (_, outcome) = tokio::try_join!(try_join_all(writers), drill)?;
        try_join_all((0..TABLETS).map(|tablet| self.check(tablet))).await?;
        Ok(outcome)
    }

    async fn write(&self, tablet: usize) -> Result<()> {
        let (table, ledger) = (&self.tables[tablet % 2], &self.tablets[tablet]);
        while !self.is_over.get() {
            let (rows, sent) =
                (ledger.rows.get()..ledger.rows.get() + ROWS_PER_WRITE, Instant::now());
            let entry = |row| {
                mutations::entry(
                    row_key(tablet, row),
                    vec![mutations::set(FAMILY, "q", 1000, value(row))],
                )
            };
            // These are safe to repeat, so any error is the cluster's fault.
            table.mutate_rows(rows.clone().map(entry).collect()).await?;
            ledger.rows.set(rows.end);
            ledger.writes.borrow_mut().push((sent, Instant::now()));
            let last = table.latest(row_key(tablet, rows.end - 1), FAMILY, "q").await?;
            ensure!(
                last.is_some(),
                "a write to tablet {tablet} was acknowledged, but not read back"
            );
            sleep(THINKING_TIME).await;
        }
        Ok(())
    }

    async fn count(&self, tablet: usize) -> Result<()> {
        let (table, ledger) = (&self.tables[1 - tablet % 2], &self.tablets[tablet]);
        while !self.is_over.get() {
            match table.increment(start_of(tablet), FAMILY, "count", 1).await {
                Ok(count) => {
                    ledger.increments.update(|count| count + 1);
                    ledger.check_count(count)?;
                }
                Err(error) if *error.kind() == ErrorKind::Unknown => {
                    ledger.doubtful_increments.update(|count| count + 1)
                }
                Err(error) => return Err(error.into()),
            }
            sleep(THINKING_TIME).await;
        }
        Ok(())
    }

    async fn check(&self, tablet: usize) -> Result<()> {
        let (table, ledger) = (&self.tables[0], &self.tablets[tablet]);
        ledger.check_count(table.increment(start_of(tablet), FAMILY, "count", 0).await?)?;
        let written = Query::between(row_key(tablet, 0), row_key(tablet, ledger.rows.get()));
        let (mut rows, mut next) =
            (table.scan(written.filter(Filter::new().column(FAMILY, "q"))), 0);
        while let Some(row) = rows.try_next().await? {
            ensure!(
                row.key == row_key(tablet, next) && row.cells[0].value == value(next),
                "row {next} of tablet {tablet} is lost"
            );
            next += 1;
        }
        ensure!(next == ledger.rows.get() && next > 0, "tablet {tablet} ends at row {next}");
        Ok(())
    }

    /// Waits until every tablet has taken a write that was sent after `moment`, and returns how
    /// long after it the last did.
    pub async fn writable_after(&self, moment: Instant) -> Result<Duration> {
        loop {
            let first = |ledger: &Ledger| {
                Some(ledger.writes.borrow().iter().find(|(sent, _)| *sent > moment)?.1)
            };
            if let Some(answers) = self.tablets.iter().map(first).collect::<Option<Vec<_>>>() {
                return Ok(answers.into_iter().max().unwrap_or(moment) - moment);
            }
            ensure!(moment.elapsed() < PATIENCE, "some tablet takes no writes");
            sleep(Duration::from_millis(20)).await;
        }
    }

    /// The longest that a write to this tablet has taken since `moment`.
    pub fn slowest_write(&self, tablet: usize, moment: Instant) -> Duration {
        let writes = self.tablets[tablet].writes.borrow();
        writes
            .iter()
            .filter(|(_, answered)| *answered > moment)
            .map(|(sent, answered)| *answered - *sent)
            .max()
            .unwrap_or_default()
    }

    pub fn summary(&self) -> String {
        let total = |count: fn(&Ledger) -> i64| self.tablets.iter().map(count).sum::<i64>();
        format!(
            "{} rows and {} increments acknowledged and kept; {} increments answered UNKNOWN",
            total(|ledger| ledger.rows.get() as i64),
            total(|ledger| ledger.increments.get()),
            total(|ledger| ledger.doubtful_increments.get()),
        )
    }
}

impl Ledger {
    fn check_count(&self, count: i64) -> Result<()> {
        let (sure, doubtful) = (self.increments.get(), self.doubtful_increments.get());
        ensure!(
            (sure..=sure + doubtful).contains(&count),
            "a counter is {count} after {sure} increments and {doubtful} in doubt"
        );
        Ok(())
    }
}
