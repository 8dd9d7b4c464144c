//! Reads rows a page at a time.
//!
//! Each page takes a fresh view, and ends between rows. So every row is read at one instant,
//! while a slow client keeps no memtable alive.

use std::pin::pin;
use std::sync::Arc;

use futures::{StreamExt, future, poll, stream};
use ostraca_model::filter::{Evaluator, Filter, Scope, Skip};
use ostraca_model::{KeyBuf, Result, RowRange, RowSet, RowSink, ScanStats, Schema, SeqNo};

use tokio::task::coop::consume_budget;

use crate::lane::LaneCursor;
use crate::merge::Merge;
use crate::resolver::{Resolver, Verdict, advance};
use crate::view::{Stored, View};
use crate::{DurableView, Tablet};

/// A page ends after this many entries even if the filter has passed none.
const PAGE_ENTRIES: u64 = 1 << 16;
const ENTRIES_BETWEEN_YIELDS: u64 = 32;
const PREFETCH_RANGES: usize = 256;
const PREFETCHES_IN_FLIGHT: usize = 64;

/// A read in progress. It moves from tablet to tablet in key order.
pub struct Scan {
    rows: RowSet,
    reversed: bool,
    limit: u64,
    filter: Filter,
    evaluator: Evaluator,
    stats: ScanStats,
    last_row: Vec<u8>,
    /// Kept between pages for the sake of their read-ahead.
    cursors: Option<Cursors>,
    /// Whether the last cursors were reading far ahead, so that the next should too.
    is_long: bool,
    has_waited: bool,
}

struct Cursors {
    stored: Arc<Stored>,
    schema_version: u64,
    scope: Scope,
    lanes: Vec<LaneCursor>,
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
    /// Reads until `sink` is full, a page's work is done, or the scan leaves this tablet; and
    /// returns whether it was the last. Version rules are applied as of `now_micros`.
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

pub(crate) struct PageEnd {
    pub has_left: bool,
    dead_in_memory: u64,
}

impl View {
    pub(crate) async fn read_page(
        &self,
        bounds: &RowRange,
        visible: SeqNo,
        scan: &mut Scan,
        now_micros: i64,
        sink: &mut impl RowSink,
    ) -> Result<PageEnd> {
        let view = self;
        let still_fits = |kept: &Cursors| {
            Arc::ptr_eq(&kept.stored, &view.stored) && kept.schema_version == view.schema.version
        };
        let mut cursors = scan.cursors.take().filter(still_fits).unwrap_or_else(|| {
            let scope = Scope::of(&scan.filter, &view.schema);
            let (stored, schema_version) = (view.stored.clone(), view.schema.version);
            let mut lanes = view.cursors(&scope, &scan.rows.hull());
            if scan.is_long && scan.next_range().is_some_and(|range| !range.is_single()) {
                lanes.iter_mut().for_each(|lane| lane.cursor.continue_long_scan());
            }
            Cursors { stored, schema_version, lanes, scope }
        });
        let mut page = Page {
            view,
            scope: &cursors.scope,
            merge: view.merge(&mut cursors.lanes),
            resolver: Resolver::new(&view.schema, view.drops(visible), visible, Some(now_micros)),
            target: KeyBuf::default(),
            entries: 0,
            dead_in_memory: 0,
            prefetched: 0,
            scan,
            sink,
        };
        page.read(bounds).await?;
        let (has_left, dead_in_memory) = (!page.is_done(), page.dead_in_memory);
        drop(page);
        scan.is_long = cursors.lanes.iter().any(|lane| lane.cursor.is_in_long_scan());
        scan.cursors = Some(cursors).filter(|_| !has_left);
        Ok(PageEnd { has_left, dead_in_memory })
    }
}

struct Page<'a, S> {
    view: &'a View,
    scope: &'a Scope,
    merge: Merge<'a>,
    resolver: Resolver<'a>,
    target: KeyBuf,
    entries: u64,
    dead_in_memory: u64,
    /// How many of the coming ranges have had their first blocks fetched.
    prefetched: usize,
    scan: &'a mut Scan,
    sink: &'a mut S,
}

impl<S: RowSink> Page<'_, S> {
    async fn read(&mut self, bounds: &RowRange) -> Result<()> {
        let reversed = self.scan.reversed;
        while !self.is_done()
            && let Some(range) = self.scan.rows.take_within(bounds, reversed)
        {
            self.entries += 1;
            let backwards = reversed && !range.is_single();
            let mut rest = range.clone();
            if backwards {
                self.merge.open_last_row(&rest, false).await?;
            } else {
                self.open(&range, bounds).await?;
            }
            while let Some(first) = self.merge.entry() {
                self.resolver.start_row(first.key.row);
                self.read_row().await?;
                if self.is_done() {
                    self.scan.rows.put_back(range, self.resolver.row(), reversed);
                    break;
                }
                if backwards {
                    rest.end = Some(self.resolver.row().to_vec().into());
                    self.merge.open_last_row(&rest, true).await?;
                }
            }
        }
        if !self.resolver.row().is_empty() {
            self.resolver.row().clone_into(&mut self.scan.last_row);
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.sink.is_full()
            || self.entries >= PAGE_ENTRIES
            || self.scan.stats.rows_returned >= self.scan.limit
    }

    /// If opening a range has to wait for the store, so will the next ones. Their blocks are then
    /// fetched together, and a multi-get costs a few round trips rather than one for each row.
    async fn open(&mut self, range: &RowRange, bounds: &RowRange) -> Result<()> {
        let mut open = pin!(self.merge.open(range));
        self.prefetched = self.prefetched.saturating_sub(1);
        if let std::task::Poll::Ready(opened) = poll!(&mut open) {
            return opened;
        }
        if self.prefetched > 0 || self.view.is_bulk {
            return open.await;
        }
        self.scan.has_waited = true;
        let coming = self
            .scan
            .rows
            .in_order(self.scan.reversed)
            .take_while(|next| bounds.contains(&next.start));
        let ranges: Vec<&RowRange> =
            [range].into_iter().chain(coming).take(self.scan.ranges_to_prefetch()).collect();
        self.prefetched = ranges.len();
        future::join(open, Box::pin(prefetch(self.view, self.scope, ranges))).await.0
    }

    async fn read_row(&mut self) -> Result<()> {
        self.scan.evaluator.start_row();
        if self.scan.evaluator.is_probing() {
            self.merge.mark(self.resolver.row());
        }
        loop {
            let (seen, returned) = self.pass_over_row().await?;
            if !self.scan.evaluator.is_probing() {
                let stats = &mut self.scan.stats;
                stats.cells_seen += seen;
                stats.cells_returned += returned;
                stats.rows_seen += u64::from(seen > 0);
                stats.rows_returned += u64::from(returned > 0);
                if returned > 0 {
                    self.sink.end_row();
                }
                return Ok(());
            }
            self.scan.evaluator.restart_row();
            self.resolver.restart_row();
            Box::pin(self.merge.rewind(self.resolver.row())).await?;
        }
    }

    /// Offers the current row's cells to the filter. Returns how many it saw and passed.
    async fn pass_over_row(&mut self) -> Result<(u64, u64)> {
        let Self { merge, resolver, target, .. } = self;
        let (mut seen, mut returned) = (0, 0);
        while let Some(entry) = merge.entry().filter(|entry| resolver.is_in_row(entry)) {
            let skip = match resolver.judge(entry) {
                Verdict::Cell(family) if family.holds_tokens() => Skip::Family,
                Verdict::Cell(family) => {
                    let (cell, column) = (resolver.cell(entry, family), resolver.column_number());
                    let (passed, skip) = self.scan.evaluator.offer(cell, column, self.sink)?;
                    (seen, returned) = (seen + 1, returned + passed as u64);
                    resolver.allow(skip)
                }
                Verdict::Tombstone(_) => Skip::Nothing,
                Verdict::Hidden(skip) => {
                    self.dead_in_memory += u64::from(merge.is_in_memory());
                    skip
                }
            };
            advance!(merge, resolver, skip, *target);
            self.entries += 1;
            if self.entries.is_multiple_of(ENTRIES_BETWEEN_YIELDS) {
                consume_budget().await;
            }
        }
        Ok((seen, returned))
    }
}

/// Brings the first block of each range, in each lane, into the cache.
async fn prefetch(view: &View, scope: &Scope, ranges: Vec<&RowRange>) {
    let mut fetches = stream::FuturesUnordered::new();
    for range in ranges {
        for cursor in view.cursors(scope, range) {
            fetches.push(touch(cursor, range));
            if fetches.len() >= PREFETCHES_IN_FLIGHT {
                fetches.next().await;
            }
        }
    }
    fetches.count().await;
}

async fn touch(mut cursor: LaneCursor, range: &RowRange) {
    // The read itself will meet any error again.
    cursor.seek_range(range).await.ok();
}
