//! `grpc.health.v1`.

use prost::Message;

include!(concat!(env!("OUT_DIR"), "/grpc.health.v1.Health.rs"));

#[derive(Clone, Message)]
pub struct HealthCheckRequest {
    #[prost(string, tag = "1")]
    pub service: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct HealthCheckResponse {
    #[prost(int32, tag = "1")]
    status: i32,
}

impl HealthCheckResponse {
    pub const SERVING: Self = Self { status: 1 };
    pub const NOT_SERVING: Self = Self { status: 2 };
    pub const UNKNOWN_SERVICE: Self = Self { status: 3 };
}
