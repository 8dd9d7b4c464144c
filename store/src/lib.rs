//! Where every durable byte lives: a directory, a bucket or memory.
//!
//! A [`Store`] cannot list, rename or overwrite. An object is created once; only
//! [`Store::swap`] replaces one, and only a directory lets one be filled in. A put is won, lost
//! or, after an error, unknown.

mod backend;
mod bucket;
mod directory;
mod disk_cache;
mod large;
mod listing;
mod open;
mod page_buffer;
mod presence;
mod probe;
mod test_store;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use object_store::UpdateVersion;
use ostraca_model::{Error, ErrorKind, Result};
use ostraca_runtime::Backoff;

pub use backend::Caching;
use backend::{Backend, Fault, explain};
pub use listing::list_for_checking;
pub use open::OpenOptions;
pub use page_buffer::PageBuffer;
pub use presence::Presence;
pub use test_store::{Fate, PutFault, Request, RequestKind, TestStore};

/// Tries for each request before the caller hears of a failure.
const ATTEMPTS: usize = 6;
/// A full log batch fits. A larger put might never finish within the short deadline.
const URGENT_PUT_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub struct Store {
    backend: Arc<dyn Backend>,
    /// For the log and the manifest. In a bucket it has its own connections and a short deadline.
    urgent: Arc<dyn Backend>,
    disk_cache: Option<Arc<disk_cache::DiskCache>>,
    location: Arc<str>,
    is_remote: bool,
    caching: Caching,
    traffic: Arc<Traffic>,
}

/// The content of a swappable object at one moment.
#[derive(Clone, Debug)]
pub struct Version {
    pub content: Bytes,
    tag: UpdateVersion,
}

/// Requests sent since the store was opened, retries included.
#[derive(Default)]
pub struct Traffic {
    pub puts: AtomicU64,
    pub put_bytes: AtomicU64,
    pub gets: AtomicU64,
    pub get_bytes: AtomicU64,
    pub deletes: AtomicU64,
    pub faults: AtomicU64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Outcome {
    /// The store holds our bytes.
    Won,
    /// Someone else's are there.
    Lost,
}

impl Store {
    fn new(location: &str, backend: impl Backend + 'static) -> Self {
        let (backend, location, traffic) = (Arc::new(backend), location.into(), Arc::default());
        Self {
            urgent: backend.clone(),
            backend,
            disk_cache: None,
            location,
            is_remote: false,
            caching: Caching::Keep,
            traffic,
        }
    }

    /// The same however it was spelled when it was opened.
    pub fn location(&self) -> &str {
        &self.location
    }

    /// Whether it is a bucket, where a request now and then takes seconds.
    pub fn is_remote(&self) -> bool {
        self.is_remote
    }

    /// Whether the operating system keeps what is read, so that reading it again costs little.
    pub fn is_local_disk(&self) -> bool {
        self.backend.is_local_disk()
    }

    /// A handle that creates objects, and reads ranges of them, in this way.
    #[must_use]
    pub fn with_caching(&self, caching: Caching) -> Self {
        Self { caching, ..self.clone() }
    }

    pub fn traffic(&self) -> &Traffic {
        &self.traffic
    }

    /// Creates an object unless the name is taken. After an error it may yet appear, and the
    /// caller settles that by sending the same bytes again.
    pub async fn create(&self, name: &str, content: Bytes) -> Result<Outcome> {
        Ok(self.swap(name, None, content).await?.map_or(Outcome::Lost, |_| Outcome::Won))
    }

    /// Creates an object under a name that no other writer can have chosen.
    pub async fn create_unique(&self, name: &str, content: Bytes) -> Result<()> {
        match self.create(name, content).await? {
            Outcome::Won => Ok(()),
            Outcome::Lost => Err(Error::damaged(name, "it exists with other contents")),
        }
    }

    /// Replaces `expected`, or creates the object if that is `None`. Returns `None` if another
    /// writer got there first. No two versions of an object may have the same content.
    pub async fn swap(
        &self,
        name: &str,
        expected: Option<&Version>,
        content: Bytes,
    ) -> Result<Option<Version>> {
        let backend = if content.len() <= URGENT_PUT_BYTES { &self.urgent } else { &self.backend };
        let attempt = || async {
            self.count_put(&content);
            if let Some(tag) = backend.put(name, expected, content.clone(), self.caching).await? {
                return Ok(Some(Version { content: content.clone(), tag }));
            }
            // The rival may be an earlier copy of this very request.
            match self.get_once(name).await? {
                Some(found) if found.content == content => Ok(Some(found)),
                Some(found) if expected.is_none_or(|old| old.content != found.content) => Ok(None),
                _ => Err("the store reported a conflict, but holds no rival".into()),
            }
        };
        self.retry("write", name, ErrorKind::Unknown, attempt).await
    }

    /// The size at which to create an object for [`Self::append`]; zero if the store cannot append.
    pub fn appendable_bytes(&self) -> usize {
        self.backend.appendable_bytes()
    }

    /// Writes over an object's blank part. It is lost if, once the bytes are durable,
    /// `rival` exists; so whoever creates that first and then reads finds every append that won.
    pub async fn append(
        &self,
        name: &str,
        offset: u64,
        content: Bytes,
        rival: &str,
    ) -> Result<Outcome> {
        let attempt = || {
            self.count_put(&content);
            self.backend.append(name, offset, content.clone(), rival)
        };
        self.retry("write", name, ErrorKind::Unknown, attempt).await
    }

    pub async fn read(&self, name: &str) -> Result<Option<Version>> {
        self.retry("read", name, ErrorKind::Unavailable, || self.get_once(name)).await
    }

    /// Reads an object that something refers to, so that its absence is data loss.
    pub async fn read_existing(&self, name: &str) -> Result<Bytes> {
        Ok(self.read(name).await?.ok_or_else(|| Error::missing(name))?.content)
    }

    /// Reads exactly `range` of an immutable object, or `None` if there is no such object.
    pub async fn read_range(&self, name: &str, range: Range<u64>) -> Result<Option<Bytes>> {
        let attempt = || {
            self.count_get(range.end - range.start);
            self.backend.get_range(name, range.clone(), self.caching)
        };
        match self.retry("read", name, ErrorKind::Unavailable, attempt).await? {
            Some(bytes) if (bytes.len() as u64) < range.end - range.start => {
                self.close(name);
                Err(Error::damaged(name, format_args!("it ends before byte {}", range.end)))
            }
            found => Ok(found),
        }
    }

    /// The same, if that takes no waiting.
    pub fn read_range_if_at_hand(&self, name: &str, range: Range<u64>) -> Option<Bytes> {
        let bytes = self.backend.get_range_if_at_hand(name, range)?;
        self.count_get(bytes.len() as u64);
        Some(bytes)
    }

    /// Ends a series of ranged reads. A file that stayed open would keep its space on the disk
    /// after another process had deleted it.
    pub fn close(&self, name: &str) {
        self.backend.close(name);
    }

    /// Deleting an object that is already gone succeeds.
    pub async fn delete(&self, names: &[String]) -> Result<()> {
        let Some(first) = names.first() else { return Ok(()) };
        self.traffic.deletes.fetch_add(names.len() as u64, Relaxed);
        self.retry("delete", first, ErrorKind::Unavailable, || self.backend.delete(names)).await
    }

    fn count_put(&self, content: &Bytes) {
        self.traffic.puts.fetch_add(1, Relaxed);
        self.traffic.put_bytes.fetch_add(content.len() as u64, Relaxed);
    }

    fn count_get(&self, bytes: u64) {
        self.traffic.gets.fetch_add(1, Relaxed);
        self.traffic.get_bytes.fetch_add(bytes, Relaxed);
    }

    async fn get_once(&self, name: &str) -> Result<Option<Version>, Fault> {
        self.traffic.gets.fetch_add(1, Relaxed);
        let found = self.backend.get(name).await?;
        let bytes = found.as_ref().map_or(0, |found| found.content.len());
        self.traffic.get_bytes.fetch_add(bytes as u64, Relaxed);
        Ok(found)
    }

    async fn retry<T, F: Future<Output = Result<T, Fault>>>(
        &self,
        verb: &str,
        name: &str,
        kind: ErrorKind,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        let (mut backoff, mut tries) = (Backoff::default(), 0);
        loop {
            let fault = match attempt().await {
                Ok(output) => return Ok(output),
                Err(fault) => fault,
            };
            self.traffic.faults.fetch_add(1, Relaxed);
            tries += 1;
            if tries == ATTEMPTS {
                let (location, why) = (&self.location, explain(&fault));
                return Err(Error::new(kind, format!("cannot {verb} {name} in {location}: {why}")));
            }
            tracing::debug!(name, "retrying a {verb}: {fault}");
            backoff.pause().await;
        }
    }
}
