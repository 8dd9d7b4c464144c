//! `ostraca snapshot`.

use anyhow::Result;
use humantime::Duration;
use ostraca_client::Client;
use ostraca_proto::admin::id_of;
use ostraca_proto::v1::{
    CreateSnapshotRequest, DeleteSnapshotRequest, ListSnapshotsRequest, SetSnapshotExpiryRequest,
    Snapshot, SnapshotRequest,
};

use crate::output::{print_table, size_text, time_text};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Pin a table as it is now. Read it as TABLE@SNAPSHOT
    Create {
        table: String,
        snapshot: String,
        /// Delete it after this long [default: never]
        #[arg(long, value_name = "DURATION")]
        expire_in: Option<Duration>,
    },
    /// List the instance's snapshots, backups included
    List,
    /// Change when a snapshot is deleted
    Expire {
        snapshot: String,
        /// After this long from now
        #[arg(long = "in", value_name = "DURATION", required_unless_present = "never")]
        expire_in: Option<Duration>,
        /// Keep it until it is deleted by hand
        #[arg(long, conflicts_with = "expire_in")]
        never: bool,
    },
    /// Delete a snapshot
    Delete { snapshot: String },
    /// Make a new table from a snapshot
    Restore { snapshot: String, new_table: String },
    /// Put a table back as it was in one of its snapshots. Later writes are lost
    Rollback { table: String, snapshot: String },
}

impl Command {
    pub async fn run(self, client: Client, now_micros: i64) -> Result<()> {
        let (mut admin, name) = (client.admin(), |id: String| client.table(&id).name());
        let instance = client.instance().to_owned();
        let after = |life: Duration| {
            now_micros.saturating_add(life.as_micros().try_into().unwrap_or(i64::MAX))
        };
        let shown = match self {
            Self::Create { table, snapshot: id, expire_in } => {
                let request = CreateSnapshotRequest {
                    table: name(table),
                    id,
                    expires_micros: expire_in.map(after),
                };
                vec![admin.create_snapshot(request).await?.into_inner()]
            }
            Self::List => {
                admin
                    .list_snapshots(ListSnapshotsRequest { instance })
                    .await?
                    .into_inner()
                    .snapshots
            }
            Self::Expire { snapshot: id, expire_in, never: _ } => {
                let request =
                    SetSnapshotExpiryRequest { instance, id, expires_micros: expire_in.map(after) };
                vec![admin.set_snapshot_expiry(request).await?.into_inner()]
            }
            Self::Delete { snapshot: id } => {
                return Ok(admin
                    .delete_snapshot(DeleteSnapshotRequest { instance, id })
                    .await
                    .map(drop)?);
            }
            Self::Restore { snapshot: id, new_table } => {
                return Ok(admin
                    .restore_snapshot(SnapshotRequest { table: name(new_table), id })
                    .await
                    .map(drop)?);
            }
            Self::Rollback { table, snapshot: id } => {
                return Ok(admin
                    .roll_back(SnapshotRequest { table: name(table), id })
                    .await
                    .map(drop)?);
            }
        };
        let row = |snapshot: Snapshot| {
            [
                snapshot.id,
                id_of(&snapshot.table).to_owned(),
                time_text(snapshot.taken_micros),
                snapshot.expires_micros.map_or("never".to_owned(), time_text),
                size_text(snapshot.stored_bytes),
            ]
        };
        Ok(print_table(
            ["SNAPSHOT", "TABLE", "TAKEN", "EXPIRES", "SIZE"],
            shown.into_iter().map(row),
        )?)
    }
}
