//! `ostraca table`.

use anyhow::{Result, ensure};
use bytes::Bytes;
use ostraca_client::Client;
use ostraca_proto::admin::modify_column_families_request::Modification;
use ostraca_proto::admin::modify_column_families_request::modification::Mod;
use ostraca_proto::admin::{
    GetTableRequest, ModifyColumnFamiliesRequest, UndeleteTableRequest, encode_family, parse_family,
};
use ostraca_proto::v1::TableRequest;

use super::selection::bytes;
use crate::confirm::Consent;
use crate::family_spec::{FamilySpec, aggregator_text, rule_text};
use crate::listing::Listing;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a table
    Create {
        table: String,
        /// NAME[:sum|min|max][:RULE]. A rule drops old cells: versions=3, age=30d, or several
        /// joined by `or` (any drops the cell) or `and` (all must)
        #[arg(long = "family", short, value_name = "FAMILY")]
        families: Vec<FamilySpec>,
        /// Start a tablet at this key; may be repeated
        #[arg(long = "split", value_name = "KEY", value_parser = bytes())]
        splits: Vec<Bytes>,
    },
    /// List the instance's tables
    List(Listing),
    /// Show a table's column families
    Describe {
        table: String,
        #[command(flatten)]
        listing: Listing,
    },
    /// Drop, add and change column families, in that order and all at once
    #[command(group(clap::ArgGroup::new("changes").required(true).multiple(true).args(["add", "update", "drop"])))]
    Alter {
        table: String,
        /// Add a family, written as for `create`
        #[arg(long, value_name = "FAMILY")]
        add: Vec<FamilySpec>,
        /// Replace a family's rule
        #[arg(long, value_name = "FAMILY")]
        update: Vec<FamilySpec>,
        /// Drop a family and its cells
        #[arg(long, value_name = "NAME")]
        drop: Vec<String>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete a table
    Drop {
        table: String,
        /// Free its space now, giving up the chance to undelete it
        #[arg(long)]
        purge: bool,
        #[command(flatten)]
        consent: Consent,
    },
    /// Bring back a dropped table
    Undelete { table: String },
}

impl Command {
    pub async fn run(self, client: Client) -> Result<()> {
        let (mut admin, name) = (client.table_admin(), |id: String| client.table(&id).name());
        match self {
            Self::Create { table, families, splits } => {
                let mut families: Vec<_> =
                    families.iter().map(|spec| (&*spec.name, spec.settings.clone())).collect();
                families.sort_by_key(|family| family.0);
                for pair in families.windows(2) {
                    ensure!(pair[0].0 != pair[1].0, "family {:?} is given twice", pair[0].0);
                }
                client.create_table(&table, &families, splits).await?;
            }
            Self::List(listing) => listing
                .print(["table"], client.list_tables().await?.into_iter().map(|id| [id.into()]))?,
            Self::Describe { table, listing } => describe(&client, name(table), listing).await?,
            Self::Alter { table, add, update, drop, consent } => {
                let dropped = drop.iter().map(|family| format!("family {family} and its cells"));
                let ruled = update.iter().filter(|spec| spec.settings.rule.is_some());
                let ruled = ruled.map(|spec| {
                    format!("the cells that the new rule of {} does not keep", spec.name)
                });
                let lost: Vec<_> = dropped.chain(ruled).collect();
                if !lost.is_empty() {
                    consent.ask(&format!("delete from {table} {}", lost.join(", and ")))?;
                }
                let with = |kind: fn(_) -> Mod| {
                    move |spec: FamilySpec| (spec.name, kind(encode_family(&spec.settings)))
                };
                let modifications = (drop.into_iter().map(|name| (name, Mod::Drop(true))))
                    .chain(add.into_iter().map(with(Mod::Create)))
                    .chain(update.into_iter().map(with(Mod::Update)))
                    .map(|(id, change)| Modification { id, update_mask: None, r#mod: Some(change) })
                    .collect();
                let request = ModifyColumnFamiliesRequest {
                    name: name(table),
                    modifications,
                    ignore_warnings: false,
                };
                admin.modify_column_families(request).await?;
            }
            Self::Drop { table, purge: true, consent } => {
                consent.ask(&format!("delete table {table} for good"))?;
                client.admin().purge_table(TableRequest { table: name(table) }).await?;
            }
            Self::Drop { table, purge: false, consent } => {
                consent.ask(&format!("delete table {table}"))?;
                client.table(&table).delete().await?;
            }
            Self::Undelete { table } => {
                admin.undelete_table(UndeleteTableRequest { name: name(table) }).await?;
            }
        }
        Ok(())
    }
}

async fn describe(client: &Client, name: String, listing: Listing) -> Result<()> {
    let table =
        client.table_admin().get_table(GetTableRequest { name, view: 0 }).await?.into_inner();
    let mut rows = Vec::new();
    for (name, family) in table.column_families {
        let settings = parse_family(family)?;
        let rule = settings.rule.as_ref().map_or("keep all".to_owned(), rule_text);
        rows.push(
            [name, settings.aggregator.map_or("bytes", aggregator_text).to_owned(), rule]
                .map(Into::into),
        );
    }
    Ok(listing.print(["family", "type", "rule"], rows)?)
}
