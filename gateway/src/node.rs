//! `ostraca.control.Node`: what any node tells clients and other nodes.

use ostraca_client::routing::Locator;
use ostraca_model::Error;
use ostraca_proto::control::{AllCallCounts, ServedName, node_server};
use ostraca_proto::{Reply, Routes, caller, reply};
use tonic::Request;

use crate::Gateway;

#[tonic::async_trait]
impl node_server::Node for Gateway {
    async fn locate(&self, request: Request<ServedName>) -> Reply<Routes> {
        let locate = async {
            let (caller, name) = (caller(&request)?, request.get_ref());
            caller.known_families(name)?;
            if caller.is_limited_by_family(name) {
                // The Rust client then turns to the Bigtable API.
                return Err(Error::unimplemented(
                    "a token that names families is served only by gateways",
                ));
            }
            self.locator.check_addressee(&request)?;
            self.locator.locate(name).await
        };
        reply(locate.await)
    }

    async fn ping(&self, request: Request<()>) -> Reply<()> {
        reply(caller(&request).and_then(|caller| caller.require_node()))
    }

    async fn get_calls(&self, request: Request<()>) -> Reply<AllCallCounts> {
        reply(
            caller(&request).and_then(|caller| caller.require_node()).map(|()| self.calls.counts()),
        )
    }
}
