//! Begins, publishes and aborts bulk loads. `manifest/src/load.rs` has the protocol.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use ostraca_manifest::{Delivery, Load, Manifest, Tenure};
use ostraca_model::{Incarnation, Result, TableId, TableName, limits};
use ostraca_proto::control::{Hold, LoadByName, LoadStep, Order, TableCommand, TabletServerClient};
use ostraca_runtime::Patience;
use tokio::time::timeout;

use crate::Master;
use crate::catalog::{check_quota, check_unprotected};
use crate::queries::live_table;

const HOUR_MICROS: i64 = 3_600_000_000;
const IDLE_LIFE_MICROS: i64 = 24 * HOUR_MICROS;
/// How long callers may be held in the first round. It doubles with each that fails.
const FIRST_HOLD: Duration = Duration::from_secs(1);
const LONGEST_HOLD: Duration = Duration::from_secs(16);

impl Master {
    /// Returns the id of a load that has begun, or the first of the numbers reserved.
    pub(crate) async fn step_load(&self, (name, step): LoadByName) -> Result<u64> {
        let table = live_table(&self.manifest.current(), &name)?.table.id;
        match step {
            LoadStep::Begin { owner } => {
                self.manifest.commit(move |manifest| begin(manifest, table, owner)).await
            }
            LoadStep::Reserve { load, files } => {
                let reserve = move |manifest: &mut Manifest| {
                    let now = manifest.header.time_micros;
                    let load = manifest.unfinished_load(table, load)?;
                    load.expires_micros = now + IDLE_LIFE_MICROS;
                    load.reserved_files += files;
                    Ok(load.reserved_files - files)
                };
                self.manifest.commit(reserve).await
            }
            LoadStep::Abort { load } => {
                let abort = move |manifest: &mut Manifest| {
                    if manifest.load(table, load).is_ok() {
                        manifest.unfinished_load(table, load)?;
                        manifest.header.loads.remove(&load);
                    }
                    Ok(0)
                };
                self.manifest.commit(abort).await
            }
            LoadStep::Publish { load, delivery } => {
                self.publish(&name, load, Arc::new(delivery.open()?)).await.map(|()| 0)
            }
        }
    }

    async fn publish(
        &self,
        name: &TableName,
        id: Incarnation,
        delivery: Arc<Delivery>,
    ) -> Result<()> {
        let mut limit = FIRST_HOLD;
        loop {
            let manifest = self.manifest.current();
            let table = &live_table(&manifest, name)?.table;
            if manifest.load(table.id, id)?.repeated_by(delivery.summary.checksum)?.is_some() {
                self.announce().await;
                return Ok(());
            }
            if delivery.replaces {
                check_unprotected(table)?;
            }
            // So that no owner holds its callers while another has much to flush.
            self.run_on_table(name, TableCommand::Flush).await?;
            self.try_round(table.id, id, delivery.clone(), limit).await?;
            limit = LONGEST_HOLD.min(limit * 2);
        }
    }

    async fn try_round(
        &self,
        table: TableId,
        id: Incarnation,
        delivery: Arc<Delivery>,
        limit: Duration,
    ) -> Result<()> {
        let _one_at_a_time = self.load_round.lock().await;
        let record = |manifest: &mut Manifest| {
            Ok(*manifest.header.load_round.insert(manifest.header.version))
        };
        let round = self.manifest.commit(record).await?;
        let mut owners = BTreeSet::new();
        let outcome = async {
            let hold = self.hold(table, &delivery, Hold { round, limit: limit * 2 }, &mut owners);
            let Ok(held) = timeout(limit, hold).await else { return Ok(()) };
            let (held, delivery) = (held?, delivery.clone());
            let publish = move |manifest: &mut Manifest| {
                if manifest.load(table, id)?.published.is_none()
                    && manifest.publish_load(table, id, &delivery, round, &held)?
                {
                    let until = manifest.header.time_micros + HOUR_MICROS;
                    manifest.header.loads.entry(id).and_modify(|load| load.expires_micros = until);
                }
                Ok(())
            };
            self.manifest.commit(publish).await
        };
        let outcome = outcome.await;
        // An owner that misses this ends the round by itself.
        let end = |mut server: TabletServerClient| async move { server.end_hold(round).await };
        timeout(limit, join_all(owners.into_iter().map(|owner| self.ask(owner, end)))).await.ok();
        outcome
    }

    /// Returns once every tablet that the delivery touches is held.
    async fn hold(
        &self,
        table: TableId,
        delivery: &Delivery,
        hold: Hold,
        owners: &mut BTreeSet<Incarnation>,
    ) -> Result<BTreeSet<Tenure>> {
        let (mut held, patience) = (BTreeSet::new(), Patience::new(Patience::FOREVER));
        loop {
            let (manifest, mut wanted) = (self.manifest.current(), BTreeMap::<_, Vec<_>>::new());
            for tablet in manifest.tables.get(&table).iter().flat_map(|entry| &entry.tablets) {
                if !held.contains(&tablet.tenure()) && delivery.touches(tablet) {
                    wanted.entry(tablet.owner).or_default().push(tablet.tenure());
                }
            }
            if wanted.is_empty() {
                return Ok(held);
            }
            if !owners.is_empty() {
                patience.pause().await;
            }
            owners.extend(wanted.keys());
            let ask = |(owner, tablets)| async move {
                let order = &Order { table, tablets, what: hold };
                let send = |mut server: TabletServerClient| async move {
                    server.hold(order.clone()).await
                };
                self.ask(owner, send).await
            };
            let asks: Vec<_> = wanted.into_iter().map(ask).collect();
            held.extend(try_join_all(asks).await?.into_iter().flatten().flatten());
        }
    }
}

fn begin(manifest: &mut Manifest, table: TableId, owner: String) -> Result<u64> {
    let header = &mut manifest.header;
    let unfinished = header.loads.values().filter(|load| load.published.is_none());
    check_quota("unfinished bulk loads", unfinished.count(), limits::UNFINISHED_LOADS)?;
    header.last_incarnation = header.last_incarnation.next();
    let load = Load {
        table,
        owner,
        started_micros: header.time_micros,
        expires_micros: header.time_micros + IDLE_LIFE_MICROS,
        reserved_files: 0,
        published: None,
    };
    header.loads.insert(header.last_incarnation, load);
    Ok(header.last_incarnation.0)
}
