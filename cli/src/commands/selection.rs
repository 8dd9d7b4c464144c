//! The flags that choose rows and cells.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use anyhow::{Context, Result};
use bytes::Bytes;
use clap::Args;
use clap::builder::{OsStringValueParser, TypedValueParser};
use ostraca_batch::request::{Binary, Column, Scan, distinct_columns};
use ostraca_client::Filter;
use ostraca_model::RowRange;
use ostraca_model::text::unescaped;

/// An argument's bytes, with the escapes that output has.
pub fn bytes() -> impl TypedValueParser<Value = Bytes> {
    raw().try_map(|text| unescaped(&text).map(Bytes::from))
}

pub fn raw() -> impl TypedValueParser<Value = Bytes> {
    OsStringValueParser::new().map(|text: OsString| text.into_vec().into())
}

pub fn split_at_first(text: &Bytes, separator: u8) -> (Bytes, Option<Bytes>) {
    match text.iter().position(|&byte| byte == separator) {
        Some(at) => (text.slice(..at), Some(text.slice(at + 1..))),
        None => (text.clone(), None),
    }
}

/// `FAMILY` or `FAMILY:QUALIFIER`.
pub fn parse_column(text: &Bytes) -> (String, Option<Bytes>) {
    let (family, qualifier) = split_at_first(text, b':');
    (String::from_utf8_lossy(&family).into_owned(), qualifier)
}

/// Microseconds since 1970, or a time in UTC.
pub fn micros(text: &str) -> Result<i64> {
    if let Ok(micros) = text.parse::<u64>() {
        return Ok(micros.try_into()?);
    }
    let time = humantime::parse_rfc3339_weak(text)
        .context("give microseconds since 1970, or 2024-05-01T12:00:00Z")?;
    Ok(time.duration_since(std::time::UNIX_EPOCH)?.as_micros().try_into()?)
}

#[derive(Args)]
pub struct Rows {
    /// Only rows whose keys start with this
    #[arg(long, value_parser = bytes(), conflicts_with_all = ["start", "end"])]
    prefix: Option<Bytes>,
    /// The first key
    #[arg(long, value_name = "KEY", value_parser = bytes())]
    start: Option<Bytes>,
    /// The first key that is left out
    #[arg(long, value_name = "KEY", value_parser = bytes())]
    end: Option<Bytes>,
}

impl Rows {
    pub fn range(self) -> RowRange {
        let between = RowRange {
            start: self.start.unwrap_or_default(),
            end: self.end.filter(|end| !end.is_empty()),
        };
        self.prefix.map_or(between, RowRange::prefix)
    }
}

#[derive(Args)]
pub struct Cells {
    /// Only this family or column; may be repeated
    #[arg(long = "column", short, value_name = "FAMILY[:QUALIFIER]", value_parser = bytes())]
    columns: Vec<Bytes>,
    /// Only cells from this time on: microseconds since 1970, or such as 2024-05-01T12:00:00Z
    #[arg(long, value_name = "TIME", value_parser = micros)]
    since: Option<i64>,
    /// Only cells before this time
    #[arg(long, value_name = "TIME", value_parser = micros)]
    before: Option<i64>,
    /// Only the newest N of those in each column
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    versions: Option<i32>,
}

impl Cells {
    fn columns(&self) -> impl ExactSizeIterator<Item = (String, Option<Bytes>)> {
        distinct_columns(self.columns.iter().map(parse_column).collect()).into_iter()
    }

    pub fn narrow(&self, filter: Filter) -> Filter {
        let columns = self.columns().map(|(family, qualifier)| match qualifier {
            Some(qualifier) => Filter::new().column(&family, qualifier),
            None => Filter::new().family(&family),
        });
        let filter = if columns.len() > 0 { filter.any_of(columns) } else { filter };
        let filter = match (self.since, self.before) {
            (None, None) => filter,
            (Some(since), None) => filter.timestamps(since..),
            (since, Some(before)) => filter.timestamps(since.unwrap_or(0)..before),
        };
        self.versions.into_iter().fold(filter, Filter::latest)
    }

    pub fn scan(&self, table: String, rows: RowRange) -> Scan {
        let column = |(family, qualifier): (_, Option<_>)| Column {
            family,
            qualifier: qualifier.map(Binary),
            ..Column::default()
        };
        Scan {
            table,
            ranges: Some(vec![rows.into()]),
            columns: self.columns().map(column).collect(),
            start_micros: self.since,
            end_micros: self.before,
            versions: self.versions.and_then(|versions| (versions as u32).try_into().ok()),
            ..Scan::default()
        }
    }
}
