//! Where the tablets are, from the manifest in the store. It needs no master, so requests find
//! their way while there is none.

use std::sync::Arc;

use ostraca_client::routing::Locator;
use ostraca_manifest::{Follower, Manifest, TableEntry};
use ostraca_model::{Error, Result, SessionId};
use ostraca_proto::{Routes, addressee};
use ostraca_runtime::{Latest, uninterrupted};
use tonic::Request;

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
    pub(crate) async fn entry(&self, name: &str) -> Result<(Arc<Manifest>, Arc<TableEntry>)> {
        let manifest = self.manifest().await?;
        let entry = manifest.served(name)?.clone();
        Ok((manifest, entry))
    }

    pub(crate) async fn manifest(&self) -> Result<Arc<Manifest>> {
        self.admitted().await;
        let follower = self.follower.clone();
        // Cut short, a large first read would start afresh for the next caller.
        uninterrupted(async move { follower.current().await }).await
    }

    /// A call that names no session is for whoever is at this address.
    pub(crate) fn check_addressee<T>(&self, request: &Request<T>) -> Result<()> {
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
