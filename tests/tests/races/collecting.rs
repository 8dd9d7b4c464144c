//! Garbage collection against everything that might still need an object.

use std::time::Duration;

use futures::TryStreamExt;
use ostraca_client::{ErrorKind, Query};
use ostraca_proto::v1::CollectGarbageRequest;
use ostraca_store::RequestKind::{Delete, Put};
use ostraca_store::{PutFault, RequestKind};
use ostraca_tests::scene::*;
use ostraca_tests::{Sim, all_rows, fill, key, noise};
use tokio::time::{sleep, timeout};

#[test]
fn a_file_that_is_uploaded_but_not_yet_published_is_not_collected() {
    let mut sim = Sim::new(0);
    sim.settings.memory_bytes = 2 << 20;
    sim.run(async |live| {
        let table = live.create("t", &["f"]).await;
        fill(&table, 0..100, "f", 0, 1000).await;
        live.store.set_faults(|name| (name == "data/1-1.sst").then_some(PutFault::Stall(LONG * 4)));
        let collect = async {
            sleep(LONG * 3).await;
            live.gc().await;
            assert_eq!(manifest(&live.store).await.files().count(), 0);
            assert!(live.store.holds("data/1-0.sst"));
        };
        tokio::join!(table.flush(), collect).0.unwrap();
        assert_whole(&live.store).await;
    });
}

#[test]
fn a_slow_scan_outlasts_a_split_a_move_compaction_and_collection() {
    stage(async |Scene { master, owner, .. }| {
        fill(&owner.table, ROWS..6000, "f", 1000, 1000).await;
        owner.table.flush().await.unwrap();
        let mut scan = master.table.scan(Query::between(key(ROWS), key(6000)));
        for row in ROWS..6000 {
            assert_eq!(scan.try_next().await.unwrap().unwrap().cells[0].value, noise(row, 1000));
            match row {
                500 => owner.table.split_at(key(4000)).await.unwrap(),
                1000 => owner.table.move_tablet(key(4000), "other").await.unwrap(),
                200 | 1500 => {}
                _ => continue,
            }
            owner.table.compact(true).await.unwrap();
            master.live.gc().await;
        }
        assert_eq!(scan.try_next().await, Ok(None));
    });
}

#[test]
fn a_tablet_that_moves_in_the_middle_of_a_sweep_keeps_its_files() {
    stage(async |Scene { master, owner, other, store, .. }| {
        owner.table.split_at(key(ROWS / 2)).await.unwrap();
        let snapshot = owner.table.snapshot("s").await.unwrap();
        owner.table.compact(true).await.unwrap();
        master.link.hold(Delete, "");
        let move_away = async {
            master.link.met().await;
            master.link.mend();
            put(&owner.table, "unflushed", "1").await.unwrap();
            owner.table.move_tablet(key(ROWS), "other").await.unwrap();
            other.table.compact(true).await.unwrap();
        };
        assert!(tokio::join!(master.live.gc(), move_away).0.deleted_objects > 0);
        assert_whole(&store).await;
        assert_first_rows(&snapshot).await;
    });
}

#[test]
fn nothing_is_deleted_while_a_server_is_silent_about_what_it_reads() {
    stage(async |Scene { master, owner, store, network, .. }| {
        owner.table.compact(true).await.unwrap();
        let (before, cut) = (names(&store, "data/"), [("master", "owner")]);
        network.stall(&cut);
        assert!(timeout(LEASE / 2, master.live.gc()).await.is_err());
        assert_eq!(names(&store, "data/"), before);
        network.resume(&cut);
        master.live.gc().await;
        assert_eq!(names(&store, "data/").len(), before.len() - 1);
    });
}

#[test]
fn garbage_that_cannot_be_deleted_stays_on_the_list() {
    for prefix in ["manifest/", "log/"] {
        stage(async |Scene { master, owner, .. }| {
            owner.table.compact(true).await.unwrap();
            master.link.refuse(Delete, prefix);
            assert!(
                master.live.client.admin().collect_garbage(CollectGarbageRequest {}).await.is_err()
            );
            master.link.mend();
            master.live.assert_no_leaks().await;
        });
    }
}

/// The page is missing, or is an older one, which leaves the table without its upper half.
#[test]
fn a_master_that_cannot_read_every_tablet_deletes_nothing() {
    for is_replaced in [false, true] {
        let mut sim = Sim::new(0);
        sim.run(async |live| {
            let splits = (1..32).map(key).collect();
            let table =
                live.client.create_table("t", &[("f", Default::default())], splits).await.unwrap();
            fill(&table, 0..32, "f", 0, 1).await;
            table.flush().await.unwrap();
            live.gc().await;
        });
        let mut pages =
            sim.store.objects().into_iter().filter(|(_, page)| page.starts_with(b"OTLT"));
        let ((_, content), (name, _)) = (pages.next().unwrap(), pages.next().unwrap());
        sim.store.tamper(&name, is_replaced.then_some(content));
        let before = names(&sim.store, "data/");
        let refusal = sim.power_on(async |machine| machine.start("node").await.err().unwrap());
        assert_eq!(refusal.kind(), &ErrorKind::DataLoss);
        assert_eq!(names(&sim.store, "data/"), before);
    }
}

#[test]
fn the_log_is_kept_for_a_write_that_is_still_on_its_way() {
    stage(async |Scene { master, owner, .. }| {
        owner.table.flush().await.unwrap();
        owner.link.hold(Put, "log/");
        let collect = async {
            owner.link.met().await;
            sleep(LONG / 2).await;
            master.live.gc().await;
        };
        assert_eq!(tokio::join!(count(&owner.table, 1), collect).0, Ok(1));
        sleep(LEASE).await;
        master.live.gc().await;
        drop(owner);
        assert_eq!(count(&master.table, 0).await, Ok(1));
    });
}

#[test]
fn an_idle_tablet_does_not_let_the_log_grow_for_ever() {
    Sim::new(0).run(async |live| {
        let (idle, busy) = (live.create("idle", &["f"]).await, live.create("busy", &["f"]).await);
        put(&idle, "row", "1").await.unwrap();
        for _ in 0..1200 {
            put(&busy, "row", "1").await.unwrap();
            sleep(Duration::from_millis(10)).await;
        }
        live.gc().await;
        assert!(names(&live.store, "log/").len() < 650);
        assert_eq!(all_rows(&idle).await.len(), 1);
        assert!(!live.take(RequestKind::Put, "data/").is_empty());
    });
}

#[test]
fn file_numbers_that_are_reserved_as_their_server_is_revoked_do_not_leak() {
    stage(async |Scene { master, owner, .. }| {
        // The reservation and the revocation queue up behind this commit, and go out together.
        master.link.hold(Put, "root");
        let queue_up = async {
            master.link.met().await;
            master.link.mend();
            tokio::join!(master.table.flush(), owner.link.make_zombie()).0.unwrap();
        };
        tokio::join!(master.live.create("slow", &["f"]), queue_up);
        sleep(LEASE).await;
        master.live.assert_no_leaks().await;
    });
}

#[test]
fn a_read_that_is_waiting_for_a_file_keeps_it_through_compaction_and_collection() {
    stage(async |Scene { master, owner, .. }| {
        owner.table.flush().await.unwrap();
        owner.link.hold(RequestKind::Get, "data/");
        let collect = async {
            owner.link.met().await;
            owner.link.mend();
            master.table.compact(true).await.unwrap();
            master.live.gc().await;
        };
        tokio::join!(assert_first_rows(&owner.table), collect);
    });
}
