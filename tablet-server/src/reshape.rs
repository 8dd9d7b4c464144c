//! Splits, merges and moves. All three are: flush while serving, stop writes, flush what little
//! came since, stop reads, and commit. No file is copied and no log is replayed.
//!
//! The commit is the one point of no return. Before it, a failure leaves the old tablets as they
//! were; and since it is sent until some master answers, a new master finishes the job.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::{OptionFuture, join_all, try_join_all};
use ostraca_manifest::{ServerEdit, TabletMeta};
use ostraca_model::{Error, Result, TableId};
use ostraca_proto::control::{Motion, Reshape, ReshapeOrder};
use ostraca_tablet::Service;
use tokio::time::timeout;

use crate::hosted::{HostedTablet, tenures};
use crate::session::Session;

/// What may be left for the flush that writers have to wait for.
const LAST_FLUSH_BYTES: usize = 2 << 20;

/// After this the tablets take writes again until the flush is over, as when no master is alive.
const FIRST_PAUSE_LIMIT: Duration = Duration::from_secs(1);

impl Session {
    /// Returns false if the tablets are not here, or leave meanwhile, or are busy with another
    /// change.
    pub async fn reshape(self: Arc<Self>, order: ReshapeOrder) -> Result<bool> {
        let Some(old) = self.claim(&order) else { return Ok(false) };
        let outcome = self.carry_out(order.table, &old, order.what).await;
        let Err(error) = outcome else { return Ok(true) };
        self.resume(&old);
        old.iter().for_each(|hosted| hosted.set_motion(Motion::Still));
        if old.iter().any(|hosted| hosted.has_left(&error)) {
            Ok(false)
        } else {
            Err(self.unless_replaced(error))
        }
    }

    fn claim(&self, order: &ReshapeOrder) -> Option<Vec<Arc<HostedTablet>>> {
        let hosting = self.hosting.write();
        let found = hosting.tables.get(&order.table)?.find(&order.tablets);
        let old: Vec<_> = found.into_iter().collect::<Option<_>>()?;
        let (motion, count) = match order.what {
            Reshape::Merge => (Motion::Merging, 2),
            Reshape::MoveTo(_) => (Motion::Moving, 1),
            _ => (Motion::Splitting, 1),
        };
        let meet = |[left, right]: &[Arc<HostedTablet>; 2]| {
            left.tablet.range().end.as_ref() == Some(&right.tablet.range().start)
        };
        let is_free = old.iter().all(|hosted| hosted.motion() == Motion::Still);
        let is_fit =
            old.len() == count && old.array_windows().all(meet) && hosting.closing.is_none();
        (is_free && is_fit).then(|| {
            old.iter().for_each(|hosted| hosted.set_motion(motion));
            old
        })
    }

    fn resume(&self, tablets: &[Arc<HostedTablet>]) {
        let hosting = self.hosting.read();
        tablets.iter().for_each(|hosted| self.open_for_service(hosted, &hosting));
    }

    async fn carry_out(
        self: &Arc<Self>,
        table: TableId,
        old: &[Arc<HostedTablet>],
        what: Reshape,
    ) -> Result<()> {
        let first = &old[0];
        let no_middle = || Error::precondition("no row would divide the tablet");
        let mut key = match &what {
            Reshape::SplitAt(key) => Some(key.clone()),
            Reshape::SplitByLoad => Some(first.activity.middle_row().ok_or_else(no_middle)?),
            _ => None,
        };
        let is_busy = backlog_bytes(old) > 0;
        let _turn = OptionFuture::from(is_busy.then(|| self.reshape_room.acquire())).await;
        self.flush_ahead(old).await?;
        if what == Reshape::SplitBySize {
            key = Some(first.tablet.middle_row().await?.ok_or_else(no_middle)?);
        }
        let range = first.tablet.range();
        if key.as_ref().is_some_and(|key| *key == range.start || !range.contains(key)) {
            return Err(no_middle());
        }
        // A dry run fetches the indexes, so that the pause does not have to.
        successors(old, &what, key.as_ref()).await?;

        let why = Error::unavailable("the tablet is being split, merged or moved");
        self.stop_and_flush(old, &why).await?;
        // No compaction may change the files from here on.
        let _settled = join_all(old.iter().map(|hosted| hosted.publishing.lock())).await;
        let new = successors(old, &what, key.as_ref()).await?;
        old.iter().for_each(|hosted| hosted.retire(Service::Closed(why.clone())));
        let committed = self.commit(ServerEdit::Reshape { table, old: tenures(old), new }).await?;

        let mut hosting = self.hosting.write();
        if let Some(table) = hosting.tables.get(&table).map(|hosted| hosted.table.clone()) {
            self.update_table(&mut hosting, table, old, committed.tablets);
        }
        Ok(())
    }

    async fn flush_ahead(self: &Arc<Self>, tablets: &[Arc<HostedTablet>]) -> Result<()> {
        let mut flushed = None;
        loop {
            let dirty = tablets.iter().filter(|hosted| hosted.tablet.backlog().bytes > 0);
            join_all(dirty.map(|hosted| hosted.wait_for_fewer_runs())).await;
            // On a slow store, as much arrives during a small flush as during a larger one.
            let left = backlog_bytes(tablets);
            if flushed
                .replace(left)
                .is_some_and(|flushed| left <= LAST_FLUSH_BYTES || left > flushed / 2)
            {
                return Ok(());
            }
            try_join_all(tablets.iter().map(|hosted| hosted.flush(self))).await?;
        }
    }

    pub async fn stop_and_flush(
        self: &Arc<Self>,
        tablets: &[Arc<HostedTablet>],
        why: &Error,
    ) -> Result<()> {
        let mut limit = FIRST_PAUSE_LIMIT;
        loop {
            tablets.iter().for_each(|hosted| hosted.tablet.stop_writes(why.clone()));
            let flushes = try_join_all(tablets.iter().map(|hosted| hosted.flush(self)));
            if let Ok(flushed) = timeout(limit, flushes).await {
                flushed?;
                let is_clean =
                    tablets.iter().all(|hosted| hosted.tablet.backlog().since_micros.is_none());
                return is_clean.ok_or_else(|| Error::unavailable("the flush was not published"));
            }
            self.resume(tablets);
            self.flush_ahead(tablets).await?;
            limit *= 2;
        }
    }
}

fn backlog_bytes(tablets: &[Arc<HostedTablet>]) -> usize {
    tablets.iter().map(|hosted| hosted.tablet.backlog().bytes).sum()
}

async fn successors(
    old: &[Arc<HostedTablet>],
    what: &Reshape,
    key: Option<&Bytes>,
) -> Result<Vec<TabletMeta>> {
    let first = &old[0].tablet;
    match (what, key) {
        (_, Some(key)) => first.halves(key, matches!(what, Reshape::SplitAt(_))).await,
        (&Reshape::MoveTo(owner), _) => {
            Ok(vec![TabletMeta { owner, ..TabletMeta::clone(&first.meta()) }])
        }
        _ => Ok(vec![first.meta().merged_with(&old[1].tablet.meta())]),
    }
}
