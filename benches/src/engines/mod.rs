//! Storage engines with no network in the way. Each has the paper's rows, bloom filters, no
//! compression, and a cache of the same size in front of the operating system's.

mod tablet;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ostraca_runtime::Runtime;
use ostraca_tablet_server::MemoryPlan;

use crate::compare::case::Effort;
use crate::compare::sample::median;
use crate::markdown;

const WORKLOADS: [&str; 3] =
    ["synced writes, 64 writers", "random reads, one thread", "scan, one thread"];
const WRITERS: u64 = 64;

#[derive(clap::Args)]
pub struct Settings {
    /// The path of RocksDB's `db_bench`
    #[arg(long)]
    rocksdb: Option<PathBuf>,
    /// The path of the program in benches/peers/slatedb
    #[arg(long)]
    slatedb: Option<PathBuf>,
    /// Where to keep temporary stores, and to write results
    #[arg(long, default_value = "target")]
    scratch: PathBuf,
    #[command(flatten)]
    effort: Effort,
}

/// Each repeat's rows a second, for each of [`WORKLOADS`].
type Rates = [Vec<f64>; 3];

pub async fn run(
    Settings { rocksdb, slatedb, scratch, effort }: Settings,
    runtime: Runtime,
) -> Result<()> {
    let (memory, folder) = (MemoryPlan::new(1 << 30), || tempfile::tempdir_in(&scratch));
    let cache_bytes = memory.caches.block_bytes + memory.caches.row_bytes;
    let mut engines =
        vec![("tablet", tablet::measure(folder()?.path(), memory, effort, &runtime).await?)];
    if let Some(program) = rocksdb {
        engines
            .push(("RocksDB", measure_rocksdb(&program, folder()?.path(), cache_bytes, effort)?));
    }
    if let Some(program) = slatedb {
        let Effort { rows, seconds, repeats } = effort;
        let (folder, numbers) = (folder()?, format!("{rows} {seconds} {repeats} {cache_bytes}"));
        let report = output(Command::new(program).arg(folder.path()).args(numbers.split(' ')))?;
        engines.push(("SlateDB", ["write", "read", "scan"].map(|name| rates(&report, name))));
    }
    ensure!(
        engines.iter().flat_map(|(_, rates)| rates).all(|rates| !rates.is_empty()),
        "an engine gave no figures"
    );
    let header: Vec<_> =
        ["Rows/s"].into_iter().chain(engines.iter().map(|(name, _)| *name)).collect();
    let line = |(at, workload): (usize, &str)| {
        let cells = engines.iter().map(|(_, rates)| format!("{:.0}", median(rates[at].clone())));
        [workload.to_owned()].into_iter().chain(cells).collect()
    };
    crate::publish(
        &scratch,
        "engines",
        &markdown(&header, WORKLOADS.into_iter().enumerate().map(line).collect()),
        &engines,
    )
}

fn output(command: &mut Command) -> Result<String> {
    let output =
        command.output().with_context(|| format!("cannot run {:?}", command.get_program()))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// From the lines that are like `NAME ... 1234 ops/sec`.
fn rates(report: &str, name: &str) -> Vec<f64> {
    let rate = |line: &str| line.split_once(" ops/sec")?.0.rsplit(' ').next()?.parse().ok();
    report.lines().filter(|line| line.starts_with(name)).filter_map(rate).collect()
}

fn measure_rocksdb(
    program: &Path,
    folder: &Path,
    cache_bytes: usize,
    effort: Effort,
) -> Result<Rates> {
    let bench = |benchmarks: &str, repeats: u8, flags: &str| {
        let settings = format!(
            "--benchmarks={} --num={} --key_size=16 --value_size=1000 --compression_type=none \
             --compression_ratio=1 --bloom_bits=10 --cache_size={cache_bytes} {flags}",
            vec![benchmarks; repeats.into()].join(","),
            effort.rows,
        );
        output(
            Command::new(program)
                .arg(format!("--db={}", folder.display()))
                .args(settings.split_whitespace()),
        )
    };
    let duration = format!("--duration={}", effort.seconds.ceil());
    let writes =
        bench("fillrandom", effort.repeats, &format!("--sync=1 --threads={WRITERS} {duration}"))?;
    bench("fillseq,flush", 1, "")?;
    let reads = bench("readrandom", effort.repeats, &format!("--use_existing_db=1 {duration}"))?;
    let scans = bench("readseq", effort.repeats, "--use_existing_db=1")?;
    Ok([rates(&writes, "fillrandom"), rates(&reads, "readrandom"), rates(&scans, "readseq")])
}
