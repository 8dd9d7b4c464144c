//! `ostraca status`.

use std::io::{Write, stdout};

use anyhow::Result;
use ostraca_client::Client;
use ostraca_proto::v1::GetStatusRequest;

use crate::output::{print_table, size_text};

#[derive(clap::Args)]
pub struct Status {
    /// Print one JSON object, with request counts too
    #[arg(long)]
    json: bool,
}

impl Status {
    pub async fn run(self, client: Client) -> Result<()> {
        let status = client.admin().get_status(GetStatusRequest {}).await?.into_inner();
        if self.json {
            return Ok(writeln!(stdout(), "{}", serde_json::to_string_pretty(&status)?)?);
        }
        writeln!(stdout(), "master {}, store {}\n", status.master, status.store)?;
        let servers = status.servers.into_iter().map(|server| {
            [server.address, server.tablets.to_string(), size_text(server.memtable_bytes)]
        });
        print_table(["SERVER", "TABLETS", "MEMTABLES"], servers)?;
        writeln!(stdout())?;
        let tables = status.tables.into_iter().map(|table| {
            let name = table.name.escape_debug().to_string();
            [
                name,
                table.tablets.to_string(),
                table.files.to_string(),
                size_text(table.stored_bytes),
            ]
        });
        Ok(print_table(["TABLE", "TABLETS", "FILES", "STORED"], tables)?)
    }
}
