//! Reads that span servers, and outlast splits, merges, moves and failures.
//!
//! A read is cut into *legs*, one for each stretch of rows with one owner. Later legs start while
//! the first is being read. Each page says where its leg has got to, so after any failure the leg
//! goes on from exactly there, with whoever owns those rows by then.

use std::collections::VecDeque;

use bytes::Bytes;
use futures::future::try_join_all;
use futures::stream::{BoxStream, StreamExt};
use ostraca_model::{Error, Incarnation, Result, RowRange, RowSet, limits};
use ostraca_proto::SCAN_WINDOW_BYTES;
use ostraca_proto::data::{Dialect, ReadRowsRequest, check_nesting, parse_filter, parse_row_set};
use ostraca_proto::rows::{
    Call, FULL_PAGE_BYTES, Outcome, Page, Read, SMALL_PAGE_BYTES, Sample, Work, likely_page_bytes,
    outbox_is_full,
};
use ostraca_runtime::{Charge, Task};

use super::{Routed, Server, wrong_answer};

/// A leg that waits its turn holds a page, and a scan's also a stream's window of them.
const LOOKUPS_AHEAD: usize = 32;
const SCANS_AHEAD: usize = 2;
/// A read of no more rows than this is likely to fit in one page, and so is sent on a pipe.
const SHORT_READ_ROWS: u64 = 200;
/// A call for one page names no more keys than this, or a long list would be sent over and over.
const KEYS_PER_PAGE: usize = 1024;

pub struct Reader {
    current: Leg,
    /// What no leg has taken yet.
    unassigned: Option<RowSet>,
    ahead: VecDeque<(Task<Started>, Charge)>,
    most_ahead: usize,
}

/// A leg, and its first page.
type Started = (Leg, Result<Option<Page>>);

struct Leg {
    routed: Routed,
    rows: RowSet,
    /// Its spans are left empty, and its limit counts down.
    read: Read,
    /// The stretch that is being read, and its owner.
    stretch: (RowRange, Incarnation),
    /// A stream from another process has room set aside for its window.
    pages: Option<(BoxStream<'static, Result<Page>>, Option<Charge>)>,
    has_begun: bool,
    failure: Option<Error>,
}

impl Routed {
    pub fn read(self, request: ReadRowsRequest, dialect: Dialect) -> Result<Reader> {
        let limit = u64::try_from(request.rows_limit)
            .map_err(|_| Error::invalid("rows_limit is negative"))?;
        let count =
            request.rows.as_ref().map_or(0, |rows| rows.row_keys.len() + rows.row_ranges.len());
        limits::check_count("rows", count, limits::KEYS_PER_READ)?;
        let mut rows = parse_row_set(request.rows)?;
        check_nesting("filter", request.filter.as_ref())?;
        if rows.is_empty() {
            parse_filter("filter", request.filter.clone())?;
        }
        let (filter, reversed, limit) =
            (request.filter, request.reversed, (limit > 0).then_some(limit));
        let read = Read {
            spans: Vec::new(),
            filter,
            reversed,
            limit,
            dialect: dialect.into(),
            wants_small_pages: false,
        };
        let most_ahead = if is_lookup(&rows) { LOOKUPS_AHEAD } else { SCANS_AHEAD };
        // Pages cannot be cut short, so a read with a limit asks one server at a time.
        let first = (limit.is_none() && self.routes.stretches.len() > 1)
            .then(|| self.take_stretch(&mut rows, reversed));
        let (rows, unassigned) = match first.flatten() {
            Some(first) => (first, Some(rows)),
            None => (rows, None),
        };
        Ok(Reader {
            current: Leg::new(self, rows, read),
            unassigned,
            ahead: VecDeque::new(),
            most_ahead,
        })
    }

    fn take_stretch(&self, rows: &mut RowSet, reversed: bool) -> Option<RowSet> {
        let stretch = self.routes.first_stretch(rows.in_order(reversed).next()?, reversed);
        Some(rows.take_all_within(&self.routes.bounds(stretch), reversed))
    }

    /// The end of each tablet within `range`, with the bytes up to there. The last is the end
    /// of the range; an empty key is the end of the table.
    pub async fn sample_keys(mut self, range: &RowRange) -> Result<Vec<(Bytes, u64)>> {
        let samples = loop {
            let ask = async |stretch: usize, part: RowRange| match self
                .send(self.routes.owner(stretch), Work::Sample(part.into()))
                .await?
            {
                Outcome::Samples(answer) => Ok(answer.samples),
                _ => Err(wrong_answer()),
            };
            let parts = (0..self.routes.stretches.len())
                .map(|at| (at, self.routes.bounds(at).intersect(range)));
            let asks: Vec<_> = parts
                .filter(|(_, part)| !part.is_empty())
                .map(|(at, part)| ask(at, part))
                .collect();
            match try_join_all(asks).await {
                Ok(samples) => break samples.concat(),
                Err(error) => self.recover_from(error).await.map_err(only_read)?,
            }
        };
        let mut total = 0;
        let add_up = |Sample { end, bytes }| {
            total += bytes;
            (end, total)
        };
        Ok(samples.into_iter().map(add_up).collect())
    }
}

fn is_lookup(rows: &RowSet) -> bool {
    rows.in_order(false).all(RowRange::is_single)
}

/// A read applies nothing, so its outcome is never in doubt.
fn only_read(error: Error) -> Error {
    if error.is_transient() { Error::unavailable(error.to_string()) } else { error }
}

impl Reader {
    /// Whether the last page has been returned.
    pub fn is_finished(&self) -> bool {
        self.current.is_finished()
            && self.ahead.is_empty()
            && self.unassigned.as_ref().is_none_or(RowSet::is_empty)
    }

    /// Whether it looks at a few rows at most.
    pub fn is_light(&self) -> bool {
        let Leg { rows, read, .. } = &self.current;
        read.is_light(rows.in_order(false).map(RowRange::is_single))
    }

    /// The next page, which may have no rows. Do not call it again after an error.
    pub async fn next(&mut self) -> Result<Option<Page>> {
        self.start_legs();
        if !self.current.is_finished() {
            return self.current.next().await;
        }
        let (leg, first_page) = match self.ahead.pop_front() {
            Some((started, _room)) => started.await,
            None => match self.next_leg() {
                Some(leg) => Box::pin(leg.start()).await,
                None => return Ok(None),
            },
        };
        let before = std::mem::replace(&mut self.current, leg);
        self.current.check_same_table(&before.routed)?;
        first_page
    }

    fn start_legs(&mut self) {
        while self.ahead.len() < self.most_ahead
            && self.unassigned.as_ref().is_some_and(|rows| !rows.is_empty())
            && let Some(room) = self.current.routed.router.outbox.reserve(0)
            && let Some(leg) = self.next_leg()
        {
            room.grow(likely_page_bytes(&leg.rows, None));
            self.ahead.push_back((Task::spawn(leg.start()), room));
        }
    }

    fn next_leg(&mut self) -> Option<Leg> {
        let Leg { routed, read, .. } = &self.current;
        let rows = routed.take_stretch(self.unassigned.as_mut()?, read.reversed)?;
        Some(Leg::new(routed.clone(), rows, read.clone()))
    }
}

impl Leg {
    async fn start(mut self) -> Started {
        self.routed.patience.restart();
        let first_page = self.next().await;
        (self, first_page)
    }
    fn new(routed: Routed, rows: RowSet, read: Read) -> Self {
        Self {
            routed,
            rows,
            read,
            stretch: Default::default(),
            pages: None,
            has_begun: false,
            failure: None,
        }
    }

    fn is_finished(&self) -> bool {
        self.failure.is_none() && (self.rows.is_empty() || self.read.limit == Some(0))
    }

    fn check_same_table(&self, earlier: &Routed) -> Result<()> {
        match self.routed.routes.table.id == earlier.routes.table.id {
            true => Ok(()),
            false => Err(Error::unavailable("the table was replaced while it was being read")),
        }
    }

    async fn next(&mut self) -> Result<Option<Page>> {
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        if self.has_begun {
            self.routed.patience.restart();
        }
        loop {
            let error = match self.attempt().await {
                Ok(page) => return Ok(Some(self.advance(page))),
                Err(error) => error,
            };
            let earlier = self.routed.clone();
            self.pages = None;
            Box::pin(self.routed.recover_from(error)).await.map_err(only_read)?;
            if self.has_begun {
                self.check_same_table(&earlier)?;
            }
        }
    }

    async fn attempt(&mut self) -> Result<Page> {
        if self.pages.is_none() {
            self.enter_stretch();
            let (routed, owner) = (&self.routed, self.stretch.1);
            let is_short = self.read.limit.is_some_and(|limit| limit <= SHORT_READ_ROWS)
                || is_lookup(&self.rows);
            if is_short && !self.has_begun {
                return self.one_page().await;
            }
            self.pages = Some(match routed.server(owner)? {
                Server::Local(server) => (server.scan(self.scan_call()).await?, None),
                Server::Remote(server) => {
                    let room =
                        routed.router.outbox.reserve(SCAN_WINDOW_BYTES as usize + FULL_PAGE_BYTES);
                    if room.is_none() {
                        return self.one_page().await;
                    }
                    let scan = server.scan(self.scan_call());
                    (Box::pin(routed.unless_lost(owner, scan)).await?, room)
                }
            });
        }
        let (pages, window) = self.pages.as_mut().expect("it was just opened");
        let page = async {
            pages.next().await.unwrap_or_else(|| Err(Error::unavailable("the read was cut short")))
        };
        if window.is_some() {
            self.routed.unless_lost(self.stretch.1, page).await
        } else {
            page.await
        }
    }

    async fn one_page(&mut self) -> Result<Page> {
        let mut read = self.read_of_stretch(KEYS_PER_PAGE);
        // When these are read, the rest of the stretch is not.
        match (read.spans.get(KEYS_PER_PAGE - 1), read.reversed) {
            (Some(last), true) => self.stretch.0.start = last.start.clone(),
            (Some(last), false) => self.stretch.0.end = last.end.clone(),
            (None, _) => {}
        }
        let (outbox, bytes) =
            (&self.routed.router.outbox, likely_page_bytes(&self.rows, read.limit));
        let is_remote = self.routed.routes.local != Some(self.stretch.1);
        // A server in this process keeps its own pages within the same outbox.
        let room = (is_remote && bytes > SMALL_PAGE_BYTES).then(|| outbox.reserve(bytes));
        read.wants_small_pages = matches!(room, Some(None));
        if read.wants_small_pages && !self.has_begun && outbox.is_full() {
            return Err(outbox_is_full());
        }
        match self.routed.send(self.stretch.1, Work::Read(read)).await? {
            Outcome::Page(page) => Ok(page),
            _ => Err(wrong_answer()),
        }
    }

    fn enter_stretch(&mut self) {
        let (routes, reversed) = (&self.routed.routes, self.read.reversed);
        let first = self.rows.in_order(reversed).next().expect("the leg is not finished");
        let stretch = routes.first_stretch(first, reversed);
        self.stretch = (routes.bounds(stretch), routes.owner(stretch));
    }

    fn scan_call(&self) -> Call {
        self.routed.call(Work::Read(self.read_of_stretch(usize::MAX)))
    }

    fn read_of_stretch(&self, most_spans: usize) -> Read {
        let parts =
            self.rows.in_order(self.read.reversed).map(|range| range.intersect(&self.stretch.0));
        let spans =
            parts.take_while(|part| !part.is_empty()).take(most_spans).map(Into::into).collect();
        Read { spans, ..self.read.clone() }
    }

    fn advance(&mut self, mut page: Page) -> Page {
        let reversed = self.read.reversed;
        let done = match page.rest.clone() {
            Some(rest) if reversed => RowRange { start: rest, end: None },
            Some(rest) => RowRange { start: Bytes::new(), end: Some(rest) },
            None => {
                self.pages = None;
                self.stretch.0.clone()
            }
        };
        while self.rows.take_within(&done, reversed).is_some() {}
        self.read.limit = self.read.limit.map(|limit| limit.saturating_sub(page.rows_returned));
        (self.has_begun, self.routed.has_retried, self.routed.is_fresh) = (true, false, false);
        self.failure = page.failure.take().map(|failure| failure.into_error());
        page
    }
}
