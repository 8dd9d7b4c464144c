//! Deletes what the manifest lists as garbage, once no running read can reach it.
//!
//! An entry leaves the list only after its objects are gone, so a crash leaks nothing. Any
//! error stops a sweep before it deletes, and a server that does not answer holds it up until
//! that server is revoked.

use std::collections::HashSet;
use std::time::Duration;

use futures::future::try_join_all;
use ostraca_manifest::{Manifest, Objects};
use ostraca_model::Result;
use ostraca_proto::control::{Collected, TabletServerClient};

use crate::Master;

/// Lets a dead writer's last puts land before their names are deleted.
const GRACE: Duration = Duration::from_mins(1);
const SWEEP_INTERVAL: Duration = Duration::from_secs(15);
/// What S3 takes in one request.
const DELETES_PER_REQUEST: usize = 1000;

impl Master {
    pub(crate) async fn sweep_forever(&self) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            if let Err(error) = self.sweep(GRACE).await {
                tracing::warn!("garbage collection will be tried again: {error}");
            }
        }
    }

    pub(crate) async fn sweep(&self, grace: Duration) -> Result<Collected> {
        let _one_at_a_time = self.sweeping.lock().await;
        // Deleting comes before any commit, because on a full disk a commit waits for the space.
        let first = self.delete_garbage(grace).await?;
        self.expire_tables().await?;
        self.recover().await?;
        let second = self.delete_garbage(grace).await?;
        Ok(Collected { deleted_objects: first.deleted_objects + second.deleted_objects, ..second })
    }

    async fn delete_garbage(&self, grace: Duration) -> Result<Collected> {
        // The manifest is read first: a file that is garbage in it cannot be opened afterwards.
        let manifest = self.manifest.current();
        let cutoff = self.runtime.now_micros() - grace.as_micros() as i64;
        let due = manifest
            .header
            .garbage
            .iter()
            .filter(|garbage| grace.is_zero() || garbage.since_micros <= cutoff);
        let mut doomed: Vec<Objects> = due.map(|garbage| garbage.objects.clone()).collect();
        let due_count = doomed.len();
        if due_count == 0 {
            return Ok(Collected::default());
        }
        let in_use = self.files_in_use(&manifest).await?;
        doomed.retain(|objects| !in_use.contains(objects));
        let files_in_use = (due_count - doomed.len()) as u64;

        let mut deleted_objects = 0;
        for (store, are_logs) in [(&self.settings.store, false), (self.logs(), true)] {
            let held =
                doomed.iter().filter(|objects| matches!(objects, Objects::Log { .. }) == are_logs);
            for names in
                held.flat_map(Objects::names).collect::<Vec<_>>().chunks(DELETES_PER_REQUEST)
            {
                store.delete(names).await?;
                deleted_objects += names.len() as u64;
            }
        }
        let deleted: HashSet<Objects> = doomed.into_iter().collect();
        let forget = move |manifest: &mut Manifest| {
            manifest.header.garbage.retain(|garbage| !deleted.contains(&garbage.objects));
            Ok(())
        };
        self.manifest.commit(forget).await?;
        Ok(Collected { deleted_objects, files_in_use })
    }

    async fn files_in_use(&self, manifest: &Manifest) -> Result<HashSet<Objects>> {
        // An assignment that is still on its way could open a file after its server has answered.
        self.announce().await;
        let send = |mut server: TabletServerClient| async move { server.files_in_use(()).await };
        let servers: Vec<_> = manifest.live_servers().map(|(id, _)| self.ask(id, send)).collect();
        Ok(try_join_all(servers)
            .await?
            .into_iter()
            .flatten()
            .flatten()
            .map(Objects::File)
            .collect())
    }
}
