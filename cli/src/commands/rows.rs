//! `put`, `get`, `scan` and `delete`. Keys, qualifiers and values are the argument's own bytes.

use std::ffi::OsString;
use std::io::{Write, stdout};
use std::os::unix::ffi::OsStringExt;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{ArgGroup, Args};
use futures::TryStreamExt;
use ostraca_client::{Client, Filter, Query, mutations};
use ostraca_model::RowRange;

use crate::output::{Format, write_row};

pub fn bytes() -> impl TypedValueParser<Value = Bytes> {
    OsStringValueParser::new().map(|text: OsString| text.into_vec().into())
}

fn split_at_first(text: &Bytes, separator: u8) -> (Bytes, Option<Bytes>) {
    match text.iter().position(|&byte| byte == separator) {
        Some(at) => (text.slice(..at), Some(text.slice(at + 1..))),
        None => (text.clone(), None),
    }
}

/// `FAMILY` or `FAMILY:QUALIFIER`.
fn parse_column(text: &Bytes) -> (String, Option<Bytes>) {
    let (family, qualifier) = split_at_first(text, b':');
    (String::from_utf8_lossy(&family).into_owned(), qualifier)
}

#[derive(Args)]
pub struct Put {
    table: String,
    #[arg(value_parser = bytes())]
    row: Bytes,
    /// The qualifier ends at the first `=`
    #[arg(required = true, value_name = "FAMILY:QUALIFIER=VALUE", value_parser = bytes())]
    cells: Vec<Bytes>,
    /// Microseconds since 1970 [default: the server's clock]
    #[arg(long, value_name = "MICROS", value_parser = clap::value_parser!(i64).range(0..))]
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
                qualifier,
                self.timestamp.unwrap_or(mutations::SERVER_TIME),
                value,
            ))
        };
        let cells = self.cells.iter().map(set).collect::<Result<_>>()?;
        Ok(client.table(&self.table).mutate(self.row, cells).await?)
    }
}

#[derive(Args)]
struct Reading {
    /// A table, or TABLE@SNAPSHOT
    table: String,
    /// Only this family or column; may be repeated
    #[arg(long = "column", short, value_name = "FAMILY[:QUALIFIER]", value_parser = bytes())]
    columns: Vec<Bytes>,
    /// Only the newest N cells of each column
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    versions: Option<i32>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

impl Reading {
    /// Returns how many rows it printed.
    async fn print(self, client: Client, query: Query) -> Result<usize> {
        let mut columns: Vec<_> = self.columns.iter().map(parse_column).collect();
        // A column that is asked for twice, or with its whole family, is still printed once.
        columns.sort();
        columns
            .dedup_by(|later, kept| later.0 == kept.0 && (kept.1.is_none() || later.1 == kept.1));
        let columns = columns.into_iter().map(|(family, qualifier)| match qualifier {
            Some(qualifier) => Filter::new().column(&family, qualifier),
            None => Filter::new().family(&family),
        });
        let filter = if columns.len() > 0 { Filter::new().any_of(columns) } else { Filter::new() };
        let filter = self.versions.into_iter().fold(filter, Filter::latest);

        let mut batches = client.table(&self.table).scan_batches(query.filter(filter));
        let (mut text, mut printed) = (Vec::new(), 0);
        while let Some(rows) = batches.try_next().await? {
            rows.iter().try_for_each(|row| write_row(&mut text, self.format, row))?;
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
    /// Only rows whose keys start with this
    #[arg(long, value_parser = bytes(), conflicts_with_all = ["start", "end"])]
    prefix: Option<Bytes>,
    /// The first key
    #[arg(long, value_name = "KEY", value_parser = bytes())]
    start: Option<Bytes>,
    /// The first key that is left out
    #[arg(long, value_name = "KEY", value_parser = bytes())]
    end: Option<Bytes>,
    /// At most this many rows
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(1..))]
    limit: Option<i64>,
    /// From the last row to the first
    #[arg(long)]
    reverse: bool,
}

impl Scan {
    pub async fn run(self, client: Client) -> Result<()> {
        let end = self.end.filter(|end| !end.is_empty());
        let between = RowRange { start: self.start.unwrap_or_default(), end };
        let query = Query::range(self.prefix.map_or(between, RowRange::prefix));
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
}

impl Delete {
    pub async fn run(self, client: Client) -> Result<()> {
        let table = client.table(&self.table);
        let Some(row) = self.row else { return Ok(table.drop_rows(self.prefix).await?) };
        let columns = self.columns.iter().map(|column| match parse_column(column) {
            (family, Some(qualifier)) => mutations::delete_column(&family, qualifier, None),
            (family, None) => mutations::delete_family(&family),
        });
        let whole_row = self.columns.is_empty().then(mutations::delete_row);
        Ok(table.mutate(row, columns.chain(whole_row).collect()).await?)
    }
}
