//! A table's column families and locality groups, and the changes that can be made to them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::codec::put_varint;
use crate::{Error, FamilyId, Group, GroupSettings, Result, VersionRule, check_id, limits};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schema {
    /// Rises with every change.
    pub version: u64,
    pub granularity: Granularity,
    /// Sorted by name.
    families: Vec<Family>,
    last_family_id: FamilyId,
    /// Only those with settings of their own. Any other group has the defaults.
    groups: BTreeMap<String, GroupSettings>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Granularity {
    #[default]
    Millis,
    Micros,
}

impl Granularity {
    pub fn step_micros(self) -> i64 {
        if self == Self::Millis { 1000 } else { 1 }
    }

    pub fn truncate(self, micros: i64) -> i64 {
        match self {
            Self::Millis => micros - micros % 1000,
            Self::Micros => micros,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Family {
    pub id: FamilyId,
    pub name: String,
    pub settings: FamilySettings,
    /// Its locality group, unless that is the default one.
    group: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FamilySettings {
    pub rule: Option<VersionRule>,
    pub aggregator: Option<Aggregator>,
}

/// How a cell of 64-bit big-endian integers takes in a new input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Aggregator {
    Sum,
    Min,
    Max,
}

impl Aggregator {
    pub fn combine(self, state: i64, input: i64) -> i64 {
        match self {
            Self::Sum => state.wrapping_add(input),
            Self::Min => state.min(input),
            Self::Max => state.max(input),
        }
    }
}

/// Keeping tokens past their window allows for a new owner whose clock is ahead.
static TOKEN_FAMILY: Family = Family {
    id: FamilyId(0),
    name: String::new(),
    group: None,
    settings: FamilySettings {
        rule: Some(VersionRule::MaxAgeMicros(limits::TOKEN_WINDOW_MICROS + 60_000_000)),
        aggregator: None,
    },
};

impl Family {
    /// The hidden family, in every table, whose qualifiers are a row's idempotency tokens.
    pub fn tokens() -> &'static Self {
        &TOKEN_FAMILY
    }

    pub fn group(&self) -> &str {
        self.group.as_deref().unwrap_or(Group::DEFAULT)
    }

    pub fn holds_tokens(&self) -> bool {
        self.id == TOKEN_FAMILY.id
    }

    /// Appends `name | 0 | id (varint)`, which starts each stored column of the family.
    ///
    /// The name makes storage order the order that reads return, so a row streams without
    /// being sorted. The id tells a family from a dropped one of the same name.
    pub fn prefix(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.name.as_bytes());
        out.push(0);
        put_varint(out, self.id.0.into());
    }

    pub fn column(&self, qualifier: &[u8]) -> Vec<u8> {
        let mut column = Vec::with_capacity(self.name.len() + 3 + qualifier.len());
        self.prefix(&mut column);
        column.extend_from_slice(qualifier);
        column
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SchemaChange {
    CreateFamily(String, FamilySettings),
    /// Replaces the version rule. An aggregator may be restated, but not changed.
    UpdateFamily(String, FamilySettings),
    DropFamily(String),
    /// Creates or changes a locality group, and moves these families into it.
    SetGroup {
        name: String,
        settings: GroupSettings,
        families: Vec<String>,
    },
    /// Moves the group's families to the default group.
    DropGroup(String),
}

impl Schema {
    pub fn new(granularity: Granularity) -> Self {
        Self { granularity, ..Self::default() }
    }

    pub fn families(&self) -> &[Family] {
        &self.families
    }

    pub fn family(&self, name: &str) -> Result<&Family> {
        Ok(&self.families[self.position(name)?])
    }

    pub fn family_by_id(&self, id: FamilyId) -> Option<&Family> {
        self.families.iter().chain([Family::tokens()]).find(|family| family.id == id)
    }

    /// Every locality group by name, the default one included.
    pub fn groups(&self) -> Vec<Group<'_>> {
        let names: BTreeSet<&str> =
            self.groups.keys().map(String::as_str).chain([Group::DEFAULT]).collect();
        let group = |name| Group {
            name,
            settings: self.group_settings(name),
            families: self.families.iter().filter(|family| family.group() == name).collect(),
        };
        names.into_iter().map(group).collect()
    }

    pub fn group_settings(&self, name: &str) -> GroupSettings {
        self.groups.get(name).copied().unwrap_or_default()
    }

    /// The family of a stored column, unless it was dropped, and the length of its prefix.
    pub fn family_of(&self, column: &[u8]) -> (Option<&Family>, usize) {
        let name_len = column.iter().position(|&byte| byte == 0).unwrap_or(column.len());
        let mut rest = crate::codec::Reader(column.get(name_len + 1..).unwrap_or_default());
        let id = rest.varint();
        let family = match &column[..name_len] {
            [] => Some(Family::tokens()),
            name => self.search(name).ok().map(|found| &self.families[found]),
        };
        (family.filter(|family| id == Ok(family.id.0.into())), column.len() - rest.0.len())
    }

    /// The schema after all of `changes`, in order.
    pub fn changed(&self, changes: &[SchemaChange]) -> Result<Self> {
        let mut schema = Self { version: self.version + 1, ..self.clone() };
        changes.iter().try_for_each(|change| schema.apply(change))?;
        Ok(schema)
    }

    fn apply(&mut self, change: &SchemaChange) -> Result<()> {
        match change {
            SchemaChange::CreateFamily(name, settings) => {
                check_id("column family id", name, limits::FAMILY_ID_CHARS)?;
                let Err(position) = self.search(name.as_bytes()) else {
                    let message = format!("column family {name:?} already exists");
                    return Err(Error::already_exists(message));
                };
                self.last_family_id = self.last_family_id.next();
                let (id, name, settings) = (self.last_family_id, name.clone(), settings.clone());
                self.families.insert(position, Family { id, name, settings, group: None });
            }
            SchemaChange::UpdateFamily(name, settings) => {
                let position = self.position(name)?;
                let current = &mut self.families[position].settings;
                if settings.aggregator.is_some() && settings.aggregator != current.aggregator {
                    let message = format!("value_type of column family {name:?} cannot change");
                    return Err(Error::invalid(message));
                }
                current.rule.clone_from(&settings.rule);
            }
            SchemaChange::DropFamily(name) => drop(self.families.remove(self.position(name)?)),
            SchemaChange::SetGroup { name, settings, families } => {
                check_id("locality group name", name, limits::FAMILY_ID_CHARS)?;
                settings.check()?;
                self.groups.insert(name.clone(), *settings);
                limits::check_count(
                    "the list of locality groups",
                    self.groups().len(),
                    limits::GROUPS,
                )?;
                for family in families {
                    let position = self.position(family)?;
                    self.families[position].group = (name != Group::DEFAULT).then(|| name.clone());
                }
            }
            SchemaChange::DropGroup(name) => {
                if name == Group::DEFAULT {
                    return Err(Error::invalid("the default locality group cannot be dropped"));
                }
                self.groups.remove(name).ok_or_else(|| {
                    Error::not_found(format!("locality group \"{name:.80}\" not found"))
                })?;
                for family in &mut self.families {
                    family.group.take_if(|group| group == name);
                }
            }
        }
        Ok(())
    }

    fn search(&self, name: &[u8]) -> Result<usize, usize> {
        self.families.binary_search_by(|family| family.name.as_bytes().cmp(name))
    }

    fn position(&self, name: &str) -> Result<usize> {
        self.search(name.as_bytes()).map_err(|_| {
            Error::not_found(format!("Requested column family not found: \"{name:.80}\""))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create(name: &str) -> SchemaChange {
        SchemaChange::CreateFamily(name.into(), FamilySettings::default())
    }

    #[test]
    fn a_recreated_family_does_not_own_the_old_columns() {
        let old = Schema::default().changed(&[create("f")]).unwrap();
        let column = old.family("f").unwrap().column(b"q");
        assert_eq!(old.family_of(&column), (old.family("f").ok(), 3));
        let new = old.changed(&[SchemaChange::DropFamily("f".into()), create("f")]).unwrap();
        assert_eq!(new.family_of(&column), (None, 3));
    }

    #[test]
    fn stored_columns_sort_by_family_name() {
        let schema = Schema::default().changed(&[create("f-"), create("g"), create("f")]).unwrap();
        let columns = schema.families().iter().map(|family| family.column(b"\xff"));
        assert!(columns.is_sorted());
    }
}
