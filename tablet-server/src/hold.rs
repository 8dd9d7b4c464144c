//! Holds tablets' callers while the master publishes a bulk load. `manifest/src/load.rs` has the
//! protocol.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use ostraca_manifest::ServerEdit;
use ostraca_model::{Error, Result, TableId};
use ostraca_proto::control::{Hold, HoldOrder, Motion, Tenures};
use ostraca_tablet::Service;
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::hosted::{HostedTablet, tenures};
use crate::session::Session;

impl Session {
    /// Returns those of the tablets that are now flushed and closed. The others were busy, or gone.
    pub async fn hold(self: Arc<Self>, order: HoldOrder) -> Tenures {
        let Hold { round, limit } = order.what;
        // A master that has not heard of the round could not call it off.
        self.known_version.fetch_max(round, SeqCst);
        let claimed = self.claim_for_load(&order);
        if claimed.is_empty() {
            return Vec::new();
        }
        let (report, is_held) = oneshot::channel();
        tokio::spawn(async move {
            let hold = async {
                self.close(&claimed).await?;
                report.send(tenures(&claimed)).ok();
                std::future::pending::<Result<()>>().await
            };
            tokio::select! {
                biased;
                () = self.ended_rounds.wait_until(|ended| *ended >= round) => {}
                () = sleep(limit) => {}
                Err(error) = hold => tracing::warn!("cannot make way for a bulk load: {error}"),
            }
            self.release(order.table, round, claimed).await
        });
        is_held.await.unwrap_or_default()
    }

    fn claim_for_load(&self, order: &HoldOrder) -> Vec<Arc<HostedTablet>> {
        let hosting = self.hosting.write();
        let table = hosting.tables.get(&order.table).filter(|_| hosting.closing.is_none());
        let found = table.into_iter().flat_map(|table| table.find(&order.tablets)).flatten();
        let free = found.filter(|hosted| hosted.motion() == Motion::Still);
        free.inspect(|hosted| hosted.set_motion(Motion::Loading)).collect()
    }

    /// Reads wait too, or one could see the load in a tablet and the next miss it in another.
    async fn close(self: &Arc<Self>, tablets: &[Arc<HostedTablet>]) -> Result<()> {
        let why = Error::unavailable("a bulk load is being added to the tablet");
        self.stop_and_flush(tablets, &why).await?;
        tablets.iter().for_each(|hosted| hosted.tablet.set_service(Service::Closed(why.clone())));
        Ok(())
    }

    async fn release(
        &self,
        table: TableId,
        round: u64,
        held: Vec<Arc<HostedTablet>>,
    ) -> Result<()> {
        let call_off = ServerEdit::CallOffLoad { round, table, tablets: tenures(&held) };
        let unchanged = self.commit(call_off).await?.tablets;
        for hosted in held {
            if unchanged.iter().any(|meta| meta.tenure() == hosted.tablet.tenure()) {
                self.open_for_service(&hosted, &self.hosting.read());
                hosted.set_motion(Motion::Still);
            } else {
                hosted.retire(Service::Closed(Error::unavailable("the tablet is being reopened")));
            }
        }
        Ok(())
    }
}
