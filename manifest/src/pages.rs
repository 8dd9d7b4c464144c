//! The manifest as stored: the root, a page for each table, and a tree of its tablets.
//! Each is CBOR in an envelope. A commit writes only the pages that changed.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use ostraca_model::codec::Format;
use ostraca_model::{Error, Result, Table, TableId};
use ostraca_store::{Store, Version};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use crate::tree::{self, Page};
use crate::{Header, Manifest, TableEntry};

pub const ROOT_NAME: &str = "root";
const ROOT: Format = Format { name: "manifest root", magic: *b"OROO", version: 1 };
const TABLE_PAGE: Format = Format { name: "table page", magic: *b"OTAB", version: 1 };
const RECORD_PAGE: Format = Format { name: "record page", magic: *b"OREC", version: 1 };

pub const READS_IN_FLIGHT: usize = 32;

pub async fn read_root(store: &Store) -> Result<Version> {
    store.read(ROOT_NAME).await?.ok_or_else(|| Error::missing(ROOT_NAME))
}

/// The epoch of the master that wrote a page, and a number. The epoch rises with each master,
/// so two never choose the same name. Displays as its object name.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct PageId(pub u64, pub u64);

impl fmt::Display for PageId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "manifest/{}-{}", self.0, self.1)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Root {
    pub header: Header,
    /// Makes the bytes of rival commits differ, so that a writer can recognise its own.
    pub nonce: u64,
    pub next_page: PageId,
    pub tables: Vec<PageId>,
    pub records: Option<PageId>,
}

impl Root {
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        ROOT.decode(ROOT_NAME, bytes)
    }

    pub fn encode(&self) -> Bytes {
        ROOT.encode(self)
    }
}

#[derive(Serialize, Deserialize)]
struct TablePage {
    table: Table,
    tablets: Vec<PageId>,
}

/// A manifest, and which page holds each part of it.
#[derive(Clone, Default)]
pub struct Stored {
    pub manifest: Arc<Manifest>,
    pub next_page: PageId,
    tables: BTreeMap<TableId, TablePages>,
    records: Option<PageId>,
}

#[derive(Clone)]
struct TablePages {
    table: PageId,
    tablets: Vec<Arc<Page>>,
}

#[derive(Default)]
pub struct PageWriter {
    next: PageId,
    pub written: Vec<(PageId, Bytes)>,
}

impl PageWriter {
    pub fn write(&mut self, format: Format, content: &impl Serialize) -> PageId {
        let page = self.next;
        self.next.1 += 1;
        self.written.push((page, format.encode(content)));
        page
    }
}

pub struct PageReader<'a> {
    store: &'a Store,
    turns: Semaphore,
}

impl PageReader<'_> {
    pub async fn read<T: DeserializeOwned>(&self, format: Format, page: PageId) -> Result<T> {
        let (name, _turn) = (page.to_string(), self.turns.acquire().await);
        format.decode(&name, &self.store.read_existing(&name).await?)
    }
}

impl Stored {
    /// The version that `root` names. Only the pages that it does not share with this one are read.
    pub async fn load(&self, store: &Store, root: Root) -> Result<Self> {
        let reader = &PageReader { store, turns: Semaphore::new(READS_IN_FLIGHT) };
        let known: BTreeMap<_, _> = self.tables.iter().map(|(id, at)| (at.table, *id)).collect();
        let load_table = |page| {
            let known = known.get(&page).copied();
            async move {
                match known {
                    Some(id) => Ok((self.manifest.tables[&id].clone(), self.tables[&id].clone())),
                    None => self.load_table(reader, page).await,
                }
            }
        };
        let mut manifest = Manifest { header: root.header, ..Manifest::default() };
        let mut tables = BTreeMap::new();
        let mut loads = stream::iter(root.tables).map(load_table).buffered(READS_IN_FLIGHT);
        while let Some((entry, pages)) = loads.try_next().await? {
            tables.insert(entry.table.id, pages);
            manifest.tables.insert(entry.table.id, entry);
        }
        manifest.records = match root.records {
            Some(page) if root.records != self.records => reader.read(RECORD_PAGE, page).await?,
            _ => self.manifest.records.clone(),
        };
        Ok(Self {
            manifest: manifest.into(),
            next_page: root.next_page,
            tables,
            records: root.records,
        })
    }

    async fn load_table(
        &self,
        reader: &PageReader<'_>,
        id: PageId,
    ) -> Result<(Arc<TableEntry>, TablePages)> {
        let TablePage { table, tablets } = reader.read(TABLE_PAGE, id).await?;
        let old = tree::walk(self.top_of(table.id));
        let known = old.into_iter().map(|page| (page.id, page)).collect();
        let top = tree::load(reader, id, tablets, &known).await?;
        let entry = TableEntry { table, tablets: tree::tablets(&top) };
        // The files of a tablet that was left out would be taken for garbage.
        if !entry.is_tiled() {
            return Err(Error::damaged(id, "its tablets do not cover every key once"));
        }
        Ok((Arc::new(entry), TablePages { table: id, tablets: top }))
    }

    fn top_of(&self, table: TableId) -> &[Arc<Page>] {
        self.tables.get(&table).map_or(&[], |pages| &pages.tablets)
    }

    pub fn pages(&self) -> BTreeSet<PageId> {
        self.pages_beside(&Self::default())
    }

    /// Its pages, less those of the tables that `other` has unchanged.
    fn pages_beside(&self, other: &Self) -> BTreeSet<PageId> {
        let mut pages = BTreeSet::from_iter(self.records);
        for (id, ours) in &self.tables {
            if other.tables.get(id).is_none_or(|theirs| theirs.table != ours.table) {
                pages.insert(ours.table);
                pages.extend(tree::walk(&ours.tablets).into_iter().map(|page| page.id));
            }
        }
        pages
    }

    /// Lays out the next version, and returns it with the pages to write. What this version
    /// reaches and that one does not is added to its garbage.
    pub fn followed_by(&self, mut manifest: Manifest) -> (Self, Vec<(PageId, Bytes)>) {
        let mut writer = PageWriter { next: self.next_page, written: Vec::new() };
        let mut next = Self { records: self.records, ..Self::default() };
        for (&id, entry) in &manifest.tables {
            let pages = if self.manifest.shares_table(entry) {
                self.tables[&id].clone()
            } else {
                let top = tree::build(self.top_of(id), &entry.tablets, &mut writer);
                let tablets = top.iter().map(|page| page.id).collect();
                let page = TablePage { table: entry.table.clone(), tablets };
                TablePages { table: writer.write(TABLE_PAGE, &page), tablets: top }
            };
            next.tables.insert(id, pages);
        }
        if !Arc::ptr_eq(&self.manifest.records, &manifest.records) {
            next.records = Some(writer.write(RECORD_PAGE, &manifest.records));
        }
        manifest.discard_files_dropped_since(&self.manifest);
        for page in self.pages_beside(&next).difference(&next.pages_beside(self)) {
            manifest.discard(crate::Objects::Page(*page));
        }
        (Self { manifest: manifest.into(), next_page: writer.next, ..next }, writer.written)
    }

    pub fn root(&self, nonce: u64) -> Root {
        Root {
            header: self.manifest.header.clone(),
            nonce,
            next_page: self.next_page,
            tables: self.tables.values().map(|pages| pages.table).collect(),
            records: self.records,
        }
    }
}
