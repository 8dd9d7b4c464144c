//! Benchmarks that drive a server through the Bigtable API. `docs/performance.md` has the method
//! and the results.

mod distant;
mod drill;
mod driver;
mod load;
mod paper;
mod server;
mod shapes;

use anyhow::Result;
use clap::Parser;
use ostraca_runtime::Runtime;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
enum Benchmark {
    /// The six workloads of the Bigtable paper, against one server after another
    Paper(paper::Settings),
    /// Many times more random writes than fit in memory: peak memory and write amplification
    Load(load::Settings),
    /// A store with a bucket's latency: commit rates, cold scans and the request bill
    Distant,
    /// Reads of one cell from huge rows, and past many deleted rows
    Shapes(server::Ostraca),
    /// Kills, freezes, splits and moves in a cluster: nothing is lost, and how long it pauses
    Drill(drill::Settings),
}

fn main() -> Result<()> {
    // One thread, so that the client takes no more than one core from the server.
    let client = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let runtime = Runtime::real(client.handle().clone());
    client.block_on(async {
        match Benchmark::parse() {
            Benchmark::Paper(settings) => paper::run(settings, &runtime).await,
            Benchmark::Load(settings) => load::run(settings).await,
            Benchmark::Drill(settings) => drill::run(settings, runtime.random()).await,
            Benchmark::Distant => distant::run().await,
            Benchmark::Shapes(ostraca) => shapes::run(ostraca).await,
        }
    })
}

fn print_markdown(header: &[&str], rows: Vec<Vec<String>>) {
    let mut table = comfy_table::Table::new();
    println!(
        "{}\n",
        table.load_preset(comfy_table::presets::ASCII_MARKDOWN).set_header(header).add_rows(rows)
    );
}
