//! Which versions of a column a family keeps. Reads and compactions both ask here.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum VersionRule {
    MaxVersions(u32),
    MaxAgeMicros(i64),
    /// Condemns what any member condemns.
    Union(Vec<VersionRule>),
    /// Condemns what all members condemn; nothing, if there are none.
    Intersection(Vec<VersionRule>),
}

impl VersionRule {
    /// Judges a cell that has `newer` live versions above it. Every rule that condemns a
    /// version condemns all older ones, so the rest of the column can be skipped.
    pub fn condemns(&self, newer: u32, age_micros: i64) -> bool {
        let condemns = |rule: &Self| rule.condemns(newer, age_micros);
        match self {
            Self::MaxVersions(count) => newer >= *count,
            Self::MaxAgeMicros(limit) => age_micros > *limit,
            Self::Union(rules) => rules.iter().any(condemns),
            Self::Intersection(rules) => !rules.is_empty() && rules.iter().all(condemns),
        }
    }

    /// Whether a verdict depends on how many newer versions there are.
    pub fn counts_versions(&self) -> bool {
        match self {
            Self::MaxVersions(_) => true,
            Self::MaxAgeMicros(_) => false,
            Self::Union(rules) | Self::Intersection(rules) => {
                rules.iter().any(Self::counts_versions)
            }
        }
    }
}
