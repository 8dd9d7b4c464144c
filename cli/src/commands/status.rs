//! `ostraca status`.

use std::io::{Write, stdout};

use anyhow::Result;
use ostraca_client::Client;
use ostraca_proto::v1::{ClusterStatus, TabletStatus};
use serde_json::{Value, json};

use crate::output::{escaped, json_member, print_table, size_text};

#[derive(clap::Args)]
pub struct Status {
    /// List every tablet, and not only those that are being split, merged, moved or recovered
    #[arg(long)]
    tablets: bool,
    /// Print one JSON object, with request counts too
    #[arg(long)]
    json: bool,
}

impl Status {
    pub async fn run(self, client: Client) -> Result<()> {
        let mut status = client.status(self.tablets).await?;
        if !self.json {
            return print(status);
        }
        let tablets = std::mem::take(&mut status.tablets);
        let mut object = json!(status);
        object["tablets"] = tablets.iter().map(tablet_json).collect();
        Ok(writeln!(stdout(), "{object:#}")?)
    }
}

fn motion_text(tablet: &TabletStatus) -> String {
    tablet.motion().as_str_name().to_lowercase()
}

fn tablet_json(tablet: &TabletStatus) -> Value {
    let mut object = json!({
        "table": tablet.table,
        "server": tablet.server,
        "stored_bytes": tablet.stored_bytes,
        "rows_per_second": tablet.rows_per_second,
        "motion": motion_text(tablet),
    });
    for (name, key) in [("start_key", &tablet.start_key), ("end_key", &tablet.end_key)] {
        let (suffix, text) = json_member(key);
        object[format!("{name}{suffix}")] = text.into();
    }
    object
}

fn print(status: ClusterStatus) -> Result<()> {
    writeln!(
        stdout(),
        "master {}, store {}, {}\n",
        status.master,
        status.store,
        status.lock_service
    )?;
    let servers = status.servers.into_iter().map(|server| {
        [
            server.address,
            server.state,
            server.roles.join(","),
            server.tablets.to_string(),
            size_text(server.stored_bytes),
            size_text(server.memtable_bytes),
            server.rows_per_second.to_string(),
        ]
    });
    print_table(["SERVER", "STATE", "ROLES", "TABLETS", "STORED", "MEMTABLES", "ROWS/S"], servers)?;
    writeln!(stdout())?;
    let tables = status.tables.into_iter().map(|table| {
        [
            escaped(table.name.as_bytes()),
            table.tablets.to_string(),
            table.files.to_string(),
            size_text(table.stored_bytes),
        ]
    });
    print_table(["TABLE", "TABLETS", "FILES", "STORED"], tables)?;
    if status.tablets.is_empty() {
        return Ok(());
    }
    writeln!(stdout())?;
    let tablets = status.tablets.iter().map(|tablet| {
        [
            escaped(tablet.table.as_bytes()),
            escaped(&tablet.start_key),
            escaped(&tablet.end_key),
            tablet.server.clone(),
            size_text(tablet.stored_bytes),
            tablet.rows_per_second.to_string(),
            motion_text(tablet),
        ]
    });
    Ok(print_table(["TABLET OF", "START", "END", "SERVER", "STORED", "ROWS/S", "MOTION"], tablets)?)
}
