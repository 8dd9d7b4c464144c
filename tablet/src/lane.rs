//! A cursor over one lane of files that shows only the rows which the tablet may serve from it.

use ostraca_manifest::Run;
use ostraca_model::{Entry, Key, Result, RowRange, SeqNo};
use ostraca_sstable::Cursor;

pub struct LaneCursor {
    pub cursor: Cursor,
    /// Needed only after a merge. Until then the tablet's own bounds keep reads inside a share.
    share: Option<RowRange>,
    stamp: Option<SeqNo>,
}

impl LaneCursor {
    pub fn new(cursor: Cursor, run: &Run, tablet: &RowRange) -> Self {
        let share = run.share.as_ref().map(|share| &share.range);
        Self {
            cursor,
            stamp: run.stamp,
            share: share.filter(|share| !share.covers(tablet)).cloned(),
        }
    }

    #[inline]
    fn shows(&self, row: &[u8]) -> bool {
        self.share.as_ref().is_none_or(|share| share.contains(row))
    }

    /// Call this only where [`Self::key`] has found one.
    #[inline]
    pub fn entry(&self) -> Option<Entry<'_>> {
        self.cursor.entry().map(|entry| Entry { key: self.stamped(entry.key), ..entry })
    }

    #[inline]
    pub fn key(&self) -> Option<Key<'_>> {
        self.cursor.key().filter(|key| self.shows(key.row)).map(|key| self.stamped(key))
    }

    #[inline]
    fn stamped<'a>(&self, key: Key<'a>) -> Key<'a> {
        Key { seq: self.stamp.unwrap_or(key.seq), ..key }
    }

    #[inline]
    pub fn step(&mut self) -> bool {
        self.cursor.step()
    }

    pub async fn next_block(&mut self, end: Option<&[u8]>) -> Result<()> {
        self.cursor.next_block(end).await
    }

    pub async fn seek_range(&mut self, range: &RowRange) -> Result<()> {
        let shown = self.share.as_ref().map(|share| share.intersect(range));
        if shown.as_ref().is_some_and(RowRange::is_empty) {
            self.cursor.leave();
            return Ok(());
        }
        self.cursor.seek_range(shown.as_ref().unwrap_or(range)).await
    }

    pub async fn seek(&mut self, target: Key<'_>, end: Option<&[u8]>) -> Result<()> {
        let start = self.share.as_ref().map(|share| Key::row_start(&share.start));
        self.cursor.seek(start.map_or(target, |start| start.max(target)), end).await
    }

    pub async fn seek_before(&mut self, row: Option<&[u8]>) -> Result<()> {
        let end = self.share.as_ref().and_then(|share| share.end.as_deref());
        self.cursor.seek_before(row.into_iter().chain(end).min().map(Key::row_start)).await
    }
}
