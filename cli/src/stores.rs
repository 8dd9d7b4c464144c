//! Opens a store for a command.

use std::path::Path;

use anyhow::{Result, ensure};
use ostraca_runtime::Runtime;
use ostraca_store::{OpenOptions, Store};

#[derive(Clone, Copy, clap::Args)]
pub struct Credentials {
    /// Let a bucket's client get credentials from this machine's metadata service
    #[arg(long, global = true, env = "OSTRACA_INSTANCE_CREDENTIALS")]
    instance_credentials: bool,
}

impl Credentials {
    pub fn options(self) -> OpenOptions {
        OpenOptions { instance_credentials: self.instance_credentials }
    }
}

/// Opening a directory would create it.
pub fn open_existing(location: &str, options: OpenOptions, runtime: &Runtime) -> Result<Store> {
    let path = location.trim_prefix("file://");
    ensure!(path.contains("://") || Path::new(path).is_dir(), "{location} is not a directory");
    Ok(Store::open(location, options, runtime)?)
}
