//! Pins every stored format with the files under `golden/`.
//!
//! A difference here means that stored bytes changed. That needs a new format version and a
//! migration, with the old files kept as its test. `OSTRACA_WRITE_GOLDEN=1` writes files that
//! are missing; it never replaces one.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ostraca_client::mutations;
use ostraca_gateway::Registry;
use ostraca_manifest::{
    Follower, Lane, Load, Objects, RangeDrop, Run, Server, Share, Summary, TableEntry, TabletMeta,
    Takeover, Totals,
};
use ostraca_model::*;
use ostraca_proto::v1::{
    CreateSnapshotRequest, CreateTokenRequest, Grant, LocalityGroup, SetLocalityGroupRequest,
};
use ostraca_runtime::{Runtime, Tcp};
use ostraca_store::TestStore;
use ostraca_tablet::record::{self, Change, RecordBuilder};
use ostraca_tests::{Sim, contents};

fn golden(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("golden").join(name)
}

fn should_write(path: &Path) -> bool {
    std::env::var_os("OSTRACA_WRITE_GOLDEN").is_some() && !path.exists()
}

fn write(path: &Path, content: &[u8]) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

fn assert_pinned(name: &str, content: &[u8]) {
    let path = golden(&format!("objects-v1/{name}"));
    if should_write(&path) {
        write(&path, content);
    }
    assert_eq!(
        content.escape_ascii().to_string(),
        fs::read(path).unwrap().escape_ascii().to_string(),
        "{name}"
    );
}

fn schema() -> Schema {
    let rule = VersionRule::Union(vec![
        VersionRule::MaxVersions(3),
        VersionRule::Intersection(vec![VersionRule::MaxAgeMicros(1_000_000)]),
    ]);
    let settings = GroupSettings { compression: Compression::Zstd, ..Default::default() };
    let changes = [
        SchemaChange::CreateFamily(
            "f".into(),
            FamilySettings { rule: Some(rule), aggregator: Some(Aggregator::Sum) },
        ),
        SchemaChange::SetGroup { name: "g".into(), settings, families: vec!["f".into()] },
    ];
    Schema::default().changed(&changes).unwrap()
}

/// One change of every kind. The entries are in key order.
fn sample_record() -> Bytes {
    let schema = schema();
    let (family, mut record) = (schema.family("f").unwrap(), RecordBuilder::with_capacity(0));
    record.start_row(b"row1");
    record.add(Kind::DeleteRow, None, 0, b"");
    record.add(Kind::DeleteFamily, Some((family, b"")), 0, b"");
    record.add(
        Kind::DeleteColumn,
        Some((family, b"q")),
        0,
        &TimeRange { start: 1000, end: Some(2000) }.encode(),
    );
    record.add(Kind::Put, Some((family, b"q")), 1000, &[b'v'; 300]);
    record.start_row(b"row2");
    record.add(Kind::Put, Some((family, b"q")), 1000, b"value");
    record.drop_range(&RowRange::prefix("old".into()));
    record.finish(SeqNo { epoch: Epoch(1), counter: 7 })
}

fn sample_file() -> (FileInfo, Bytes) {
    let settings =
        GroupSettings { block_bytes: 256, compression: Compression::None, ..Default::default() };
    let mut writer = ostraca_sstable::Writer::new(settings, 0);
    let add = |change| {
        if let Change::Entry(entry) = change {
            writer.add(entry, FamilyId(1));
        }
    };
    let record = sample_record();
    let last = record::decode(&record, add).unwrap();
    writer.finish(FileId { writer: Incarnation(1), number: 0 }, last, None)
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_object_is_written_byte_for_byte_as_pinned() {
    let (info, content) = sample_file();
    assert_pinned(&info.id.to_string(), &content);
    let batch = ostraca_wal::Batch { records: vec![(9, sample_record()), (2, sample_record())] };
    assert_pinned("log/1/0", &batch.encode(Incarnation(1), Slot(0), Commit(0)));

    let directory = TestStore::default();
    directory.set_appends(true);
    let log = ostraca_wal::Log::start(directory.handle(), Incarnation(1));
    for _ in 0..2 {
        let records = [2, 9].map(|stream| log.append(stream, sample_record()).unwrap());
        log.wait_until_durable(records[1].commit).await.unwrap();
    }
    assert_pinned("shared-slot", &directory.objects()["log/1/0"][..5 * 512]);
    ostraca_wal::discard(&directory.handle(), Incarnation(1), Slot(0)).await.unwrap();
    assert_pinned("gap", &directory.objects()["log/1/0"]);

    let store = TestStore::default();
    ostraca_wal::seal(&store.handle(), Incarnation(1), Slot(1)).await.unwrap();
    let runtime = Runtime::simulated(0, 1_000_000, Tcp);
    ostraca_manifest::open(&store.handle(), "leases in the store", &runtime).await.unwrap();
    let locks = ostraca_locks::LockService::InStore(store.handle());
    drop(locks.open("node:1", Roles::ALL, Duration::from_secs(3), &runtime).await.unwrap());
    let takeover = Takeover::prepare(&Follower::new(store.handle()), runtime).await.unwrap();
    let publisher = takeover.commit().await.unwrap();
    let commit = publisher.commit(move |manifest| {
        let snapshot = Snapshot::new(SnapshotName::new("projects/p/instances/i", "s")?, 5, Some(6));
        let (name, options) = ("projects/p/instances/i/tables/t".parse()?, TableOptions::default());
        let table = Table {
            id: TableId(1),
            name,
            schema: schema(),
            options,
            role: Role::Snapshot(snapshot),
        };
        let drops =
            vec![RangeDrop { range: RowRange::prefix("row".into()), seq: info.as_of.next() }];
        let lane = Lane {
            group: "g".into(),
            settings: GroupSettings::default(),
            families: vec![FamilyId(1)],
            files: vec![info],
        };
        let tablet = TabletMeta {
            runs: vec![Run {
                written_micros: 4,
                lanes: vec![lane],
                share: Some(Share { range: RowRange::default(), bytes: 7 }),
                stamp: Some(SeqNo::MIN.next()),
            }],
            drops,
            ..Default::default()
        };
        manifest
            .tables
            .insert(table.id, Arc::new(TableEntry { table, tablets: vec![Arc::new(tablet)] }));
        manifest.records = Arc::new([("name".into(), "record".into())].into());
        manifest
            .header
            .servers
            .insert(Incarnation(1), Server { unpublished_files: [1].into(), ..Default::default() });
        let published = Some(Summary { totals: Totals { records: 3, cells: 4 }, checksum: 6 });
        let load = Load {
            table: TableId(1),
            owner: "app".into(),
            started_micros: 1,
            expires_micros: 2,
            reserved_files: 0,
            published,
        };
        (manifest.header.loads, manifest.header.load_round) =
            ([(Incarnation(2), load)].into(), Some(5));
        manifest.discard(Objects::Log { log: Incarnation(1), slots: Slot(0)..Slot(1) });
        Ok(())
    });
    commit.await.unwrap();
    let objects = store.objects();
    assert_eq!(objects.len(), 8);
    objects.iter().for_each(|(name, content)| assert_pinned(name, content));
}

/// Its hashes are random, so it is pinned by being read.
#[tokio::test]
async fn a_stored_list_of_tokens_is_understood() {
    let (store, path) = (TestStore::default().handle(), golden("objects-v1/tokens"));
    let registry = Registry { store: store.clone(), runtime: Runtime::simulated(0, 7, Tcp) };
    let resource = "projects/p/instances/i/tables/t".to_owned();
    let grants = vec![Grant { level: "read".into(), resource, family: "f".into() }];
    if should_write(&path) {
        registry
            .create(CreateTokenRequest { name: "app".into(), grants: grants.clone() })
            .await
            .unwrap();
        write(&path, &store.read_existing("tokens").await.unwrap());
    }
    store.create_unique("tokens", fs::read(path).unwrap().into()).await.unwrap();
    let [token] = &registry.list().await.unwrap()[..] else { panic!("there is one") };
    assert_eq!((&*token.name, &token.grants), ("app", &grants));
}

/// A store as a crash left it: files in each codec, shared runs, a snapshot, and a log to replay.
fn write_sample_store(folder: &Path) {
    let mut sim = Sim::new(0);
    sim.store.set_appends(true);
    sim.run(async |live| {
        let table = live.create("t", &["lz4", "none", "zstd"]).await;
        for (compression, family) in [(1, "none"), (2, "lz4"), (3, "zstd")] {
            let group = LocalityGroup {
                name: family.into(),
                families: vec![family.into()],
                compression,
                ..Default::default()
            };
            let request = SetLocalityGroupRequest { table: table.name(), group: Some(group) };
            live.client.admin().set_locality_group(request).await.unwrap();
            for row in ["a", "b", "c"] {
                table
                    .mutate(row, vec![mutations::set(family, "q", 1000, row.repeat(100))])
                    .await
                    .unwrap();
            }
        }
        let request =
            CreateSnapshotRequest { table: table.name(), id: "s".into(), expires_micros: None };
        live.client.admin().create_snapshot(request).await.unwrap();
        table.split_at("b").await.unwrap();
        table.drop_rows(Some("b".into())).await.unwrap();
        table.merge_at("b").await.unwrap();
        live.gc().await;
        table
            .mutate("c", vec![mutations::delete_row(), mutations::set("lz4", "q", 1000, "logged")])
            .await
            .unwrap();
    });
    sim.store.objects().iter().for_each(|(name, content)| write(&folder.join(name), content));
}

fn load(store: &TestStore, root: &Path, path: &Path) {
    match fs::read_dir(path) {
        Ok(entries) => entries.for_each(|entry| load(store, root, &entry.unwrap().path())),
        Err(_) => store.tamper(
            path.strip_prefix(root).unwrap().to_str().unwrap(),
            Some(fs::read(path).unwrap().into()),
        ),
    }
}

#[test]
fn a_store_of_format_version_1_opens_whole() {
    let folder = golden("store-v1");
    if should_write(&folder) {
        write_sample_store(&folder);
    }
    let mut sim = Sim::new(0);
    load(&sim.store, &folder, &folder);
    sim.run(async |live| {
        let cells = |row: &str| {
            ["lz4", "none", "zstd"].map(|family| format!("{row} {family}:q={}", row.repeat(100)))
        };
        assert_eq!(contents(&live.client.table("t@s")).await, ["a", "b", "c"].map(cells).concat());
        assert_eq!(
            contents(&live.client.table("t")).await,
            [&cells("a")[..], &["c lz4:q=logged".into()]].concat()
        );
    });
}
