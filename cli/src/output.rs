//! How rows and listings are printed.

use std::borrow::Cow;
use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ostraca_model::Row;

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

pub fn write_row(out: &mut impl Write, format: Format, row: &Row) -> io::Result<()> {
    for cell in &row.cells {
        match format {
            Format::Raw => out.write_all(&cell.value)?,
            Format::Text => {
                write_escaped(out, &row.key)?;
                write!(out, "\t{}:", cell.family)?;
                write_escaped(out, &cell.qualifier)?;
                write!(out, "\t{}\t", cell.timestamp)?;
                write_escaped(out, &cell.value)?;
                writeln!(out)?;
            }
            Format::Jsonl => {
                write_member(out, "{\"row_key", &row.key)?;
                write_member(out, ",\"family", cell.family.as_bytes())?;
                write_member(out, ",\"qualifier", &cell.qualifier)?;
                write!(out, ",\"timestamp_micros\":{}", cell.timestamp)?;
                write_member(out, ",\"value", &cell.value)?;
                writeln!(out, "}}")?;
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

fn write_member(out: &mut impl Write, opening: &str, bytes: &[u8]) -> io::Result<()> {
    let (suffix, text) = json_member(bytes);
    write!(out, "{opening}{suffix}\":").and_then(|()| Ok(serde_json::to_writer(out, &text)?))
}

pub fn escaped(bytes: &[u8]) -> String {
    let mut text = Vec::new();
    write_escaped(&mut text, bytes).expect("memory takes any write");
    String::from_utf8(text).expect("whatever was not UTF-8 has been escaped")
}

/// Writes text as it is, but control characters, backslashes and other bytes as escapes, so that
/// stored data can neither break a line nor drive the terminal.
fn write_escaped(out: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    let needs_escape = |character: char| character.is_control() || character == '\\';
    let mut text = Vec::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for part in chunk.valid().split_inclusive(needs_escape) {
            let plain = part.strip_suffix(needs_escape).unwrap_or(part);
            text.extend_from_slice(plain.as_bytes());
            text.extend(part.as_bytes()[plain.len()..].escape_ascii());
        }
        text.extend(chunk.invalid().escape_ascii());
    }
    out.write_all(&text)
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
