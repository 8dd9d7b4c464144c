//! Servers and masters that have been replaced, and do not know it.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use ostraca_client::{ErrorKind, Query, mutations};
use ostraca_manifest::ServerEdit;
use ostraca_model::{Incarnation, Slot};
use ostraca_proto::control::{CommitRequest, MasterClient, Opaque};
use ostraca_proto::{connect_to_peer, from_status};
use ostraca_store::RequestKind::{Get, Put};
use ostraca_store::{Fate, PutFault};
use ostraca_tests::scene::*;
use ostraca_tests::{Sim, contents, noise};
use tokio::time::{Instant, sleep, timeout};

/// The write is small, or takes a slot of its own, or is the second of two in flight.
#[test]
fn a_log_write_that_lands_after_the_takeover_and_its_cleanup_is_not_acknowledged() {
    for sizes in [&[1][..], &[100 << 10], &[5 << 20, 5 << 20]] {
        stage(async |Scene { master, owner, .. }| {
            put(&owner.table, "opens a shared slot", "1").await.unwrap();
            owner.link.hold(Put, "log/");
            let late = (0..).zip(sizes).map(|(row, &bytes)| {
                let append = mutations::append("g", "q", noise(0, bytes));
                owner.table.modify(format!("late{row}"), vec![append])
            });
            let take_over = async {
                owner.link.met().await;
                owner.link.make_zombie().await;
                master.table.compact(true).await.unwrap();
                master.live.gc().await;
            };
            for answer in tokio::join!(join_all(late), take_over).0 {
                assert_eq!(answer.map(drop).unwrap_err().kind(), &ErrorKind::Unknown);
            }
            assert_eq!(master.table.read(Query::prefix("late")).await, Ok(Vec::new()));
        });
    }
}

#[test]
fn a_commit_of_a_replaced_master_does_not_land() {
    stage(async |Scene { master, other, store, .. }| {
        master.link.hold(Put, "root");
        let late = master.live.client.create_table("late", &[], vec![]);
        let take_over = async {
            master.link.met().await;
            master.link.make_zombie().await;
            other.live.create("new", &["f"]).await;
            other.live.gc().await;
        };
        assert!(tokio::join!(late, take_over).0.is_err());
        sleep(LONG).await;
        assert_eq!(other.live.client.list_tables().await.unwrap(), ["new", "t"]);
        assert_whole(&store).await;
    });
}

#[test]
fn a_log_cannot_be_trimmed_once_its_sealing_has_begun() {
    stage(async |Scene { master, owner, store, .. }| {
        master.link.hold(Put, "log/2/");
        let before = (manifest(&store).await, names(&store, "log/2/"));
        owner.link.make_zombie().await;
        let peer = &before.0.header.servers[&Incarnation(1)].peer;
        let edit = Opaque::of(&ServerEdit::TrimLog { floor: Slot(1) });
        let trim = CommitRequest { server: Incarnation(2), known_version: 0, edit };
        let answer =
            MasterClient::new(connect_to_peer(&owner.live.runtime, peer)).commit(trim).await;
        assert_eq!(from_status(answer.unwrap_err()).kind(), &ErrorKind::Fenced);
        assert_eq!(names(&store, "log/2/"), before.1, "the seal is still on its way");
        master.link.mend();
        assert_first_rows(&master.table).await;
    });
}

#[test]
fn of_three_nodes_that_open_a_crashed_store_together_only_one_takes_writes_to_a_row() {
    for seed in 0..24 {
        let mut sim = Sim::new(seed);
        sim.run(async |live| count(&live.create("t", &["f"]).await, 100).await.unwrap());
        let mut delays = noise(seed as usize, 64).to_vec().into_iter().cycle();
        sim.store.set_faults(move |_| {
            Some(PutFault::Stall(Duration::from_micros(300) * delays.next()?.into()))
        });
        sim.power_on(async |machine| {
            let open = async |host| {
                let live = machine.start(host).await.unwrap();
                live.gc().await;
                (count(&live.client.table("t"), 1).await.unwrap(), live)
            };
            let opened = join_all(["a", "b", "c"].map(open)).await;
            assert_eq!(
                BTreeSet::from_iter(opened.iter().map(|(count, _)| *count)),
                [101, 102, 103].into()
            );
        });
        sim.run(async |live| assert_eq!(count(&live.client.table("t"), 0).await, Ok(103)));
    }
}

/// A resent put that meets its own first copy is refused by the store, as a rival's would be.
#[test]
fn a_put_whose_answer_is_lost_is_taken_for_neither_a_failure_nor_a_rival() {
    for (fate, millis) in [(Fate::AnswerLost, 0), (Fate::LandsLate, 5), (Fate::LandsLate, 2000)] {
        for prefix in ["log/", "data/", "manifest/", "root", "locks/"] {
            stage(async |Scene { master, owner, store, .. }| {
                let link =
                    if ["log/", "data/"].contains(&prefix) { &owner.link } else { &master.link };
                link.set(Put, prefix, fate, Duration::from_millis(millis));
                let work = async {
                    assert_eq!(count(&owner.table, 1).await, Ok(1));
                    owner.table.flush().await.unwrap();
                };
                let mend = async {
                    link.met().await;
                    link.mend();
                };
                tokio::join!(work, mend);
                sleep(LEASE * 2).await;
                assert_eq!(count(&owner.table, 1).await, Ok(2));
                assert_eq!(
                    manifest(&store).await.header.last_incarnation,
                    Incarnation(3),
                    "nobody was replaced"
                );
            });
        }
    }
}

#[test]
fn a_flush_or_compaction_that_ends_after_the_takeover_changes_nothing() {
    for compacts in [false, true] {
        stage(async |Scene { master, owner, store, .. }| {
            put(&owner.table, "changed", "old").await.unwrap();
            if compacts {
                owner.table.flush().await.unwrap();
            }
            owner.link.hold(Put, "data/");
            let take_over = async {
                owner.link.met().await;
                owner.link.make_zombie().await;
                put(&master.table, "changed", "new").await.unwrap();
                master.table.flush().await.unwrap();
            };
            tokio::join!(master.table.compact(true), take_over).0.unwrap();
            let before = manifest(&store).await;
            sleep(LONG).await;
            master.live.gc().await;
            assert_eq!(manifest(&store).await.tables, before.tables);
            assert_eq!(contents(&master.table).await[0], "changed f:q=new");
        });
    }
}

#[test]
fn a_displaced_owner_answers_no_read() {
    stage(async |Scene { master, owner, .. }| {
        put(&owner.table, "changed", "old").await.unwrap();
        owner.link.make_zombie().await;
        put(&master.table, "changed", "new").await.unwrap();
        assert_eq!(contents(&owner.table).await[0], "changed f:q=new");
    });
}

/// Stores tag an object by its content, so a version that came back would revive an old swap.
#[test]
fn no_object_that_is_swapped_ever_has_the_same_content_again() {
    stage(async |Scene { master, other, store, .. }| {
        let there_and_back = async {
            for _ in 0..3 {
                master.live.client.drain("other").await.unwrap();
                sleep(LEASE).await;
                master.live.client.undrain("other").await.unwrap();
                other.link.make_zombie().await;
                other.link.mend();
                sleep(LEASE * 2).await;
            }
        };
        let (mut seen, mut last) = (BTreeSet::new(), store.objects());
        let watch = async {
            loop {
                sleep(Duration::from_millis(20)).await;
                let now = store.objects();
                for (name, old) in last.iter().filter(|(name, _)| !name.starts_with("log/")) {
                    let is_replaced = now.get(name).is_some_and(|new| new != old);
                    assert!(!is_replaced || seen.insert((name.clone(), old.clone())), "{name}");
                }
                last = now;
            }
        };
        tokio::select! {
            () = there_and_back => {}
            _ = watch => {}
        }
        let swapped = BTreeSet::from_iter(seen.iter().map(|(name, _)| &name[..]));
        assert!(
            ["root", "locks/register", "locks/seat-1"].iter().all(|name| swapped.contains(name))
        );
    });
}

#[test]
fn old_orders_and_edits_that_arrive_again_under_a_new_master_change_nothing() {
    stage(async |Scene { master, owner, other, store, network }| {
        owner.table.split_at("m").await.unwrap();
        owner.table.drop_rows(Some("counter".into())).await.unwrap();
        owner.table.compact(true).await.unwrap();
        owner.table.move_tablet("", "other").await.unwrap();
        assert_eq!(count(&other.table, 1).await, Ok(1));
        let repeat = async || {
            let layout = async || {
                Vec::from_iter(manifest(&store).await.tablets().map(|t| (t.tenure(), t.owner)))
            };
            let before = layout().await;
            let answered =
                join_all(network.repeatable().into_iter().map(|said| network.repeat(said))).await;
            assert!(answered.contains(&true));
            assert_eq!(layout().await, before);
        };
        repeat().await;
        drop(master);
        sleep(LEASE * 2).await;
        repeat().await;
        assert_eq!(count(&owner.table, 1).await, Ok(2));
        assert_eq!(count(&other.table, 1).await, Ok(3));
    });
}

#[test]
fn a_failed_load_is_not_taken_for_a_finished_one_by_the_next_master() {
    stage(async |Scene { master, owner, other, .. }| {
        master.live.client.drain("master").await.unwrap();
        other.link.refuse(Get, "log/2/");
        drop(owner);
        other.link.met().await;
        drop(master);
        assert!(timeout(LONG, other.table.get("any")).await.is_err());
        other.link.mend();
        assert_first_rows(&other.table).await;
    });
}

#[test]
fn an_heir_takes_no_write_until_it_has_published_what_it_replayed() {
    stage(async |Scene { master, owner, other, .. }| {
        master.live.client.drain("master").await.unwrap();
        other.link.refuse(Put, "data/");
        drop(owner);
        other.link.met().await;
        assert!(timeout(LONG, put(&other.table, "early", "1")).await.is_err());
        drop(other);
        assert_first_rows(&master.table).await;
    });
}

#[test]
fn a_node_does_not_start_its_log_until_the_manifest_names_it() {
    Sim::new(0).power_on(async |machine| {
        let master = Actor::start(&machine, "master").await.unwrap();
        master.link.hold(Put, "root");
        let mend = async {
            master.link.met().await;
            master.link.mend();
        };
        let started = Instant::now();
        let _new = tokio::join!(machine.start("new"), mend).0.unwrap();
        assert!(started.elapsed() >= LONG);
        assert!(manifest(&machine.store).await.live_server(Incarnation(2)).is_some());
    });
}

#[test]
fn in_a_directory_a_dead_nodes_lease_is_not_waited_for() {
    let mut sim = Sim::new(2);
    sim.settings.lease = Some(Duration::from_mins(10));
    sim.run(async |live| count(&live.create("t", &["f"]).await, 1).await.unwrap());
    sim.power_on(async |machine| {
        let started = Instant::now();
        let live = machine.start("node").await.unwrap();
        assert_eq!(count(&live.client.table("t"), 1).await, Ok(2));
        assert!(started.elapsed() < LEASE);
    });
}
