//! The `ostraca` command.

mod check;
mod commands;
mod confirm;
mod family_spec;
mod listing;
mod output;
mod serve;
mod stores;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use ostraca_model::Error;
use ostraca_model::text::escaped;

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
    Serve(Box<serve::Flags>),
    /// Read every object of a store, and report what is damaged, missing or leaked
    Fsck(check::Flags),
    #[command(flatten)]
    Client(Box<commands::Command>),
    /// Print a script that completes this command in a shell
    Completions { shell: clap_complete::Shell },
}

const UNUSED_MEMORY_KEPT_MILLIS: std::ffi::c_long = 2_000;
/// Above the largest buffer for a file. By default, one of 32 MiB is given back at once.
const LARGEST_KEPT_KIBIBYTES: std::ffi::c_long = 80 << 10;

fn main() -> ExitCode {
    // Memtables and file buffers come and go all the time, and fresh pages from the kernel cost
    // more than filling them.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, UNUSED_MEMORY_KEPT_MILLIS);
    mimalloc::option_set(
        mimalloc::sys::mi_option_arena_purge_immediate_size,
        LARGEST_KEPT_KIBIBYTES,
    );
    let outcome = match Arguments::parse().command {
        Command::Serve(flags) => serve::run(*flags),
        Command::Fsck(flags) => check::run(flags),
        Command::Client(command) => commands::run(*command),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "ostraca", &mut script);
            std::io::stdout().write_all(&script).map_err(Into::into)
        }
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // A reader such as `head` has simply seen enough.
    if error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    let error = error
        .downcast()
        .map_or_else(|other| other, |status| ostraca_proto::from_status(status).into());
    let advice = error.chain().find_map(|cause| advice(cause.downcast_ref()?));
    let advice = advice.map(|advice| format!("; {advice}")).unwrap_or_default();
    // A message may quote what a user has stored.
    let inert = |letter: char| {
        if letter.is_control() && letter != '\n' {
            escaped(letter.to_string().as_bytes())
        } else {
            letter.into()
        }
    };
    eprintln!("ostraca: {}{advice}", format!("{error:#}").chars().map(inert).collect::<String>());
    ExitCode::FAILURE
}

/// What to do next.
fn advice(error: &Error) -> Option<&'static str> {
    use ostraca_model::ErrorKind::{
        DataLoss, NotFound, PermissionDenied, Unauthenticated, Unavailable, Unknown,
    };
    let says = |words| error.to_string().contains(words);
    Some(match error.kind() {
        Unauthenticated => {
            "set OSTRACA_TOKEN to one from `ostraca token create`, and begin --endpoint with \
             https://, or http:// to send it in the clear"
        }
        PermissionDenied => {
            "an administrator can make a token that has it, with `ostraca token create`"
        }
        NotFound if says("family not found") => {
            "`ostraca table describe` lists the families, and `ostraca table alter --add` adds one"
        }
        NotFound if says("/tables/") => {
            "`ostraca table list` shows the tables of --project and --instance, and `ostraca \
             table create` makes one"
        }
        Unavailable if says("certificate") => {
            "give the certificate that signed the server's as --ca-file, and use a name that it has"
        }
        Unavailable if says("cannot connect") => {
            "start a node with `ostraca serve`, or name one with --endpoint"
        }
        Unavailable | Unknown if says("connection was lost") => {
            "if the node uses TLS, begin --endpoint with https://"
        }
        DataLoss => "`ostraca fsck` shows what is affected",
        _ => return None,
    })
}
