//! Keeps other writers off a row between reading it and logging the result.
//!
//! Blind writes share a lock, and a write that reads takes it alone. No lock is held while the
//! log is stored, so a hot counter is not limited to one increment per round trip.

use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use xxhash_rust::xxh3::xxh3_64;

const STRIPES: usize = 1024;

pub struct RowLocks(Vec<RwLock<()>>);

impl Default for RowLocks {
    fn default() -> Self {
        Self(std::iter::repeat_with(RwLock::default).take(STRIPES).collect())
    }
}

fn stripe(row: &[u8]) -> usize {
    xxh3_64(row) as usize % STRIPES
}

impl RowLocks {
    pub(crate) async fn exclusive(&self, row: &[u8]) -> RwLockWriteGuard<'_, ()> {
        self.0[stripe(row)].write().await
    }

    pub(crate) async fn shared(&self, rows: &[&[u8]]) -> Vec<RwLockReadGuard<'_, ()>> {
        let mut stripes: Vec<usize> = rows.iter().map(|row| stripe(row)).collect();
        stripes.sort_unstable();
        stripes.dedup();
        self.share(stripes).await
    }

    pub(crate) async fn all_shared(&self) -> Vec<RwLockReadGuard<'_, ()>> {
        self.share((0..STRIPES).collect()).await
    }

    /// `stripes` ascend, so that holders cannot deadlock.
    async fn share(&self, stripes: Vec<usize>) -> Vec<RwLockReadGuard<'_, ()>> {
        let mut guards = Vec::with_capacity(stripes.len());
        for lock in stripes.into_iter().map(|stripe| &self.0[stripe]) {
            guards.push(match lock.try_read() {
                Ok(guard) => guard,
                Err(_) => lock.read().await,
            });
        }
        guards
    }
}
