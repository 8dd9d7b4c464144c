//! One range of rows: its memtables, merged reads over them and its files, and the rewriting
//! that flushes and compactions do. It knows nothing of the network or of when to do any of it.

mod frozen;
mod lane;
mod lookup;
pub mod memtable;
mod merge;
pub mod policy;
pub mod record;
mod resolver;
mod rewrite;
mod row_locks;
mod run_writer;
mod scan;
mod split;
mod tablet;
mod view;
mod write;

pub use frozen::Frozen;
pub use row_locks::RowLocks;
pub use run_writer::{FileNumbers, FileSink, RunWriter};
pub use scan::Scan;
pub use tablet::{Backlog, DurableView, Service, Shared, Tablet};
pub use write::Receipt;
