//! What the clients do, and what they check as they go.
//!
//! The table has a few *watched* rows, whose every call goes into the history, among many
//! *filler* rows. Even fillers are rewritten and must always be there. Odd ones are deleted one
//! by one, and must never come back.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use futures::future::join_all;
use ostraca_client::mutations::{self, set};
use ostraca_client::{
    Aggregator, Client, Error, ErrorKind, FamilySettings, Filter, Query, Result, Row, Table,
    VersionRule,
};
use ostraca_proto::from_status;
use ostraca_proto::v1::{
    CollectGarbageRequest, DeleteSnapshotRequest, LocalityGroup, SetLocalityGroupRequest,
};
use tokio::time::{sleep, timeout};

use super::Trial;
use super::history::{History, NEVER, RowState, Step};
use crate::network::Host;
use crate::{key, noise};

const ROWS: usize = 160;
const WATCHED_EVERY: usize = 20;
const FILLER_BYTES: usize = 200;
const CALLERS: usize = 4;
/// Calls with an unknown outcome stay open for ever, and each doubles the checker's work.
const MOST_DOUBTS_PER_ROW: usize = 7;

pub struct Workload {
    trial: Trial,
    /// The Rust client, then each node's gateway.
    clients: Vec<Client>,
    hosts: Vec<Host>,
    history: History,
    last_number: Cell<i64>,
    doubts: RefCell<BTreeMap<usize, usize>>,
    /// For each filler that has been sent a delete, when that was acknowledged.
    deleted: RefCell<BTreeMap<usize, i64>>,
}

fn is_watched(row: usize) -> bool {
    row % WATCHED_EVERY == WATCHED_EVERY / 2
}

fn filler(row: usize) -> mutations::MutateRowsEntry {
    mutations::entry(key(row), vec![set("a", "filler", 1000, noise(row, FILLER_BYTES))])
}

fn number(value: i64) -> Bytes {
    Bytes::copy_from_slice(&value.to_be_bytes())
}

pub async fn collect_garbage(client: &Client) -> Result<()> {
    client.admin().collect_garbage(CollectGarbageRequest {}).await.map(drop).map_err(from_status)
}

impl Workload {
    pub fn new(trial: Trial, clients: Vec<Client>, hosts: Vec<Host>) -> Self {
        let (history, last_number, doubts, deleted) = Default::default();
        Self { trial, clients, hosts, history, last_number, doubts, deleted }
    }

    fn table(&self) -> Table {
        self.trial.pick(&self.clients).table("t")
    }

    fn fresh_number(&self) -> i64 {
        self.last_number.update(|last| last + 1);
        self.last_number.get()
    }

    fn any_row(&self) -> usize {
        self.trial.within(0..ROWS as u64) as usize
    }

    pub async fn set_up(&self) -> Result<()> {
        let newest = FamilySettings { rule: Some(VersionRule::MaxVersions(1)), aggregator: None };
        let sum = FamilySettings { rule: None, aggregator: Some(Aggregator::Sum) };
        let families = [("a", newest.clone()), ("b", newest), ("sum", sum)];
        let splits = (0..self.trial.within(0..5)).map(|_| key(self.any_row())).collect();
        let table = self.clients[0].create_table("t", &families, splits).await?;
        self.set_group("default", "a").await?;
        table.mutate_rows((0..ROWS).filter(|row| !is_watched(*row)).map(filler).collect()).await
    }

    /// Works until `is_over`. Calls may fail meanwhile, but only in ways that a fault explains.
    pub async fn run_until(&self, is_over: &Cell<bool>) {
        tokio::join!(
            biased;
            join_all((0..CALLERS).map(|_| self.repeat(is_over, 150, async || self.call().await))),
            self.repeat(is_over, 300, async || self.churn().await),
            self.repeat(is_over, 1500, async || self.scan(&self.table(), None).await),
            self.repeat(is_over, 700, async || self.administer().await),
            self.repeat(is_over, 2500, async || self.administer().await),
        );
    }

    async fn repeat(
        &self,
        is_over: &Cell<bool>,
        pause_millis: u64,
        work: impl AsyncFn() -> Result<()>,
    ) {
        while !is_over.get() {
            // A client that gives up is a fault too.
            match timeout(Duration::from_secs(8), work()).await {
                Ok(Err(error)) if !error.is_transient() => {
                    self.trial.fail(format!("a call failed with {error:?}"))
                }
                Ok(Ok(())) => self.trial.count("calls answered"),
                _ => self.trial.count("calls failed or given up"),
            }
            sleep(Duration::from_millis(self.trial.within(0..pause_millis))).await;
        }
    }

    /// With the faults over, every row can be written and read.
    pub async fn finish(&self) -> Result<()> {
        let table = self.clients[0].table("t");
        for row in (0..ROWS).filter(|row| is_watched(*row)) {
            self.stamp(&table, row).await?;
        }
        self.scan(&table, None).await?;
        table.compact(true).await?;
        self.scan(&table, None).await
    }

    pub fn check_history(&self) {
        if let Err(why) =
            (0..ROWS).filter(|row| is_watched(*row)).try_for_each(|row| self.history.check(row))
        {
            self.trial.fail(why);
        }
    }

    async fn call(&self) -> Result<()> {
        let (table, row) =
            (self.table(), self.any_row() / WATCHED_EVERY * WATCHED_EVERY + WATCHED_EVERY / 2);
        let may_write =
            self.doubts.borrow().get(&row).is_none_or(|doubts| *doubts < MOST_DOUBTS_PER_ROW);
        match self.trial.within(0..8) {
            0 | 1 if may_write => self.stamp(&table, row).await,
            2 if may_write => {
                let call = table.increment(key(row), "b", "counter", 1);
                self.write(row, true, call, |answer| Step::Increment { answer }).await
            }
            3 if may_write => {
                let add = vec![mutations::add("sum", "", 0, 1)];
                let entry = mutations::entry_once(key(row), number(self.fresh_number()), add);
                let call = async {
                    table.mutate_rows(vec![entry.clone()]).await?;
                    self.table().mutate_rows(vec![entry]).await
                };
                self.write(row, false, call, |_| Step::Add).await
            }
            4 if may_write => self.swap(&table, row).await,
            _ => self.read(&table, row).await.map(drop),
        }
    }

    async fn stamp(&self, table: &Table, row: usize) -> Result<()> {
        let stamp = self.fresh_number();
        let cells = ["a", "b"].map(|family| set(family, "stamp", stamp * 1000, number(stamp)));
        self.write(row, false, table.mutate(key(row), cells.into()), |_| Step::Stamp(stamp)).await
    }

    async fn swap(&self, table: &Table, row: usize) -> Result<()> {
        let from = self.read(table, row).await?.token;
        let to = (!self.trial.one_in(3)).then(|| self.fresh_number());
        let change = vec![to.map_or(mutations::delete_column("a", "token", None), |to| {
            set("a", "token", 0, number(to))
        })];
        let column = Filter::new().column("a", "token");
        let call = async {
            match from {
                Some(from) => {
                    table
                        .check_and_mutate(key(row), column.value(number(from)), change, vec![])
                        .await
                }
                None => table
                    .check_and_mutate(key(row), column, vec![], change)
                    .await
                    .map(|exists| !exists),
            }
        };
        self.write(row, true, call, |answer| Step::Swap { from, to, answer }).await
    }

    /// For a write that is `at_most_once`, being unavailable promises that it was not applied.
    async fn write<T>(
        &self,
        row: usize,
        at_most_once: bool,
        call: impl Future<Output = Result<T>>,
        step: impl Fn(Option<T>) -> Step,
    ) -> Result<()> {
        let started = self.history.now();
        let outcome = timeout(Duration::from_secs(7), call)
            .await
            .unwrap_or_else(|_| Err(Error::unknown("given up")));
        match outcome {
            Ok(answer) => self.history.record(row, started, self.history.now(), step(Some(answer))),
            Err(error) if at_most_once && *error.kind() == ErrorKind::Unavailable => {
                return Err(error);
            }
            Err(error) => {
                self.trial.count("writes left in doubt");
                *self.doubts.borrow_mut().entry(row).or_default() += 1;
                self.history.record(row, started, NEVER, step(None));
                return Err(error);
            }
        }
        Ok(())
    }

    async fn read(&self, table: &Table, row: usize) -> Result<RowState> {
        let started = self.history.now();
        let found = timeout(Duration::from_millis(900), table.get(key(row))).await;
        let state =
            self.state_of(found.unwrap_or_else(|_| Err(Error::unavailable("given up")))?.as_ref());
        self.trial.trace(state);
        self.history.record(row, started, self.history.now(), Step::Read(state));
        Ok(state)
    }

    fn state_of(&self, row: Option<&Row>) -> RowState {
        let cell = |family: &str, qualifier: &str| {
            let cell = row?
                .cells
                .iter()
                .find(|cell| cell.family == family && cell.qualifier == qualifier)?;
            Some(i64::from_be_bytes(cell.value[..].try_into().expect("it is a number")))
        };
        if cell("a", "stamp") != cell("b", "stamp") {
            self.trial.fail(format!("a torn row: {row:?}"));
        }
        let [stamp, counter, sum] = [cell("a", "stamp"), cell("b", "counter"), cell("sum", "")]
            .map(Option::unwrap_or_default);
        RowState { stamp, counter, sum, token: cell("a", "token") }
    }

    async fn churn(&self) -> Result<()> {
        let (table, row) = (self.table(), self.any_row() | 1);
        if self.trial.one_in(2) {
            let rows = (0..12).map(|_| self.any_row() & !1).filter(|row| !is_watched(*row));
            return table.mutate_rows(rows.map(filler).collect()).await;
        }
        self.deleted.borrow_mut().entry(row).or_insert(NEVER);
        match self.trial.one_in(3) {
            true => table.drop_rows(Some(key(row))).await?,
            false => table.mutate(key(row), vec![mutations::delete_row()]).await?,
        }
        self.deleted.borrow_mut().entry(row).and_modify(|at| *at = self.history.now().min(*at));
        Ok(())
    }

    /// A snapshot's rows are as they were while it was `taken`.
    async fn scan(&self, table: &Table, taken: Option<(i64, i64)>) -> Result<()> {
        let (started, reversed) = (self.history.now(), self.trial.one_in(3));
        let (mut stream, mut rows) = (table.scan(Query::default().reversed(reversed)), Vec::new());
        while let Some(row) = stream.try_next().await? {
            rows.push(row);
            if self.trial.one_in(40) {
                sleep(Duration::from_millis(self.trial.within(0..200))).await;
            }
        }
        if !rows.is_sorted_by(|a, b| if reversed { a.key > b.key } else { a.key < b.key }) {
            self.trial.fail("a scan repeated a row, or went out of order");
        }
        let (started, ended) = taken.unwrap_or((started, self.history.now()));
        for row in 0..ROWS {
            let (found, deleted) = (
                rows.iter().find(|found| found.key == key(row)),
                self.deleted.borrow().get(&row).copied(),
            );
            match found {
                _ if is_watched(row) => {
                    self.history.record(row, started, ended, Step::Read(self.state_of(found)))
                }
                None if deleted.is_none() => self.trial.fail(format!("a scan missed row {row}")),
                Some(_) if deleted.is_some_and(|at| at < started) => {
                    self.trial.fail(format!("deleted row {row} is back"))
                }
                Some(found)
                    if found.cells.len() != 1
                        || found.cells[0].value != noise(row, FILLER_BYTES) =>
                {
                    self.trial.fail(format!("row {row} is wrong"));
                }
                _ => {}
            }
        }
        self.trial.count("scans checked");
        Ok(())
    }

    async fn administer(&self) -> Result<()> {
        let (client, row) = (self.trial.pick(&self.clients), key(self.any_row()));
        let table = client.table("t");
        let outcome = match self.trial.within(0..16) {
            0..3 => table.split_at(row).await,
            3..6 => {
                let tablets = client.status(true).await?.tablets;
                match self.trial.pick(&tablets).start_key {
                    start if start.is_empty() => Ok(()),
                    start => table.merge_at(start).await,
                }
            }
            6..9 => table.move_tablet(row, self.trial.pick(&self.hosts)).await,
            9 => table.flush().await,
            10 => table.compact(self.trial.one_in(2)).await,
            11..14 => collect_garbage(&client).await,
            14 => {
                self.set_group(
                    self.trial.pick(&["default", "other"]),
                    self.trial.pick(&["a", "b", "sum"]),
                )
                .await
            }
            _ => return self.use_snapshot(&client).await,
        };
        // The boundary or the server may have gone, or be going.
        let is_about_layout = |error: &Error| {
            ["no tablet of", "no tablet server is at", "is draining"]
                .iter()
                .any(|text| error.to_string().contains(text))
        };
        outcome.or_else(|error| if is_about_layout(&error) { Ok(()) } else { Err(error) })
    }

    async fn set_group(&self, name: &str, family: &str) -> Result<()> {
        let (client, block_bytes) =
            (self.trial.pick(&self.clients), Some(self.trial.pick(&[256, 1024])));
        let group = Some(LocalityGroup {
            name: name.into(),
            families: vec![family.into()],
            block_bytes,
            ..Default::default()
        });
        let request = SetLocalityGroupRequest { table: client.table("t").name(), group };
        client.admin().set_locality_group(request).await.map(drop).map_err(from_status)
    }

    async fn use_snapshot(&self, client: &Client) -> Result<()> {
        let (id, started) = (format!("s{}", self.fresh_number()), self.history.now());
        let snapshot = client.table("t").snapshot(&id).await?;
        let taken = (started, self.history.now());
        sleep(Duration::from_millis(self.trial.within(0..1500))).await;
        self.scan(&snapshot, Some(taken)).await?;
        self.trial.count("snapshots checked");
        let request = DeleteSnapshotRequest { instance: client.instance().to_owned(), id };
        client.admin().delete_snapshot(request).await.map(drop).map_err(from_status)
    }
}
