//! Every other kind of call, one at a time, through each interface and on the emulator.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ostraca_client::{Client, Filter, Query, Table, mutations};
use tokio::time::Instant;

use crate::compare::sample::median;
use crate::data::{Data, FAMILY, key};
use crate::driver::{self, Shape, connect, drive, scattered};
use crate::markdown;
use crate::server::{Ostraca, Server, listen};
use crate::workload::Call;

const DATA: Data = Data { rows: 100_000, columns: 10, value_bytes: 100, ..Data::PAPER };
const SPAN: u64 = 1000;
const TIME: Duration = Duration::from_millis(700);

#[derive(clap::Args)]
pub struct Settings {
    #[command(flatten)]
    ostraca: Ostraca,
    /// The path of Google's `cbtemulator`
    #[arg(long)]
    emulator: Option<PathBuf>,
}

enum Feature {
    /// A read of 1,000 rows, and how many it returns.
    Scan(fn(Query) -> Query, usize),
    MultiGet,
    Increment,
    ConditionalWrite,
    ListTables,
    CreateAndDelete,
}

/// With the command that does the same, if there is one.
fn features() -> [(&'static str, Feature, Option<&'static str>); 12] {
    use Feature::*;
    [
        ("scan of 1,000 rows", Scan(|rows| rows, 1000), Some("scan t --limit 1000")),
        (
            "the same, reversed",
            Scan(|rows| rows.reversed(true), 1000),
            Some("scan t --limit 1000 --reverse"),
        ),
        (
            "one column of ten",
            Scan(|rows| rows.filter(Filter::new().column(FAMILY, &[0, 5][..])), 1000),
            Some(r"scan t --limit 1000 -c f:\x00\x05"),
        ),
        (
            "keys only",
            Scan(|rows| rows.filter(Filter::new().first_cells(1).strip_values()), 1000),
            Some("count t --end 0000000000001000"),
        ),
        (
            "a key pattern",
            Scan(|rows| rows.filter(Filter::new().key_matches(".*7")), 100),
            Some("scan t --end 0000000000001000 --key-regex .*7"),
        ),
        (
            "a value pattern",
            Scan(|rows| rows.filter(Filter::new().value_matches(r"\C*needle\C*")), 0),
            Some(r"scan t --end 0000000000001000 --value-regex \C*needle\C*"),
        ),
        (
            "a condition",
            Scan(
                |rows| {
                    rows.filter(Filter::new().rows_with(Filter::new().column(FAMILY, &[0, 9][..])))
                },
                1000,
            ),
            None,
        ),
        ("get of 100 rows", MultiGet, None),
        ("increment", Increment, Some("increment t counter f:n")),
        ("conditional write", ConditionalWrite, None),
        ("list tables", ListTables, Some("table list")),
        ("create and delete a table", CreateAndDelete, None),
    ]
}

impl Feature {
    async fn call(&self, client: &Client, table: &Table, number: u64) -> Result<()> {
        let row = scattered(number..number + 1, DATA.rows - SPAN).sum();
        match self {
            Self::Scan(narrow, rows) => {
                ensure!(
                    table.read(narrow(Query::between(key(row), key(row + SPAN)))).await?.len()
                        == *rows
                );
            }
            Self::MultiGet => {
                Call::Read(scattered(row..row + 100, DATA.rows).collect())
                    .make(table, &DATA)
                    .await?
            }
            Self::Increment => {
                ensure!(table.increment(format!("count{row}"), FAMILY, "n", 1).await? > 0)
            }
            Self::ConditionalWrite => {
                let (exists, write) = (Filter::new().family(FAMILY), vec![DATA.cell(row, 0, 0)]);
                ensure!(
                    table
                        .check_and_mutate(key(row), exists, write, vec![mutations::delete_row()])
                        .await?
                );
            }
            Self::ListTables => ensure!(client.list_tables().await? == ["t"]),
            Self::CreateAndDelete => {
                driver::create(client, "brief", Vec::new()).await?.delete().await?
            }
        }
        Ok(())
    }
}

async fn load(client: &Client) -> Result<()> {
    let table = &driver::create(client, "t", Vec::new()).await?;
    let write = async |rows| Call::Write(Vec::from_iter(rows)).make(table, &DATA).await;
    drive(0..DATA.rows, Shape::BULK, driver::HOUR, write).await.map(drop)
}

async fn time(client: &Client, feature: &Feature) -> Result<String> {
    let table = &client.table("t");
    let call =
        async |numbers: std::ops::Range<u64>| feature.call(client, table, numbers.start).await;
    Ok(format!("{:.2}", drive(0..u64::MAX / 2, Shape::LONE, TIME, call).await?.millis_at(0.5)))
}

fn time_runs(mut run: impl FnMut() -> Result<()>) -> Result<String> {
    let mut once = || {
        let started = Instant::now();
        run().map(|()| started.elapsed().as_secs_f64() * 1000.0)
    };
    Ok(format!("{:.1}", median((0..15).map(|_| once()).collect::<Result<Vec<_>>>()?)))
}

pub async fn run(Settings { ostraca, emulator }: Settings) -> Result<()> {
    let (server, peer) =
        (ostraca.start(false)?, emulator.as_deref().map(Server::emulator).transpose()?);
    let mut clients = vec![server.client.clone(), connect(&server.address, true)];
    clients.extend(peer.as_ref().map(|peer| peer.client.clone()));
    for client in clients.iter().step_by(2) {
        load(client).await?;
    }
    server.client.table("t").flush().await?;
    let time_command = |arguments: &str| {
        let mut command = Command::new(&ostraca.binary);
        command
            .args(arguments.split(' '))
            .args(["--endpoint", &server.address])
            .stdout(Stdio::null());
        time_runs(|| {
            command
                .status()?
                .success()
                .then_some(())
                .with_context(|| format!("ostraca {arguments} failed"))
        })
    };
    let mut lines = Vec::new();
    for (name, feature, command) in features() {
        let mut line =
            vec![name.to_owned(), command.map(time_command).transpose()?.unwrap_or_default()];
        for client in &clients[..2] {
            line.push(time(client, &feature).await?);
        }
        if let Some(emulator) = clients.get(2) {
            line.push(time(emulator, &feature).await.unwrap_or("fails".to_owned()));
        }
        lines.push(line);
    }
    let keys: Vec<_> = scattered(0..100, DATA.rows).map(|row| format!("{row:016}")).collect();
    for (name, command) in [
        ("get 100 rows", &*format!("get t {}", keys.join(" "))),
        ("get one row", "get t 0000000000000007"),
        ("put one cell", "put t row f:q=v"),
        ("scan of 100 MB", "scan t"),
    ] {
        lines.push(vec![name.to_owned(), time_command(command)?]);
    }
    let folder = tempfile::tempdir_in(&ostraca.scratch)?;
    for (name, store) in [
        ("start in memory", "memory://".as_ref()),
        ("start on a directory, after a kill", folder.path()),
    ] {
        let start = || {
            listen(ostraca.serve_command().arg("--store").arg(store).env("OSTRACA_LOG", "error"))
                .map(drop)
        };
        lines.push(vec![name.to_owned(), time_runs(start)?]);
    }
    print!(
        "{}",
        markdown(&["Median ms", "Command line", "Bigtable API", "Rust client", "Emulator"], lines)
    );
    Ok(())
}
