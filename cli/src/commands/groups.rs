//! `ostraca group`: locality groups.

use anyhow::{Context, Result};
use bytesize::ByteSize;
use ostraca_client::Client;
use ostraca_proto::v1::{
    Compression, DropLocalityGroupRequest, LocalityGroup, SetLocalityGroupRequest, TableRequest,
};

use crate::listing::{Field, Listing};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List a table's locality groups
    List {
        table: String,
        #[command(flatten)]
        listing: Listing,
    },
    /// Create or change a locality group. Settings that are left out stay as they are
    Set {
        table: String,
        group: String,
        /// Move this family into the group; may be repeated
        #[arg(long = "family", short, value_name = "NAME")]
        families: Vec<String>,
        /// What a point read fetches, before compression [new groups: 4KiB]
        #[arg(long, value_name = "SIZE")]
        block_size: Option<ByteSize>,
        /// [new groups: lz4]
        #[arg(long, value_parser = ["none", "lz4", "zstd"])]
        compression: Option<String>,
        /// Keep a bloom filter of each file's rows [new groups: true]
        #[arg(long, num_args = 0..=1, default_missing_value = "true", value_name = "BOOL")]
        bloom: Option<bool>,
        /// Keep the group's files in memory [new groups: false]
        #[arg(long, num_args = 0..=1, default_missing_value = "true", value_name = "BOOL")]
        in_memory: Option<bool>,
        #[command(flatten)]
        listing: Listing,
    },
    /// Remove a locality group. Its families move to the default group, and keep their cells
    Drop { table: String, group: String },
}

impl Command {
    pub async fn run(self, client: Client) -> Result<()> {
        let (mut admin, name) = (client.admin(), |id: String| client.table(&id).name());
        match self {
            Self::List { table, listing } => print(
                listing,
                admin
                    .list_locality_groups(TableRequest { table: name(table) })
                    .await?
                    .into_inner()
                    .groups,
            ),
            Self::Set {
                table,
                group,
                families,
                block_size,
                compression,
                bloom,
                in_memory,
                listing,
            } => {
                let compression =
                    compression.and_then(|codec| Compression::from_str_name(&codec.to_uppercase()));
                let group = Some(LocalityGroup {
                    name: group,
                    families,
                    block_bytes: block_size
                        .map(|size| size.as_u64().try_into())
                        .transpose()
                        .context("--block-size")?,
                    compression: compression.unwrap_or_default().into(),
                    bloom,
                    in_memory,
                });
                print(
                    listing,
                    vec![
                        admin
                            .set_locality_group(SetLocalityGroupRequest {
                                table: name(table),
                                group,
                            })
                            .await?
                            .into_inner(),
                    ],
                )
            }
            Self::Drop { table, group } => {
                admin
                    .drop_locality_group(DropLocalityGroupRequest {
                        table: name(table),
                        name: group,
                    })
                    .await?;
                Ok(())
            }
        }
    }
}

fn print(listing: Listing, groups: Vec<LocalityGroup>) -> Result<()> {
    let row = |group: LocalityGroup| {
        [
            group.name.clone().into(),
            Field::size(group.block_bytes().into()),
            group.compression().as_str_name().to_lowercase().into(),
            group.bloom().into(),
            group.in_memory().into(),
            Field::list(group.families),
        ]
    };
    let names = ["group", "block_size", "compression", "bloom", "in_memory", "families"];
    Ok(listing.print(names, groups.into_iter().map(row))?)
}
