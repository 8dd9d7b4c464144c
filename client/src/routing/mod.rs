//! Sends each request to the servers that own its rows, and holds it while they change hands.
//! Gateways use this too.
//!
//! A write is sent again only if it provably was not applied, or if a repeat changes nothing.

mod read;
mod remote;
mod write;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use ostraca_model::{Error, ErrorKind, Incarnation, Peer, Result, SessionId};
use ostraca_proto::rows::{Call, LocalServer, Outcome, Owner, Work};
use ostraca_proto::{Outbox, Routes};
use ostraca_runtime::{Patience, Runtime, SharedFetch, uninterrupted};
use parking_lot::{Mutex, RwLock};
use tokio::time::{sleep, timeout};

pub use read::Reader;
use remote::Remote;

/// A call that takes this long has its server looked up again, in case that has frozen.
const SILENCE: Duration = Duration::from_millis(400);

/// Nothing says when a table is deleted, so the cache is emptied when it has grown to this.
const CACHED_TABLES: usize = 4096;

#[tonic::async_trait]
pub trait Locator: Send + Sync {
    /// Routes that were current during this call.
    async fn locate(&self, table: &str) -> Result<Routes>;
}

pub struct Router {
    runtime: Runtime,
    locator: Arc<dyn Locator>,
    local: Option<Arc<dyn LocalServer>>,
    /// For the pages that reads fetch before they are asked for.
    outbox: Outbox,
    tables: RwLock<HashMap<String, Arc<Cached>>>,
    remotes: Mutex<BTreeMap<SessionId, Arc<Remote>>>,
}

struct Cached {
    name: String,
    routes: RwLock<Arc<Routes>>,
    fetch: SharedFetch<Result<Arc<Routes>>>,
}

/// One request's way to its table.
#[derive(Clone)]
pub struct Routed {
    router: Arc<Router>,
    cached: Arc<Cached>,
    routes: Arc<Routes>,
    patience: Patience,
    has_retried: bool,
    /// Whether `routes` were fetched during this request, and so can ground a refusal.
    is_fresh: bool,
}

enum Server {
    Local(Arc<dyn Owner>),
    Remote(Arc<Remote>),
}

impl Router {
    /// Calls for `local`'s tablets do not go through the network.
    pub fn new(
        runtime: Runtime,
        locator: Arc<dyn Locator>,
        local: Option<Arc<dyn LocalServer>>,
        outbox: Outbox,
    ) -> Arc<Self> {
        Arc::new(Self {
            outbox,
            runtime,
            locator,
            local,
            tables: RwLock::default(),
            remotes: Mutex::default(),
        })
    }

    /// Starts a request that is held for up to `hold` while its rows have no server.
    pub async fn route(self: &Arc<Self>, table: &str, hold: Duration) -> Result<Routed> {
        let patience = Patience::new(hold);
        let known = self.tables.read().get(table).cloned();
        let cached = match known {
            Some(cached) => cached,
            None => {
                let routes = RwLock::new(Arc::new(self.locator.locate(table).await?));
                let cached = Arc::new(Cached {
                    name: table.to_owned(),
                    routes,
                    fetch: SharedFetch::default(),
                });
                let mut tables = self.tables.write();
                if tables.len() >= CACHED_TABLES {
                    tables.clear();
                }
                tables.entry(table.to_owned()).or_insert(cached).clone()
            }
        };
        let routes = cached.routes.read().clone();
        Ok(Routed {
            router: self.clone(),
            cached,
            routes,
            patience,
            has_retried: false,
            is_fresh: false,
        })
    }

    async fn refresh(self: Arc<Self>, cached: Arc<Cached>) -> Result<Arc<Routes>> {
        let fetch = async {
            let routes =
                Arc::new(self.locator.locate(&cached.name).await.inspect_err(|error| {
                    if *error.kind() == ErrorKind::NotFound {
                        self.tables.write().remove(&cached.name);
                    }
                })?);
            let is_live =
                |session: &SessionId| routes.servers.values().any(|peer| peer.session == *session);
            self.remotes.lock().retain(|session, _| is_live(session));
            *cached.routes.write() = routes.clone();
            Ok(routes)
        };
        cached.fetch.run(fetch).await
    }

    fn server(&self, peer: &Peer) -> Server {
        if let Some(owner) = self.local.as_ref().and_then(|local| local.owner(peer.session)) {
            return Server::Local(owner);
        }
        let connect = || Arc::new(Remote::new(&self.runtime, peer));
        Server::Remote(self.remotes.lock().entry(peer.session).or_insert_with(connect).clone())
    }
}

impl Routed {
    async fn fresh_routes(&self) -> Result<Arc<Routes>> {
        // Others wait for this fetch, so it must not stop when this request does.
        uninterrupted(self.router.clone().refresh(self.cached.clone())).await
    }

    /// Gets ready for another try after `error`, or gives up with an error.
    async fn recover_from(&mut self, error: Error) -> Result<()> {
        let is_first = !std::mem::replace(&mut self.has_retried, true);
        if !error.is_transient() || !(is_first || self.patience.pause().await) {
            return Err(error);
        }
        // The store may be what is failing, and the caller should hear why before its deadline.
        let longest = if is_first { Patience::FOREVER } else { self.patience.left() };
        let Ok(routes) = timeout(longest, self.fresh_routes()).await else { return Err(error) };
        match routes {
            Ok(routes) => (self.routes, self.is_fresh) = (routes, true),
            Err(error) if error.is_transient() => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn call(&self, work: Work) -> Call {
        Call { id: 0, table: self.routes.table.id.0, work: Some(work) }
    }

    fn server(&self, id: Incarnation) -> Result<Server> {
        match self.routes.peer(id) {
            Ok(peer) => Ok(self.router.server(peer)),
            // Damage may have been repaired since these routes were fetched.
            Err(error) if !self.is_fresh => Err(Error::unavailable(error.to_string())),
            Err(error) => Err(error),
        }
    }

    async fn send(&self, to: Incarnation, work: Work) -> Result<Outcome> {
        let remote = match self.server(to)? {
            Server::Local(owner) if matches!(work, Work::Read(_)) => {
                return owner.call(self.call(work)).await;
            }
            // A client whose deadline passes may resend what must not be repeated.
            Server::Local(owner) => {
                let answer = timeout(self.patience.left(), owner.call(self.call(work))).await;
                return answer.unwrap_or_else(|_| {
                    Err(Error::unknown("the write has not been stored in time"))
                });
            }
            Server::Remote(remote) => remote,
        };
        let pipe = match remote.open_pipe_for(&work) {
            Some(pipe) => pipe,
            None => Box::pin(self.unless_lost(to, remote.pipe_for(&work)))
                .await
                .map_err(|error| Error::unavailable(error.to_string()))?,
        };
        // Boxed, so that the future of a local call, which is copied several times, stays small.
        Box::pin(self.unless_lost(to, pipe.call(self.call(work)))).await
    }

    /// A server that has frozen, or been cut off, neither answers nor closes its connections.
    async fn unless_lost<T>(
        &self,
        server: Incarnation,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let lost = async {
            let Ok(peer) = self.routes.peer(server) else { return std::future::pending().await };
            let is_gone = |routes: Arc<Routes>| !routes.servers.contains_key(&server);
            let replaced = async {
                while !Box::pin(self.fresh_routes()).await.is_ok_and(is_gone) {
                    sleep(SILENCE).await;
                }
            };
            let left = self.patience.left();
            sleep(SILENCE.min(left)).await;
            if left > SILENCE {
                Box::pin(timeout(self.patience.left(), replaced)).await.ok();
                // The connection itself may be what has gone silent.
                self.router.remotes.lock().remove(&peer.session);
            }
            Error::unknown(format!("the server at {} did not answer", peer.address))
        };
        tokio::select! {
            biased;
            answer = call => answer,
            error = lost => Err(error),
        }
    }
}

fn wrong_answer() -> Error {
    Error::new(ErrorKind::Internal, "a server's answer does not fit the call")
}
