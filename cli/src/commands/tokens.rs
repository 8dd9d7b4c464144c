//! `ostraca token`.

use std::io::{Write, stdout};

use anyhow::{Context, Result, bail, ensure};
use ostraca_client::Client;
use ostraca_gateway::Registry;
use ostraca_manifest::Follower;
use ostraca_model::ErrorKind;
use ostraca_proto::v1::{CreateTokenRequest, Grant, ListTokensRequest, RevokeTokenRequest, Token};
use ostraca_runtime::Runtime;
use ostraca_store::Store;

use crate::confirm::Consent;
use crate::listing::{Field, Listing};
use crate::stores::{Credentials, open_existing};

#[derive(clap::Args)]
pub struct Tokens {
    #[command(subcommand)]
    command: Command,
    /// Work on this store rather than through a server, as the first token needs
    #[arg(long, global = true, value_name = "URL|DIR")]
    store: Option<String>,
    #[command(flatten)]
    credentials: Credentials,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a token, and print it this once
    #[command(group(clap::ArgGroup::new("rights").required(true).multiple(true).args(["grants", "cluster_admin", "monitor"])))]
    Create {
        name: String,
        /// read, write or admin, on a table of --instance, on one of its families, or with * on
        /// the whole instance; may be repeated
        #[arg(long = "grant", value_name = "LEVEL:TABLE[:FAMILY]")]
        grants: Vec<String>,
        /// Allow everything, making tokens included
        #[arg(long)]
        cluster_admin: bool,
        /// Allow status, metrics and the console, without its rows
        #[arg(long)]
        monitor: bool,
    },
    /// List the tokens and their grants
    List(Listing),
    /// End a token. Every node refuses it within about a second
    Revoke {
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Tokens {
    pub async fn run(self, client: Client, runtime: Runtime) -> Result<()> {
        let options = self.credentials.options();
        let open = |location: &String| match self.command {
            Command::Create { .. } => Ok(Store::open(location, options, &runtime)?),
            _ => open_existing(location, options, &runtime),
        };
        let registry =
            self.store.as_ref().map(open).transpose()?.map(|store| Registry { store, runtime });
        match self.command {
            Command::Create { name, grants, cluster_admin, monitor } => {
                let on_cluster = [("admin", cluster_admin), ("monitor", monitor)]
                    .into_iter()
                    .filter(|(_, is_given)| *is_given);
                let on_cluster = on_cluster.map(|(level, _)| {
                    Ok(Grant { level: level.into(), resource: "*".into(), family: String::new() })
                });
                let grants = grants
                    .iter()
                    .map(|text| parse_grant(text, &client))
                    .chain(on_cluster)
                    .collect::<Result<_>>()?;
                let request = CreateTokenRequest { name, grants };
                let secret = match registry {
                    Some(registry) => {
                        check_no_open_node(&registry).await?;
                        registry.create(request).await?
                    }
                    None => client.admin().create_token(request).await?.into_inner().secret,
                };
                Ok(writeln!(stdout(), "{secret}")?)
            }
            Command::List(listing) => {
                let tokens = match registry {
                    Some(registry) => registry.list().await?,
                    None => {
                        client.admin().list_tokens(ListTokensRequest {}).await?.into_inner().tokens
                    }
                };
                Ok(listing.print(["name", "created", "grants"], tokens.into_iter().map(fields))?)
            }
            Command::Revoke { name, consent } => {
                consent
                    .ask(&format!("revoke token {name}, which stops the programs that use it"))?;
                match registry {
                    Some(registry) => Ok(registry.revoke(&name).await?),
                    None => Ok(client
                        .admin()
                        .revoke_token(RevokeTokenRequest { name })
                        .await
                        .map(drop)?),
                }
            }
        }
    }
}

/// A node looks only as it starts whether there are tokens, and so would go on letting anyone in.
async fn check_no_open_node(registry: &Registry) -> Result<()> {
    match ostraca_manifest::check_marked(&registry.store).await {
        Err(error) if *error.kind() == ErrorKind::NotFound => return Ok(()),
        marked => marked?,
    }
    let manifest = Follower::new(registry.store.clone()).current().await?;
    if let (false, Some((_, server))) = (registry.is_in_use().await?, manifest.hosts().next()) {
        bail!(
            "the node at {} is running, or was not stopped cleanly; stop every node with SIGTERM \
             before making the first token",
            server.peer.address
        );
    }
    Ok(())
}

fn parse_grant(text: &str, client: &Client) -> Result<Grant> {
    let (level, scope) = text
        .split_once(':')
        .with_context(|| format!("{text:?} is not of the form LEVEL:TABLE[:FAMILY]"))?;
    let (table, family) = scope.split_once(':').unwrap_or((scope, ""));
    ensure!(!scope.ends_with(':'), "{text:?} names no family after its last colon");
    let resource =
        if table == "*" { client.instance().to_owned() } else { client.table(table).name() };
    Ok(Grant { level: level.to_owned(), resource, family: family.to_owned() })
}

fn fields(token: Token) -> [Field; 3] {
    let text = |Grant { level, resource, family }| match &*resource {
        "*" => format!("{level}:cluster"),
        _ if family.is_empty() => format!("{level}:{resource}"),
        _ => format!("{level}:{resource}:{family}"),
    };
    [
        token.name.into(),
        Field::time(Some(token.created_micros)),
        Field::list(token.grants.into_iter().map(text).collect()),
    ]
}
