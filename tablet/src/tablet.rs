//! A tablet's state, and the few steps that change it.
//!
//! Invariant: readers see a write only once it is durable, and then all of it. A write enters
//! the memtable before the log has stored it, but the visible sequence number moves past it
//! only afterwards, and only from one whole record to the next.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use ostraca_manifest::{TabletMeta, Tenure};
use ostraca_model::codec::Malformed;
use ostraca_model::{Commit, Error, Result, RowRange, Schema, SeqNo};
use ostraca_runtime::{Budget, Lease, Runtime};
use ostraca_sstable::Files;
use ostraca_wal::{Log, Position};
use parking_lot::Mutex;

use crate::memtable::Memtable;
use crate::record::{self, RecordBuilder};
use crate::view::{Stored, View};
use crate::{Receipt, RowLocks};

const UNREAD_SECONDS: u64 = 600;

/// What all the tablets of one server have in common.
pub struct Shared {
    pub runtime: Runtime,
    /// While it is held, no other server has taken these tablets.
    pub lease: Arc<Lease>,
    pub log: Log,
    pub files: Arc<Files>,
    pub memtables: Arc<Budget>,
    pub row_locks: RowLocks,
    /// The size at which a flush or compaction starts another file.
    pub file_bytes: usize,
}

impl Shared {
    pub fn check_lease(&self) -> Result<()> {
        if self.lease.is_held() {
            return Ok(());
        }
        let why = self.lease.trouble().map(|trouble| format!(": {trouble}")).unwrap_or_default();
        Err(Error::unavailable(format!("the server has not been able to renew its lease{why}")))
    }
}

/// What a tablet answers, and the error for what it does not.
#[derive(Clone)]
pub enum Service {
    Open,
    ReadOnly(Error),
    Closed(Error),
}

/// The tablet as readers could see it at a moment when this server still owned it.
pub struct DurableView {
    pub(crate) view: Arc<View>,
    pub(crate) visible: SeqNo,
}

pub struct Tablet {
    tenure: Tenure,
    range: RowRange,
    pub(crate) shared: Arc<Shared>,
    /// Held from taking a sequence number until the memtable has the write, so that the log,
    /// the memtables and the numbers all agree on the order. Taken before `state`.
    writer: Mutex<Writer>,
    state: Mutex<State>,
    wasted_steps: AtomicU64,
    last_read_seconds: AtomicU64,
}

struct Writer {
    last_seq: SeqNo,
    /// Why the table takes no writes, if it does not.
    refusal: Option<Error>,
    /// What each memtable that is not empty holds of this server's log, oldest first.
    stretches: VecDeque<Stretch>,
    /// Whether the last stretch is that of the memtable that takes the writes.
    is_dirty: bool,
}

struct Stretch {
    /// `None` if it holds only what was replayed from another log.
    first: Option<Position>,
    since_micros: i64,
    last_seq: SeqNo,
}

struct State {
    service: Service,
    view: Arc<View>,
    visible: SeqNo,
    /// The last sequence number in each commit that was not yet durable when last checked.
    pending: VecDeque<(Commit, SeqNo)>,
}

/// What a tablet holds that is not yet in its files.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backlog {
    pub bytes: usize,
    /// The oldest record that a replay would need.
    pub first: Option<Position>,
    pub since_micros: Option<i64>,
    /// How many dead entries reads have stepped over, which a flush would remove.
    pub wasted_steps: u64,
}

impl Tablet {
    /// It starts out closed.
    pub fn open(meta: Arc<TabletMeta>, schema: Arc<Schema>, shared: Arc<Shared>) -> Self {
        let memtables = vec![Arc::new(Memtable::new(&shared.memtables))];
        let stored = Stored::open(meta.clone(), &shared.files);
        let view = View { schema, memtables, stored, is_bulk: false };
        Self {
            tenure: meta.tenure(),
            range: meta.range.clone(),
            shared,
            writer: Mutex::new(Writer {
                last_seq: meta.flushed,
                refusal: None,
                stretches: VecDeque::new(),
                is_dirty: false,
            }),
            state: Mutex::new(State {
                service: Service::Closed(Error::unavailable("the tablet is being recovered")),
                view: Arc::new(view),
                visible: meta.flushed,
                pending: VecDeque::new(),
            }),
            wasted_steps: AtomicU64::new(0),
            last_read_seconds: AtomicU64::new(0),
        }
    }

    pub fn tenure(&self) -> Tenure {
        self.tenure
    }

    pub fn range(&self) -> &RowRange {
        &self.range
    }

    pub fn meta(&self) -> Arc<TabletMeta> {
        self.state.lock().view.stored.meta.clone()
    }

    /// See [`policy::crowding`](crate::policy::crowding).
    pub fn crowding(&self) -> usize {
        self.state.lock().view.stored.crowding
    }

    pub fn schema(&self) -> Arc<Schema> {
        self.state.lock().view.schema.clone()
    }

    pub fn set_schema(&self, schema: Arc<Schema>) {
        Arc::make_mut(&mut self.state.lock().view).schema = schema;
    }

    /// Applies a record from a former owner's log, unless it is already in the files.
    pub fn replay(&self, record: &Bytes) -> Result<(), Malformed> {
        let mut writer = self.writer.lock();
        if record::first_seq(record)? > writer.last_seq {
            self.apply(&mut writer, record, None)?;
            self.state.lock().visible = writer.last_seq;
        }
        Ok(())
    }

    /// To open it, the manifest must already point at this server's log, or a crash would lose
    /// the writes.
    pub fn set_service(&self, service: Service) {
        let mut writer = self.writer.lock();
        let mut state = self.state.lock();
        if matches!(service, Service::Open) {
            let meta = &state.view.stored.meta;
            assert_eq!(meta.log, meta.owner, "a tablet is written only through the log it names");
            writer.last_seq = writer.last_seq.max(SeqNo::first_of(meta.epoch));
        }
        state.service = service;
    }

    /// Makes it read-only if it is open. A flush that starts afterwards has every write.
    pub fn stop_writes(&self, why: Error) {
        let (_no_writer, mut state) = (self.writer.lock(), self.state.lock());
        if matches!(state.service, Service::Open) {
            state.service = Service::ReadOnly(why);
        }
    }

    /// For a table that is a snapshot, or deleted.
    pub fn refuse_writes(&self, why: Option<Error>) {
        self.writer.lock().refusal = why;
    }

    pub fn check_readable(&self) -> Result<()> {
        self.durable_view().map(drop)
    }

    pub fn check_writable(&self) -> Result<()> {
        match &self.state.lock().service {
            Service::Open => Ok(()),
            Service::ReadOnly(why) | Service::Closed(why) => Err(why.clone()),
        }
    }

    /// For a tablet that will never be flushed. Writers that are waiting for memory keep it
    /// alive, so its memtables cannot stay in the budget until it is dropped.
    pub fn abandon(&self) {
        self.latest_view().memtables.iter().for_each(|memtable| memtable.leave_budget());
    }

    /// Logs a record and adds it to the memtable. An error means that neither happened.
    pub(crate) fn commit(&self, record: RecordBuilder) -> Result<Receipt> {
        let mut writer = self.writer.lock();
        self.check_writable()?;
        // The log would refuse a write by itself, but the answer may rest on what was read.
        self.shared.check_lease()?;
        if let Some(why) = &writer.refusal {
            return Err(why.clone());
        }
        if !record.is_empty() {
            let record = record.finish(writer.last_seq.next());
            let position = self.shared.log.append(self.tenure.0.0, record.clone())?;
            self.apply(&mut writer, &record, Some(position)).expect("the record was just built");
            let mut state = self.state.lock();
            state.pending.pop_back_if(|(commit, _)| *commit == position.commit);
            state.pending.push_back((position.commit, writer.last_seq));
        }
        Ok(self.receipt())
    }

    /// Covers every write so far.
    pub fn receipt(&self) -> Receipt {
        let mut state = self.state.lock();
        state.catch_up(self.shared.log.durable_below());
        Receipt(state.pending.back().map(|(commit, _)| *commit))
    }

    fn apply(
        &self,
        writer: &mut Writer,
        record: &Bytes,
        at: Option<Position>,
    ) -> Result<(), Malformed> {
        let memtable = self.state.lock().view.memtables[0].clone();
        writer.last_seq = memtable.apply(record)?;
        if !std::mem::replace(&mut writer.is_dirty, true) {
            let since_micros = self.shared.runtime.now_micros();
            writer.stretches.push_back(Stretch { first: at, since_micros, last_seq: SeqNo::MIN });
        }
        writer.stretches.back_mut().expect("a dirty tablet has a stretch").last_seq =
            writer.last_seq;
        Ok(())
    }

    pub fn durable_view(&self) -> Result<DurableView> {
        let mut state = self.state.lock();
        if let Service::Closed(why) = &state.service {
            return Err(why.clone());
        }
        state.catch_up(self.shared.log.durable_below());
        let view = DurableView { view: state.view.clone(), visible: state.visible };
        drop(state);
        // Afterwards, because the process may have been frozen at any point before.
        self.shared.check_lease().map(|()| view)
    }

    /// The tablet with its pending writes. Hold a row's lock to see that row whole.
    pub(crate) fn latest_view(&self) -> Arc<View> {
        self.state.lock().view.clone()
    }

    /// Starts a new memtable. Returns the view, and the last write in its other memtables.
    pub(crate) fn freeze(&self) -> Option<(Arc<View>, SeqNo)> {
        let mut writer = self.writer.lock();
        let last_seq = writer.stretches.back()?.last_seq;
        let mut state = self.state.lock();
        if std::mem::take(&mut writer.is_dirty) {
            let fresh = Arc::new(Memtable::new(&self.shared.memtables));
            Arc::make_mut(&mut state.view).memtables.insert(0, fresh);
            self.wasted_steps.store(0, Relaxed);
        }
        Some((state.view.clone(), last_seq))
    }

    /// Switches to the tablet as the master has published it, and lets go of the memtables
    /// that its files now cover. Versions must be installed in order.
    pub fn install(&self, meta: Arc<TabletMeta>) {
        let stored = Stored::open(meta, &self.shared.files);
        let mut writer = self.writer.lock();
        let mut state = self.state.lock();
        // Freeing a memtable takes a while, so the old view outlives the locks.
        let old = state.view.clone();
        let view = Arc::make_mut(&mut state.view);
        while writer
            .stretches
            .pop_front_if(|oldest| oldest.last_seq <= stored.meta.flushed)
            .is_some()
        {
            view.memtables.pop();
        }
        view.stored = stored;
        drop((writer, state));
        drop(old);
    }

    pub fn backlog(&self) -> Backlog {
        let writer = self.writer.lock();
        let oldest = writer.stretches.front();
        Backlog {
            bytes: self.latest_view().memtables.iter().map(|memtable| memtable.size_bytes()).sum(),
            first: writer.stretches.iter().find_map(|stretch| stretch.first),
            since_micros: oldest.map(|stretch| stretch.since_micros),
            wasted_steps: self.wasted_steps.load(Relaxed),
        }
    }

    pub(crate) fn note_read(&self, now_micros: i64) {
        let now = now_micros as u64 / 1_000_000;
        if self.last_read_seconds.load(Relaxed) < now {
            self.last_read_seconds.store(now, Relaxed);
        }
    }

    /// Whether it is only being written to, as in a bulk load.
    pub(crate) fn is_unread(&self) -> bool {
        self.last_read_seconds.load(Relaxed) + UNREAD_SECONDS
            < self.shared.runtime.now_micros() as u64 / 1_000_000
    }

    pub(crate) fn note_wasted_steps(&self, steps: u64) {
        if steps > 0 {
            self.wasted_steps.fetch_add(steps, Relaxed);
        }
    }
}

impl State {
    fn catch_up(&mut self, durable_below: Commit) {
        while let Some((_, seq)) = self.pending.pop_front_if(|(commit, _)| *commit < durable_below)
        {
            self.visible = seq;
        }
    }
}
