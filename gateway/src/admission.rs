//! Bounds the memory that requests take, by leaving large ones unread until there is room.
//!
//! A gRPC message starts with its length, so the wait can come before its bytes are taken in.
//! Meanwhile HTTP/2 flow control holds the client back.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use http_body::Frame;
use http_body_util::BodyExt;
use ostraca_model::limits;
use ostraca_runtime::{Budget, Charge};
use tokio::time::{Sleep, sleep};
use tonic::body::Body;
use tonic::codegen::http::Request;
use tonic::server::NamedService;
use tower::Service;

/// Smaller requests go straight in, so that reads never queue behind bulk writes.
const SMALL_MESSAGE_BYTES: usize = 16 << 10;

/// A request that takes longer than this to arrive stops holding up the others.
const UPLOAD_TIME: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Admission<S> {
    service: S,
    budget: Arc<Budget>,
}

impl<S> Admission<S> {
    pub fn new(service: S, budget: Arc<Budget>) -> Self {
        Self { service, budget }
    }
}

impl<S: NamedService> NamedService for Admission<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> Service<Request<Body>> for Admission<S>
where
    S: Service<Request<Resumed>, Error = Infallible, Future: Send> + Clone + Send + 'static,
{
    type Response = S::Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<S::Response, Infallible>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.service.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let Self { mut service, budget } = self.clone();
        Box::pin(async move {
            let first = request.body_mut().frame().await;
            let bytes = first.as_ref().and_then(|frame| message_bytes(frame.as_ref().ok()?));
            let mut upload = None;
            if let Some(bytes @ SMALL_MESSAGE_BYTES..=limits::MESSAGE_BYTES) = bytes {
                budget.wait_for_room().await;
                upload = Some((Arc::new(budget.charge(bytes)), Box::pin(sleep(UPLOAD_TIME))));
            }
            let _until_answered = upload.as_ref().map(|(charge, _)| charge.clone());
            service.call(request.map(|rest| Resumed { first, rest, upload })).await
        })
    }
}

fn message_bytes(frame: &Frame<Bytes>) -> Option<usize> {
    Some(u32::from_be_bytes(*frame.data_ref()?.get(1..)?.first_chunk()?) as usize)
}

/// A body whose first frame has been read and put back.
pub struct Resumed {
    first: Option<Result<Frame<Bytes>, tonic::Status>>,
    rest: Body,
    upload: Option<(Arc<Charge>, Pin<Box<Sleep>>)>,
}

impl http_body::Body for Resumed {
    type Data = Bytes;
    type Error = tonic::Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, tonic::Status>>> {
        if let Some((charge, _)) =
            self.upload.take_if(|(_, time)| time.as_mut().poll(context).is_ready())
        {
            charge.release();
        }
        match self.first.take() {
            Some(first) => Poll::Ready(Some(first)),
            None => Pin::new(&mut self.rest).poll_frame(context),
        }
    }
}
