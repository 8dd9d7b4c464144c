//! Races by which other systems have lost data, each staged on purpose. `docs/guarantees.md`
//! says which promise each one guards.

mod collecting;
mod fencing;
mod ordering;
mod reshaping;
