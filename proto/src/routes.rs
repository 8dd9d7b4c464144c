//! Which server has which rows of a table, as any node can tell.

use std::collections::BTreeMap;

use bytes::Bytes;
use ostraca_model::{Error, ErrorKind, Incarnation, Peer, Result, RowRange, Table};
use serde::{Deserialize, Serialize};

/// Only a hint. A server refuses what is not its own, and the caller then asks for newer routes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Routes {
    pub table: Table,
    /// The first key of each stretch of tablets with one owner, and that owner. In key order.
    pub stretches: Vec<(Bytes, Incarnation)>,
    /// Every server that has not been revoked, whether or not it has rows of this table.
    pub servers: BTreeMap<Incarnation, Peer>,
    /// The former servers whose tablets cannot be recovered, and why.
    pub damage: BTreeMap<Incarnation, String>,
    /// The server on the node that gave these routes.
    pub local: Option<Incarnation>,
}

impl Routes {
    /// The stretch that holds `row`.
    pub fn stretch_of(&self, row: &[u8]) -> usize {
        self.stretches.partition_point(|(start, _)| ostraca_model::compare(start, row).is_le()) - 1
    }

    /// The stretch in which a read of `range`, in this direction, begins.
    pub fn first_stretch(&self, range: &RowRange, reversed: bool) -> usize {
        match reversed {
            false => self.stretch_of(&range.start),
            true => self.stretches.partition_point(|(start, _)| !range.ends_by(start)) - 1,
        }
    }

    pub fn bounds(&self, stretch: usize) -> RowRange {
        let end = self.stretches.get(stretch + 1).map(|(start, _)| start.clone());
        RowRange { start: self.stretches[stretch].0.clone(), end }
    }

    pub fn owner(&self, stretch: usize) -> Incarnation {
        self.stretches[stretch].1
    }

    pub fn peer(&self, server: Incarnation) -> Result<&Peer> {
        self.servers.get(&server).ok_or_else(|| match self.damage.get(&server) {
            Some(damage) => Error::new(ErrorKind::DataLoss, damage),
            None => Error::unavailable("the rows' server has stopped, and no other has them yet"),
        })
    }
}
