//! A table's tablets as a tree of pages.
//!
//! A page is kept for as long as its members are. So a commit writes the pages above the
//! tablets that it changed, and a split does not shift the tablets after it into other pages.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use ostraca_model::codec::Format;
use ostraca_model::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::pages::{PageReader, PageWriter, READS_IN_FLIGHT};
use crate::{PageId, TabletMeta};

const TABLET_PAGE: Format = Format { name: "tablet page", magic: *b"OTLT", version: 1 };

const TABLETS_PER_PAGE: usize = 16;
const PAGES_PER_PAGE: usize = 16;

pub struct Page {
    pub id: PageId,
    members: Members<Arc<Page>>,
}

#[derive(Serialize, Deserialize)]
enum Members<P> {
    Tablets(Vec<Arc<TabletMeta>>),
    Pages(Vec<P>),
}

impl Page {
    fn tablets(&self) -> &[Arc<TabletMeta>] {
        if let Members::Tablets(tablets) = &self.members { tablets } else { &[] }
    }

    fn pages(&self) -> &[Arc<Self>] {
        if let Members::Pages(pages) = &self.members { pages } else { &[] }
    }
}

/// These pages and all below them. Those at one depth come in key order.
pub fn walk(top: &[Arc<Page>]) -> Vec<&Arc<Page>> {
    let (mut found, mut next) = (Vec::from_iter(top), 0);
    while let Some(&page) = found.get(next) {
        found.extend(page.pages());
        next += 1;
    }
    found
}

pub fn tablets(top: &[Arc<Page>]) -> Vec<Arc<TabletMeta>> {
    walk(top).into_iter().flat_map(|page| page.tablets()).cloned().collect()
}

/// Returns the top pages of a tree of `tablets` that shares all it can with the one under `old`.
pub fn build(
    old: &[Arc<Page>],
    tablets: &[Arc<TabletMeta>],
    writer: &mut PageWriter,
) -> Vec<Arc<Page>> {
    let old = walk(old);
    let mut write = |members: Members<Arc<Page>>| {
        let stored = match &members {
            Members::Tablets(tablets) => Members::Tablets(tablets.clone()),
            Members::Pages(pages) => Members::Pages(pages.iter().map(|page| page.id).collect()),
        };
        Arc::new(Page { id: writer.write(TABLET_PAGE, &stored), members })
    };
    let mut level =
        group(tablets, TABLETS_PER_PAGE, &old, Page::tablets, |some| write(Members::Tablets(some)));
    while level.len() > PAGES_PER_PAGE {
        level =
            group(&level, PAGES_PER_PAGE, &old, Page::pages, |some| write(Members::Pages(some)));
    }
    level
}

/// Puts `items` into pages of at most `most`, reusing each old page whose members all remain.
fn group<T>(
    items: &[Arc<T>],
    most: usize,
    old: &[&Arc<Page>],
    members: fn(&Page) -> &[Arc<T>],
    mut write: impl FnMut(Vec<Arc<T>>) -> Arc<Page>,
) -> Vec<Arc<Page>> {
    let by_first: BTreeMap<_, _> =
        old.iter().filter_map(|&page| Some((Arc::as_ptr(members(page).first()?), page))).collect();
    let intact_at = |at: usize| {
        let page = *by_first.get(&Arc::as_ptr(items.get(at)?))?;
        let now = items.get(at..at + members(page).len())?;
        now.iter().map(Arc::as_ptr).eq(members(page).iter().map(Arc::as_ptr)).then_some(page)
    };
    let (mut pages, mut start) = (Vec::new(), 0);
    while start < items.len() {
        if let Some(page) = intact_at(start) {
            start += members(page).len();
            pages.push(page.clone());
            continue;
        }
        // Too few for a page take in their neighbours, or merges would leave pages near empty.
        let end = (start + most / 4..items.len()).find(|&at| intact_at(at).is_some());
        let changed = &items[start..end.unwrap_or(items.len())];
        let even = changed.len().div_ceil(changed.len().div_ceil(most));
        pages.extend(changed.chunks(even).map(|chunk| write(chunk.to_vec())));
        start += changed.len();
    }
    pages
}

/// Reads the trees under `ids`, which `parent` lists, except for the pages that are `known`.
pub fn load<'a>(
    reader: &'a PageReader<'_>,
    parent: PageId,
    ids: Vec<PageId>,
    known: &'a BTreeMap<PageId, &Arc<Page>>,
) -> BoxFuture<'a, Result<Vec<Arc<Page>>>> {
    let load_one = move |id| async move {
        // A page is written after those that it lists, so there can be no cycle.
        if id >= parent {
            return Err(Error::damaged(parent, "it lists a later page"));
        }
        if let Some(&page) = known.get(&id) {
            return Ok(page.clone());
        }
        let members = match reader.read(TABLET_PAGE, id).await? {
            Members::Tablets(tablets) => Members::Tablets(tablets),
            Members::Pages(ids) => Members::Pages(load(reader, id, ids, known).await?),
        };
        Ok(Arc::new(Page { id, members }))
    };
    Box::pin(stream::iter(ids).map(load_one).buffered(READS_IN_FLIGHT).try_collect())
}

#[cfg(test)]
mod tests {
    use ostraca_model::TabletId;

    use super::*;

    #[test]
    fn any_splice_keeps_the_order_and_rewrites_few_pages() {
        let tablet = |id| Arc::new(TabletMeta { id: TabletId(id), ..TabletMeta::default() });
        let mut all: Vec<_> = (0..5000).map(tablet).collect();
        let mut top = build(&[], &all, &mut PageWriter::default());
        // Mostly merges, all over the table, and splits in one place.
        for step in 0..2400 {
            let (at, old, new) = if step % 4 == 0 { (7, 1, 2) } else { (step * 37, 3, 1) };
            let at = at % (all.len() - old);
            all.splice(at..at + old, (0..new).map(|n| tablet(10_000 + 2 * step as u64 + n)));
            let mut writer = PageWriter::default();
            top = build(&top, &all, &mut writer);
            assert!(writer.written.len() <= 8, "step {step} wrote {}", writer.written.len());
            assert!(tablets(&top).iter().map(|t| t.id).eq(all.iter().map(|t| t.id)));
        }
        assert!(walk(&top).len() <= all.len() / 3);
    }
}
