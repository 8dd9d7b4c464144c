//! Splits of a snapshot, and bulk loads, beside everything else that a cluster does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, BinaryArray, Int64Array, RecordBatch};
use bytes::Bytes;
use futures::{TryStreamExt, stream};
use ostraca_batch::ipc::Encoder;
use ostraca_batch::request::{Action, Begun, Binary, Column, Put, Scan, Shape, Totals, Type};
use ostraca_client::{Filter, Query, Row, Table, mutations};
use ostraca_manifest::{Delivery, Manifest, ServerEdit};
use ostraca_model::{ErrorKind, Incarnation, Result, RowRange};
use ostraca_store::RequestKind;
use ostraca_tests::scene::{self, Scene, stage};
use ostraca_tests::{Live, Sim, all_rows, contents, fill, key, noise};
use ostraca_transfer::Flight;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use serde::de::IgnoredAny;
use tokio::time::sleep;

type Cell = (Bytes, String, Bytes, i64, Bytes);

fn flatten(rows: Vec<Row>) -> Vec<Cell> {
    let cells = |row: Row| {
        row.cells.into_iter().map(move |cell| {
            (row.key.clone(), cell.family, cell.qualifier, cell.timestamp, cell.value)
        })
    };
    rows.into_iter().flat_map(cells).collect()
}

async fn read(flight: &Flight, split: &Scan) -> Result<Vec<Cell>> {
    let cells = |batch: RecordBatch| {
        let bytes = |column: usize, at| {
            Bytes::copy_from_slice(batch.column(column).as_binary::<i32>().value(at))
        };
        let (families, times) =
            (batch.column(1).as_string::<i32>(), batch.column(3).as_primitive::<Int64Type>());
        let cell = |at| {
            (
                bytes(0, at),
                families.value(at).to_owned(),
                bytes(2, at),
                times.value(at),
                bytes(4, at),
            )
        };
        Vec::from_iter((0..batch.num_rows()).map(cell))
    };
    flight.read(split).map_ok(cells).try_concat().await
}

fn whole(table: &Table) -> Scan {
    Scan { table: table.name(), ..Scan::default() }
}

/// One random change to the table's rows or to how they are stored.
async fn churn(live: &Live, table: &Table, random: &mut Xoshiro256PlusPlus) {
    let (row, family) = (random.random_range(0..600), *["f", "g"].choose(random).unwrap());
    match random.random_range(0..12) {
        0..4 => {
            fill(
                table,
                (row..600).step_by(random.random_range(1..5)).take(150),
                family,
                random.random_range(1..4) * 1000,
                700,
            )
            .await
        }
        4 => table.mutate(key(row), vec![mutations::delete_row()]).await.unwrap(),
        5 => table.drop_rows(Some(key(row).slice(..9))).await.unwrap(),
        6 | 7 => table.split_at(key(row)).await.unwrap(),
        8 => table.flush().await.unwrap(),
        9 => table.compact(random.random()).await.unwrap(),
        10 => {
            let tablets = live.client.status(true).await.unwrap().tablets;
            if let Some(upper) = tablets[1..].choose(random) {
                table.merge_at(upper.start_key.clone()).await.unwrap();
            }
        }
        _ => drop(live.gc().await),
    }
}

#[test]
fn the_splits_together_are_one_scan_wherever_the_cuts_fall() {
    let mut kinds_of_cut = [0; 4];
    for seed in 0..12 {
        let mut sim = Sim::new(seed);
        sim.settings.placement.balance = false;
        sim.power_on(async |machine| {
            let (live, other) =
                (machine.start("a").await.unwrap(), machine.start("b").await.unwrap());
            let (table, mut random) =
                (live.create("t", &["f", "g"]).await, Xoshiro256PlusPlus::seed_from_u64(seed));
            for _ in 0..25 {
                churn(&live, &table, &mut random).await;
            }
            let mut scan = Scan {
                splits: Some(random.random_range(2..400).try_into().unwrap()),
                ..whole(&table)
            };
            let mut filter = Filter::new();
            if seed % 2 == 1 {
                (scan.columns, scan.end_micros) =
                    (vec![Column { family: "g".into(), ..Column::default() }], Some(3000));
                (scan.versions, filter) =
                    (Some(1.try_into().unwrap()), filter.family("g").timestamps(..3000).latest(1));
            }
            let expected = flatten(table.read(Query::default().filter(filter)).await.unwrap());
            let flights = [Flight::new(&live.client), Flight::new(&other.client)];
            let (planned, plan) = flights[0].plan(&scan).await.unwrap();

            let manifest = scene::manifest(&live.store).await;
            let snapshot = manifest.served(&planned.table).unwrap();
            let files = snapshot.tablets.iter().flat_map(|tablet| tablet.files());
            // The planner's own cuts follow the last row of a block.
            let after_blocks =
                plan.splits.iter().filter_map(|split| split.ranges.as_ref()?[0].end.clone());
            let candidates: [Vec<Bytes>; 4] = [
                (0..600)
                    .flat_map(|row| [key(row), [&key(row)[..], b"x"].concat().into()])
                    .collect(),
                after_blocks.flat_map(|Binary(end)| [end.slice(..end.len() - 1), end]).collect(),
                files
                    .flat_map(|file| {
                        [file.first_row.clone(), file.last_row.clone(), file.span().end.unwrap()]
                    })
                    .collect(),
                snapshot.tablets.iter().map(|tablet| tablet.range.start.clone()).collect(),
            ];
            let mut cuts = vec![Bytes::new()];
            for (kind, keys) in candidates.iter().enumerate() {
                cuts.extend(keys.sample(&mut random, 12).cloned());
                kinds_of_cut[kind] += keys.len().min(12);
            }
            cuts.sort();
            let ends = cuts.iter().skip(1).cloned().map(Some).chain([None]);
            let by_hand = cuts.iter().cloned().zip(ends).map(|(start, end)| Scan {
                table: planned.table.clone(),
                ranges: Some(vec![RowRange { start, end }.into()]),
                ..scan.clone()
            });

            for splits in [plan.splits, by_hand.collect()] {
                let reading = async {
                    let mut found = Vec::new();
                    for (split, flight) in splits.iter().zip(flights.iter().cycle()) {
                        found.extend(read(flight, split).await.unwrap());
                        sleep(Duration::from_millis(200)).await;
                    }
                    found
                };
                let churning = async {
                    for _ in 0..15 {
                        churn(&live, &table, &mut random).await;
                        sleep(Duration::from_millis(500)).await;
                    }
                    table.compact(true).await.unwrap();
                    live.gc().await;
                };
                let (found, ()) = tokio::join!(reading, churning);
                assert!(!expected.is_empty() && found == expected, "seed {seed}");
            }
            flights[1].release(planned.table).await.unwrap();
            live.assert_no_leaks().await;
        });
    }
    assert!(kinds_of_cut.iter().all(|&count| count > 30), "{kinds_of_cut:?}");
}

#[test]
fn splits_are_of_about_equal_size_and_planning_reads_no_blocks() {
    Sim::new(0).run(async |live| {
        let (table, flight) = (live.create("t", &["f"]).await, Flight::new(&live.client));
        for phase in 0..3 {
            fill(&table, (phase..6000).step_by(3), "f", 1000, 500).await;
            table.flush().await.unwrap();
        }
        table.split_at(key(700)).await.unwrap();
        live.store.take_requests();
        let ranges = Some(vec![RowRange { start: key(200), end: Some(key(5000)) }.into()]);
        let (_, plan) = flight
            .plan(&Scan { splits: Some(8.try_into().unwrap()), ranges, ..whole(&table) })
            .await
            .unwrap();
        assert_eq!(live.take(RequestKind::Get, "data/").len(), 3);
        assert_eq!(plan.splits.len(), 8);
        for split in &plan.splits {
            let rows = read(&flight, split).await.unwrap().len();
            assert!((480..720).contains(&rows), "{rows}");
        }
    });
}

#[test]
fn a_snapshot_lasts_while_it_is_used_and_no_longer() {
    Sim::new(0).run(async |live| {
        let (table, flight) = (live.create("t", &["f"]).await, Flight::new(&live.client));
        fill(&table, 0..10, "f", 1000, 10).await;
        let (_, plan) = flight
            .plan(&Scan { keep_seconds: Some(100.try_into().unwrap()), ..whole(&table) })
            .await
            .unwrap();
        for _ in 0..5 {
            sleep(Duration::from_secs(70)).await;
            assert_eq!(read(&flight, &plan.splits[0]).await.unwrap().len(), 10);
        }
        sleep(Duration::from_mins(2)).await;
        assert!(
            read(&flight, &plan.splits[0]).await.unwrap_err().to_string().contains("has expired")
        );
    });
}

#[test]
fn rows_have_typed_columns_and_a_cell_that_does_not_parse_is_named() {
    Sim::new(0).run(async |live| {
        let (table, flight) = (live.create("t", &["f"]).await, Flight::new(&live.client));
        table
            .mutate(
                "a",
                vec![mutations::set("f", "n", 1000, "1"), mutations::set("f", "n", 2000, "-7")],
            )
            .await
            .unwrap();
        table.increment("b", "f", "c", 9).await.unwrap();
        let column = |qualifier: &'static str, kind| Column {
            family: "f".into(),
            qualifier: Some(Binary(qualifier.into())),
            name: None,
            kind,
        };
        let scan = Scan {
            shape: Shape::Rows,
            columns: vec![column("n", Type::Int64), column("c", Type::Counter)],
            ..whole(&table)
        };
        let batches = async || {
            flight.read(&flight.plan(&scan).await?.1.splits[0]).try_collect::<Vec<_>>().await
        };
        let batch = batches().await.unwrap().remove(0);
        assert_eq!(
            batch["f:n"].as_primitive::<Int64Type>(),
            &Int64Array::from(vec![Some(-7), None])
        );
        assert_eq!(
            batch["f:c"].as_primitive::<Int64Type>(),
            &Int64Array::from(vec![None, Some(9)])
        );
        table.mutate("c", vec![mutations::set("f", "n", 1000, "1.5")]).await.unwrap();
        assert_eq!(
            batches().await.unwrap_err().to_string(),
            r#"column f:n of row "c" holds "1.5", which is no int64"#
        );
    });
}

/// A load of cells `f:q` at timestamp 1000.
struct Loading {
    flight: Flight,
    table: String,
    load: Incarnation,
}

impl Loading {
    async fn begin(live: &Live, table: &Table) -> Self {
        let (flight, table) = (Flight::new(&live.client), table.name());
        let Begun { load } = flight.act(&Action::BeginLoad { table: table.clone() }).await.unwrap();
        Self { flight, table, load }
    }

    async fn write(&self, rows: &[(Bytes, Bytes)]) -> anyhow::Result<u64> {
        let batch = |rows: &[(Bytes, Bytes)]| {
            let keys: ArrayRef =
                Arc::new(BinaryArray::from_iter_values(rows.iter().map(|row| &row.0)));
            let values = Arc::new(BinaryArray::from_iter_values(rows.iter().map(|row| &row.1)));
            RecordBatch::try_from_iter([("row_key", keys), ("f:q", values)]).unwrap()
        };
        let (mut encoder, schema) = Encoder::start(&batch(&[]).schema());
        let records = rows.chunks(100).flat_map(|rows| encoder.encode(&batch(rows)).unwrap());
        let messages: Vec<_> = [schema].into_iter().chain(records).map(Ok).collect();
        let put = Put {
            table: self.table.clone(),
            load: self.load,
            timestamp_micros: Some(1000),
            ..Put::default()
        };
        Ok(self.flight.write_part(put, stream::iter(messages)).await?.part)
    }

    async fn commit(&self, parts: &[u64], replace: bool) -> Result<Totals> {
        self.flight
            .act(&Action::CommitLoad {
                table: self.table.clone(),
                load: self.load,
                parts: parts.to_vec(),
                replace,
            })
            .await
    }

    async fn abort(&self) -> Result<IgnoredAny> {
        self.flight.act(&Action::AbortLoad { table: self.table.clone(), load: self.load }).await
    }
}

fn rows(pairs: &[(&'static str, &'static str)]) -> Vec<(Bytes, Bytes)> {
    pairs.iter().map(|&(row, value)| (row.into(), value.into())).collect()
}

async fn values(table: &Table) -> BTreeMap<Bytes, Bytes> {
    let rows = all_rows(table).await;
    assert!(rows.iter().all(|row| row.cells.len() == 1));
    rows.into_iter().map(|row| (row.key, row.cells[0].value.clone())).collect()
}

#[test]
fn a_load_follows_earlier_writes_and_precedes_later_ones() {
    let mut sim = Sim::new(0);
    let expected =
        ["a f:q=second part", "b f:q=loaded", "d f:q=later", "e f:q=loaded", "z f:q=kept"];
    sim.run(async |live| {
        let table = live.create("t", &["f"]).await;
        let loading = Loading::begin(&live, &table).await;
        let first = rows(&[
            ("f", "loaded"),
            ("a", "loaded"),
            ("b", "overwritten"),
            ("c", "loaded"),
            ("d", "loaded"),
            ("e", "loaded"),
            ("b", "loaded"),
        ]);
        let parts = [
            loading.write(&first).await.unwrap(),
            loading.write(&rows(&[("a", "second part")])).await.unwrap(),
        ];
        loading.write(&rows(&[("s", "speculative")])).await.unwrap();
        for row in ["a", "b", "e", "z"] {
            scene::put(&table, row, "kept").await.unwrap();
        }
        table.drop_rows(Some("e".into())).await.unwrap();
        table.split_at("c").await.unwrap();
        table.mutate("b", vec![mutations::delete_row()]).await.unwrap();
        assert_eq!(contents(&table).await, ["a f:q=kept", "z f:q=kept"]);

        assert_eq!(loading.commit(&parts, false).await, Ok(Totals { records: 8, cells: 8 }));
        table.drop_rows(Some("f".into())).await.unwrap();
        table.mutate("c", vec![mutations::delete_row()]).await.unwrap();
        scene::put(&table, "d", "later").await.unwrap();
        live.assert_no_leaks().await;
        assert_eq!(loading.commit(&parts, false).await, Ok(Totals { records: 8, cells: 8 }));
        assert_eq!(
            *loading.commit(&parts[1..], false).await.unwrap_err().kind(),
            ErrorKind::FailedPrecondition
        );
        assert_eq!(*loading.abort().await.unwrap_err().kind(), ErrorKind::FailedPrecondition);
        assert_eq!(contents(&table).await, expected);
    });
    sim.run(async |live| {
        let table = live.client.table("t");
        assert_eq!(contents(&table).await, expected);
        table.merge_at("c").await.unwrap();
        assert_eq!(contents(&table).await, expected);
        table.compact(true).await.unwrap();
        assert_eq!(contents(&table).await, expected);

        table.split_at("c").await.unwrap();
        scene::put(&table, "y", "only in the log").await.unwrap();
        let loading = Loading::begin(&live, &table).await;
        loading
            .commit(&[loading.write(&rows(&[("b", "alone")])).await.unwrap()], true)
            .await
            .unwrap();
        assert_eq!(contents(&table).await, ["b f:q=alone"]);
    });
    sim.run(async |live| assert_eq!(contents(&live.client.table("t")).await, ["b f:q=alone"]));
}

#[test]
fn input_far_larger_than_memory_is_sorted_and_input_in_order_is_one_run() {
    let mut sim = Sim::new(0);
    sim.settings.memory_bytes = 2 << 20;
    sim.settings.placement.balance = false;
    sim.run(async |live| {
        let mut input: Vec<_> = (0..45_000).map(|at| (key(at % 40_000), noise(at, 1000))).collect();
        input.shuffle(&mut Xoshiro256PlusPlus::seed_from_u64(1));
        let expected: BTreeMap<_, _> = input.iter().cloned().collect();
        let in_order = Vec::from_iter(expected.clone());
        for (id, parts, runs) in [
            ("shuffled", vec![&input[..]], 2..100),
            ("sorted", in_order.chunks(15_000).collect(), 1..2),
        ] {
            let table = live.create(id, &["f"]).await;
            let (loading, mut written) = (Loading::begin(&live, &table).await, Vec::new());
            for part in parts {
                written.push(loading.write(part).await.unwrap());
            }
            live.store.take_requests();
            loading.commit(&written, false).await.unwrap();
            assert!(runs.contains(&live.status(&table).await.most_runs), "{id}");
            assert!(values(&table).await == expected, "{id}");
            assert_eq!(live.take(RequestKind::Put, "log/").len(), 0);
        }
    });
}

#[test]
fn failed_aborted_and_abandoned_loads_leave_nothing() {
    Sim::new(0).run(async |live| {
        let table = live.create("t", &["f"]).await;
        let (aborted, abandoned) =
            (Loading::begin(&live, &table).await, Loading::begin(&live, &table).await);
        let (good, mut bad) =
            (rows(&[("a", "1")]), Vec::from_iter((0..150).map(|at| (key(at), key(at)))));
        bad[120].0.clear();
        assert_eq!(
            aborted.write(&bad).await.unwrap_err().to_string(),
            "record 121: the key is empty"
        );
        let parts = [aborted.write(&good).await.unwrap(), abandoned.write(&good).await.unwrap()];
        assert_eq!(
            *aborted.commit(&[parts[0] - 1], false).await.unwrap_err().kind(),
            ErrorKind::NotFound
        );
        aborted.abort().await.unwrap();
        sleep(Duration::from_hours(25)).await;
        for (loading, part) in [aborted, abandoned].iter().zip(parts) {
            assert!(loading.write(&good).await.is_err());
            assert_eq!(
                *loading.commit(&[part], false).await.unwrap_err().kind(),
                ErrorKind::NotFound
            );
        }
        assert_eq!(all_rows(&table).await, []);
        live.assert_no_leaks().await;
        assert_eq!(scene::names(&live.store, "data/"), [""; 0]);
    });
}

/// Splits the scene's table between two owners, and writes a part with a row for each.
async fn ready_to_commit(scene: &Scene) -> (Loading, u64) {
    scene.other.table.split_at("m").await.unwrap();
    scene.other.table.move_tablet("a", "other").await.unwrap();
    let loading = Loading::begin(&scene.other.live, &scene.other.table).await;
    let part = loading.write(&rows(&[("a", "loaded"), ("z", "loaded")])).await.unwrap();
    (loading, part)
}

#[test]
fn no_write_is_lost_and_no_read_sees_half_a_load_whoever_fails_and_when() {
    for (victim, millis) in
        [0, 1, 2].into_iter().flat_map(|victim| (0..12).map(move |step| (victim, step * 25)))
    {
        stage(async |scene| {
            let (loading, part) = ready_to_commit(&scene).await;
            let Scene { master, owner, other, .. } = scene;
            // Slow puts spread the round over time.
            for (actor, prefix) in
                [(&master, "root"), (&owner, "data/"), (&other, "log/"), (&owner, "log/")]
            {
                actor.link.set(
                    RequestKind::Put,
                    prefix,
                    ostraca_store::Fate::Answered,
                    Duration::from_millis(20),
                );
            }
            let (table, mut victims) = (&other.table, [Some(master), Some(owner), None]);
            let fail = async {
                sleep(Duration::from_millis(millis)).await;
                victims[victim].take();
            };
            let commit = async { while loading.commit(&[part], false).await.is_err() {} };
            let write = async {
                for number in 0..30 {
                    for prefix in ["b", "y"] {
                        table
                            .mutate(
                                format!("{prefix}{number}"),
                                vec![mutations::set("g", "q", 1000, "")],
                            )
                            .await
                            .unwrap();
                    }
                }
            };
            let watch = async {
                let mut has_seen = false;
                for row in ["a", "z"].into_iter().cycle().take(200) {
                    let sees = table.get(row).await.unwrap().is_some();
                    assert!(sees || !has_seen, "victim {victim} at {millis} ms");
                    has_seen = sees;
                    sleep(Duration::from_millis(3)).await;
                }
            };
            tokio::join!(fail, commit, write, watch);
            assert_eq!(
                all_rows(table).await.len(),
                scene::ROWS + 62,
                "victim {victim} at {millis} ms"
            );
        });
    }
}

#[test]
fn a_round_that_an_owner_has_called_off_publishes_nothing() {
    stage(async |scene| {
        let (loading, _) = ready_to_commit(&scene).await;
        let mut manifest = Manifest::clone(&*scene::manifest(&scene.store).await);
        manifest.header.load_round = Some(7);
        let entry = manifest.served(&loading.table).unwrap().clone();
        let (table, delivery) =
            (entry.table.id, Delivery { replaces: true, ..Delivery::default() });
        let publishes = |mut manifest: Manifest, tablets: usize| {
            let held = entry.tablets[..tablets].iter().map(|tablet| tablet.tenure()).collect();
            manifest.publish_load(table, loading.load, &delivery, 7, &held).unwrap()
        };
        assert!(publishes(manifest.clone(), 2));
        assert!(!publishes(manifest.clone(), 1));
        let call_off = ServerEdit::CallOffLoad { round: 7, table, tablets: Vec::new() };
        manifest.apply(entry.tablets[0].owner, call_off).unwrap();
        assert!(!publishes(manifest, 2));
    });
}
