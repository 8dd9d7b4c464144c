//! How rows and listings are printed.

use std::borrow::Cow;
use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
pub use ostraca_model::text::escaped;
use ostraca_model::text::write_escaped;
use ostraca_model::{Cell, Row};
use ostraca_transfer::write_cell_json;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// A line for each cell: row, column, timestamp and value, separated by tabs
    #[default]
    Text,
    /// A JSON object for each cell
    Jsonl,
    /// The bytes of each value, and nothing else
    Raw,
}

pub fn write_row(out: &mut Vec<u8>, format: Format, row: &Row) -> io::Result<()> {
    for cell in &row.cells {
        match format {
            Format::Raw => out.write_all(&cell.value)?,
            Format::Text => {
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

/// What to add to a JSON member's name, and its text. Bytes that are not UTF-8 go under the name
/// with `_base64` added, so none is ever altered.
pub fn json_member(bytes: &[u8]) -> (&'static str, Cow<'_, str>) {
    str::from_utf8(bytes).map_or_else(
        |_| ("_base64", BASE64_STANDARD.encode(bytes).into()),
        |text| ("", text.into()),
    )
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

pub fn print_table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let mut table = comfy_table::Table::new();
    table.load_preset(comfy_table::presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 2));
    });
    writeln!(io::stdout(), "{}", table.trim_fmt())
}

pub fn size_text(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}

pub fn time_text(micros: i64) -> String {
    // The last second that RFC 3339 can write.
    let seconds = (micros / 1_000_000).clamp(0, 253_402_300_799);
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds as u64)).to_string()
}

#[cfg(test)]
mod tests {
    use ostraca_model::OwnedCell;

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
            write_row(&mut out, format, &row).unwrap();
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
