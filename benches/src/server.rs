//! Starts servers under test on loopback, and reads what they have used from `/proc`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use ostraca_client::Client;
use tempfile::TempDir;

use crate::driver::connect;

#[derive(clap::Args)]
pub struct Ostraca {
    /// The binary to run
    #[arg(long = "ostraca", default_value = "target/release/ostraca")]
    binary: PathBuf,
    /// How many nodes to start on the store
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    nodes: u8,
    /// Each one's --memory
    #[arg(long, default_value = "1GiB")]
    memory: String,
    /// Where to make their temporary store
    #[arg(long, default_value = "target")]
    scratch: PathBuf,
}

pub struct Server {
    pub client: Client,
    processes: Vec<Process>,
    _store: Option<TempDir>,
}

struct Process(Child);

impl Ostraca {
    /// The client uses the first node's Bigtable API, unless it is `direct`.
    pub fn start(&self, direct: bool) -> Result<Server> {
        let store = tempfile::tempdir_in(&self.scratch)?;
        let mut command = Command::new(&self.binary);
        command
            .args(["serve", "--listen", "127.0.0.1:0", "--memory", &self.memory, "--store"])
            .arg(store.path())
            .env("OSTRACA_LOG", "warn");
        let (processes, addresses): (_, Vec<_>) =
            (0..self.nodes).map(|_| spawn(&mut command)).collect::<Result<_>>()?;
        Ok(Server { client: connect(&addresses[0], direct), processes, _store: Some(store) })
    }
}

/// Ostraca and the emulator both end their first line with their address.
fn spawn(command: &mut Command) -> Result<(Process, String)> {
    let child = command.stdout(Stdio::piped()).spawn();
    let mut process = Process(child.with_context(|| format!("cannot run {command:?}"))?);
    let mut line = String::new();
    BufReader::new(process.0.stdout.as_mut().context("no output")?).read_line(&mut line)?;
    let address = line.trim().rsplit_once([' ', '=']).context("the server did not start")?.1;
    Ok((process, address.to_owned()))
}

impl Server {
    pub fn at(endpoint: &str) -> Self {
        Self { client: connect(endpoint, false), processes: Vec::new(), _store: None }
    }

    pub fn emulator(binary: &Path) -> Result<Self> {
        let (process, address) =
            spawn(Command::new(binary).args(["-host", "127.0.0.1", "-port", "0"]))?;
        Ok(Self { client: connect(&address, false), processes: vec![process], _store: None })
    }

    /// Adds up a figure from one of each process's files.
    fn total(&self, file: &str, figure: impl Fn(&str) -> Option<f64>) -> Option<f64> {
        let read = |process: &Process| {
            figure(&fs::read_to_string(format!("/proc/{}/{file}", process.0.id())).ok()?)
        };
        self.processes.first().and(self.processes.iter().map(read).sum())
    }

    /// User and system time of all threads, background work included.
    pub fn cpu_seconds(&self) -> Option<f64> {
        let ticks = |stat: &str| {
            stat.rsplit_once(") ")?
                .1
                .split(' ')
                .skip(11)
                .take(2)
                .map(|field| field.parse::<f64>().ok())
                .sum()
        };
        Some(self.total("stat", ticks)? / rustix::param::clock_ticks_per_second() as f64)
    }

    pub fn peak_memory(&self) -> String {
        let kib =
            |status: &str| status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok();
        self.total("status", kib)
            .map_or("unknown".to_owned(), |kib| format!("{:.0} MiB", kib / 1024.0))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}
