//! Files in and out of tables, and tables from one endpoint to another. It runs in the client.

mod copy;
mod export;
mod flight;
mod format;
mod import;

pub use copy::{Copy, Side};
pub use export::{Export, Source};
pub use flight::Flight;
pub use format::{Format, write_cell_json};
pub use import::Import;
