//! The cluster's metadata: a tree of immutable pages under one root, swapped atomically.
//!
//! Every object in the store is reachable from the root, as live data or as garbage, so nothing
//! ever has to list.

mod edit;
mod follower;
mod garbage;
mod load;
mod pages;
mod publisher;
mod setup;
mod state;
mod tablet;
mod tree;

pub use edit::{Committed, ServerEdit, TabletEdit};
pub use follower::Follower;
pub use garbage::{Garbage, Objects};
pub use load::{Delivery, Load, Summary, Totals};
pub use pages::PageId;
pub use publisher::{Publisher, Takeover};
pub use setup::{check_marked, open, switch_lock_service};
pub use state::{Assignment, Header, LogStore, Manifest, Server, TableEntry};
pub use tablet::{Lane, RangeDrop, Run, Share, TabletMeta, Tenure};
