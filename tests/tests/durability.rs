//! Power cuts, outages and damage. Nothing acknowledged is lost, and nothing is
//! answered or shown before the store has synced it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use ostraca_client::{Filter, Table, mutations};
use ostraca_model::{Aggregator, ErrorKind, FamilySettings};
use ostraca_proto::data::Idempotency;
use ostraca_store::{PutFault, TestStore};
use ostraca_tests::scene::put;
use ostraca_tests::{Sim, all_rows, contents, fill, key};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::{sleep, timeout};

const SYNC: Duration = Duration::from_millis(20);

/// Each row's counter, after checking that its two families agree on it.
async fn counters(table: &Table) -> BTreeMap<Bytes, u64> {
    let counter = |row: ostraca_model::Row| {
        assert!(
            row.cells.len() == 2 && row.cells[0].value == row.cells[1].value,
            "torn row {row:?}"
        );
        (row.key, u64::from_be_bytes(row.cells[0].value[..8].try_into().unwrap()))
    };
    all_rows(table).await.into_iter().map(counter).collect()
}

#[test]
fn whatever_was_acknowledged_or_read_survives_a_power_cut() {
    for seed in 0..4 {
        let (mut sim, mut random) = (Sim::new(seed), StdRng::seed_from_u64(seed));
        (sim.settings.memory_bytes, sim.settings.lease) = (300 << 10, Some(Duration::from_secs(1)));
        sim.store.set_sync_delay(SYNC);
        let mut faults = StdRng::seed_from_u64(seed);
        sim.store.set_faults(move |_| {
            let kinds = [PutFault::LoseReply, PutFault::Refuse, PutFault::Stall(SYNC * 10)];
            kinds.get(faults.random_range(0..60)).copied()
        });
        let families = [("f", FamilySettings::default()), ("g", FamilySettings::default())];
        sim.run(async |live| {
            live.client.create_table("t", &families, vec![key(3), key(6)]).await.map(drop).unwrap()
        });

        // For each row, the highest counter that any client has had reason to believe in.
        let promised = RefCell::new(BTreeMap::<Bytes, u64>::new());
        let promise = |row: Bytes, counter: u64| {
            promised
                .borrow_mut()
                .entry(row)
                .and_modify(|old| *old = counter.max(*old))
                .or_insert(counter);
        };
        for _ in 0..30 {
            // Many of these cuts come while the node is still recovering from the last.
            let uptime = Duration::from_millis(random.random_range(0..3000));
            let life = async |machine: ostraca_tests::Machine| {
                let live = machine.start("node").await.unwrap();
                let table = &live.client.table("t");
                let found = &counters(table).await;
                for (row, counter) in promised.borrow().iter() {
                    assert!(found.get(row) >= Some(counter), "seed {seed}: {row:?} lost {counter}");
                }
                let write = async |row: Bytes| {
                    for counter in found.get(&row).map_or(0, |last| last + 1)..u64::MAX {
                        let value = Bytes::from(counter.to_be_bytes().repeat(40));
                        let cells = ["f", "g"]
                            .map(|family| mutations::set(family, "q", 1000, value.clone()));
                        if table.mutate(row.clone(), cells.into()).await.is_ok() {
                            promise(row.clone(), counter);
                        }
                        sleep(Duration::from_millis(1)).await;
                    }
                };
                let read = async {
                    loop {
                        counters(table)
                            .await
                            .into_iter()
                            .for_each(|(row, counter)| promise(row, counter));
                        sleep(Duration::from_millis(7)).await;
                    }
                };
                tokio::join!(join_all((0..9).map(key).map(write)), read)
            };
            sim.power_on(async |machine| {
                timeout(uptime, life(machine)).await.map(drop).unwrap_err()
            });
        }
        assert!(sim.unsynced_lost > 20, "the cuts must catch writes that are not yet synced");
        assert!(promised.borrow().values().all(|&counter| counter > 50));
        sim.store.set_faults(|_| None);
        sim.run(async |live| {
            live.client.table("t").compact(true).await.unwrap();
            // A start that is cut short leaves its few-byte probe, which nothing refers to.
            let objects = live.store.objects();
            objects
                .keys()
                .filter(|name| name.starts_with("probe"))
                .for_each(|name| live.store.tamper(name, None));
            live.assert_no_leaks().await;
        });
    }
}

#[test]
fn a_write_is_neither_answered_nor_readable_until_it_is_synced() {
    let mut sim = Sim::new(0);
    sim.settings.lease = Some(Duration::from_mins(10));
    sim.run(async |live| {
        let table = live.create("t", &["f"]).await;
        put(&table, "synced", "1").await.unwrap();
        live.store.set_sync_delay(Duration::from_hours(1));
        assert!(timeout(Duration::from_mins(1), put(&table, "unsynced", "2")).await.is_err());
        assert_eq!(contents(&table).await, ["synced f:q=1"]);
        // A conditional write may rest on the pending one, so it waits even when it writes nothing.
        let check = table.check_and_mutate(
            "unsynced",
            Filter::new(),
            vec![],
            vec![mutations::delete_row()],
        );
        assert!(timeout(Duration::from_mins(1), check).await.is_err());
    });
    assert_eq!(sim.unsynced_lost, 1);
    sim.store.set_sync_delay(SYNC);
    sim.run(async |live| assert_eq!(contents(&live.client.table("t")).await, ["synced f:q=1"]));
}

#[test]
fn the_log_is_kept_for_an_idle_tablet_while_a_busy_one_is_flushed() {
    let mut sim = Sim::new(0);
    sim.run(async |live| {
        let (idle, busy) = (live.create("idle", &["f"]).await, live.create("busy", &["f"]).await);
        fill(&busy, 0..10, "f", 1000, 10).await;
        put(&idle, "row", "kept").await.unwrap();
        fill(&busy, 10..20, "f", 1000, 10).await;
        busy.flush().await.unwrap();
        live.gc().await;
        let log: Vec<_> =
            live.store.objects().into_keys().filter(|name| name.starts_with("log/")).collect();
        assert_eq!(log, ["log/1/1", "log/1/2"]);
    });
    sim.run(async |live| {
        assert_eq!(contents(&live.client.table("idle")).await, ["row f:q=kept"]);
        assert_eq!(all_rows(&live.client.table("busy")).await.len(), 20);
    });
}

#[test]
fn a_missing_log_store_is_refused_without_harm_unless_it_is_abandoned() {
    let mut sim = Sim::new(0);
    sim.settings.log_store = Some(TestStore::default().handle());
    sim.power_on(async |mut machine| {
        let running = machine.start("running").await.unwrap();
        let table = running.create("t", &["f"]).await;
        machine.settings.log_store = Some(TestStore::default().handle());
        let refusal = machine.start("mistaken").await.err().unwrap();
        assert!(refusal.to_string().contains("--abandon-log"), "{refusal}");
        put(&table, "flushed", "1").await.unwrap();
        table.flush().await.unwrap();
        put(&table, "logged", "2").await.unwrap();
    });
    (sim.settings.log_store, sim.settings.abandon_log) = (None, true);
    sim.run(async |live| assert_eq!(contents(&live.client.table("t")).await, ["flushed f:q=1"]));
}

#[test]
fn a_copy_of_a_store_keeps_its_log_apart_in_a_shared_log_store() {
    let (mut original, mut copy) = (Sim::new(0), Sim::new(100));
    original.settings.log_store = Some(TestStore::default().handle());
    original.run(async |live| {
        live.create("t", &["f"]).await;
        live.node.stop().await.unwrap();
    });
    copy.settings = original.settings.clone();
    original
        .store
        .objects()
        .into_iter()
        .for_each(|(name, content)| copy.store.tamper(&name, Some(content)));
    for (sim, row) in [(&mut copy, "copy"), (&mut original, "original")] {
        sim.run(async |live| put(&live.client.table("t"), row, "1").await.unwrap());
    }
    for (sim, row) in [(&mut copy, "copy f:q=1"), (&mut original, "original f:q=1")] {
        sim.run(async |live| assert_eq!(contents(&live.client.table("t")).await, [row]));
    }
}

#[test]
fn a_clean_stop_leaves_nothing_to_replay() {
    let mut sim = Sim::new(0);
    sim.run(async |live| {
        put(&live.create("t", &["f"]).await, "row", "1").await.unwrap();
        live.node.stop().await.unwrap();
    });
    sim.store.tamper("log/1/0", None);
    sim.run(async |live| assert_eq!(contents(&live.client.table("t")).await, ["row f:q=1"]));
}

#[test]
fn a_token_stops_a_repeat_across_deletes_flushes_and_restarts_for_fifteen_minutes() {
    async fn add_five(table: &Table) -> Vec<String> {
        let mut entry = mutations::entry("row", vec![mutations::add("sum", "q", 1000, 5)]);
        entry.idempotency = Some(Idempotency { token: "12345678".into(), start_time: None });
        table.mutate_rows(vec![entry.clone(), entry]).await.unwrap();
        contents(table).await
    }
    let five = [r"row sum:q=\x00\x00\x00\x00\x00\x00\x00\x05"];
    let mut sim = Sim::new(0);
    sim.run(async |live| {
        let sum = FamilySettings { rule: None, aggregator: Some(Aggregator::Sum) };
        let table = live.client.create_table("t", &[("sum", sum)], vec![]).await.unwrap();
        assert_eq!(add_five(&table).await, five);
    });
    sim.run(async |live| {
        let table = live.client.table("t");
        assert_eq!(add_five(&table).await, five);
        table.mutate("row", vec![mutations::delete_row()]).await.unwrap();
        table.compact(true).await.unwrap();
        sleep(Duration::from_mins(14)).await;
        assert!(add_five(&table).await.is_empty());
        sleep(Duration::from_mins(3)).await;
        assert_eq!(add_five(&table).await, five);
    });
}

#[test]
fn in_an_outage_only_writes_that_are_safe_to_repeat_are_called_retryable() {
    Sim::new(0).run(async |live| {
        let sum = FamilySettings { rule: None, aggregator: Some(Aggregator::Sum) };
        let table = live
            .client
            .create_table("t", &[("f", FamilySettings::default()), ("sum", sum)], vec![])
            .await
            .unwrap();
        live.store.set_faults(|name| name.starts_with("log/").then_some(PutFault::Refuse));
        let add = || table.mutate("b", vec![mutations::add("sum", "q", 1000, 1)]);
        let (set, added) = tokio::join!(put(&table, "a", "1"), add());
        assert_eq!(set.unwrap_err().kind(), &ErrorKind::Unavailable);
        assert_eq!(added.unwrap_err().kind(), &ErrorKind::Unknown);
        // Now that the outage is known, writes are refused before they are applied.
        assert_eq!(add().await.unwrap_err().kind(), &ErrorKind::Unavailable);
        assert!(contents(&table).await.is_empty());

        live.store.set_faults(|_| None);
        sleep(Duration::from_secs(5)).await;
        assert_eq!(
            contents(&table).await,
            ["a f:q=1", r"b sum:q=\x00\x00\x00\x00\x00\x00\x00\x01"]
        );
    });
}

#[test]
fn a_failed_flush_loses_nothing_and_leaks_nothing() {
    Sim::new(0).run(async |live| {
        let table = live.create("t", &["f"]).await;
        put(&table, "a", "1").await.unwrap();
        live.store.set_faults(|name| name.starts_with("data/").then_some(PutFault::LoseReply));
        assert!(table.flush().await.is_err());
        put(&table, "b", "2").await.unwrap();
        live.store.set_faults(|_| None);
        table.flush().await.unwrap();
        assert_eq!(contents(&table).await, ["a f:q=1", "b f:q=2"]);
        live.assert_no_leaks().await;
    });
}
