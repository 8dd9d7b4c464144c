//! What the master asks of tablets on a user's behalf: flush, compact, drop rows, discard a file.

use std::sync::Arc;

use futures::future::join_all;
use ostraca_manifest::TabletEdit;
use ostraca_model::{Error, ErrorKind, Result};
use ostraca_proto::control::{CommandOrder, Motion, Obeyed, TableCommand};

use crate::hosted::HostedTablet;
use crate::session::Session;

impl Session {
    pub async fn run(self: Arc<Self>, order: CommandOrder) -> Result<Obeyed> {
        let Some(table) = self.table(order.table) else {
            return Ok(vec![false; order.tablets.len()]);
        };
        let (this, command) = (&self, &order.what);
        let obey = |hosted: Option<Arc<HostedTablet>>| async move {
            let Some(hosted) = hosted else { return Ok(false) };
            match this.run_on(&hosted, command).await.map_err(|error| this.unless_replaced(error)) {
                Ok(()) => Ok(true),
                // The master sends the command on to whichever tablets take this one's place.
                Err(error) if hosted.has_left(&error) => Ok(false),
                Err(error) if *error.kind() != ErrorKind::Unavailable => Err(error),
                Err(_) if hosted.motion() != Motion::Still || !this.shared.lease.is_held() => {
                    Ok(false)
                }
                // Part of it may have been done.
                Err(error) => Err(Error::unknown(error.to_string())),
            }
        };
        let obeyed = join_all(table.find(&order.tablets).into_iter().map(obey)).await;
        drop(table);
        self.trim_log().await?;
        obeyed.into_iter().collect()
    }

    async fn run_on(
        self: &Arc<Self>,
        hosted: &Arc<HostedTablet>,
        command: &TableCommand,
    ) -> Result<()> {
        hosted.tablet.check_readable()?;
        match *command {
            TableCommand::Flush => hosted.flush(self).await,
            TableCommand::Compact { major } => {
                let compaction = hosted.clone().compact_now(self.clone(), major);
                self.shared.runtime.spawn_background(compaction).await
            }
            TableCommand::Discard(id) => {
                let Some(file) = hosted.tablet.meta().files().find(|file| file.id == id).cloned()
                else {
                    return Ok(());
                };
                match ostraca_sstable::verify(&self.store, &file).await {
                    Err(error) if *error.kind() == ErrorKind::DataLoss => {
                        hosted.publish(self, TabletEdit::Discard(id)).await
                    }
                    verified => {
                        verified.and(Err(Error::precondition(format!("{id} is not damaged"))))
                    }
                }
            }
            TableCommand::DropRows { ref range, nonce } => {
                let mut obeyed = hosted.obeyed_drops.lock().await;
                if !obeyed.contains(&nonce) {
                    let _flushed_below =
                        hosted.tablet.drop_range(&hosted.tablet.range().intersect(range)).await?;
                    obeyed.insert(nonce);
                }
                drop(obeyed);
                // The flush lets go of the files that the drop covers.
                hosted.flush(self).await
            }
        }
    }
}
