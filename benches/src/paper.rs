//! Section 7 of "Bigtable: A Distributed Storage System for Structured Data" (OSDI 2006).

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use ostraca_client::Table;
use ostraca_model::{Error, ErrorKind};
use ostraca_proto::admin::DeleteTableRequest;
use ostraca_proto::from_status;
use ostraca_proto::v1::{LocalityGroup, SetLocalityGroupRequest};
use ostraca_runtime::Runtime;

use crate::driver::{self, SCAN_ROWS, Shape, Timing, drive, scattered};
use crate::print_markdown;
use crate::server::{Ostraca, Server};

/// Values per second on one tablet server, from the paper's figure 6.
const PAPER: [(&str, u64); 6] = [
    ("random read", 1212),
    ("random read (mem)", 10811),
    ("random write", 8850),
    ("sequential read", 4425),
    ("sequential write", 8547),
    ("scan", 15385),
];

#[derive(clap::Args)]
pub struct Settings {
    #[command(flatten)]
    ostraca: Ostraca,
    /// Also run Ostraca with the Rust client talking straight to the tablet servers
    #[arg(long)]
    rust_client: bool,
    /// Also run Google's emulator, given the path of `cbtemulator`
    #[arg(long)]
    emulator: Option<PathBuf>,
    /// Measure running servers instead of starting Ostraca; may be repeated
    #[arg(long = "endpoint", value_name = "HOST:PORT")]
    endpoints: Vec<String>,
    /// Rows of 1000 bytes. The in-memory table has a tenth as many
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(10..))]
    rows: u64,
    /// Calls in flight and rows per call
    #[arg(long = "shape", value_name = "CALLSxROWS", default_values = ["64x100", "64x1", "1x1"])]
    shapes: Vec<Shape>,
    /// A workload that has not finished by then is measured on what it has done
    #[arg(long, default_value_t = 30)]
    seconds: u64,
}

struct Measurement {
    timing: Timing,
    cpu_seconds: Option<f64>,
}

pub async fn run(settings: Settings, runtime: &Runtime) -> Result<()> {
    for &shape in &settings.shapes {
        let mut servers = Vec::new();
        let mut measure = async |name: &str, server: Server| {
            let run = Run { server: &server, shape, settings: &settings, tag: runtime.random() };
            servers.push((name.to_owned(), run.all().await?, server.peak_memory()));
            anyhow::Ok(())
        };
        if settings.endpoints.is_empty() {
            measure("Ostraca", settings.ostraca.start(false)?).await?;
            if settings.rust_client {
                measure("Rust client", settings.ostraca.start(true)?).await?;
            }
        }
        for endpoint in &settings.endpoints {
            measure(endpoint, Server::at(endpoint)).await?;
        }
        if let Some(binary) = &settings.emulator {
            measure("Emulator", Server::emulator(binary)?).await?;
        }
        report(shape, &servers);
    }
    Ok(())
}

fn report(shape: Shape, servers: &[(String, [Measurement; 6], String)]) {
    println!("Calls in flight: {}. Rows per call: {}.\n", shape.in_flight, shape.rows_per_call);
    let mut header = vec!["Rows/s", "Paper"];
    header.extend(servers.iter().flat_map(|(name, ..)| [name, "p50 / p99 ms", "CPU µs/row"]));
    let row = |(index, (workload, paper)): (usize, (&str, u64))| {
        let cells = servers.iter().flat_map(|(_, measurements, _)| {
            let Measurement { timing, cpu_seconds } = &measurements[index];
            [
                format!("{:.0}", timing.rows_per_second()),
                format!("{:.2} / {:.2}", timing.millis_at(0.5), timing.millis_at(0.99)),
                cpu_seconds
                    .map_or("-".to_owned(), |cpu| format!("{:.1}", cpu * 1e6 / timing.rows as f64)),
            ]
        });
        [workload.to_owned(), paper.to_string()].into_iter().chain(cells).collect()
    };
    print_markdown(&header, PAPER.into_iter().enumerate().map(row).collect());
    let peaks: Vec<_> = servers.iter().map(|(name, _, peak)| format!("{name} {peak}")).collect();
    println!("Peak memory: {}.\n", peaks.join(", "));
}

struct Run<'a> {
    server: &'a Server,
    shape: Shape,
    settings: &'a Settings,
    /// Keeps table names apart from any that the server already has.
    tag: u64,
}

impl Run<'_> {
    /// In the order of [`PAPER`].
    async fn all(&self) -> Result<[Measurement; 6]> {
        let (rows, shape) = (self.settings.rows, self.shape);
        let table = &self.create("sequential").await?;
        let sequential_write =
            self.time(shape, async |part| driver::write(table, part).await).await?;
        driver::fill(table, sequential_write.timing.reached..rows).await?;
        // Reads are of SSTables, as in the paper, and not of what is left in a memtable.
        unless_unimplemented(table.compact(false).await)?;
        let sequential_read =
            self.time(shape, async |part| driver::read(table, part).await).await?;
        let random_read =
            self.time(shape, async |part| driver::read(table, scattered(part, rows)).await).await?;
        let scanning = Shape { rows_per_call: SCAN_ROWS, ..shape };
        let scan = self.time(scanning, async |part| driver::scan(table, part).await).await?;
        self.delete(table).await?;

        let (table, memory_rows) = (&self.create("memory").await?, rows / 10);
        let group = Some(LocalityGroup {
            name: "default".into(),
            in_memory: Some(true),
            ..Default::default()
        });
        let request = SetLocalityGroupRequest { table: table.name(), group };
        unless_unimplemented(
            self.server
                .client
                .admin()
                .set_locality_group(request)
                .await
                .map(drop)
                .map_err(from_status),
        )?;
        driver::fill(table, 0..memory_rows).await?;
        unless_unimplemented(table.compact(false).await)?;
        let memory_read = self
            .time(shape, async |part| driver::read(table, scattered(part, memory_rows)).await)
            .await?;
        self.delete(table).await?;

        let table = &self.create("random").await?;
        let random_write = self
            .time(shape, async |part| driver::write(table, scattered(part, rows)).await)
            .await?;
        let written = 0..random_write.timing.reached;
        drive(written, Shape::BULK, Duration::from_secs(1), async |part| {
            driver::read(table, scattered(part, rows)).await
        })
        .await?;
        self.delete(table).await?;
        Ok([random_read, memory_read, random_write, sequential_read, sequential_write, scan])
    }

    async fn time(
        &self,
        shape: Shape,
        call: impl AsyncFn(Range<u64>) -> Result<()>,
    ) -> Result<Measurement> {
        let before = self.server.cpu_seconds();
        let timing =
            drive(0..self.settings.rows, shape, Duration::from_secs(self.settings.seconds), call)
                .await?;
        Ok(Measurement {
            timing,
            cpu_seconds: before
                .zip(self.server.cpu_seconds())
                .map(|(before, after)| after - before),
        })
    }

    async fn create(&self, purpose: &str) -> Result<Table> {
        driver::create(&self.server.client, &format!("{purpose}-{:x}", self.tag), Vec::new()).await
    }

    async fn delete(&self, table: &Table) -> Result<()> {
        let client = &self.server.client;
        client.table_admin().delete_table(DeleteTableRequest { name: table.name() }).await?;
        let purge = client
            .admin()
            .purge_table(ostraca_proto::v1::TableRequest { table: table.name() })
            .await;
        match purge.map(drop).map_err(from_status) {
            Err(error) if *error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => unless_unimplemented(outcome),
        }
    }
}

/// Other servers have no flush, purge or locality groups to ask for.
fn unless_unimplemented(outcome: Result<(), Error>) -> Result<()> {
    match outcome {
        Err(error) if *error.kind() != ErrorKind::Unimplemented => Err(error.into()),
        _ => Ok(()),
    }
}
