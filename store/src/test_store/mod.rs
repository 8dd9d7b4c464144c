//! A store for tests. It panics on copy and rename, and on list unless given a listing. It records
//! every request, can be slow or faulty, and forgets what was not synced when told of a crash.

mod appending;
mod distant;

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload,
    ObjectMeta, ObjectStore, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult,
    RenameOptions, Result,
};
use parking_lot::Mutex;

pub use distant::Fate;

const SECTOR_BYTES: usize = 512;

#[derive(Clone, Default)]
pub struct TestStore {
    state: Arc<Mutex<State>>,
    is_faultless: bool,
    listing: Option<Vec<String>>,
}

type FaultPlan = Box<dyn FnMut(&str) -> Option<PutFault> + Send>;

#[derive(Default)]
struct State {
    /// What readers see, like a page cache.
    visible: BTreeMap<String, Bytes>,
    /// What survives a crash.
    synced: BTreeMap<String, Bytes>,
    requests: Vec<Request>,
    sync_delay: Duration,
    get_delay: (String, Duration),
    faults: Option<FaultPlan>,
    appends: bool,
    presences: BTreeMap<String, std::sync::Weak<()>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PutFault {
    /// Fails without writing.
    Refuse,
    /// Writes, then reports a failure.
    LoseReply,
    /// Waits this long before it writes.
    Stall(Duration),
    /// Writes whatever the condition says.
    IgnoreCondition,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub kind: RequestKind,
    pub name: String,
    pub bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestKind {
    Put,
    Get,
    Delete,
}

impl TestStore {
    pub fn handle(&self) -> crate::Store {
        let objects: Arc<dyn ObjectStore> = Arc::new(self.clone());
        match self.state.lock().appends {
            true => {
                crate::Store::new("test://", appending::Appending { objects, store: self.clone() })
            }
            false => crate::Store::new("test://", objects),
        }
    }

    /// A handle on a bucket that the fault plan leaves alone.
    pub fn without_faults(&self) -> crate::Store {
        Self { is_faultless: true, ..self.clone() }.handle()
    }

    /// A handle on a bucket that can list, and then gives these names, whatever it holds.
    pub fn with_listing(&self, names: Vec<String>) -> crate::Store {
        let objects: Arc<dyn ObjectStore> = Arc::new(Self { listing: Some(names), ..self.clone() });
        crate::Store::new("test://", objects)
    }

    /// Makes later handles act like a directory rather than a bucket.
    pub fn set_appends(&self, appends: bool) {
        self.state.lock().appends = appends;
    }

    /// A put is visible at once, but is synced and answered only after `delay`.
    pub fn set_sync_delay(&self, delay: Duration) {
        self.state.lock().sync_delay = delay;
    }

    /// For the objects whose names start with `prefix`.
    pub fn set_get_delay(&self, prefix: &str, delay: Duration) {
        self.state.lock().get_delay = (prefix.to_owned(), delay);
    }

    /// `plan` is asked about each put, by object name.
    pub fn set_faults(&self, plan: impl FnMut(&str) -> Option<PutFault> + Send + 'static) {
        self.state.lock().faults = Some(Box::new(plan));
    }

    /// Loses power. Returns how many unsynced objects that cost.
    pub fn crash(&self) -> usize {
        let state = &mut *self.state.lock();
        let unsynced =
            |(name, content): &(&String, &Bytes)| state.synced.get(*name) != Some(content);
        let lost = state.visible.iter().filter(unsynced).count();
        for (name, synced) in &mut state.synced {
            // Two in three sectors of an append that was under way reach the disk.
            if let Some(newer) = state.visible.get(name).filter(|_| name.starts_with("log/")) {
                let sectors = synced.chunks(SECTOR_BYTES).zip(newer.chunks(SECTOR_BYTES));
                let kept =
                    sectors.enumerate().map(|(at, (old, new))| if at % 3 == 0 { old } else { new });
                *synced = kept.collect::<Vec<_>>().concat().into();
            }
        }
        state.visible = state.synced.clone();
        state.presences.clear();
        lost
    }

    /// The listing that the product is not allowed.
    pub fn objects(&self) -> BTreeMap<String, Bytes> {
        self.state.lock().visible.clone()
    }

    pub fn holds(&self, name: &str) -> bool {
        self.state.lock().visible.contains_key(name)
    }

    /// Replaces or removes an object behind the product's back.
    pub fn tamper(&self, name: &str, content: Option<Bytes>) {
        let state = &mut *self.state.lock();
        for objects in [&mut state.visible, &mut state.synced] {
            match &content {
                Some(content) => objects.insert(name.to_owned(), content.clone()),
                None => objects.remove(name),
            };
        }
    }

    /// The requests since the last call.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state.lock().requests)
    }

    fn record(&self, kind: RequestKind, name: &Path, bytes: usize) {
        self.state.lock().requests.push(Request { kind, name: name.to_string(), bytes });
    }
}

/// A hash of the content, as on S3, where equal content revives an old tag.
fn tag_of(content: &Bytes) -> Option<String> {
    // Not a CRC, which is the same for all objects that end with their own.
    Some(format!("{:016x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(content)))
}

fn failure(why: impl ToString) -> Error {
    Error::Generic { store: "test", source: why.to_string().into() }
}

async fn wait(delay: Duration) {
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
}

#[async_trait]
impl ObjectStore for TestStore {
    async fn put_opts(&self, at: &Path, payload: PutPayload, put: PutOptions) -> Result<PutResult> {
        let (name, content) = (at.to_string(), Bytes::from(payload));
        self.record(RequestKind::Put, at, content.len());
        let fault = self
            .state
            .lock()
            .faults
            .as_mut()
            .filter(|_| !self.is_faultless)
            .and_then(|plan| plan(&name));
        match fault {
            Some(PutFault::Refuse) => return Err(failure("refused by the fault plan")),
            Some(PutFault::Stall(delay)) => wait(delay).await,
            _ => {}
        }
        let (accepted, sync_delay) = {
            let mut state = self.state.lock();
            let accepted = match (&put.mode, state.visible.get(&name)) {
                _ if fault == Some(PutFault::IgnoreCondition) => true,
                (PutMode::Create, current) => current.is_none(),
                (PutMode::Update(old), current) => current.is_some_and(|c| tag_of(c) == old.e_tag),
                (PutMode::Overwrite, _) => panic!("{name} was put without a condition"),
            };
            if accepted {
                state.visible.insert(name.clone(), content.clone());
            }
            (accepted, state.sync_delay)
        };
        wait(sync_delay).await;
        let state = &mut *self.state.lock();
        state.synced.extend(state.visible.get(&name).map(|held| (name.clone(), held.clone())));
        match fault {
            Some(PutFault::LoseReply) => Err(failure("reply lost by the fault plan")),
            _ if accepted => Ok(PutResult {
                e_tag: tag_of(&content),
                version: None,
                extensions: Default::default(),
            }),
            _ => Err(Error::Precondition { path: name, source: "the condition failed".into() }),
        }
    }

    async fn get_opts(&self, at: &Path, get: GetOptions) -> Result<GetResult> {
        let (prefix, delay) = self.state.lock().get_delay.clone();
        if at.as_ref().starts_with(&prefix) {
            wait(delay).await;
        }
        let Some(content) = self.state.lock().visible.get(at.as_ref()).cloned() else {
            self.record(RequestKind::Get, at, 0);
            return Err(Error::NotFound { path: at.to_string(), source: "no such object".into() });
        };
        let size = content.len() as u64;
        let (range, e_tag) = match get.range {
            Some(range) => (range.as_range(size).map_err(failure)?, None),
            None => (0..size, tag_of(&content)),
        };
        let part = content.slice(range.start as usize..range.end as usize);
        self.record(RequestKind::Get, at, part.len());
        let last_modified = Default::default();
        Ok(GetResult {
            payload: GetResultPayload::Stream(stream::iter([Ok(part)]).boxed()),
            meta: ObjectMeta { location: at.clone(), last_modified, size, e_tag, version: None },
            range,
            attributes: Default::default(),
            extensions: Default::default(),
        })
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let store = self.clone();
        let delete = move |path: Result<Path>| {
            path.inspect(|path| {
                store.record(RequestKind::Delete, path, 0);
                store.tamper(path.as_ref(), None);
            })
        };
        paths.map(delete).boxed()
    }

    async fn put_multipart_opts(
        &self,
        at: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        panic!("{at} was uploaded in parts, which cannot be made conditional")
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let names = self.listing.clone().unwrap_or_else(|| panic!("{prefix:?} was listed"));
        let describe = |name: String| ObjectMeta {
            location: name.into(),
            last_modified: Default::default(),
            size: 4,
            e_tag: None,
            version: None,
        };
        stream::iter(names).map(describe).map(Ok).boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        panic!("{prefix:?} was listed")
    }

    async fn copy_opts(&self, from: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        panic!("{from} was copied")
    }

    async fn rename_opts(&self, from: &Path, _: &Path, _: RenameOptions) -> Result<()> {
        panic!("{from} was renamed")
    }
}

impl fmt::Display for TestStore {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("test://")
    }
}

impl fmt::Debug for TestStore {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}
