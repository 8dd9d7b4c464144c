//! The commands that talk to a running server.

mod groups;
mod layout;
mod rows;
mod selection;
mod snapshots;
mod status;
mod tables;
mod target;
mod tokens;
mod transfer;

use std::io::{Write, stdout};

use anyhow::Result;
use clap::{Args, Subcommand};
use ostraca_client::Client;
use ostraca_proto::v1::{CollectGarbageRequest, DiscardFileRequest};
use ostraca_runtime::Runtime;
use tokio::runtime::Builder;

use crate::output::spinner;
use target::Target;

#[derive(Subcommand)]
pub enum Command {
    /// Create, list, describe, alter and drop tables
    #[command(subcommand_required = true)]
    Table(Aimed<Nested<tables::Command>>),
    /// Write cells to one row, atomically
    Put(Aimed<rows::Put>),
    /// Add to a counter, and print its new value
    Increment(Aimed<rows::Increment>),
    /// Count the rows that have any of the chosen cells
    Count(Aimed<rows::Count>),
    /// Read rows by key
    Get(Aimed<rows::Get>),
    /// Read a range of rows
    Scan(Aimed<rows::Scan>),
    /// Delete a row, some of its columns, or many rows
    Delete(Aimed<rows::Delete>),
    /// Write a consistent copy of a table's cells as Parquet, JSON Lines or CSV
    Export(Aimed<transfer::Export>),
    /// Load files into a table, all or nothing
    Import(Aimed<transfer::Import>),
    /// Copy a table and its schema from one Bigtable endpoint to another
    Copy(Aimed<transfer::Copy>),
    /// Write a table's memtables to SSTables
    Flush(Aimed<OneTable>),
    /// Flush a table and merge its SSTables
    Compact(Aimed<Compact>),
    /// Delete now all garbage that nothing can reach
    Gc(Target),
    /// Give up a damaged file of a table, and the cells in it
    Discard(Aimed<Discard>),
    /// Set how a table's families are stored
    Group(Aimed<Nested<groups::Command>>),
    /// Pin a table's state, and go back to it
    Snapshot(Aimed<Nested<snapshots::Command>>),
    /// Make, list and revoke access tokens
    Token(Aimed<tokens::Tokens>),
    /// Make a tablet start at each key
    Split(Aimed<layout::Boundaries>),
    /// Join the tablet that starts at each key to the one before it
    Merge(Aimed<layout::Boundaries>),
    /// Hand a tablet to another server
    Move(Aimed<layout::Move>),
    /// Move every tablet off a server, and keep it empty
    Drain(Aimed<layout::Drain>),
    /// Show the servers, the tables, and the tablets that are in motion
    Status(Aimed<status::Status>),
}

/// A command's own arguments, and the server to send it to.
#[derive(Args)]
pub struct Aimed<T: Args> {
    #[command(flatten)]
    own: T,
    #[command(flatten)]
    target: Target,
}

#[derive(Args)]
pub struct Nested<T: Subcommand> {
    #[command(subcommand)]
    command: T,
}

#[derive(Args)]
pub struct OneTable {
    table: String,
}

#[derive(Args)]
pub struct Compact {
    table: String,
    /// Rewrite every tablet whole, dropping deleted and expired cells
    #[arg(long)]
    major: bool,
}

#[derive(Args)]
pub struct Discard {
    table: String,
    /// As `fsck` names it, such as data/3-17.sst
    file: String,
    #[command(flatten)]
    consent: crate::confirm::Consent,
}

pub fn run(command: Command) -> Result<()> {
    let mut threads = match command {
        Command::Export(_) | Command::Copy(_) => Builder::new_multi_thread(),
        _ => Builder::new_current_thread(),
    };
    let threads = threads.enable_all().build()?;
    let outcome = threads.block_on(dispatch(command, Runtime::real(threads.handle().clone())));
    // An import that has failed may still be waiting for input.
    threads.shutdown_background();
    outcome
}

async fn dispatch(command: Command, runtime: Runtime) -> Result<()> {
    let client = Target::client;
    match command {
        Command::Export(Aimed { own, target }) => own.run(client(target), runtime).await,
        Command::Import(Aimed { own, target }) => own.run(client(target), runtime).await,
        Command::Copy(Aimed { own, target }) => own.run(target).await,
        Command::Table(Aimed { own, target }) => own.command.run(client(target)).await,
        Command::Put(Aimed { own, target }) => own.run(client(target)).await,
        Command::Increment(Aimed { own, target }) => own.run(client(target)).await,
        Command::Count(Aimed { own, target }) => own.run(client(target)).await,
        Command::Token(Aimed { own, target }) => own.run(client(target), runtime).await,
        Command::Get(Aimed { own, target }) => own.run(client(target)).await,
        Command::Scan(Aimed { own, target }) => own.run(client(target)).await,
        Command::Delete(Aimed { own, target }) => own.run(client(target)).await,
        Command::Flush(Aimed { own, target }) => {
            let _until_done = spinner("flushing");
            Ok(client(target).table(&own.table).flush().await?)
        }
        Command::Compact(Aimed { own, target }) => {
            let _until_done = spinner("compacting");
            Ok(client(target).table(&own.table).compact(own.major).await?)
        }
        Command::Discard(Aimed { own, target }) => {
            own.consent.ask(&format!("give up {} and the cells in it", own.file))?;
            let client = client(target);
            let request =
                DiscardFileRequest { table: client.table(&own.table).name(), file: own.file };
            Ok(client.admin().discard_file(request).await.map(drop)?)
        }
        Command::Gc(target) => collect_garbage(client(target)).await,
        Command::Group(Aimed { own, target }) => own.command.run(client(target)).await,
        Command::Snapshot(Aimed { own, target }) => {
            own.command.run(client(target), runtime.now_micros()).await
        }
        Command::Split(Aimed { own, target }) => own.split(client(target)).await,
        Command::Merge(Aimed { own, target }) => own.merge(client(target)).await,
        Command::Move(Aimed { own, target }) => own.run(client(target)).await,
        Command::Drain(Aimed { own, target }) => own.run(client(target)).await,
        Command::Status(Aimed { own, target }) => own.run(client(target)).await,
    }
}

async fn collect_garbage(client: Client) -> Result<()> {
    let collected = client.admin().collect_garbage(CollectGarbageRequest {}).await?.into_inner();
    writeln!(stdout(), "objects deleted: {}", collected.deleted_objects)?;
    if collected.files_in_use > 0 {
        writeln!(stdout(), "files kept for running reads: {}", collected.files_in_use)?;
    }
    Ok(())
}
