//! What a cluster tells its operators.

use std::time::Duration;

use ostraca_client::Query;
use ostraca_proto::admin::bigtable_instance_admin_client::BigtableInstanceAdminClient;
use ostraca_proto::admin::operations_client::OperationsClient;
use ostraca_proto::admin::{
    Backup, CopyBackupRequest, CreateBackupRequest, ListHotTabletsRequest, ListOperationsRequest,
    UpdateBackupRequest, timestamp,
};
use ostraca_proto::health::health_client::HealthClient;
use ostraca_proto::health::{HealthCheckRequest, HealthCheckResponse};
use ostraca_store::RequestKind;
use ostraca_tests::scene::stage;
use ostraca_tests::{HOUR_MICROS, Live, Sim, fill, key};
use tokio::time::sleep;

#[test]
fn the_busy_tablet_is_listed_as_hot_until_it_is_forgotten() {
    let mut sim = Sim::new(0);
    sim.settings.placement.balance = false;
    sim.run(async |live| {
        let table = live.create("t", &["f"]).await;
        for row in [100, 200] {
            table.split_at(key(row)).await.unwrap();
        }
        fill(&table, 0..300, "f", 1000, 10).await;
        for _ in 0..200 {
            table.read(Query::keys((150..190).chain([7]).map(key))).await.unwrap();
            sleep(Duration::from_millis(100)).await;
        }
        let hot = async |instance: &str| {
            let request = ListHotTabletsRequest {
                parent: format!("{instance}/clusters/c"),
                ..Default::default()
            };
            let mut admin = BigtableInstanceAdminClient::new(live.client.channel());
            admin.list_hot_tablets(request).await.unwrap().into_inner().hot_tablets
        };
        let [found] = &hot(live.client.instance()).await[..] else { panic!("one tablet is hot") };
        assert_eq!(
            [&found.table_name, &found.start_key, &found.end_key],
            [&table.name(), "row0000100", "row0000200"]
        );
        assert!((90.0..98.0).contains(&found.node_cpu_usage_percent), "{found:?}");
        assert_eq!(hot("projects/p/instances/other").await, []);
        sleep(Duration::from_mins(16)).await;
        assert_eq!(hot(live.client.instance()).await, []);
    });
}

#[test]
fn a_node_is_healthy_only_while_it_holds_its_lease() {
    stage(async |scene| {
        let mut health = HealthClient::new(scene.other.live.client.channel());
        let of = |service: &str| HealthCheckRequest { service: service.into() };
        assert!(health.check(of("no.such.Service")).await.is_err());
        let mut changes =
            health.watch(of("google.bigtable.v2.Bigtable")).await.unwrap().into_inner();
        assert_eq!(changes.message().await.unwrap(), Some(HealthCheckResponse::SERVING));
        scene.other.link.refuse(RequestKind::Put, "locks/");
        assert_eq!(changes.message().await.unwrap(), Some(HealthCheckResponse::NOT_SERVING));
        scene.other.link.mend();
        assert_eq!(changes.message().await.unwrap(), Some(HealthCheckResponse::SERVING));
        assert_eq!(health.check(of("")).await.unwrap().into_inner(), HealthCheckResponse::SERVING);
    });
}

#[test]
fn a_node_that_is_no_gateway_does_not_vouch_for_the_bigtable_api() {
    let mut sim = Sim::new(0);
    sim.settings.roles.gateway = false;
    sim.run(async |live| {
        let mut health = HealthClient::new(live.client.channel());
        let of = |service: &str| HealthCheckRequest { service: service.into() };
        assert!(health.check(of("google.bigtable.v2.Bigtable")).await.is_err());
        assert!(health.check(of("ostraca.v1.Admin")).await.is_ok());
    });
}

const CLUSTER: &str = "projects/p/instances/i/clusters/c";
const DAY_MICROS: i64 = 24 * HOUR_MICROS;

fn expiring_in(days: i64, live: &Live) -> Backup {
    let expire_time = Some(timestamp(live.runtime.now_micros() + days * DAY_MICROS));
    Backup { expire_time, ..Backup::default() }
}

async fn back_up(live: &Live, id: &str) {
    let source_table = live.create(id, &["f"]).await.name();
    let backup = Some(Backup { source_table, ..expiring_in(80, live) });
    let request = CreateBackupRequest { parent: CLUSTER.into(), backup_id: id.into(), backup };
    live.client.table_admin().create_backup(request).await.unwrap();
}

#[test]
fn a_list_of_operations_leaves_out_those_of_a_namesake() {
    Sim::new(0).run(async |live| {
        back_up(&live, "b").await;
        back_up(&live, "b2").await;
        for (under, count) in [("", 2), ("/backups/b", 1)] {
            let name = format!("operations/{CLUSTER}{under}");
            let request = ListOperationsRequest { name, ..Default::default() };
            let listed =
                OperationsClient::new(live.client.channel()).list_operations(request).await;
            assert_eq!(listed.unwrap().into_inner().operations.len(), count);
        }
    });
}

#[test]
fn the_copy_of_an_old_backup_can_be_given_another_expiry() {
    let mut sim = Sim::new(0);
    sim.run(async |live| back_up(&live, "old").await);
    sim.now_micros += 40 * DAY_MICROS;
    sim.run(async |live| {
        let copy = CopyBackupRequest {
            parent: CLUSTER.into(),
            backup_id: "copy".into(),
            source_backup: format!("{CLUSTER}/backups/old"),
            expire_time: expiring_in(10, &live).expire_time,
        };
        live.client.table_admin().copy_backup(copy).await.unwrap();
        for (days, is_allowed) in [(20, true), (31, false)] {
            let backup =
                Backup { name: format!("{CLUSTER}/backups/copy"), ..expiring_in(days, &live) };
            let mut request = UpdateBackupRequest { backup: Some(backup), update_mask: None };
            request.update_mask.get_or_insert_default().paths.push("expire_time".into());
            let updated = live.client.table_admin().update_backup(request).await;
            assert_eq!(updated.is_ok(), is_allowed, "{updated:?}");
        }
    });
}
