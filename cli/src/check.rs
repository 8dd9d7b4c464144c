//! `ostraca fsck`.

use std::io::{Write, stdout};

use anyhow::{Result, ensure};
use ostraca::fsck;
use ostraca_model::RowRange;
use ostraca_runtime::Runtime;

use crate::output::{escaped, size_text};
use crate::stores::{Credentials, open_existing};

#[derive(clap::Args)]
pub struct Flags {
    /// The store to check
    #[arg(long, env = "OSTRACA_STORE", default_value = crate::serve::DEFAULT_STORE, value_name = "URL|DIR")]
    store: String,
    /// The store that holds the commit logs, if that is another
    #[arg(long, env = "OSTRACA_LOG_STORE", value_name = "URL|DIR")]
    log_store: Option<String>,
    #[command(flatten)]
    credentials: Credentials,
    /// First give up this damaged log object, and with it the writes that it held
    #[arg(long, value_name = "OBJECT")]
    discard_log: Option<String>,
    #[command(flatten)]
    consent: crate::confirm::Consent,
}

#[tokio::main]
pub async fn run(flags: Flags) -> Result<()> {
    let runtime = Runtime::real(tokio::runtime::Handle::current());
    let options = flags.credentials.options();
    let open = |location: &String| open_existing(location, options, &runtime);
    let (store, log_store) = (open(&flags.store)?, flags.log_store.as_ref().map(open).transpose()?);
    if let Some(object) = &flags.discard_log {
        flags.consent.ask(&format!("give up {object} and the writes in it"))?;
        fsck::discard_log_object(&store, log_store.as_ref(), object).await?;
    }
    let (report, mut out) = (fsck::check(&store, log_store.as_ref()).await?, stdout());
    for fault in &report.faults {
        writeln!(out, "{}", fault.error)?;
        for (table, rows) in &fault.rows {
            writeln!(out, "  it may hold {} of {}", range_text(rows), escaped(table.as_bytes()))?;
        }
    }
    let is_manifest_whole = report.faults.iter().all(|fault| !fault.rows.is_empty());
    for (name, bytes) in
        if is_manifest_whole { fsck::find_leaks(&store).await? } else { Vec::new() }
    {
        writeln!(
            out,
            "leaked, and safe to delete: {} ({})",
            escaped(name.as_bytes()),
            size_text(bytes)
        )?;
    }
    ensure!(report.faults.is_empty(), "objects damaged or missing: {}", report.faults.len());
    Ok(writeln!(
        out,
        "the store is whole; SSTables read: {}, logs read: {}",
        report.files, report.logs
    )?)
}

fn range_text(RowRange { start, end }: &RowRange) -> String {
    let from = escaped(start);
    match end.as_deref().map(|end| end.strip_suffix(&[0]).ok_or(end)) {
        None => format!("rows from \"{from}\" on"),
        Some(Ok(last)) => format!("rows from \"{from}\" to \"{}\"", escaped(last)),
        Some(Err(end)) => {
            format!("rows from \"{from}\" up to, but not including, \"{}\"", escaped(end))
        }
    }
}
