//! The `ostraca` command.

mod check;
mod commands;
mod family_spec;
mod output;
mod serve;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A Bigtable that you run yourself.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a server
    Serve(serve::Flags),
    /// Read every object of a store, and report what is damaged, missing or leaked
    Fsck(check::Flags),
    #[command(flatten)]
    Client(commands::Command),
}

fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Serve(flags) => serve::run(flags),
        Command::Fsck(flags) => check::run(flags),
        Command::Client(command) => commands::run(command),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // A reader such as `head` has simply seen enough.
    if error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    match error.downcast_ref::<tonic::Status>() {
        Some(status) if status.message().is_empty() => eprintln!("ostraca: {}", status.code()),
        Some(status) => eprintln!("ostraca: {}", status.message()),
        None => eprintln!("ostraca: {error:#}"),
    }
    ExitCode::FAILURE
}
