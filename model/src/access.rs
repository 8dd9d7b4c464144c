//! Who may do what: grants on a cluster, an instance, a table or a column family.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Result, TableName, check_id, limits};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Level {
    Read,
    /// It does not include reading.
    Write,
    /// Seeing the cluster's state and figures.
    Monitor,
    /// It includes the others.
    Admin,
}

impl Level {
    const NAMES: [(Self, &str); 4] = [
        (Self::Read, "read"),
        (Self::Write, "write"),
        (Self::Monitor, "monitor"),
        (Self::Admin, "admin"),
    ];
}

impl fmt::Display for Level {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        Self::NAMES
            .iter()
            .filter(|(level, _)| level == self)
            .try_for_each(|(_, name)| name.fmt(out))
    }
}

impl std::str::FromStr for Level {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = Self::NAMES.iter().find(|(_, name)| *name == text);
        found.map(|(level, _)| *level).ok_or_else(|| {
            Error::invalid(format!("\"{text:.40}\" is not read, write, monitor or admin"))
        })
    }
}

/// The resource that holds every other.
pub const CLUSTER: &str = "";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub level: Level,
    /// [`CLUSTER`], or the name of an instance or a table.
    pub resource: String,
    /// Of that table.
    pub family: Option<String>,
}

impl Grant {
    pub fn check(&self) -> Result<()> {
        if self.level == Level::Monitor && self.resource != CLUSTER {
            return Err(Error::invalid("monitor is granted only on the whole cluster"));
        }
        match (&self.family, self.resource.parse::<TableName>()) {
            (Some(family), table) => {
                table.and(check_id("column family id", family, limits::FAMILY_ID_CHARS))
            }
            (None, Ok(_)) => Ok(()),
            (None, _) if self.resource == CLUSTER => Ok(()),
            (None, Err(error)) => TableName::check_instance(&self.resource).or(Err(error)),
        }
    }

    fn gives(&self, level: Level) -> bool {
        self.level == level || self.level == Level::Admin
    }

    /// A table's snapshots go with it.
    fn reaches(&self, name: &str) -> bool {
        match name.strip_prefix(&self.resource).map(str::as_bytes) {
            Some([] | [b'/', ..]) => true,
            Some([b'@', ..]) if self.resource.split('/').count() == 6 => true,
            rest => rest.is_some() && self.resource == CLUSTER,
        }
    }
}

/// Whoever is making a call.
pub struct Caller {
    /// Of its token.
    pub name: String,
    grants: Vec<Grant>,
    is_node: bool,
    is_revoked: AtomicBool,
}

/// The families of a table that a caller may use in some way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Families<'a> {
    All,
    Only(Vec<&'a str>),
}

impl Families<'_> {
    pub fn contains(&self, family: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(names) => names.contains(&family),
        }
    }
}

impl Caller {
    pub fn new(name: String, grants: Vec<Grant>) -> Self {
        Self { name, grants, is_node: false, is_revoked: AtomicBool::new(false) }
    }

    /// Another node; or anyone, in a cluster that has no tokens.
    pub fn unrestricted(name: String) -> Self {
        let everything = Grant { level: Level::Admin, resource: CLUSTER.to_owned(), family: None };
        Self { is_node: true, ..Self::new(name, vec![everything]) }
    }

    /// Ends the calls that it has open.
    pub fn revoke(&self) {
        self.is_revoked.store(true, Relaxed);
    }

    pub fn check_current(&self) -> Result<()> {
        match self.is_revoked.load(Relaxed) {
            true => Err(Error::new(
                ErrorKind::Unauthenticated,
                format!("token {} has been revoked", self.name),
            )),
            false => Ok(()),
        }
    }

    pub fn require_node(&self) -> Result<()> {
        self.is_node.ok_or_else(|| self.denied("the standing of a node"))
    }

    /// `name` may be that of anything within an instance.
    pub fn has(&self, level: Level, name: &str) -> bool {
        self.on(name).any(|grant| grant.gives(level) && grant.family.is_none())
    }

    pub fn require(&self, level: Level, name: &str) -> Result<()> {
        let what = if name == CLUSTER { "the cluster" } else { name };
        self.has(level, name).ok_or_else(|| self.denied(format_args!("{level} on {what:.1200}")))
    }

    pub fn require_family(&self, level: Level, table: &str, family: &str) -> Result<()> {
        let allows = |grant: &Grant| {
            grant.gives(level) && grant.family.as_ref().is_none_or(|own| own == family)
        };
        let denied =
            || self.denied(format_args!("{level} on family \"{family:.80}\" of {table:.1200}"));
        self.on(table).any(allows).ok_or_else(denied)
    }

    /// Fails if there are none.
    pub fn families(&self, level: Level, table: &str) -> Result<Families<'_>> {
        let families = self.families_where(table, |grant| grant.gives(level));
        families.ok_or_else(|| self.denied(format_args!("{level} on {table:.1200}")))
    }

    /// Those that it may use in any way, and so may know of. Fails if there are none.
    pub fn known_families(&self, table: &str) -> Result<Families<'_>> {
        let families = self.families_where(table, |grant| grant.level != Level::Monitor);
        families.ok_or_else(|| self.denied(format_args!("any right to {table:.1200}")))
    }

    /// Whether some right of its to the table stops at certain families.
    pub fn is_limited_by_family(&self, table: &str) -> bool {
        self.on(table).any(|grant| grant.family.is_some())
    }

    /// It must have a right to the instance or project, or to something in it.
    pub fn require_any_within(&self, name: &str) -> Result<()> {
        let inner = format!("{name}/");
        let is_near = |grant: &Grant| {
            grant.level != Level::Monitor
                && (grant.reaches(name) || grant.resource.starts_with(&inner))
        };
        self.grants
            .iter()
            .any(is_near)
            .ok_or_else(|| self.denied(format_args!("any right in {name:.1200}")))
    }

    fn families_where(&self, table: &str, counts: impl Fn(&Grant) -> bool) -> Option<Families<'_>> {
        let names =
            self.on(table).filter(|grant| counts(grant)).map(|grant| grant.family.as_deref());
        match names.collect::<Option<Vec<_>>>() {
            Some(names) => (!names.is_empty()).then_some(Families::Only(names)),
            None => Some(Families::All),
        }
    }

    fn on<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Grant> {
        self.grants.iter().filter(move |grant| grant.reaches(name))
    }

    fn denied(&self, needed: impl fmt::Display) -> Error {
        Error::new(ErrorKind::PermissionDenied, format!("token {} lacks {needed}", self.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_reaches_what_is_inside_its_resource_and_no_namesake() {
        let (instance, table) = ("projects/p/instances/i", "projects/p/instances/i/tables/t");
        let cases = [
            (instance, "", true),
            (instance, "/tables/t", true),
            (instance, "2/tables/t", false),
            (instance, "@x/tables/t", false),
            (table, "@snapshot", true),
            (table, "2", false),
            (table, ".old", false),
        ];
        for (resource, rest, reaches) in cases {
            let caller = Caller::new(
                "c".into(),
                vec![Grant { level: Level::Read, resource: resource.into(), family: None }],
            );
            assert_eq!(
                caller.has(Level::Read, &format!("{resource}{rest}")),
                reaches,
                "{resource}{rest}"
            );
            assert!(!caller.has(Level::Write, resource) && !caller.has(Level::Read, CLUSTER));
        }
    }
}
