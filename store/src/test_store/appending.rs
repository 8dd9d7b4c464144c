//! The test store with a directory's extra powers.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use object_store::{ObjectStore, UpdateVersion};

use super::{PutFault, RequestKind, TestStore, wait};
use crate::backend::{Backend, Fault};
use crate::{Outcome, Presence, Version};

pub struct Appending {
    pub store: TestStore,
    /// The same store.
    pub objects: Arc<dyn ObjectStore>,
}

#[async_trait]
impl Backend for Appending {
    async fn put(
        &self,
        name: &str,
        expected: Option<&Version>,
        content: Bytes,
        caching: crate::Caching,
    ) -> Result<Option<UpdateVersion>, Fault> {
        self.objects.put(name, expected, content, caching).await
    }

    async fn get(&self, name: &str) -> Result<Option<Version>, Fault> {
        self.objects.get(name).await
    }

    async fn get_range(
        &self,
        name: &str,
        range: Range<u64>,
        caching: crate::Caching,
    ) -> Result<Option<Bytes>, Fault> {
        self.objects.get_range(name, range, caching).await
    }

    async fn delete(&self, names: &[String]) -> Result<(), Fault> {
        self.objects.delete(names).await
    }

    async fn mark_presence(&self, name: &str) -> Result<Option<Presence>, Fault> {
        if !self.is_deserted(name).await? {
            return Ok(None);
        }
        let presence = Arc::new(());
        self.store.state.lock().presences.insert(name.to_owned(), Arc::downgrade(&presence));
        Ok(Some(Box::new(presence)))
    }

    async fn is_deserted(&self, name: &str) -> Result<bool, Fault> {
        Ok(self.store.state.lock().presences.get(name).is_none_or(|mark| mark.strong_count() == 0))
    }

    /// Small, so that tests fill it often.
    fn appendable_bytes(&self) -> usize {
        8 << 10
    }

    async fn append(
        &self,
        name: &str,
        offset: u64,
        content: Bytes,
        rival: &str,
    ) -> Result<Outcome, Fault> {
        self.store.record(RequestKind::Put, &name.into(), content.len());
        let (grown, fault, sync_delay) = {
            let state = &mut *self.store.state.lock();
            let fault = state.faults.as_mut().and_then(|plan| plan(name));
            let Some(object) = state.visible.get_mut(name) else { return Ok(Outcome::Lost) };
            if fault == Some(PutFault::Refuse) {
                return Err("refused by the fault plan".into());
            }
            let (before, rest) = object.split_at(offset as usize);
            *object = [before, &content, &rest[content.len()..]].concat().into();
            (object.clone(), fault, state.sync_delay)
        };
        wait(sync_delay).await;
        let mut state = self.store.state.lock();
        state.synced.insert(name.to_owned(), grown);
        match fault {
            Some(PutFault::LoseReply) => Err("reply lost by the fault plan".into()),
            _ if state.visible.contains_key(rival) => Ok(Outcome::Lost),
            _ => Ok(Outcome::Won),
        }
    }
}
