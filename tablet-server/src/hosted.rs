//! A tablet on this server, and the jobs that rewrite it: run, publish, install.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ostraca_manifest::{Run, ServerEdit, TabletEdit, TabletMeta};
use ostraca_model::{Error, FileId, Result, Role, Table, TableId};
use ostraca_proto::control::Motion;
use ostraca_tablet::policy::{self, MOST_RUNS};
use ostraca_tablet::{FileNumbers, Service, Tablet};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

use crate::activity::Activity;
use crate::session::Session;

/// A job that builds full-size files takes this many permits; a smaller one takes fewer.
pub const JOB_SHARES: usize = 16;

const LONGEST_WAIT_FOR_MERGE: Duration = Duration::from_secs(5);

/// The write rate of a tablet that has all the runs it should. Each further run halves it.
const FIRST_PACE_BYTES_PER_SECOND: u64 = 256 << 20;
const SLOWEST_PACE_BYTES_PER_SECOND: u64 = 1 << 20;
/// Before a split or a move, writers get this part of the rate at which the server flushes, so
/// that each flush is far shorter than the last.
const RESHAPING_PACE_DIVISOR: u64 = 3;
const SLOWEST_RESHAPING_PACE_BYTES_PER_SECOND: u64 = 64 << 20;

pub struct HostedTablet {
    pub tablet: Tablet,
    pub activity: Activity,
    pub obeyed_drops: tokio::sync::Mutex<BTreeSet<u64>>,
    pub table: TableId,
    is_live: AtomicBool,
    is_retired: AtomicBool,
    motion: Mutex<Motion>,
    flushing: tokio::sync::Mutex<()>,
    /// Makes the master's answers be installed in the order in which it gave them.
    pub publishing: tokio::sync::Mutex<()>,
    /// Shared by compactions of different runs, and taken alone by one that was asked for.
    compacting: tokio::sync::RwLock<()>,
    /// A file from the newest input of each running compaction, and each file found damaged.
    /// Only the runs newer than all of these are merged.
    busy_files: Mutex<Vec<FileId>>,
    paced_until: Mutex<Instant>,
    /// Set while the maintenance loop has a job waiting for its turn.
    pub flush_is_queued: AtomicBool,
    pub compaction_is_queued: AtomicBool,
}

impl HostedTablet {
    pub fn new(tablet: Tablet, table: TableId) -> Arc<Self> {
        Arc::new(Self {
            tablet,
            table,
            activity: Activity::default(),
            obeyed_drops: Default::default(),
            is_live: AtomicBool::new(false),
            is_retired: AtomicBool::new(false),
            motion: Mutex::new(Motion::Still),
            flushing: Default::default(),
            publishing: Default::default(),
            compacting: Default::default(),
            busy_files: Mutex::default(),
            paced_until: Mutex::new(Instant::now()),
            flush_is_queued: AtomicBool::new(false),
            compaction_is_queued: AtomicBool::new(false),
        })
    }

    /// Takes on the table's schema and role.
    pub fn follow(&self, table: &Table, schema: Arc<ostraca_model::Schema>) {
        self.tablet.set_schema(schema);
        self.is_live.store(table.is_live(), Relaxed);
        self.tablet.refuse_writes(match &table.role {
            Role::Live => None,
            Role::Deleted { .. } => Some(table.name.not_found()),
            Role::Snapshot(snapshot) => {
                Some(Error::precondition(format!("{} is read-only", snapshot.name)))
            }
        });
    }

    pub fn motion(&self) -> Motion {
        *self.motion.lock()
    }

    pub fn set_motion(&self, motion: Motion) {
        *self.motion.lock() = motion;
    }

    /// Ends its time on this server. Whatever it has not flushed is given up.
    pub fn retire(&self, last_service: Service) {
        self.is_retired.store(true, Relaxed);
        match last_service {
            Service::ReadOnly(why) => self.tablet.stop_writes(why),
            closed => self.tablet.set_service(closed),
        }
        self.tablet.abandon();
    }

    /// Whether a job failed only because the tablet is no longer this server's.
    pub fn has_left(&self, failure: &Error) -> bool {
        self.is_retired() || *failure == gone()
    }

    pub fn is_compacting(&self) -> bool {
        self.compacting.try_write().is_err()
    }

    pub fn is_retired(&self) -> bool {
        self.is_retired.load(Relaxed)
    }

    /// Rewriting a snapshot would copy the data that it shares, and a recovery should not wait.
    pub fn is_worth_compacting(&self) -> bool {
        self.is_live.load(Relaxed) && !self.is_retired() && self.motion() != Motion::Recovering
    }

    /// Slows writers smoothly while compaction is behind, or the tablet is about to be stopped.
    /// Returns when this one may go on, unless that is now.
    pub fn next_turn(&self, bytes: usize, session: &Session) -> Option<Instant> {
        let rate = match self.tablet.crowding().checked_sub(MOST_RUNS) {
            _ if self.motion() != Motion::Still => (session.flush_bytes_per_second.load(Relaxed)
                / RESHAPING_PACE_DIVISOR)
                .max(SLOWEST_RESHAPING_PACE_BYTES_PER_SECOND),
            Some(excess) => {
                (FIRST_PACE_BYTES_PER_SECOND >> excess.min(32)).max(SLOWEST_PACE_BYTES_PER_SECOND)
            }
            None => return None,
        };
        let mut paced_until = self.paced_until.lock();
        let turn = Instant::now().max(*paced_until);
        // Capped, because a writer that gives up waiting does not hand its time back.
        let next = turn + Duration::from_secs_f64(bytes as f64 / rate as f64);
        *paced_until = next.min(Instant::now() + Duration::from_secs(10));
        (turn > Instant::now()).then_some(turn)
    }

    /// Gives compaction a while to make room for one more run. Waiting for good would stop
    /// writes for as long as a large tablet's merge takes.
    pub async fn wait_for_fewer_runs(&self) {
        let give_up = Instant::now() + LONGEST_WAIT_FOR_MERGE;
        while self.is_worth_compacting()
            && self.tablet.crowding() >= MOST_RUNS
            && Instant::now() < give_up
        {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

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
        if busy.is_empty() && policy::wants_major(meta, &self.tablet.schema(), now_micros) {
            return 0..meta.runs.len();
        }
        let free =
            meta.runs.iter().take_while(|run| !run.files().any(|file| busy.contains(&file.id)));
        let crowding = self.tablet.crowding();
        policy::merging(&free.map(Run::bytes).collect::<Vec<_>>(), crowding)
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

fn gone() -> Error {
    Error::not_found("the tablet is no longer served here")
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
