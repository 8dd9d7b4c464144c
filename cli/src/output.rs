//! How rows and listings are printed.

use std::borrow::Cow;
use std::io::{self, Write};
use std::sync::LazyLock;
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
    write_escaped(&mut text, bytes);
    String::from_utf8(text).expect("whatever was not UTF-8 has been escaped")
}

/// Writes text as it is, but control characters, backslashes and other bytes as escapes, so that
/// stored data can neither break a line nor drive the terminal.
fn write_escaped(out: &mut Vec<u8>, bytes: &[u8]) {
    let (mut end, mut at) = (out.len(), 0);
    out.resize(end + 4 * bytes.len(), 0);
    let escapes = &*ESCAPES;
    while let Some(&byte) = bytes.get(at) {
        // One test for both bytes: in binary data, a branch on either would be guessed wrong often.
        let may_be_text = (byte >= 0xc2) & (bytes.get(at + 1).unwrap_or(&0) & 0xc0 == 0x80);
        if may_be_text
            && let Some(Ok(character)) =
                bytes.get(at..at + byte.leading_ones() as usize).map(str::from_utf8)
            && !character.starts_with(char::is_control)
        {
            out[end..][..character.len()].copy_from_slice(character.as_bytes());
            (end, at) = (end + character.len(), at + character.len());
        } else {
            let (escape, length) = escapes[usize::from(byte)];
            out[end..][..4].copy_from_slice(&escape);
            (end, at) = (end + length, at + 1);
        }
    }
    out.truncate(end);
}

/// How each byte is written if it is not part of a longer character, padded, and its length.
static ESCAPES: LazyLock<[([u8; 4], usize); 256]> = LazyLock::new(|| {
    std::array::from_fn(|byte| {
        let text: Vec<u8> = match byte as u8 {
            quote @ (b'"' | b'\'') => vec![quote],
            other => other.escape_ascii().collect(),
        };
        (std::array::from_fn(|at| text.get(at).copied().unwrap_or(0)), text.len())
    })
});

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

    #[test]
    fn text_stays_and_all_else_is_escaped() {
        assert_eq!(escaped("é'\"世🦀".as_bytes()), "é'\"世🦀");
        assert_eq!(escaped(b"a\\\t\n\x1b\x7f\xff\xbf"), r"a\\\t\n\x1b\x7f\xff\xbf");
        // A control character of two bytes, a surrogate, and a character that is cut short.
        assert_eq!(escaped(b"\xc2\x9b\xed\xa0\x80\xe4\xb8"), r"\xc2\x9b\xed\xa0\x80\xe4\xb8");
    }
}
