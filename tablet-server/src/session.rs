//! One incarnation of a server: its log, its tables, and its dealings with the master.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use ostraca_manifest::{Committed, ServerEdit, Tenure};
use ostraca_model::{Error, ErrorKind, FileId, Incarnation, Result, SessionId, Slot, TableId};
use ostraca_proto::control::{CommitRequest, Opaque};
use ostraca_proto::{MasterLink, Outbox, Repeat};
use ostraca_runtime::{Backoff, Latest, Lease, Patience};
use ostraca_sstable::Files;
use ostraca_store::Store;
use ostraca_tablet::{RowLocks, Service, Shared};
use ostraca_wal::Log;
use parking_lot::RwLock;
use tokio::sync::{Mutex, Notify, Semaphore, SetOnce};

use crate::assignment::Loading;
use crate::hosted::{HostedTablet, JOB_SHARES, finish_all};
use crate::table::HostedTable;
use crate::{MemoryPlan, TabletServer};

const FILES_PER_RESERVATION: u64 = 64;
/// More at once would lengthen each one's pause.
const BUSY_RESHAPES: usize = 2;

pub struct Session {
    pub id: SessionId,
    pub incarnation: Incarnation,
    pub store: Store,
    pub log_store: Option<Store>,
    pub memory: MemoryPlan,
    pub outbox: Outbox,
    pub shared: Arc<Shared>,
    pub master: Arc<MasterLink>,
    pub hosting: RwLock<Hosting>,
    pub loading: Latest<Loading>,
    /// The last round of a bulk load that the master has said is over.
    pub ended_rounds: Latest<u64>,
    pub needs_maintenance: Notify,
    pub flush_room: Semaphore,
    pub compaction_room: Semaphore,
    pub reshape_room: Semaphore,
    pub known_version: AtomicU64,
    /// Of the last large flush.
    pub flush_bytes_per_second: AtomicU64,
    pub failed_jobs: AtomicU64,
    pub ended: SetOnce<Error>,
    this: Weak<Self>,
    file_numbers: Mutex<Range<u64>>,
    log_floor: Mutex<Slot>,
}

#[derive(Default)]
pub struct Hosting {
    pub tables: BTreeMap<TableId, Arc<HostedTable>>,
    /// The version of the newest assignment.
    pub version: u64,
    /// Each is opened once, so that a late assignment cannot bring back one that has left.
    pub opened: BTreeSet<Tenure>,
    /// Why no tablet may start taking writes again.
    pub closing: Option<Error>,
}

impl Session {
    pub fn start(
        server: &TabletServer,
        id: SessionId,
        incarnation: Incarnation,
        lease: Arc<Lease>,
    ) -> Arc<Self> {
        let TabletServer { store, log_store, memory, .. } = server;
        let shared = Shared {
            runtime: server.runtime.clone(),
            lease,
            log: Log::start(log_store.as_ref().unwrap_or(store).clone(), incarnation),
            files: Files::new(store.clone(), memory.caches),
            memtables: server.write_budget.clone(),
            row_locks: RowLocks::default(),
            file_bytes: memory.file_bytes,
        };
        Arc::new_cyclic(|this| Self {
            id,
            incarnation,
            store: store.clone(),
            log_store: log_store.clone(),
            memory: *memory,
            outbox: server.outbox.clone(),
            shared: Arc::new(shared),
            master: server.master.clone(),
            hosting: RwLock::default(),
            loading: Latest::default(),
            ended_rounds: Latest::default(),
            needs_maintenance: Notify::new(),
            flush_room: Semaphore::new(2 * JOB_SHARES),
            compaction_room: Semaphore::new(2 * JOB_SHARES),
            reshape_room: Semaphore::new(BUSY_RESHAPES),
            known_version: AtomicU64::new(0),
            flush_bytes_per_second: AtomicU64::new(0),
            failed_jobs: AtomicU64::new(0),
            ended: SetOnce::new(),
            this: this.clone(),
            file_numbers: Mutex::default(),
            log_floor: Mutex::default(),
        })
    }

    pub fn shared_handle(&self) -> Arc<Self> {
        self.this.upgrade().expect("a session lives only in its Arc")
    }

    pub fn table(&self, id: TableId) -> Option<Arc<HostedTable>> {
        self.hosting.read().tables.get(&id).cloned()
    }

    pub fn tablets(&self) -> Vec<Arc<HostedTablet>> {
        self.hosting.read().tables.values().flat_map(|table| &table.tablets).cloned().collect()
    }

    /// Sends an edit until a master has answered it. Giving up would leave its fate unknown.
    pub async fn commit(&self, edit: ServerEdit) -> Result<Committed> {
        let (edit, mut backoff) = (Opaque::of(&edit), Backoff::default());
        let send = |mut master: ostraca_proto::control::MasterClient| {
            let (server, known_version) = (self.incarnation, self.known_version.load(SeqCst));
            let request = CommitRequest { server, known_version, edit: edit.clone() };
            async move { master.commit(request).await }
        };
        loop {
            let answer = tokio::select! {
                biased;
                error = self.ended.wait() => return Err(error.clone()),
                answer = self.master.call(Repeat::Harmless, Patience::FOREVER, send) => answer,
            };
            match answer {
                Ok((version, committed)) => {
                    self.known_version.fetch_max(version, SeqCst);
                    return committed.open();
                }
                Err(error) if *error.kind() == ErrorKind::Fenced => drop(self.ended.set(error)),
                Err(error) => {
                    tracing::warn!("the master did not take an edit: {error}");
                    backoff.pause().await;
                }
            }
        }
    }

    pub async fn next_file(&self) -> Result<FileId> {
        let mut numbers = self.file_numbers.lock().await;
        if numbers.is_empty() {
            let below = numbers.end + FILES_PER_RESERVATION;
            self.commit(ServerEdit::ReserveFiles { below }).await?;
            numbers.end = below;
        }
        numbers.start += 1;
        Ok(FileId { writer: self.incarnation, number: numbers.start - 1 })
    }

    /// Gives up the log below the oldest record that any tablet has not flushed.
    pub async fn trim_log(&self) -> Result<()> {
        let mut committed = self.log_floor.lock().await;
        // In this order: a record in a finished slot is in its tablet's backlog by now.
        let finished_below = self.shared.log.finished_below();
        let needed = self.tablets().into_iter().filter_map(|hosted| hosted.tablet.backlog().first);
        let floor = needed.map(|position| position.slot).fold(finished_below, Slot::min);
        if floor > *committed {
            self.commit(ServerEdit::TrimLog { floor }).await?;
            *committed = floor;
        }
        Ok(())
    }

    pub async fn fenced(&self) -> Error {
        tokio::select! {
            biased;
            error = self.shared.log.fenced() => error,
            error = self.ended.wait() => error.clone(),
        }
    }

    /// Lets a tablet take reads and writes, unless it, or the server, is on its way out.
    pub fn open_for_service(&self, hosted: &HostedTablet, hosting: &Hosting) {
        if !hosted.is_retired() {
            hosted
                .tablet
                .set_service(hosting.closing.clone().map_or(Service::Open, Service::ReadOnly));
        }
    }

    pub async fn drain(self: &Arc<Self>) -> Result<()> {
        let why = Error::unavailable("the server is shutting down");
        self.hosting.write().closing = Some(why.clone());
        let tablets = self.tablets();
        tablets.iter().for_each(|hosted| hosted.tablet.stop_writes(why.clone()));
        finish_all(tablets.iter().map(|hosted| hosted.flush(self))).await?;
        self.trim_log().await?;
        self.commit(ServerEdit::Drained).await.map(drop)
    }

    pub fn end(&self) {
        let why = Error::unavailable("the server has left the cluster");
        self.ended.set(Error::fenced(why.to_string())).ok();
        let mut hosting = self.hosting.write();
        for hosted in std::mem::take(&mut hosting.tables).values().flat_map(|table| &table.tablets)
        {
            hosted.retire(Service::Closed(why.clone()));
        }
        hosting.closing = Some(why);
    }
}
