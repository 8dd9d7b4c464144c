//! Writes on their way to the owner of their rows.

use std::sync::Arc;

use bytes::{Buf, BufMut};
use prost::encoding::{DecodeContext, WireType, message, skip_field, uint64};
use prost::{DecodeError, Message};

use crate::data::MutateRowsEntry;

const ENTRIES: u32 = 1;
const SCHEMA_VERSION: u32 = 2;

/// Part or all of a batch. The sender keeps the batch for a retry, and so shares it.
#[derive(Clone, Debug, Default)]
pub struct Mutate {
    batch: Arc<Vec<MutateRowsEntry>>,
    /// `None` is all of it.
    part: Option<Vec<usize>>,
    /// For part of a batch: the schema that all of it was checked against, which must be current.
    pub schema_version: Option<u64>,
}

impl Mutate {
    /// `positions` ascend.
    pub fn new(
        batch: &Arc<Vec<MutateRowsEntry>>,
        positions: &[usize],
        schema_version: Option<u64>,
    ) -> Self {
        let part = (positions.len() < batch.len()).then(|| positions.to_vec());
        Self { batch: batch.clone(), part, schema_version }
    }

    pub fn entries(&self) -> impl ExactSizeIterator<Item = &MutateRowsEntry> {
        let count = self.part.as_ref().map_or(self.batch.len(), Vec::len);
        (0..count).map(|at| &self.batch[self.part.as_ref().map_or(at, |part| part[at])])
    }
}

impl Message for Mutate {
    fn encode_raw(&self, out: &mut impl BufMut) {
        self.entries().for_each(|entry| message::encode(ENTRIES, entry, out));
        self.schema_version.iter().for_each(|version| uint64::encode(SCHEMA_VERSION, version, out));
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        bytes: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        match tag {
            ENTRIES => {
                message::merge_repeated(wire_type, Arc::make_mut(&mut self.batch), bytes, context)
            }
            SCHEMA_VERSION => {
                uint64::merge(wire_type, self.schema_version.insert(0), bytes, context)
            }
            _ => skip_field(wire_type, tag, bytes, context),
        }
    }

    fn encoded_len(&self) -> usize {
        self.entries().map(|entry| message::encoded_len(ENTRIES, entry)).sum::<usize>()
            + self.schema_version.map_or(0, |version| uint64::encoded_len(SCHEMA_VERSION, &version))
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}
