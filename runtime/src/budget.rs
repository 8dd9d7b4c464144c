//! A share of the node's memory. Holders charge what they use; newcomers wait for room.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::Notify;

pub struct Budget {
    limit_bytes: usize,
    used_bytes: AtomicUsize,
    released: Notify,
}

impl Budget {
    pub fn new(limit_bytes: usize) -> Arc<Self> {
        Arc::new(Self { limit_bytes, used_bytes: AtomicUsize::new(0), released: Notify::new() })
    }

    pub fn limit_bytes(&self) -> usize {
        self.limit_bytes
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes.load(SeqCst)
    }

    pub fn has_room(&self) -> bool {
        self.used_bytes() < self.limit_bytes
    }

    /// Any room admits a request of any size, so one larger than the budget cannot starve.
    pub async fn wait_for_room(&self) {
        while !self.has_room() {
            let released = self.released.notified();
            if !self.has_room() {
                released.await;
            }
        }
    }

    pub fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        let charge = Charge { budget: self.clone(), bytes: AtomicUsize::new(0) };
        charge.grow(bytes);
        charge
    }
}

/// Bytes held against a budget until this is dropped.
pub struct Charge {
    budget: Arc<Budget>,
    bytes: AtomicUsize,
}

impl Charge {
    pub fn grow(&self, bytes: usize) {
        self.bytes.fetch_add(bytes, SeqCst);
        self.budget.used_bytes.fetch_add(bytes, SeqCst);
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(SeqCst)
    }

    pub fn release(&self) {
        let (budget, bytes) = (&self.budget, self.bytes.swap(0, SeqCst));
        // Nobody waits unless it was full.
        if bytes > 0 && budget.used_bytes.fetch_sub(bytes, SeqCst) >= budget.limit_bytes {
            budget.released.notify_waiters();
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.release();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_full_budget_holds_newcomers_until_a_charge_is_dropped() {
        let budget = Budget::new(100);
        let charge = budget.charge(150);
        let mut waiting = Box::pin(budget.wait_for_room());
        assert!((&mut waiting).now_or_never().is_none());
        drop(charge);
        assert!(waiting.now_or_never().is_some());
        assert_eq!(budget.used_bytes(), 0);
    }
}
