//! Wires a node together: a master, a tablet server and a gateway behind one address.
//!
//! They are separate components that reach each other through the transport, as they would
//! across machines. Only the gateway calls its own node's tablets directly.

pub mod fsck;
mod node;

pub use node::{Node, NodeSettings};
