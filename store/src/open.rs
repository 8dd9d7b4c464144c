//! Turns what the user typed after `--store` into a store.

use std::path::Path;
use std::sync::Arc;

use object_store::ObjectStore;
use object_store::memory::InMemory;
use ostraca_model::{Error, Result};
use ostraca_runtime::Runtime;

use crate::Store;
use crate::backend::Fault;
use crate::bucket::{BULK_DEADLINE, Bucket, URGENT_DEADLINE};
use crate::directory::Directory;

#[derive(Clone, Copy, Debug, Default)]
pub struct OpenOptions {
    /// Lets a bucket's client ask the machine's metadata service for credentials.
    pub instance_credentials: bool,
}

impl Store {
    /// Opens a directory, `memory://`, or `s3://`, `gs://` or `az://` and then `BUCKET/PREFIX`.
    pub fn open(location: &str, options: OpenOptions, runtime: &Runtime) -> Result<Self> {
        let open = || -> Result<Self, Fault> {
            match location.split_once("://").unwrap_or(("file", location)) {
                ("memory", "") => {
                    Ok(Self::new(location, Arc::new(InMemory::new()) as Arc<dyn ObjectStore>))
                }
                ("file", path) => {
                    let directory = Directory::open(Path::new(path), runtime.clone())?;
                    Ok(Self::new(&directory.root().display().to_string(), directory))
                }
                (scheme @ ("s3" | "gs" | "az"), path) => {
                    let bucket =
                        Bucket { scheme, path, instance_credentials: options.instance_credentials };
                    let urgent = Arc::new(bucket.client(URGENT_DEADLINE)?);
                    let store =
                        Self::new(location.trim_end_matches('/'), bucket.client(BULK_DEADLINE)?);
                    Ok(Self { urgent, is_remote: true, ..store })
                }
                _ => Err("it is not a directory, memory://, s3://, gs:// or az://".into()),
            }
        };
        open().map_err(|fault| {
            Error::precondition(format!("cannot open the store {location}: {fault}"))
        })
    }
}
