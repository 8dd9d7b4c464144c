//! Pins a snapshot for a scan, keeps it while the scan runs, and serves the splits.

use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use ostraca_batch::BATCH_BYTES;
use ostraca_batch::ipc::{Encoder, framed_schema};
use ostraca_batch::request::{Planned, Scan, to_json};
use ostraca_model::{CatalogChange, Error, ErrorKind, Result, Snapshot, SnapshotName, Table};
use ostraca_proto::flight::{FlightData, FlightEndpoint, FlightInfo, Ticket};
use ostraca_proto::rows::outbox_is_full;
use ostraca_runtime::{Task, apart, uninterrupted};

use crate::Gateway;

const KEEP_SECONDS: u32 = 3600;
const MOST_KEEP_SECONDS: u32 = 24 * 3600;

impl Gateway {
    pub(super) async fn plan(&self, mut scan: Scan) -> Result<FlightInfo> {
        let (_, mut entry) = self.locator.entry(&scan.table).await?;
        scan.check(&entry.table.schema)?;
        let pinned = entry.table.is_live();
        if pinned {
            scan.table =
                self.pin(&entry.table, scan.keep_seconds.map_or(KEEP_SECONDS, u32::from)).await?;
            entry = self.locator.entry(&scan.table).await?.1;
        }
        let plan = self.jobs.plan(&entry, &scan).await?;
        let endpoint = |split| FlightEndpoint { ticket: Some(Ticket { bytes: to_json(split) }) };
        Ok(FlightInfo {
            schema: framed_schema(&*scan.schema()?)?,
            descriptor: None,
            endpoints: plan.splits.iter().map(endpoint).collect(),
            total_records: -1,
            total_bytes: plan.bytes as i64,
            ordered: true,
            app_metadata: to_json(&Planned { table: scan.table, pinned }),
        })
    }

    /// Returns the name by which the snapshot is read.
    async fn pin(&self, table: &Table, keep_seconds: u32) -> Result<String> {
        if keep_seconds > MOST_KEEP_SECONDS {
            return Err(Error::invalid("keep_seconds is over a day; renew the snapshot instead"));
        }
        let id = format!("scan-{:016x}", self.runtime.random());
        let (now, life) = (self.runtime.now_micros(), i64::from(keep_seconds) * 1_000_000);
        let snapshot = Snapshot::new(SnapshotName::new(table.name.instance(), &id)?, now, None);
        let snapshot = Snapshot { scan_life_micros: Some(life), ..snapshot };
        self.change(CatalogChange::CreateSnapshot { table: table.name.clone(), snapshot }).await?;
        Ok(format!("{}@{id}", table.name))
    }

    /// A snapshot that a user made keeps the expiry that it was given.
    pub(super) async fn renew(&self, name: &str) -> Result<()> {
        let (_, entry) = self.locator.entry(name).await.map_err(explain_expiry)?;
        let (snapshot, now) = (require_snapshot(&entry.table)?, self.runtime.now_micros());
        if let Some((life, expires)) = snapshot.scan_life_micros.zip(snapshot.expires_micros)
            && expires - now < life / 8 * 7
        {
            let name = snapshot.name.clone();
            self.change(CatalogChange::SetSnapshotExpiry {
                name,
                expires_micros: Some(now + life),
            })
            .await?;
        }
        Ok(())
    }

    pub(super) async fn release(&self, name: &str) -> Result<()> {
        let release = async {
            let (_, entry) = self.locator.entry(name).await?;
            let snapshot = require_snapshot(&entry.table)?;
            let name = snapshot.name.clone();
            if !snapshot.is_for_scan() {
                return Err(Error::precondition(format!("{name} was not made for a scan")));
            }
            self.change(CatalogChange::DeleteSnapshot { name }).await.map(drop)
        };
        release
            .await
            .or_else(|error| if *error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
    }

    pub(super) async fn read_split(
        &self,
        split: Scan,
    ) -> Result<BoxStream<'static, Result<FlightData>>> {
        if self.outbox.is_full() {
            return Err(outbox_is_full());
        }
        let (_, entry) = self.locator.entry(&split.table).await.map_err(explain_expiry)?;
        let life = require_snapshot(&entry.table)?.scan_life_micros;
        let renewing = life.map(|life| self.keep_renewing(&split.table, life));
        let held = (renewing, self.outbox.charge(2 * BATCH_BYTES));
        let (mut encoder, schema) = Encoder::start(&*split.schema()?);
        let encode = move |batch: Result<_>| {
            let _until_read = &held;
            encoder.encode(&batch?).map(|messages| stream::iter(messages).map(Ok))
        };
        let messages = apart(self.jobs.read(entry, &split)?.map(encode).boxed()).try_flatten();
        let (locator, name) = (self.locator.clone(), split.table);
        let explain = move |error: Error| {
            let (locator, name) = (locator.clone(), name.clone());
            async move {
                // Files are not lost if their snapshot has merely gone.
                let gone = locator.entry(&name).await.err().filter(|gone| !gone.is_transient());
                Err(gone.map_or(error, explain_expiry))
            }
        };
        Ok(stream::iter([Ok(schema)]).chain(messages.or_else(explain)).boxed())
    }

    fn keep_renewing(&self, name: &str, life_micros: i64) -> Task<()> {
        let (this, name) = (self.clone(), name.to_owned());
        // A short read may end before its renewal does. One that fails is made up for by the next.
        let renew = move || {
            let (this, name) = (this.clone(), name.clone());
            uninterrupted(async move { this.renew(&name).await.ok() })
        };
        let first = renew();
        Task::spawn(async move {
            first.await;
            loop {
                tokio::time::sleep(Duration::from_micros(life_micros as u64 / 4)).await;
                renew().await;
            }
        })
    }
}

fn require_snapshot(table: &Table) -> Result<&Snapshot> {
    table.snapshot().ok_or_else(|| {
        Error::invalid(format!("{} is not a snapshot; plan a scan first", table.name))
    })
}

fn explain_expiry(error: Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound => {
            Error::not_found(format!("{error}: the scan's snapshot has expired, or was deleted"))
        }
        _ => error,
    }
}
