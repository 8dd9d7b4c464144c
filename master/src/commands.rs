//! Runs a command on every row of a table, however its tablets are split and moved meanwhile.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use ostraca_manifest::TableEntry;
use ostraca_model::{Error, ErrorKind, Incarnation, Result, RowRange, TableName};
use ostraca_proto::control::{Order, TableCommand, TabletServerClient};
use ostraca_runtime::Patience;

use crate::Master;
use crate::queries::live_table;

impl Master {
    pub(crate) async fn run_on_table(&self, name: &TableName, command: TableCommand) -> Result<()> {
        let mut left = vec![match &command {
            TableCommand::DropRows { range, .. } => range.clone(),
            TableCommand::Discard(id) => {
                let manifest = self.manifest.current();
                let mut files =
                    live_table(&manifest, name)?.tablets.iter().flat_map(|tablet| tablet.files());
                let missing = || Error::not_found(format!("table {name} has no file {id}"));
                files.find(|file| file.id == *id).ok_or_else(missing)?.span()
            }
            _ => RowRange::default(),
        }];
        let patience = Patience::new(Patience::FOREVER);
        loop {
            let manifest = self.manifest.current();
            let entry = live_table(&manifest, name)?;
            let mut by_owner = BTreeMap::<_, BTreeMap<_, _>>::new();
            for tablet in left.iter().flat_map(|range| entry.within(range)) {
                by_owner.entry(tablet.owner).or_default().insert(tablet.tenure(), &tablet.range);
            }
            let (table, command) = (entry.table.id, &command);
            let run = |(owner, tablets): (Incarnation, BTreeMap<_, &RowRange>)| {
                let order = Order {
                    table,
                    tablets: tablets.keys().copied().collect(),
                    what: command.clone(),
                };
                let ranges: Vec<RowRange> = tablets.into_values().cloned().collect();
                async move {
                    let order = &order;
                    let run = |mut server: TabletServerClient| async move {
                        server.run(order.clone()).await
                    };
                    let mut obeyed = self.ask(owner, run).await?.unwrap_or_default().into_iter();
                    Result::Ok(Vec::from_iter(
                        ranges.into_iter().filter(|_| obeyed.next() != Some(true)),
                    ))
                }
            };
            let runs: Vec<_> = by_owner.into_iter().map(run).collect();
            left = try_join_all(runs).await?.concat();
            if let TableCommand::DropRows { range, .. } = command {
                left.iter_mut().for_each(|part| *part = part.intersect(range));
            }
            if left.is_empty() {
                return Ok(());
            }
            self.check_recoverable(entry, &left)?;
            patience.pause().await;
        }
    }

    /// Fails if waiting for these rows' tablets is no use.
    pub(crate) fn check_recoverable(&self, entry: &TableEntry, ranges: &[RowRange]) -> Result<()> {
        let manifest = self.manifest.current();
        let mut owners =
            ranges.iter().flat_map(|range| entry.within(range)).map(|tablet| tablet.owner);
        if let Some(damage) =
            owners.find_map(|owner| manifest.header.servers.get(&owner)?.damage.as_ref())
        {
            return Err(Error::new(ErrorKind::DataLoss, damage));
        }
        manifest.hosts().next().map(drop).ok_or_else(crate::placement::no_server)
    }
}
