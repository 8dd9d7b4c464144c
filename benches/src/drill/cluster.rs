//! Nodes on loopback that share one store.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ostraca_client::Client;
use ostraca_proto::v1::{ClusterStatus, Motion};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep, timeout};

use super::Settings;
use crate::driver::connect;

/// Far longer than any recovery should take, so that reaching it means a hang.
pub const PATIENCE: Duration = Duration::from_mins(2);

pub struct Cluster {
    binary: PathBuf,
    pub store: String,
    locks: String,
    nodes: BTreeMap<String, Child>,
}

impl Cluster {
    pub fn new(settings: &Settings, store: String) -> Self {
        Self {
            binary: settings.binary.clone(),
            store,
            locks: settings.locks.clone(),
            nodes: BTreeMap::new(),
        }
    }

    /// Returns its address once it is serving.
    pub async fn start(&mut self, flags: &[&str]) -> Result<String> {
        let mut node = Command::new(&self.binary)
            .args(["serve", "--listen", "127.0.0.1:0", "--memory", "1GiB"])
            .args(["--store", &self.store, "--locks", &self.locks])
            .args(flags)
            .env("OSTRACA_LOG", std::env::var("OSTRACA_LOG").unwrap_or("error".into()))
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot run {}", self.binary.display()))?;
        let mut lines = BufReader::new(node.stdout.take().context("no output")?).lines();
        let line = timeout(PATIENCE, lines.next_line()).await??.unwrap_or_default();
        let address = line.split_once('=').context("the node did not start")?.1.to_owned();
        self.nodes.insert(address.clone(), node);
        Ok(address)
    }

    pub async fn start_several<const N: usize>(&mut self, flags: &[&str]) -> Result<[String; N]> {
        let mut addresses = [const { String::new() }; N];
        for address in &mut addresses {
            *address = self.start(flags).await?;
        }
        Ok(addresses)
    }

    pub fn signal(&self, address: &str, signal: Signal) -> Result<()> {
        let id =
            self.nodes.get(address).and_then(Child::id).and_then(|id| Pid::from_raw(id as i32));
        Ok(kill_process(id.context("no such node")?, signal)?)
    }

    pub async fn kill(&mut self, address: &str) -> Result<()> {
        Ok(self.nodes.remove(address).context("no such node")?.kill().await?)
    }
}

/// Polls the node until the cluster's status is as wanted.
pub async fn status_when(
    node: &str,
    wanted: &str,
    holds: impl Fn(&ClusterStatus) -> bool,
) -> Result<ClusterStatus> {
    let (client, started): (Client, _) = (connect(node, false), Instant::now());
    loop {
        match timeout(PATIENCE, client.status(true)).await? {
            Ok(status) if holds(&status) => return Ok(status),
            last if started.elapsed() > PATIENCE => bail!("never saw {wanted}; at last: {last:#?}"),
            _ => sleep(Duration::from_millis(5) + started.elapsed() / 50).await,
        }
    }
}

pub fn is_settled(status: &ClusterStatus, nodes: usize) -> bool {
    status.servers.len() == nodes
        && status.servers.iter().all(|server| server.state == "up")
        && status.tablets.iter().all(|tablet| tablet.motion() == Motion::Still)
}
