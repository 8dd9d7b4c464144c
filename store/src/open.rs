//! Turns what the user typed after `--store` into a store.

use std::path::Path;
use std::sync::Arc;

use object_store::ObjectStore;
use object_store::memory::InMemory;
use ostraca_model::{Error, Result};
use ostraca_runtime::Runtime;

use crate::Store;
use crate::directory::Directory;

impl Store {
    /// Opens a directory or `memory://`.
    pub fn open(location: &str, runtime: &Runtime) -> Result<Self> {
        let refuse = |why: &dyn std::fmt::Display| {
            Error::precondition(format!("cannot open the store {location}: {why}"))
        };
        match location.split_once("://").unwrap_or(("file", location)) {
            ("memory", "") => {
                let objects: Arc<dyn ObjectStore> = Arc::new(InMemory::new());
                Ok(Self::new(location.to_owned(), objects))
            }
            ("file", path) => Directory::open(Path::new(path), runtime.clone())
                .map(|directory| Self::new(location.to_owned(), directory))
                .map_err(|fault| refuse(&fault)),
            _ => Err(refuse(&"it is not a directory or memory://")),
        }
    }
}
