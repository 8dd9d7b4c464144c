//! Random mutations, filters, flushes, compactions, splits, merges, moves, schema changes,
//! snapshots and restarts, checked against a plain model. `OSTRACA_SEEDS=100..200` runs other
//! seeds.

mod generate;
mod reference;

use std::time::Duration;

use bytes::Bytes;
use ostraca_client::{Filter, Query, Table, mutations};
use ostraca_model::{Aggregator, FamilySettings, Row, VersionRule};
use ostraca_proto::admin::modify_column_families_request::Modification;
use ostraca_proto::admin::modify_column_families_request::modification::Mod;
use ostraca_proto::admin::{ModifyColumnFamiliesRequest, encode_family};
use ostraca_proto::data::{ReadModifyWriteRowRequest, ReadRowsRequest};
use ostraca_proto::v1::{
    CreateSnapshotRequest, LocalityGroup, SetLocalityGroupRequest, SnapshotRequest,
};
use ostraca_tests::{HOUR_MICROS, Live, Sim};
use rand::SeedableRng;

use generate::{FAMILIES, Generator};
use reference::{MAX_AGE_MICROS, Reference, position};

const ADDRESSES: [&str; 3] = ["one", "two", "three"];
const RESTARTS: usize = 5;
const STEPS_BETWEEN_RESTARTS: usize = 120;

#[test]
fn a_cluster_agrees_with_the_model() {
    let seeds = std::env::var("OSTRACA_SEEDS").unwrap_or("0..12".into());
    let (first, end) = seeds.split_once("..").expect("OSTRACA_SEEDS is FIRST..END");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        println!("seed {seed}");
        run_history(seed);
    }
}

#[test]
fn one_seed_writes_the_same_bytes_twice() {
    assert!(run_history(1000).store.objects() == run_history(1000).store.objects());
}

fn run_history(seed: u64) -> Sim {
    let mut sim = Sim::new(seed);
    let mut history = History {
        generate: Generator { random: SeedableRng::seed_from_u64(seed), hour_micros: 0 },
        model: Reference::default(),
        snapshots: Vec::new(),
        nodes: 1,
    };
    sim.store.set_sync_delay(Duration::from_millis(2));
    sim.store.set_get_delay("", Duration::from_millis(seed % 2));
    sim.run(async |live| history.create_table(&live).await);
    for _ in 0..RESTARTS {
        sim.now_micros += HOUR_MICROS - sim.now_micros % HOUR_MICROS;
        sim.settings.memory_bytes = history.generate.pick(&[60 << 10, 400 << 10, 1 << 30]);
        history.generate.hour_micros = sim.now_micros;
        sim.power_on(async |machine| {
            let mut nodes = Vec::new();
            for address in &ADDRESSES[..=history.generate.below(ADDRESSES.len())] {
                nodes.push(machine.start(address).await.unwrap());
            }
            history.nodes = nodes.len();
            let live = nodes.remove(history.generate.below(nodes.len()));
            let table = history.generate.pick(&[&live.client, &live.direct]).table("t");
            history.check_read(&live, &table, ReadRowsRequest::default()).await;
            for _ in 0..STEPS_BETWEEN_RESTARTS {
                history.step(&live, &table).await;
            }
            if history.generate.below(4) == 0 {
                live.node.stop().await.unwrap();
            }
        });
    }
    sim.run(async |live| {
        live.client.table("t").compact(true).await.unwrap();
        history.check_read(&live, &live.client.table("t"), ReadRowsRequest::default()).await;
        live.assert_no_leaks().await;
    });
    sim
}

struct History {
    generate: Generator,
    model: Reference,
    /// Each with the time at which it was taken.
    snapshots: Vec<(Reference, i64)>,
    nodes: usize,
}

fn settings_of(family: &str) -> FamilySettings {
    let (count, age) = (VersionRule::MaxVersions(2), VersionRule::MaxAgeMicros(MAX_AGE_MICROS));
    let (rule, aggregator) = match family {
        "last-n" => (Some(count), None),
        "age" => (Some(age), None),
        "union" => (Some(VersionRule::Union(vec![count, age])), None),
        "both" => (Some(VersionRule::Intersection(vec![count, age])), None),
        "sum" => (None, Some(Aggregator::Sum)),
        "min" => (None, Some(Aggregator::Min)),
        _ => (None, None),
    };
    FamilySettings { rule, aggregator }
}

/// The order of two copies of one cell is not specified.
fn settled(mut rows: Vec<Row>) -> Vec<Row> {
    for row in &mut rows {
        assert!(row.cells.is_sorted_by_key(position));
        row.cells.sort_by_key(|cell| (position(cell), cell.value.clone(), cell.label.clone()));
    }
    rows
}

impl History {
    async fn create_table(&mut self, live: &Live) {
        let families = FAMILIES.map(|family| (family, settings_of(family)));
        let splits = self.generate.several(0, 3, Generator::key);
        live.client.create_table("t", &families, splits).await.unwrap();
        self.change_group(live, "default").await;
    }

    async fn step(&mut self, live: &Live, table: &Table) {
        let key = self.generate.key();
        match self.generate.below(200) {
            0..40 => {
                let mutations = self.generate.mutations();
                self.model.mutate(&key, &mutations);
                table.mutate(key, mutations).await.unwrap();
            }
            40..70 => {
                let entries = self
                    .generate
                    .several(1, 12, |one| mutations::entry(one.key(), one.mutations()));
                entries
                    .iter()
                    .for_each(|entry| self.model.mutate(&entry.row_key, &entry.mutations));
                table.mutate_rows(entries).await.unwrap();
            }
            70..80 => {
                let predicate = self.generate.filter(2, true, true);
                let (then, otherwise) = (self.generate.mutations(), self.generate.mutations());
                let matched =
                    !self.model.row(&key, Some(&predicate), live.runtime.now_micros()).is_empty();
                self.model.mutate(&key, if matched { &then } else { &otherwise });
                assert_eq!(
                    table.check_and_mutate(key, predicate, then, otherwise).await,
                    Ok(matched)
                );
            }
            80..88 => self.append(live, table, key).await,
            88..100 => table.flush().await.unwrap(),
            100..103 => table.compact(self.generate.below(2) == 0).await.unwrap(),
            103 => drop(live.gc().await),
            // Long enough for a sweep and an automatic major compaction.
            104 => tokio::time::sleep(Duration::from_secs(80)).await,
            105..107 => {
                self.model.rows.retain(|row, _| !row.starts_with(&key));
                table.drop_rows(Some(key)).await.unwrap();
            }
            107 => self.recreate_family(live, table).await,
            108..111 => {
                let group = self.generate.pick(&["default", "x", "y"]);
                self.change_group(live, group).await;
            }
            111..115 => self.use_snapshots(live, table).await,
            115..122 => table.split_at(key).await.unwrap(),
            122..130 => {
                let mut tablets = live.client.status(true).await.unwrap().tablets;
                let tablet = tablets.remove(self.generate.below(tablets.len()));
                if !tablet.start_key.is_empty() {
                    table.merge_at(tablet.start_key).await.unwrap();
                }
            }
            130..134 => {
                table.move_tablet(key, self.generate.pick(&ADDRESSES[..self.nodes])).await.unwrap()
            }
            _ => {
                let request = self.generate.read();
                self.check_read(live, table, request).await;
            }
        }
    }

    async fn check_read(&self, live: &Live, table: &Table, request: ReadRowsRequest) {
        check(&self.model, live.runtime.now_micros(), table, request).await;
    }

    async fn append(&mut self, live: &Live, table: &Table, key: Bytes) {
        let (family, qualifier) = (self.generate.pick(&["a", "a-b"]), self.generate.qualifier());
        let before = live.runtime.now_micros();
        let column = self.model.row(
            &key,
            Some(&Filter::new().column(family, qualifier.clone()).into()),
            before,
        );
        let newest = column.into_iter().next().unwrap_or_default();
        let request = ReadModifyWriteRowRequest {
            table_name: table.name(),
            row_key: key.clone(),
            rules: vec![mutations::append(family, qualifier.clone(), "b")],
            ..Default::default()
        };
        let reply = live.client.data().read_modify_write_row(request).await.unwrap().into_inner();
        let cell = &reply.row.unwrap().families[0].columns[0].cells[0];
        assert_eq!(cell.value, [&newest.value[..], b"b"].concat());
        let expected =
            before.max(newest.timestamp)..=live.runtime.now_micros().max(newest.timestamp);
        assert!(expected.contains(&cell.timestamp_micros));
        self.model.mutate(
            &key,
            &[mutations::set(family, qualifier, cell.timestamp_micros, cell.value.clone())],
        );
    }

    async fn recreate_family(&mut self, live: &Live, table: &Table) {
        let family = self.generate.pick(&FAMILIES);
        self.model.rows.values_mut().for_each(|row| row.retain(|cell, _| cell.0 != family));
        let modifications =
            [Mod::Drop(true), Mod::Create(encode_family(&settings_of(family)))].map(|change| {
                Modification { id: family.into(), update_mask: None, r#mod: Some(change) }
            });
        let request = ModifyColumnFamiliesRequest {
            name: table.name(),
            modifications: modifications.into(),
            ignore_warnings: false,
        };
        live.client.table_admin().modify_column_families(request).await.unwrap();
    }

    async fn change_group(&mut self, live: &Live, name: &str) {
        let group = Some(LocalityGroup {
            name: name.into(),
            families: self.generate.several(1, 3, |one| one.pick(&FAMILIES).into()),
            block_bytes: Some(self.generate.pick(&[256, 256, 4096])),
            compression: self.generate.pick(&[1, 2, 3]),
            bloom: Some(self.generate.below(4) > 0),
            in_memory: Some(self.generate.below(4) == 0),
        });
        let request = SetLocalityGroupRequest { table: live.client.table("t").name(), group };
        live.client.admin().set_locality_group(request).await.unwrap();
    }

    async fn use_snapshots(&mut self, live: &Live, table: &Table) {
        let number = self.generate.below(self.snapshots.len() + 1);
        let id = format!("s{number}");
        let Some((model, taken)) = self.snapshots.get(number) else {
            self.snapshots.push((self.model.clone(), live.runtime.now_micros()));
            let request = CreateSnapshotRequest { table: table.name(), id, expires_micros: None };
            live.client.admin().create_snapshot(request).await.unwrap();
            return;
        };
        check(model, *taken, &live.client.table(&format!("t@{id}")), ReadRowsRequest::default())
            .await;
        if self.generate.below(3) == 0 {
            self.model = model.clone();
            live.client
                .admin()
                .roll_back(SnapshotRequest { table: table.name(), id })
                .await
                .unwrap();
        }
    }
}

async fn check(model: &Reference, now: i64, table: &Table, request: ReadRowsRequest) {
    let expected = settled(model.read(&request, now));
    let found = settled(table.read(Query::from(request.clone())).await.unwrap());
    assert_eq!(found, expected, "{request:?}");
}
