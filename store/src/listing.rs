//! The one way to list a store. It is no method of [`Store`], because nothing that serves,
//! recovers or collects may rest on a listing.

use ostraca_model::{ErrorKind, Result};

use crate::Store;

/// Every object's name and size, for reporting leaks.
pub async fn list_for_checking(store: &Store) -> Result<Vec<(String, u64)>> {
    store.retry("list", "the objects", ErrorKind::Unavailable, || store.backend.list()).await
}
