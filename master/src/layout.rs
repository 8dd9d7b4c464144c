//! Splits, merges, moves and drains, as orders to the tablets' owners.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ostraca_manifest::{Manifest, TabletMeta};
use ostraca_model::{Error, Incarnation, Result, RowRange, TableId, TableName, limits};
use ostraca_proto::control::{DrainRequest, LayoutChange, Order, Reshape, TabletServerClient};
use ostraca_runtime::Patience;

use crate::Master;
use crate::placement::willing;
use crate::queries::live_table;

/// How long the balancer leaves a tablet where an operator has put it.
const REST_AFTER_COMMAND: Duration = Duration::from_mins(10);

impl Master {
    /// Returns false if the tablets had changed or were busy, or their owner failed.
    pub(crate) async fn reshape(
        &self,
        table: TableId,
        tablets: &[Arc<TabletMeta>],
        what: Reshape,
    ) -> Result<bool> {
        if let Reshape::MoveTo(server) = what
            && !self.is_answering(server).await
        {
            return Ok(false);
        }
        let order =
            &Order { table, tablets: tablets.iter().map(|tablet| tablet.tenure()).collect(), what };
        let send =
            |mut server: TabletServerClient| async move { server.reshape(order.clone()).await };
        Ok(self.ask(tablets[0].owner, send).await? == Some(true))
    }

    /// Brings the two to one server first, if need be.
    pub(crate) async fn merge(
        &self,
        table: TableId,
        lower: &Arc<TabletMeta>,
        upper: &Arc<TabletMeta>,
    ) -> Result<bool> {
        let mut upper = upper.clone();
        if upper.owner != lower.owner {
            self.reshape(table, std::slice::from_ref(&upper), Reshape::MoveTo(lower.owner)).await?;
            let manifest = self.manifest.current();
            self.wait_until_informed(lower.owner, manifest.header.version).await;
            let Some(entry) = manifest.tables.get(&table) else { return Ok(false) };
            upper = entry.tablet_of(&upper.range.start).clone();
        }
        self.reshape(table, &[lower.clone(), upper], Reshape::Merge).await
    }

    /// Gives orders until the table is as asked.
    pub(crate) async fn change_layout(
        &self,
        name: &TableName,
        change: &LayoutChange,
    ) -> Result<()> {
        let (LayoutChange::SplitAt(key)
        | LayoutChange::MergeAt(key)
        | LayoutChange::Move { row: key, .. }) = change;
        match change {
            LayoutChange::Move { .. } => {
                limits::check_bytes("key", key.len(), limits::ROW_KEY_BYTES)?
            }
            _ => limits::check_row_key("key", key)?,
        }
        let (patience, mut has_tried) = (Patience::new(Patience::FOREVER), false);
        loop {
            let manifest = self.manifest.current();
            let entry = live_table(&manifest, name)?;
            let (table, tablet) = (entry.table.id, entry.tablet_of(key));
            let (alone, starts_there) = (std::slice::from_ref(tablet), tablet.range.start == key);
            let is_done = match change {
                LayoutChange::SplitAt(_) if starts_there => break,
                LayoutChange::SplitAt(_) => {
                    self.reshape(table, alone, Reshape::SplitAt(key.clone())).await?
                }
                LayoutChange::MergeAt(_) if starts_there => {
                    let below =
                        entry.within(&RowRange { start: Bytes::new(), end: Some(key.clone()) });
                    self.merge(table, below.last().expect("the key is not empty"), tablet).await?
                }
                LayoutChange::MergeAt(_) if has_tried => break,
                LayoutChange::MergeAt(_) => {
                    let key = key.escape_ascii();
                    return Err(Error::not_found(format!(
                        "no tablet of {name} starts at \"{key}\""
                    )));
                }
                LayoutChange::Move { address, .. } => {
                    let server = server_at(&manifest, address)?;
                    if !willing(&manifest).contains(&server) {
                        return Err(Error::precondition(format!(
                            "the server at {address} is draining"
                        )));
                    }
                    self.usage.lock().rest(tablet.id, REST_AFTER_COMMAND);
                    if tablet.owner == server {
                        break;
                    }
                    self.reshape(table, alone, Reshape::MoveTo(server)).await?
                }
            };
            if is_done && !matches!(change, LayoutChange::Move { .. }) {
                break;
            }
            has_tried = true;
            if !is_done {
                self.check_recoverable(entry, std::slice::from_ref(&tablet.range))?;
                patience.pause().await;
            }
        }
        Ok(())
    }

    pub(crate) async fn drain(
        &self,
        DrainRequest { server: address, undo }: DrainRequest,
    ) -> Result<()> {
        let manifest = self.manifest.current();
        let server = server_at(&manifest, &address)?;
        if undo {
            return self.set_draining(server, false).await;
        }
        let has_company = willing(&manifest).iter().any(|other| *other != server);
        if !(has_company && self.empty(server).await?) {
            return Err(Error::precondition(format!(
                "no other server can take the tablets of {address}"
            )));
        }
        match self.manifest.current().tablets().any(|tablet| tablet.owner == server) {
            true => Err(Error::precondition(format!(
                "{address} has tablets that cannot move until they are recovered"
            ))),
            false => Ok(()),
        }
    }

    /// Moves the tablets off the server, but for any that are being recovered, which may never
    /// end. Returns false if there is nowhere to put the rest.
    pub(crate) async fn empty(&self, server: Incarnation) -> Result<bool> {
        self.set_draining(server, true).await?;
        let is_empty = |now: &Manifest| {
            now.tablets().all(|tablet| (tablet.owner, tablet.log) != (server, server))
        };
        let is_called_off = |now: &Manifest| willing(now).contains(&server);
        let is_over =
            |now: &Manifest| is_empty(now) || willing(now).is_empty() || is_called_off(now);
        let last = self.manifest.wait_until(is_over).await;
        if is_called_off(&last) {
            return Err(Error::precondition("the drain was undone"));
        }
        Ok(is_empty(&last))
    }

    async fn set_draining(&self, server: Incarnation, draining: bool) -> Result<()> {
        let set = move |manifest: &mut Manifest| {
            manifest.live_server_mut(server).map(|s| s.draining = draining)
        };
        self.manifest.commit(set).await?;
        self.needs_placement.notify_one();
        Ok(())
    }
}

fn server_at(manifest: &Manifest, address: &str) -> Result<Incarnation> {
    // The newest, if a server that has restarted is still listed under its old session too.
    let found = manifest.live_servers().filter(|(_, server)| server.peer.address == address).last();
    found.map(|(id, _)| id).ok_or_else(|| {
        let known: Vec<_> =
            manifest.live_servers().map(|(_, server)| &*server.peer.address).collect();
        Error::not_found(format!(
            "no tablet server is at {address:.200?}; there are {}",
            known.join(", ")
        ))
    })
}
