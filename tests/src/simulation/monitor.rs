//! Looks into the store, as no node may, to check the manifest against what is there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::FutureExt;
use ostraca_manifest::{Follower, Manifest};
use ostraca_model::TabletId;
use ostraca_store::{RequestKind, TestStore};

use super::Trial;

pub struct Monitor {
    trial: Trial,
    store: TestStore,
    follower: Follower,
    last: Arc<Manifest>,
    master_epoch: u64,
    deleted: BTreeSet<String>,
    /// Put after their names had been collected, which only a former writer does.
    pub late_uploads: BTreeSet<String>,
}

impl Monitor {
    pub fn new(trial: Trial, store: TestStore) -> Self {
        let (last, deleted, late_uploads) = Default::default();
        Self {
            trial,
            follower: Follower::new(store.handle()),
            store,
            last,
            master_epoch: 0,
            deleted,
            late_uploads,
        }
    }

    /// Returns the names of all that the root reaches, if that may have changed.
    pub fn look(&mut self, is_urgent: bool) -> Option<BTreeSet<String>> {
        let mut has_changed = is_urgent;
        for request in self.store.take_requests() {
            has_changed |=
                request.kind == RequestKind::Delete && !request.name.starts_with("probe");
            has_changed |= request.kind == RequestKind::Put && request.name == "root";
            self.trial.trace((&request.name, request.bytes));
            match request.kind {
                RequestKind::Delete => self.deleted.extend([request.name]),
                RequestKind::Put if self.deleted.contains(&request.name) => {
                    self.late_uploads.extend([request.name])
                }
                _ => {}
            }
        }
        if !has_changed {
            return None;
        }
        // This fails if a table's tablets do not tile its keys.
        let read = self
            .follower
            .current_with_pages()
            .now_or_never()
            .expect("the store itself has no delays");
        let (manifest, pages) = read.inspect_err(|error| self.trial.fail(error)).ok()?;
        let files = manifest.files().map(|file| file.id.to_string());
        let reachable: BTreeSet<_> = pages.iter().map(ToString::to_string).chain(files).collect();
        if let Some(name) = reachable.iter().find(|name| !self.store.holds(name)) {
            self.trial.fail(format!("{name} is reachable, but not in the store"));
        }

        self.count_events(&manifest);
        if let Some(page) = pages.last().filter(|page| page.0 > self.master_epoch) {
            self.master_epoch = page.0;
            self.trial.count("masters elected");
        }
        self.last = manifest;
        Some(reachable)
    }

    fn count_events(&self, now: &Manifest) {
        let before: BTreeMap<TabletId, _> =
            self.last.tablets().map(|tablet| (tablet.id, tablet)).collect();
        for entry in now.tables.values() {
            let Some(old) = self.last.tables.get(&entry.table.id) else { continue };
            for tablet in &entry.tablets {
                let parents = old.within(&tablet.range);
                self.trial.count(match before.get(&tablet.id) {
                    None if parents.len() > 1 => "merges",
                    None if parents[0].range.start == tablet.range.start => "splits",
                    Some(was) if was.owner != tablet.owner && tablet.log == tablet.owner => "moves",
                    Some(was) if was.owner != tablet.owner && was.log != was.owner => {
                        "recoveries cut short"
                    }
                    Some(was) if was.log != tablet.log => "tablets recovered",
                    Some(was) if was.flushed != tablet.flushed => "flushes",
                    Some(was) if was.runs != tablet.runs => "compactions",
                    _ => continue,
                });
            }
        }
        if now.header.garbage.len() < self.last.header.garbage.len() {
            self.trial.count("collections");
        }
        for _ in self.last.live_servers().filter(|(id, _)| now.live_server(*id).is_none()) {
            self.trial.count("servers revoked");
        }
    }

    /// Returns an object that nothing names, other than a former writer's late upload.
    pub fn find_leak(&mut self) -> Option<String> {
        let reachable = self.look(true)?;
        let servers = &self.last.header.servers;
        let is_in_log = |name: &str| {
            let (log, slot) = name.strip_prefix("log/")?.split_once('/')?;
            Some(
                slot.parse::<u64>().ok()?
                    >= servers.get(&ostraca_model::Incarnation(log.parse().ok()?))?.log_floor.0,
            )
        };
        let is_permanent = |name: &str| {
            ["root", "ostraca", "locks/", "probe-"].iter().any(|kept| name.starts_with(kept))
        };
        let mut objects = self.store.objects().into_iter().filter(|(name, content)| {
            !(reachable.contains(name)
                || is_permanent(name)
                || content.starts_with(b"OSEA")
                || is_in_log(name) == Some(true))
        });
        objects.find(|(name, _)| !self.late_uploads.contains(name)).map(|(name, _)| name)
    }
}
