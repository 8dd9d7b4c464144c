//! The calls that tablet servers and gateways make to the master.

use std::sync::Arc;
use std::time::Duration;

use ostraca_locks::Session;
use ostraca_manifest::Follower;
use ostraca_model::{Error, Result};
use ostraca_proto::control::{
    CatalogChange, ClusterStatus, Collected, CommandByName, CommitAnswer, CommitRequest,
    DrainRequest, GetStatusRequest, Heat, Incarnation, JoinRequest, LayoutByName, LoadByName,
    Loads, Opaque, Prefix, Records, Registration, TableQuery, Tables, master_server,
};
use ostraca_proto::{Reply, addressee, reply};
use ostraca_runtime::{Backoff, Runtime};
use parking_lot::RwLock;
use tokio::time::timeout;
use tonic::Request;

use crate::{Master, MasterSettings, queries};

const STEP_DOWN_TIME: Duration = Duration::from_secs(5);

/// Holds a master while this node is elected, and refuses its calls otherwise.
#[derive(Default)]
pub struct MasterSeat(RwLock<Option<Master>>);

/// Empties the seat when dropped.
struct Term<'a>(&'a MasterSeat);

impl Drop for Term<'_> {
    fn drop(&mut self) {
        if let Some(master) = self.0.0.write().take() {
            master.deposed.set(()).ok();
        }
    }
}

fn not_master() -> Error {
    Error::unavailable("that node is not the master")
}

impl MasterSeat {
    /// Is the master from when `session` is elected until this is dropped. Resolves only with
    /// a fault that waiting cannot cure.
    pub async fn stand_by(
        &self,
        session: &Arc<Session>,
        follower: &Follower,
        settings: &MasterSettings,
        runtime: &Runtime,
    ) -> Error {
        session.elected().await;
        let mut backoff = Backoff::default();
        loop {
            match Master::take_over(session.clone(), follower, settings.clone(), runtime.clone())
                .await
            {
                Ok(master) => {
                    tracing::info!("this node is the master");
                    let _term = Term(self);
                    *self.0.write() = Some(master.clone());
                    master.govern().await;
                }
                Err(error) if error.is_transient() => {
                    tracing::warn!("cannot take over as master yet: {error}")
                }
                Err(error) => return error,
            }
            backoff.pause().await;
        }
    }

    /// Sees through the calls that could not be sent again to the next master, and takes no more.
    pub async fn prepare_to_step_down(&self) {
        let Some(master) = self.0.read().clone() else { return };
        std::mem::forget(timeout(STEP_DOWN_TIME, master.unrepeatable_calls.write()).await);
        // The next start may keep its logs elsewhere, and could then never delete these.
        if master.manifest.current().hosts().next().is_none()
            && let Ok(Err(error)) = timeout(STEP_DOWN_TIME, master.sweep(Duration::ZERO)).await
        {
            tracing::warn!("some garbage is left for the next start: {error}");
        }
    }

    /// The name, meaning and value of each figure of the whole cluster, while this is the master.
    pub fn figures(&self) -> Vec<(&'static str, &'static str, u64)> {
        self.0.read().as_ref().map(Master::figures).unwrap_or_default()
    }

    async fn answer<T, U>(
        &self,
        request: Request<T>,
        handle: impl AsyncFnOnce(&Master, T) -> Result<U>,
    ) -> Reply<U> {
        let is_in_office = |master: &Master| {
            addressee(&request) == Ok(master.session.id()) && master.session.lease().is_held()
        };
        let master = self.0.read().clone().filter(is_in_office);
        let Some(master) = master else { return reply(Err(not_master())) };
        tokio::select! {
            biased;
            answer = handle(&master, request.into_inner()) => reply(answer),
            _ = master.deposed.wait() => reply(Err(Error::unknown("the master stepped down during the call"))),
        }
    }
}

#[tonic::async_trait]
impl master_server::Master for MasterSeat {
    async fn join(&self, request: Request<JoinRequest>) -> Reply<Registration> {
        self.answer(request, Master::register).await
    }

    async fn request_tablets(&self, request: Request<Incarnation>) -> Reply<()> {
        self.answer(request, Master::welcome).await
    }

    async fn hand_over(&self, request: Request<Incarnation>) -> Reply<()> {
        self.answer(request, async |master, server| master.empty(server).await.map(drop)).await
    }

    async fn commit(&self, request: Request<CommitRequest>) -> Reply<CommitAnswer> {
        self.answer(request, async |master, CommitRequest { server, known_version, edit }| {
            if master.manifest.current().header.version < known_version {
                return Err(not_master());
            }
            let edit = edit.open()?;
            let committed =
                master.manifest.commit(move |manifest| manifest.apply(server, edit)).await?;
            Ok((master.manifest.current().header.version, Opaque::of(&committed)))
        })
        .await
    }

    async fn report(&self, request: Request<Loads>) -> Reply<()> {
        self.answer(request, async |master, loads| {
            master.heat.lock().record(&loads, master.runtime.now_micros());
            master.usage.lock().record(loads);
            Ok(())
        })
        .await
    }

    async fn change_catalog(&self, request: Request<CatalogChange>) -> Reply<Tables> {
        self.answer(request, async |master, change| {
            let _unrepeatable = master.unrepeatable_calls.try_read().or(Err(not_master()))?;
            master.change_catalog(change).await.map(Vec::from_iter)
        })
        .await
    }

    async fn change_layout(&self, request: Request<LayoutByName>) -> Reply<()> {
        self.answer(request, async |master, (name, change)| {
            master.change_layout(&name, &change).await
        })
        .await
    }

    async fn step_load(&self, request: Request<LoadByName>) -> Reply<u64> {
        self.answer(request, Master::step_load).await
    }

    async fn drain(&self, request: Request<DrainRequest>) -> Reply<()> {
        self.answer(request, Master::drain).await
    }

    async fn find_tables(&self, request: Request<TableQuery>) -> Reply<Tables> {
        self.answer(request, async |master, query| {
            queries::find(&master.manifest.current(), &query)
        })
        .await
    }

    async fn find_records(&self, request: Request<Prefix>) -> Reply<Records> {
        self.answer(request, async |master, prefix| {
            Ok(queries::records(&master.manifest.current(), prefix))
        })
        .await
    }

    async fn run_on_table(&self, request: Request<CommandByName>) -> Reply<()> {
        self.answer(request, async |master, (name, command)| {
            master.run_on_table(&name, command).await
        })
        .await
    }

    async fn get_heat(&self, request: Request<()>) -> Reply<Heat> {
        self.answer(request, async |master, ()| {
            Ok(master.heat.lock().columns(master.runtime.now_micros()))
        })
        .await
    }

    async fn collect_garbage(&self, request: Request<()>) -> Reply<Collected> {
        self.answer(request, async |master, ()| master.sweep(Duration::ZERO).await).await
    }

    async fn get_status(&self, request: Request<GetStatusRequest>) -> Reply<ClusterStatus> {
        self.answer(request, Master::status).await
    }
}
