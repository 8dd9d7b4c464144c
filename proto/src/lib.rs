//! Wire types, services and the connections to them, and their conversion to the model.
//! It knows nothing of storage.

pub mod admin;
mod channel;
pub mod codec;
pub mod control;
pub mod data;
pub mod flight;
pub mod health;
mod master_link;
mod mutate;
mod outbox;
mod peer;
mod routes;
pub mod rows;
mod status;
mod timings;

/// Ostraca's own admin service, from `ostraca.proto`.
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/ostraca.v1.rs"));

    impl TabletStatus {
        pub fn motion_name(&self) -> String {
            self.motion().as_str_name().to_lowercase()
        }
    }
}

/// The path of every RPC that a node may serve.
pub const RPC_PATHS: &[&str] = include!(concat!(env!("OUT_DIR"), "/paths.rs"));

pub use channel::{CONNECTION_WINDOW_BYTES, Channel, SCAN_WINDOW_BYTES, connect, routed};
pub use master_link::{MasterLink, Repeat};
pub use outbox::Outbox;
pub use peer::{PeerChannel, addressee, caller, connect_to_peer};
pub use routes::Routes;
pub use status::{Reply, answered, from_status, is_from_transport, reply, rpc_status, to_status};
pub use timings::{BUCKET_BOUNDS_MICROS, Timing};
