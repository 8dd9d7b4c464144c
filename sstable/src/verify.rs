//! Reads a whole file from the store, past every cache, and checks it.

use ostraca_model::{Error, FileInfo, Result, RowRange};
use ostraca_store::Store;

use crate::{Access, CacheSizes, Cursor, Files};

const CACHES: CacheSizes = CacheSizes {
    tail_bytes: 0,
    block_bytes: 0,
    row_bytes: 0,
    resident_bytes: 0,
    read_ahead_bytes: 16 << 20,
};

pub async fn verify(store: &Store, file: &FileInfo) -> Result<()> {
    store.close(&file.id.to_string());
    let files = Files::new(store.without_disk_cache(), CACHES);
    let mut cursor = Cursor::new([files.open(file)].into(), Access::Bulk);
    cursor.seek_range(&RowRange::default()).await?;
    let starts_right = cursor.key().is_some_and(|key| file.first_row == key.row);
    let mut last_row = Vec::new();
    while let Some(key) = cursor.key() {
        key.row.clone_into(&mut last_row);
        cursor.next(None).await?;
    }
    match starts_right && file.last_row == last_row {
        true => Ok(()),
        false => Err(Error::damaged(file.id, "its rows are not those that the manifest records")),
    }
}
