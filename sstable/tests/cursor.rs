//! Files read back as they were written, in either direction, and damage is never silent.

use std::sync::Arc;

use ostraca_model::{
    Compression, Entry, ErrorKind, FamilyId, FileId, GroupSettings, Incarnation, Key, KeyBuf, Kind,
    Result, RowRange, SeqNo,
};
use ostraca_sstable::{Access, CacheSizes, Cursor, File, Files, Writer};
use ostraca_store::TestStore;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

type Owned = (KeyBuf, Vec<u8>);

const CACHES: CacheSizes = CacheSizes {
    tail_bytes: 1 << 20,
    block_bytes: 1 << 20,
    row_bytes: 1 << 20,
    resident_bytes: 1 << 20,
    read_ahead_bytes: 1 << 20,
};

fn random_key(random: &mut StdRng) -> KeyBuf {
    // Rows are skewed, so that some span several blocks and others are missing.
    let row = random.random_range(0..30) * random.random_range(0..30);
    KeyBuf {
        row: format!("row{row:03}").into(),
        column: format!("f\0\x01{}", random.random_range(0..40)).into(),
        kind: Kind::try_from(random.random_range(0..4u8)).unwrap(),
        timestamp: random.random_range(0..3) * (i64::MAX / 2),
        seq: SeqNo { counter: random.random(), ..SeqNo::MIN },
    }
}

fn random_entries(random: &mut StdRng, count: usize) -> Vec<Owned> {
    let mut entries: Vec<Owned> = (0..count)
        .map(|n| (random_key(random), vec![n as u8; random.random_range(0..60)]))
        .collect();
    entries.sort_by(|a, b| a.0.as_key().cmp(&b.0.as_key()));
    entries
}

/// Writes files that are cut even inside rows, and opens them with cold caches.
async fn write(store: &TestStore, entries: &[Owned], compression: Compression) -> Arc<[Arc<File>]> {
    let (writing, reading) =
        (Files::new(store.handle(), CACHES), Files::new(store.handle(), CACHES));
    let mut files = Vec::new();
    for part in entries.chunks(150) {
        let settings = GroupSettings { block_bytes: 256, compression, ..Default::default() };
        let mut writer = Writer::new(settings, 0);
        for (key, value) in part {
            writer.add(Entry { key: key.as_key(), value }, FamilyId(1));
        }
        let id = FileId { writer: Incarnation(1), number: files.len() as u64 };
        let (info, content) = writer.finish(id, SeqNo::MAX, Some(&part[part.len() - 1].0.row));
        writing.create(&info, content, ostraca_sstable::Caching::Keep).await.unwrap();
        files.push(reading.open(&info));
    }
    files.into()
}

fn current(cursor: &Cursor) -> Option<Owned> {
    let entry = cursor.entry()?;
    let mut key = KeyBuf::default();
    key.set(entry.key);
    Some((key, entry.value.to_vec()))
}

async fn read_on(cursor: &mut Cursor, end: Option<&[u8]>) -> Result<Vec<Owned>> {
    let mut read = Vec::new();
    while let Some(entry) = current(cursor).filter(|(key, _)| end.is_none_or(|end| *key.row < *end))
    {
        read.push(entry);
        cursor.next(end).await?;
    }
    Ok(read)
}

#[tokio::test(start_paused = true)]
async fn cursors_agree_with_a_sorted_list() {
    let setups = [
        (Compression::None, Access::Cached),
        (Compression::Lz4, Access::Bulk),
        (Compression::Zstd, Access::Resident),
    ];
    for (seed, (compression, access)) in setups.into_iter().enumerate() {
        let (random, store) = (&mut StdRng::seed_from_u64(seed as u64), TestStore::default());
        store.set_get_delay("", std::time::Duration::from_millis(5));
        let entries = random_entries(random, 4000);
        let mut cursor = Cursor::new(write(&store, &entries, compression).await, access);

        for _ in 0..600 {
            let target = random_key(random);
            let (row, end) = (&target.row, RowRange::successor(&target.row));
            let expected: Vec<_> = entries.iter().filter(|e| e.0.row == *row).cloned().collect();
            cursor.seek_range(&RowRange::single(row.clone().into())).await.unwrap();
            assert_eq!(read_on(&mut cursor, Some(&end)).await.unwrap(), expected);

            let below = entries.partition_point(|entry| entry.0.as_key() < target.as_key());
            cursor.seek(target.as_key(), None).await.unwrap();
            assert_eq!(current(&cursor).as_ref(), entries.get(below));
            cursor.seek_before(Some(target.as_key())).await.unwrap();
            assert_eq!(current(&cursor).as_ref(), entries[..below].last());
        }

        cursor.seek(Key::row_start(b""), None).await.unwrap();
        assert_eq!(read_on(&mut cursor, None).await.unwrap(), entries);
        cursor.seek_before(None).await.unwrap();
        for expected in entries.iter().rev() {
            assert_eq!(current(&cursor).as_ref(), Some(expected));
            cursor.seek_before(Some(expected.0.as_key())).await.unwrap();
        }
        assert_eq!(current(&cursor), None);
    }
}

#[tokio::test(start_paused = true)]
async fn any_damaged_byte_or_lost_file_is_data_loss_that_names_the_file() {
    let entries = random_entries(&mut StdRng::seed_from_u64(7), 30);
    let store = TestStore::default();
    let info = write(&store, &entries, Compression::Lz4).await[0].info.clone();
    let (name, whole) = store.objects().pop_first().unwrap();

    let flipped = (0..whole.len()).map(|at| {
        let mut damaged = whole.to_vec();
        damaged[at] ^= 0x10;
        Some(damaged.into())
    });
    for content in flipped.chain([Some(whole.slice(..whole.len() - 1)), Some("".into()), None]) {
        store.tamper(&name, content);
        let file = Files::new(store.handle(), CACHES).open(&info);
        let mut cursor = Cursor::new([file].into(), Access::Cached);
        let read = async {
            cursor.seek(Key::row_start(b""), None).await?;
            read_on(&mut cursor, None).await
        };
        let error = read.await.unwrap_err();
        assert_eq!(error.kind(), &ErrorKind::DataLoss);
        assert!(error.to_string().contains(&name));
    }
}
