//! Where the tablets are, from the manifest in the store. It needs no master, so requests find
//! their way while there is none.

use std::sync::Arc;

use ostraca_client::routing::Locator;
use ostraca_manifest::{Follower, Manifest, TableEntry};
use ostraca_model::{Error, Result, SessionId};
use ostraca_proto::control::{AllCallCounts, ServedName, node_server};
use ostraca_proto::{Reply, Routes, addressee, caller, reply};
use ostraca_runtime::{Latest, uninterrupted};
use tonic::Request;

use crate::Gateway;

pub struct ManifestLocator {
    follower: Arc<Follower>,
    /// The node's latest session that a master has admitted. Until there is one, the store might
    /// be a copy, whose manifest names the servers of the original.
    admitted: Latest<Option<SessionId>>,
}

impl ManifestLocator {
    pub fn new(follower: Arc<Follower>) -> Arc<Self> {
        Arc::new(Self { follower, admitted: Latest::default() })
    }

    pub fn admit(&self, session: SessionId) {
        self.admitted.set(Some(session));
    }

    pub async fn admitted(&self) -> SessionId {
        self.admitted.wait_for(|session| *session).await
    }

    /// The table or snapshot that is served by this name, and the manifest that has it.
    pub async fn entry(&self, name: &str) -> Result<(Arc<Manifest>, Arc<TableEntry>)> {
        let manifest = self.manifest().await?;
        let entry = manifest.served(name)?.clone();
        Ok((manifest, entry))
    }

    pub async fn manifest(&self) -> Result<Arc<Manifest>> {
        self.admitted().await;
        let follower = self.follower.clone();
        // Cut short, a large first read would start afresh for the next caller.
        uninterrupted(async move { follower.current().await }).await
    }

    /// A call that names no session is for whoever is at this address.
    fn check_addressee<T>(&self, request: &Request<T>) -> Result<()> {
        match addressee(request) {
            Ok(meant) if Some(meant) != self.admitted.get() => {
                Err(Error::unavailable("that node has left"))
            }
            _ => Ok(()),
        }
    }
}

#[tonic::async_trait]
impl Locator for ManifestLocator {
    async fn locate(&self, name: &str) -> Result<Routes> {
        let session = self.admitted().await;
        let (manifest, entry) = self.entry(name).await?;

        let stretches = entry.tablets.chunk_by(|a, b| a.owner == b.owner);
        let servers = &manifest.header.servers;
        Ok(Routes {
            table: entry.table.clone(),
            stretches: stretches
                .map(|tablets| (tablets[0].range.start.clone(), tablets[0].owner))
                .collect(),
            servers: manifest
                .live_servers()
                .map(|(id, server)| (id, server.peer.clone()))
                .collect(),
            damage: servers
                .iter()
                .filter_map(|(id, server)| Some((*id, server.damage.clone()?)))
                .collect(),
            local: manifest
                .live_servers()
                .find(|(_, server)| server.peer.session == session)
                .map(|(id, _)| id),
        })
    }
}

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
