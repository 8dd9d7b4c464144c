//! `export`, `import` and `copy`.

use std::io::{Write, stdout};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use ostraca_client::Client;
use ostraca_runtime::Runtime;
use ostraca_store::Store;
use ostraca_transfer::{self as transfer, Flight, Format, Side, Source};

use super::selection::{Cells, Rows, micros};
use super::target::Target;
use crate::output::{byte_bar, row_counter, size_text};
use crate::stores::{Credentials, open_existing};

const CLOUD_DATA_HOST: &str = "bigtable.googleapis.com";
const CLOUD_ADMIN_HOST: &str = "bigtableadmin.googleapis.com";

#[derive(Args)]
pub struct Export {
    /// A table, or TABLE@SNAPSHOT
    table: String,
    /// An empty or new directory, or s3://, gs:// or az:// and then BUCKET/PREFIX
    #[arg(value_name = "DEST")]
    destination: String,
    /// parquet, jsonl, csv or tsv
    #[arg(long, default_value = "parquet")]
    format: Format,
    #[command(flatten)]
    rows: Rows,
    #[command(flatten)]
    cells: Cells,
    /// Read this store's files, with no server
    #[arg(long, value_name = "URL|DIR")]
    store: Option<String>,
    /// How many splits to work on at a time. Each takes about 80 MiB [default: one for each core,
    /// up to 8]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    #[command(flatten)]
    credentials: Credentials,
}

impl Export {
    pub async fn run(self, client: Client, runtime: Runtime) -> Result<()> {
        let options = self.credentials.options();
        let scan = self.cells.scan(client.table(&self.table).name(), self.rows.range());
        let source = match &self.store {
            Some(store) => {
                Source::in_store(
                    &open_existing(store, options, &runtime)?,
                    &scan.table,
                    runtime.clone(),
                )
                .await?
            }
            None => Source::Server(Flight::new(&client)),
        };
        let destination = Store::open(&self.destination, options, &runtime)?;
        let export = transfer::Export {
            source,
            destination,
            format: self.format,
            jobs: self
                .jobs
                .map_or(std::thread::available_parallelism()?.get().min(8), NonZeroUsize::get),
            progress: byte_bar(),
        };
        let listing = export.run(&scan).await?;
        drop(export);
        let size = size_text(listing.files.iter().map(|file| file.bytes).sum());
        Ok(writeln!(
            stdout(),
            "cells: {}, files: {}, size: {size}",
            listing.cells,
            listing.files.len()
        )?)
    }
}

#[derive(Args)]
pub struct Import {
    table: String,
    /// CSV, TSV, JSON Lines or Parquet, plain or .gz, .zst or .bz2; or the DEST of an export
    #[arg(required = true, value_name = "FILE")]
    files: Vec<String>,
    /// The column that holds the row key. Without it the files hold cells, as an export's do
    #[arg(long, value_name = "COLUMN", requires = "family")]
    key: Option<String>,
    /// The family in which each other column becomes a qualifier
    #[arg(long, requires = "key")]
    family: Option<String>,
    /// For cells that have none [default: when the import began]
    #[arg(long, value_name = "TIME", value_parser = micros)]
    timestamp: Option<i64>,
    /// parquet, jsonl, csv or tsv [default: by each file's name]
    #[arg(long)]
    format: Option<Format>,
    /// In CSV and TSV, take a quote as a character like any other
    #[arg(long)]
    no_quotes: bool,
    /// Delete the table's rows in the same commit
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    consent: crate::confirm::Consent,
    #[command(flatten)]
    credentials: Credentials,
}

impl Import {
    pub async fn run(self, client: Client, runtime: Runtime) -> Result<()> {
        if self.replace {
            self.consent.ask(&format!("delete every row that {} has now", self.table))?;
        }
        let import = transfer::Import {
            rows: self.key.zip(self.family),
            timestamp_micros: self.timestamp,
            format: self.format,
            no_quotes: self.no_quotes,
            replace: self.replace,
            buckets: self.credentials.options(),
            progress: byte_bar(),
        };
        let table = client.table(&self.table).name();
        let totals = import.run(&Flight::new(&client), table, &self.files, &runtime).await?;
        Ok(writeln!(stdout(), "records: {}, cells: {}", totals.records, totals.cells)?)
    }
}

#[derive(Args)]
pub struct Copy {
    /// A table at --endpoint, or TABLE@SNAPSHOT
    table: String,
    /// The table to make [default: the same name]
    new_table: Option<String>,
    /// Where to copy it; https://bigtable.googleapis.com is Cloud Bigtable [default: --endpoint]
    #[arg(long, value_name = "HOST:PORT")]
    to: Option<String>,
    /// [default: --project]
    #[arg(long, value_name = "PROJECT")]
    to_project: Option<String>,
    /// [default: --instance]
    #[arg(long, value_name = "INSTANCE")]
    to_instance: Option<String>,
    /// The token for --to
    #[arg(long, env = "OSTRACA_TO_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    to_token: Option<String>,
    /// The PEM certificates to trust for --to [default: the system's]
    #[arg(long, value_name = "FILE")]
    to_ca_file: Option<PathBuf>,
    /// A shell command that prints a fresh token for the source, such as `gcloud auth
    /// print-access-token`
    #[arg(long, value_name = "COMMAND")]
    token_command: Option<String>,
    /// The same for the destination
    #[arg(long, value_name = "COMMAND")]
    to_token_command: Option<String>,
    /// Where to keep progress, so that the same command carries on [default:
    /// ostraca-copy-TABLE.json]
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    /// How many key ranges to work on at a time
    #[arg(long, value_name = "N", default_value = "4")]
    jobs: NonZeroUsize,
}

impl Copy {
    pub async fn run(self, from: Target) -> Result<()> {
        let new_table = self
            .new_table
            .unwrap_or_else(|| self.table.split('@').next().unwrap_or_default().to_owned());
        // One endpoint's token is never sent to another.
        let elsewhere = |endpoint| Target {
            endpoint,
            token: self.to_token,
            ca_file: self.to_ca_file,
            ..from.clone()
        };
        let mut to = self.to.map_or_else(|| from.clone(), elsewhere);
        to.project = self.to_project.unwrap_or(to.project);
        to.instance = self.to_instance.unwrap_or(to.instance);
        let copy = transfer::Copy {
            state_file: self
                .state
                .unwrap_or_else(|| format!("ostraca-copy-{new_table}.json").into()),
            from: side(from, self.table, self.token_command),
            to: side(to, new_table, self.to_token_command),
            jobs: self.jobs.get(),
            progress: row_counter(),
        };
        let rows = copy.run().await?;
        drop(copy);
        Ok(writeln!(stdout(), "rows: {rows}")?)
    }
}

fn side(target: Target, table: String, token_command: Option<String>) -> Side {
    let endpoint = target.endpoint.clone();
    let connect = move || {
        let token = token_command.as_deref().map(fresh_token).transpose()?.or(target.token.clone());
        let data = Target { token, through_gateway: true, ..target.clone() };
        let admin = Target {
            endpoint: data.endpoint.replace(CLOUD_DATA_HOST, CLOUD_ADMIN_HOST),
            ..data.clone()
        };
        Ok((data.client(), admin.client()))
    };
    Side { endpoint, table, connect: Box::new(connect) }
}

fn fresh_token(command: &str) -> Result<String> {
    let mut shell = std::process::Command::new("sh");
    let output = shell
        .args(["-c", command])
        .stderr(std::process::Stdio::inherit())
        .output()
        .context("cannot run sh")?;
    ensure!(output.status.success(), "the token command failed: {}", output.status);
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}
