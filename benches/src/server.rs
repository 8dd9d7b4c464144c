//! Starts servers under test on loopback, and reads what they have used from `/proc`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use ostraca_client::{Client, Options};
use tempfile::TempDir;

use crate::driver::connect;

#[derive(Clone, clap::Args)]
pub struct Ostraca {
    /// The binary to run
    #[arg(long = "ostraca", default_value = "target/release/ostraca")]
    pub binary: PathBuf,
    /// How many nodes to start on the store
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    pub nodes: u8,
    /// Each server's memory
    #[arg(long, default_value = "1GiB")]
    pub memory: ByteSize,
    /// Where to keep temporary stores, and to write results
    #[arg(long, default_value = "target")]
    pub scratch: PathBuf,
}

pub struct Server {
    pub client: Client,
    /// For the workloads, whose token may allow less.
    pub rows: Client,
    pub address: String,

    processes: Vec<Process>,
    _store: Option<TempDir>,
}

/// It is killed when this is dropped.
pub struct Process(pub Child);

impl Ostraca {
    /// The client uses the last node's Bigtable API, unless it is `direct`.
    pub fn start(&self, direct: bool) -> Result<Server> {
        self.start_roles(&vec!["master,tablets,gateway"; self.nodes.into()], direct)
    }

    /// One node with tokens. Its workloads have only the rights in `grants`.
    pub fn start_secured(&self, direct: bool, grants: &[String], tls: bool) -> Result<Server> {
        let folder = tempfile::tempdir_in(&self.scratch)?;
        let [store, certificate, key] =
            ["store", "node.pem", "node.key"].map(|name| folder.path().join(name));
        let token = |name: &str, rights: Vec<String>| {
            let mut command = Command::new(&self.binary);
            let made = command
                .args(["token", "create", name, "--store"])
                .arg(&store)
                .args(rights)
                .output()?;
            anyhow::Ok(String::from_utf8(made.stdout)?.trim().to_owned())
        };
        let root = token("root", vec!["--cluster-admin".into()])?;
        let limited =
            token("rows", grants.iter().map(|grant| format!("--grant={grant}")).collect())?;
        let mut serve = self.serve_command();
        if tls {
            let flags = "req -x509 -nodes -newkey rsa:2048 -subj /CN=node -addext basicConstraints=CA:FALSE \
                -addext subjectAltName=IP:127.0.0.1 -out";
            Command::new("openssl")
                .args(flags.split(' '))
                .arg(&certificate)
                .arg("-keyout")
                .arg(&key)
                .output()?;
            serve
                .arg("--tls-cert")
                .arg(&certificate)
                .arg("--tls-ca")
                .arg(&certificate)
                .arg("--tls-key")
                .arg(&key);
        }
        let (process, address) = listen(serve.arg("--store").arg(store))?;
        let [client, rows] = [root, limited].map(|token| {
            let (token, ca_file) = (Some(token), Some(certificate.clone()));
            Client::with_options(
                &address,
                Options { token, ca_file, through_gateway: !direct, ..Options::default() },
            )
        });
        Ok(Server { client, rows, address, processes: vec![process], _store: Some(folder) })
    }

    pub fn start_behind_gateway(&self) -> Result<Server> {
        self.start_roles(
            &[vec!["master,tablets"; self.nodes.into()], vec!["gateway"]].concat(),
            false,
        )
    }

    fn start_roles(&self, roles: &[&str], direct: bool) -> Result<Server> {
        let store = tempfile::tempdir_in(&self.scratch)?;
        let start = |roles| {
            listen(self.serve_command().args(["--roles", roles, "--store"]).arg(store.path()))
        };
        let (processes, addresses): (_, Vec<_>) =
            roles.iter().copied().map(start).collect::<Result<_>>()?;
        let address = addresses[roles.len() - 1].clone();
        Ok(Server { processes, _store: Some(store), ..Server::at(&address, direct) })
    }

    pub fn serve_command(&self) -> Command {
        let mut command = Command::new(&self.binary);
        command.args([
            "serve",
            "--http=off",
            "--listen",
            "127.0.0.1:0",
            "--memory",
            &self.memory.as_u64().to_string(),
        ]);
        command.env("OSTRACA_LOG", "warn");
        command
    }
}

/// Starts a server that ends its first line with its address.
pub fn listen(command: &mut Command) -> Result<(Process, String)> {
    let (mut process, mut line) = (Process::spawn(command.stdout(Stdio::piped()))?, String::new());
    BufReader::new(process.0.stdout.as_mut().context("no output")?).read_line(&mut line)?;
    let address = line.trim().rsplit_once([' ', '=']).context("the server did not start")?.1;
    Ok((process, address.to_owned()))
}

/// User and system time of all a process's threads.
pub fn cpu_seconds(process: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap_or_default();
    let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
    let ticks: f64 = fields.skip(11).take(2).filter_map(|field| field.parse::<f64>().ok()).sum();
    ticks / rustix::param::clock_ticks_per_second() as f64
}

pub fn disk_bytes_read(process: u32) -> u64 {
    counter(process, "io", "read_bytes:").unwrap_or(0)
}

fn counter(process: u32, file: &str, label: &str) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/{process}/{file}")).ok()?;
    text.split_once(label)?.1.split_whitespace().next()?.parse().ok()
}

impl Server {
    pub fn at(endpoint: &str, direct: bool) -> Self {
        Self {
            client: connect(endpoint, direct),
            rows: connect(endpoint, direct),
            address: endpoint.to_owned(),
            processes: Vec::new(),
            _store: None,
        }
    }

    pub fn emulator(binary: &Path) -> Result<Self> {
        Self::other(Command::new(binary).args(["-host", "127.0.0.1", "-port", "0"]))
    }

    pub fn null() -> Result<Self> {
        Self::other(Command::new(std::env::current_exe()?).arg("null-server"))
    }

    fn other(command: &mut Command) -> Result<Self> {
        let (process, address) = listen(command)?;
        Ok(Self { processes: vec![process], ..Self::at(&address, false) })
    }

    pub fn cpu_seconds(&self) -> f64 {
        self.processes.iter().map(|process| cpu_seconds(process.0.id())).sum()
    }

    pub fn disk_bytes_read(&self) -> u64 {
        self.processes.iter().map(|process| disk_bytes_read(process.0.id())).sum()
    }

    pub fn peak_memory(&self) -> String {
        let kib = |process: &Process| counter(process.0.id(), "status", "VmHWM:");
        format!("{} MiB", self.processes.iter().filter_map(kib).sum::<u64>() >> 10)
    }
}

impl Process {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        Ok(Self(
            command.spawn().with_context(|| format!("cannot run {:?}", command.get_program()))?,
        ))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}
