//! One incarnation of a server: its log, its tables, and its dealings with the master.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use ostraca_manifest::{Committed, ServerEdit};
use ostraca_model::{Error, ErrorKind, FileId, Incarnation, Result, Slot, TableId, TableName};
use ostraca_proto::control::{MasterClient, Opaque};
use ostraca_proto::from_status;
use ostraca_runtime::{Backoff, Budget, Runtime};
use ostraca_sstable::Files;
use ostraca_store::Store;
use ostraca_tablet::{RowLocks, Shared};
use ostraca_wal::Log;
use parking_lot::RwLock;
use tokio::sync::{Mutex, Notify, Semaphore, SetOnce};

use crate::hosted::{HostedTablet, JOB_SHARES};
use crate::{HostedTable, MemoryPlan};

const FILES_PER_RESERVATION: u64 = 64;

pub struct Session {
    pub incarnation: Incarnation,
    pub store: Store,
    pub log_store: Option<Store>,
    pub memory: MemoryPlan,
    pub shared: Arc<Shared>,
    pub tables: RwLock<Tables>,
    /// One assignment is carried out at a time.
    pub hosting: Mutex<()>,
    pub needs_maintenance: Notify,
    pub flush_room: Semaphore,
    pub compaction_room: Semaphore,
    master: MasterClient,
    file_numbers: Mutex<Range<u64>>,
    log_floor: Mutex<Slot>,
    refused_by_master: SetOnce<Error>,
}

#[derive(Default)]
pub struct Tables {
    by_id: BTreeMap<TableId, Arc<HostedTable>>,
    by_name: HashMap<String, Arc<HostedTable>>,
}

impl Tables {
    pub fn get(&self, id: TableId) -> Option<Arc<HostedTable>> {
        self.by_id.get(&id).cloned()
    }

    /// Removes and adds in one step, so that a name that changes hands is never missing.
    pub fn replace(&mut self, released: &[TableId], hosted: Vec<Arc<HostedTable>>) {
        for id in released.iter().copied().chain(hosted.iter().map(|hosted| hosted.table.id)) {
            let name = self.by_id.remove(&id).and_then(|old| old.table.served_name());
            name.map(|name| self.by_name.remove(&name));
        }
        for hosted in hosted {
            self.by_name.extend(hosted.table.served_name().map(|name| (name, hosted.clone())));
            self.by_id.insert(hosted.table.id, hosted);
        }
    }
}

impl Session {
    pub fn start(
        incarnation: Incarnation,
        master: MasterClient,
        store: Store,
        log_store: Option<Store>,
        memory: MemoryPlan,
        runtime: Runtime,
    ) -> Arc<Self> {
        let shared = Shared {
            runtime,
            log: Log::start(log_store.as_ref().unwrap_or(&store).clone(), incarnation),
            files: Files::new(store.clone(), memory.caches),
            memtables: Budget::new(memory.memtable_bytes),
            row_locks: RowLocks::default(),
            file_bytes: memory.file_bytes,
        };
        Arc::new(Self {
            incarnation,
            store,
            log_store,
            memory,
            shared: Arc::new(shared),
            tables: RwLock::default(),
            hosting: Mutex::default(),
            needs_maintenance: Notify::new(),
            flush_room: Semaphore::new(2 * JOB_SHARES),
            compaction_room: Semaphore::new(2 * JOB_SHARES),
            master,
            file_numbers: Mutex::default(),
            log_floor: Mutex::default(),
            refused_by_master: SetOnce::new(),
        })
    }

    pub fn table_named(&self, name: &str) -> Result<Arc<HostedTable>> {
        if let Some(table) = self.tables.read().by_name.get(name) {
            return Ok(table.clone());
        }
        let table = name.rsplit_once('@').filter(|(_, snapshot)| !snapshot.contains('/'));
        table.map_or(name, |(table, _)| table).parse::<TableName>()?;
        Err(Error::not_found(format!("table {name:.1200} not found")))
    }

    pub fn tablets(&self) -> Vec<Arc<HostedTablet>> {
        self.tables.read().by_id.values().flat_map(|table| table.tablets.iter().cloned()).collect()
    }

    /// Sends an edit until the master has answered it. Giving up would leave its fate unknown.
    pub async fn commit(&self, edit: ServerEdit) -> Result<Committed> {
        let (edit, mut backoff) = (Opaque::of(&edit), Backoff::default());
        loop {
            match self
                .master
                .clone()
                .commit((self.incarnation, edit.clone()))
                .await
                .map_err(from_status)
            {
                Ok(answer) => return answer.get_ref().open(),
                Err(error) if *error.kind() == ErrorKind::Fenced => {
                    self.refused_by_master.set(error.clone()).ok();
                    return Err(error);
                }
                Err(error) => tracing::warn!("cannot reach the master: {error}"),
            }
            backoff.pause().await;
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
            error = self.refused_by_master.wait() => error.clone(),
        }
    }

    pub async fn drain(self: &Arc<Self>) -> Result<()> {
        // Never released: an assignment would make tablets take writes again.
        std::mem::forget(self.hosting.lock().await);
        let tablets = self.tablets();
        for hosted in &tablets {
            hosted.tablet.refuse_writes(Error::unavailable("the server is shutting down"));
        }
        futures::future::try_join_all(tablets.iter().map(|hosted| hosted.flush(self))).await?;
        self.trim_log().await?;
        self.commit(ServerEdit::Drained).await.map(drop)
    }
}
