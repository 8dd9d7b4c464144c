//! A text file's lines, numbered as an editor does. They end with LF, CRLF or CR.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, anyhow, ensure};
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

pub const BUFFER_BYTES: usize = 256 << 10;
/// An export may write each byte of the largest value as six.
pub const RECORD_BYTES: usize = 7 * ostraca_model::limits::VALUE_BYTES;

pub struct Lines<R> {
    text: BufReader<DecodeReaderBytes<R, Vec<u8>>>,
    line: Vec<u8>,
    number: u64,
}

impl<R: Read> Lines<R> {
    /// The file is UTF-8, or UTF-16 with its mark.
    pub fn new(bytes: R) -> Self {
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
        Self { text: BufReader::with_capacity(BUFFER_BYTES, text), line: Vec::new(), number: 0 }
    }

    /// The next line's number, and its text with its end.
    pub fn next(&mut self) -> Result<Option<(u64, &str)>> {
        self.number += 1;
        let number = self.number;
        self.read_line().with_context(|| format!("line {number}"))?;
        let text =
            str::from_utf8(&self.line).ok().filter(|text| number > 1 || !text.contains('\0'));
        let text = text.ok_or_else(|| {
            anyhow!("line {number}: it is not UTF-8; save the file as UTF-8, or as UTF-16 with a byte-order mark")
        })?;
        Ok((!text.is_empty()).then_some((number, text)))
    }

    fn read_line(&mut self) -> Result<()> {
        self.line.clear();
        loop {
            let buffer = self.text.fill_buf()?;
            let end = memchr::memchr2(b'\n', b'\r', buffer);
            let taken = end.map_or(buffer.len(), |end| end + 1);
            self.line.extend_from_slice(&buffer[..taken]);
            self.text.consume(taken);
            ensure!(self.line.len() <= RECORD_BYTES, "it is over 700 MiB long");
            if end.is_some() || taken == 0 {
                break;
            }
        }
        if self.line.ends_with(b"\r") && self.text.fill_buf()?.starts_with(b"\n") {
            self.line.push(b'\n');
            self.text.consume(1);
        }
        Ok(())
    }
}
