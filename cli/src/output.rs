//! How rows, sizes, times and progress are shown.

use std::io::{self, Write};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
pub use ostraca_model::text::escaped;
use ostraca_model::text::{escaped_start, write_escaped};
use ostraca_model::{Cell, OwnedCell, Row};
use ostraca_transfer::write_cell_json;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// Aligned, with times in UTC and long values cut short
    Table,
    /// A line for each cell: row, column, timestamp and value, separated by tabs
    Text,
    /// A JSON object for each cell
    Jsonl,
    /// The bytes of each value, and nothing else
    Raw,
}

const SHOWN_VALUE_BYTES: usize = 200;

/// A table's header is written if these rows are the first.
pub fn write_rows(
    out: &mut Vec<u8>,
    format: Format,
    rows: &[Row],
    are_first: bool,
) -> io::Result<()> {
    let cells = rows.iter().flat_map(|row| row.cells.iter().map(move |cell| (row, cell)));
    if format == Format::Table && !rows.is_empty() {
        let header = are_first.then(|| ["ROW", "COLUMN", "TIME", "VALUE"].map(str::to_owned));
        return writeln!(out, "{}", crate::listing::table(header, cells.map(table_line)));
    }
    for (row, cell) in cells {
        match format {
            Format::Raw => out.write_all(&cell.value)?,
            Format::Text | Format::Table => {
                write_escaped(out, &row.key);
                write!(out, "\t{}:", cell.family)?;
                write_escaped(out, &cell.qualifier);
                write!(out, "\t{}\t", cell.timestamp)?;
                write_escaped(out, &cell.value);
                writeln!(out)?;
            }
            Format::Jsonl => {
                let (family, qualifier, value) = (&*cell.family, &*cell.qualifier, &*cell.value);
                let timestamp = cell.timestamp;
                write_cell_json(
                    out,
                    &Cell { row: &row.key, family, qualifier, timestamp, value, label: None },
                );
            }
        }
    }
    Ok(())
}

fn table_line((row, cell): (&Row, &OwnedCell)) -> [String; 4] {
    let mut value = escaped_start(&cell.value, SHOWN_VALUE_BYTES);
    if cell.value.len() > SHOWN_VALUE_BYTES {
        value += &format!("… ({})", size_text(cell.value.len() as u64));
    }
    let column = format!("{}:{}", cell.family, escaped(&cell.qualifier));
    [
        escaped(&row.key),
        column,
        humantime::format_rfc3339_millis(system_time(cell.timestamp)).to_string(),
        value,
    ]
}

/// Like all progress, it shows only on a terminal, and goes when it is dropped.
fn progress(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}

pub fn byte_bar() -> ProgressBar {
    progress("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}")
}

pub fn row_counter() -> ProgressBar {
    progress("{spinner} {human_pos} rows, {elapsed}")
}

pub fn spinner(doing: &'static str) -> ProgressBar {
    progress("{spinner} {msg}, {elapsed}").with_message(doing)
}

pub fn size_text(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}

pub fn time_text(micros: i64) -> String {
    humantime::format_rfc3339_seconds(system_time(micros)).to_string()
}

fn system_time(micros: i64) -> SystemTime {
    const LAST_IN_RFC_3339: i64 = 253_402_300_799_999_999;
    UNIX_EPOCH + Duration::from_micros(micros.clamp(0, LAST_IN_RFC_3339) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_bytes_stay_inert_and_recoverable() {
        let cell = OwnedCell {
            family: "f".into(),
            qualifier: "é\"".into(),
            timestamp: 5,
            value: b"\xff\x1b[0m"[..].into(),
            label: None,
        };
        let row = Row { key: "a\tb\\\n".into(), cells: vec![cell] };
        let shown = |format| {
            let mut out = Vec::new();
            write_rows(&mut out, format, std::slice::from_ref(&row), true).unwrap();
            String::from_utf8(out).unwrap()
        };
        assert_eq!(shown(Format::Text), "a\\tb\\\\\\n\tf:é\"\t5\t\\xff\\x1b[0m\n");
        let expected = serde_json::json!({
            "row_key": "a\tb\\\n", "family": "f", "qualifier": "é\"", "timestamp_micros": 5, "value_base64": "/xtbMG0=",
        });
        assert_eq!(
            serde_json::from_str::<serde_json::Value>(&shown(Format::Jsonl)).unwrap(),
            expected
        );
    }
}
