//! Bounds the memory that calls take, from their first byte in to their last byte out.
//!
//! A gRPC message starts with its length, so a large one can be left unread until there is room.
//! Meanwhile HTTP/2 flow control holds its client back. When too many calls are open or waiting,
//! further ones are refused, with nothing applied.

mod answer;
mod upload;

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::future::{self, BoxFuture, FutureExt};
use ostraca_runtime::{Budget, Outbox};
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::{Request, Response};
use tonic::server::NamedService;
use tower::Service;

use answer::Answer;
use upload::Upload;

/// What a request that is waiting for memory may have sent meanwhile.
pub const STREAM_WINDOW_BYTES: u32 = 512 << 10;
const LEAST_WAITING_BYTES: usize = 16 << 20;
const READ_METHODS: [&str; 3] = ["/ReadRows", "/ReadPipe", "/Scan"];
/// About what an open call with small messages takes.
const CALL_BYTES: usize = 8 << 10;

/// The shares of a node's memory that calls draw on.
#[derive(Clone)]
pub struct Allowances {
    pub calls: Arc<Budget>,
    /// Reads have their own, so that they never wait for a slow store to take writes.
    pub reads: Intake,
    pub writes: Intake,
    pub answers: Outbox,
}

/// For large messages.
#[derive(Clone)]
pub struct Intake {
    /// Those that are being received or served.
    admitted: Arc<Budget>,
    /// The starts of those that are waiting.
    waiting: Arc<Budget>,
}

impl Intake {
    pub fn new(admitted: Arc<Budget>) -> Self {
        Self { waiting: Budget::new(admitted.limit_bytes().max(LEAST_WAITING_BYTES)), admitted }
    }
}

#[derive(Clone)]
pub struct Admission<S> {
    service: S,
    allowances: Arc<Allowances>,
}

impl Allowances {
    pub fn guard<S>(&self, service: S) -> Admission<S> {
        Admission { service, allowances: Arc::new(self.clone()) }
    }
}

fn overloaded() -> Status {
    Status::unavailable("the server has too many calls open; nothing was applied")
}

impl<S: NamedService> NamedService for Admission<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> Service<Request<Body>> for Admission<S>
where
    S: Service<Request<Upload>, Response = Response<Body>, Error = Infallible>,
    S::Future: Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.service.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let Allowances { calls, reads, writes, answers } = &*self.allowances;
        if !calls.has_room() {
            return future::ok(overloaded().into_http()).boxed();
        }
        let (call, answers) = (calls.charge(CALL_BYTES), answers.clone());
        let is_read = READ_METHODS.iter().any(|method| request.uri().path().ends_with(method));
        let intake = if is_read { reads } else { writes };
        let until_answered = Arc::new(intake.admitted.charge(0));
        let upload = |body| Upload::new(body, intake.clone(), &until_answered);
        let answered = self.service.call(request.map(upload));
        Box::pin(async move {
            let response = answered.await?;
            drop(until_answered);
            Ok(response.map(|body| Body::new(Answer::new(body, call, answers))))
        })
    }
}
