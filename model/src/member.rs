//! A node, as the rest of its cluster knows it.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// One stay of one node in the cluster. It is random, so a message that names it cannot be
/// taken for its own by another node at the same address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SessionId(pub u64);

impl fmt::Display for SessionId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:016x}", self.0)
    }
}

/// Where to reach a session.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    pub session: SessionId,
    pub address: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub peer: Peer,
    pub roles: Roles,
    /// How long it may go without renewing its session.
    pub lease: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roles {
    pub master: bool,
    pub tablets: bool,
    pub gateway: bool,
}

impl Roles {
    pub const ALL: Self = Self { master: true, tablets: true, gateway: true };

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        [("master", self.master), ("tablets", self.tablets), ("gateway", self.gateway)]
            .into_iter()
            .filter_map(|(name, has)| has.then_some(name))
    }
}
