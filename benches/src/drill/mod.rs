//! Drills for a cluster of real processes. Each fails if the cluster gives a wrong answer or
//! loses a write, and prints how long it took to recover.

mod cluster;
mod failures;
mod layout;
mod traffic;

use std::path::PathBuf;

use anyhow::Result;

use cluster::Cluster;

#[derive(clap::Args)]
pub struct Settings {
    /// Which to run [default: all]
    #[arg(value_enum)]
    drills: Vec<Drill>,
    /// The binary to run
    #[arg(long = "ostraca", default_value = "target/release/ostraca")]
    binary: PathBuf,
    /// A bucket's URL or a directory, under which each drill makes its own store [default: a
    /// temporary directory]
    #[arg(long)]
    store: Option<String>,
    /// The nodes' --locks
    #[arg(long, default_value = "store")]
    locks: String,
    /// Rows of 1,000 bytes to load just before a kill, so that there is more log to replay
    #[arg(long, default_value_t = 0)]
    backlog: u64,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Drill {
    /// kill -9 the master under load, and then its successor
    KillMaster,
    /// kill -9 another node under load, and then one that is taking its tablets
    KillServer,
    /// kill -9 the only master in the middle of a split and a move, and start another later
    Masterless,
    /// SIGSTOP the master, and then another node, until each has been replaced
    Freeze,
    /// Load a table from empty, and add a node
    Growth,
    /// Split, merge and move a busy tablet
    Pauses,
    /// Scan during continuous splits, merges and moves
    Scans,
    /// Compare a commit, and an idle cluster, at 100 and 10,000 tablets
    Scale,
}

pub async fn run(settings: Settings, tag: u64) -> Result<()> {
    let all = <Drill as clap::ValueEnum>::value_variants();
    for &drill in if settings.drills.is_empty() { all } else { &settings.drills } {
        let scratch = tempfile::tempdir_in("target")?;
        let root = settings.store.clone().unwrap_or_else(|| scratch.path().display().to_string());
        let cluster = &mut Cluster::new(&settings, format!("{root}/{tag:x}-{drill:?}"));
        let findings = match drill {
            Drill::KillMaster => failures::kill(cluster, true, settings.backlog).await,
            Drill::KillServer => failures::kill(cluster, false, settings.backlog).await,
            Drill::Masterless => failures::masterless(cluster).await,
            Drill::Freeze => failures::freeze(cluster).await,
            Drill::Growth => layout::growth(cluster).await,
            Drill::Pauses => layout::pauses(cluster).await,
            Drill::Scans => layout::scans(cluster).await,
            Drill::Scale => layout::scale(cluster).await,
        };
        println!(
            "{drill:?}: {}",
            findings.map_err(|error| error.context(format!("{drill:?} failed")))?
        );
    }
    Ok(())
}
