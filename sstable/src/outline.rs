//! Where a file's bytes lie among its rows, from its index alone. Splits are planned on this.

use std::sync::Arc;

use bytes::Bytes;
use ostraca_model::{Key, Result, RowRange};

use crate::File;
use crate::tail::Tail;

const LANDMARKS: usize = 64;

pub struct Outline(Arc<Tail>);

impl File {
    pub async fn outline(&self) -> Result<Outline> {
        self.tail().await.map(Outline)
    }
}

impl Outline {
    /// Evenly spaced rows, each with the bytes since the one before. Together they cover the
    /// blocks that `range` touches, so the last may lie past it.
    pub fn landmarks(&self, range: &RowRange) -> Vec<(Bytes, u64)> {
        let index = &self.0.index;
        let block_of = |row| index.find(Key::row_start(row));
        let last = range.end.as_deref().map_or(usize::MAX, block_of).min(index.blocks() - 1);
        let blocks = block_of(&range.start)..last + 1;
        let stride = blocks.len().div_ceil(LANDMARKS).max(1);
        let landmark = |from: usize| {
            let to = last.min(from + stride - 1);
            (
                Bytes::copy_from_slice(index.last_row(to)),
                index.bytes_of(to).end - index.bytes_of(from).start,
            )
        };
        blocks.step_by(stride).map(landmark).collect()
    }
}
