//! Compaction, garbage collection and snapshots: space comes back, and nothing in use goes.

use std::time::Duration;

use futures::TryStreamExt;
use futures::future::join_all;
use ostraca_client::{Query, mutations};
use ostraca_model::{ErrorKind, FamilySettings, VersionRule};
use ostraca_proto::admin::{DeleteTableRequest, UndeleteTableRequest};
use ostraca_proto::v1::{CreateSnapshotRequest, DiscardFileRequest, SnapshotRequest, TableRequest};
use ostraca_store::{PutFault, RequestKind};
use ostraca_tests::{HOUR_MICROS, Live, Sim, all_rows, fill, key, noise};
use tokio::time::sleep;

const HOUR: Duration = Duration::from_hours(1);

fn stored_bytes(live: &Live) -> usize {
    live.store.objects().values().map(|content| content.len()).sum()
}

fn with_rule(rule: VersionRule) -> FamilySettings {
    FamilySettings { rule: Some(rule), aggregator: None }
}

#[test]
fn space_comes_back_and_a_slow_scan_outlives_it_all() {
    let mut sim = Sim::new(0);
    sim.settings.memory_bytes = 32 << 20;
    sim.run(async |live| {
        let families = [
            ("f", with_rule(VersionRule::MaxVersions(1))),
            ("ttl", with_rule(VersionRule::MaxAgeMicros(HOUR_MICROS))),
        ];
        let table = live.client.create_table("t", &families, vec![key(5000)]).await.unwrap();
        let doomed = live.create("doomed", &["f"]).await;
        fill(&table, 0..12_000, "f", 1000, 1000).await;
        fill(&table, 0..3000, "ttl", live.runtime.now_micros() / 1000 * 1000, 1000).await;
        fill(&doomed, 0..2000, "f", 1000, 1000).await;
        table.flush().await.unwrap();
        let mut slow_scan = table.scan_batches(Query::default());
        let mut scanned = slow_scan.try_next().await.unwrap().unwrap();

        fill(&table, 0..12_000, "f", 2000, 1000).await;
        table.drop_rows(Some("row0011".into())).await.unwrap();
        let deletes =
            (10_000..11_000).map(|row| mutations::entry(key(row), vec![mutations::delete_row()]));
        table.mutate_rows(deletes.collect()).await.unwrap();
        live.client.admin().purge_table(TableRequest { table: doomed.name() }).await.unwrap();
        sleep(2 * HOUR).await;
        table.compact(true).await.unwrap();
        assert!(live.gc().await.files_in_use > 0);

        scanned.extend(slow_scan.try_concat().await.unwrap());
        assert_eq!(scanned.len(), 10_000);
        assert!((0..).zip(scanned).all(|(row, found)| found.cells[0].value == noise(row, 1000)));
        live.assert_no_leaks().await;
        assert!((10_000_000..10_600_000).contains(&stored_bytes(&live)), "{}", stored_bytes(&live));
    });
}

#[test]
fn an_idle_table_sheds_expired_and_deleted_cells_by_itself() {
    Sim::new(0).run(async |live| {
        let families = [("f", with_rule(VersionRule::MaxAgeMicros(HOUR_MICROS)))];
        let expiring = live.client.create_table("expiring", &families, vec![]).await.unwrap();
        fill(&expiring, 0..1000, "f", live.runtime.now_micros() / 1000 * 1000, 1000).await;
        let emptied = live.create("emptied", &["f"]).await;
        fill(&emptied, 0..1000, "f", 0, 1000).await;
        emptied.flush().await.unwrap();
        emptied
            .mutate_rows(
                (0..990)
                    .map(|row| mutations::entry(key(row), vec![mutations::delete_row()]))
                    .collect(),
            )
            .await
            .unwrap();

        sleep(HOUR / 2).await;
        assert!((1_000_000..1_100_000).contains(&stored_bytes(&live)));
        sleep(HOUR).await;
        assert!(stored_bytes(&live) < 20_000);
        live.store.take_requests();
        sleep(HOUR).await;
        let requests = live.store.take_requests();
        assert_eq!(requests.iter().find(|r| !r.name.starts_with("locks/")), None, "it is idle");
    });
}

#[test]
fn snapshots_copy_no_data_and_keep_it_until_they_expire() {
    Sim::new(0).run(async |live| {
        let (table, mut admin) = (live.create("t", &["f"]).await, live.client.admin());
        fill(&table, 0..1000, "f", 0, 1000).await;
        table.flush().await.unwrap();
        live.store.take_requests();
        let expires_micros = Some(live.runtime.now_micros() + HOUR_MICROS);
        admin
            .create_snapshot(CreateSnapshotRequest {
                table: table.name(),
                id: "s".into(),
                expires_micros,
            })
            .await
            .unwrap();
        let copy = live.client.table("copy");
        admin
            .restore_snapshot(SnapshotRequest { table: copy.name(), id: "s".into() })
            .await
            .unwrap();
        assert_eq!(live.take(RequestKind::Put, "data/"), []);

        copy.mutate(key(0), vec![mutations::delete_row()]).await.unwrap();
        assert_eq!((all_rows(&copy).await.len(), all_rows(&table).await.len()), (999, 1000));
        for table in [copy, table] {
            admin.purge_table(TableRequest { table: table.name() }).await.unwrap();
        }
        live.assert_no_leaks().await;
        assert_eq!(all_rows(&live.client.table("t@s")).await.len(), 1000);
        sleep(HOUR + HOUR / 10).await;
        let error = live.client.table("t@s").read(Query::default()).await.unwrap_err();
        assert_eq!(error.kind(), &ErrorKind::NotFound);
        assert!(stored_bytes(&live) < 5000);
    });
}

#[test]
fn a_deleted_table_comes_back_whole_for_a_day() {
    let mut sim = Sim::new(0);
    let delete = async |live: &Live| {
        live.client
            .table_admin()
            .delete_table(DeleteTableRequest { name: live.client.table("t").name() })
            .await
            .unwrap();
    };
    let undelete = async |live: &Live| {
        live.client
            .table_admin()
            .undelete_table(UndeleteTableRequest { name: live.client.table("t").name() })
            .await
            .is_ok()
    };
    sim.run(async |live| {
        fill(&live.create("t", &["f"]).await, 0..100, "f", 0, 1000).await;
        delete(&live).await;
    });
    sim.now_micros += 23 * HOUR_MICROS;
    sim.run(async |live| {
        live.assert_no_leaks().await;
        assert!(undelete(&live).await);
        fill(&live.client.table("t"), 100..101, "f", 0, 1000).await;
        assert_eq!(all_rows(&live.client.table("t")).await.len(), 101);
        delete(&live).await;
    });
    sim.now_micros += 25 * HOUR_MICROS;
    sim.run(async |live| {
        assert!(!undelete(&live).await);
        live.assert_no_leaks().await;
        assert!(stored_bytes(&live) < 5000);
    });
}

#[test]
fn a_row_larger_than_memory_is_stored_in_files_of_the_usual_size() {
    let mut sim = Sim::new(0);
    sim.settings.memory_bytes = 2 << 20;
    sim.run(async |live| {
        let table = live.create("t", &["f"]).await;
        for column in 0..1000 {
            table
                .mutate("row", vec![mutations::set("f", key(column), 0, noise(column, 4000))])
                .await
                .unwrap();
        }
        table.compact(true).await.unwrap();
        assert!(live.take(RequestKind::Put, "data/").iter().all(|put| put.bytes < 60_000));
        for query in [Query::keys(["row"]), Query::default().reversed(true)] {
            let cells = table.read(query).await.unwrap().remove(0).cells;
            assert!(
                cells
                    .into_iter()
                    .map(|cell| cell.value)
                    .eq((0..1000).map(|column| noise(column, 4000)))
            );
        }
    });
}

#[test]
fn writers_wait_for_memory_and_go_on_when_the_table_that_held_it_is_gone() {
    let mut sim = Sim::new(0);
    sim.settings.memory_bytes = 1 << 20;
    sim.run(async |live| {
        let (stuck, other) =
            (live.create("stuck", &["f"]).await, live.create("other", &["f"]).await);
        live.store
            .set_faults(|name| name.starts_with("data/").then_some(PutFault::Stall(10 * HOUR)));
        let writers = join_all((0..40).map(|row| {
            stuck.mutate(key(row), vec![mutations::set("f", "q", 0, noise(row, 15_000))])
        }));
        let purge = async {
            sleep(HOUR).await;
            live.client.admin().purge_table(TableRequest { table: stuck.name() }).await.unwrap();
            tokio::time::timeout(HOUR, fill(&other, 0..1, "f", 0, 10)).await.unwrap();
        };
        let written = tokio::join!(writers, purge).0.into_iter().flatten().count();
        assert!((15..25).contains(&written), "{written}");
    });
}

#[test]
fn writers_are_slowed_but_not_stopped_while_compaction_cannot_keep_up() {
    Sim::new(0).run(async |live| {
        let table = live.create("t", &["f"]).await;
        // Compactions read; flushes and writes do not.
        live.store.set_get_delay("data/", 1000 * HOUR);
        let mut times = Vec::new();
        for round in 0..14 {
            let started = tokio::time::Instant::now();
            fill(&table, round * 1500..(round + 1) * 1500, "f", 0, 1000).await;
            times.push(started.elapsed());
            table.flush().await.unwrap();
        }
        assert!(times[..8].iter().all(Duration::is_zero), "{times:?}");
        assert!(
            times[8..].is_sorted_by(|a, b| a < b) && times[13] < Duration::from_secs(1),
            "{times:?}"
        );
    });
}

#[test]
fn a_damaged_file_does_not_stop_newer_ones_from_being_merged() {
    Sim::new(0).run(async |live| {
        let table = live.create("t", &["f"]).await;
        for round in 0..20 {
            fill(&table, round * 10..round * 10 + 10, "f", 0, 100).await;
            table.flush().await.unwrap();
            live.store.tamper("data/1-0.sst", Some("damaged".into()));
            sleep(Duration::from_secs(10)).await;
        }
        assert!(live.status(&table).await.most_runs <= 8);
        assert_eq!(table.read(Query::keys([key(150)])).await.unwrap().len(), 1);
        assert_eq!(table.compact(true).await.unwrap_err().kind(), &ErrorKind::DataLoss);
    });
}

#[test]
fn expired_cells_are_shed_again_once_a_damaged_file_is_discarded() {
    Sim::new(0).run(async |live| {
        let families = [("f", with_rule(VersionRule::MaxAgeMicros(HOUR_MICROS)))];
        let table = live.client.create_table("t", &families, vec![]).await.unwrap();
        for _ in 0..5 {
            fill(&table, 0..100, "f", live.runtime.now_micros() / 1000 * 1000, 1000).await;
            table.flush().await.unwrap();
            live.store.tamper("data/1-0.sst", Some("damaged".into()));
            sleep(Duration::from_secs(10)).await;
        }
        let request = DiscardFileRequest { table: table.name(), file: "data/1-0.sst".into() };
        live.client.admin().discard_file(request).await.unwrap();
        sleep(2 * HOUR).await;
        assert!(stored_bytes(&live) < 20_000);
    });
}

#[test]
fn a_compaction_under_a_rule_that_is_then_lifted_drops_nothing() {
    use ostraca_proto::admin::modify_column_families_request::{Modification, modification::Mod};
    Sim::new(0).run(async |live| {
        let table = live
            .client
            .create_table("t", &[("f", with_rule(VersionRule::MaxVersions(1)))], vec![])
            .await
            .unwrap();
        fill(&table, 0..1, "f", 1000, 10).await;
        fill(&table, 0..1, "f", 2000, 10).await;
        table.flush().await.unwrap();
        live.store.set_faults(|name| name.starts_with("data/").then_some(PutFault::Stall(HOUR)));
        let lift = async {
            sleep(HOUR / 2).await;
            let modifications = vec![Modification {
                id: "f".into(),
                update_mask: None,
                r#mod: Some(Mod::Update(Default::default())),
            }];
            let request = ostraca_proto::admin::ModifyColumnFamiliesRequest {
                name: table.name(),
                modifications,
                ignore_warnings: false,
            };
            live.client.table_admin().modify_column_families(request).await.unwrap();
        };
        tokio::join!(table.compact(true), lift).0.unwrap();
        assert_eq!(all_rows(&table).await[0].cells.len(), 2);
        live.assert_no_leaks().await;
    });
}

#[test]
fn large_runs_are_merged_at_four_only_if_they_overlap() {
    for (stride, runs) in [(1, 4), (4, 1)] {
        Sim::new(0).run(async |live| {
            let table = live.create("t", &["f"]).await;
            for run in 0..4 {
                let rows =
                    (0..100).map(|row| row * stride + run * if stride == 1 { 100 } else { 1 });
                fill(&table, rows, "f", 0, 90_000).await;
                table.compact(false).await.unwrap();
            }
            assert_eq!(live.status(&table).await.most_runs, runs);
        });
    }
}
