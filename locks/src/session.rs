//! What a session does whichever service holds it: renew, watch, revoke and stand for master.

use std::sync::Arc;

use futures::future::try_join_all;
use ostraca_model::{Error, Member, Result, SessionId};
use ostraca_runtime::{Latest, Lease, Runtime, SharedFetch};
use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::{Backend, Roster};

const RENEWALS_PER_LEASE: u32 = 4;
const RETRIES_PER_LEASE: u32 = 20;
/// The holder counts on this much of a lease, in case its clock is slower than an observer's.
const TRUSTED_SHARE: f64 = 0.9;

/// Dropping it stops the renewals, as a crash would.
pub struct Session {
    shared: Arc<Shared>,
    _tasks: JoinSet<()>,
}

struct Shared {
    backend: Box<dyn Backend>,
    member: Member,
    lease: Arc<Lease>,
    roster: Latest<Arc<Roster>>,
    observing: SharedFetch<Result<Arc<Roster>>>,
    /// It revokes nobody before this. After an outage every lease has lapsed, and the others
    /// need time to renew too.
    grace_until: Mutex<Instant>,
    revoked: SetOnce<()>,
}

impl Session {
    pub(crate) async fn start(
        backend: Box<dyn Backend>,
        member: Member,
        runtime: &Runtime,
    ) -> Result<Self> {
        let shared = Arc::new(Shared {
            backend,
            member,
            lease: Arc::new(Lease::new(runtime.clone())),
            roster: Latest::default(),
            observing: SharedFetch::default(),
            grace_until: Mutex::new(Instant::now()),
            revoked: SetOnce::new(),
        });
        if !shared.renew().await? {
            return Err(Error::unavailable("the session was revoked as it began"));
        }
        let mut tasks = JoinSet::new();
        tasks.spawn(shared.clone().keep_alive());
        shared.observe().await?;
        tasks.spawn(shared.clone().watch());
        Ok(Self { shared, _tasks: tasks })
    }

    pub fn member(&self) -> &Member {
        &self.shared.member
    }

    pub fn id(&self) -> SessionId {
        self.shared.member.peer.session
    }

    pub fn lease(&self) -> &Arc<Lease> {
        &self.shared.lease
    }

    /// The roster as last seen. Waiting on it gives notice of changes.
    pub fn roster(&self) -> &Latest<Arc<Roster>> {
        &self.shared.roster
    }

    /// A roster that is no older than this call.
    pub async fn refresh(&self) -> Result<Arc<Roster>> {
        self.shared.observe().await
    }

    pub async fn elected(&self) {
        self.roster().wait_until(|roster| roster.master == Some(self.id())).await;
    }

    /// Resolves when the holder learns that the session is no longer on the roster.
    pub async fn revoked(&self) {
        self.shared.revoked.wait().await;
    }

    /// Leaves at once, so that nobody waits for the lease. The roster goes on being watched.
    pub async fn close(&self) -> Result<()> {
        self.shared.end();
        self.shared.within_lease(self.shared.backend.leave()).await
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.shared.end();
    }
}

impl Shared {
    fn end(&self) {
        self.lease.give_up();
        self.revoked.set(()).ok();
    }

    /// A request that hangs must leave time for another.
    async fn within_lease<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        let answer = timeout(self.member.lease / 2, request).await;
        answer
            .unwrap_or_else(|_| Err(Error::unavailable("the lock service did not answer in time")))
    }

    async fn renew(&self) -> Result<bool> {
        let sent = self.lease.now();
        let renewed = self.within_lease(self.backend.renew()).await;
        self.lease.set_trouble(renewed.as_ref().err().map(Error::to_string));
        let renewed = renewed?;
        if renewed {
            self.lease.extend(sent, self.member.lease.mul_f64(TRUSTED_SHARE));
        }
        Ok(renewed)
    }

    async fn keep_alive(self: Arc<Self>) {
        let lease = self.member.lease;
        let (mut due, mut in_jeopardy) = (Instant::now() + lease / RENEWALS_PER_LEASE, false);
        loop {
            sleep_until(due).await;
            if self.revoked.initialized() {
                return;
            }
            let sent = Instant::now();
            if !self.lease.is_held() {
                *self.grace_until.lock() = sent + lease;
                if !std::mem::replace(&mut in_jeopardy, true) {
                    let why = self.lease.trouble().unwrap_or("this process was held up".to_owned());
                    tracing::warn!(
                        "the lease has lapsed, and nothing is answered until it is renewed: {why}"
                    );
                }
            }
            due = match self.renew().await {
                Ok(false) => return self.end(),
                Ok(true) => {
                    if std::mem::take(&mut in_jeopardy) {
                        tracing::info!("the lease is renewed");
                    }
                    sent + lease / RENEWALS_PER_LEASE
                }
                Err(error) => {
                    tracing::debug!("cannot renew the lease: {error}");
                    *self.grace_until.lock() = Instant::now() + lease / 2;
                    sent + lease / RETRIES_PER_LEASE
                }
            };
        }
    }

    async fn observe(&self) -> Result<Arc<Roster>> {
        let observe = async {
            let roster = Arc::new(self.within_lease(self.backend.observe()).await?);
            if !roster.members.contains_key(&self.member.peer.session) {
                self.end();
            }
            if roster != self.roster.get() {
                self.roster.set(roster.clone());
            }
            Ok(roster)
        };
        self.observing.run(observe).await
    }

    async fn watch(self: Arc<Self>) {
        loop {
            match self.govern().await {
                Ok(true) => self.backend.changed().await,
                Ok(false) => sleep(self.member.lease / RETRIES_PER_LEASE).await,
                Err(error) => {
                    tracing::debug!("cannot read the roster: {error}");
                    sleep(self.member.lease / RETRIES_PER_LEASE).await;
                }
            }
        }
    }

    /// The master revokes whoever has lapsed, and a standby does so when that includes the master.
    /// Returns whether nothing is left to do.
    async fn govern(&self) -> Result<bool> {
        let (roster, own) = (self.observe().await?, self.member.peer.session);
        let has_other_master =
            roster.master.is_some_and(|id| id != own && !roster.lapsed.contains(&id));
        let is_settled = roster.master.is_some() && roster.lapsed.is_empty();
        if !self.member.roles.master || self.revoked.initialized() || has_other_master || is_settled
        {
            return Ok(true);
        }
        if !self.lease.is_held() {
            return Ok(false);
        }
        if *self.grace_until.lock() <= Instant::now() {
            let others = roster.lapsed.iter().filter(|&&id| id != own);
            self.within_lease(try_join_all(others.map(|&id| self.backend.revoke(id)))).await?;
        }
        self.within_lease(self.backend.stand()).await?;
        self.observe().await.map(|_| false)
    }
}
