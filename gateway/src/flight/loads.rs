//! Writes the parts of bulk loads, and asks the master to begin, publish and abort those.

use std::sync::Arc;

use futures::stream::{self, StreamExt, TryStreamExt};
use ostraca_batch::request::{Begun, Put, Totals, Written, from_json, to_json};
use ostraca_batch::{Attempt, Reserve};
use ostraca_manifest::{Delivery, Load, Summary, TableEntry};
use ostraca_model::access::{Caller, Level};
use ostraca_model::codec::checksum;
use ostraca_model::{Error, ErrorKind, Incarnation, Result, TableName};
use ostraca_proto::control::{LoadStep, Opaque};
use ostraca_proto::flight::FlightData;
use ostraca_proto::{Repeat, from_status};
use tonic::Streaming;

use crate::Gateway;
use crate::access::SharedCaller;
use crate::fields::required;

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

    /// A load belongs to the token that began it, and to the table's administrators.
    async fn own_load(
        &self,
        caller: &Caller,
        table: &str,
        id: Incarnation,
    ) -> Result<(Load, Arc<TableEntry>)> {
        caller.families(Level::Write, table)?;
        let (manifest, entry) = self.locator.entry(table).await?;
        let load = manifest.load(entry.table.id, id)?.clone();
        if load.owner != caller.name {
            caller.require(Level::Admin, table)?;
        }
        Ok((load, entry))
    }

    pub(super) async fn begin_load(&self, caller: &Caller, table: &str) -> Result<Begun> {
        Ok(Begun {
            load: Incarnation(
                self.step_load(table, LoadStep::Begin { owner: caller.name.clone() }).await?,
            ),
        })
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
        let (load, entry) = self.own_load(&caller, &table, put.load).await?;
        let attempt = Attempt {
            load,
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
        let checksum = checksum(&to_json(&(&parts, replace)));
        let before = self.own_load(caller, table, load).await?.0;
        let gathered = self.jobs.delivery(load, parts, replace).await;
        // An earlier commit, even one that is still under way, has the parts collected.
        let now =
            if gathered.is_ok() { before } else { self.own_load(caller, table, load).await?.0 };
        let mut delivery = match now.repeated_by(checksum)? {
            Some(totals) => {
                Delivery { summary: Summary { totals, checksum }, ..Delivery::default() }
            }
            None => gathered?,
        };
        delivery.summary.checksum = checksum;
        if replace {
            self.require_every_family(caller, table).await?;
        }
        self.step_load(table, LoadStep::Publish { load, delivery: Opaque::of(&delivery) }).await?;
        Ok(delivery.summary.totals)
    }

    pub(super) async fn abort_load(
        &self,
        caller: &Caller,
        table: &str,
        load: Incarnation,
    ) -> Result<()> {
        match self.own_load(caller, table, load).await {
            Err(error) if *error.kind() == ErrorKind::NotFound => Ok(()),
            found => {
                self.step_load(table, found.map(|_| LoadStep::Abort { load })?).await.map(drop)
            }
        }
    }
}
