//! A tablet on this server: its table's role, its motion, and the locks of its jobs.

mod jobs;
mod pacing;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ostraca_model::{Error, FileId, Role, Table, TableId};
use ostraca_proto::control::{Motion, Tenures};
use ostraca_tablet::{Service, Tablet};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::activity::Activity;

pub use jobs::{JOB_SHARES, finish_all};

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
}

pub fn tenures(tablets: &[Arc<HostedTablet>]) -> Tenures {
    tablets.iter().map(|hosted| hosted.tablet.tenure()).collect()
}

fn gone() -> Error {
    Error::not_found("the tablet is no longer served here")
}
