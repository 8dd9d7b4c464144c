//! The door that every gRPC call comes through. It finds out who is calling before it reads the
//! request, times the call, and bounds its memory from its first byte in to its last byte out.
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
use ostraca_model::text::escaped;
use ostraca_proto::{Outbox, to_status};
use ostraca_runtime::Budget;
use tokio::time::Instant;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::header::AUTHORIZATION;
use tonic::codegen::http::{HeaderValue, Request, Response};
use tonic::server::NamedService;
use tower::Service;

use crate::access::SharedCaller;
use crate::{Calls, Tokens};
use answer::Answer;
use upload::Upload;

/// What a request that is waiting for memory may have sent meanwhile.
pub const STREAM_WINDOW_BYTES: u32 = 512 << 10;
const LEAST_WAITING_BYTES: usize = 16 << 20;
const READ_METHODS: [&str; 3] = ["/ReadRows", "/ReadPipe", "/Scan"];
/// Google's clients name the table in it.
const SUBJECT_HEADER: &str = "x-goog-request-params";
/// About what an open call with small messages takes.
const CALL_BYTES: usize = 8 << 10;

/// The shares of a node's memory that calls draw on.
#[derive(Clone)]
pub struct Allowances {
    pub tokens: Arc<Tokens>,
    pub timings: Arc<Calls>,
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
    audience: Audience,
}

/// Who may reach a service at all.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    Anyone,
    /// Each of its methods asks for the right that it needs.
    TokenHolders,
    Nodes,
}

impl Allowances {
    pub fn guard<S>(&self, audience: Audience, service: S) -> Admission<S> {
        Admission { service, allowances: Arc::new(self.clone()), audience }
    }
}

fn overloaded() -> Status {
    Status::unavailable("the server has too many calls open; nothing was applied")
}

impl<S: NamedService> NamedService for Admission<S> {
    const NAME: &'static str = S::NAME;
}

type Answered = BoxFuture<'static, Result<Response<Body>, Infallible>>;

impl<S> Service<Request<Body>> for Admission<S>
where
    S: Service<Request<Upload>, Response = Response<Body>, Error = Infallible>
        + Clone
        + Send
        + 'static,
    S::Future: Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Answered;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.service.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Answered {
        let started = Instant::now();
        if !self.allowances.calls.has_room() {
            return self.refuse(overloaded(), &request, started);
        }
        if self.audience == Audience::Anyone {
            return self.serve(request, None, started);
        }
        let authorization = request.headers().get(AUTHORIZATION);
        if let Some(caller) =
            self.allowances.tokens.recognise(authorization.map(HeaderValue::as_bytes))
        {
            return self.serve(request, Some(caller), started);
        }
        let (mut this, authorization) = (self.clone(), authorization.cloned());
        let waiting = self.allowances.calls.charge(CALL_BYTES);
        Box::pin(async move {
            let caller = this
                .allowances
                .tokens
                .authenticate(authorization.as_ref().map(HeaderValue::as_bytes))
                .await;
            drop(waiting);
            let answered = match caller {
                Ok(caller) => this.serve(request, Some(caller), started),
                Err(error) => this.refuse(to_status(error), &request, started),
            };
            answered.await
        })
    }
}

impl<S> Admission<S>
where
    S: Service<Request<Upload>, Response = Response<Body>, Error = Infallible>,
    S::Future: Send + 'static,
{
    fn refuse(&self, why: Status, request: &Request<Body>, started: Instant) -> Answered {
        if let Some(timing) = self.allowances.timings.timing(request.uri().path()) {
            timing.record(started.elapsed(), true, "", String::new);
        }
        future::ok(why.into_http()).boxed()
    }

    fn serve(
        &mut self,
        mut request: Request<Body>,
        caller: Option<SharedCaller>,
        started: Instant,
    ) -> Answered {
        if let Some(caller) = &caller {
            if self.audience == Audience::Nodes
                && let Err(error) = caller.require_node()
            {
                return self.refuse(to_status(error), &request, started);
            }
            request.extensions_mut().insert(caller.clone());
        }
        let Allowances { calls, reads, writes, answers, timings, .. } = &*self.allowances;
        let (call, answers) = (calls.charge(CALL_BYTES), answers.clone());
        let (timing, subject) =
            (timings.timing(request.uri().path()), request.headers().get(SUBJECT_HEADER).cloned());
        let is_read = READ_METHODS.iter().any(|method| request.uri().path().ends_with(method));
        let intake = if is_read { reads } else { writes };
        let until_answered = Arc::new(intake.admitted.charge(0));
        let upload = |body| Upload::new(body, intake.clone(), &until_answered);
        let answered = self.service.call(request.map(upload));
        Box::pin(async move {
            let response = answered.await?;
            drop(until_answered);
            if let Some(timing) = timing {
                let has_failed =
                    response.headers().get(Status::GRPC_STATUS).is_some_and(|code| code != "0");
                let subject = || {
                    subject
                        .map(|subject| format!("{:.300}", escaped(subject.as_bytes())))
                        .unwrap_or_default()
                };
                timing.record(
                    started.elapsed(),
                    has_failed,
                    caller.as_ref().map_or("", |caller| &caller.name),
                    subject,
                );
            }
            Ok(response.map(|body| Body::new(Answer::new(body, call, answers, caller))))
        })
    }
}
