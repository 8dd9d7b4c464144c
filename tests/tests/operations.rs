//! What a cluster tells its operators.

use std::time::Duration;

use ostraca_client::Query;
use ostraca_proto::admin::ListHotTabletsRequest;
use ostraca_proto::admin::bigtable_instance_admin_client::BigtableInstanceAdminClient;
use ostraca_proto::health::health_client::HealthClient;
use ostraca_proto::health::{HealthCheckRequest, HealthCheckResponse};
use ostraca_store::RequestKind;
use ostraca_tests::scene::stage;
use ostraca_tests::{Sim, fill, key};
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
        sleep(Duration::from_secs(16 * 60)).await;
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
