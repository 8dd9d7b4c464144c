//! `ostraca status`.

use std::io::{Write, stdout};

use anyhow::Result;
use ostraca_client::Client;
use ostraca_proto::v1::{ServerStatus, TableStatus, TabletStatus};
use serde_json::{Value, json};

use crate::listing::{Field, Listing};
use crate::output::escaped;

#[derive(clap::Args)]
pub struct Status {
    /// List every tablet, and not only those that are in motion or being compacted
    #[arg(long)]
    tablets: bool,
    /// Print one JSON object, with request counts too
    #[arg(long, conflicts_with = "format")]
    json: bool,
    #[command(flatten)]
    listing: Listing,
}

impl Status {
    pub async fn run(self, client: Client) -> Result<()> {
        let (status, listing) = (client.status(self.tablets).await?, self.listing);
        if self.json {
            let mut object = json!(status);
            object["tablets"] =
                status.tablets.iter().map(ostraca_gateway::tablet_json).collect::<Value>();
            return Ok(writeln!(stdout(), "{object:#}")?);
        }
        let note = |text: &str| {
            if listing.is_for_people() { writeln!(stdout(), "{text}") } else { Ok(()) }
        };
        note(&format!(
            "master {}, store {}, {}\n",
            status.master,
            escaped(status.store.as_bytes()),
            status.lock_service
        ))?;
        let names =
            ["server", "state", "roles", "tablets", "stored", "memtables", "rows_per_second"];
        listing.print(names, status.servers.into_iter().map(server_fields))?;
        note("")?;
        listing.print(
            ["table", "tablets", "files", "stored"],
            status.tables.into_iter().map(table_fields),
        )?;
        if !status.tablets.is_empty() {
            note("")?;
            let names = [
                "tablet_of",
                "start",
                "end",
                "server",
                "stored",
                "rows_per_second",
                "motion",
                "compacting",
            ];
            listing.print(names, status.tablets.into_iter().map(tablet_fields))?;
        }
        Ok(())
    }
}

fn server_fields(server: ServerStatus) -> [Field; 7] {
    [
        server.address.into(),
        server.state.into(),
        Field::list(server.roles),
        server.tablets.into(),
        Field::size(server.stored_bytes),
        Field::size(server.memtable_bytes),
        server.rows_per_second.into(),
    ]
}

fn table_fields(table: TableStatus) -> [Field; 4] {
    [table.name.into(), table.tablets.into(), table.files.into(), Field::size(table.stored_bytes)]
}

fn tablet_fields(tablet: TabletStatus) -> [Field; 8] {
    let motion = tablet.motion_name();
    [
        tablet.table.into(),
        Field::key(&tablet.start_key),
        Field::key(&tablet.end_key),
        tablet.server.into(),
        Field::size(tablet.stored_bytes),
        tablet.rows_per_second.into(),
        motion.into(),
        tablet.compacting.into(),
    ]
}
