//! `ostraca snapshot`.

use anyhow::Result;
use humantime::Duration;
use ostraca_client::Client;
use ostraca_proto::admin::id_of;
use ostraca_proto::v1::{
    CreateSnapshotRequest, DeleteSnapshotRequest, ListSnapshotsRequest, SetSnapshotExpiryRequest,
    Snapshot, SnapshotRequest,
};

use crate::confirm::Consent;
use crate::listing::{Field, Listing};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Pin a table as it is now. Read it as TABLE@SNAPSHOT
    Create {
        table: String,
        snapshot: String,
        /// Delete it after this long [default: never]
        #[arg(long, value_name = "DURATION")]
        expire_in: Option<Duration>,
        #[command(flatten)]
        listing: Listing,
    },
    /// List the instance's snapshots, backups included
    List(Listing),
    /// Change when a snapshot is deleted
    Expire {
        snapshot: String,
        /// After this long from now
        #[arg(long = "in", value_name = "DURATION", required_unless_present = "never")]
        expire_in: Option<Duration>,
        /// Keep it until it is deleted by hand
        #[arg(long, conflicts_with = "expire_in")]
        never: bool,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        listing: Listing,
    },
    /// Delete a snapshot
    Delete {
        snapshot: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Make a new table from a snapshot
    Restore { snapshot: String, new_table: String },
    /// Put a table back as it was in one of its snapshots. Later writes are lost
    Rollback {
        table: String,
        snapshot: String,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Command {
    pub async fn run(self, client: Client, now_micros: i64) -> Result<()> {
        let (mut admin, name) = (client.admin(), |id: String| client.table(&id).name());
        let instance = client.instance().to_owned();
        let after = |life: Duration| {
            now_micros.saturating_add(life.as_micros().try_into().unwrap_or(i64::MAX))
        };
        let listing = match self {
            Self::Create { listing, .. } | Self::List(listing) | Self::Expire { listing, .. } => {
                listing
            }
            _ => Listing::default(),
        };
        let shown = match self {
            Self::Create { table, snapshot: id, expire_in, .. } => {
                let request = CreateSnapshotRequest {
                    table: name(table),
                    id,
                    expires_micros: expire_in.map(after),
                };
                vec![admin.create_snapshot(request).await?.into_inner()]
            }
            Self::List(_) => {
                admin
                    .list_snapshots(ListSnapshotsRequest { instance })
                    .await?
                    .into_inner()
                    .snapshots
            }
            Self::Expire { snapshot: id, expire_in, consent, .. } => {
                expire_in.iter().try_for_each(|life| {
                    consent.ask(&format!("have snapshot {id} deleted in {life}"))
                })?;
                let request =
                    SetSnapshotExpiryRequest { instance, id, expires_micros: expire_in.map(after) };
                vec![admin.set_snapshot_expiry(request).await?.into_inner()]
            }
            Self::Delete { snapshot: id, consent } => {
                consent.ask(&format!("delete snapshot {id} for good"))?;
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
            Self::Rollback { table, snapshot: id, consent } => {
                consent.ask(&format!("lose every change to {table} since snapshot {id}"))?;
                return Ok(admin
                    .roll_back(SnapshotRequest { table: name(table), id })
                    .await
                    .map(drop)?);
            }
        };
        let row = |snapshot: Snapshot| {
            [
                snapshot.id.into(),
                id_of(&snapshot.table).into(),
                Field::time(Some(snapshot.taken_micros)),
                Field::time(snapshot.expires_micros),
                Field::size(snapshot.stored_bytes),
            ]
        };
        Ok(listing
            .print(["snapshot", "table", "taken", "expires", "size"], shown.into_iter().map(row))?)
    }
}
