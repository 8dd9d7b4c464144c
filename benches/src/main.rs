//! Benchmarks and drills. `docs/performance.md` has the method and the results.

mod batch;
mod compare;
mod data;
mod distant;
mod drill;
mod driver;
mod engines;
mod features;
mod load;
mod paper;
mod server;
mod shapes;
mod steady;
mod workload;

use std::path::Path;

use anyhow::Result;
use clap::Parser;
use ostraca_runtime::Runtime;
use tokio::runtime::Builder;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
enum Benchmark {
    /// The Bigtable paper's table: six workloads on real and simulated clusters
    Paper(paper::Settings),
    /// The same calls to Ostraca, HBase, Google's emulator and a server that does nothing
    Peers(compare::Settings),
    /// One tablet in this process, beside RocksDB and SlateDB
    Engines(engines::Settings),
    /// Filters, increments, admin calls and start-up, through each interface
    Features(features::Settings),
    /// Ten minutes of random writes with reads: how far the rate ever falls
    Steady(steady::Settings),
    /// Many times more random writes than fit in memory: peak memory and write amplification
    Load(load::Settings),
    /// Bulk loads, Flight, export, import and copy, beside writes and scans through the API
    Batch(batch::Settings),
    /// A store with a bucket's latency: commit rates, cold scans and the request bill
    Distant,
    /// Reads of one cell from huge rows, and past many deleted rows
    Shapes(server::Ostraca),
    /// Kills, freezes, splits and moves in a cluster: nothing is lost, and how long it pauses
    Drill(drill::Settings),
    #[command(hide = true)]
    NullServer,
}

fn main() -> Result<()> {
    let benchmark = Benchmark::parse();
    // A client has one thread, so that it takes no more than one core from the server.
    let mut threads = match benchmark {
        Benchmark::NullServer | Benchmark::Engines(_) => Builder::new_multi_thread(),
        _ => Builder::new_current_thread(),
    };
    let threads = threads.enable_all().build()?;
    let runtime = Runtime::real(threads.handle().clone());
    threads.block_on(async {
        match benchmark {
            Benchmark::Paper(settings) => paper::run(settings, runtime.random()).await,
            Benchmark::Peers(settings) => compare::run(settings, runtime.random()).await,
            Benchmark::Engines(settings) => engines::run(settings, runtime).await,
            Benchmark::Features(settings) => features::run(settings).await,
            Benchmark::Steady(settings) => steady::run(settings).await,
            Benchmark::Load(settings) => load::run(settings).await,
            Benchmark::Drill(settings) => drill::run(settings, runtime.random()).await,
            Benchmark::Batch(settings) => batch::run(settings).await,
            Benchmark::Distant => distant::run().await,
            Benchmark::Shapes(ostraca) => shapes::run(ostraca).await,
            Benchmark::NullServer => compare::null::serve().await,
        }
    })
}

fn markdown(header: &[&str], rows: Vec<Vec<String>>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::ASCII_MARKDOWN).set_header(header).add_rows(rows);
    format!("{table}\n\n")
}

/// Prints the tables, and writes them and the figures to `NAME.md` and `NAME.json`.
fn publish(folder: &Path, name: &str, tables: &str, figures: &impl serde::Serialize) -> Result<()> {
    print!("{tables}");
    std::fs::write(folder.join(format!("{name}.md")), tables)?;
    Ok(std::fs::write(folder.join(format!("{name}.json")), serde_json::to_vec_pretty(figures)?)?)
}
