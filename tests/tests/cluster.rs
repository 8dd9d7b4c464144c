//! Several nodes in simulated time: partitions, and what the master does unasked.

use std::time::Duration;

use futures::TryStreamExt;
use ostraca_client::{Client, ErrorKind, FamilySettings, Filter, Query, Table, mutations};
use ostraca_manifest::Follower;
use ostraca_proto::admin::ModifyColumnFamiliesRequest;
use ostraca_proto::admin::modify_column_families_request::{Modification, modification::Mod};
use ostraca_proto::connect_to_peer;
use ostraca_proto::control::{MasterClient, TableCommand};
use ostraca_store::{PutFault, RequestKind};
use ostraca_tests::network::Host;
use ostraca_tests::{Live, Machine, Sim, all_rows, contents, fill, key};
use tokio::time::{Instant, sleep};

const LEASE: Duration = Duration::from_secs(3);
const MINUTE: Duration = Duration::from_mins(1);

async fn start<const N: usize>(machine: &Machine, hosts: [Host; N]) -> [Live; N] {
    let mut nodes = Vec::new();
    for host in hosts {
        nodes.push(machine.start(host).await.unwrap());
    }
    nodes.try_into().ok().unwrap()
}

/// Rows 0 to 1,200, in twelve tablets.
async fn spread_table(client: &Client) -> Table {
    let splits = (1..12).map(|tablet| key(tablet * 100)).collect();
    let table =
        client.create_table("t", &[("f", FamilySettings::default())], splits).await.unwrap();
    fill(&table, 0..1200, "f", 0, 10).await;
    table
}

async fn shares(client: &Client) -> Vec<u64> {
    client.status(false).await.unwrap().servers.iter().map(|server| server.tablets).collect()
}

fn both_ways(host: Host, others: &[Host]) -> Vec<(Host, Host)> {
    others.iter().flat_map(|&other| [(host, other), (other, host)]).collect()
}

#[test]
fn a_node_that_is_cut_off_gives_up_its_tablets_and_comes_back() {
    // The first is the master. The last case is cut off only from the master.
    for (victim, lost, leases) in
        [("a", &["b", "c"][..], 2), ("b", &["a", "c"], 2), ("b", &["a"], 4)]
    {
        Sim::new(0).power_on(async |machine| {
            let [_a, _b, c] = start(&machine, ["a", "b", "c"]).await;
            let table = spread_table(&c.client).await;
            let (cut, started) = (both_ways(victim, lost), Instant::now());
            machine.network.stall(&cut);
            fill(&table, 0..1200, "f", 1000, 10).await;
            table.flush().await.unwrap();
            assert!(started.elapsed() < LEASE * leases, "{victim}: {:?}", started.elapsed());
            sleep(MINUTE).await;
            assert_eq!(shares(&c.client).await, [6, 6]);

            machine.network.resume(&cut);
            sleep(MINUTE / 2).await;
            assert_eq!(shares(&c.client).await, [4, 4, 4]);
            assert!(all_rows(&table).await.iter().map(|row| row.cells.len()).eq([2; 1200]));
        });
    }
}

#[test]
fn an_outage_of_the_store_replaces_nobody() {
    Sim::new(0).power_on(async |machine| {
        let [a, _b, _c] = start(&machine, ["a", "b", "c"]).await;
        let table = spread_table(&a.client).await;
        a.store.set_faults(|_| Some(PutFault::Refuse));
        sleep(LEASE).await;
        assert_eq!(table.get(key(0)).await.unwrap_err().kind(), &ErrorKind::Unavailable);
        a.store.set_faults(|_| None);
        assert_eq!(all_rows(&table).await.len(), 1200);
        sleep(MINUTE).await;
        assert!(!a.store.objects().values().any(|object| object.starts_with(b"OSEA")));
    });
}

#[test]
fn a_busy_tablet_is_split_and_spread_and_merged_again_when_it_is_cold() {
    Sim::new(0).power_on(async |machine| {
        let [a, _b] = start(&machine, ["a", "b"]).await;
        let table = a.create("t", &["f"]).await;
        fill(&table, 0..1000, "f", 0, 10).await;
        table.split_at(key(990)).await.unwrap();
        for call in 0..2000 {
            table
                .read(Query::keys((0..50).map(|row| key((call * 37 + row * 19) % 990))))
                .await
                .unwrap();
            sleep(Duration::from_millis(15)).await;
        }
        let loads: Vec<_> = a
            .client
            .status(false)
            .await
            .unwrap()
            .servers
            .iter()
            .map(|s| s.rows_per_second)
            .collect();
        assert!(loads.iter().all(|&load| load > 1000), "{loads:?}");

        sleep(MINUTE * 30).await;
        let tablets = a.client.status(true).await.unwrap().tablets;
        assert_eq!(
            Vec::from_iter(tablets.iter().map(|tablet| &tablet.start_key[..])),
            [b"", &key(990)[..]]
        );
        assert_eq!(all_rows(&table).await.len(), 1000);
        a.store.take_requests();
        sleep(MINUTE * 10).await;
        assert_eq!(a.take(RequestKind::Put, "root"), [], "nothing moves once it has settled");
    });
}

#[test]
fn a_merge_does_not_bring_back_rows_that_one_half_had_deleted() {
    Sim::new(0).run(async |live| {
        let table = live.create("t", &["f"]).await;
        fill(&table, 0..10, "f", 0, 10).await;
        table.split_at(key(5)).await.unwrap();
        // The upper half lets go of the shared file, and with it of the drop.
        table.drop_rows(Some(key(5))).await.unwrap();
        for row in 6..10 {
            table.mutate(key(row), vec![mutations::delete_row()]).await.unwrap();
        }
        for round in 0..4 {
            fill(&table, 20..21, "f", round * 1000, 10).await;
            table.flush().await.unwrap();
        }
        table.compact(false).await.unwrap();
        table.merge_at(key(5)).await.unwrap();
        for reversed in [false, true] {
            assert_eq!(table.read(Query::default().reversed(reversed)).await.unwrap().len(), 6);
        }
        assert_eq!(table.get(key(7)).await, Ok(None));
    });
}

#[test]
fn a_former_owner_does_not_judge_a_write_by_its_old_schema() {
    Sim::new(0).power_on(async |machine| {
        let [a, _b] = start(&machine, ["a", "b"]).await;
        let table = a.create("t", &["f"]).await;
        fill(&table, 0..1, "f", 0, 1).await;
        table.move_tablet("", "b").await.unwrap();
        let add = Modification {
            id: "g".into(),
            update_mask: None,
            r#mod: Some(Mod::Create(Default::default())),
        };
        let request = ModifyColumnFamiliesRequest {
            name: table.name(),
            modifications: vec![add],
            ignore_warnings: false,
        };
        a.client.table_admin().modify_column_families(request).await.unwrap();
        table.mutate("row", vec![mutations::set("g", "q", 0, "v")]).await.unwrap();
    });
}

#[test]
fn one_bad_entry_stops_a_batch_on_every_server() {
    Sim::new(0).power_on(async |machine| {
        let [a, _b] = start(&machine, ["a", "b"]).await;
        let table = spread_table(&a.direct).await;
        let entry =
            |(row, family)| mutations::entry(key(row), vec![mutations::set(family, "new", 0, "v")]);
        let failures = table
            .try_mutate_rows([(0, "f"), (100, "f"), (200, "none")].map(entry).into())
            .await
            .unwrap();
        assert_eq!(
            failures.iter().filter(|(_, error)| error.to_string().contains("entries[2]")).count(),
            3
        );
        assert!(all_rows(&table).await.iter().all(|row| row.cells.len() == 1));

        let deep = (0..80).fold(Filter::new(), |inner, _| Filter::new().any_of([inner]));
        let refusal = table.read(Query::keys([key(0)]).filter(deep)).await.unwrap_err();
        assert_eq!(refusal.kind(), &ErrorKind::InvalidArgument);
    });
}

#[test]
fn a_scan_that_has_run_for_long_still_outlasts_a_failure() {
    Sim::new(0).power_on(async |machine| {
        let [a, _b, c] = start(&machine, ["a", "b", "c"]).await;
        let (mut rows, mut doomed) =
            (spread_table(&a.direct).await.scan(Query::default()), Some(c));
        for row in 0..1200 {
            assert_eq!(rows.try_next().await.unwrap().unwrap().key, key(row));
            if row % 100 == 50 && row < 600 {
                sleep(MINUTE).await;
                drop(doomed.take_if(|_| row == 550));
            }
        }
        assert_eq!(rows.try_next().await, Ok(None));
    });
}

#[test]
fn a_lookup_of_more_keys_than_one_call_names_misses_none() {
    Sim::new(0).run(async |live| {
        fill(&live.create("t", &["f"]).await, 0..3000, "f", 0, 1).await;
        for reversed in [false, true] {
            let query = Query::keys((0..3000).map(key)).reversed(reversed);
            assert_eq!(live.direct.table("t").read(query).await.unwrap().len(), 3000);
        }
    });
}

#[test]
fn lookups_find_a_cell_by_time() {
    Sim::new(0).run(async |live| {
        live.create("t", &["f"]).await;
        let table = live.direct.table("t");
        let cells = [(0, "zero"), (2000, "two"), (5000, "five")]
            .map(|(at, value)| mutations::set("f", "q", at, value));
        table.mutate("row", cells.into()).await.unwrap();
        let value = |found: ostraca_client::Result<Option<ostraca_client::Cell>>| {
            found.unwrap().map(|cell| cell.value)
        };
        assert_eq!(value(table.latest("row", "f", "q").await).unwrap(), "five");
        assert_eq!(value(table.cell_at("row", "f", "q", 0).await).unwrap(), "zero");
        assert_eq!(value(table.cell_at("row", "f", "q", 3000).await), None);
        assert_eq!(value(table.cell_as_of("row", "f", "q", 4999).await).unwrap(), "two");
        assert_eq!(value(table.cell_as_of("row", "f", "q", i64::MAX).await).unwrap(), "five");
        assert_eq!(value(table.cell_as_of("row", "f", "q", -1).await), None);
        // The API would take each of these for the whole table.
        for nothing in [
            Query::keys([""; 0]),
            Query::between("", ""),
            Query::default().filter(Filter::new().timestamps(..0)),
        ] {
            assert_eq!(table.read(nothing).await, Ok(Vec::new()));
        }
    });
}

#[test]
fn a_bulk_writer_keeps_each_rows_order_and_reports_a_failure() {
    Sim::new(0).run(async |live| {
        live.create("t", &["f"]).await;
        live.store.set_sync_delay(Duration::from_millis(20));
        let table = live.direct.table("t");
        let mut writer = table.bulk_writer();
        for number in 0..9000 {
            writer
                .write(
                    format!("{}", number % 3),
                    vec![mutations::set("f", "q", 0, number.to_string())],
                )
                .await
                .unwrap();
        }
        writer.flush().await.unwrap();
        assert_eq!(contents(&table).await, ["0 f:q=8997", "1 f:q=8998", "2 f:q=8999"]);
        writer.write("row", vec![mutations::set("none", "q", 0, "v")]).await.unwrap();
        assert_eq!(writer.finish().await.unwrap_err().kind(), &ErrorKind::NotFound);
    });
}

#[test]
fn a_late_copy_of_a_drop_spares_the_rows_written_since() {
    Sim::new(0).run(async |live| {
        let table = live.create("t", &["f"]).await;
        let manifest = Follower::new(live.store.handle()).current().await.unwrap();
        let (_, node) = manifest.live_servers().next().unwrap();
        let mut master = MasterClient::new(connect_to_peer(&live.runtime, &node.peer));
        let command = TableCommand::DropRows { range: Default::default(), nonce: 7 };
        for (row, left) in [(1, 0), (2, 1)] {
            fill(&table, [row], "f", 0, 1).await;
            master.run_on_table((table.name().parse().unwrap(), command.clone())).await.unwrap();
            assert_eq!(all_rows(&table).await.len(), left);
        }
    });
}

#[test]
fn a_damaged_log_fails_only_its_own_tablets_and_lets_their_heir_stop() {
    Sim::new(0).power_on(async |machine| {
        let [a, b, c] = start(&machine, ["a", "b", "c"]).await;
        let table = spread_table(&a.client).await;
        a.store.tamper("log/3/0", Some("damaged".into()));
        drop(c);
        sleep(LEASE * 2).await;
        let error = table.get(key(200)).await.unwrap_err();
        assert!(
            *error.kind() == ErrorKind::DataLoss && error.to_string().contains("log/3/0"),
            "{error}"
        );
        tokio::time::timeout(MINUTE, b.node.stop()).await.unwrap().unwrap();
        assert_eq!(table.read(Query::between(key(0), key(200))).await.unwrap().len(), 200);
    });
}
