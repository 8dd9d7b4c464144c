//! Work that goes on whether or not its owner is polling it.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures::poll;
use futures::stream::{self, BoxStream, StreamExt};
use tokio::task::{JoinError, JoinHandle};

/// A spawned future that is cancelled when this is dropped.
pub struct Task<T>(JoinHandle<T>);

impl<T: Send + 'static> Task<T> {
    pub fn spawn(work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(tokio::spawn(work))
    }

    pub(crate) fn spawn_on(
        threads: &tokio::runtime::Handle,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Self {
        Self(threads.spawn(work))
    }
}

impl<T> Future for Task<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        poll_task(&mut self.0, context)
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Runs `work` to its end even if the caller is cancelled.
pub fn uninterrupted<F>(work: F) -> impl Future<Output = F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    join(tokio::spawn(work))
}

/// For the next item of a stream, which its reader may leave unpolled for any time. The work
/// must not stop there, holding locks and loads that others are waiting for.
pub async fn unstalled<F>(work: F) -> F::Output
where
    F: Future<Output: Send> + Send + 'static,
{
    let mut work = Box::pin(work);
    match poll!(&mut work) {
        Poll::Ready(output) => output,
        Poll::Pending => Task::spawn(work).await,
    }
}

/// Makes each item in a task of its own, and so beside the task that reads them.
pub fn apart<T: Send + 'static>(items: BoxStream<'static, T>) -> BoxStream<'static, T> {
    let next = async |items: BoxStream<'static, T>| {
        let (item, rest) = Task::spawn(items.into_future()).await;
        Some((item?, rest))
    };
    stream::unfold(items, next).boxed()
}

pub(crate) async fn join<T>(mut task: JoinHandle<T>) -> T {
    std::future::poll_fn(|context| poll_task(&mut task, context)).await
}

fn poll_task<T>(task: &mut JoinHandle<T>, context: &mut Context<'_>) -> Poll<T> {
    match std::task::ready!(Pin::new(task).poll(context)).map_err(JoinError::try_into_panic) {
        Ok(output) => Poll::Ready(output),
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // Only a runtime that is shutting down cancels tasks, and the caller goes with it.
        Err(Err(_)) => Poll::Pending,
    }
}
