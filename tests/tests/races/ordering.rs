//! What must come before what, within one tablet's history.

use std::time::Duration;

use ostraca_client::{ErrorKind, FamilySettings, Filter, Query, VersionRule, mutations};
use ostraca_proto::admin::ModifyColumnFamiliesRequest;
use ostraca_proto::admin::modify_column_families_request::{Modification, modification::Mod};
use ostraca_proto::v1::{LocalityGroup, SetLocalityGroupRequest, SnapshotRequest};
use ostraca_store::Fate;
use ostraca_store::RequestKind::{Get, Put};
use ostraca_tests::scene::*;
use ostraca_tests::{Sim, contents, fill, key};
use tokio::time::{sleep, timeout};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_flush_publishes_no_write_that_the_log_has_not_stored() {
    stage(async |Scene { master, owner, store, .. }| {
        owner.link.hold(Put, "log/");
        let flush = async {
            owner.link.met().await;
            assert!(timeout(LONG / 2, master.table.flush()).await.is_err());
            assert_eq!(manifest(&store).await.files().count(), 0);
        };
        assert_eq!(tokio::join!(count(&owner.table, 1), flush).0, Ok(1));
    });
}

#[test]
fn a_flush_publishes_all_locality_groups_or_none() {
    stage(async |Scene { master, owner, store, .. }| {
        let group =
            LocalityGroup { name: "g".into(), families: vec!["g".into()], ..Default::default() };
        let request = SetLocalityGroupRequest { table: owner.table.name(), group: Some(group) };
        master.live.client.admin().set_locality_group(request).await.unwrap();
        let cells = ["f", "g"].map(|family| mutations::set(family, "q", 1000, "1"));
        owner.table.mutate("both", cells.into()).await.unwrap();
        owner.link.hold(Put, "data/2-1");
        assert!(timeout(LONG / 2, master.table.flush()).await.is_err());
        assert!(store.holds("data/2-0.sst") && manifest(&store).await.files().count() == 0);
        drop(owner);
        assert_eq!(contents(&master.table).await[..2], ["both f:q=1", "both g:q=1"]);
    });
}

#[test]
fn a_read_of_old_times_heeds_newer_files_that_delete_or_outnumber_its_cells() {
    Sim::new(0).run(async |live| {
        let last = FamilySettings { rule: Some(VersionRule::MaxVersions(1)), aggregator: None };
        let families = [("all", FamilySettings::default()), ("last", last)];
        let table = live.client.create_table("t", &families, vec![]).await.unwrap();
        let steps = [
            vec![mutations::set("all", "q", 1000, "old"), mutations::set("last", "q", 1000, "old")],
            vec![mutations::set("last", "q", 9000, "new")],
            vec![mutations::delete_family("all")],
        ];
        for (step, left) in steps.into_iter().zip([2, 1, 0]) {
            table.mutate("row", step).await.unwrap();
            table.flush().await.unwrap();
            let old = table.read(Query::default().filter(Filter::new().timestamps(..2000))).await;
            assert_eq!(old.unwrap().iter().flat_map(|row| &row.cells).count(), left);
        }
    });
}

#[test]
fn a_merge_that_leaves_out_the_oldest_run_keeps_its_tombstones() {
    Sim::new(0).run(async |live| {
        let table = live.create("t", &["f"]).await;
        fill(&table, 0..5000, "f", 0, 1000).await;
        table.flush().await.unwrap();
        for row in 0..4 {
            table.mutate(key(row), vec![mutations::delete_row()]).await.unwrap();
            table.flush().await.unwrap();
        }
        table.compact(false).await.unwrap();
        assert_eq!(live.status(&table).await.most_runs, 2);
        assert_eq!(table.read(Query::default().limit(1)).await.unwrap()[0].key, key(4));
    });
}

#[test]
fn a_schema_change_returns_only_when_the_owner_has_it() {
    stage(async |Scene { master, owner, network, .. }| {
        let drop_g =
            Modification { id: "g".into(), update_mask: None, r#mod: Some(Mod::Drop(true)) };
        let request = ModifyColumnFamiliesRequest {
            name: owner.table.name(),
            modifications: vec![drop_g],
            ignore_warnings: false,
        };
        let (cut, mut admin) = ([("master", "owner")], master.live.client.table_admin());
        network.stall(&cut);
        let mut change = std::pin::pin!(admin.modify_column_families(request));
        assert!(timeout(SECOND, &mut change).await.is_err());
        network.resume(&cut);
        change.await.unwrap();
        let refusal = owner.table.mutate("row", vec![mutations::set("g", "q", 0, "v")]).await;
        assert_eq!(refusal.unwrap_err().kind(), &ErrorKind::NotFound);
    });
}

#[test]
fn an_increment_that_read_before_a_drop_does_not_write_its_sum_after_it() {
    stage(async |Scene { master, owner, .. }| {
        count(&owner.table, 5).await.unwrap();
        owner.table.flush().await.unwrap();
        owner.link.set(Get, "data/", Fate::Answered, SECOND);
        let drop = async {
            owner.link.met().await;
            master.table.drop_rows(Some("counter".into())).await.unwrap();
        };
        assert_eq!(tokio::join!(count(&owner.table, 1), drop).0, Ok(6));
        assert_eq!(count(&owner.table, 0).await, Ok(0));
    });
}

#[test]
fn when_an_answer_is_lost_only_a_write_that_is_safe_to_repeat_is_sent_again() {
    stage(async |Scene { owner, other, network, .. }| {
        owner.link.set(Put, "log/", Fate::Answered, SECOND / 4);
        let cut = async {
            owner.link.met().await;
            assert!(network.break_connections(["other", "owner"]));
        };
        let (counted, put, ()) =
            tokio::join!(count(&other.table, 1), put(&other.table, "a", "1"), cut);
        assert_eq!((counted.unwrap_err().kind(), put), (&ErrorKind::Unknown, Ok(())));
        assert_eq!(count(&other.table, 0).await, Ok(1));
    });
}

#[test]
fn a_token_goes_with_its_row_to_another_server() {
    stage(async |Scene { owner, .. }| {
        let write = |value| {
            let entry = mutations::entry_once(
                "once",
                "12345678",
                vec![mutations::set("f", "q", 1000, value)],
            );
            owner.table.mutate_rows(vec![entry])
        };
        write("first").await.unwrap();
        owner.table.move_tablet("", "other").await.unwrap();
        write("repeat").await.unwrap();
        assert_eq!(contents(&owner.table).await[0], "once f:q=first");
    });
}

#[test]
fn a_rollback_goes_forward_so_no_log_brings_back_what_it_undid() {
    stage(async |Scene { master, owner, other, store, .. }| {
        put(&owner.table, "changed", "kept").await.unwrap();
        owner.table.snapshot("s").await.unwrap();
        let bystander = master.live.create("bystander", &["f"]).await;
        put(&owner.table, "added", "undone").await.unwrap();
        let before = manifest(&store).await.header.version;
        let request = SnapshotRequest { table: owner.table.name(), id: "s".into() };
        master.live.client.admin().roll_back(request).await.unwrap();
        assert!(manifest(&store).await.header.version > before);
        assert_eq!(contents(&owner.table).await[0], "changed f:q=kept");
        put(&bystander, "row", "1").await.unwrap();
        put(&owner.table, "changed", "newer").await.unwrap();
        drop((master, owner));
        sleep(LEASE * 2).await;
        assert_eq!(contents(&other.table).await[0], "changed f:q=newer");
    });
}
