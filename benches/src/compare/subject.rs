//! A running server, with its client and one table at a time.

use std::cell::Cell;
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use ostraca_client::{Error, ErrorKind, Table};
use ostraca_proto::v1::{
    CollectGarbageRequest, LocalityGroup, SetLocalityGroupRequest, TableRequest,
};
use ostraca_proto::{Reply, from_status};

use super::case::Case;
use super::hbase::HBase;
use super::sample::Figures;
use crate::data::Data;
use crate::driver::{self, Shape, drive};
use crate::server::{Server, cpu_seconds, disk_bytes_read};

pub struct Subject {
    pub name: String,
    kind: Kind,
}

enum Kind {
    /// Whatever the Rust client can talk to.
    Bigtable {
        server: Server,
        id: String,
    },
    HBase(HBase),
}

/// What one run of calls took.
pub struct Run {
    pub reached: u64,
    pub rows: u64,
    pub seconds: f64,
    pub p50_millis: f64,
    pub p99_millis: f64,
}

pub fn table_id(tag: u64) -> String {
    format!("bench-{tag:x}")
}

/// Other servers have no flush, purge or locality groups to ask for.
fn if_offered(outcome: Result<(), Error>) -> Result<()> {
    match outcome {
        Err(error) if *error.kind() != ErrorKind::Unimplemented => Err(error.into()),
        _ => Ok(()),
    }
}

fn if_served<T>(reply: Reply<T>) -> Result<()> {
    if_offered(reply.map(drop).map_err(from_status))
}

impl Subject {
    /// `tag` keeps its table apart from any that the server already has.
    pub fn bigtable(name: &str, server: Server, tag: u64) -> Self {
        Self { name: name.to_owned(), kind: Kind::Bigtable { server, id: table_id(tag) } }
    }

    pub fn hbase(name: &str, hbase: HBase) -> Self {
        Self { name: name.to_owned(), kind: Kind::HBase(hbase) }
    }

    /// Java compiles its code as it runs.
    pub fn needs_warm_up(&self) -> bool {
        matches!(self.kind, Kind::HBase(_))
    }

    pub fn disk_bytes_read(&self) -> u64 {
        match &self.kind {
            Kind::Bigtable { server, .. } => server.disk_bytes_read(),
            Kind::HBase(hbase) => disk_bytes_read(hbase.process_ids()[0]),
        }
    }

    pub async fn create_table(&mut self, data: &Data) -> Result<()> {
        let (client, id) = match &mut self.kind {
            Kind::Bigtable { server, id } => (&server.client, id),
            Kind::HBase(hbase) => return hbase.create_table(data),
        };
        match driver::create(client, id, Vec::new()).await.map_err(anyhow::Error::downcast) {
            Err(error) => if_offered(Err(error?)),
            Ok(table) if data.in_memory => {
                let group = LocalityGroup {
                    name: "default".into(),
                    in_memory: Some(true),
                    ..Default::default()
                };
                let request = SetLocalityGroupRequest { table: table.name(), group: Some(group) };
                if_served(client.admin().set_locality_group(request).await)
            }
            Ok(_) => Ok(()),
        }
    }

    pub async fn flush(&mut self) -> Result<()> {
        match &mut self.kind {
            Kind::Bigtable { server, id } => {
                if_offered(server.client.table(id).compact(false).await)
            }
            Kind::HBase(hbase) => hbase.order("flush").map(drop),
        }
    }

    pub async fn drop_table(&mut self) -> Result<()> {
        match &mut self.kind {
            Kind::Bigtable { server, id } => {
                let (table, mut admin) = (server.client.table(id), server.client.admin());
                if_offered(table.delete().await)?;
                if_served(admin.purge_table(TableRequest { table: table.name() }).await)?;
                if_served(admin.collect_garbage(CollectGarbageRequest {}).await)
            }
            Kind::HBase(hbase) => hbase.order("drop").map(drop),
        }
    }

    /// Makes these calls until the time runs out. Also returns the first that was not made.
    pub async fn run(
        &mut self,
        case: &Case,
        calls: Range<u64>,
        limit: Duration,
    ) -> Result<(Figures, u64)> {
        let before = self.cpu_seconds();
        let run = match &mut self.kind {
            Kind::Bigtable { server, id } => {
                make_calls(&server.rows.table(id), case, calls, limit).await?
            }
            Kind::HBase(hbase) => hbase.run(case, calls, limit)?,
        };
        let after = self.cpu_seconds();
        let [server_micros_per_row, client_micros_per_row] =
            [0, 1].map(|at| (after[at] - before[at]) * 1e6 / run.rows as f64);
        let Run { p50_millis, p99_millis, .. } = run;
        let rows_per_second = run.rows as f64 / run.seconds;
        Ok((
            Figures {
                rows_per_second,
                p50_millis,
                p99_millis,
                server_micros_per_row,
                client_micros_per_row,
            },
            run.reached,
        ))
    }

    /// Waits, within reason, for the flushes and compactions of the last run to end.
    pub async fn settle(&self) {
        for _ in 0..200 {
            let [before, _] = self.cpu_seconds();
            tokio::time::sleep(Duration::from_millis(40)).await;
            if self.cpu_seconds()[0] - before < 0.015 {
                return;
            }
        }
    }

    /// The server's, and the client's.
    fn cpu_seconds(&self) -> [f64; 2] {
        match &self.kind {
            Kind::Bigtable { server, .. } => {
                [server.cpu_seconds(), cpu_seconds(std::process::id())]
            }
            Kind::HBase(hbase) => hbase.process_ids().map(cpu_seconds),
        }
    }
}

async fn make_calls(table: &Table, case: &Case, calls: Range<u64>, limit: Duration) -> Result<Run> {
    let (rows, one_by_one) = (Cell::new(0), Shape { rows_per_call: 1, ..case.shape });
    let make = async |numbers: Range<u64>| {
        let call = case.workload.call(numbers.start, &case.data, case.shape.rows_per_call);
        rows.update(|rows| rows + call.rows());
        call.make(table, &case.data).await
    };
    let timing = drive(calls, one_by_one, limit, make).await?;
    Ok(Run {
        reached: timing.reached,
        rows: rows.get(),
        seconds: timing.elapsed.as_secs_f64(),
        p50_millis: timing.millis_at(0.5),
        p99_millis: timing.millis_at(0.99),
    })
}
