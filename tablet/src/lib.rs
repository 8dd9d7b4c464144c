//! One range of rows: its memtables, merged reads over them and its files, and the rewriting
//! that flushes and compactions do. It knows nothing of the network or of when to do any of it.

mod lane;
mod lookup;
pub mod memtable;
mod merge;
pub mod policy;
pub mod record;
mod resolver;
mod rewrite;
mod row_locks;
mod scan;
mod split;
mod tablet;
mod view;
mod write;

pub use rewrite::FileNumbers;
pub use row_locks::RowLocks;
pub use scan::Scan;
pub use tablet::{Backlog, DurableView, Service, Shared, Tablet};
pub use write::Receipt;
