//! Every kind of object, with a bit flipped or its end cut off. A node gives the right answer or
//! `DATA_LOSS` that names the object, and `fsck` finds whatever the node does.
//!
//! `OSTRACA_EVERY_BIT=1` tries every bit and every length, rather than a spread of them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use ostraca::fsck;
use ostraca_client::{Query, Result, Row, mutations};
use ostraca_proto::admin::bigtable_instance_admin_client::BigtableInstanceAdminClient;
use ostraca_proto::admin::{CreateInstanceRequest, Instance};
use ostraca_proto::v1::{LocalityGroup, SetLocalityGroupRequest};
use ostraca_store::TestStore;
use ostraca_tests::scene::put;
use ostraca_tests::{Sim, contents};

/// The main store's, and then the log store's.
type Objects = [BTreeMap<String, Bytes>; 2];

#[derive(Clone, Copy)]
enum Site {
    Bucket,
    Directory,
    LogApart,
}

fn restore(site: Site, objects: &Objects) -> (Sim, TestStore) {
    let (mut sim, logs) =
        (Sim::new(if matches!(site, Site::Directory) { 2 } else { 0 }), TestStore::default());
    sim.settings.lease = Some(Duration::from_millis(500));
    sim.settings.log_store = matches!(site, Site::LogApart).then(|| logs.handle());
    for (store, objects) in [&sim.store, &logs].into_iter().zip(objects) {
        objects.iter().for_each(|(name, content)| store.tamper(name, Some(content.clone())));
    }
    (sim, logs)
}

/// As a second crash left it: a seal, files in each codec, and a log to replay.
fn sample(site: Site) -> Objects {
    let (mut sim, logs) = restore(site, &Objects::default());
    sim.run(async |live| {
        let table = live.create("t", &["f", "lz4", "zstd"]).await;
        for (compression, family) in [(1, "f"), (2, "lz4"), (3, "zstd")] {
            let (name, families) = (family.into(), vec![family.into()]);
            let group = Some(LocalityGroup { name, families, compression, ..Default::default() });
            let request = SetLocalityGroupRequest { table: table.name(), group };
            live.client.admin().set_locality_group(request).await.unwrap();
            table
                .mutate("flushed", vec![mutations::set(family, "q", 0, "v".repeat(99))])
                .await
                .unwrap();
        }
        let instance = Some(Instance { display_name: "described".into(), ..Default::default() });
        let (parent, instance_id) = ("projects/p".into(), "described".into());
        let request = CreateInstanceRequest { parent, instance_id, instance, ..Default::default() };
        BigtableInstanceAdminClient::new(live.client.channel())
            .create_instance(request)
            .await
            .unwrap();
    });
    sim.run(async |live| {
        live.gc().await;
        for row in ["logged1", "logged2", "logged3"] {
            put(&live.client.table("t"), row, "2").await.unwrap();
        }
    });
    [sim.store.objects(), logs.objects()]
}

/// What a node reads, and what `fsck` found before it started.
fn open(site: Site, objects: &Objects) -> (Result<Vec<Row>>, fsck::Report) {
    let (mut sim, logs) = restore(site, objects);
    sim.power_on(async |machine| {
        let report = fsck::check(&machine.store.handle(), Some(&logs.handle())).await.unwrap();
        let read =
            async { machine.start("node").await?.client.table("t").read(Query::default()).await };
        (read.await, report)
    })
}

/// Most of a shared log slot is blank, and the `wal` crate's tests go through that.
fn damages(content: &Bytes) -> Vec<Bytes> {
    let is_thorough = std::env::var_os("OSTRACA_EVERY_BIT").is_some();
    let (bit_stride, length_stride) = if is_thorough { (1, 1) } else { (211, 67) };
    let length = content.len().min(2100);
    let flip = |bit: usize| {
        let mut flipped = content.to_vec();
        flipped[bit / 8] ^= 1 << (bit % 8);
        flipped.into()
    };
    let cuts = (0..length)
        .step_by(length_stride)
        .chain([content.len() - 1])
        .map(|end| content.slice(..end));
    (0..length * 8)
        .step_by(bit_stride)
        .chain([content.len() * 8 - 1])
        .map(flip)
        .chain(cuts)
        .collect()
}

/// Returns the first four bytes of each object that was found damaged.
fn try_damaging(site: Site, is_chosen: fn(usize, &str) -> bool) -> BTreeSet<String> {
    let (whole, mut noticed, mut cases) = (sample(site), BTreeSet::new(), 0);
    let right = open(site, &whole).0.unwrap();
    assert_eq!(right.iter().flat_map(|row| &row.cells).count(), 6);
    for (store, objects) in whole.iter().enumerate() {
        for (name, content) in objects.iter().filter(|(name, _)| is_chosen(store, name)) {
            for damaged in damages(content) {
                let mut objects = whole.clone();
                objects[store].insert(name.clone(), damaged);
                match open(site, &objects) {
                    (Ok(rows), _) => assert_eq!(rows, right, "{name}"),
                    (Err(error), report) => {
                        assert!(error.is_about(name), "{name}: {error}");
                        assert!(
                            report.faults.iter().any(|fault| fault.error.is_about(name)),
                            "{name}"
                        );
                        let is_file = name.starts_with("data/");
                        noticed.insert(if is_file {
                            "file".into()
                        } else {
                            content[..4].escape_ascii().to_string()
                        });
                    }
                }
                cases += 1;
            }
        }
    }
    println!("{cases} cases");
    noticed
}

#[test]
fn in_a_bucket() {
    let noticed = try_damaging(Site::Bucket, |_, _| true);
    let kinds = ["OLEA", "OLOG", "OREC", "OREG", "OROO", "OSTR", "OTAB", "OTLT", "file"];
    assert_eq!(Vec::from_iter(noticed), kinds);
}

#[test]
fn in_the_log_of_a_directory() {
    let noticed = try_damaging(Site::Directory, |_, name| name.starts_with("log/"));
    assert_eq!(Vec::from_iter(noticed), [r"\xffOLO"]);
}

#[test]
fn in_a_log_store() {
    let noticed = try_damaging(Site::LogApart, |store, _| store == 1);
    assert_eq!(Vec::from_iter(noticed), ["OLOG", "OLST"]);
}

/// Nothing records where a log ends, so the removal of its last two objects cannot be seen.
#[test]
fn any_other_object_that_is_gone_is_named() {
    let whole = sample(Site::Bucket);
    let is_needed = |name: &&String| {
        ["root", "manifest/", "data/", "log/2/0"].iter().any(|prefix| name.starts_with(prefix))
    };
    for name in whole[0].keys().filter(is_needed) {
        let mut objects = whole.clone();
        objects[0].remove(name);
        let (read, report) = open(Site::Bucket, &objects);
        assert!(
            read.unwrap_err().is_about(name) && report.faults[0].error.is_about(name),
            "{name}"
        );
    }
}

#[test]
fn a_running_cluster_recovers_all_else_once_a_damaged_log_object_is_discarded() {
    for damage in [None, Some("damaged".into())] {
        let (mut sim, _) = restore(Site::Bucket, &sample(Site::Bucket));
        sim.store.tamper("log/2/0", damage);
        sim.power_on(async |machine| {
            let store = machine.store.handle();
            let discard = async |name| fsck::discard_log_object(&store, None, name).await;
            assert!(
                discard("log/2/0").await.unwrap_err().to_string().contains("start a node first")
            );
            let live = machine.start("node").await.unwrap();
            let table = live.client.table("t");
            assert!(table.get("any").await.unwrap_err().is_about("log/2/0"));
            assert!(
                discard("log/2/1").await.unwrap_err().to_string().contains("is not the object")
            );
            discard("log/2/0").await.unwrap();
            tokio::time::sleep(Duration::from_secs(5)).await;
            assert_eq!(contents(&table).await[3..], ["logged2 f:q=2", "logged3 f:q=2"]);
            live.assert_no_leaks().await;
        });
    }
}
