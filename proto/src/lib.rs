//! Wire types and services, and their conversion to the model. It knows nothing of storage.

pub mod admin;
mod channel;
pub mod codec;
pub mod control;
pub mod data;
mod status;

/// Ostraca's own admin service, from `ostraca.proto`.
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/ostraca.v1.rs"));
}

pub use channel::{CONNECTION_WINDOW_BYTES, FRAME_BYTES, connect};
pub use status::{Reply, from_status, reply, rpc_status, to_status};
