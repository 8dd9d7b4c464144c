//! Writes and reads that go past the page cache. Filling that costs more than the disk does, and
//! is wasted on what is not going to be read again.

use std::cell::RefCell;
use std::fs::{File, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::Bytes;

use crate::page_buffer::{PAGE_BYTES, PageBuffer};

const SECTOR_BYTES: usize = 512;
/// A larger write would hold up the log's for longer.
const CHUNK_BYTES: usize = 1 << 20;

thread_local! {
    /// Kept, because the kernel takes longer to supply fresh memory than the disk does to store it.
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(Vec::with_capacity(CHUNK_BYTES + PAGE_BYTES));
}

pub struct Writer {
    file: File,
    /// `None` where the file system cannot do it.
    direct: Option<File>,
}

impl Writer {
    pub fn new(file: File, path: &Path) -> Self {
        Self { file, direct: open_direct(File::options().write(true), path) }
    }

    pub fn is_deleted(&self) -> io::Result<bool> {
        Ok(links(&self.file)? == 0)
    }

    /// Like [`Self::write_and_sync`], but in one system call, and on many disks one command.
    pub fn write_through(&self, content: &[u8], offset: u64) -> io::Result<()> {
        match self.direct.as_ref().is_some_and(|file| write_synced(file, content, offset)) {
            true => Ok(()),
            false => self.write_and_sync(content, offset),
        }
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

/// `None` if it fails in any way, which the usual way will then explain.
pub fn read(path: &Path, range: Range<u64>) -> Option<Bytes> {
    let (skipped, wanted) = (range.start as usize % PAGE_BYTES, (range.end - range.start) as usize);
    let pages = (skipped + wanted).next_multiple_of(PAGE_BYTES);
    let mut buffer = PageBuffer::zeroed(pages);
    let file = open_direct(File::options().read(true), path)?;
    let read = file.read_at(buffer.content_mut(), range.start - skipped as u64).ok()?;
    (read >= skipped + wanted).then(|| buffer.freeze().slice(skipped..skipped + wanted))
}

fn write_aligned(file: &File, content: &[u8], offset: u64) -> io::Result<()> {
    let mut chunks = (offset..).step_by(CHUNK_BYTES).zip(content.chunks(CHUNK_BYTES));
    if content.as_ptr().addr().is_multiple_of(PAGE_BYTES) {
        return chunks.try_for_each(|(at, chunk)| file.write_all_at(chunk, at));
    }
    BUFFER.with_borrow_mut(|buffer| {
        let start = buffer.as_ptr().align_offset(PAGE_BYTES);
        for (at, chunk) in chunks {
            buffer.resize(start, 0);
            buffer.extend_from_slice(chunk);
            file.write_all_at(&buffer[start..], at)?;
        }
        Ok(())
    })
}

/// Returns whether all of it is on the disk.
#[cfg(target_os = "linux")]
fn write_synced(file: &File, content: &[u8], offset: u64) -> bool {
    use rustix::io::{ReadWriteFlags, pwritev2};
    pwritev2(file, &[io::IoSlice::new(content)], offset, ReadWriteFlags::DSYNC) == Ok(content.len())
}

#[cfg(not(target_os = "linux"))]
fn write_synced(_: &File, _: &[u8], _: u64) -> bool {
    false
}

/// Asking for the file's times as well would make each write update them, and each sync store them.
#[cfg(target_os = "linux")]
fn links(file: &File) -> io::Result<u64> {
    use rustix::fs::{AtFlags, StatxFlags, statx};
    Ok(statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::NLINK)?.stx_nlink.into())
}

#[cfg(not(target_os = "linux"))]
fn links(file: &File) -> io::Result<u64> {
    Ok(std::os::unix::fs::MetadataExt::nlink(&file.metadata()?))
}

#[cfg(target_os = "linux")]
fn open_direct(options: &mut OpenOptions, path: &Path) -> Option<File> {
    use std::os::unix::fs::OpenOptionsExt;
    let direct = rustix::fs::OFlags::DIRECT.bits() as i32;
    options.custom_flags(direct).open(path).ok()
}

#[cfg(not(target_os = "linux"))]
fn open_direct(_: &mut OpenOptions, _: &Path) -> Option<File> {
    None
}
