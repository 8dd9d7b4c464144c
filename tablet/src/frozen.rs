//! A tablet's files alone, read with no server and past every cache, as batch jobs do.

use std::sync::Arc;

use ostraca_manifest::{Run, TabletMeta};
use ostraca_model::{Result, RowSink, Schema, SeqNo};
use ostraca_sstable::Files;

use crate::resolver::Resolver;
use crate::view::{Stored, View};
use crate::{FileSink, RunWriter, Scan};

pub struct Frozen(View);

impl Frozen {
    /// The caller sees to it that the files are not collected meanwhile.
    pub fn open(meta: Arc<TabletMeta>, schema: Arc<Schema>, files: &Arc<Files>) -> Self {
        Self(View {
            schema,
            memtables: Vec::new(),
            stored: Stored::open(meta, files),
            is_bulk: true,
        })
    }

    /// Like [`Tablet::read_page`](crate::Tablet::read_page).
    pub async fn read_page(
        &self,
        scan: &mut Scan,
        now_micros: i64,
        sink: &mut impl RowSink,
    ) -> Result<bool> {
        let range = &self.0.stored.meta.range;
        Ok(self.0.read_page(range, SeqNo::MAX, scan, now_micros, sink).await?.has_left)
    }

    /// Writes its runs again as one.
    pub async fn merge_into(&self, output: RunWriter, sink: &mut impl FileSink) -> Result<Run> {
        let View { schema, stored, .. } = &self.0;
        let mut cursors = stored.bulk_cursors(0..stored.meta.runs.len());
        let resolver = Resolver::new(schema, stored.meta.drops.clone(), SeqNo::MAX, None);
        output.write(self.0.merge(&mut cursors), resolver, &stored.meta.range, true, sink).await
    }
}
