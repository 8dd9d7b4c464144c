//! `ostraca serve`: the life of the process.

mod flags;
mod security;

use std::io::{IsTerminal, Write};

use anyhow::{Context, Result, bail};
use ostraca::{Node, NodeSettings};
use ostraca_gateway::{Registry, new_secret};
use ostraca_runtime::{Listener, Runtime, Secured, Tcp, Tls, Transport};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use flags::LogFormat;
pub use flags::{DEFAULT_ADDRESS, DEFAULT_STORE, Flags};
use security::Defences;

const DEFAULT_HTTP_ADDRESS: &str = "127.0.0.1:8087";

pub fn run(flags: Flags) -> Result<()> {
    let flags = flags.with_config_file()?;
    start_log(flags.log_format);
    let tls = security::tls(&flags.tls_cert, &flags.tls_key, &flags.tls_ca)?;
    let transport = Secured { tls: tls.clone(), token: Some(new_secret()) };
    // Open files and connections share this limit. If it cannot be raised, the old one serves.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).ok();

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
    let outcome = requests.block_on(serve(
        &flags,
        tls,
        Runtime::over(transport, background.handle().clone()),
    ));
    // What still runs is a compaction that the next start will redo, so it is not waited for.
    std::mem::forget((requests, background));
    outcome
}

fn start_log(format: Option<LogFormat>) {
    let filter =
        EnvFilter::try_from_env("OSTRACA_LOG").unwrap_or_else(|_| "warn,ostraca=info".into());
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    match format {
        Some(LogFormat::Json) => log.json().flatten_event(true).init(),
        _ => log.with_ansi(std::io::stderr().is_terminal()).init(),
    }
}

/// A second node on a machine goes without a console, unless it is given a port for one.
async fn listen_for_http(address: Option<&str>, tls: Option<&Tls>) -> Result<Option<Listener>> {
    let listener = match (address, Tcp.listen(address.unwrap_or(DEFAULT_HTTP_ADDRESS)).await) {
        (_, Ok(listener)) => listener,
        (Some(address), Err(error)) => bail!("cannot listen on {address}: {error}"),
        (None, Err(_)) => return Ok(None),
    };
    Ok(Some(match tls {
        Some(tls) => tls.wrap(listener, "http/1.1")?,
        None => listener,
    }))
}

async fn until_in_use(registry: &Registry) {
    while registry.is_in_use().await != Ok(true) {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    }
}

async fn serve(flags: &Flags, tls: Option<Tls>, runtime: Runtime) -> Result<()> {
    let (settings, address) =
        (flags.node_settings()?, flags.listen.as_deref().unwrap_or(DEFAULT_ADDRESS));
    let (store, log_store) = flags.open_stores(&runtime)?;
    let registry = Registry { store: store.clone(), runtime: runtime.clone() };
    let has_tokens = registry.is_in_use().await?;
    // The first token is refused while a tablet server runs, but nothing shows that other nodes do.
    let may_be_left_open = !has_tokens && !settings.roles.tablets;
    let defences =
        Defences { has_tls: tls.is_some(), has_tokens, are_waived: flags.insecure == Some(true) };
    let wants_http = flags.http.as_deref() != Some("off");
    defences.check("--listen", address)?;
    flags
        .http
        .iter()
        .filter(|_| wants_http)
        .try_for_each(|address| defences.check("--http", address))?;

    let listener = runtime
        .transport()
        .listen(address)
        .await
        .with_context(|| format!("cannot listen on {address}"))?;
    let address = listener.address.clone();
    let (advertise, etcd) = (flags.advertised(&address)?, flags.etcd().await?);
    if let Some(tls) = &tls {
        tls.check_own_identity(&advertise).await.with_context(|| {
            format!("other nodes would refuse this one's certificate at {advertise}; check --tls-ca and --advertise")
        })?;
    }
    let http =
        if wants_http { listen_for_http(flags.http.as_deref(), tls.as_ref()).await? } else { None };
    let settings = NodeSettings { advertise: Some(advertise), etcd, log_store, ..settings };
    let location = store.location().to_owned();
    let mut node = Node::start(listener, store, settings, runtime).await?;

    if let Some(listener) = http {
        let scheme = if tls.is_some() { "https" } else { "http" };
        tracing::info!("the console is at {scheme}://{}", listener.address);
        node.serve_http(listener);
    } else if wants_http {
        tracing::info!("no console here, as {DEFAULT_HTTP_ADDRESS} is taken; --http gives another");
    }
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
    let scheme = if tls.is_some() { "https://" } else { "" };
    writeln!(std::io::stdout(), "export BIGTABLE_EMULATOR_HOST={scheme}{address}").ok();
    tokio::select! {
        error = node.failure() => bail!(error),
        () = until_in_use(&registry), if may_be_left_open => bail!("the cluster now has tokens; start this node again"),
        () = stop_signal() => tracing::info!("handing over before exit"),
    }
    tokio::select! {
        stopped = node.stop() => stopped.context("the flush failed; the log still holds every acknowledged write"),
        () = stop_signal() => bail!("stopped before the flush ended; the log holds every acknowledged write"),
    }
}
