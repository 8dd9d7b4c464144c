//! Copies a table between any two endpoints of the Bigtable API.
//!
//! Every write is safe to repeat, and a file records how far each key range has durably come. So a
//! copy that is stopped at any point carries on from there.

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use ostraca_batch::request::Binary;
use ostraca_client::mutations::{self, MutateRowsEntry, TimestampRange};
use ostraca_client::{Cell, Client, Query, Row, RowRange};
use ostraca_model::{Error, ErrorKind, limits};
use ostraca_proto::admin::create_table_request::Split;
use ostraca_proto::admin::table::View;
use ostraca_proto::admin::{self, CreateTableRequest, GetTableRequest};
use ostraca_proto::data::SampleRowKeysRequest;
use ostraca_proto::{answered, from_status, routed};
use ostraca_runtime::Patience;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// How long it goes on trying without progress.
const OUTAGE: Duration = Duration::from_mins(1);
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
const REQUEST_BYTES: usize = 4 << 20;
/// Cloud Bigtable takes no more.
const INITIAL_SPLITS: usize = 100;

pub struct Side {
    /// Tells this copy's progress from another's.
    pub endpoint: String,
    /// A table's id. The source may be `TABLE@SNAPSHOT`.
    pub table: String,
    /// Returns clients for data and for administration. It is called again after a failure, as a
    /// token may have expired.
    pub connect: Box<dyn Fn() -> Result<(Client, Client)>>,
}

pub struct Copy {
    pub from: Side,
    pub to: Side,
    /// Where progress is kept. It is removed at the end.
    pub state_file: PathBuf,
    pub jobs: usize,
    pub progress: ProgressBar,
}

#[derive(Serialize, Deserialize)]
struct State {
    /// Each side's endpoint and table.
    sides: [String; 2],
    rows: u64,
    /// What is left of each stretch of keys.
    left: Vec<Option<(Binary, Option<Binary>)>>,
}

struct Running<'a> {
    /// Clients that have not failed, for the next stretch.
    idle: RefCell<Vec<(Client, Client)>>,
    copy: &'a Copy,
    schema: admin::Table,
    state: RefCell<State>,
    saved: std::cell::Cell<Instant>,
}

impl Copy {
    /// Returns how many rows it has copied, earlier runs included.
    pub async fn run(&self) -> Result<u64> {
        let ((from, from_admin), (_, to_admin)) = ((self.from.connect)()?, (self.to.connect)()?);
        let schema = get_table(&from_admin, &self.from.table).await.context("the source")?;
        let sides = [(&self.from, &from), (&self.to, &to_admin)].map(|(side, client)| {
            format!("{} {}", side.endpoint, client.table(&side.table).name())
        });
        let saved = std::fs::exists(&self.state_file)?.then(|| self.resume(&sides)).transpose()?;
        let (state, is_new) = match (get_table(&to_admin, &self.to.table).await, saved) {
            // What an earlier run wrote went with its table.
            (Err(error), _) if *error.kind() == ErrorKind::NotFound => {
                (self.begin(sides, &from).await?, true)
            }
            (Err(error), _) => return Err(error).context("the destination"),
            (Ok(_), Some(saved)) => (saved, false),
            (Ok(found), None) => {
                anyhow::bail!("{} already exists; a copy makes a new table", found.name)
            }
        };
        let splits = state.left.iter().flatten().map(|(start, _)| start.0.clone()).collect();
        let count = state.left.len();
        self.progress.set_position(state.rows);
        let running = Running {
            idle: RefCell::default(),
            copy: self,
            schema,
            state: state.into(),
            saved: Instant::now().into(),
        };
        // First, so that a table which this copy has made is never taken for someone else's.
        running.save()?;
        if is_new
            && let Err(error) =
                create_table(&to_admin, &self.to.table, &running.schema, splits).await
        {
            if *error.kind() != ErrorKind::Unknown {
                std::fs::remove_file(&self.state_file)?;
            }
            return Err(error).context("the destination");
        }
        let stretches = stream::iter(0..count).map(|at| running.copy_stretch(at));
        let outcome = stretches.buffer_unordered(self.jobs).try_collect::<()>().await;
        running.save()?;
        outcome.context("the copy has stopped; the same command carries it on")?;
        std::fs::remove_file(&self.state_file)?;
        Ok(running.state.into_inner().rows)
    }

    fn resume(&self, sides: &[String; 2]) -> Result<State> {
        let path = self.state_file.display();
        let state: State = serde_json::from_slice(&std::fs::read(&self.state_file)?)
            .with_context(|| format!("{path} is not the state of a copy"))?;
        ensure!(
            state.sides == *sides,
            "{path} belongs to the copy from {} to {}; give another --state",
            state.sides[0],
            state.sides[1]
        );
        Ok(state)
    }

    async fn begin(&self, sides: [String; 2], from: &Client) -> Result<State> {
        let table_name = from.table(&self.from.table).name();
        let request = routed(
            "table_name",
            &table_name.clone(),
            SampleRowKeysRequest { table_name, ..Default::default() },
        );
        let samples = answered(from.data().sample_row_keys(request).await)?;
        let starts: Vec<Bytes> =
            samples.map_ok(|sample| sample.row_key).map_err(from_status).try_collect().await?;
        let stretch = |RowRange { start, end }| Some((Binary(start), end.map(Binary)));
        let left = RowRange::tiling(starts).map(stretch).collect();
        Ok(State { sides, rows: 0, left })
    }
}

async fn get_table(admin: &Client, id: &str) -> Result<admin::Table, Error> {
    let name = admin.table(id).name();
    let request =
        routed("name", &name.clone(), GetTableRequest { name, view: View::SchemaView.into() });
    answered(admin.table_admin().get_table(request).await)
}

async fn create_table(
    admin: &Client,
    id: &str,
    like: &admin::Table,
    starts: Vec<Bytes>,
) -> Result<(), Error> {
    let stride = starts.len().div_ceil(INITIAL_SPLITS).max(1);
    let splits = starts.into_iter().step_by(stride).filter(|key| !key.is_empty());
    let request = CreateTableRequest {
        parent: admin.instance().to_owned(),
        table_id: id.to_owned(),
        table: Some(admin::Table {
            column_families: like.column_families.clone(),
            granularity: like.granularity,
            row_key_schema: like.row_key_schema.clone(),
            ..Default::default()
        }),
        initial_splits: splits.map(|key| Split { key }).collect(),
    };
    admin
        .table_admin()
        .create_table(routed("parent", admin.instance(), request))
        .await
        .map(drop)
        .map_err(from_status)
}

impl Running<'_> {
    async fn copy_stretch(&self, at: usize) -> Result<()> {
        let (mut patience, mut failed_at) = (Patience::new(OUTAGE), None);
        loop {
            let Some((start, end)) = self.state.borrow().left[at].clone() else { return Ok(()) };
            let kept = self.idle.borrow_mut().pop();
            let clients = match kept {
                Some(clients) => clients,
                None => ((self.copy.from.connect)()?.0, (self.copy.to.connect)()?.0),
            };
            let range = RowRange { start: start.0, end: end.map(|end| end.0) };
            let Err(error) = self.copy_range(at, range, clients.clone()).await else {
                self.idle.borrow_mut().push(clients);
                continue;
            };
            // Their tokens are as old.
            self.idle.borrow_mut().clear();
            let left = self.state.borrow().left[at].clone();
            if failed_at.replace(left.clone()) != Some(left) {
                patience.restart();
            }
            // Cloud Bigtable ends a slow reader's stream with ABORTED, which arrives as `Fenced`.
            let may_pass = error.is_transient()
                || matches!(error.kind(), ErrorKind::Unauthenticated | ErrorKind::Fenced);
            ensure!(may_pass && patience.pause().await, error);
        }
    }

    /// Several writes are in flight, and count as done in key order.
    async fn copy_range(
        &self,
        at: usize,
        range: RowRange,
        (from, to): (Client, Client),
    ) -> Result<(), Error> {
        let (from, to) = (from.table(&self.copy.from.table), &to.table(&self.copy.to.table));
        let write = async |rows: Vec<Row>| {
            let done = rows.last().map(|last| (RowRange::successor(&last.key), rows.len() as u64));
            for entries in self.requests(rows) {
                to.mutate_rows(entries).await?;
            }
            Ok(done)
        };
        let mut written =
            std::pin::pin!(from.scan_batches(Query::range(range)).map_ok(write).try_buffered(8));
        while let Some(done) = written.try_next().await? {
            let Some((next, rows)) = done else { continue };
            self.copy.progress.inc(rows);
            self.state.borrow_mut().rows += rows;
            self.state.borrow_mut().left[at].as_mut().expect("it is not finished").0 = Binary(next);
            if self.saved.get().elapsed() > SAVE_INTERVAL {
                self.save().map_err(|error| Error::precondition(format!("{error:#}")))?;
            }
        }
        self.state.borrow_mut().left[at] = None;
        Ok(())
    }

    /// A row that is too large for one request is written in several.
    fn requests(&self, rows: Vec<Row>) -> Vec<Vec<MutateRowsEntry>> {
        let (mut requests, mut bytes, mut count) =
            (Vec::<Vec<MutateRowsEntry>>::new(), usize::MAX, 0);
        for Row { key, cells } in rows {
            for cell in cells {
                if bytes >= REQUEST_BYTES || count + 2 > limits::MUTATIONS_PER_REQUEST {
                    (bytes, count) = (0, 0);
                    requests.push(Vec::new());
                }
                let entries = requests.last_mut().expect("one was started");
                if entries.last().is_none_or(|entry| entry.row_key != key) {
                    bytes += key.len();
                    entries.push(mutations::entry(key.clone(), Vec::new()));
                }
                (bytes, count) = (bytes + cell.qualifier.len() + cell.value.len(), count + 2);
                self.write_cell(cell, entries.last_mut().expect("one was started"));
            }
        }
        requests
    }

    fn write_cell(
        &self,
        Cell { family, qualifier, timestamp, value, .. }: Cell,
        entry: &mut MutateRowsEntry,
    ) {
        let kind = self
            .schema
            .column_families
            .get(&family)
            .and_then(|family| family.value_type.as_ref()?.kind.as_ref());
        if !matches!(kind, Some(admin::r#type::Kind::AggregateType(_))) {
            return entry.mutations.push(mutations::set(&family, qualifier, timestamp, value));
        }
        // Clearing the cell first makes a repeat harmless.
        let step = admin::parse_granularity(self.schema.granularity)
            .map_or(1000, |granularity| granularity.step_micros());
        let own_time = TimestampRange {
            start_timestamp_micros: timestamp,
            end_timestamp_micros: timestamp.saturating_add(step),
        };
        entry.mutations.push(mutations::delete_column(&family, qualifier.clone(), Some(own_time)));
        entry.mutations.push(mutations::merge(&family, qualifier, timestamp, value));
    }

    fn save(&self) -> Result<()> {
        self.saved.set(Instant::now());
        let path = std::path::absolute(&self.copy.state_file)?;
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
            std::io::Write::write_all(&mut file, &serde_json::to_vec(&*self.state.borrow())?)?;
            file.as_file().sync_all()?;
            anyhow::Ok(file.persist(&path)?)
        };
        write().map(drop).with_context(|| format!("cannot write {}", path.display()))
    }
}
