//! Plans a read: which families and timestamps can affect a filter's output at all.

use std::collections::BTreeSet;

use super::Filter;
use crate::{FamilyId, FileInfo, Schema, VersionRule};

/// Leaving out every cell outside the scope does not change what the filter returns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scope {
    /// `None` is all of them.
    families: Option<BTreeSet<FamilyId>>,
    oldest: i64,
    newest: i64,
}

/// The cuts that can be made ahead of a filter as well as after it, with the same result.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Commutes {
    Never,
    /// It counts versions, so it must see the newer ones.
    UnlessNewerAreCut,
    Always,
}

impl Scope {
    const EVERYTHING: Self = Self { families: None, oldest: i64::MIN, newest: i64::MAX };
    const NOTHING: Self =
        Self { families: Some(BTreeSet::new()), oldest: i64::MAX, newest: i64::MIN };

    pub fn of_families(ids: BTreeSet<FamilyId>) -> Self {
        Self { families: Some(ids), ..Self::EVERYTHING }
    }

    pub fn of(filter: &Filter, schema: &Schema) -> Self {
        let families_where = |test: &dyn Fn(&str) -> bool| {
            let chosen = schema.families().iter().filter(|family| test(&family.name));
            Self::of_families(chosen.map(|family| family.id).collect())
        };
        match filter {
            Filter::BlockAll => Self::NOTHING,
            Filter::Family(pattern) => families_where(&|name| pattern.matches(name.as_bytes())),
            Filter::ColumnRange { family, .. } => families_where(&|name| name == family),
            Filter::Timestamps(range) => Self {
                families: None,
                oldest: range.start,
                newest: range.end.map_or(i64::MAX, |end| end.saturating_sub(1)),
            },
            Filter::Interleave(_) | Filter::Condition { .. } => {
                filter.children().map(|child| Self::of(child, schema)).fold(Self::NOTHING, Self::or)
            }
            Filter::Chain(members) => {
                let (mut scope, mut earlier) = (Self::EVERYTHING, Commutes::Always);
                for member in members {
                    let own = Self::of(member, schema);
                    scope = match earlier {
                        Commutes::Always => scope.and(own),
                        Commutes::UnlessNewerAreCut => scope.and(Self { newest: i64::MAX, ..own }),
                        Commutes::Never => break,
                    };
                    earlier = earlier.min(commutes(member));
                }
                scope
            }
            _ => Self::EVERYTHING,
        }
    }

    pub fn has_family(&self, id: FamilyId) -> bool {
        self.families.as_ref().is_none_or(|families| families.contains(&id))
    }

    pub fn limits_time(&self) -> bool {
        self.oldest > 0 || self.newest < i64::MAX
    }

    /// A file matters if it has a cell in scope, a tombstone that could hide one, or newer
    /// versions that the family's rule must count.
    pub fn needs(&self, file: &FileInfo, schema: &Schema) -> bool {
        let counts_versions = |id| {
            let rule = schema.family_by_id(id).and_then(|family| family.settings.rule.as_ref());
            rule.is_some_and(VersionRule::counts_versions)
        };
        file.tombstones > 0
            || file.families.iter().any(|cells| {
                self.has_family(cells.id)
                    && cells.newest >= self.oldest
                    && (cells.oldest <= self.newest || counts_versions(cells.id))
            })
    }

    fn or(self, other: Self) -> Self {
        Self {
            families: self.families.zip(other.families).map(|(a, b)| &a | &b),
            oldest: self.oldest.min(other.oldest),
            newest: self.newest.max(other.newest),
        }
    }

    fn and(self, other: Self) -> Self {
        Self {
            families: self.families.into_iter().chain(other.families).reduce(|a, b| &a & &b),
            oldest: self.oldest.max(other.oldest),
            newest: self.newest.min(other.newest),
        }
    }
}

fn commutes(filter: &Filter) -> Commutes {
    match filter {
        Filter::Sink | Filter::Condition { .. } | Filter::RowOffset(_) | Filter::RowLimit(_) => {
            Commutes::Never
        }
        Filter::ColumnLimit(_) => Commutes::UnlessNewerAreCut,
        _ => filter.children().map(commutes).min().unwrap_or(Commutes::Always),
    }
}
