//! Commits new versions of the manifest. Only the master has one of these.
//!
//! A commit writes its new pages and then swaps the root, so it happens whole or not at all.
//! Changes that arrive during one commit go out together in the next.

use std::sync::Arc;

use futures::future::try_join_all;
use ostraca_model::{Error, ErrorKind, Result};
use ostraca_runtime::{Backoff, Latest, Runtime};
use ostraca_store::{Store, Version};
use tokio::sync::{mpsc, oneshot};

use crate::pages::{ROOT_NAME, Stored};
use crate::{Follower, Header, Manifest, Objects, PageId};

/// Pages are put this many at a time, which bounds where a successor looks for strays.
const WAVE_PAGES: usize = 16;
const QUEUED_CHANGES: usize = 1024;

/// Changes a manifest, and returns how to report that the commit is over.
type Change = Box<dyn FnOnce(&mut Manifest) -> Report + Send>;
type Report = Box<dyn FnOnce(Result<()>) + Send>;

pub struct Publisher {
    changes: mpsc::Sender<Change>,
    published: Arc<Latest<Arc<Manifest>>>,
}

struct Committer {
    store: Store,
    runtime: Runtime,
    current: Stored,
    root: Version,
}

/// A manifest that has been read, but not yet taken over.
pub struct Takeover(Committer);

impl Takeover {
    pub async fn prepare(follower: &Follower, runtime: Runtime) -> Result<Self> {
        let (stored, root) = follower.read().await?;
        let (store, current) = (follower.store().clone(), Stored::clone(&stored));
        Ok(Self(Committer { store, runtime, current, root }))
    }

    pub fn header(&self) -> &Header {
        &self.0.current.manifest.header
    }

    /// Commits a new master epoch, which bars every earlier master. It fails if there has been
    /// any commit since the manifest was read.
    pub async fn commit(self) -> Result<Publisher> {
        let Self(mut committer) = self;
        let mut first = committer.draft();
        let unused @ PageId(last_epoch, _) = committer.current.next_page;
        if last_epoch > 0 {
            for page in stray_pages(&committer.store, unused).await? {
                first.discard(Objects::Page(page));
            }
        }
        committer.current.next_page = PageId(last_epoch + 1, 0);
        committer.publish(first).await?;

        let (changes, queue) = mpsc::channel(QUEUED_CHANGES);
        let published = Arc::new(Latest::new(committer.current.manifest.clone()));
        tokio::spawn(committer.run(queue, published.clone()));
        Ok(Publisher { changes, published })
    }
}

impl Publisher {
    pub fn current(&self) -> Arc<Manifest> {
        self.published.get()
    }

    /// Resolves with the first version, this one included, of which `holds` is true.
    pub async fn wait_until(&self, holds: impl Fn(&Manifest) -> bool) -> Arc<Manifest> {
        self.published.wait_for(|manifest| holds(manifest).then(|| manifest.clone())).await
    }

    /// Applies `change` to the newest version, and returns once the result is in the store.
    /// If `change` fails, whatever it did is undone.
    pub async fn commit<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Manifest) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        let change: Change = Box::new(move |manifest| {
            let mut trial = manifest.clone();
            let result = change(&mut trial).inspect(|_| *manifest = trial);
            Box::new(move |stored| drop(answer.send(stored.and(result))))
        });
        self.changes.send(change).await.map_err(|_| Error::unavailable(REPLACED))?;
        answered.await.map_err(|_| Error::unavailable(REPLACED))?
    }

    /// Resolves when a commit finds that another master has taken over.
    pub async fn fenced(&self) {
        self.changes.closed().await;
    }
}

const REPLACED: &str = "another master has taken over";

/// The pages that the last master may have written for a commit that it never finished.
async fn stray_pages(store: &Store, PageId(epoch, next): PageId) -> Result<Vec<PageId>> {
    let mut strays = Vec::new();
    loop {
        let start = strays.len();
        strays.extend((next..).skip(start).take(WAVE_PAGES).map(|number| PageId(epoch, number)));
        let names: Vec<String> = strays[start..].iter().map(PageId::to_string).collect();
        let found = try_join_all(names.iter().map(|name| store.read(name))).await?;
        if found.iter().any(Option::is_none) {
            return Ok(strays);
        }
    }
}

impl Committer {
    async fn run(
        mut self,
        mut queue: mpsc::Receiver<Change>,
        announce: Arc<Latest<Arc<Manifest>>>,
    ) {
        let mut changes = Vec::new();
        while queue.recv_many(&mut changes, QUEUED_CHANGES).await > 0 {
            let unchanged = self.draft();
            let mut next = unchanged.clone();
            let reports: Vec<Report> = changes.drain(..).map(|change| change(&mut next)).collect();
            let stored = if next == unchanged { Ok(()) } else { self.publish(next).await };
            announce.set(self.current.manifest.clone());
            reports.into_iter().for_each(|report| report(stored.clone()));
            if let Err(error) = stored {
                tracing::warn!("{error}");
                return;
            }
        }
    }

    fn draft(&self) -> Manifest {
        let mut next = Manifest::clone(&self.current.manifest);
        next.header.version += 1;
        next.header.time_micros = self.runtime.now_micros();
        next
    }

    async fn publish(&mut self, next: Manifest) -> Result<()> {
        let (next, written) = self.current.followed_by(next);
        for wave in written.chunks(WAVE_PAGES) {
            try_join_all(wave.iter().map(|(page, content)| async {
                let name = page.to_string();
                until_decided(|| self.store.create_unique(&name, content.clone())).await
            }))
            .await?;
        }
        let root = next.root(self.runtime.random()).encode();
        let swap = || self.store.swap(ROOT_NAME, Some(&self.root), root.clone());
        // This commit may have landed before the successor's, with its answer lost.
        let replaced = || Error::unknown(REPLACED);
        self.root = until_decided(swap).await?.ok_or_else(replaced)?;
        self.current = next;
        Ok(())
    }
}

/// A put with an unknown outcome may still land, so nothing else can be tried in its place.
async fn until_decided<T, F: Future<Output = Result<T>>>(put: impl Fn() -> F) -> Result<T> {
    let mut backoff = Backoff::default();
    loop {
        match put().await {
            Err(error) if *error.kind() == ErrorKind::Unknown => tracing::warn!("{error}"),
            decided => return decided,
        }
        backoff.pause().await;
    }
}
