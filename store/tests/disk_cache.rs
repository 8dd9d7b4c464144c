//! The disk cache saves requests, stays within its size, and is never trusted.

use std::fs;
use std::sync::Arc;

use bytes::Bytes;
use ostraca_runtime::Runtime;
use ostraca_store::TestStore;

const OBJECT_BYTES: u64 = 1_000_000;
const CACHE_BYTES: u64 = 4 << 20;

fn content(object: u64) -> Bytes {
    (0..OBJECT_BYTES).map(|at| (at % 251 + object) as u8).collect()
}

#[tokio::test]
async fn reads_are_right_whatever_happens_to_the_cache() {
    let (remote, folder) = (TestStore::default(), tempfile::tempdir().unwrap());
    let runtime = Runtime::simulated(0, 0, ostraca_runtime::Tcp);
    let store = remote.handle().with_disk_cache(folder.path(), CACHE_BYTES, &runtime).unwrap();
    let (name, file) =
        (|object| Arc::from(format!("data/{object}")), folder.path().join("ostraca.cache"));
    // Reads across a boundary between pieces, and up to the end. Returns the requests that took.
    let read = async |object| {
        remote.take_requests();
        for range in [65_000..66_000, 999_000..OBJECT_BYTES] {
            let found = store.read_part(&name(object), OBJECT_BYTES, range.clone()).await.unwrap();
            assert!(found == content(object)[range.start as usize..range.end as usize]);
        }
        remote.take_requests().len()
    };

    store.create_large(&name(0), content(0)).await.unwrap();
    assert_eq!(read(0).await, 0);
    fs::write(&file, vec![0; CACHE_BYTES as usize]).unwrap();
    assert_eq!((read(0).await, read(0).await), (2, 0));
    fs::write(&file, "").unwrap();
    assert_eq!((read(0).await, read(0).await), (2, 0));
    assert!(remote.handle().with_disk_cache(folder.path(), CACHE_BYTES, &runtime).is_err());

    for object in 1..20 {
        store.create_large(&name(object), content(object)).await.unwrap();
    }
    assert!(fs::metadata(&file).unwrap().len() <= CACHE_BYTES);
    fs::remove_dir_all(folder.path()).unwrap();
    for object in 0..20 {
        read(object).await;
        assert_eq!(read(object).await, 0);
    }
}
