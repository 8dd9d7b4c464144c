//! Wire types and services, and their conversion to the model. It knows nothing of storage.

pub mod admin;
mod channel;
pub mod codec;
pub mod control;
pub mod data;
pub mod flight;
mod master_link;
mod mutate;
mod peer;
mod routes;
pub mod rows;
mod status;

/// Ostraca's own admin service, from `ostraca.proto`.
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/ostraca.v1.rs"));
}

pub use channel::{CONNECTION_WINDOW_BYTES, Channel, SCAN_WINDOW_BYTES, connect, routed};
pub use master_link::{MasterLink, Repeat};
pub use peer::{PeerChannel, addressee, connect_to_peer};
pub use routes::Routes;
pub use status::{Reply, from_status, is_from_transport, reply, rpc_status, to_status};
