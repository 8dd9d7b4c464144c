//! Turns a read into pages. One is read only when the caller has taken the last, so memory stays
//! bounded, and a cancelled read stops at once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use futures::future::{FutureExt, join_all};
use futures::stream::{self, BoxStream, StreamExt};
use ostraca_manifest::Tenure;
use ostraca_model::{Result, RowRange, RowSet};
use ostraca_proto::data::{ChunkEncoder, parse_filter};
use ostraca_proto::rows::{
    FULL_PAGE_BYTES, Failure, Page, Read, SMALL_PAGE_BYTES, likely_page_bytes, outbox_is_full,
};
use ostraca_runtime::{Charge, Task, unstalled};
use ostraca_tablet::Scan;

use crate::hosted::HostedTablet;
use crate::session::Session;
use crate::table::HostedTable;

pub struct Reading {
    table: Arc<HostedTable>,
    scan: Scan,
    encoder: ChunkEncoder,
    /// The tablets that are being made ready, and the work of it.
    prefetching: Option<(BTreeSet<Tenure>, Task<()>)>,
    /// What its pages are likely to take.
    page_bytes: usize,
    wants_small_pages: bool,
    /// Held while it reads full pages.
    room: Option<Charge>,
}

impl Reading {
    pub fn new(session: &Session, table: Arc<HostedTable>, read: Read) -> Result<Self> {
        let mut encoder = ChunkEncoder::new(read.dialect());
        let rows = RowSet::union(read.spans.into_iter().map(RowRange::from).collect());
        let page_bytes = likely_page_bytes(&rows, read.limit);
        if page_bytes > SMALL_PAGE_BYTES && session.outbox.is_full() {
            return Err(outbox_is_full());
        }
        encoder.expect_bytes(page_bytes);
        let (filter, seed) =
            (parse_filter("filter", read.filter)?, session.shared.runtime.random());
        let scan = Scan::new(rows, filter, &table.table.schema, seed);
        let scan = scan.map_err(|error| session.unless_replaced(error))?;
        Ok(Self {
            table,
            scan: scan.with(read.reversed, read.limit),
            encoder,
            prefetching: None,
            page_bytes,
            wants_small_pages: read.wants_small_pages,
            room: None,
        })
    }

    /// The page that answers a call. A few rows can turn out to be large ones.
    pub async fn only_page(&mut self, session: &Session) -> Result<Page> {
        let page = self.next_page(session).await?;
        let bytes: usize = page.messages.iter().map(Bytes::len).sum();
        if bytes > 2 * SMALL_PAGE_BYTES && session.outbox.is_full() {
            Err(outbox_is_full())
        } else {
            Ok(page)
        }
    }

    /// Returns whether the next page is a full one.
    fn size_page(&mut self, session: &Session) -> bool {
        if self.room.is_none() && !self.wants_small_pages {
            self.room = session.outbox.reserve(self.page_bytes);
        }
        let is_full = self.room.is_some();
        self.encoder.limit_messages(if is_full { FULL_PAGE_BYTES } else { SMALL_PAGE_BYTES });
        is_full
    }

    pub fn pages(self, session: Arc<Session>) -> BoxStream<'static, Result<Page>> {
        let next = async |state: Option<(Self, Arc<Session>)>| {
            let Some((mut this, session)) = state else { return Ok(None) };
            let page = this.next_page(&session).await?;
            let goes_on = page.rest.is_some() && page.failure.is_none();
            Ok(Some((page, goes_on.then_some((this, session)))))
        };
        stream::try_unfold(Some((self, session)), move |state| unstalled(next(state))).boxed()
    }

    /// After an error the read cannot go on here, but can be resumed from the page before.
    async fn next_page(&mut self, session: &Session) -> Result<Page> {
        let (before, is_full) = (self.scan.stats(), self.size_page(session));
        let failure = match self.fill_page(session).await.map_err(|e| session.unless_replaced(e)) {
            Err(error) if error.is_transient() => return Err(error),
            outcome => outcome.err().map(|error| Failure::new(0, &error)),
        };
        if !is_full {
            self.scan.release_buffers();
        }
        let messages: Vec<_> =
            std::iter::from_fn(|| Some(self.encoder.next_message()?.0)).collect();
        let (stats, reversed) = (self.scan.stats(), self.scan.is_reversed());
        let rest =
            |next: &RowRange| if reversed { next.end.clone() } else { Some(next.start.clone()) };
        let passed_over = Some(self.scan.last_row())
            .filter(|row| messages.is_empty() && *row != self.encoder.last_row());
        Ok(Page {
            rest: self.scan.next_range().and_then(rest),
            passed_over: passed_over.map(Bytes::copy_from_slice).unwrap_or_default(),
            messages,
            rows_seen: stats.rows_seen - before.rows_seen,
            rows_returned: stats.rows_returned - before.rows_returned,
            cells_seen: stats.cells_seen - before.cells_seen,
            cells_returned: stats.cells_returned - before.cells_returned,
            failure,
        })
    }

    async fn fill_page(&mut self, session: &Session) -> Result<()> {
        let Self { table, scan, encoder, prefetching, .. } = self;
        let now = table.table.read_time(session.shared.runtime.now_micros());
        let mut has_begun = false;
        while let Some(range) = scan.next_range() {
            let found = table.first_tablet(range, scan.is_reversed());
            let (hosted, view) =
                match found.and_then(|hosted| Ok((hosted, hosted.tablet.durable_view()?))) {
                    Ok(found) => found,
                    // What has been read is good. The next page meets the same obstacle.
                    Err(_) if has_begun => break,
                    Err(error) => return Err(error),
                };
            let is_last_prefetched = |(tablets, _): &mut (BTreeSet<_>, _)| {
                tablets.remove(&hosted.tablet.tenure());
                tablets.is_empty()
            };
            if prefetching.as_mut().is_none_or(is_last_prefetched) {
                *prefetching = prefetch_beyond(hosted, table, scan).or(prefetching.take());
            }
            sample(hosted, scan);
            let seen = scan.stats().rows_seen;
            let has_left = hosted.tablet.read_page(view, scan, now, encoder).await?;
            hosted.activity.count_rows((scan.stats().rows_seen - seen).max(1));
            if !has_left {
                break;
            }
            has_begun = true;
        }
        Ok(())
    }
}

/// A read that has had to wait for the store would otherwise wait again in each tablet.
fn prefetch_beyond(
    current: &HostedTablet,
    table: &HostedTable,
    scan: &Scan,
) -> Option<(BTreeSet<Tenure>, Task<()>)> {
    let (mut coming, here) = (BTreeMap::<_, Vec<_>>::new(), current.tablet.range());
    for range in scan.ranges().take(scan.ranges_to_prefetch()).filter(|range| !here.covers(range)) {
        // Of a range that goes on from this tablet, the part in the next.
        let start = here
            .end
            .as_ref()
            .filter(|end| range.contains(end) && !scan.is_reversed())
            .unwrap_or(&range.start);
        if let Some(at) = table.position_of(start).filter(|_| !here.contains(start)) {
            coming.entry(at).or_default().push(range.intersect(table.tablets[at].tablet.range()));
        }
    }
    let tablets: BTreeSet<_> = coming.keys().map(|&at| table.tablets[at].tablet.tenure()).collect();
    let fetches =
        coming.into_iter().map(|(at, ranges)| table.tablets[at].tablet.prefetch(scan, ranges));
    (!tablets.is_empty()).then(|| (tablets, Task::spawn(join_all(fetches).map(drop))))
}

fn sample(hosted: &HostedTablet, scan: &Scan) {
    let starts = || {
        let starts = scan.ranges().map(|range| &range.start);
        starts.take_while(|start| hosted.tablet.range().contains(start))
    };
    hosted.activity.sample(|pick| starts().nth(pick.checked_rem(starts().count())?));
}
