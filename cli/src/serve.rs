//! `ostraca serve`: its settings, and the life of the process.

use std::io::{IsTerminal, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use ostraca::{Node, NodeSettings};
use ostraca_locks::Etcd;
use ostraca_model::Roles;
use ostraca_runtime::Runtime;
use ostraca_store::{OpenOptions, Store};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::Deserialize;
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:8086";
pub const DEFAULT_STORE: &str = "./ostraca-data";
const DEFAULT_CACHE_SIZE: ByteSize = ByteSize::gib(8);
const UNUSED_MEMORY_KEPT_MILLIS: std::ffi::c_long = 2_000;
const LEAST_MEMORY: ByteSize = ByteSize::mib(64);

const LEAST_SPLIT_SIZE: ByteSize = ByteSize::kib(64);
const LEASES: RangeInclusive<Duration> = Duration::from_millis(500)..=Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
enum Role {
    /// Stand by to be the master
    Master,
    /// Host tablets
    Tablets,
    /// Serve the Bigtable API
    Gateway,
}

/// A flag wins over its variable, and a variable over the file.
#[derive(clap::Args, Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Flags {
    /// Where the data lives: a directory, memory://, or s3://, gs:// or az:// and then
    /// BUCKET/PREFIX [default: ./ostraca-data]
    #[arg(long, env = "OSTRACA_STORE", value_name = "URL|DIR")]
    store: Option<String>,

    /// A second store, with quicker writes, for the commit log alone
    #[arg(long, env = "OSTRACA_LOG_STORE", value_name = "URL|DIR")]
    log_store: Option<String>,

    /// Let a bucket's client get credentials from this machine's metadata service
    #[arg(long, env = "OSTRACA_INSTANCE_CREDENTIALS", num_args = 0..=1, default_missing_value = "true", value_name = "BOOL")]
    instance_credentials: Option<bool>,

    /// A local directory in which to cache a remote store. It is safe to lose
    #[arg(long, env = "OSTRACA_CACHE_DIR", value_name = "DIR")]
    cache_dir: Option<PathBuf>,

    /// The most that the cache directory holds [default: 8GiB]
    #[arg(long, env = "OSTRACA_CACHE_SIZE", value_name = "SIZE")]
    cache_size: Option<ByteSize>,

    /// The address to serve on; port 0 picks a free one [default: 127.0.0.1:8086]
    #[arg(long, env = "OSTRACA_LISTEN", value_name = "HOST:PORT")]
    listen: Option<String>,

    /// Where other nodes and the Rust client reach this one [default: the address it serves on,
    /// with the host's name in place of 0.0.0.0]
    #[arg(long, env = "OSTRACA_ADVERTISE", value_name = "HOST:PORT")]
    advertise: Option<String>,

    /// What this node does [default: all three]
    #[arg(long, env = "OSTRACA_ROLES", value_delimiter = ',', value_name = "ROLE,...")]
    roles: Option<Vec<Role>>,

    /// The lock service: store, or etcd://HOST:PORT[,HOST:PORT...] [default: store]
    #[arg(long, env = "OSTRACA_LOCKS", value_name = "store|URL")]
    locks: Option<String>,

    /// Make --locks the cluster's lock service. Stop every other node first
    #[arg(long)]
    #[serde(skip)]
    switch_locks: bool,

    /// How long this node may be silent before others take its tablets [default: 3s, or 10s with
    /// leases in a bucket]
    #[arg(long, env = "OSTRACA_LEASE", value_name = "DURATION")]
    lease: Option<String>,

    /// As master, split a tablet that grows beyond this [default: 256MiB]
    #[arg(long, env = "OSTRACA_SPLIT_SIZE", value_name = "SIZE")]
    split_size: Option<ByteSize>,

    /// As master, move and merge tablets, and split busy ones, unasked [default: true]
    #[arg(long, env = "OSTRACA_BALANCE", num_args = 0..=1, default_missing_value = "true", value_name = "BOOL")]
    balance: Option<bool>,

    /// The memory for memtables, caches and requests [default: 2GiB]
    #[arg(long, env = "OSTRACA_MEMORY", value_name = "SIZE")]
    memory: Option<ByteSize>,

    /// How long a deleted table can be undeleted [default: 24h]
    #[arg(long, env = "OSTRACA_UNDELETE_WINDOW", value_name = "DURATION")]
    undelete_window: Option<String>,

    /// Allow an address other than loopback. Whoever can reach it can read and delete everything
    #[arg(long, env = "OSTRACA_INSECURE", num_args = 0..=1, default_missing_value = "true", value_name = "BOOL")]
    insecure: Option<bool>,

    /// Start although the log store is lost for good, giving up the writes that only it held
    #[arg(long)]
    #[serde(skip)]
    abandon_log: bool,

    /// A TOML file whose keys are the names of these flags
    #[arg(long, env = "OSTRACA_CONFIG", value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,
}

impl Flags {
    fn with_config_file(self) -> Result<Self> {
        let Some(path) = &self.config else { return Ok(self) };
        let read = || Ok::<Self, anyhow::Error>(toml::from_str(&std::fs::read_to_string(path)?)?);
        let file = read().with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self {
            store: self.store.or(file.store),
            log_store: self.log_store.or(file.log_store),
            instance_credentials: self.instance_credentials.or(file.instance_credentials),
            cache_dir: self.cache_dir.or(file.cache_dir),
            cache_size: self.cache_size.or(file.cache_size),
            listen: self.listen.or(file.listen),
            advertise: self.advertise.or(file.advertise),
            roles: self.roles.or(file.roles),
            locks: self.locks.or(file.locks),
            lease: self.lease.or(file.lease),
            split_size: self.split_size.or(file.split_size),
            balance: self.balance.or(file.balance),
            memory: self.memory.or(file.memory),
            undelete_window: self.undelete_window.or(file.undelete_window),
            insecure: self.insecure.or(file.insecure),
            ..self
        })
    }

    fn node_settings(&self) -> Result<NodeSettings> {
        let mut settings = NodeSettings {
            abandon_log: self.abandon_log,
            switch_locks: self.switch_locks,
            ..NodeSettings::default()
        };
        if let Some(roles) = &self.roles {
            ensure!(!roles.is_empty(), "--roles names no role");
            let [master, tablets, gateway] =
                [Role::Master, Role::Tablets, Role::Gateway].map(|role| roles.contains(&role));
            settings.roles = Roles { master, tablets, gateway };
        }
        if let Some(text) = &self.lease {
            let lease = humantime::parse_duration(text).context("--lease")?;
            ensure!(LEASES.contains(&lease), "--lease is {text}, but must be from 500ms to 10min");
            settings.lease = Some(lease);
        }
        if let Some(size) = self.split_size {
            ensure!(
                size >= LEAST_SPLIT_SIZE,
                "--split-size is {size}, but must be at least {LEAST_SPLIT_SIZE}"
            );
            settings.placement.split_bytes = size.as_u64();
        }
        settings.placement.balance = self.balance != Some(false);
        if let Some(memory) = self.memory {
            ensure!(
                memory >= LEAST_MEMORY,
                "--memory is {memory}, but must be at least {LEAST_MEMORY}"
            );
            settings.memory_bytes = memory.as_u64().try_into()?;
        }
        if let Some(window) = &self.undelete_window {
            settings.undelete_window =
                humantime::parse_duration(window).context("--undelete-window")?;
        }
        Ok(settings)
    }

    /// The main store, and the log's if it has one of its own.
    fn open_stores(&self, runtime: &Runtime) -> Result<(Store, Option<Store>)> {
        let options = OpenOptions { instance_credentials: self.instance_credentials == Some(true) };
        let location = self.store.as_deref().unwrap_or(DEFAULT_STORE);
        ensure!(self.log_store.as_deref() != Some(location), "--log-store is the same as --store");
        ensure!(
            self.log_store.as_deref() != Some("memory://"),
            "a log in memory:// would lose acknowledged writes"
        );
        ensure!(
            self.cache_dir.is_some() || self.cache_size.is_none(),
            "--cache-size needs --cache-dir"
        );
        let mut store = Store::open(location, options, runtime)?;
        if let Some(folder) = &self.cache_dir {
            let size = self.cache_size.unwrap_or(DEFAULT_CACHE_SIZE);
            store = store.with_disk_cache(folder, size.as_u64(), runtime)?;
        }
        let log_store =
            self.log_store.as_ref().map(|location| Store::open(location, options, runtime));
        Ok((store, log_store.transpose()?))
    }

    fn advertised(&self, listening: &str) -> Result<String> {
        let bound: SocketAddr = listening.parse()?;
        let address = match &self.advertise {
            Some(address) => address.clone(),
            None if bound.ip().is_unspecified() => {
                format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), bound.port())
            }
            None => listening.to_owned(),
        };
        let unknown =
            || format!("others could not find this node at {address}; give --advertise HOST:PORT");
        address.to_socket_addrs().with_context(unknown)?;
        Ok(address)
    }

    async fn etcd(&self) -> Result<Option<Etcd>> {
        match self.locks.as_deref() {
            None | Some("store") => Ok(None),
            Some(url) => Ok(Some(Etcd::connect(url).await.context("--locks")?)),
        }
    }

    fn address(&self) -> Result<&str> {
        let address = self.listen.as_deref().unwrap_or(DEFAULT_ADDRESS);
        let mut resolved =
            address.to_socket_addrs().with_context(|| format!("--listen {address}"))?;
        if self.insecure != Some(true) && resolved.any(|address| !address.ip().is_loopback()) {
            bail!(
                "{address} is not a loopback address, and Ostraca checks no credentials; add --insecure to serve there anyway"
            );
        }
        Ok(address)
    }
}

pub fn run(flags: Flags) -> Result<()> {
    let flags = flags.with_config_file()?;
    let filter =
        EnvFilter::try_from_env("OSTRACA_LOG").unwrap_or_else(|_| "warn,ostraca=info".into());
    let colour = std::io::stderr().is_terminal();
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(colour)
        .init();
    // Open files and connections share this limit. If it cannot be raised, the old one serves.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).ok();

    // Memtables come and go all the time, and fresh pages from the kernel cost more than filling them.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, UNUSED_MEMORY_KEPT_MILLIS);

    let cores = std::thread::available_parallelism()?.get();
    let background = Builder::new_multi_thread()
        .worker_threads(cores.div_ceil(2).max(2))
        .thread_name("background")
        .enable_all()
        .build()?;
    // Two at least, as one may be syncing the log.
    let requests = Builder::new_multi_thread()
        .worker_threads(cores.max(2))
        .thread_name("requests")
        .enable_all()
        .build()?;
    let outcome = requests.block_on(serve(&flags, Runtime::real(background.handle().clone())));
    // What still runs is a compaction that the next start will redo, so it is not waited for.
    std::mem::forget((requests, background));
    outcome
}

async fn serve(flags: &Flags, runtime: Runtime) -> Result<()> {
    let (settings, address) = (flags.node_settings()?, flags.address()?);

    let listener = runtime
        .transport()
        .listen(address)
        .await
        .with_context(|| format!("cannot listen on {address}"))?;
    let address = listener.address.clone();
    let (advertise, etcd) = (Some(flags.advertised(&address)?), flags.etcd().await?);
    let (store, log_store) = flags.open_stores(&runtime)?;
    let settings = NodeSettings { advertise, etcd, log_store, ..settings };
    let location = store.location().to_owned();
    let mut node = Node::start(listener, store, settings, runtime).await?;

    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop_signal = async || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    tracing::info!("serving {location} on {address}");
    // Nobody may be reading, and that is no reason to stop.
    writeln!(std::io::stdout(), "export BIGTABLE_EMULATOR_HOST={address}").ok();
    tokio::select! {
        error = node.failure() => bail!(error),
        () = stop_signal() => tracing::info!("handing over before exit"),
    }
    tokio::select! {
        stopped = node.stop() => stopped.context("the flush failed; the log still holds every acknowledged write"),
        () = stop_signal() => bail!("stopped before the flush ended; the log holds every acknowledged write"),
    }
}
