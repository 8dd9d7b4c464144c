//! Writes that go past the page cache. Filling that costs more than the disk does, and is wasted
//! on what is not going to be read.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

const SECTOR_BYTES: usize = 512;
const PAGE_BYTES: usize = 4096;
const CHUNK_BYTES: usize = 2 << 20;

pub struct Writer {
    file: File,
    /// `None` where the file system cannot do it.
    direct: Option<File>,
}

impl Writer {
    pub fn new(file: File, path: &Path) -> Self {
        Self { file, direct: open_direct(path) }
    }

    pub fn is_deleted(&self) -> io::Result<bool> {
        Ok(self.file.metadata()?.nlink() == 0)
    }

    /// Whatever the disk does not take directly, such as part of a sector, goes the usual way.
    pub fn write_and_sync(&self, content: &[u8], offset: u64) -> io::Result<()> {
        let sectors = &content[..content.len() / SECTOR_BYTES * SECTOR_BYTES];
        let is_written =
            self.direct.as_ref().is_some_and(|file| write_aligned(file, sectors, offset).is_ok());
        let written = if is_written { sectors.len() } else { 0 };
        self.file.write_all_at(&content[written..], offset + written as u64)?;
        self.file.sync_data()
    }
}

fn write_aligned(file: &File, content: &[u8], offset: u64) -> io::Result<()> {
    let mut buffer = Vec::<u8>::with_capacity(content.len().min(CHUNK_BYTES) + PAGE_BYTES);
    let start = buffer.as_ptr().align_offset(PAGE_BYTES);
    for (at, chunk) in (offset..).step_by(CHUNK_BYTES).zip(content.chunks(CHUNK_BYTES)) {
        buffer.resize(start, 0);
        buffer.extend_from_slice(chunk);
        file.write_all_at(&buffer[start..], at)?;
    }
    Ok(())
}

#[cfg(target_os = "linux")]
fn open_direct(path: &Path) -> Option<File> {
    use std::os::unix::fs::OpenOptionsExt;
    let direct = rustix::fs::OFlags::DIRECT.bits() as i32;
    File::options().write(true).custom_flags(direct).open(path).ok()
}

#[cfg(not(target_os = "linux"))]
fn open_direct(_: &Path) -> Option<File> {
    None
}
