//! One stay in the cluster: a session, and the roles that the node plays under it. A node that
//! has been replaced drops all that it held, and begins another.

use std::sync::Arc;
use std::time::Duration;

use ostraca_locks::Session;
use ostraca_model::{Error, ErrorKind, Incarnation, Result};
use ostraca_proto::Repeat;
use ostraca_proto::control::{JoinRequest, MasterClient};
use ostraca_runtime::{Backoff, Patience, Task};
use ostraca_tablet_server::Serving;
use tokio::time::{sleep, timeout};

use super::Parts;

const QUIET_WAIT: Duration = Duration::from_secs(2);

impl Parts {
    /// Returns when the node has been stopped, or cannot go on. The task that it returns watches
    /// the roster, for the requests that are still being answered after the node has left.
    pub(super) async fn live(self: Arc<Self>) -> Result<Option<Task<()>>> {
        loop {
            let Some(session) = self.unless_stopped(self.open_session()).await else {
                return Ok(None);
            };
            let session = Arc::new(session?);
            let following = Task::spawn(self.clone().follow_roster(session.clone()));
            let outcome = self.stay(&session).await;
            self.company.lock().session = Default::default();
            if let Err(error) = session.close().await {
                tracing::warn!("the other nodes will have to wait for this one's lease: {error}");
            }
            match outcome {
                Err(error) if *error.kind() == ErrorKind::Fenced => {
                    tracing::warn!("{error}; joining again")
                }
                ended => {
                    return ended.map(|()| Some(following));
                }
            }
            if self.unless_stopped(self.until_in_reach(&session)).await.is_none() {
                return Ok(None);
            }
        }
    }

    async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            _ = self.is_stopping.wait() => None,
            done = work => Some(done),
        }
    }

    async fn open_session(&self) -> Result<Session> {
        let mut backoff = Backoff::default();
        loop {
            match self.locks.open(&self.address, self.roles, self.lease, &self.runtime).await {
                Err(error) if error.is_transient() => {
                    tracing::warn!("cannot open a session yet: {error}")
                }
                opened => return opened,
            }
            backoff.pause().await;
        }
    }

    /// Fails as fenced if the node should begin another stay.
    async fn stay(&self, session: &Arc<Session>) -> Result<()> {
        tokio::select! {
            biased;
            () = session.revoked() => Err(Error::fenced("the node's session has been revoked")),
            error = self.seat.stand_by(session, &self.follower, &self.master_settings, &self.runtime) => Err(error),
            () = self.until_cut_off(session) => Err(Error::fenced("no other node can be reached")),
            served = self.serve(session) => served,
        }
    }

    async fn follow_roster(self: Arc<Self>, session: Arc<Session>) {
        let follow = |roster: &Arc<ostraca_locks::Roster>| {
            self.master.point_at(roster.master());
            self.company.lock().observe(roster, self.runtime.now_micros());
            false
        };
        session.roster().wait_until(follow).await;
    }

    async fn serve(&self, session: &Arc<Session>) -> Result<()> {
        let Some(joined) = self.unless_stopped(self.join(session)).await else { return Ok(()) };
        let serving = joined?;
        self.locator.admit(session.id());
        self.company.lock().session = Arc::downgrade(session);
        self.is_ready.set(()).ok();
        let Some((incarnation, serving)) = serving else {
            self.is_stopping.wait().await;
            self.seat.prepare_to_step_down().await;
            return Ok(());
        };
        tokio::select! {
            biased;
            error = serving.fenced() => return Err(error),
            left = self.leave_when_stopped(session, incarnation, &serving) => left?,
        }
        self.seat.prepare_to_step_down().await;
        Ok(())
    }

    async fn join(&self, session: &Session) -> Result<Option<(Incarnation, Serving)>> {
        let log_store = self.master_settings.log_store.as_ref().map(|(_, mark)| mark.id);
        let request = &JoinRequest { peer: session.member().peer.clone(), log_store };
        let join = |mut master: MasterClient| async move { master.join(request.clone()).await };
        let mut joining =
            std::pin::pin!(self.master.call(Repeat::Harmless, Patience::FOREVER, join));
        let joined = match timeout(QUIET_WAIT, &mut joining).await {
            Ok(joined) => joined,
            Err(_) => {
                match session.roster().get().master() {
                    Some(master) => tracing::info!(
                        "waiting for the master at {}, or for its lease to end",
                        master.address
                    ),
                    None => tracing::info!("waiting for a node with the master role"),
                }
                joining.await
            }
        };
        let Some(incarnation) = joined? else { return Ok(None) };
        let serving = self.tablets.serve(session.id(), incarnation, session.lease().clone());
        let request =
            |mut master: MasterClient| async move { master.request_tablets(incarnation).await };
        self.master.call(Repeat::Harmless, Patience::FOREVER, request).await?;
        serving.loaded().await;
        Ok(Some((incarnation, serving)))
    }

    async fn leave_when_stopped(
        &self,
        session: &Session,
        incarnation: Incarnation,
        serving: &Serving,
    ) -> Result<()> {
        self.is_stopping.wait().await;
        let leave = async {
            let hand_over =
                |mut master: MasterClient| async move { master.hand_over(incarnation).await };
            match self.master.call(Repeat::Harmless, Patience::FOREVER, hand_over).await {
                Err(error) if *error.kind() == ErrorKind::Fenced => return Err(error),
                Err(error) => tracing::warn!("the tablets were not all handed over: {error}"),
                Ok(()) => {}
            }
            serving.drain().await
        };
        tokio::select! {
            biased;
            left = leave => left,
            error = no_master_to_come(session) => Err(error),
        }
    }
}

/// Without a master nothing can be flushed, and a node that is asked to stop should not hang.
async fn no_master_to_come(session: &Session) -> Error {
    let has_candidate =
        |roster: &Arc<ostraca_locks::Roster>| roster.active().any(|member| member.roles.master);
    loop {
        session.roster().wait_until(|roster| !has_candidate(roster)).await;
        sleep(session.member().lease).await;
        if !has_candidate(&session.roster().get()) {
            return Error::unavailable("no master is running");
        }
    }
}
