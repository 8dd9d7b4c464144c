//! Flushes and compactions: each takes room, writes a run, publishes it and installs the answer.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::future::join_all;
use ostraca_manifest::{Run, ServerEdit, TabletEdit, TabletMeta};
use ostraca_model::{Error, ErrorKind, FileId, Result};
use ostraca_proto::control::Motion;
use ostraca_tablet::FileNumbers;
use ostraca_tablet::policy::{self, MOST_RUNS};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

use super::{HostedTablet, gone};
use crate::session::Session;

/// A job that builds full-size files takes this many permits; a smaller one takes fewer.
pub const JOB_SHARES: usize = 16;

impl HostedTablet {
    /// Resolves when everything written before the call is in published files.
    pub fn flush(
        self: &Arc<Self>,
        session: &Arc<Session>,
    ) -> impl Future<Output = Result<()>> + use<> {
        let (this, session) = (self.clone(), session.clone());
        session.shared.runtime.clone().spawn_background(async move {
            let _one_at_a_time = this.flushing.lock().await;
            // The short flush that a stopped tablet is waiting for does not queue behind others.
            let bytes = this.tablet.backlog().bytes;
            let is_urgent =
                this.motion() != Motion::Still && bytes <= session.memory.file_bytes / 4;
            let room = (!is_urgent).then(|| take_room(&session, &session.flush_room, bytes));
            let room = futures::future::OptionFuture::from(room).await;
            let mut numbers = TakenNumbers::new(&session, &this);
            let started = Instant::now();
            let written = this.tablet.flush(&mut numbers).await;
            if bytes >= session.memory.file_bytes && matches!(written, Ok(Some(_))) {
                let rate = bytes as f64 / started.elapsed().as_secs_f64();
                session.flush_bytes_per_second.store(rate as u64, Relaxed);
            }
            drop(room);
            this.conclude(written, numbers).await
        })
    }

    /// The runs that the policies want compacted, among those newer than any that are busy.
    pub fn plan(&self, meta: &TabletMeta, now_micros: i64) -> Range<usize> {
        let busy = self.busy_files.lock();
        let is_free = |run: &&Run| !run.files().any(|file| busy.contains(&file.id));
        let free: Vec<_> = meta.runs.iter().take_while(is_free).map(Run::bytes).collect();
        if free.len() == meta.runs.len()
            && policy::wants_major(meta, &self.tablet.schema(), now_micros)
        {
            return 0..meta.runs.len();
        }
        let crowding = self.tablet.crowding();
        policy::merging(&free, crowding)
            .filter(|runs| {
                crowding >= MOST_RUNS - 1 || !policy::lie_side_by_side(&meta.runs[runs.clone()])
            })
            .unwrap_or_default()
    }

    /// Runs what [`Self::plan`] wants once there is room, beside any other compaction.
    pub async fn compact_as_planned(&self, session: &Session) -> Result<()> {
        let _shared = self.compacting.read().await;
        let mut claim = None;
        let choose = |meta: &TabletMeta| {
            let runs = self.plan(meta, session.shared.runtime.now_micros());
            claim = meta.runs[runs.clone()].iter().flat_map(Run::files).next().map(|file| file.id);
            self.busy_files.lock().extend(claim);
            self.compaction_is_queued.store(false, Relaxed);
            runs
        };
        let result = self.compact(session, choose).await;
        let mut busy = self.busy_files.lock();
        busy.retain(|file| Some(*file) != claim);
        if let Err(error) = &result {
            busy.extend(
                self.tablet.meta().files().map(|file| file.id).filter(|id| error.is_about(id)),
            );
        }
        result
    }

    /// Flushes, then compacts until nothing is left to do: the tablet whole, if `major`.
    pub async fn compact_now(self: Arc<Self>, session: Arc<Session>, major: bool) -> Result<()> {
        self.flush(&session).await?;
        let _alone = self.compacting.write().await;
        // A damaged file may have been repaired.
        self.busy_files.lock().clear();
        if major {
            // The master turns down a result whose inputs, or schema, changed in the meantime.
            let before: Vec<FileId> = self.tablet.meta().files().map(|file| file.id).collect();
            while self.tablet.meta().files().any(|file| before.contains(&file.id)) {
                self.compact(&session, |meta| 0..meta.runs.len()).await?;
            }
        }
        let plan = |meta: &TabletMeta| self.plan(meta, session.shared.runtime.now_micros());
        for _ in 0..self.tablet.meta().runs.len() {
            if !plan(&self.tablet.meta()).is_empty() {
                self.compact(&session, plan).await?;
            }
        }
        Ok(())
    }

    async fn compact(
        &self,
        session: &Session,
        choose: impl FnOnce(&TabletMeta) -> Range<usize>,
    ) -> Result<()> {
        let bytes = self.tablet.meta().bytes();
        let room = take_room(session, &session.compaction_room, bytes as usize).await;
        let mut numbers = TakenNumbers::new(session, self);
        let written = self.tablet.compact(choose, &mut numbers).await;
        drop(room);
        self.conclude(written, numbers).await
    }

    async fn conclude(
        &self,
        written: Result<Option<TabletEdit>>,
        numbers: TakenNumbers<'_>,
    ) -> Result<()> {
        let TakenNumbers { session, taken, .. } = numbers;
        match written {
            Ok(Some(edit)) => self.publish(session, edit).await,
            Ok(None) => Ok(()),
            Err(error) if taken.is_empty() => Err(error),
            Err(error) => session.commit(ServerEdit::AbandonFiles(taken)).await.and(Err(error)),
        }
    }

    pub async fn publish(&self, session: &Session, edit: TabletEdit) -> Result<()> {
        // Open from now on, so that they count as in use between the commit and the install.
        let new_files = edit.new_run().into_iter().flat_map(Run::files);
        let _in_use: Vec<_> = new_files.map(|file| session.shared.files.open(file)).collect();
        let _in_order = self.publishing.lock().await;
        let edit = ServerEdit::Tablet { table: self.table, tablet: self.tablet.tenure(), edit };
        self.tablet.install(session.commit(edit).await?.tablets.pop().ok_or_else(gone)?);
        session.needs_maintenance.notify_one();
        Ok(())
    }
}

/// Waits for every job, even after a failure, so that none is still running during the next try.
pub async fn finish_all(
    jobs: impl Iterator<Item = impl Future<Output = Result<()>>>,
) -> Result<()> {
    // A table that has been dropped meanwhile is no reason to hold up the others.
    let is_real = |error: &Error| *error.kind() != ErrorKind::NotFound;
    join_all(jobs).await.into_iter().filter_map(Result::err).find(is_real).map_or(Ok(()), Err)
}

async fn take_room<'a>(
    session: &Session,
    room: &'a Semaphore,
    input_bytes: usize,
) -> SemaphorePermit<'a> {
    let shares =
        (input_bytes * JOB_SHARES).div_ceil(session.memory.file_bytes).clamp(1, JOB_SHARES);
    room.acquire_many(shares as u32).await.expect("the semaphore is never closed")
}

/// Remembers what a job was given, so that its files can be deleted if it fails.
struct TakenNumbers<'a> {
    session: &'a Session,
    hosted: &'a HostedTablet,
    taken: Vec<u64>,
}

impl<'a> TakenNumbers<'a> {
    fn new(session: &'a Session, hosted: &'a HostedTablet) -> Self {
        Self { session, hosted, taken: Vec::new() }
    }
}

impl FileNumbers for TakenNumbers<'_> {
    async fn next(&mut self) -> Result<FileId> {
        if self.hosted.is_retired() {
            return Err(gone());
        }
        self.session.next_file().await.inspect(|file| self.taken.push(file.number))
    }
}
