//! Memtables and files as one sorted sequence of entries, within a range of rows.

use bytes::Bytes;
use ostraca_model::{Entry, Key, Result, RowRange};

use crate::lane::LaneCursor;
use crate::memtable::MemtableCursor;

/// A skip usually ends within a few entries, and stepping over those is cheaper than a search.
const STEPS_BEFORE_SEEK: usize = 16;

pub enum Source<'a> {
    Memory(MemtableCursor<'a>),
    Files(&'a mut LaneCursor),
}

impl Source<'_> {
    #[inline]
    fn entry(&self) -> Option<Entry<'_>> {
        match self {
            Self::Memory(cursor) => cursor.entry(),
            Self::Files(cursor) => cursor.entry(),
        }
    }

    #[inline]
    fn key(&self) -> Option<Key<'_>> {
        match self {
            Self::Memory(cursor) => cursor.entry().map(|entry| entry.key),
            Self::Files(cursor) => cursor.key(),
        }
    }

    /// Returns false if the next entry is in a block that has yet to be loaded.
    #[inline]
    fn step(&mut self) -> bool {
        match self {
            Self::Memory(cursor) => cursor.step(),
            Self::Files(cursor) => return cursor.step(),
        }
        true
    }

    async fn seek(&mut self, target: Key<'_>, end: Option<&[u8]>) -> Result<()> {
        match self {
            Self::Memory(cursor) => cursor.seek(target),
            Self::Files(cursor) => cursor.seek(target, end).await?,
        }
        Ok(())
    }

    async fn seek_before(&mut self, row: Option<&[u8]>) -> Result<()> {
        match self {
            Self::Memory(cursor) => cursor.seek_before(row.map(Key::row_start)),
            Self::Files(cursor) => cursor.seek_before(row).await?,
        }
        Ok(())
    }
}

pub struct Merge<'a> {
    sources: Vec<Source<'a>>,
    /// The sources that have an entry in range, least key first.
    order: Vec<usize>,
    end: Option<Bytes>,
    /// The sources that hold the row last marked or, going backwards, last opened.
    marked: Vec<usize>,
}

impl<'a> Merge<'a> {
    pub fn new(sources: Vec<Source<'a>>) -> Self {
        Self { sources, order: Vec::new(), end: None, marked: Vec::new() }
    }

    #[inline]
    pub fn entry(&self) -> Option<Entry<'_>> {
        self.sources[*self.order.first()?].entry()
    }

    pub fn is_in_memory(&self) -> bool {
        self.order.first().is_some_and(|&top| matches!(self.sources[top], Source::Memory(_)))
    }

    /// Moves to the first entry of `range`.
    pub async fn open(&mut self, range: &RowRange) -> Result<()> {
        self.order.clear();
        self.end.clone_from(&range.end);
        for index in 0..self.sources.len() {
            match &mut self.sources[index] {
                Source::Memory(cursor) => cursor.seek(Key::row_start(&range.start)),
                Source::Files(cursor) => cursor.seek_range(range).await?,
            }
            self.admit(index);
        }
        Ok(())
    }

    /// Moves to the next entry, unless that takes a load: then call [`Self::load_next`].
    #[inline]
    pub fn step(&mut self) -> bool {
        let stepped = self.sources[self.order[0]].step();
        if stepped {
            self.settle_top();
        }
        stepped
    }

    pub async fn load_next(&mut self) -> Result<()> {
        if let Source::Files(cursor) = &mut self.sources[self.order[0]] {
            cursor.next_block(self.end.as_deref()).await?;
        }
        self.settle_top();
        Ok(())
    }

    /// Moves forward to the first entry at or above `target`.
    pub async fn skip_to(&mut self, target: Key<'_>) -> Result<()> {
        if self.end.as_deref().is_some_and(|end| end <= target.row) {
            self.order.clear();
        }
        while let Some(&top) = self.order.first() {
            let source = &mut self.sources[top];
            let is_short = |source: &Source<'_>| source.key().is_some_and(|key| key < target);
            if !is_short(source) {
                break;
            }
            let (mut steps, mut in_block) = (0, true);
            while steps < STEPS_BEFORE_SEEK && is_short(source) {
                (steps, in_block) = (steps + 1, source.step());
            }
            if !in_block || is_short(source) {
                source.seek(target, self.end.as_deref()).await?;
            }
            self.settle_top();
        }
        Ok(())
    }

    /// Notes which sources hold `row`, the one about to be read, for [`Self::rewind`].
    pub fn mark(&mut self, row: &[u8]) {
        let holds = |index: &&usize| self.sources[**index].key().is_some_and(|key| key.row == row);
        self.marked = self.order.iter().take_while(holds).copied().collect();
    }

    /// Goes back to the first entry of the marked row.
    pub async fn rewind(&mut self, row: &[u8]) -> Result<()> {
        self.order.retain(|index| !self.marked.contains(index));
        for position in 0..self.marked.len() {
            let index = self.marked[position];
            self.sources[index].seek(Key::row_start(row), self.end.as_deref()).await?;
            self.admit(index);
        }
        Ok(())
    }

    /// Moves to the first entry of the last row of `range`, and ends the sequence with that row.
    /// `again` says that `range` ends at the row that the previous call opened.
    pub async fn open_last_row(&mut self, range: &RowRange, again: bool) -> Result<()> {
        // Each source rests on its last entry below the end, so few have to move for each row.
        for index in 0..self.sources.len() {
            if !again || self.marked.contains(&index) {
                self.sources[index].seek_before(range.end.as_deref()).await?;
            }
        }
        self.order.clear();
        let Some(end) = self.mark_last_row(&range.start) else { return Ok(()) };
        self.end = Some(end.clone());
        self.rewind(&end[..end.len() - 1]).await
    }

    /// Marks the highest row that a source rests on, and returns its successor.
    fn mark_last_row(&mut self, lowest: &[u8]) -> Option<Bytes> {
        let rows = || self.sources.iter().map(|source| source.key().map(|key| key.row));
        let last = rows().flatten().max().filter(|last| *last >= lowest)?;
        self.marked.clear();
        self.marked
            .extend(rows().enumerate().filter(|(_, row)| *row == Some(last)).map(|(i, _)| i));
        Some(RowRange::successor(last))
    }

    fn admit(&mut self, index: usize) {
        self.order.insert(0, index);
        self.settle_top();
    }

    /// Puts the first source, which has moved, back in order.
    #[inline]
    fn settle_top(&mut self) {
        let in_range = |key: &Key<'_>| {
            self.end.as_deref().is_none_or(|end| ostraca_model::compare(key.row, end).is_lt())
        };
        let Some(key) = self.sources[self.order[0]].key().filter(in_range) else {
            self.order.remove(0);
            return;
        };
        let comes_first = |&other: &usize| self.sources[other].key() < Some(key);
        if self.order.get(1).is_some_and(comes_first) {
            let passed = 1 + self.order[2..].partition_point(comes_first);
            self.order[..=passed].rotate_left(1);
        }
    }
}
