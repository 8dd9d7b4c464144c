//! `grpc.health.v1.Health`. Every service of a node is as healthy as the node.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use ostraca_model::Result;
use ostraca_proto::health::{HealthCheckRequest, HealthCheckResponse, health_server};
use ostraca_proto::{Reply, reply};
use tonic::{Request, Status};

use crate::console::Figure;

const WATCH_INTERVAL: Duration = Duration::from_millis(500);

/// What the rest of a node tells its front door of itself.
pub trait Vitals: Send + Sync {
    /// Fails, with the reason, if calls should go to another node.
    fn health(&self) -> Result<()>;

    fn figures(&self) -> Vec<Figure>;

    /// The address of each node that has lately left the cluster, and when.
    fn departed(&self) -> Vec<(String, i64)>;
}

#[derive(Clone)]
pub struct Health {
    pub vitals: Arc<dyn Vitals>,
    /// Any other node has only Ostraca's own services, and this one.
    pub is_gateway: bool,
}

impl Health {
    fn status(&self, service: &str) -> HealthCheckResponse {
        let is_mounted =
            self.is_gateway || ["ostraca.", "grpc."].iter().any(|own| service.starts_with(own));
        let is_known = |path: &&str| is_mounted && path[1..].split('/').next() == Some(service);
        match self.vitals.health() {
            _ if !service.is_empty() && !ostraca_proto::RPC_PATHS.iter().any(is_known) => {
                HealthCheckResponse::UNKNOWN_SERVICE
            }
            Ok(()) => HealthCheckResponse::SERVING,
            Err(_) => HealthCheckResponse::NOT_SERVING,
        }
    }
}

#[tonic::async_trait]
impl health_server::Health for Health {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(&self, request: Request<HealthCheckRequest>) -> Reply<HealthCheckResponse> {
        match self.status(&request.get_ref().service) {
            HealthCheckResponse::UNKNOWN_SERVICE => {
                Err(Status::not_found("there is no such service"))
            }
            status => reply(Ok(status)),
        }
    }

    async fn watch(&self, request: Request<HealthCheckRequest>) -> Reply<Self::WatchStream> {
        let next = async |(this, service, last): (Self, String, Option<HealthCheckResponse>)| loop {
            let status = this.status(&service);
            if Some(status) != last {
                return Some((Ok(status), (this, service, Some(status))));
            }
            tokio::time::sleep(WATCH_INTERVAL).await;
        };
        reply(Ok(stream::unfold((self.clone(), request.into_inner().service, None), next).boxed()))
    }
}
