//! The flags that say which server a command is for.

use std::path::PathBuf;

use clap::Args;
use ostraca_client::{Client, Options};

#[derive(Args, Clone)]
#[command(next_help_heading = "Server")]
pub struct Target {
    /// Any node's address; begin it with https:// for TLS
    #[arg(long, global = true, env = "BIGTABLE_EMULATOR_HOST", default_value = crate::serve::DEFAULT_ADDRESS, value_name = "HOST:PORT")]
    pub endpoint: String,
    /// The project that table names belong to
    #[arg(long, global = true, env = "OSTRACA_PROJECT", default_value = "local")]
    pub project: String,
    /// The instance that table names belong to
    #[arg(long, global = true, env = "OSTRACA_INSTANCE", default_value = "local")]
    pub instance: String,
    /// An access token. The variable keeps it out of the list of processes
    #[arg(long, global = true, env = "OSTRACA_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// The PEM certificates to trust [default: the system's]
    #[arg(long, global = true, env = "OSTRACA_CA_FILE", value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
    /// Reach rows through the endpoint, where the other nodes' addresses cannot be reached
    #[arg(long, global = true, env = "OSTRACA_THROUGH_GATEWAY")]
    pub through_gateway: bool,
}

impl Target {
    pub fn client(self) -> Client {
        let Self { endpoint, project, instance, token, ca_file, through_gateway } = self;
        Client::with_options(
            &endpoint,
            Options { project, instance, token, ca_file, through_gateway, ..Options::default() },
        )
    }
}
