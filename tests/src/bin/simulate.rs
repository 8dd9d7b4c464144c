//! Runs the simulation for a range of seeds, such as `0..10000`, and prints what occurred.

use anyhow::{Context, Result, ensure};
use tracing_subscriber::EnvFilter;

fn main() -> Result<()> {
    let seeds = std::env::args().nth(1).unwrap_or_default();
    let (first, end) = seeds.split_once("..").context("usage: simulate FIRST..END")?;
    let seeds = first.parse()?..end.parse()?;
    if let Ok(filter) = EnvFilter::try_from_env("OSTRACA_LOG") {
        tracing_subscriber::fmt().with_env_filter(filter).without_time().with_ansi(false).init();
    }
    let (counts, failures) = ostraca_tests::simulation::run_many(seeds.clone());
    counts.iter().for_each(|(what, count)| println!("{count:>10}  {what}"));
    ensure!(failures == 0, "{failures} of {} seeds failed", seeds.count());
    Ok(())
}
