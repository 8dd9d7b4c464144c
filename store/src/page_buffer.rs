//! Memory that a disk can take with no copy.

use std::io::{self, Write};

use bytes::Bytes;

pub const PAGE_BYTES: usize = 4096;

/// Its content starts on a page, for as long as it keeps within its capacity.
pub struct PageBuffer {
    padded: Vec<u8>,
    padding: usize,
}

impl PageBuffer {
    pub fn with_capacity(bytes: usize) -> Self {
        let mut padded = Vec::<u8>::with_capacity(bytes + PAGE_BYTES);
        padded.resize(padded.as_ptr().align_offset(PAGE_BYTES), 0);
        Self { padding: padded.len(), padded }
    }

    pub fn zeroed(bytes: usize) -> Self {
        let mut buffer = Self::with_capacity(bytes);
        buffer.padded.resize(buffer.padding + bytes, 0);
        buffer
    }

    /// Only for appending to: it has padding before the content.
    pub fn end(&mut self) -> &mut Vec<u8> {
        &mut self.padded
    }

    pub fn content(&self) -> &[u8] {
        &self.padded[self.padding..]
    }

    pub fn content_mut(&mut self) -> &mut [u8] {
        &mut self.padded[self.padding..]
    }

    pub fn freeze(self) -> Bytes {
        Bytes::from(self.padded).slice(self.padding..)
    }
}

impl Write for PageBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.padded.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
