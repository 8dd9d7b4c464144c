//! Runs a connection and its calls as one task.
//!
//! With a task for each call, a small one costs more in waking threads, and in contending for the
//! connection, than in being served. Here a burst of calls is read, served and answered with one
//! system call each way. A handler with much to do spawns that itself.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake, Waker};

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::task::AtomicWaker;
use parking_lot::Mutex;

use super::cork::Corked;

/// So that the client is already at work on the first answers while the rest are made.
const STARTS_PER_ROUND: usize = 16;
/// Finishing a call that has waited, as a write does, is less work than starting one.
const ENDS_PER_ROUND: usize = 32;
/// After this many rounds the task lets others run.
const MOST_ROUNDS: usize = 8;

const IDLE: u8 = 0;
const POLLING: u8 = 1;
const WOKEN: u8 = 2;

/// The calls that the connection has read, and that have yet to be started.
#[derive(Clone, Default)]
pub struct Arrivals(Arc<Mutex<VecDeque<BoxFuture<'static, ()>>>>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Arrivals {
    fn execute(&self, call: F) {
        self.0.lock().push_back(Box::pin(call));
    }
}

/// Calls and their connection wake each other all the time. Passed on to tokio, each such wake-up
/// would rouse another thread to come and take the task.
#[derive(Default)]
struct Alarm {
    state: AtomicU8,
    task: AtomicWaker,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.swap(WOKEN, SeqCst) == IDLE {
            self.task.wake();
        }
    }
}

pub async fn run(connection: impl Future, socket: Corked, arrivals: Arrivals) {
    let (mut connection, mut calls) = (pin!(connection), FuturesUnordered::new());
    let alarm = Arc::new(Alarm::default());
    let waker = Waker::from(alarm.clone());
    poll_fn(|task| {
        alarm.task.register(task.waker());
        let context = &mut Context::from_waker(&waker);
        for _ in 0..MOST_ROUNDS {
            alarm.state.store(POLLING, SeqCst);
            let has_ended = connection.as_mut().poll(context).is_ready();
            if matches!(socket.poll_send(context), Poll::Ready(Err(_))) || has_ended {
                return Poll::Ready(());
            }
            let mut waiting = arrivals.0.lock();
            calls.extend(std::iter::from_fn(|| waiting.pop_front()).take(STARTS_PER_ROUND));
            if !waiting.is_empty() {
                waker.wake_by_ref();
            }
            drop(waiting);
            if (0..ENDS_PER_ROUND).all(|_| calls.poll_next_unpin(context) == Poll::Ready(Some(())))
            {
                waker.wake_by_ref();
            }
            if alarm.state.compare_exchange(POLLING, IDLE, SeqCst, SeqCst).is_ok() {
                return Poll::Pending;
            }
        }
        task.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
