//! Reads one page of a scan from one view: ranges, then rows, then cells.

use std::pin::pin;
use std::sync::Arc;

use futures::{StreamExt, future, poll, stream};
use ostraca_model::filter::{Scope, Skip};
use ostraca_model::{KeyBuf, Result, RowRange, RowSink, SeqNo};
use tokio::task::coop::consume_budget;

use crate::Scan;
use crate::lane::LaneCursor;
use crate::merge::Merge;
use crate::resolver::{Resolver, Verdict, advance};
use crate::view::{Stored, View};

/// A page ends after this many entries even if the filter has passed none.
const PAGE_ENTRIES: u64 = 1 << 16;
const ENTRIES_BETWEEN_YIELDS: u64 = 32;
const PREFETCHES_IN_FLIGHT: usize = 64;

pub struct Cursors {
    stored: Arc<Stored>,
    schema_version: u64,
    scope: Scope,
    lanes: Vec<LaneCursor>,
}

pub struct PageEnd {
    pub has_left: bool,
    pub dead_in_memory: u64,
}

impl View {
    pub async fn read_page(
        &self,
        bounds: &RowRange,
        visible: SeqNo,
        scan: &mut Scan,
        now_micros: i64,
        sink: &mut impl RowSink,
    ) -> Result<PageEnd> {
        let still_fits = |kept: &Cursors| {
            Arc::ptr_eq(&kept.stored, &self.stored) && kept.schema_version == self.schema.version
        };
        let mut cursors = scan.cursors.take().filter(still_fits).unwrap_or_else(|| {
            let scope = Scope::of(&scan.filter, &self.schema);
            let (stored, schema_version) = (self.stored.clone(), self.schema.version);
            let mut lanes = self.cursors(&scope, &scan.rows.hull());
            if scan.is_long && scan.next_range().is_some_and(|range| !range.is_single()) {
                lanes.iter_mut().for_each(|lane| lane.cursor.continue_long_scan());
            }
            Cursors { stored, schema_version, lanes, scope }
        });
        let mut page = Page {
            view: self,
            scope: &cursors.scope,
            merge: self.merge(&mut cursors.lanes),
            resolver: Resolver::new(&self.schema, self.drops(visible), visible, Some(now_micros)),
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
        scan.cursors = (!has_left).then_some(cursors);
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
pub async fn prefetch(view: &View, scope: &Scope, ranges: Vec<&RowRange>) {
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
