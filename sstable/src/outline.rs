//! Where a file's bytes lie among its rows, from its index alone. Splits are planned on this.

use std::sync::Arc;

use bytes::Bytes;
use ostraca_model::codec::Malformed;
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
        self.try_landmarks(range).expect("the index was checked when it was loaded")
    }

    fn try_landmarks(&self, range: &RowRange) -> Result<Vec<(Bytes, u64)>, Malformed> {
        let (tail, block_of) = (&self.0, |row| self.0.find(Key::row_start(row)));
        let last = range.end.as_deref().map_or(Ok(usize::MAX), block_of)?.min(tail.blocks() - 1);
        let blocks = block_of(&range.start)?..last + 1;
        let stride = blocks.len().div_ceil(LANDMARKS).max(1);
        let landmark = |first: usize| {
            let (from, to) = (tail.handle(first)?, tail.handle(last.min(first + stride - 1))?);
            Ok((Bytes::copy_from_slice(to.last_key.row), to.bytes.end - from.bytes.start))
        };
        blocks.step_by(stride).map(landmark).collect()
    }
}
