//! A store in a local directory.
//!
//! `object_store` reads and lists it. That lacks compare-and-swap, append, a sync on every path,
//! control of the page cache and cheap ranged reads.

mod create;
mod direct;
mod swap;

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use object_store::local::LocalFileSystem;
use object_store::{ObjectStore, UpdateVersion};
use ostraca_runtime::{QuickCalls, Runtime};
use parking_lot::Mutex;
use quick_cache::sync::Cache;

use crate::backend::{Backend, Caching, Fault};
use crate::{Outcome, Presence, Version};

/// Half of the usual soft limit, which connections share.
const OPEN_FILES: usize = 512;
const SMALL_READ_BYTES: usize = 32 << 10;
const TRIES_BEFORE_BLOCKING: usize = 3;

pub struct Directory {
    root: PathBuf,
    objects: Arc<dyn ObjectStore>,
    runtime: Runtime,
    appends: QuickCalls,
    open_files: Cache<String, Arc<File>>,
    synced_folders: Mutex<HashSet<PathBuf>>,
    last_appended: Arc<Mutex<Option<(PathBuf, direct::Writer)>>>,
}

impl Directory {
    pub fn open(root: &Path, runtime: Runtime) -> Result<Self, Fault> {
        let root = std::path::absolute(root)?;
        create_synced_folder(&root)?;
        let root = root.canonicalize()?;
        Ok(Self {
            objects: Arc::new(LocalFileSystem::new_with_prefix(&root)?),
            root,
            appends: QuickCalls::new(runtime.clone()),
            runtime,
            open_files: Cache::new(OPEN_FILES),
            synced_folders: Mutex::default(),
            last_appended: Arc::default(),
        })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Returns the file if it could be locked.
    async fn lock(
        &self,
        name: &str,
        lock: fn(&File) -> Result<(), TryLockError>,
    ) -> io::Result<Option<File>> {
        self.prepare_folder_of(name).await?;
        let path = self.root.join(name);
        let lock = move || {
            let file = File::options().create(true).append(true).open(path)?;
            match lock(&file) {
                Ok(()) => Ok(Some(file)),
                Err(TryLockError::WouldBlock) => Ok(None),
                Err(TryLockError::Error(error)) => Err(error),
            }
        };
        self.runtime.blocking(lock).await
    }

    /// Another task, or a killed process, may have made the folder without syncing it yet.
    async fn prepare_folder_of(&self, name: &str) -> io::Result<PathBuf> {
        let mut folder = self.root.join(name);
        folder.pop();
        if !self.synced_folders.lock().contains(&folder) {
            let path = folder.clone();
            self.runtime.blocking(move || create_synced_folder(&path)).await?;
            self.synced_folders.lock().insert(folder.clone());
        }
        Ok(folder)
    }

    async fn open_file(&self, name: &str) -> io::Result<Arc<File>> {
        let open = async {
            let path = self.root.join(name);
            self.runtime.blocking(move || File::open(path).map(Arc::new)).await
        };
        self.open_files.get_or_insert_async(name, open).await
    }
}

#[async_trait]
impl Backend for Directory {
    async fn put(
        &self,
        name: &str,
        expected: Option<&Version>,
        content: Bytes,
        caching: Caching,
    ) -> Result<Option<UpdateVersion>, Fault> {
        let (folder, path) = (self.prepare_folder_of(name).await?, self.root.join(name));
        let (expected, nonce) = (expected.map(|old| old.content.clone()), self.runtime.random());
        let write = move || {
            let has_won = match expected {
                Some(expected) => swap::swap(&path, &expected, &content, nonce)?,
                None => create::create(&path, &content, caching)?,
            };
            // Also after a loss: the caller may rely on a rival's file, which is not yet synced.
            sync_folder(&folder).map(|()| has_won)
        };
        Ok(self
            .runtime
            .blocking(write)
            .await?
            .then_some(UpdateVersion { e_tag: None, version: None }))
    }

    async fn get(&self, name: &str) -> Result<Option<Version>, Fault> {
        Backend::get(&self.objects, name).await
    }

    async fn get_range(
        &self,
        name: &str,
        range: Range<u64>,
        caching: Caching,
    ) -> Result<Option<Bytes>, Fault> {
        let Some(file) = unless_absent(self.open_file(name).await)? else { return Ok(None) };
        if caching == Caching::Bypass && !read_if_cached(&file, &mut [0], range.start) {
            let (path, range) = (self.root.join(name), range.clone());
            if let Some(bytes) = self.runtime.blocking(move || direct::read(&path, range)).await {
                return Ok(Some(bytes));
            }
        }
        let mut buffer = vec![0; (range.end - range.start) as usize];
        if read_if_cached(&file, &mut buffer, range.start) {
            return Ok(Some(buffer.into()));
        }
        // That try has set the disk to work. Among many lookups, it has often finished by the time
        // that the others have had their turn, which saves two thread switches.
        for _ in 0..if buffer.len() <= SMALL_READ_BYTES { TRIES_BEFORE_BLOCKING } else { 0 } {
            tokio::task::yield_now().await;
            if read_if_cached(&file, &mut buffer, range.start) {
                return Ok(Some(buffer.into()));
            }
        }
        let read = move || match file.read_exact_at(&mut buffer, range.start) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(Bytes::new()),
            result => result.map(|()| buffer.into()),
        };
        Ok(Some(self.runtime.blocking(read).await?))
    }

    async fn delete(&self, names: &[String]) -> Result<(), Fault> {
        names.iter().for_each(|name| self.close(name));
        let paths: Vec<_> = names.iter().map(|name| self.root.join(name)).collect();
        let remove = move || {
            for path in &paths {
                unless_absent(fs::remove_file(path))?;
                create::remove_staged(path)?;
            }
            // The caller is about to forget these names, so they must not come back.
            let folders: BTreeSet<_> = paths.iter().filter_map(|path| path.parent()).collect();
            folders.into_iter().try_for_each(|folder| unless_absent(sync_folder(folder)).map(drop))
        };
        Ok(self.runtime.blocking(remove).await?)
    }

    async fn list(&self) -> Result<Vec<(String, u64)>, Fault> {
        Backend::list(&self.objects).await
    }

    fn get_range_if_at_hand(&self, name: &str, range: Range<u64>) -> Option<Bytes> {
        let (file, mut buffer) =
            (self.open_files.get(name)?, vec![0; (range.end - range.start) as usize]);
        read_if_cached(&file, &mut buffer, range.start).then(|| buffer.into())
    }

    fn close(&self, name: &str) {
        self.open_files.remove(name);
    }

    fn is_local_disk(&self) -> bool {
        true
    }

    async fn mark_presence(&self, name: &str) -> Result<Option<Presence>, Fault> {
        Ok(self.lock(name, File::try_lock).await?.map(|file| Box::new(file) as Presence))
    }

    async fn is_deserted(&self, name: &str) -> Result<bool, Fault> {
        Ok(self.lock(name, File::try_lock_shared).await?.is_some())
    }

    fn appendable_bytes(&self) -> usize {
        4 << 20
    }

    async fn append(
        &self,
        name: &str,
        offset: u64,
        content: Bytes,
        rival: &str,
    ) -> Result<Outcome, Fault> {
        let (path, rival) = (self.root.join(name), self.root.join(rival));
        let last = self.last_appended.clone();
        let append = move || {
            let kept = last.lock().take().filter(|(kept, _)| *kept == path);
            let open = || Ok(direct::Writer::new(File::options().write(true).open(&path)?, &path));
            let file = kept.map_or_else(open, |(_, file)| Ok(file));
            let Some(file) = unless_absent(file)? else { return Ok(Outcome::Lost) };
            file.write_through(&content, offset)?;
            let is_lost = file.is_deleted()? || rival.try_exists()?;
            *last.lock() = Some((path, file));
            io::Result::Ok(if is_lost { Outcome::Lost } else { Outcome::Won })
        };
        Ok(self.appends.run(append).await?)
    }
}

/// Reads from the page cache on this thread, which saves two thread switches a block.
#[cfg(target_os = "linux")]
fn read_if_cached(file: &File, buffer: &mut [u8], offset: u64) -> bool {
    use rustix::io::{ReadWriteFlags, preadv2};
    let wanted = buffer.len();
    preadv2(file, &mut [io::IoSliceMut::new(buffer)], offset, ReadWriteFlags::NOWAIT) == Ok(wanted)
}

#[cfg(not(target_os = "linux"))]
fn read_if_cached(_: &File, _: &mut [u8], _: u64) -> bool {
    false
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

fn create_synced_folder(folder: &Path) -> io::Result<()> {
    let Some(parent) = folder.parent() else { return Ok(()) };
    if !parent.exists() {
        create_synced_folder(parent)?;
    }
    fs::create_dir_all(folder)?;
    match sync_folder(parent) {
        // A parent that we cannot read is not one that we have just written to.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
        synced => synced,
    }
}

fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
