//! Splits, merges and moves that are cut short, or that others watch.

use std::time::Duration;

use ostraca_store::Fate;
use ostraca_store::RequestKind::Put;
use ostraca_tests::scene::*;
use ostraca_tests::{Machine, Sim, all_rows, contents, fill, key};
use tokio::time::{sleep, timeout};

const PUT: Duration = Duration::from_millis(10);

/// Every put takes the same time, so one cut falls inside each. A node refuses to start on
/// tablets that do not tile the keys.
#[test]
fn a_power_cut_at_any_step_of_a_split_a_move_or_a_merge_loses_no_row() {
    for steps in 0.. {
        let mut sim = Sim::new(u64::from(steps));
        let acknowledged = std::cell::Cell::new(0);
        let life = async |machine: Machine| {
            let (one, _two) =
                (machine.start("one").await.unwrap(), machine.start("two").await.unwrap());
            let table = one.create("t", &["f"]).await;
            fill(&table, 0..ROWS, "f", 1000, ROW_BYTES).await;
            machine.store.set_sync_delay(PUT);
            let reshape = async {
                table.split_at(key(ROWS / 2)).await.unwrap();
                fill(&table, [ROWS], "f", 1000, ROW_BYTES).await;
                acknowledged.set(1);
                table.move_tablet(key(ROWS), "two").await.unwrap();
                fill(&table, [ROWS + 1], "f", 1000, ROW_BYTES).await;
                acknowledged.set(2);
                table.merge_at(key(ROWS / 2)).await.unwrap();
            };
            timeout(PUT * steps + PUT / 2, reshape).await.is_ok()
        };
        let has_finished = sim.power_on(life);
        sim.run(async |live| {
            assert_first_rows(&live.client.table("t")).await;
            assert!(all_rows(&live.client.table("t")).await.len() >= ROWS + acknowledged.get());
            live.client.table("t").compact(true).await.unwrap();
            live.assert_no_leaks().await;
        });
        if has_finished {
            return assert!(steps > 15, "{steps}");
        }
    }
}

#[test]
fn scans_and_lookups_see_no_hole_during_continuous_splits() {
    stage(async |Scene { master, other, store, .. }| {
        store.set_sync_delay(PUT);
        let split = async {
            for row in (2..ROWS).step_by(4) {
                master.table.split_at(key(row)).await.unwrap();
                master.table.move_tablet(key(row), ["other", "owner"][row / 4 % 2]).await.unwrap();
                sleep(PUT * 3).await;
            }
        };
        let (direct, mut rounds) = (other.live.direct.table("t"), 0);
        let read = async {
            loop {
                assert_first_rows([&other.table, &direct][rounds % 2]).await;
                assert!(direct.get(key(rounds * 7 % ROWS)).await.unwrap().is_some());
                rounds += 1;
                sleep(PUT / 2).await;
            }
        };
        tokio::select! {
            () = split => {}
            _ = read => {}
        }
        assert!(rounds > 25, "{rounds}");
    });
}

#[test]
fn a_server_that_has_not_heard_that_its_move_is_done_answers_no_read() {
    stage(async |Scene { master, owner, other, network, .. }| {
        put(&owner.table, "changed", "old").await.unwrap();
        owner.table.flush().await.unwrap();
        master.link.set(Put, "root", Fate::Answered, PUT * 10);
        let overtake = async {
            master.link.met().await;
            let cut = [("master", "owner")];
            network.stall(&cut);
            sleep(PUT * 20).await;
            put(&other.table, "changed", "new").await.unwrap();
            assert_eq!(contents(&owner.table).await[0], "changed f:q=new");
            network.resume(&cut);
        };
        tokio::join!(master.table.move_tablet("", "other"), overtake).0.unwrap();
    });
}
