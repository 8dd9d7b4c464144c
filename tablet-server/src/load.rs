//! Carries out an assignment: opens tablets, replays their former owners' logs, and takes over.

use std::collections::BTreeMap;
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;

use futures::TryStreamExt;
use futures::future::join_all;
use ostraca_manifest::{Assignment, TableEntry, TabletEdit};
use ostraca_model::{Error, Incarnation, Result, Slot};
use ostraca_tablet::Tablet;

use crate::HostedTable;
use crate::hosted::HostedTablet;
use crate::session::Session;

/// A full batch, and the copy of its records.
const USUAL_SLOT_BYTES: usize = 8 << 20;

/// Even after a failure, so that no flush of this try is still running during the next.
async fn finish_all(jobs: impl Iterator<Item = impl Future<Output = Result<()>>>) -> Result<()> {
    join_all(jobs).await.into_iter().collect()
}

impl Session {
    /// Safe to repeat. Nothing is served until all of it is ready.
    pub async fn host(self: Arc<Self>, assignment: Assignment) -> Result<()> {
        let _one_at_a_time = self.hosting.lock().await;
        let tablets: Vec<_> =
            assignment.tables.iter().map(|entry| self.tablets_of(entry)).collect();
        let inherited: Vec<&Arc<HostedTablet>> = tablets
            .iter()
            .flatten()
            .filter(|hosted| hosted.tablet.meta().log != self.incarnation)
            .collect();
        for (&log, slots) in &assignment.logs {
            self.replay(log, slots.clone(), &inherited).await?;
        }
        finish_all(inherited.into_iter().map(|hosted| self.adopt(hosted, &assignment))).await?;

        let tables = assignment.tables.iter().zip(tablets).map(|(entry, tablets)| {
            // Tablets first: a write must never be checked against a newer schema than theirs.
            let schema = Arc::new(entry.table.schema.clone());
            tablets.iter().for_each(|hosted| hosted.follow(&entry.table, schema.clone()));
            Arc::new(HostedTable { table: entry.table.clone(), tablets, session: self.clone() })
        });
        let tables = tables.collect();
        let mut hosted = self.tables.write();
        for released in assignment.released.iter().filter_map(|&id| hosted.get(id)) {
            released.close();
        }
        hosted.replace(&assignment.released, tables);
        Ok(())
    }

    fn tablets_of(&self, entry: &TableEntry) -> Vec<Arc<HostedTablet>> {
        if let Some(hosted) = self.tables.read().get(entry.table.id) {
            return hosted.tablets.clone();
        }
        let schema = Arc::new(entry.table.schema.clone());
        let open = |meta| Tablet::open(meta, schema.clone(), self.shared.clone());
        entry
            .tablets
            .iter()
            .map(|meta| HostedTablet::new(open(meta.clone()), entry.table.id))
            .collect()
    }

    async fn replay(
        self: &Arc<Self>,
        log: Incarnation,
        slots: Range<Slot>,
        inherited: &[&Arc<HostedTablet>],
    ) -> Result<()> {
        let heirs = inherited.iter().map(|hosted| (hosted.tablet.meta(), *hosted));
        let heirs: BTreeMap<u64, _> = heirs
            .filter(|(meta, _)| meta.log == log)
            .map(|(meta, hosted)| (meta.id.0, hosted))
            .collect();
        if heirs.is_empty() {
            return Ok(());
        }
        // The block cache is still empty, so its share is free for reading ahead.
        let in_flight = (self.memory.caches.block_bytes / USUAL_SLOT_BYTES).clamp(2, 32);
        let wanted = |stream| heirs.contains_key(&stream);
        let store = self.log_store.as_ref().unwrap_or(&self.store);
        let mut batches = pin!(ostraca_wal::replay(store, log, slots, &wanted, in_flight));
        while let Some(batch) = batches.try_next().await? {
            for (stream, record) in batch.records {
                let replayed = heirs[&stream].tablet.replay(&record);
                replayed.map_err(|fault| Error::damaged(format_args!("log/{log}"), fault))?;
            }
            // The log may have been written with a larger memory budget than this server has.
            if !self.shared.memtables.has_room() {
                finish_all(inherited.iter().map(|hosted| hosted.flush(self))).await?;
            }
        }
        Ok(())
    }

    /// Publishes what was replayed, and only then points the tablet at this server's log.
    /// Otherwise a second failure would lose the first one's writes.
    async fn adopt(
        self: &Arc<Self>,
        hosted: &Arc<HostedTablet>,
        assignment: &Assignment,
    ) -> Result<()> {
        let log = hosted.tablet.meta().log;
        if !assignment.logs.contains_key(&log) {
            return Err(Error::unavailable(format!("log {log} has not been sealed")));
        }
        hosted.flush(self).await?;
        hosted.publish(self, TabletEdit::AdoptLog).await
    }
}
