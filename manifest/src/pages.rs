//! The manifest as stored: the root, a page for each table, and pages of its tablets.
//! Each is CBOR in an envelope. A commit writes only the pages that changed.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use ostraca_model::codec::Format;
use ostraca_model::{Result, Table, TableId};
use ostraca_store::Store;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Header, Manifest, TableEntry, TabletMeta};

pub const ROOT: Format = Format { name: "manifest root", magic: *b"OROO", version: 1 };
const TABLE_PAGE: Format = Format { name: "table page", magic: *b"OTAB", version: 1 };
const TABLET_PAGE: Format = Format { name: "tablet page", magic: *b"OTLT", version: 1 };
const RECORD_PAGE: Format = Format { name: "record page", magic: *b"OREC", version: 1 };

const TABLETS_PER_PAGE: usize = 16;
const READS_IN_FLIGHT: usize = 16;

/// Displays as its object name.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct PageId {
    /// Rises with each master, so two never choose the same name.
    pub master_epoch: u64,
    pub number: u64,
}

impl fmt::Display for PageId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "manifest/{}-{}", self.master_epoch, self.number)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Root {
    pub header: Header,
    /// Makes the bytes of rival commits differ, so that a writer can recognise its own.
    pub nonce: u64,
    pub next_page: PageId,
    pub tables: Vec<PageId>,
    pub records: Option<PageId>,
}

#[derive(Serialize, Deserialize)]
struct TablePage {
    table: Table,
    tablets: Vec<PageId>,
}

/// Which page holds each part of a manifest.
#[derive(Clone, Default)]
pub struct Layout {
    pub next_page: PageId,
    tables: BTreeMap<TableId, TablePages>,
    records: Option<PageId>,
}

#[derive(Clone)]
struct TablePages {
    table: PageId,
    tablets: Vec<PageId>,
}

impl Layout {
    pub async fn load(store: &Store, root: Root) -> Result<(Manifest, Self)> {
        let mut manifest = Manifest { header: root.header, ..Manifest::default() };
        let mut layout =
            Self { next_page: root.next_page, records: root.records, ..Self::default() };
        let mut tables =
            stream::iter(root.tables).map(|page| load_table(store, page)).buffered(READS_IN_FLIGHT);
        while let Some((entry, pages)) = tables.try_next().await? {
            layout.tables.insert(entry.table.id, pages);
            manifest.tables.insert(entry.table.id, Arc::new(entry));
        }
        if let Some(page) = root.records {
            manifest.records = load_page(store, RECORD_PAGE, page).await?;
        }
        Ok((manifest, layout))
    }

    pub fn pages(&self) -> BTreeSet<PageId> {
        let tables =
            self.tables.values().flat_map(|pages| pages.tablets.iter().chain([&pages.table]));
        tables.chain(&self.records).copied().collect()
    }

    /// Changes from the layout of `before` to that of `after`, and returns the new pages.
    pub fn update(&mut self, before: &Manifest, after: &Manifest) -> Vec<(PageId, Bytes)> {
        let mut written = Vec::new();
        let mut write = |content| {
            let page = self.next_page;
            self.next_page.number += 1;
            written.push((page, content));
            page
        };
        self.tables.retain(|id, _| after.tables.contains_key(id));
        for (id, entry) in &after.tables {
            let old = before.tables.get(id).zip(self.tables.get(id));
            if old.is_some_and(|(old, _)| Arc::ptr_eq(old, entry)) {
                continue;
            }
            let unchanged = |index: usize, tablets: &[Arc<TabletMeta>]| {
                let (old, pages) = old?;
                let was = old.tablets.chunks(TABLETS_PER_PAGE).nth(index)?;
                let same = was.iter().map(Arc::as_ptr).eq(tablets.iter().map(Arc::as_ptr));
                same.then(|| pages.tablets[index])
            };
            let tablets: Vec<PageId> = (entry.tablets.chunks(TABLETS_PER_PAGE).enumerate())
                .map(|(index, tablets)| {
                    unchanged(index, tablets).unwrap_or_else(|| write(TABLET_PAGE.encode(&tablets)))
                })
                .collect();
            let page = TablePage { table: entry.table.clone(), tablets: tablets.clone() };
            self.tables.insert(*id, TablePages { table: write(TABLE_PAGE.encode(&page)), tablets });
        }
        if !Arc::ptr_eq(&before.records, &after.records) {
            self.records = Some(write(RECORD_PAGE.encode(&after.records)));
        }
        written
    }

    pub fn encode_root(&self, header: &Header, nonce: u64) -> Bytes {
        ROOT.encode(&Root {
            header: header.clone(),
            nonce,
            next_page: self.next_page,
            tables: self.tables.values().map(|pages| pages.table).collect(),
            records: self.records,
        })
    }
}

async fn load_table(store: &Store, id: PageId) -> Result<(TableEntry, TablePages)> {
    let page: TablePage = load_page(store, TABLE_PAGE, id).await?;
    let tablets = stream::iter(page.tablets.clone())
        .map(|page| load_page::<Vec<Arc<TabletMeta>>>(store, TABLET_PAGE, page))
        .buffered(READS_IN_FLIGHT)
        .try_concat()
        .await?;
    Ok((TableEntry { table: page.table, tablets }, TablePages { table: id, tablets: page.tablets }))
}

async fn load_page<T: DeserializeOwned>(store: &Store, format: Format, page: PageId) -> Result<T> {
    let name = page.to_string();
    format.decode(&name, &store.read_existing(&name).await?)
}
