//! Reads a list of files, whose keys ascend from one to the next, as one sorted sequence.

use std::sync::Arc;

use bytes::Bytes;
use ostraca_model::codec::Malformed;
use ostraca_model::{Entry, Key, Result, RowRange};

use crate::Caching;
use crate::block::{Block, BlockBuilder, BlockCursor, DATA_RESTART_INTERVAL};
use crate::file::File;
use crate::read_ahead::{Direction, ReadAhead, Wanted};
use crate::tail::Tail;

/// After this many blocks in a row, a read is a long scan, and stops filling the cache.
const CACHED_STREAK: usize = 32;
/// A larger row gains little from being cached apart from its block.
const CACHED_ROW_BYTES: usize = 4 << 10;

/// How a cursor treats the caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Cached,
    /// Keeps each file it touches in memory, whole.
    Resident,
    /// Reads everything once, as a compaction does, and caches nothing.
    Bulk,
}

/// Forward moves take `end`, the first row that the caller does not want. The cursor may stop
/// at or past it, but reads no block for that.
pub struct Cursor {
    files: Arc<[Arc<File>]>,
    access: Access,
    entries: BlockCursor,
    /// Where `entries` came from, unless that was the row cache.
    place: Option<Place>,
    /// How many blocks have been loaded one after their neighbour.
    streak: usize,
    read_ahead: ReadAhead,
    continues_long_scan: bool,
}

struct Place {
    file: usize,
    tail: Arc<Tail>,
    block: usize,
}

impl Cursor {
    pub fn new(files: Arc<[Arc<File>]>, access: Access) -> Self {
        let (entries, read_ahead) = Default::default();
        Self {
            files,
            access,
            entries,
            place: None,
            streak: 0,
            read_ahead,
            continues_long_scan: false,
        }
    }

    /// Whether it has read on through many blocks from a slow store.
    pub fn is_in_long_scan(&self) -> bool {
        self.streak >= CACHED_STREAK && self.read_ahead.is_at_full_speed()
    }

    /// Takes over from such a cursor, without gathering speed afresh.
    pub fn continue_long_scan(&mut self) {
        self.continues_long_scan = true;
    }

    #[inline]
    pub fn entry(&self) -> Option<Entry<'_>> {
        self.entries.entry()
    }

    #[inline]
    pub fn key(&self) -> Option<Key<'_>> {
        self.entries.key()
    }

    /// Moves to no entry.
    pub fn leave(&mut self) {
        self.entries.leave();
    }

    /// Moves to the first entry of `range`, if there is one.
    pub async fn seek_range(&mut self, range: &RowRange) -> Result<()> {
        match range.end.as_deref() {
            Some(end) if range.is_single() => self.seek_row(&range.start, end).await,
            end => self.seek(Key::row_start(&range.start), end).await,
        }
    }

    /// A single row can be ruled out by the bloom filter, or found in the row cache.
    async fn seek_row(&mut self, row: &[u8], end: &[u8]) -> Result<()> {
        self.entries.leave();
        let number = self
            .files
            .partition_point(|file| ostraca_model::compare(&file.info.last_row, row).is_lt());
        if self.files.get(number).is_none_or(|file| *file.info.first_row > *row) {
            return Ok(());
        }
        let tail = self.tail_of(number).await?;
        if !tail.may_contain(row) {
            return Ok(());
        }
        let file = &self.files[number];
        if let Some(entries) = file.cached_row(row) {
            self.place = None;
            self.entries.open(entries);
            return self.entries.first().map_err(|fault| file.damaged(fault));
        }
        self.streak = 0;
        let fetched = self.seek_in(number, tail, Key::row_start(row), Some(end)).await?;
        if fetched && self.access == Access::Cached && self.files[number].is_worth_caching(row) {
            self.cache_row(row, end).map_err(|fault| self.files[number].damaged(fault))?;
        }
        Ok(())
    }

    /// Moves to the first entry at or above `target`.
    pub async fn seek(&mut self, target: Key<'_>, end: Option<&[u8]>) -> Result<()> {
        let number = self.files.partition_point(|file| *file.info.last_row < *target.row);
        if !self.starts_below(number, end) {
            self.entries.leave();
            return Ok(());
        }
        let file = &self.files[number];
        let is_last_row = end.is_some_and(|end| RowRange::is_successor(target.row, end));
        if self.place.is_none()
            && is_last_row
            && let Some(entries) = file.cached_row(target.row)
        {
            self.entries.open(entries);
            return self.entries.seek(target).map_err(|fault| file.damaged(fault));
        }
        let tail = self.tail_of(number).await?;
        self.seek_in(number, tail, target, end).await.map(drop)
    }

    /// Moves to the next entry if the current block has it. If not, call [`Self::next_block`].
    #[inline]
    pub fn step(&mut self) -> bool {
        self.entries.advance().is_ok() && self.key().is_some()
    }

    pub async fn next(&mut self, end: Option<&[u8]>) -> Result<()> {
        if self.step() { Ok(()) } else { self.next_block(end).await }
    }

    pub async fn next_block(&mut self, end: Option<&[u8]>) -> Result<()> {
        let Some(Place { file, tail, block }) = &self.place else { return Ok(()) };
        self.entries.check_end().map_err(|fault| self.files[*file].damaged(fault))?;
        if !tail.index.leads_below(*block, end) {
            return Ok(());
        }
        self.enter(*file, tail.clone(), block + 1, end).await
    }

    /// Moves to the last entry below `target`, or the very last for `None`. Going backwards is
    /// a series of these.
    pub async fn seek_before(&mut self, target: Option<Key<'_>>) -> Result<()> {
        let starts_below = |file: &Arc<File>| {
            target.is_none_or(|target| Key::row_start(&file.info.first_row) < target)
        };
        self.entries.leave();
        for file in (0..self.files.partition_point(starts_below)).rev() {
            let tail = self.tail_of(file).await?;
            let found = target.map_or(usize::MAX, |target| tail.index.find(target));
            for block in (0..=found.min(tail.index.blocks() - 1)).rev() {
                self.load(file, &tail, block, Direction::Backward).await?;
                self.entries
                    .seek_before(target)
                    .map_err(|fault| self.files[file].damaged(fault))?;
                if self.key().is_some() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Returns whether that took a read from the store.
    async fn seek_in(
        &mut self,
        mut file: usize,
        mut tail: Arc<Tail>,
        target: Key<'_>,
        end: Option<&[u8]>,
    ) -> Result<bool> {
        let block = loop {
            let block = tail.index.find(target);
            // The block before ends below the target, and so in an earlier row if that is a row's
            // start.
            let leads_on = block == 0
                || (target.is_row_start() && end.is_none_or(|end| target.row < end))
                || tail.index.leads_below(block - 1, end);
            if leads_on && block < tail.index.blocks() {
                break block;
            }
            file += 1;
            if !leads_on || !self.starts_below(file, end) {
                self.entries.leave();
                return Ok(false);
            }
            tail = self.tail_of(file).await?;
        };
        let fetched = self.load(file, &tail, block, Direction::Forward { end }).await?;
        self.entries.seek(target).map_err(|fault| self.files[file].damaged(fault))?;
        if self.key().is_none() {
            Box::pin(self.next_block(end)).await?;
        }
        Ok(fetched)
    }

    /// Moves to the first entry of a block, or of the next file if this one has ended.
    async fn enter(
        &mut self,
        mut file: usize,
        mut tail: Arc<Tail>,
        mut block: usize,
        end: Option<&[u8]>,
    ) -> Result<()> {
        self.entries.leave();
        if block == tail.index.blocks() {
            (file, block) = (file + 1, 0);
            if !self.starts_below(file, end) {
                return Ok(());
            }
            tail = self.tail_of(file).await?;
        }
        self.load(file, &tail, block, Direction::Forward { end }).await?;
        self.entries.first().map_err(|fault| self.files[file].damaged(fault))
    }

    fn starts_below(&self, file: usize, end: Option<&[u8]>) -> bool {
        self.files.get(file).is_some_and(|file| end.is_none_or(|end| *file.info.first_row < *end))
    }

    async fn tail_of(&mut self, number: usize) -> Result<Arc<Tail>> {
        if let Some(place) = self.place.as_ref().filter(|place| place.file == number) {
            return Ok(place.tail.clone());
        }
        let file = &self.files[number];
        if self.access == Access::Resident && file.resident().is_none() {
            Box::pin(file.make_resident()).await?;
        }
        file.tail().await
    }

    /// Makes `block` the current one. Returns whether it was fetched from the store by itself.
    async fn load(
        &mut self,
        number: usize,
        tail: &Arc<Tail>,
        block: usize,
        direction: Direction<'_>,
    ) -> Result<bool> {
        match &self.place {
            Some(at) if (at.file, at.block) == (number, block) => return Ok(false),
            Some(at) if at.file == number && at.block.abs_diff(block) == 1 => self.streak += 1,
            Some(at) if at.file.abs_diff(number) == 1 && self.streak > 0 => self.streak += 1,
            _ if self.read_ahead.holds(number, block) => {}
            _ if std::mem::take(&mut self.continues_long_scan) => {
                (self.streak, self.read_ahead) = (CACHED_STREAK, ReadAhead::at_full_speed());
            }
            _ => (self.streak, self.read_ahead) = Default::default(),
        }
        let file = &self.files[number];
        let from_cache =
            || (self.access != Access::Bulk).then(|| file.cached_block(block)).flatten();
        let cached = file.resident_block(tail, block).or_else(from_cache);
        let missed = cached.is_none();
        let is_last = || match direction {
            Direction::Forward { end } => !tail.index.leads_below(block, end),
            Direction::Backward => false,
        };
        let loaded = match cached {
            Some(cached) => cached,
            None if self.access != Access::Bulk
                && !self.read_ahead.holds(number, block)
                && (self.streak == 0 || is_last()) =>
            {
                let bytes = tail.index.bytes_of(block);
                match file.block_if_at_hand(block, bytes.clone()) {
                    Some(at_hand) => at_hand,
                    None => Box::pin(file.fetch_block(block, bytes)).await?,
                }
            }
            None => {
                let is_bulk = self.access == Access::Bulk;
                let caching = if is_bulk { Caching::Bypass } else { Caching::Keep };
                let wanted =
                    Wanted { files: &self.files, file: number, tail, block, direction, caching };
                let loaded = Box::pin(self.read_ahead.block(wanted)).await?;
                if !is_bulk && self.streak < CACHED_STREAK {
                    file.cache_block(block, &loaded);
                }
                loaded
            }
        };
        self.entries.open(loaded);
        self.place = Some(Place { file: number, tail: tail.clone(), block });
        Ok(missed)
    }

    /// Copies the current row into the row cache, if it is small and ends in this block.
    fn cache_row(&mut self, row: &[u8], end: &[u8]) -> Result<(), Malformed> {
        let Some(Place { file, tail, block }) = &self.place else { return Ok(()) };
        // The file's first row may have begun in the file before.
        let may_start_earlier = *block == 0 && self.files[*file].info.first_row == row;
        if may_start_earlier || tail.index.leads_below(*block, Some(end)) {
            return Ok(());
        }
        let mut copy = BlockBuilder::new(DATA_RESTART_INTERVAL);
        let mut fits = true;
        while fits && let Some(entry) = self.entries.entry().filter(|entry| entry.key.row == row) {
            fits = copy.size_bytes() + entry.value.len() <= CACHED_ROW_BYTES;
            if fits {
                copy.add(entry);
                self.entries.advance()?;
            }
        }
        if fits && copy.size_bytes() > 0 {
            self.files[*file].cache_row(row, Block::new(copy.finish(Bytes::copy_from_slice))?);
        }
        self.entries.seek(Key::row_start(row))
    }
}
