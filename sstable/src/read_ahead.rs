//! Fetches many blocks at a time, ahead of a cursor that is reading them in order.
//!
//! Windows start small, so that a short scan pays for little that it does not use. More are
//! kept in flight only when the reader has had to wait, so a local disk never uses that memory
//! and a distant bucket gets as much as hides its latency.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::{BoxFuture, FutureExt, MaybeDone, maybe_done};
use ostraca_model::Result;
use ostraca_runtime::{Charge, uninterrupted};

use crate::Caching;
use crate::block::Block;
use crate::file::File;
use crate::tail::Tail;

const FIRST_WINDOW_BYTES: u64 = 64 << 10;
/// Fits the processor's cache, and is enough for a disk, or a store that answers at once.
const QUICK_WINDOW_BYTES: u64 = 512 << 10;
const LARGEST_WINDOW_BYTES: u64 = 4 << 20;
const MOST_WINDOWS: usize = 16;
/// A file's windows cannot be planned without its index.
const TAILS_AHEAD: usize = 3;

pub struct ReadAhead {
    /// In reading order. The first holds the block that was last asked for.
    windows: VecDeque<Window>,
    window_bytes: u64,
    depth: usize,
}

struct Window {
    file: usize,
    blocks: Range<usize>,
    offset: u64,
    content: MaybeDone<BoxFuture<'static, Result<Bytes>>>,
    _charge: Charge,
}

/// A block, and which way and how far the reader may go on from it.
pub struct Wanted<'a> {
    pub files: &'a [Arc<File>],
    pub file: usize,
    pub tail: &'a Arc<Tail>,
    pub block: usize,
    pub direction: Direction<'a>,
    pub caching: Caching,
}

#[derive(Clone, Copy)]
pub enum Direction<'a> {
    Forward { end: Option<&'a [u8]> },
    Backward,
}

impl Default for ReadAhead {
    fn default() -> Self {
        Self { windows: VecDeque::new(), window_bytes: FIRST_WINDOW_BYTES, depth: 1 }
    }
}

impl ReadAhead {
    pub fn at_full_speed() -> Self {
        Self { windows: VecDeque::new(), window_bytes: LARGEST_WINDOW_BYTES, depth: MOST_WINDOWS }
    }

    /// Whether the reader has had to wait so often that as much as may be is kept in flight.
    pub fn is_at_full_speed(&self) -> bool {
        self.depth == MOST_WINDOWS
    }

    pub fn holds(&self, file: usize, block: usize) -> bool {
        self.windows.iter().any(|window| window.holds(file, block))
    }

    pub async fn block(&mut self, wanted: Wanted<'_>) -> Result<Block> {
        let file = &wanted.files[wanted.file];
        while self.windows.pop_front_if(|first| !first.holds(wanted.file, wanted.block)).is_some() {
        }
        if self.windows.is_empty() {
            self.request(&wanted, false);
        }
        if (&mut self.windows[0].content).now_or_never().is_none() {
            self.depth = MOST_WINDOWS.min(self.depth * 4);
        }
        self.fill(&wanted);

        let window = &mut self.windows[0];
        (&mut window.content).await;
        let MaybeDone::Done(content) = &window.content else { unreachable!("it was awaited") };
        let bytes = wanted.tail.index.bytes_of(wanted.block);
        let within = (bytes.start - window.offset) as usize..(bytes.end - window.offset) as usize;
        file.decode_block(bytes.start, &content.as_ref().map_err(Clone::clone)?.slice(within))
    }

    /// Requests the windows after the last one, while the budget and the range allow.
    fn fill(&mut self, wanted: &Wanted<'_>) {
        let Direction::Forward { end } = wanted.direction else { return };
        let files = wanted.files;
        while self.windows.len() < self.depth && files[0].files.read_ahead.has_room() {
            let last = self.windows.back().expect("the wanted block has a window");
            let (mut file, mut block) = (last.file, last.blocks.end);
            let Some(mut tail) = files[file].cached_tail() else { break };
            if !tail.index.leads_below(block - 1, end) {
                break;
            }
            if block == tail.index.blocks() {
                (file, block) = (file + 1, 0);
                match files.get(file).and_then(|next| next.cached_tail()) {
                    Some(next) => tail = next,
                    None => break,
                }
            }
            if block == 0 && end.is_some_and(|end| *end <= *files[file].info.first_row) {
                break;
            }
            self.request(&Wanted { file, tail: &tail, block, ..*wanted }, true);
        }
    }

    fn request(&mut self, wanted: &Wanted<'_>, ahead: bool) {
        let (blocks, bytes) = self.plan(wanted);
        let file = wanted.files[wanted.file].clone();
        let budget = &file.files.read_ahead;
        let charge = budget.charge((bytes.end - bytes.start) as usize);
        self.window_bytes = match self.depth {
            _ if !budget.has_room() => 2 * FIRST_WINDOW_BYTES,
            depth if depth == 1 || file.files.store.is_local_disk() => {
                QUICK_WINDOW_BYTES.min(self.window_bytes * 4)
            }
            _ => LARGEST_WINDOW_BYTES.min(self.window_bytes * 4),
        };
        if ahead && self.window_bytes == LARGEST_WINDOW_BYTES {
            let coming = wanted.files.iter().skip(wanted.file + 1).take(TAILS_AHEAD);
            for next in coming.filter(|next| next.cached_tail().is_none()) {
                let next = next.clone();
                // Whoever needs the tail will meet any error again.
                drop(uninterrupted(async move { next.tail().await.ok() }));
            }
        }
        let (offset, caching) = (bytes.start, wanted.caching);
        let read = async move { file.read_with(bytes, caching).await };
        let content = maybe_done(if ahead { uninterrupted(read).boxed() } else { read.boxed() });
        self.windows.push_back(Window {
            file: wanted.file,
            blocks,
            offset,
            content,
            _charge: charge,
        });
    }

    fn plan(&self, wanted: &Wanted<'_>) -> (Range<usize>, Range<u64>) {
        let index = &wanted.tail.index;
        let (mut blocks, mut bytes) =
            (wanted.block..wanted.block + 1, index.bytes_of(wanted.block));
        while bytes.end - bytes.start < self.window_bytes {
            match wanted.direction {
                Direction::Forward { end }
                    if blocks.end < index.blocks() && index.leads_below(blocks.end - 1, end) =>
                {
                    (blocks.end, bytes.end) = (blocks.end + 1, index.bytes_of(blocks.end).end);
                }
                Direction::Backward if blocks.start > 0 => {
                    blocks.start -= 1;
                    bytes.start = index.bytes_of(blocks.start).start;
                }
                _ => break,
            }
        }
        (blocks, bytes)
    }
}

impl Window {
    fn holds(&self, file: usize, block: usize) -> bool {
        self.file == file && self.blocks.contains(&block)
    }
}
