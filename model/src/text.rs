//! Bytes as text, and back. Text stays as it is; backslashes, control characters and bytes that
//! are not UTF-8 become `\\`, `\t`, `\n`, `\r` and `\xNN`.

use std::sync::LazyLock;

use crate::{Error, Result};

pub fn escaped(bytes: &[u8]) -> String {
    let mut text = Vec::new();
    write_escaped(&mut text, bytes);
    String::from_utf8(text).expect("whatever was not UTF-8 has been escaped")
}

/// Writes text as it is, but control characters, backslashes and other bytes as escapes, so that
/// stored data can neither break a line nor drive the terminal.
pub fn write_escaped(out: &mut Vec<u8>, bytes: &[u8]) {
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

/// The reverse of [`escaped`].
pub fn unescaped(mut text: &[u8]) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(text.len());
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    loop {
        let (byte, rest) = match text {
            [] => return Ok(bytes),
            [b'\\', b'\\', rest @ ..] => (b'\\', rest),
            [b'\\', b't', rest @ ..] => (b'\t', rest),
            [b'\\', b'n', rest @ ..] => (b'\n', rest),
            [b'\\', b'r', rest @ ..] => (b'\r', rest),
            [b'\\', b'x', high, low, rest @ ..]
                if let Some((high, low)) = digit(high).zip(digit(low)) =>
            {
                ((high << 4 | low) as u8, rest)
            }
            [b'\\', rest @ ..] => {
                return Err(Error::invalid(format!(
                    r"\{} is not one of the escapes \\, \t, \n, \r and \xNN; write a backslash as \\",
                    escaped(&rest[..rest.len().min(1)])
                )));
            }
            [byte, rest @ ..] => (*byte, rest),
        };
        bytes.push(byte);
        text = rest;
    }
}

pub fn escaped_start(bytes: &[u8], most_bytes: usize) -> String {
    escaped(&bytes[..bytes.len().min(most_bytes)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_and_all_else_is_escaped() {
        assert_eq!(escaped("é'\"世🦀".as_bytes()), "é'\"世🦀");
        assert_eq!(escaped(b"a\\\t\n\x1b\x7f\xff\xbf"), r"a\\\t\n\x1b\x7f\xff\xbf");
        // A control character of two bytes, a surrogate, and a character that is cut short.
        assert_eq!(escaped(b"\xc2\x9b\xed\xa0\x80\xe4\xb8"), r"\xc2\x9b\xed\xa0\x80\xe4\xb8");
    }

    #[test]
    fn any_bytes_come_back_and_a_stray_backslash_is_refused() {
        for pair in (0..=u16::MAX).map(u16::to_be_bytes) {
            let bytes = [&pair[..], b"41"].concat();
            assert_eq!(unescaped(escaped(&bytes).as_bytes()).unwrap(), bytes);
        }
        for text in [r"C:\dir", r"a\", r"\x4", r"\x+4"] {
            assert!(unescaped(text.as_bytes()).is_err(), "{text}");
        }
    }
}
