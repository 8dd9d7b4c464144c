//! Reads a split from a table's files. The same split always gives the same records.

use std::sync::Arc;

use arrow_array::RecordBatch;
use futures::stream::{self, BoxStream, StreamExt};
use ostraca_manifest::{TableEntry, Tenure};
use ostraca_model::filter::Evaluator;
use ostraca_model::{Result, RowSink, Schema};
use ostraca_tablet::Frozen;

use crate::Jobs;
use crate::records::Records;
use crate::request::Scan;

struct Reading {
    jobs: Arc<Jobs>,
    entry: Arc<TableEntry>,
    schema: Arc<Schema>,
    /// When version rules are applied.
    now_micros: i64,
    scan: ostraca_tablet::Scan,
    tablet: Option<(Tenure, Frozen)>,
    records: Records,
}

impl Scan {
    /// Fails as reading it would.
    pub fn check(&self, schema: &Schema) -> Result<()> {
        self.rows()?;
        self.schema()?;
        Evaluator::new(&self.filter(), schema, 0).map(drop)
    }
}

impl Jobs {
    /// The table's files must stay meanwhile, as a snapshot's do.
    pub fn read(
        self: &Arc<Self>,
        entry: Arc<TableEntry>,
        split: &Scan,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let (table, filter) = (&entry.table, split.filter());
        let reading = Reading {
            jobs: self.clone(),
            schema: Arc::new(table.schema.clone()),
            now_micros: table.read_time(self.runtime.now_micros()),
            scan: ostraca_tablet::Scan::new(split.rows()?, filter, &table.schema, 0)?,
            tablet: None,
            records: Records::new(split)?,
            entry,
        };
        Ok(stream::try_unfold(reading, Reading::next_batch).boxed())
    }
}

impl Reading {
    async fn next_batch(mut self) -> Result<Option<(RecordBatch, Self)>> {
        while let Some(next) = self.scan.next_range().filter(|_| !self.records.is_full()) {
            let meta = self.entry.tablet_of(&next.start);
            self.tablet.take_if(|(open, _)| *open != meta.tenure());
            let open = || {
                (meta.tenure(), Frozen::open(meta.clone(), self.schema.clone(), &self.jobs.files))
            };
            let (_, tablet) = self.tablet.get_or_insert_with(open);
            tablet.read_page(&mut self.scan, self.now_micros, &mut self.records).await?;
        }
        Ok(self.records.take()?.map(|batch| (batch, self)))
    }
}
