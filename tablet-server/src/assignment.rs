//! Carries out assignments: opens tablets, replays their former owners' logs, and takes over.

use std::collections::BTreeMap;
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use futures::TryStreamExt;
use ostraca_manifest::{Assignment, TableEntry, TabletEdit, TabletMeta};
use ostraca_model::{Error, Incarnation, Result, Slot, Table};
use ostraca_proto::control::Motion;
use ostraca_runtime::Backoff;
use ostraca_tablet::{Service, Tablet};

use crate::hosted::{HostedTablet, finish_all};
use crate::session::{Hosting, Session};
use crate::table::HostedTable;

/// A full batch, and the copy of its records.
const USUAL_SLOT_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Loading {
    /// What to replay of each sealed log.
    logs: BTreeMap<Incarnation, Range<Slot>>,
    assignments: u64,
    /// How many of those there had been when the last try that is over began.
    tried: u64,
}

impl Session {
    /// Safe to repeat, and to get late. Tablets that have a log to replay are served afterwards.
    pub fn host(&self, Assignment { version, tables, existing, logs }: Assignment) {
        self.known_version.fetch_max(version, SeqCst);
        let mut hosting = self.hosting.write();
        if version < hosting.version || self.ended.initialized() {
            return;
        }
        hosting.version = version;
        for (_, gone) in hosting.tables.extract_if(.., |id, _| !existing.contains(id)) {
            let why = format!("table {} was just replaced or deleted", gone.table.name);
            // Reads that have begun may finish.
            let last_service = Service::ReadOnly(Error::unavailable(why));
            gone.tablets.iter().for_each(|hosted| hosted.retire(last_service.clone()));
        }
        for TableEntry { table, tablets } in tables {
            self.update_table(&mut hosting, table, &[], tablets);
        }
        self.loading.change(|loading| {
            (loading.logs, loading.assignments) = (logs, loading.assignments + 1);
        });
    }

    /// Replaces a table's definition, removes `leaving`, and opens `arriving`.
    pub fn update_table(
        &self,
        hosting: &mut Hosting,
        table: Table,
        leaving: &[Arc<HostedTablet>],
        mut arriving: Vec<Arc<TabletMeta>>,
    ) {
        arriving.retain(|meta| hosting.opened.insert(meta.tenure()));
        let (old, schema) = (hosting.tables.get(&table.id), Arc::new(table.schema.clone()));
        // The master's word of a split can arrive before its answer to the split's own commit.
        let is_replaced = |hosted: &Arc<HostedTablet>| {
            let range = hosted.tablet.range();
            let next = arriving.partition_point(|meta| meta.range.ends_by(&range.start));
            arriving.get(next).is_some_and(|meta| !range.ends_by(&meta.range.start))
                || leaving.iter().any(|gone| Arc::ptr_eq(gone, hosted))
        };
        let kept = old.iter().flat_map(|old| &old.tablets).filter(|hosted| !is_replaced(hosted));
        let mut tablets: Vec<_> = kept.cloned().collect();
        // Tablets first: a write must never be checked against a newer schema than theirs.
        if old.is_some_and(|old| old.table != table) {
            tablets.iter().for_each(|hosted| hosted.follow(&table, schema.clone()));
        }
        for meta in arriving {
            let is_inherited = meta.log != self.incarnation;
            let hosted = HostedTablet::new(
                Tablet::open(meta, schema.clone(), self.shared.clone()),
                table.id,
            );
            hosted.follow(&table, schema.clone());
            match is_inherited {
                true => hosted.set_motion(Motion::Recovering),
                false => self.open_for_service(&hosted, hosting),
            }
            tablets.push(hosted);
        }
        tablets.sort_by(|a, b| a.tablet.range().start.cmp(&b.tablet.range().start));
        hosting.tables.insert(
            table.id,
            Arc::new(HostedTable {
                served_name: table.served_name().unwrap_or_default(),
                table,
                tablets,
            }),
        );
    }

    pub async fn loaded(&self) {
        self.loading.wait_until(|loading| loading.tried == loading.assignments).await;
    }

    pub async fn load_forever(self: Arc<Self>) {
        let (mut done, mut backoff) = (0, Backoff::default());
        loop {
            let news = |now: &Loading| {
                (now.assignments > done).then(|| (now.assignments, now.logs.clone()))
            };
            let (assignments, logs) = self.loading.wait_for(news).await;
            let loads = logs.into_iter().map(|(log, slots)| self.take_over(log, slots));
            let outcome = finish_all(loads).await;
            self.loading.change(|loading| loading.tried = assignments);
            match outcome {
                Ok(()) => (done, backoff) = (assignments, Backoff::default()),
                Err(error) => {
                    tracing::error!("some tablets cannot be recovered yet: {error}");
                    backoff.pause().await;
                }
            }
        }
    }

    async fn take_over(self: &Arc<Self>, log: Incarnation, slots: Range<Slot>) -> Result<()> {
        let mut heirs = self.tablets();
        heirs.retain(|hosted| hosted.tablet.meta().log == log);
        if heirs.is_empty() {
            return Ok(());
        }
        let heirs: BTreeMap<_, _> =
            heirs.into_iter().map(|hosted| (hosted.tablet.tenure().0.0, hosted)).collect();
        // Replaying is as heavy as a compaction, and this server has other tablets to serve.
        let (this, replayed) = (self.clone(), heirs.clone());
        let replay = async move { this.replay(log, slots, &replayed).await };
        if let Err(error) = self.shared.runtime.spawn_background(replay).await {
            heirs
                .values()
                .for_each(|hosted| hosted.tablet.set_service(Service::Closed(error.clone())));
            return Err(error);
        }
        finish_all(heirs.values().map(|hosted| self.adopt(hosted))).await
    }

    async fn replay(
        self: &Arc<Self>,
        log: Incarnation,
        slots: Range<Slot>,
        heirs: &BTreeMap<u64, Arc<HostedTablet>>,
    ) -> Result<()> {
        let in_flight = (self.memory.caches.block_bytes / USUAL_SLOT_BYTES).clamp(2, 32);
        let wanted = |stream| heirs.get(&stream).is_some_and(|hosted| !hosted.is_retired());
        let store = self.log_store.as_ref().unwrap_or(&self.store);
        let mut batches = pin!(ostraca_wal::replay(store, log, slots, &wanted, in_flight));
        let mut unflushed_bytes = 0;
        while let Some(batch) = batches.try_next().await? {
            for (stream, record) in batch.records {
                let replayed = heirs[&stream].tablet.replay(&record);
                replayed.map_err(|fault| Error::damaged(format_args!("log/{log}"), fault))?;
                unflushed_bytes += record.len();
            }
            // The log may have been written with a larger memory budget than this server has.
            if !self.shared.memtables.has_room() && unflushed_bytes >= self.memory.file_bytes {
                finish_all(heirs.values().map(|hosted| hosted.flush(self))).await?;
                unflushed_bytes = 0;
            }
        }
        Ok(())
    }

    /// Publishes what was replayed, and only then points the tablet at this server's log.
    /// Otherwise a second failure would lose the first one's writes.
    async fn adopt(self: &Arc<Self>, hosted: &Arc<HostedTablet>) -> Result<()> {
        hosted.flush(self).await?;
        hosted.publish(self, TabletEdit::AdoptLog).await?;
        self.open_for_service(hosted, &self.hosting.read());
        hosted.set_motion(Motion::Still);
        Ok(())
    }
}
