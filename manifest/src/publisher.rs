//! Commits new versions of the manifest. Only the master has one of these.
//!
//! A commit writes its new pages and then swaps the root, so it happens whole or not at all.
//! Changes that arrive during one commit go out together in the next.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::try_join_all;
use ostraca_model::codec::Format;
use ostraca_model::{Error, ErrorKind, Result};
use ostraca_runtime::{Backoff, Runtime};
use ostraca_store::{Store, Version};
use tokio::sync::{mpsc, oneshot, watch};

use crate::pages::{Layout, ROOT, Root};
use crate::{Header, Manifest, Objects, PageId};

const ROOT_NAME: &str = "root";
/// Written once the root exists, so that a lost root is not mistaken for a new store.
const MARKER_NAME: &str = "ostraca";
const MARKER: Format = Format { name: "store marker", magic: *b"OSTR", version: 1 };

/// Pages are put this many at a time, which bounds where a successor looks for strays.
const WAVE_PAGES: usize = 16;
const QUEUED_CHANGES: usize = 1024;

/// Changes a manifest, and returns how to report that the commit is over.
type Change = Box<dyn FnOnce(&mut Manifest) -> Report + Send>;
type Report = Box<dyn FnOnce(Result<()>) + Send>;

pub struct Publisher {
    changes: mpsc::Sender<Change>,
    published: watch::Receiver<Arc<Manifest>>,
}

struct Committer {
    store: Store,
    runtime: Runtime,
    current: Arc<Manifest>,
    layout: Layout,
    root: Option<Version>,
}

/// The current manifest and the pages that hold it, read without taking over.
pub async fn read(store: &Store) -> Result<(Manifest, BTreeSet<PageId>)> {
    let (manifest, layout) = load(store, &store.read_existing(ROOT_NAME).await?).await?;
    Ok((manifest, layout.pages()))
}

async fn load(store: &Store, root: &[u8]) -> Result<(Manifest, Layout)> {
    Layout::load(store, ROOT.decode::<Root>(ROOT_NAME, root)?).await
}

/// A manifest that has been read, but not yet taken over.
pub struct Takeover {
    committer: Committer,
    is_marked: bool,
}

impl Takeover {
    /// An empty store gets its root. Any other is only read.
    pub async fn prepare(store: Store, runtime: Runtime) -> Result<Self> {
        let marker = store.read(MARKER_NAME).await?;
        if marker.as_ref().is_some_and(|marker| !marker.content.starts_with(&MARKER.magic)) {
            let location = store.location();
            return Err(Error::precondition(format!(
                "{location} holds something else: its object {MARKER_NAME} does not mark a store"
            )));
        }
        marker.iter().try_for_each(|marker| MARKER.decode::<()>(MARKER_NAME, &marker.content))?;
        let root = store.read(ROOT_NAME).await?;
        let (manifest, layout) = match &root {
            Some(root) => load(&store, &root.content).await?,
            None if marker.is_some() => return Err(Error::missing(ROOT_NAME)),
            None => Default::default(),
        };
        let mut committer = Committer { store, runtime, current: Arc::new(manifest), layout, root };
        if committer.root.is_none() {
            let mut first = committer.draft();
            first.header.cluster = committer.runtime.random();
            committer.publish(first).await?;
        }
        Ok(Self { committer, is_marked: marker.is_some() })
    }

    pub fn header(&self) -> &Header {
        &self.committer.current.header
    }

    /// Commits a new master epoch, which bars every earlier master.
    pub async fn commit(self) -> Result<Publisher> {
        let Self { mut committer, is_marked } = self;
        let last = committer.layout.next_page;
        let strays = match last.master_epoch {
            0 => Vec::new(),
            _ => stray_pages(&committer.store, last).await?,
        };
        committer.layout.next_page = PageId { master_epoch: last.master_epoch + 1, number: 0 };
        let mut first = committer.draft();
        strays.into_iter().for_each(|page| first.discard(Objects::Page(page)));
        committer.publish(first).await?;
        if !is_marked {
            committer.store.create_unique(MARKER_NAME, MARKER.encode(&())).await?;
        }

        let (changes, queue) = mpsc::channel(QUEUED_CHANGES);
        let (announce, published) = watch::channel(committer.current.clone());
        tokio::spawn(committer.run(queue, announce));
        Ok(Publisher { changes, published })
    }
}

impl Publisher {
    pub fn current(&self) -> Arc<Manifest> {
        self.published.borrow().clone()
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
        self.changes.send(change).await.map_err(|_| replaced())?;
        answered.await.map_err(|_| replaced())?
    }

    /// Resolves when a commit finds that another master has taken over.
    pub async fn fenced(&self) -> Error {
        self.changes.closed().await;
        replaced()
    }
}

fn replaced() -> Error {
    Error::fenced("another server has taken over this store")
}

/// The pages that the last master may have written for a commit that it never finished.
async fn stray_pages(store: &Store, next: PageId) -> Result<Vec<PageId>> {
    let mut strays = Vec::new();
    loop {
        let start = strays.len();
        let numbers = (next.number..).skip(start).take(WAVE_PAGES);
        strays.extend(numbers.map(|number| PageId { number, ..next }));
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
        announce: watch::Sender<Arc<Manifest>>,
    ) {
        let mut changes = Vec::new();
        while queue.recv_many(&mut changes, QUEUED_CHANGES).await > 0 {
            let unchanged = self.draft();
            let mut next = unchanged.clone();
            let reports: Vec<Report> = changes.drain(..).map(|change| change(&mut next)).collect();
            let stored = if next == unchanged { Ok(()) } else { self.publish(next).await };
            announce.send_replace(self.current.clone());
            reports.into_iter().for_each(|report| report(stored.clone()));
            if let Err(error) = stored {
                tracing::error!("{error}");
                return;
            }
        }
    }

    fn draft(&self) -> Manifest {
        let mut next = Manifest::clone(&self.current);
        next.header.version += 1;
        next.header.time_micros = self.runtime.now_micros();
        next
    }

    async fn publish(&mut self, mut next: Manifest) -> Result<()> {
        let old_pages = self.layout.pages();
        let written = self.layout.update(&self.current, &next);
        next.discard_files_dropped_since(&self.current);
        for page in old_pages.difference(&self.layout.pages()) {
            next.discard(Objects::Page(*page));
        }
        for wave in written.chunks(WAVE_PAGES) {
            try_join_all(wave.iter().map(|(page, content)| async {
                let name = page.to_string();
                until_decided(|| self.store.create_unique(&name, content.clone())).await
            }))
            .await?;
        }
        let root = self.layout.encode_root(&next.header, self.runtime.random());
        let swap = || self.store.swap(ROOT_NAME, self.root.as_ref(), root.clone());
        self.root = Some(until_decided(swap).await?.ok_or_else(replaced)?);
        self.current = Arc::new(next);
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
