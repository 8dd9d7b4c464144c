//! One file, read in each of the ways that a tablet reads it.

use bytes::Bytes;
use ostraca_model::{
    Compression, Entry, FamilyId, FileId, FileInfo, GroupSettings, Incarnation, Key, KeyBuf, Kind,
    Result, RowRange, SeqNo,
};
use ostraca_sstable::{Access, CacheSizes, Cursor, Files, Writer};

use crate::{block_on, golden, store_with};

const ID: FileId = FileId { writer: Incarnation(1), number: 0 };
const CACHES: CacheSizes = CacheSizes {
    tail_bytes: 64 << 10,
    block_bytes: 64 << 10,
    row_bytes: 8 << 10,
    resident_bytes: 64 << 10,
    read_ahead_bytes: 64 << 10,
};
const MOST_SEEKS: usize = 16;

pub fn run(input: &[u8]) -> bool {
    let Some(footer) = input.last_chunk() else { return false };
    let bytes = input.len() as u64;
    let info = FileInfo {
        id: ID,
        bytes,
        tail_bytes: bytes.min(4 + u64::from(u32::from_le_bytes(*footer))),
        first_row: Bytes::new(),
        last_row: vec![0xff; 8].into(),
        rows: 0,
        tombstones: 0,
        families: Vec::new(),
        as_of: SeqNo::MAX,
    };
    let read = |access| {
        let files = Files::new(store_with([(ID.to_string(), input)]), CACHES);
        block_on(read(files, &info, access)).is_ok()
    };
    [Access::Cached, Access::Resident, Access::Bulk].map(read) == [true; 3]
}

async fn read(files: std::sync::Arc<Files>, info: &FileInfo, access: Access) -> Result<()> {
    let file = files.open(info);
    file.outline().await?.landmarks(&RowRange::default());
    let (mut cursor, mut keys) = (Cursor::new([file].into(), access), Vec::new());
    cursor.seek_before(None).await?;
    cursor.seek_range(&RowRange::default()).await?;
    while let Some(key) = cursor.key() {
        if keys.len() < MOST_SEEKS {
            keys.push_mut(KeyBuf::default()).set(key);
        }
        cursor.next(None).await?;
    }
    for key in keys.iter().rev() {
        cursor.seek_before(Some(key.as_key())).await?;
        cursor.seek_range(&RowRange::single(key.row.clone().into())).await?;
        cursor.seek(key.as_key(), None).await?;
    }
    Ok(())
}

pub fn seeds() -> Vec<Vec<u8>> {
    let write = |compression| {
        let settings = GroupSettings { block_bytes: 256, compression, ..Default::default() };
        let mut writer = Writer::new(settings, 0);
        for number in 0..40 {
            let (row, column, seq) = (&[b'r', number / 4], &[b'f', 0, 1, number], SeqNo::MIN);
            let key = Key { row, column, kind: Kind::Put, timestamp: 1000, seq };
            writer.add(Entry { key, value: &[number; 8] }, FamilyId(1));
        }
        writer.finish(ID, SeqNo::MIN, None).1.into()
    };
    vec![golden(&ID.to_string()), write(Compression::Lz4), write(Compression::Zstd)]
}
