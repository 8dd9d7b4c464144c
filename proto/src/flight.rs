//! `arrow.flight.protocol`: the messages and fields that Ostraca uses. The `arrow-flight` crate
//! would tie the whole build to one patch release of tonic.

use bytes::Bytes;
use prost::Message;

include!(concat!(env!("OUT_DIR"), "/arrow.flight.protocol.FlightService.rs"));

pub type Empty = ();

#[derive(Clone, Message)]
pub struct FlightDescriptor {
    #[prost(int32, tag = "1")]
    pub kind: i32,
    #[prost(bytes = "bytes", tag = "2")]
    pub command: Bytes,
    #[prost(string, repeated, tag = "3")]
    pub path: Vec<String>,
}

impl FlightDescriptor {
    pub fn for_command(command: Bytes) -> Self {
        Self { kind: 2, command, path: Vec::new() }
    }
}

#[derive(Clone, Message)]
pub struct FlightInfo {
    #[prost(bytes = "bytes", tag = "1")]
    pub schema: Bytes,
    #[prost(message, optional, tag = "2")]
    pub descriptor: Option<FlightDescriptor>,
    #[prost(message, repeated, tag = "3")]
    pub endpoints: Vec<FlightEndpoint>,
    /// Unknown is -1.
    #[prost(int64, tag = "4")]
    pub total_records: i64,
    #[prost(int64, tag = "5")]
    pub total_bytes: i64,
    #[prost(bool, tag = "6")]
    pub ordered: bool,
    #[prost(bytes = "bytes", tag = "7")]
    pub app_metadata: Bytes,
}

#[derive(Clone, Message)]
pub struct FlightEndpoint {
    #[prost(message, optional, tag = "1")]
    pub ticket: Option<Ticket>,
}

#[derive(Clone, Message)]
pub struct FlightData {
    #[prost(message, optional, tag = "1")]
    pub descriptor: Option<FlightDescriptor>,
    #[prost(bytes = "bytes", tag = "2")]
    pub header: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    pub app_metadata: Bytes,
    #[prost(bytes = "bytes", tag = "1000")]
    pub body: Bytes,
}

#[derive(Clone, Message)]
pub struct Action {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes = "bytes", tag = "2")]
    pub body: Bytes,
}

#[derive(Clone, Message)]
pub struct ActionType {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub description: String,
}

/// The shape that several of the protocol's messages share.
#[derive(Clone, Message)]
pub struct Payload {
    #[prost(bytes = "bytes", tag = "1")]
    pub bytes: Bytes,
}

pub type Ticket = Payload;
pub type SchemaResult = Payload;
pub type PutResult = Payload;
pub type ActionResult = Payload;
