//! CSV and TSV. The header is the first line that names the key column, and that settles the
//! delimiter.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use csv_core::{ReadRecordResult, ReaderBuilder};
use ostraca_model::text::{escaped, unescaped};

use super::{Cells, Import, Lines, check_key};
use crate::Format;

const DELIMITERS: [u8; 4] = *b",;\t|";
/// How far down a title may push the header.
const HEADER_LINES: u64 = 100;
const CELL_COLUMNS: [&str; 5] = ["row_key", "family", "qualifier", "value", "timestamp_micros"];

/// One record, which is fed a line at a time.
struct Record {
    parser: csv_core::Reader,
    has_quotes: bool,
    delimiter: u8,
    /// As it stands in the file.
    raw: Vec<u8>,
    bytes: Vec<u8>,
    filled: usize,
    ends: Vec<usize>,
    fields: usize,
}

impl Record {
    fn new(delimiter: u8, has_quotes: bool) -> Self {
        let parser = ReaderBuilder::new().delimiter(delimiter).quoting(has_quotes).build();
        let (raw, bytes, ends) = Default::default();
        Self { parser, has_quotes, delimiter, raw, bytes, filled: 0, ends, fields: 0 }
    }

    fn clear(&mut self) {
        (self.filled, self.fields) = (0, 0);
        self.raw.clear();
    }

    /// Returns whether that ends the record, rather than a line of a quoted field.
    fn feed(&mut self, line: &str) -> bool {
        self.raw.extend_from_slice(line.as_bytes());
        self.bytes.resize(self.bytes.len().max(self.raw.len() + 2), 0);
        let delimiters = memchr::memchr_iter(self.delimiter, line.as_bytes()).count();
        self.ends.resize(self.ends.len().max(self.fields + delimiters + 2), 0);
        let mut parse = |text: &[u8]| {
            let (result, _, written, ended) = self.parser.read_record(
                text,
                &mut self.bytes[self.filled..],
                &mut self.ends[self.fields..],
            );
            (self.filled, self.fields) = (self.filled + written, self.fields + ended);
            result == ReadRecordResult::Record
        };
        parse(line.as_bytes()) || (!line.ends_with(['\n', '\r']) && parse(b"\n"))
    }

    fn field(&self, at: usize) -> &[u8] {
        &self.bytes[at.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[at]]
    }

    fn all(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.fields).map(|at| self.field(at))
    }

    /// The parser drops the quotes of `"a" b` without a word, and so runs on past a stray one.
    fn check_quotes(&self) -> Result<()> {
        let mut at = 0;
        for (number, field) in (1..).zip(self.all()) {
            let is_quoted = self.has_quotes && self.raw.get(at) == Some(&b'"');
            at += field.len();
            if is_quoted {
                at += 2 + memchr::memchr_iter(b'"', field).count();
                let ends = |byte: &u8| [self.delimiter, b'\r', b'\n'].contains(byte);
                ensure!(
                    self.raw.get(at - 1) == Some(&b'"') && self.raw.get(at).is_none_or(ends),
                    "field {number} goes on after its closing quote; if quotes are plain text \
                     here, give --no-quotes"
                );
            }
            at += 1;
        }
        Ok(())
    }
}

pub fn read(
    lines: &mut Lines<impl Read>,
    format: Format,
    import: &Import,
    cells: &mut Cells<'_>,
) -> Result<()> {
    let key = import.rows.as_ref().map_or(CELL_COLUMNS[0], |(key, _)| key);
    let Some((mut record, names)) = find_header(lines, format, key, import)? else { return Ok(()) };
    let position = |name: &str| names.iter().position(|own| own == name);
    let (key_at, cell_columns) =
        (position(key).expect("the header names it"), CELL_COLUMNS.map(position));
    if import.rows.is_none() {
        let is_known = |name: &String| name.is_empty() || CELL_COLUMNS.contains(&&**name);
        ensure!(
            cell_columns[..4].iter().all(Option::is_some) && names.iter().all(is_known),
            "its columns are not those of an export; give --key and --family"
        );
    }
    let named = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
    // In the order in which they are stored, so that a sorted file needs no sorting.
    let mut others: Vec<_> = (0..named).filter(|&at| at != key_at).collect();
    others.sort_by_key(|&at| &names[at]);
    while let Some(line) = next_record(lines, &mut record)? {
        let mut add = || {
            record.check_quotes()?;
            if record.all().all(|field| field.trim_ascii().is_empty()) {
                return Ok(());
            }
            ensure!(
                record.fields >= named,
                "it has {} fields, but the header has {named}",
                record.fields
            );
            for (at, _) in record.all().enumerate().filter(|(_, field)| !field.is_empty()) {
                ensure!(
                    at < names.len(),
                    "it has {} fields, but the header has {named}",
                    record.fields
                );
                ensure!(
                    !names[at].is_empty(),
                    "field {} has a value, but its column has no name",
                    at + 1
                );
            }
            let row = record.field(key_at);
            let is_name = |field: &[u8]| names.iter().any(|name| name.as_bytes() == as_name(field));
            let is_key = |field: &[u8]| as_name(field) == key.as_bytes();
            let is_like_header = record.all().any(is_key)
                && record.all().filter(|field| !field.is_empty()).nth(1).is_some()
                && record.all().all(|field| field.is_empty() || is_name(field));
            // In an export, a row's key may be anything.
            let starts_with_key = import.rows.is_some() && cells.records == 0 && is_key(row);
            ensure!(
                !(is_like_header || starts_with_key),
                "it looks like a second header; give each table as a file of its own, with one \
                 header"
            );
            cells.records += 1;
            let Some((_, family)) = &import.rows else {
                return add_cell(&record, cell_columns, line, cells);
            };
            check_key(row, key)?;
            for (name, value) in others.iter().map(|&at| (&names[at], record.field(at))) {
                if !value.is_empty() {
                    cells.add([row, family.as_bytes(), name.as_bytes(), value], None, line)?;
                }
            }
            Ok(())
        };
        add().with_context(|| format!("line {line}"))?;
    }
    Ok(())
}

/// Where files were joined, a byte-order mark can stand before a later header and its quotes.
fn as_name(field: &[u8]) -> &[u8] {
    let Some(rest) = field.strip_prefix("\u{feff}".as_bytes()) else { return field.trim_ascii() };
    rest.strip_circumfix(b"\"", b"\"").unwrap_or(rest).trim_ascii()
}

fn add_cell(
    record: &Record,
    columns: [Option<usize>; 5],
    line: u64,
    cells: &mut Cells<'_>,
) -> Result<()> {
    let [parts @ .., timestamp] = columns.map(|at| at.map_or(&[][..], |at| record.field(at)));
    let parse = |text: &[u8]| str::from_utf8(text).ok()?.parse().ok();
    let bad = || format!("timestamp_micros is \"{:.40}\", not a whole number", escaped(timestamp));
    let timestamp =
        (!timestamp.is_empty()).then(|| parse(timestamp).with_context(bad)).transpose()?;
    let [row, family, qualifier, value] = parts.map(unescaped);
    cells.add([&row?, &family?, &qualifier?, &value?], timestamp, line)
}

/// Returns the line that it starts on.
fn next_record(lines: &mut Lines<impl Read>, record: &mut Record) -> Result<Option<u64>> {
    record.clear();
    let mut first = None;
    while let Some((number, line)) = lines.next()? {
        if first.is_some() || !line.trim_end_matches(['\r', '\n']).is_empty() {
            first = first.or(Some(number));
            if record.feed(line) {
                return Ok(first);
            }
        }
        if record.raw.len() > super::lines::RECORD_BYTES {
            break;
        }
    }
    match first {
        Some(line) => bail!(
            "line {line}: a quote is never closed; if quotes are plain text here, give --no-quotes"
        ),
        None => Ok(None),
    }
}

/// Returns the columns' names, or `None` for a file with no text.
fn find_header(
    lines: &mut Lines<impl Read>,
    format: Format,
    key: &str,
    import: &Import,
) -> Result<Option<(Record, Vec<String>)>> {
    let mut first_text = None;
    while let Some((number, line)) = lines.next()? {
        if number > HEADER_LINES && first_text.is_some() {
            break;
        }
        for delimiter in [format.delimiter()].into_iter().chain(DELIMITERS) {
            let mut record = Record::new(delimiter, !import.no_quotes);
            let is_whole = record.feed(line);
            let names: Vec<_> =
                record.all().map(|name| String::from_utf8_lossy(name).trim().to_owned()).collect();
            let named: Vec<_> = names.iter().filter(|name| !name.is_empty()).collect();
            let alike = named
                .iter()
                .find(|name| name.eq_ignore_ascii_case(key))
                .filter(|_| named.len() >= 2);
            let Some(alike) = alike else { continue };
            ensure!(
                named.iter().any(|name| *name == key),
                "line {number}: the column is named {alike:?}, not {key:?}"
            );
            ensure!(
                is_whole,
                "line {number}: a column's name has a line break, or an unclosed quote"
            );
            if let Some((_, twin)) =
                named.iter().enumerate().find(|(at, name)| named[..*at].contains(name))
            {
                bail!("line {number}: two columns are named {twin:.80?}");
            }
            if first_text.is_some() {
                import.progress.suspend(|| {
                    eprintln!(
                        "ostraca: the header is on line {number}; what is above it is left out"
                    )
                });
            }
            return Ok(Some((record, names)));
        }
        first_text =
            first_text.or_else(|| Some(line.trim().to_owned()).filter(|text| !text.is_empty()));
    }
    let Some(text) = first_text else { return Ok(None) };
    let text = escaped(text.as_bytes());
    match import.rows {
        Some(_) => {
            bail!("no header has the column {key:?} and another; the file begins: {text:.200}")
        }
        None => bail!("its columns are not those of an export; give --key and --family"),
    }
}
