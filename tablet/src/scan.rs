//! Reads rows a page at a time.
//!
//! Each page takes a fresh view, and ends between rows. So every row is read at one instant,
//! while a slow client keeps no memtable alive.

use ostraca_model::filter::{Evaluator, Filter, Scope};
use ostraca_model::{Result, RowRange, RowSet, RowSink, ScanStats, Schema, SeqNo};

use crate::page::{Cursors, prefetch};
use crate::view::View;
use crate::{DurableView, Tablet};

const PREFETCH_RANGES: usize = 256;

/// A read in progress. It moves from tablet to tablet in key order.
pub struct Scan {
    pub(crate) rows: RowSet,
    pub(crate) reversed: bool,
    pub(crate) limit: u64,
    pub(crate) filter: Filter,
    pub(crate) evaluator: Evaluator,
    pub(crate) stats: ScanStats,
    pub(crate) last_row: Vec<u8>,
    /// Kept between pages for the sake of their read-ahead.
    pub(crate) cursors: Option<Cursors>,
    /// Whether the last cursors were reading far ahead, so that the next should too.
    pub(crate) is_long: bool,
    pub(crate) has_waited: bool,
}

impl Scan {
    /// `seed` drives row sampling. Fails if the filter names a family that `schema` lacks.
    pub fn new(rows: RowSet, filter: Filter, schema: &Schema, seed: u64) -> Result<Self> {
        Ok(Self {
            rows,
            reversed: false,
            limit: u64::MAX,
            evaluator: Evaluator::new(&filter, schema, seed)?,
            filter,
            stats: ScanStats::default(),
            last_row: Vec::new(),
            cursors: None,
            is_long: false,
            has_waited: false,
        })
    }

    #[must_use]
    pub fn with(self, reversed: bool, limit: Option<u64>) -> Self {
        Self { reversed, limit: limit.unwrap_or(u64::MAX), ..self }
    }

    pub fn is_reversed(&self) -> bool {
        self.reversed
    }

    /// What is left, in the order in which it will be read.
    pub fn ranges(&self) -> impl Iterator<Item = &RowRange> {
        self.rows.in_order(self.reversed)
    }

    /// What is to be read next, or `None` when the scan is over.
    pub fn next_range(&self) -> Option<&RowRange> {
        self.ranges().next().filter(|_| self.stats.rows_returned < self.limit)
    }

    /// How many of the coming ranges are worth fetching ahead: none until one has had to wait.
    pub fn ranges_to_prefetch(&self) -> usize {
        let wanted = (self.limit - self.stats.rows_returned).min(PREFETCH_RANGES as u64);
        if self.has_waited { wanted as usize } else { 0 }
    }

    /// Lets go of the blocks that it has read ahead.
    pub fn release_buffers(&mut self) {
        (self.cursors, self.is_long) = (None, false);
    }

    pub fn stats(&self) -> ScanStats {
        self.stats
    }

    /// The last row that was looked at, whether or not the filter passed it.
    pub fn last_row(&self) -> &[u8] {
        &self.last_row
    }
}

impl Tablet {
    /// Reads until `sink` is full or a page's work is done. Returns true if the scan ran out of
    /// rows in this tablet before that. Version rules are applied as of `now_micros`.
    pub async fn read_page(
        &self,
        DurableView { view, visible }: DurableView,
        scan: &mut Scan,
        now_micros: i64,
        sink: &mut impl RowSink,
    ) -> Result<bool> {
        self.read_view(&view, visible, scan, now_micros, sink).await
    }

    /// Brings the start of each range into the cache, for a scan that has yet to get here.
    pub fn prefetch(&self, scan: &Scan, ranges: Vec<RowRange>) -> impl Future<Output = ()> + use<> {
        let view = self.latest_view();
        let scope = Scope::of(&scan.filter, &view.schema);
        async move { prefetch(&view, &scope, ranges.iter().collect()).await }
    }

    pub(crate) async fn read_view(
        &self,
        view: &View,
        visible: SeqNo,
        scan: &mut Scan,
        now_micros: i64,
        sink: &mut impl RowSink,
    ) -> Result<bool> {
        self.note_read(now_micros);
        let end = view.read_page(self.range(), visible, scan, now_micros, sink).await?;
        self.note_wasted_steps(end.dead_in_memory);
        Ok(end.has_left)
    }
}
