//! Wire types and services, and their conversion to the model. It knows nothing of storage.

pub mod admin;
mod channel;
pub mod codec;
pub mod control;
pub mod data;
pub mod flight;
pub mod health;
mod master_link;
mod mutate;
mod peer;
mod routes;
pub mod rows;
mod status;

/// Ostraca's own admin service, from `ostraca.proto`.
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/ostraca.v1.rs"));

    impl TabletStatus {
        pub fn motion_name(&self) -> String {
            self.motion().as_str_name().to_lowercase()
        }

        /// With its keys escaped, and its motion by name.
        pub fn to_json(&self) -> serde_json::Value {
            let mut object = serde_json::json!(self);
            object["start_key"] = ostraca_model::text::escaped(&self.start_key).into();
            object["end_key"] = ostraca_model::text::escaped(&self.end_key).into();
            object["motion"] = self.motion_name().into();
            object
        }
    }
}

/// The path of every RPC that a node serves.
pub const RPC_PATHS: &[&str] = include!(concat!(env!("OUT_DIR"), "/paths.rs"));

pub use channel::{CONNECTION_WINDOW_BYTES, Channel, SCAN_WINDOW_BYTES, connect, routed};
pub use master_link::{MasterLink, Repeat};
pub use peer::{PeerChannel, addressee, caller, connect_to_peer};
pub use routes::Routes;
pub use status::{Reply, from_status, is_from_transport, reply, rpc_status, to_status};
