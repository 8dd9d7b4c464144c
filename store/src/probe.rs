//! Checks at start-up that a store keeps the promises that fencing rests on.

use ostraca_model::{Error, Result};
use ostraca_runtime::Runtime;

use crate::{Outcome, Store};

impl Store {
    /// Refuses a store that ignores the conditions on a put, as some S3 look-alikes do.
    pub async fn probe(&self, runtime: &Runtime) -> Result<()> {
        let name = format!("probe-{:016x}", runtime.random());
        let first = self.swap(&name, None, "1".into()).await?;
        let checks = async {
            if first.is_none() || self.create(&name, "2".into()).await? == Outcome::Won {
                return Ok(Some("create-if-absent"));
            }
            let current = self.swap(&name, first.as_ref(), "3".into()).await?;
            let stale = self.swap(&name, first.as_ref(), "4".into()).await?;
            Ok::<_, Error>((current.is_none() || stale.is_some()).then_some("compare-and-swap"))
        };
        let lacking = checks.await;
        self.delete(std::slice::from_ref(&name)).await?;
        if let Some(feature) = lacking? {
            return Err(Error::precondition(format!(
                "the store {} does not honour conditional writes ({feature}), \
                 so it cannot keep data safe",
                self.location
            )));
        }
        // S3 hides absence from callers that may not list, and recovery has to see it.
        self.read(&name).await.map(drop)
    }
}
