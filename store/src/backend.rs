//! The requests that a store answers, each tried once.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::Error::{
    AlreadyExists, NotFound, PermissionDenied, Precondition, Unauthenticated,
};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};

use crate::{Outcome, Presence, Version};

pub type Fault = Box<dyn std::error::Error + Send + Sync>;

/// Whether what is written or read should stay in the operating system's page cache.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caching {
    Keep,
    Bypass,
}

#[async_trait]
pub trait Backend: Send + Sync {
    /// Writes if the object is `expected`, or absent for `None`. Returns `None` on a conflict.
    /// Either way, what the store then holds is durable.
    async fn put(
        &self,
        name: &str,
        expected: Option<&Version>,
        content: Bytes,
        caching: Caching,
    ) -> Result<Option<UpdateVersion>, Fault>;

    async fn get(&self, name: &str) -> Result<Option<Version>, Fault>;

    /// Returns fewer bytes if the object ends early.
    async fn get_range(
        &self,
        name: &str,
        range: Range<u64>,
        caching: Caching,
    ) -> Result<Option<Bytes>, Fault>;

    async fn delete(&self, names: &[String]) -> Result<(), Fault>;

    /// Only for [`list_for_checking`](crate::list_for_checking).
    async fn list(&self) -> Result<Vec<(String, u64)>, Fault> {
        Err("this store cannot list".into())
    }

    // The rest are a directory's, and have their contracts on `Store`. A bucket has these answers.

    fn get_range_if_at_hand(&self, _name: &str, _range: Range<u64>) -> Option<Bytes> {
        None
    }

    fn close(&self, _name: &str) {}

    fn is_local_disk(&self) -> bool {
        false
    }

    async fn mark_presence(&self, _name: &str) -> Result<Option<Presence>, Fault> {
        Ok(Some(Box::new(())))
    }

    async fn is_deserted(&self, _name: &str) -> Result<bool, Fault> {
        Ok(false)
    }

    fn appendable_bytes(&self) -> usize {
        0
    }

    async fn append(
        &self,
        _name: &str,
        _offset: u64,
        _content: Bytes,
        _rival: &str,
    ) -> Result<Outcome, Fault> {
        Err("this store cannot append".into())
    }
}

/// The usual mistakes in plain words, and anything else as the store put it, with its root cause.
pub fn explain(fault: &Fault) -> String {
    match fault.downcast_ref() {
        // A missing object is an answer rather than a fault, so this came from a put.
        Some(NotFound { .. }) => "the bucket does not exist".to_owned(),
        Some(PermissionDenied { .. } | Unauthenticated { .. }) => {
            "access was denied; check the credentials, which must allow put, get, delete and list"
                .to_owned()
        }
        _ => {
            let text = fault.to_string();
            let cause = std::iter::successors(fault.source(), |error| error.source()).last();
            let cause = cause.map(ToString::to_string).filter(|cause| !text.contains(cause));
            cause.map_or(text.clone(), |cause| format!("{text}: {cause}"))
        }
    }
}

fn unless_absent<T>(result: object_store::Result<T>) -> Result<Option<T>, Fault> {
    match result {
        Ok(found) => Ok(Some(found)),
        Err(NotFound { .. }) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

#[async_trait]
impl Backend for Arc<dyn ObjectStore> {
    async fn put(
        &self,
        name: &str,
        expected: Option<&Version>,
        content: Bytes,
        _: Caching,
    ) -> Result<Option<UpdateVersion>, Fault> {
        let mode = expected.map_or(PutMode::Create, |old| PutMode::Update(old.tag.clone()));
        match self.put_opts(&name.into(), content.into(), mode.into()).await {
            Ok(result) => Ok(Some(result.into())),
            Err(AlreadyExists { .. } | Precondition { .. }) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    async fn get(&self, name: &str) -> Result<Option<Version>, Fault> {
        let Some(found) = unless_absent(ObjectStoreExt::get(self, &name.into()).await)? else {
            return Ok(None);
        };
        let tag =
            UpdateVersion { e_tag: found.meta.e_tag.clone(), version: found.meta.version.clone() };
        Ok(Some(Version { content: found.bytes().await?, tag }))
    }

    async fn get_range(
        &self,
        name: &str,
        range: Range<u64>,
        _: Caching,
    ) -> Result<Option<Bytes>, Fault> {
        let path = name.into();
        let fault = match unless_absent(ObjectStoreExt::get_range(self, &path, range.clone()).await)
        {
            Ok(found) => return Ok(found),
            Err(fault) => fault,
        };
        // Stores report a range that starts past the end like any other failure.
        match self.head(&path).await {
            Ok(object) if object.size <= range.start => Ok(Some(Bytes::new())),
            _ => Err(fault),
        }
    }

    async fn list(&self) -> Result<Vec<(String, u64)>, Fault> {
        let objects = ObjectStore::list(self, None)
            .map_ok(|object| (object.location.to_string(), object.size));
        Ok(objects.try_collect().await?)
    }

    async fn delete(&self, names: &[String]) -> Result<(), Fault> {
        let paths: Vec<_> = names.iter().map(|name| Ok(Path::from(name.as_str()))).collect();
        let mut results = self.delete_stream(stream::iter(paths).boxed());
        while let Some(result) = results.next().await {
            unless_absent(result)?;
        }
        Ok(())
    }
}
