//! The table in section 7 of "Bigtable: A Distributed Storage System for Structured Data"
//! (OSDI 2006): six workloads, by the number of tablet servers.

mod chart;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::compare::case::{self, Case, Effort};
use crate::compare::sample::{Figures, find};
use crate::compare::subject::Subject;
use crate::driver::Shape;
use crate::markdown;
use crate::server::{Ostraca, Server};
use crate::workload::Workload;

const REAL_SERVERS: [u8; 3] = [1, 2, 4];
const PAPER_SERVERS: [usize; 4] = [1, 50, 250, 500];
/// Values a second for each server, from the paper's figure 6.
const PAPER: [[u32; 4]; 6] = [
    [1212, 593, 479, 241],
    [10811, 8511, 8000, 6250],
    [8850, 3745, 3425, 2000],
    [4425, 2463, 2625, 2469],
    [8547, 3623, 2451, 1905],
    [15385, 10526, 9524, 7843],
];

#[derive(clap::Args)]
pub struct Settings {
    /// Measure this running cluster, of any size, and nothing else
    #[arg(long, value_name = "HOST:PORT")]
    endpoint: Option<String>,
    /// The program that simulates large clusters
    #[arg(long, default_value = "target/debug/scale")]
    simulator: PathBuf,
    #[command(flatten)]
    effort: Effort,
    #[command(flatten)]
    ostraca: Ostraca,
}

/// Rows a second.
#[derive(Serialize)]
struct Line {
    workload: &'static str,
    /// In all, with each of [`REAL_SERVERS`] and the client on this one machine.
    measured: Vec<f64>,
    simulated_on_one_machine: Vec<f64>,
    /// For each server, with each of [`PAPER_SERVERS`], and a machine for every server and client.
    simulated: Vec<f64>,
    paper: [u32; 4],
}

pub async fn run(
    Settings { endpoint, simulator, effort, ostraca }: Settings,
    tag: u64,
) -> Result<()> {
    let cases = case::paper(effort.rows, Shape::SINGLE);
    let measure = async |name: &str, server| {
        let samples =
            case::measure(&mut [Subject::bigtable(name, server, tag)], &cases, effort).await?;
        cases
            .iter()
            .map(|case| find(&samples, name, case).copied().context("a case was not run"))
            .collect::<Result<Vec<_>>>()
    };
    if let Some(endpoint) = endpoint {
        let figures = measure(&endpoint, Server::at(&endpoint, true)).await?;
        let line = |(case, figures): (&Case, &Figures)| {
            vec![case.name.to_owned(), format!("{:.0}", figures.rows_per_second)]
        };
        let table =
            markdown(&["Rows/s", &endpoint], cases.iter().zip(&figures).map(line).collect());
        return crate::publish(&ostraca.scratch, "paper", &table, &figures);
    }
    let mut measured = Vec::new();
    for nodes in REAL_SERVERS {
        measured.push(
            measure(&format!("{nodes} nodes"), Ostraca { nodes, ..ostraca.clone() }.start(true)?)
                .await?,
        );
    }
    let simulate = |servers: usize, machines: &str| {
        let mut command = Command::new(&simulator);
        command
            .args([&servers.to_string(), machines])
            .args(cases.iter().zip(&measured[0]).map(costs));
        let output =
            command.output().with_context(|| format!("cannot run {}", simulator.display()))?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?
            .lines()
            .map(str::parse)
            .collect::<Result<Vec<f64>, _>>()?)
    };
    let shared = REAL_SERVERS
        .map(|servers| simulate(servers.into(), "shared"))
        .into_iter()
        .collect::<Result<Vec<_>>>()?;
    let apart = PAPER_SERVERS
        .map(|servers| simulate(servers, "apart"))
        .into_iter()
        .collect::<Result<Vec<_>>>()?;
    let line = |(at, case): (usize, &Case)| Line {
        workload: case.name,
        measured: measured.iter().map(|figures| figures[at].rows_per_second).collect(),
        simulated_on_one_machine: shared.iter().map(|rates| rates[at]).collect(),
        simulated: apart
            .iter()
            .zip(PAPER_SERVERS)
            .map(|(rates, servers)| rates[at] / servers as f64)
            .collect(),
        paper: PAPER[at],
    };
    let lines: Vec<_> = cases.iter().enumerate().map(line).collect();
    chart::draw(&ostraca.scratch.join("paper.svg"), &lines)?;
    crate::publish(&ostraca.scratch, "paper", &tables(&lines), &lines)
}

/// As the simulator takes them.
fn costs((case, figures): (&Case, &Figures)) -> String {
    let call = match case.workload {
        Workload::Scan => "scan",
        workload if workload.only_writes() => "write",
        _ => "read",
    };
    let order = if matches!(case.workload, Workload::RandomRead | Workload::RandomWrite) {
        "random"
    } else {
        "sequential"
    };
    format!("{order},{call},{},{}", figures.server_micros_per_row, figures.client_micros_per_row)
}

fn tables(lines: &[Line]) -> String {
    let table = |header: &[&str], cells: fn(&Line) -> Vec<String>| {
        markdown(
            header,
            lines
                .iter()
                .map(|line| [vec![line.workload.to_owned()], cells(line)].concat())
                .collect(),
        )
    };
    let header = [
        "Rows/s for each server (the paper's)",
        "1, measured",
        "1, simulated",
        "50, simulated",
        "250, simulated",
        "500, simulated",
        "500 over 1",
    ];
    let scaling = table(&header, |Line { measured, simulated, paper, .. }| {
        let rates =
            simulated.iter().zip(paper).map(|(ours, theirs)| format!("{ours:.0} ({theirs})"));
        let kept = format!(
            "{:.0}% ({}%)",
            simulated[3] / simulated[0] * 100.0,
            (paper[3] * 100 + paper[0] / 2) / paper[0]
        );
        [format!("{:.0}", measured[0])].into_iter().chain(rates).chain([kept]).collect()
    });
    let header = ["Rows/s in all, measured / simulated", "1 node", "2 nodes", "4 nodes"];
    let check = table(&header, |line| {
        let pairs = line.measured.iter().zip(&line.simulated_on_one_machine);
        pairs.map(|(real, model)| format!("{real:.0} / {model:.0}")).collect()
    });
    scaling + &check
}
