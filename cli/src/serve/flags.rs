//! The settings of `ostraca serve`.

use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use ostraca::NodeSettings;
use ostraca_locks::Etcd;
use ostraca_model::Roles;
use ostraca_runtime::Runtime;
use ostraca_store::{OpenOptions, Store};
use serde::Deserialize;

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:8086";
pub const DEFAULT_STORE: &str = "./ostraca-data";
const DEFAULT_CACHE_SIZE: ByteSize = ByteSize::gib(8);
const LEAST_MEMORY: ByteSize = ByteSize::mib(64);
const LEAST_SPLIT_SIZE: ByteSize = ByteSize::kib(64);
const LEASES: RangeInclusive<Duration> = Duration::from_millis(500)..=Duration::from_mins(10);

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

#[derive(Clone, Copy, PartialEq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum LogFormat {
    Text,
    Json,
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
    pub listen: Option<String>,

    /// The address of the console, /metrics and /healthz [default: 127.0.0.1:8087, if it is free]
    #[arg(long, env = "OSTRACA_HTTP", value_name = "HOST:PORT|off")]
    pub http: Option<String>,

    /// Names that the console is reached by, beside localhost, addresses and the advertised name
    #[arg(long, env = "OSTRACA_HTTP_HOST", value_delimiter = ',', value_name = "NAME,...")]
    http_host: Option<Vec<String>>,

    /// This node's certificate and then any intermediate ones, as PEM. Both ports then use TLS
    #[arg(long, env = "OSTRACA_TLS_CERT", value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,

    /// Its private key, as PEM
    #[arg(long, env = "OSTRACA_TLS_KEY", value_name = "FILE")]
    pub tls_key: Option<PathBuf>,

    /// The PEM certificates that the nodes' own are checked against [default: the system's]
    #[arg(long, env = "OSTRACA_TLS_CA", value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,

    /// How to write the log to standard error [default: text]
    #[arg(long, env = "OSTRACA_LOG_FORMAT")]
    pub log_format: Option<LogFormat>,

    /// Log each read or write that takes this long [default: 1s]
    #[arg(long, env = "OSTRACA_SLOW_CALL", value_name = "DURATION")]
    slow_call: Option<String>,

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

    /// Allow an address other than loopback without TLS or tokens. With no tokens, whoever can
    /// reach it can read and delete everything
    #[arg(long, env = "OSTRACA_INSECURE", num_args = 0..=1, default_missing_value = "true", value_name = "BOOL")]
    pub insecure: Option<bool>,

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
    pub fn with_config_file(self) -> Result<Self> {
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
            http: self.http.or(file.http),
            http_host: self.http_host.or(file.http_host),
            tls_cert: self.tls_cert.or(file.tls_cert),
            tls_key: self.tls_key.or(file.tls_key),
            tls_ca: self.tls_ca.or(file.tls_ca),
            log_format: self.log_format.or(file.log_format),
            slow_call: self.slow_call.or(file.slow_call),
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

    pub fn node_settings(&self) -> Result<NodeSettings> {
        let mut settings = NodeSettings {
            abandon_log: self.abandon_log,
            switch_locks: self.switch_locks,
            http_hosts: self.http_host.clone().unwrap_or_default(),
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
        if let Some(time) = &self.slow_call {
            settings.slow_call = humantime::parse_duration(time).context("--slow-call")?;
        }
        Ok(settings)
    }

    /// The main store, and the log's if it has one of its own.
    pub fn open_stores(&self, runtime: &Runtime) -> Result<(Store, Option<Store>)> {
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

    pub fn advertised(&self, listening: &str) -> Result<String> {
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

    pub async fn etcd(&self) -> Result<Option<Etcd>> {
        match self.locks.as_deref() {
            None | Some("store") => Ok(None),
            Some(url) => Ok(Some(Etcd::connect(url).await.context("--locks")?)),
        }
    }
}
