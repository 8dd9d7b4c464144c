//! A client of Ostraca's Flight service.

use std::time::Duration;

use arrow_array::RecordBatch;
use futures::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use ostraca_batch::Plan;
use ostraca_batch::ipc::Decoder;
use ostraca_batch::request::{
    Action, Begun, Planned, Put, Scan, Totals, Written, from_json, to_json,
};
use ostraca_client::Client;
use ostraca_model::{Error, Incarnation, Result};
use ostraca_proto::flight::flight_service_client::FlightServiceClient;
use ostraca_proto::flight::{FlightData, FlightDescriptor, Ticket};
use ostraca_proto::{Channel, answered, from_status};
use ostraca_runtime::Patience;
use serde::de::{DeserializeOwned, IgnoredAny};
use tonic::Streaming;

/// How long a call that is safe to repeat waits for its node to come back.
const OUTAGE: Duration = Duration::from_mins(1);

#[derive(Clone)]
pub struct Flight(FlightServiceClient<Channel>);

struct Reading {
    flight: Flight,
    ticket: Ticket,
    open: Option<(Streaming<FlightData>, Decoder)>,
    /// How many records have been received on the open call, and how many passed on in all.
    received: usize,
    passed: usize,
}

impl Flight {
    pub fn new(client: &Client) -> Self {
        Self(FlightServiceClient::new(client.channel()).max_decoding_message_size(usize::MAX))
    }

    pub async fn plan(&self, scan: &Scan) -> Result<(Planned, Plan)> {
        let command = FlightDescriptor::for_command(to_json(scan));
        let info = answered(self.0.clone().get_flight_info(command).await)?;
        let tickets = info.endpoints.into_iter().filter_map(|endpoint| endpoint.ticket);
        let splits = tickets.map(|ticket| from_json(&ticket.bytes)).collect::<Result<_>>()?;
        Ok((from_json(&info.app_metadata)?, Plan { splits, bytes: info.total_bytes as u64 }))
    }

    /// Yields each record once, even if the call has to be made again.
    pub fn read(&self, split: &Scan) -> BoxStream<'static, Result<RecordBatch>> {
        let ticket = Ticket { bytes: to_json(split) };
        let reading = Reading { flight: self.clone(), ticket, open: None, received: 0, passed: 0 };
        let next = async |mut reading: Reading| {
            let mut patience = None;
            loop {
                match reading.next().await {
                    Err(error)
                        if error.is_transient()
                            && patience.get_or_insert(Patience::new(OUTAGE)).pause().await =>
                    {
                        (reading.open, reading.received) = (None, 0);
                    }
                    outcome => return Ok(outcome?.map(|batch| (batch, reading))),
                }
            }
        };
        stream::try_unfold(reading, next).boxed()
    }

    pub async fn release(&self, snapshot: String) -> Result<()> {
        self.act::<IgnoredAny>(&Action::Release { table: snapshot }).await.map(drop)
    }

    /// Loads all of `messages`, or nothing if it, or anything else, fails. `put.load` is not used.
    pub async fn load(
        &self,
        put: Put,
        replace: bool,
        messages: impl Stream<Item = anyhow::Result<FlightData>> + Send + 'static,
    ) -> anyhow::Result<Totals> {
        let table = put.table.clone();
        let Begun { load } = self.act(&Action::BeginLoad { table: table.clone() }).await?;
        match self.write_part(Put { load, ..put }, messages).await {
            Ok(Written { part, .. }) => Ok(self.commit(table, load, part, replace).await?),
            Err(error) => {
                self.act::<IgnoredAny>(&Action::AbortLoad { table, load }).await.ok();
                Err(error.context("nothing was loaded"))
            }
        }
    }

    pub async fn write_part(
        &self,
        put: Put,
        messages: impl Stream<Item = anyhow::Result<FlightData>> + Send + 'static,
    ) -> anyhow::Result<Written> {
        let descriptor = Some(FlightDescriptor::for_command(to_json(&put)));
        let (report, mut failures) = tokio::sync::mpsc::unbounded_channel();
        let messages = messages.filter_map(move |message| {
            std::future::ready(message.map_err(|error| report.send(error).ok()).ok())
        });
        let all =
            stream::iter([FlightData { descriptor, ..FlightData::default() }]).chain(messages);
        let write = async {
            let results = answered(self.0.clone().do_put(all).await)?;
            only_result(results).await
        };
        tokio::select! {
            biased;
            Some(error) = failures.recv() => Err(error),
            written = write => failures.try_recv().map_or(Ok(written?), Err),
        }
    }

    async fn commit(
        &self,
        table: String,
        load: Incarnation,
        part: u64,
        replace: bool,
    ) -> Result<Totals> {
        let commit = Action::CommitLoad { table: table.clone(), load, parts: vec![part], replace };
        let mut patience = None;
        loop {
            match self.act(&commit).await {
                Err(error) if !error.is_transient() => {
                    self.act::<IgnoredAny>(&Action::AbortLoad { table, load }).await.ok();
                    return Err(error);
                }
                Err(error) if !patience.get_or_insert(Patience::new(OUTAGE)).pause().await => {
                    return Err(Error::unknown(format!(
                        "either all was loaded or nothing was: {error}"
                    )));
                }
                Err(_) => {}
                Ok(totals) => return Ok(totals),
            }
        }
    }

    pub async fn act<T: DeserializeOwned>(&self, action: &Action) -> Result<T> {
        only_result(answered(self.0.clone().do_action(action.encode()).await)?).await
    }
}

async fn only_result<T: DeserializeOwned>(
    mut results: Streaming<ostraca_proto::flight::Payload>,
) -> Result<T> {
    let result = results.try_next().await.map_err(from_status)?;
    from_json(&result.ok_or_else(|| Error::unknown("the server sent no result"))?.bytes)
}

impl Reading {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let (messages, decoder) = match &mut self.open {
            Some(open) => open,
            closed => {
                let call = self.flight.0.do_get(self.ticket.clone()).await.map_err(from_status)?;
                closed.insert((call.into_inner(), Decoder::default()))
            }
        };
        while let Some(message) = messages.message().await.map_err(from_status)? {
            let Some(batch) = decoder.decode(&message)? else { continue };
            self.received += batch.num_rows();
            if let new @ 1.. = self.received.saturating_sub(self.passed) {
                self.passed = self.received;
                return Ok(Some(batch.slice(batch.num_rows() - new, new)));
            }
        }
        Ok(None)
    }
}
