//! `put`, `increment`, `get`, `scan`, `count` and `delete`.

use std::io::{IsTerminal, Write, stdout};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use clap::{ArgGroup, Args};
use futures::TryStreamExt;
use ostraca_client::{Client, Filter, Query, mutations};
use ostraca_model::text::unescaped;

use super::selection::{Cells, Rows, bytes, micros, parse_column, raw, split_at_first};
use crate::confirm::Consent;
use crate::output::{Format, escaped, row_counter, write_rows};

#[derive(Args)]
pub struct Put {
    table: String,
    #[arg(value_parser = bytes())]
    row: Bytes,
    /// The qualifier ends at the first `=`
    #[arg(required = true, value_name = "FAMILY:QUALIFIER=VALUE", value_parser = raw())]
    cells: Vec<Bytes>,
    /// Microseconds since 1970, or such as 2024-05-01T12:00:00Z [default: the server's clock]
    #[arg(long, value_name = "TIME", value_parser = micros)]
    timestamp: Option<i64>,
}

impl Put {
    pub async fn run(self, client: Client) -> Result<()> {
        let set = |cell: &Bytes| {
            let (column, value) = split_at_first(cell, b'=');
            let (family, qualifier) = parse_column(&column);
            let malformed =
                || format!("\"{}\" is not of the form FAMILY:QUALIFIER=VALUE", cell.escape_ascii());
            let (qualifier, value) = qualifier.zip(value).with_context(malformed)?;
            Ok(mutations::set(
                &family,
                unescaped(&qualifier)?,
                self.timestamp.unwrap_or(mutations::SERVER_TIME),
                unescaped(&value)?,
            ))
        };
        let cells = self.cells.iter().map(set).collect::<Result<_>>()?;
        Ok(client.table(&self.table).mutate(self.row, cells).await?)
    }
}

#[derive(Args)]
pub struct Increment {
    table: String,
    #[arg(value_parser = bytes())]
    row: Bytes,
    /// A counter: 8 big-endian bytes, or no cell yet
    #[arg(value_name = "FAMILY:QUALIFIER", value_parser = bytes())]
    column: Bytes,
    #[arg(default_value_t = 1, allow_negative_numbers = true)]
    amount: i64,
}

impl Increment {
    pub async fn run(self, client: Client) -> Result<()> {
        let (family, qualifier) = parse_column(&self.column);
        let qualifier = qualifier.context("the column is not of the form FAMILY:QUALIFIER")?;
        let total =
            client.table(&self.table).increment(self.row, &family, qualifier, self.amount).await?;
        Ok(writeln!(stdout(), "{total}")?)
    }
}

#[derive(Args)]
struct Choice {
    /// A table, or TABLE@SNAPSHOT
    table: String,
    #[command(flatten)]
    cells: Cells,
    /// Only columns whose whole qualifier matches
    #[arg(long, value_name = "RE2", value_parser = raw())]
    column_regex: Option<Bytes>,
    /// Only rows whose whole key matches
    #[arg(long, value_name = "RE2", value_parser = raw())]
    key_regex: Option<Bytes>,
    /// Only those of the chosen cells whose whole value matches
    #[arg(long, value_name = "RE2", value_parser = raw())]
    value_regex: Option<Bytes>,
}

impl Choice {
    fn filter(&self) -> Filter {
        let filter = self.key_regex.clone().into_iter().fold(Filter::new(), Filter::key_matches);
        let filter = self.column_regex.clone().into_iter().fold(filter, Filter::qualifier_matches);
        self.value_regex.clone().into_iter().fold(self.cells.narrow(filter), Filter::value_matches)
    }
}

#[derive(Args)]
pub struct Count {
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    rows: Rows,
}

impl Count {
    pub async fn run(self, client: Client) -> Result<()> {
        let query = Query::range(self.rows.range())
            .filter(self.choice.filter().first_cells(1).strip_values());
        let (mut batches, progress) =
            (client.table(&self.choice.table).scan_batches(query), row_counter());
        while let Some(rows) = batches.try_next().await? {
            progress.inc(rows.len() as u64);
        }
        let count = progress.position();
        drop(progress);
        Ok(writeln!(stdout(), "{count}")?)
    }
}

#[derive(Args)]
struct Reading {
    #[command(flatten)]
    choice: Choice,
    /// [default: table on a terminal, and otherwise text]
    #[arg(long, value_enum)]
    format: Option<Format>,
}

impl Reading {
    /// Returns how many rows it printed.
    async fn print(self, client: Client, query: Query) -> Result<usize> {
        let format = self.format.unwrap_or(if stdout().is_terminal() {
            Format::Table
        } else {
            Format::Text
        });
        let mut batches =
            client.table(&self.choice.table).scan_batches(query.filter(self.choice.filter()));
        let (mut text, mut printed) = (Vec::new(), 0);
        while let Some(rows) = batches.try_next().await? {
            write_rows(&mut text, format, &rows, printed == 0)?;
            stdout().write_all(&text)?;
            text.clear();
            printed += rows.len();
        }
        stdout().flush()?;
        Ok(printed)
    }
}

#[derive(Args)]
pub struct Get {
    #[command(flatten)]
    reading: Reading,
    #[arg(required = true, value_parser = bytes())]
    rows: Vec<Bytes>,
}

impl Get {
    pub async fn run(self, client: Client) -> Result<()> {
        ensure!(self.reading.print(client, Query::keys(self.rows)).await? > 0, "no cells found");
        Ok(())
    }
}

#[derive(Args)]
pub struct Scan {
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    rows: Rows,
    /// At most this many rows
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(1..))]
    limit: Option<i64>,
    /// From the last row to the first
    #[arg(long)]
    reverse: bool,
}

impl Scan {
    pub async fn run(self, client: Client) -> Result<()> {
        let query = Query::range(self.rows.range());
        self.reading
            .print(client, query.limit(self.limit.unwrap_or(0)).reversed(self.reverse))
            .await
            .map(drop)
    }
}

#[derive(Args)]
#[command(group(ArgGroup::new("rows").required(true).args(["row", "prefix", "all"])))]
pub struct Delete {
    table: String,
    #[arg(value_parser = bytes())]
    row: Option<Bytes>,
    /// Only these families or columns of the row
    #[arg(value_name = "FAMILY[:QUALIFIER]", value_parser = bytes())]
    columns: Vec<Bytes>,
    /// Every row whose key starts with this
    #[arg(long, value_parser = bytes())]
    prefix: Option<Bytes>,
    /// Every row
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Delete {
    pub async fn run(self, client: Client) -> Result<()> {
        let table = client.table(&self.table);
        let Some(row) = self.row else {
            let which = self
                .prefix
                .as_ref()
                .map(|prefix| format!(" that starts with \"{}\"", escaped(prefix)));
            self.consent.ask(&format!(
                "delete every row of {}{}",
                self.table,
                which.unwrap_or_default()
            ))?;
            return Ok(table.drop_rows(self.prefix).await?);
        };
        let columns = self.columns.iter().map(|column| match parse_column(column) {
            (family, Some(qualifier)) => mutations::delete_column(&family, qualifier, None),
            (family, None) => mutations::delete_family(&family),
        });
        let whole_row = self.columns.is_empty().then(mutations::delete_row);
        Ok(table.mutate(row, columns.chain(whole_row).collect()).await?)
    }
}
