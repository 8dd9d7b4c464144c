//! Chubby's role: who is in the cluster, and who is its master. It knows nothing of tablets.
//!
//! A node holds a [`Session`], and renews it. One that cannot is in *jeopardy*: its lease lapses
//! and it stops answering, but it resumes if it renews before it is revoked.
//!
//! Invariant: a session leaves the [`Roster`] only after its holder's lease has lapsed, and never
//! comes back. So whoever takes over from a session that has left need not wait.

mod etcd;
mod in_store;
mod session;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use async_trait::async_trait;
use ostraca_model::{Member, Peer, Result, Roles, SessionId};
use ostraca_runtime::Runtime;
use ostraca_store::Store;

pub use etcd::Etcd;
pub use in_store::check;
pub use session::Session;

/// The sessions that have been neither revoked nor closed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Roster {
    pub members: BTreeMap<SessionId, Member>,
    /// Those that are known to have let their lease lapse.
    pub lapsed: BTreeSet<SessionId>,
    pub master: Option<SessionId>,
}

impl Roster {
    pub fn master(&self) -> Option<&Peer> {
        Some(&self.members.get(&self.master?)?.peer)
    }

    /// The members that seem to be alive.
    pub fn active(&self) -> impl Iterator<Item = &Member> {
        self.members.values().filter(|member| !self.lapsed.contains(&member.peer.session))
    }
}

#[derive(Clone)]
pub enum LockService {
    InStore(Store),
    /// One etcd can serve many clusters, each under a `namespace` of its own.
    Etcd {
        etcd: Etcd,
        namespace: u64,
    },
}

impl LockService {
    /// Joins the roster, and returns with the lease held. A node whose `roles` allow it stands
    /// for master from then on.
    pub async fn open(
        &self,
        address: &str,
        roles: Roles,
        lease: Duration,
        runtime: &Runtime,
    ) -> Result<Session> {
        let peer = Peer { session: SessionId(runtime.random()), address: address.to_owned() };
        let member = Member { peer, roles, lease };
        let backend: Box<dyn Backend> = match self {
            Self::InStore(store) => Box::new(in_store::join(store, &member, runtime).await?),
            Self::Etcd { etcd, namespace } => Box::new(etcd.join(*namespace, &member).await?),
        };
        Session::start(backend, member, runtime).await
    }
}

/// One session's dealings with a lock service. Each call may be cancelled, or repeated.
#[async_trait]
trait Backend: Send + Sync {
    /// Returns false if the session has been revoked. After true, it cannot be revoked until a
    /// whole lease after this call began.
    async fn renew(&self) -> Result<bool>;

    /// The roster at some moment during this call.
    async fn observe(&self) -> Result<Roster>;

    /// Resolves when the roster may have changed since it was last observed.
    async fn changed(&self);

    /// Removes a session that was last observed to have lapsed, unless it has renewed since.
    async fn revoke(&self, session: SessionId) -> Result<()>;

    /// Makes this session the master, unless there is one.
    async fn stand(&self) -> Result<()>;

    /// Removes this session, whose holder has given up its lease.
    async fn leave(&self) -> Result<()>;
}
