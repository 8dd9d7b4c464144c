//! Writes the parts of bulk loads, and asks the master to begin, publish and abort those.

use std::sync::Arc;

use futures::stream::{self, StreamExt, TryStreamExt};
use ostraca_batch::request::{Begun, Put, Totals, Written, from_json};
use ostraca_batch::{Attempt, Reserve};
use ostraca_manifest::{Delivery, Run};
use ostraca_model::access::{Caller, Level};
use ostraca_model::{Error, Incarnation, Result, TableName};
use ostraca_proto::control::{LoadStep, Opaque};
use ostraca_proto::flight::FlightData;
use ostraca_proto::{Repeat, from_status};
use tonic::Streaming;

use crate::access::SharedCaller;
use crate::{Gateway, required};

struct Numbers {
    gateway: Gateway,
    table: String,
    load: Incarnation,
}

impl Reserve for Numbers {
    async fn reserve(&mut self, files: u64) -> Result<u64> {
        self.gateway.step_load(&self.table, LoadStep::Reserve { load: self.load, files }).await
    }
}

impl Gateway {
    /// A repeat leaves at worst a load, or file numbers, that nobody uses.
    async fn step_load(&self, table: &str, step: LoadStep) -> Result<u64> {
        let request = (table.parse::<TableName>()?, step);
        self.ask_master(Repeat::Harmless, request, async |mut master, request| {
            master.step_load(request).await
        })
        .await
    }

    pub(super) async fn begin_load(&self, table: &str) -> Result<Begun> {
        Ok(Begun { load: Incarnation(self.step_load(table, LoadStep::Begin).await?) })
    }

    pub(super) async fn write_part(
        self,
        caller: SharedCaller,
        mut messages: Streaming<FlightData>,
    ) -> Result<Written> {
        let first = messages.message().await.map_err(from_status)?;
        let first = first.ok_or_else(|| Error::invalid("the call has no messages"))?;
        let put: Put =
            from_json(&required("flight_descriptor", first.descriptor.as_ref())?.command)?;
        let table = put.table.clone();
        caller.families(Level::Write, &table)?;
        let (manifest, entry) = self.locator.entry(&table).await?;
        let attempt = Attempt {
            load: manifest.load(entry.table.id, put.load)?.clone(),
            schema: Arc::new(entry.table.schema.clone()),
            permit: Box::new(move |family| caller.require_family(Level::Write, &table, family)),
            numbers: Numbers { gateway: self.clone(), table: put.table.clone(), load: put.load },
            put,
        };
        let messages = stream::iter([Ok(first)]).chain(messages.map_err(from_status));
        self.jobs.write_part(attempt, messages.boxed()).await
    }

    pub(super) async fn commit_load(
        &self,
        caller: &Caller,
        table: &str,
        load: Incarnation,
        parts: Vec<u64>,
        replace: bool,
    ) -> Result<Totals> {
        let delivery = self.jobs.delivery(load, parts, replace).await;
        // Afterwards, because an earlier commit has the parts collected.
        let (manifest, entry) = self.locator.entry(table).await?;
        let published = manifest.load(entry.table.id, load)?.published;
        let delivery = if published.is_some() { Delivery::default() } else { delivery? };
        if replace {
            self.require_every_family(caller, table).await?;
        }
        // Someone else may have written the parts.
        let (allowed, files) =
            (caller.families(Level::Write, table)?, delivery.runs.iter().flat_map(Run::files));
        let mut written = files
            .flat_map(|file| &file.families)
            .filter_map(|cells| entry.table.schema.family_by_id(cells.id));
        if !written.all(|family| allowed.contains(&family.name)) {
            caller.require(Level::Write, table)?;
        }
        drop(written);
        self.step_load(table, LoadStep::Publish { load, delivery: Opaque::of(&delivery) }).await?;
        Ok(published.unwrap_or(delivery.totals))
    }

    pub(super) async fn abort_load(&self, table: &str, load: Incarnation) -> Result<()> {
        self.step_load(table, LoadStep::Abort { load }).await.map(drop)
    }
}
