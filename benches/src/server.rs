//! Starts a server under test on loopback, and reads what it has used from `/proc`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use ostraca_client::Client;
use ostraca_runtime::Runtime;
use tempfile::TempDir;

#[derive(clap::Args)]
pub struct Ostraca {
    /// The binary to run
    #[arg(long = "ostraca", default_value = "target/release/ostraca")]
    binary: PathBuf,
    /// Its --memory
    #[arg(long, default_value = "1GiB")]
    memory: String,
    /// Where to make its temporary store
    #[arg(long, default_value = "target")]
    scratch: PathBuf,
}

pub struct Server {
    pub client: Client,
    process: Option<Child>,
    _store: Option<TempDir>,
}

impl Ostraca {
    pub fn start(&self, runtime: &Runtime) -> Result<Server> {
        let store = tempfile::tempdir_in(&self.scratch)?;
        let mut command = Command::new(&self.binary);
        command
            .args(["serve", "--listen", "127.0.0.1:0", "--memory", &self.memory, "--store"])
            .arg(store.path());
        Server::spawn(command.env("OSTRACA_LOG", "warn"), Some(store), runtime)
    }
}

impl Server {
    pub fn at(endpoint: &str, runtime: &Runtime) -> Self {
        Self {
            client: Client::new(runtime, endpoint, "bench", "bench"),
            process: None,
            _store: None,
        }
    }

    pub fn emulator(binary: &Path, runtime: &Runtime) -> Result<Self> {
        Self::spawn(Command::new(binary).args(["-host", "127.0.0.1", "-port", "0"]), None, runtime)
    }

    /// Both servers end their first line with their address.
    fn spawn(command: &mut Command, store: Option<TempDir>, runtime: &Runtime) -> Result<Self> {
        let mut process = command
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot run {command:?}"))?;
        let mut line = String::new();
        BufReader::new(process.stdout.as_mut().context("no output")?).read_line(&mut line)?;
        let address = line.trim().rsplit_once([' ', '=']).context("the server did not start")?.1;
        Ok(Self {
            client: Self::at(address, runtime).client.clone(),
            process: Some(process),
            _store: store,
        })
    }

    fn read_proc(&self, file: &str) -> Option<String> {
        fs::read_to_string(format!("/proc/{}/{file}", self.process.as_ref()?.id())).ok()
    }

    /// User and system time of all its threads, background work included.
    pub fn cpu_seconds(&self) -> Option<f64> {
        let stat = self.read_proc("stat")?;
        let ticks = stat
            .rsplit_once(") ")?
            .1
            .split(' ')
            .skip(11)
            .take(2)
            .map(|field| field.parse::<f64>().ok());
        Some(ticks.sum::<Option<f64>>()? / rustix::param::clock_ticks_per_second() as f64)
    }

    pub fn peak_memory(&self) -> String {
        let kib = || {
            self.read_proc("status")?
                .split_once("VmHWM:")?
                .1
                .split_whitespace()
                .next()?
                .parse::<u64>()
                .ok()
        };
        kib().map_or("unknown".to_owned(), |kib| format!("{} MiB", kib >> 10))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(process) = &mut self.process {
            process.kill().and_then(|()| process.wait()).ok();
        }
    }
}
