//! Changes to the set of tables, snapshots and records. None of them copies data: a snapshot,
//! or a table made from one, is a new entry that lists the same files.

use std::sync::Arc;

use bytes::Bytes;
use ostraca_manifest::{Manifest, TableEntry, TabletMeta};
use ostraca_model::{
    CatalogChange, Error, FamilySettings, RecordChange, Result, Role, RowRange, SchemaChange,
    Snapshot, SnapshotName, Table, TableId, TableName, TableOptions, limits,
};
use ostraca_proto::control::{TableCommand, TableSummary};

use crate::Master;
use crate::placement::{Dealer, no_server};
use crate::queries::{self, live_table, live_tables, snapshots_of};

impl Master {
    /// Returns the table or snapshot that was made or changed, if there is one.
    pub(crate) async fn change_catalog(
        &self,
        change: CatalogChange,
    ) -> Result<Option<TableSummary>> {
        if let CatalogChange::CreateSnapshot { table, .. } = &change {
            self.run_on_table(table, TableCommand::Flush).await?;
        }
        let subject = self.edit_catalog(|catalog| catalog.apply(change)).await?;
        self.announce().await;
        Ok(subject)
    }

    /// Removes the snapshots, deleted tables and bulk loads whose time is up.
    pub(crate) async fn expire_tables(&self) -> Result<()> {
        self.edit_catalog(|_| Ok(None)).await.map(drop)
    }

    async fn edit_catalog(
        &self,
        edit: impl FnOnce(&mut Catalog<'_>) -> Result<Option<TableId>> + Send + 'static,
    ) -> Result<Option<TableSummary>> {
        let undelete_micros =
            self.settings.undelete_window.as_micros().try_into().unwrap_or(i64::MAX);
        let commit = self.manifest.commit(move |manifest| {
            let mut catalog =
                Catalog { now: manifest.header.time_micros, manifest, undelete_micros };
            catalog.expire();
            let subject = edit(&mut catalog)?;
            catalog.expire();
            Ok(subject.and_then(|id| Some(queries::summary(manifest.tables.get(&id)?))))
        });
        commit.await
    }
}

struct Catalog<'a> {
    manifest: &'a mut Manifest,
    now: i64,
    undelete_micros: i64,
}

impl Catalog<'_> {
    fn apply(&mut self, change: CatalogChange) -> Result<Option<TableId>> {
        let subject = match change {
            CatalogChange::CreateTable { name, schema, options, splits } => {
                let table =
                    Table { id: TableId::default(), name, schema, options, role: Role::Live };
                self.add(table, &empty_tablets(splits)?)?
            }
            CatalogChange::ChangeSchema { name, changes } => {
                let table = self.live_mut(&name)?;
                if changes.iter().any(|change| matches!(change, SchemaChange::DropFamily(_))) {
                    check_unprotected(table)?;
                }
                table.schema = table.schema.changed(&changes)?;
                table.id
            }
            CatalogChange::SetOptions { name, deletion_protection, row_key_schema } => {
                let Table { id, options, .. } = self.live_mut(&name)?;
                options.deletion_protection =
                    deletion_protection.unwrap_or(options.deletion_protection);
                options.row_key_schema = row_key_schema.unwrap_or(options.row_key_schema.take());
                *id
            }
            CatalogChange::UndeleteTable { name } => self.undelete(&name)?,
            CatalogChange::CreateSnapshot { table, snapshot } => {
                let source = live_table(self.manifest, &table)?.clone();
                let expires_micros = snapshot
                    .scan_life_micros
                    .map(|life| self.now + life)
                    .or(snapshot.expires_micros);
                self.add_snapshot(
                    &source,
                    Snapshot { finished_micros: self.now, expires_micros, ..snapshot },
                )?
            }
            CatalogChange::CopySnapshot { source, copy } => {
                let (source, Snapshot { started_micros, finished_micros, .. }) =
                    self.snapshot(&source)?;
                self.add_snapshot(&source, Snapshot { started_micros, finished_micros, ..copy })?
            }
            CatalogChange::SetSnapshotExpiry { name, expires_micros } => {
                self.check_future(expires_micros)?;
                let (entry, snapshot) = self.snapshot(&name)?;
                self.table_mut(entry.table.id).role =
                    Role::Snapshot(Snapshot { expires_micros, ..snapshot });
                entry.table.id
            }
            CatalogChange::Restore { snapshot, name, keep_version_rules } => {
                self.restore(&snapshot, name, keep_version_rules)?
            }
            CatalogChange::RollBack { snapshot, name } => self.roll_back(&snapshot, &name)?,
            CatalogChange::DeleteTable { name } => return self.delete(&name).map(|()| None),
            CatalogChange::PurgeTable { name } => return self.purge(&name).map(|()| None),
            CatalogChange::DeleteSnapshot { name } => {
                let id = self.snapshot(&name)?.0.table.id;
                self.manifest.tables.remove(&id);
                return Ok(None);
            }
            CatalogChange::DeleteInstance { name } => {
                return self.delete_instance(&name).map(|()| None);
            }
            CatalogChange::ChangeRecords(changes) => {
                return self.change_records(changes).map(|()| None);
            }
        };
        Ok(Some(subject))
    }

    fn expire(&mut self) {
        let tables = &mut self.manifest.tables;
        tables.retain(|_, entry| entry.table.expires_micros().is_none_or(|until| until > self.now));
        let mut deleted: Vec<_> = tables.values().filter_map(|entry| deletion(entry)).collect();
        deleted.sort_unstable();
        for (_, id) in deleted.into_iter().rev().skip(limits::DELETED_TABLES) {
            tables.remove(&id);
        }
        let loads = &mut self.manifest.header.loads;
        loads.retain(|_, load| load.expires_micros > self.now && tables.contains_key(&load.table));
    }

    /// Adds a table with fresh ids. Its tablets get a new epoch, so their writes follow all that
    /// the files they start with hold.
    fn add(&mut self, table: Table, tablets: &[Arc<TabletMeta>]) -> Result<TableId> {
        if table.is_live() {
            self.check_room_for(&table.name)?;
        }
        let mut dealer = Dealer::new(self.manifest);
        let header = &mut self.manifest.header;
        let renew = |tablet: &Arc<TabletMeta>| {
            let owner = dealer.deal().ok_or_else(no_server)?;
            let (id, epoch) = (header.next_tablet(), tablet.epoch.next());
            Ok(Arc::new(TabletMeta { id, owner, epoch, log: owner, ..TabletMeta::clone(tablet) }))
        };
        let tablets = tablets.iter().map(renew).collect::<Result<_>>()?;
        header.last_table = header.last_table.next();
        let id = header.last_table;
        self.manifest
            .tables
            .insert(id, Arc::new(TableEntry { table: Table { id, ..table }, tablets }));
        Ok(id)
    }

    fn check_room_for(&self, name: &TableName) -> Result<()> {
        if live_table(self.manifest, name).is_ok() {
            return Err(Error::already_exists(format!("table {name} already exists")));
        }
        let neighbours = live_tables(self.manifest)
            .filter(|entry| entry.table.name.instance() == name.instance());
        check_quota("tables in an instance", neighbours.count(), limits::TABLES_PER_INSTANCE)
    }

    fn delete(&mut self, name: &TableName) -> Result<()> {
        let until_micros = self.now.saturating_add(self.undelete_micros);
        let table = self.live_mut(name)?;
        check_unprotected(table)?;
        table.role = Role::Deleted { until_micros };
        Ok(())
    }

    fn undelete(&mut self, name: &TableName) -> Result<TableId> {
        self.check_room_for(name)?;
        let namesakes = self.manifest.tables.values().filter(|entry| entry.table.name == *name);
        let (_, id) = namesakes
            .filter_map(|entry| deletion(entry))
            .max()
            .ok_or_else(|| Error::not_found(format!("no deleted table {name} is kept")))?;
        self.table_mut(id).role = Role::Live;
        Ok(id)
    }

    fn purge(&mut self, name: &TableName) -> Result<()> {
        let doomed =
            |entry: &TableEntry| entry.table.name == *name && entry.table.snapshot().is_none();
        let removed: Vec<_> =
            self.manifest.tables.extract_if(.., |_, entry| doomed(entry)).collect();
        if removed.is_empty() {
            return Err(name.not_found());
        }
        if removed.len() > 1 && removed.iter().any(|(_, entry)| entry.table.is_live()) {
            return Err(Error::precondition(format!(
                "{name} names both a live table and a deleted one; to purge both, drop the live \
                 one first"
            )));
        }
        removed.iter().try_for_each(|(_, entry)| check_unprotected(&entry.table))
    }

    fn delete_instance(&mut self, instance: &str) -> Result<()> {
        let is_kept = |snapshot: &Snapshot| !snapshot.is_for_scan();
        if snapshots_of(self.manifest, instance)
            .any(|entry| entry.table.snapshot().is_some_and(is_kept))
        {
            return Err(Error::precondition(format!("{instance} still has backups or snapshots")));
        }
        let names = live_tables(self.manifest).map(|entry| entry.table.name.clone());
        for name in names.filter(|name| name.instance() == instance).collect::<Vec<_>>() {
            self.delete(&name)?;
        }
        let belongs = |name: &str| {
            name.strip_prefix(instance).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        Arc::make_mut(&mut self.manifest.records).retain(|name, _| !belongs(name));
        Ok(())
    }

    fn add_snapshot(&mut self, source: &TableEntry, snapshot: Snapshot) -> Result<TableId> {
        self.check_future(snapshot.expires_micros)?;
        if self.snapshot(&snapshot.name).is_ok() {
            return Err(Error::already_exists(format!("{} already exists", snapshot.name)));
        }
        let siblings = snapshots_of(self.manifest, &snapshot.name.instance);
        let siblings = siblings.filter(|entry| {
            entry.table.name == source.table.name
                && entry.table.snapshot().is_some_and(Snapshot::is_for_scan)
                    == snapshot.is_for_scan()
        });
        match snapshot.is_for_scan() {
            true => check_quota("open scans of a table", siblings.count(), limits::SCANS_PER_TABLE),
            false => {
                check_quota("snapshots of a table", siblings.count(), limits::SNAPSHOTS_PER_TABLE)
            }
        }?;
        self.add(Table { role: Role::Snapshot(snapshot), ..source.table.clone() }, &source.tablets)
    }

    fn restore(
        &mut self,
        snapshot: &SnapshotName,
        name: TableName,
        keep_version_rules: bool,
    ) -> Result<TableId> {
        let (source, snapshot) = self.snapshot(snapshot)?;
        let families = source.table.schema.families().iter().filter(|_| !keep_version_rules);
        let clear_rule =
            |name: &str| SchemaChange::UpdateFamily(name.to_owned(), FamilySettings::default());
        let changes: Vec<_> = families.map(|family| clear_rule(&family.name)).collect();
        let options = TableOptions {
            deletion_protection: false,
            row_key_schema: source.table.options.row_key_schema.clone(),
            restored_from: Some((snapshot, source.table.name.clone())),
        };
        let schema = source.table.schema.changed(&changes)?;
        self.add(
            Table { id: TableId::default(), name, schema, options, role: Role::Live },
            &source.tablets,
        )
    }

    /// A forward commit: the table is replaced by a new one, and no old root is put back.
    fn roll_back(&mut self, snapshot: &SnapshotName, name: &TableName) -> Result<TableId> {
        let (source, _) = self.snapshot(snapshot)?;
        if source.table.name != *name {
            return Err(Error::invalid(format!("{snapshot} was not taken from {name}")));
        }
        let current = live_table(self.manifest, name)?.table.clone();
        check_unprotected(&current)?;
        self.manifest.tables.remove(&current.id);
        self.add(Table { schema: source.table.schema.clone(), ..current }, &source.tablets)
    }

    fn change_records(&mut self, changes: Vec<RecordChange>) -> Result<()> {
        let records = Arc::make_mut(&mut self.manifest.records);
        for change in changes {
            match change {
                RecordChange::Create(name, _) if records.contains_key(&name) => {
                    return Err(Error::already_exists(format!("{name} already exists")));
                }
                RecordChange::Create(name, record) | RecordChange::Put(name, record) => {
                    records.insert(name, record)
                }
                RecordChange::Delete(name) => records.remove(&name),
            };
        }
        Ok(())
    }

    fn check_future(&self, expires_micros: Option<i64>) -> Result<()> {
        match expires_micros {
            Some(expires) if expires <= self.now => {
                Err(Error::invalid("the expiry time has already passed"))
            }
            _ => Ok(()),
        }
    }

    fn snapshot(&self, name: &SnapshotName) -> Result<(Arc<TableEntry>, Snapshot)> {
        let entry = queries::snapshot(self.manifest, name)?;
        Ok((entry.clone(), entry.table.snapshot().expect("it was found as one").clone()))
    }

    fn live_mut(&mut self, name: &TableName) -> Result<&mut Table> {
        Ok(self.table_mut(live_table(self.manifest, name)?.table.id))
    }

    fn table_mut(&mut self, id: TableId) -> &mut Table {
        &mut self.manifest.table_mut(id).expect("it was just found").table
    }
}

/// Sorts deleted tables from the earliest deleted to the latest.
fn deletion(entry: &TableEntry) -> Option<(i64, TableId)> {
    match entry.table.role {
        Role::Deleted { until_micros } => Some((until_micros, entry.table.id)),
        _ => None,
    }
}

pub fn check_unprotected(table: &Table) -> Result<()> {
    if table.options.deletion_protection {
        return Err(Error::precondition(format!(
            "table {} has deletion_protection set",
            table.name
        )));
    }
    Ok(())
}

pub fn check_quota(things: &str, existing: usize, limit: usize) -> Result<()> {
    if existing >= limit {
        return Err(Error::precondition(format!("the limit of {limit} {things} has been reached")));
    }
    Ok(())
}

/// Each split key starts a tablet.
fn empty_tablets(splits: Vec<Bytes>) -> Result<Vec<Arc<TabletMeta>>> {
    limits::check_count("initial_splits", splits.len(), limits::INITIAL_SPLITS)?;
    for key in &splits {
        limits::check_bytes("a key of initial_splits", key.len(), limits::ROW_KEY_BYTES)?;
    }
    Ok(RowRange::tiling(splits)
        .map(|range| Arc::new(TabletMeta { range, is_pinned: true, ..TabletMeta::default() }))
        .collect())
}
