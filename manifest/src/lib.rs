//! The cluster's metadata: a tree of immutable pages under one root, swapped atomically.
//!
//! Every object in the store is reachable from the root, as live data or as garbage, so nothing
//! ever has to list.

mod edit;
mod garbage;
mod pages;
mod publisher;
mod state;
mod tablet;

pub use edit::{Committed, ServerEdit, TabletEdit};
pub use garbage::{Garbage, Objects};
pub use pages::PageId;
pub use publisher::{Publisher, Takeover, read};
pub use state::{Assignment, Header, LogStore, Manifest, Server, TableEntry};
pub use tablet::{Lane, RangeDrop, Run, TabletMeta};
