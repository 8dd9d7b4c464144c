//! One range of rows: its memtables, merged reads over them and its files, and the rewriting
//! that flushes and compactions do. It knows nothing of the network, and starts no work:
//! [`policy`] only advises.

// Public for the benchmarks, the fuzzers and the tests of formats.
pub mod memtable;
pub mod record;

mod frozen;
mod lane;
mod lookup;
mod merge;
mod page;
pub mod policy;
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
