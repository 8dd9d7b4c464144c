//! The engine's parts alone: block, bloom filter, memtable and log.

use std::hint::black_box;

use bytes::Bytes;
use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use ostraca_model::{Entry, Family, Incarnation, Key, Kind, SeqNo};
use ostraca_runtime::{Budget, Runtime};
use ostraca_sstable::block::{Block, BlockBuilder, BlockCursor, DATA_RESTART_INTERVAL};
use ostraca_sstable::bloom::{RowFilter, RowHash};
use ostraca_store::Store;
use ostraca_tablet::memtable::Memtable;
use ostraca_tablet::record::RecordBuilder;
use ostraca_wal::Log;

/// Sixteen-byte keys in no particular order.
fn rows(count: u64) -> Vec<Vec<u8>> {
    (0..count).map(|n| format!("{:016}", n * 7919 % count).into()).collect()
}

fn block(criterion: &mut Criterion) {
    let mut rows = rows(64);
    rows.sort();
    let mut builder = BlockBuilder::new(DATA_RESTART_INTERVAL);
    let mut build = || {
        for row in &rows {
            let key =
                Key { row, column: b"f\0\x01q", kind: Kind::Put, timestamp: 1000, seq: SeqNo::MIN };
            builder.add(Entry { key, value: &[7; 100] });
        }
        builder.finish(Bytes::copy_from_slice)
    };
    let mut cursor = BlockCursor::default();
    cursor.open(Block::new(build()).unwrap());

    let mut group = criterion.benchmark_group("block");
    group.throughput(Throughput::Elements(rows.len() as u64));
    group.bench_function("build", |bencher| bencher.iter(&mut build));
    group.bench_function("scan", |bencher| {
        bencher.iter(|| {
            cursor.first().unwrap();
            while black_box(cursor.entry()).is_some() {
                cursor.advance().unwrap();
            }
        });
    });
    group.bench_function("seek", |bencher| {
        bencher
            .iter(|| rows.iter().rev().for_each(|row| cursor.seek(Key::row_start(row)).unwrap()));
    });
}

fn bloom(criterion: &mut Criterion) {
    let hashes: Vec<_> = rows(200_000).iter().map(|row| RowHash::of(row)).collect();
    let (present, absent) = hashes.split_at(100_000);
    let filter = RowFilter::new(present);
    let mut group = criterion.benchmark_group("bloom");
    group.throughput(Throughput::Elements(present.len() as u64));
    group.bench_function("build", |bencher| bencher.iter(|| RowFilter::new(present)));
    for (name, rows) in [("hit", present), ("miss", absent)] {
        group.bench_function(name, |bencher| {
            bencher.iter(|| rows.iter().filter(|&&row| filter.may_contain(row)).count())
        });
    }
}

fn memtable(criterion: &mut Criterion) {
    let (rows, budget) = (rows(100_000), Budget::new(usize::MAX));
    let mut record = RecordBuilder::with_capacity(0);
    for row in &rows {
        record.start_row(row);
        record.add(Kind::Put, Some((Family::tokens(), b"q")), 1000, &[7; 100]);
    }
    let record = record.finish(SeqNo::MIN);
    let fill = |memtable: Memtable| memtable.apply(&record).map(|_| memtable).unwrap();
    let full = fill(Memtable::new(&budget));

    let mut group = criterion.benchmark_group("memtable");
    group.throughput(Throughput::Elements(rows.len() as u64)).sample_size(20);
    group.bench_function("insert", |bencher| {
        bencher.iter_batched(|| Memtable::new(&budget), fill, BatchSize::PerIteration)
    });
    group.bench_function("seek", |bencher| {
        bencher.iter(|| rows.iter().for_each(|row| full.cursor().seek(Key::row_start(row))))
    });
}

fn log(criterion: &mut Criterion) {
    let (threads, folder) = (
        tokio::runtime::Runtime::new().unwrap(),
        tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(),
    );
    let _inside = threads.enter();
    let store = Store::open(
        folder.path().to_str().unwrap(),
        Default::default(),
        &Runtime::real(threads.handle().clone()),
    );
    let (log, record) = (Log::start(store.unwrap(), Incarnation(1)), Bytes::from(vec![7; 1000]));
    let mut group = criterion.benchmark_group("log");
    for records in [1, 64] {
        group.throughput(Throughput::Elements(records)).bench_function(
            format!("commit of {records}"),
            |bencher| {
                bencher.iter(|| {
                    let last =
                        (0..records).map(|_| log.append(1, record.clone()).unwrap().commit).max();
                    threads.block_on(log.wait_until_durable(last.unwrap())).unwrap();
                });
            },
        );
    }
}

criterion_group!(parts, block, bloom, memtable, log);
criterion_main!(parts);
