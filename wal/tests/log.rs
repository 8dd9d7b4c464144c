//! Group commit, fencing and replay, on a store with simulated latency.

use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use futures::future::try_join_all;
use ostraca_model::{ErrorKind, Incarnation, Result, Slot};
use ostraca_store::{PutFault, RequestKind, Store, TestStore};
use ostraca_wal::{Log, discard, replay, seal};
use tokio::time::{Instant, sleep};

const ID: Incarnation = Incarnation(1);
const SECTOR: usize = 512;
const ROUND_TRIP: Duration = Duration::from_millis(50);

fn start() -> (TestStore, Log) {
    start_on(TestStore::default())
}

fn start_appending() -> (TestStore, Log) {
    let store = TestStore::default();
    store.set_appends(true);
    start_on(store)
}

fn start_on(store: TestStore) -> (TestStore, Log) {
    store.set_sync_delay(ROUND_TRIP);
    let log = Log::start(store.handle(), ID);
    (store, log)
}

async fn write(log: &Log, record: impl Into<Bytes>) -> Result<()> {
    log.wait_until_durable(log.append(7, record.into())?.commit).await
}

async fn recover(store: &TestStore) -> Result<Vec<Bytes>> {
    recover_from(&store.handle()).await
}

async fn recover_from(store: &Store) -> Result<Vec<Bytes>> {
    let end = seal(store, ID, Slot(0)).await?;
    let batches: Vec<_> = replay(store, ID, Slot(0)..end, &|s| s == 7, 4).try_collect().await?;
    Ok(batches.into_iter().flat_map(|batch| batch.records).map(|(_, record)| record).collect())
}

fn puts(store: &TestStore) -> usize {
    store.take_requests().iter().filter(|request| request.kind == RequestKind::Put).count()
}

#[tokio::test(start_paused = true)]
async fn a_lone_write_takes_one_round_trip_and_an_idle_log_writes_nothing() {
    let (store, log) = start();
    let started = Instant::now();
    write(&log, "a").await.unwrap();
    assert_eq!(started.elapsed(), ROUND_TRIP);
    sleep(Duration::from_mins(1)).await;
    assert_eq!(puts(&store), 1);
}

#[tokio::test(start_paused = true)]
async fn concurrent_writes_share_puts_and_replay_in_order() {
    let (store, log) = start();
    let records: Vec<Bytes> = (0..1000).map(|n| format!("{n}").into()).collect();
    let writers = (0..).zip(&records).map(async |(n, record)| {
        sleep(Duration::from_millis(n)).await;
        log.append(8, "another stream".into())?;
        write(&log, record.clone()).await
    });
    try_join_all(writers).await.unwrap();
    assert_eq!(puts(&store), 21);
    assert_eq!(recover(&store).await.unwrap(), records);
}

#[tokio::test(start_paused = true)]
async fn a_slot_is_not_acknowledged_before_an_earlier_one() {
    let (store, log) = start();
    store.set_faults(|name| (name == "log/1/0").then_some(PutFault::Stall(ROUND_TRIP * 20)));
    let started = Instant::now();
    log.append(7, vec![0; 4 << 20].into()).unwrap();
    write(&log, vec![1; 4 << 20]).await.unwrap();
    assert!(started.elapsed() >= ROUND_TRIP * 20);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_put_is_hedged() {
    let (store, log) = start();
    let mut stall = Some(PutFault::Stall(Duration::from_secs(10)));
    store.set_faults(move |_| stall.take());
    let started = Instant::now();
    write(&log, "a").await.unwrap();
    assert!(started.elapsed() < Duration::from_millis(200));
    assert_eq!(recover(&store).await.unwrap(), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_sealed_log_acknowledges_nothing_more() {
    let folder = tempfile::tempdir().unwrap();
    let runtime = ostraca_runtime::Runtime::simulated(0, 0, ostraca_runtime::Tcp);
    let directory =
        Store::open(folder.path().to_str().unwrap(), Default::default(), &runtime).unwrap();
    for store in [start().0.handle(), start_appending().0.handle(), directory] {
        let log = Log::start(store.clone(), ID);
        write(&log, "first").await.unwrap();
        write(&log, "second").await.unwrap();
        assert_eq!(recover_from(&store).await.unwrap(), ["first", "second"]);
        assert_eq!(write(&log, "late").await.unwrap_err().kind(), &ErrorKind::Unknown);
        assert_eq!(log.fenced().await.kind(), &ErrorKind::Fenced);
        assert_eq!(write(&log, "later").await.unwrap_err().kind(), &ErrorKind::Unavailable);
    }
}

#[tokio::test(start_paused = true)]
async fn small_and_large_batches_mix_in_appended_slots() {
    let (store, log) = start_appending();
    let sizes = [1, 1, 5 << 20, 5 << 20, 1, 5 << 10, 5 << 10, 1, 5 << 20, 1];
    let records: Vec<Bytes> = (0..).zip(sizes).map(|(n, size)| vec![n; size].into()).collect();
    let writers = (0..).zip(&records).map(async |(n, record)| {
        sleep(ROUND_TRIP * n * 2 / 3).await;
        write(&log, record.clone()).await
    });
    try_join_all(writers).await.unwrap();
    assert!(recover(&store).await.unwrap() == records);
}

/// A slot of three batches, of which the last takes three sectors.
async fn shared_slot() -> (TestStore, Vec<Bytes>, Bytes) {
    let (store, log) = start_appending();
    let records = vec!["a".into(), "b".into(), Bytes::from(vec![0; 1200])];
    for record in &records {
        write(&log, record.clone()).await.unwrap();
    }
    let slot = store.objects()["log/1/0"].clone();
    (store, records, slot)
}

#[tokio::test(start_paused = true)]
async fn no_flipped_bit_or_truncation_shortens_a_shared_slot() {
    let (store, records, whole) = shared_slot().await;
    let flipped = (0..7 * SECTOR * 8).map(|bit| {
        let mut damaged = whole.to_vec();
        damaged[bit / 8] ^= 1 << (bit % 8);
        Bytes::from(damaged)
    });
    for content in flipped.chain((0..whole.len()).map(|end| whole.slice(..end))) {
        store.tamper("log/1/0", Some(content));
        match recover(&store).await {
            Ok(found) => assert_eq!(found, records),
            Err(error) => assert!(error.is_about("log/1/0"), "{error}"),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_very_last_append_may_be_torn() {
    let (store, records, whole) = shared_slot().await;
    for blanks in 1..1 << 5 {
        let mut torn = whole.to_vec();
        for (_, sector) in
            (0..5).zip(torn.chunks_mut(SECTOR)).filter(|(at, _)| blanks >> at & 1 == 1)
        {
            sector.fill(0);
        }
        store.tamper("log/1/0", Some(torn.into()));
        match blanks & 0b111 {
            0b000 | 0b100 => assert_eq!(recover(&store).await.unwrap(), records[..2]),
            // A disk that has forgotten the start of every later batch leaves nothing to go by.
            0b110 => {}
            _ => assert!(recover(&store).await.unwrap_err().is_about("log/1/0")),
        }
    }

    let (store, log) = start_appending();
    write(&log, "a").await.unwrap();
    let early = store.objects()["log/1/0"].clone();
    for record in [vec![1], vec![2; 1 << 20]] {
        write(&log, record).await.unwrap();
    }
    store.tamper("log/1/0", Some(early));
    assert!(recover(&store).await.unwrap_err().is_about("log/1/0"));
}

#[tokio::test(start_paused = true)]
async fn a_discarded_slot_costs_only_its_own_records() {
    for damage in [None, Some("damaged".into())] {
        let (store, log) = start();
        for record in ["a", "b", "c", "d"] {
            write(&log, record).await.unwrap();
        }
        store.tamper("log/1/1", damage);
        discard(&store.handle(), ID, Slot(1)).await.unwrap();
        assert_eq!(recover(&store).await.unwrap(), ["a", "c", "d"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_refuses_writes_and_then_passes() {
    let (store, log) = start();
    store.set_faults(|_| Some(PutFault::Refuse));
    assert_eq!(write(&log, "undecided").await.unwrap_err().kind(), &ErrorKind::Unknown);
    assert_eq!(write(&log, "refused").await.unwrap_err().kind(), &ErrorKind::Unavailable);
    store.set_faults(|_| None);
    sleep(Duration::from_secs(5)).await;
    write(&log, "after").await.unwrap();
    assert_eq!(recover(&store).await.unwrap(), ["undecided", "after"]);
}

#[tokio::test(start_paused = true)]
async fn a_stretch_of_lost_slots_is_not_taken_for_the_end() {
    let (store, log) = start();
    for _ in 0..50 {
        write(&log, "a").await.unwrap();
    }
    (1..49).for_each(|slot| store.tamper(&format!("log/1/{slot}"), None));
    assert_eq!(recover(&store).await.unwrap_err().kind(), &ErrorKind::DataLoss);
}

#[tokio::test(start_paused = true)]
async fn a_lost_damaged_or_misplaced_slot_is_data_loss() {
    let (store, log) = start();
    for record in ["a", "b", "c", "d"] {
        write(&log, record).await.unwrap();
    }
    let objects = store.objects();
    let whole = &objects["log/1/1"];
    let flipped = (0..whole.len()).map(|at| {
        let mut damaged = whole.to_vec();
        damaged[at] ^= 1;
        Some(damaged.into())
    });
    for content in flipped.chain([Some(objects["log/1/2"].clone()), Some("".into()), None]) {
        store.tamper("log/1/1", content);
        let error = recover(&store).await.unwrap_err();
        assert_eq!(error.kind(), &ErrorKind::DataLoss);
        assert!(error.to_string().contains("log/1/1"), "{error}");
    }
}
