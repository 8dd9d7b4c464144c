//! The test store at the far end of an unreliable network. A request that has been sent goes on
//! without its sender, so it can land after the sender has given up or died.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::channel::oneshot;
use object_store::UpdateVersion;
use tokio::runtime::Handle;

use super::{RequestKind, TestStore, wait};
use crate::backend::{Backend, Fault};
use crate::{Outcome, Presence, Store, Version};

/// What becomes of one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Answered,
    Refused,
    /// It takes effect, but the sender hears of a failure.
    AnswerLost,
    /// The sender hears of a failure at once, and it takes effect later.
    LandsLate,
}

type Plan = Box<dyn Fn(RequestKind, &str) -> (Fate, Duration) + Send + Sync>;

struct Distant {
    near: Arc<dyn Backend>,
    far_end: Handle,
    plan: Plan,
}

impl TestStore {
    /// A handle whose requests are carried out on `far_end`. `plan` gives each its fate and delay.
    pub fn distant(
        &self,
        far_end: Handle,
        plan: impl Fn(RequestKind, &str) -> (Fate, Duration) + Send + Sync + 'static,
    ) -> Store {
        Store::new(
            "test://",
            Distant { near: self.handle().backend, far_end, plan: Box::new(plan) },
        )
    }
}

impl Distant {
    async fn send<T: Send + 'static>(
        &self,
        (fate, delay): (Fate, Duration),
        request: impl Future<Output = Result<T, Fault>> + Send + 'static,
    ) -> Result<T, Fault> {
        let (answer, answered) = oneshot::channel();
        let answer = (fate != Fate::LandsLate).then_some(answer);
        self.far_end.spawn(async move {
            wait(delay).await;
            if fate != Fate::Refused {
                let outcome = request.await;
                answer.filter(|_| fate == Fate::Answered).map(|answer| answer.send(outcome));
            } else {
                drop(answer);
            }
        });
        answered.await.unwrap_or_else(|_| Err(format!("the request met the fate {fate:?}").into()))
    }
}

#[async_trait]
impl Backend for Distant {
    async fn put(
        &self,
        name: &str,
        expected: Option<&Version>,
        content: Bytes,
        caching: crate::Caching,
    ) -> Result<Option<UpdateVersion>, Fault> {
        let (fate, near, name, expected) = (
            (self.plan)(RequestKind::Put, name),
            self.near.clone(),
            name.to_owned(),
            expected.cloned(),
        );
        self.send(fate, async move { near.put(&name, expected.as_ref(), content, caching).await })
            .await
    }

    async fn get(&self, name: &str) -> Result<Option<Version>, Fault> {
        let (fate, near, name) =
            ((self.plan)(RequestKind::Get, name), self.near.clone(), name.to_owned());
        self.send(fate, async move { near.get(&name).await }).await
    }

    async fn get_range(
        &self,
        name: &str,
        range: Range<u64>,
        caching: crate::Caching,
    ) -> Result<Option<Bytes>, Fault> {
        let (fate, near, name) =
            ((self.plan)(RequestKind::Get, name), self.near.clone(), name.to_owned());
        self.send(fate, async move { near.get_range(&name, range, caching).await }).await
    }

    async fn delete(&self, names: &[String]) -> Result<(), Fault> {
        let (fate, near, names) =
            ((self.plan)(RequestKind::Delete, &names[0]), self.near.clone(), names.to_vec());
        self.send(fate, async move { near.delete(&names).await }).await
    }

    async fn mark_presence(&self, name: &str) -> Result<Option<Presence>, Fault> {
        self.near.mark_presence(name).await
    }

    async fn is_deserted(&self, name: &str) -> Result<bool, Fault> {
        self.near.is_deserted(name).await
    }

    fn appendable_bytes(&self) -> usize {
        self.near.appendable_bytes()
    }

    async fn append(
        &self,
        name: &str,
        offset: u64,
        content: Bytes,
        rival: &str,
    ) -> Result<Outcome, Fault> {
        // A write to a file cannot be overtaken by the next.
        let fate = match (self.plan)(RequestKind::Put, name) {
            (Fate::LandsLate, delay) => (Fate::AnswerLost, delay),
            fate => fate,
        };
        let (near, name, rival) = (self.near.clone(), name.to_owned(), rival.to_owned());
        self.send(fate, async move { near.append(&name, offset, content, &rival).await }).await
    }
}
