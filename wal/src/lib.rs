//! The commit log of one server incarnation: group commit, sealing and replay.
//!
//! Invariant: a record is reported durable only after its batch, and every earlier one, is
//! stored. So a successor that takes the first empty slot has every acknowledged record below
//! its seal, and the old writer can never acknowledge another.

mod batch;
mod layout;
mod log;
mod recovery;
mod sectors;

pub use batch::{Batch, is_seal};
pub use log::{Log, Position};
pub use recovery::{discard, find_end, leftovers, replay, seal};

/// The most slots being written at once. Recovery relies on it to tell a lost slot from the end.
const MOST_IN_FLIGHT: usize = 2;
