//! Data calls from other processes. A *pipe* is one long gRPC stream that carries many calls
//! each way, so that a call has no headers of its own and concurrent ones share frames.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use futures::future::Either::{Left, Right};
use futures::stream::{self, BoxStream, FuturesUnordered, StreamExt, TryStreamExt};
use ostraca_model::access::Caller;
use ostraca_model::{Result, TableId};
use ostraca_proto::rows::{Answer, Call, Failure, Outcome, Owner, Page, Work, rows_server};
use ostraca_proto::{Reply, Timing, caller, reply, to_status};
use ostraca_runtime::{Budget, Charge, apart};
use prost::Message;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tonic::{Request, Status, Streaming};

use crate::TabletServer;
use crate::session::Session;
use crate::write::Begun;

/// Each of these can hold a page until the caller takes it.
const READS_IN_FLIGHT: usize = 128;
/// Enough to fill a slow store's log batches.
const WRITES_IN_FLIGHT: usize = 4096;

type Stream<T> = BoxStream<'static, Result<T, Status>>;

#[tonic::async_trait]
impl rows_server::Rows for TabletServer {
    type ReadPipeStream = Stream<Answer>;
    type WritePipeStream = Stream<Answer>;
    type ScanStream = Stream<Page>;

    async fn read_pipe(&self, request: Request<Streaming<Call>>) -> Reply<Stream<Answer>> {
        reply(self.open_pipe(request, None))
    }

    async fn write_pipe(&self, request: Request<Streaming<Call>>) -> Reply<Stream<Answer>> {
        reply(self.open_pipe(request, Some(self.call_budget.clone())))
    }

    async fn scan(&self, request: Request<Call>) -> Reply<Stream<Page>> {
        let session = self.addressed(&request).map_err(to_status)?;
        caller(&request)
            .and_then(|caller| session.authorise(&caller, request.get_ref()))
            .map_err(to_status)?;
        reply(
            session
                .scan(request.into_inner())
                .await
                .map(|pages| apart(pages.map_err(to_status).boxed())),
        )
    }
}

impl TabletServer {
    fn open_pipe(
        &self,
        request: Request<Streaming<Call>>,
        budget: Option<Arc<Budget>>,
    ) -> Result<Stream<Answer>> {
        let pipe = Pipe {
            session: self.addressed(&request)?,
            caller: caller(&request)?,
            timing: self.timings[usize::from(budget.is_some())].clone(),
            calls: Some(request.into_inner()),
            running: JoinSet::new(),
            settling: FuturesUnordered::new(),
            budget,
            needs_room: false,
        };
        let answers =
            stream::unfold(pipe, async |mut pipe| Some((pipe.next_answer().await?, pipe)));
        Ok(answers.chain(stream::iter([Answer::default()])).map(Ok).boxed())
    }
}

/// An answer, and what it is charged until its caller takes it.
type Answered = (Answer, Option<Charge>);

/// Dropping it, as when the caller has gone, cancels the calls that are running.
struct Pipe {
    session: Arc<Session>,
    caller: Arc<Caller>,
    timing: Arc<Timing>,
    calls: Option<Streaming<Call>>,
    /// A pipe is not polled while its caller is not reading, so calls that may hold a lock have tasks.
    running: JoinSet<Answered>,
    /// Writes that only wait for the log. Tasks of their own would cost more than they do.
    settling: FuturesUnordered<BoxFuture<'static, Answered>>,
    /// Only a pipe of writes waits for memory.
    budget: Option<Arc<Budget>>,
    needs_room: bool,
}

impl Pipe {
    /// Returns `None` once no more calls will be taken and all that were have been answered.
    async fn next_answer(&mut self) -> Option<Answer> {
        loop {
            let Some(calls) = &mut self.calls else {
                return tokio::select! {
                    biased;
                    Some((answer, _)) = self.settling.next() => Some(answer),
                    Some(answer) = self.running.join_next() => {
                        Some(answer.expect("a call does not panic").0)
                    }
                    else => None,
                };
            };
            let most = if self.budget.is_some() { WRITES_IN_FLIGHT } else { READS_IN_FLIGHT };
            let has_room = self.running.len() + self.settling.len() < most;
            let (budget, needs_room) = (&self.budget, &mut self.needs_room);
            let next_call = async {
                // Only once a call: one that is on its way in may itself be what fills the budget.
                if let Some(budget) = budget.as_ref().filter(|_| *needs_room) {
                    budget.wait_for_room().await;
                    *needs_room = false;
                }
                calls.message().await
            };
            tokio::select! {
                biased;
                _ = self.session.ended.wait() => self.calls = None,
                Some((answer, _)) = self.settling.next() => return Some(answer),
                Some(answer) = self.running.join_next() => {
                    return Some(answer.expect("a call does not panic").0);
                }
                call = next_call, if has_room => match call {
                    Ok(Some(call)) => {
                        if let Some(answer) = self.start(call) {
                            return Some(answer);
                        }
                    }
                    _ => self.calls = None,
                },
            }
        }
    }

    /// Returns the answer if a light call needs no waiting.
    fn start(&mut self, call: Call) -> Option<Answer> {
        let is_light = call.work.as_ref().is_some_and(Work::is_light);
        self.needs_room = true;
        let charge = self.budget.as_ref().map(|budget| budget.charge(call.encoded_len()));
        let (session, id) = (self.session.clone(), call.id);
        let (caller, timing, started, table) =
            (self.caller.clone(), self.timing.clone(), Instant::now(), TableId(call.table));
        let answer = move |session: &Session, caller: &Caller, outcome: Result<Outcome>| {
            let name =
                || session.table(table).map(|table| table.served_name.clone()).unwrap_or_default();
            timing.record(started.elapsed(), outcome.is_err(), &caller.name, name);
            let failed = |error| Outcome::Failed(Failure::new(0, &error));
            let answer = Answer { id, outcome: Some(outcome.unwrap_or_else(failed)) };
            let is_page = matches!(answer.outcome, Some(Outcome::Page(_)));
            let until_taken = is_page.then(|| session.outbox.charge(answer.encoded_len()));
            (answer, until_taken)
        };
        let mut begin = Box::pin(async move {
            let begun = match session.authorise(&caller, &call) {
                Ok(()) => session.begin(call).await,
                Err(refusal) => Err(refusal),
            };
            // A light call keeps nothing beyond what the memtable is charged for, and its caller
            // must not hold up others by not reading.
            let charge = charge.filter(|_| !is_light);
            match begun {
                Ok(Begun::Done(outcome)) => Left(answer(&session, &caller, Ok(outcome))),
                Err(error) => Left(answer(&session, &caller, Err(error))),
                Ok(applied) => Right(async move {
                    let _until_done = charge;
                    answer(&session, &caller, Ok(session.finish(applied).await))
                }),
            }
        });
        match is_light.then(|| begin.as_mut().now_or_never()).flatten() {
            Some(Left((answer, _))) => return Some(answer),
            Some(Right(finish)) => self.settling.push(finish.boxed()),
            None => drop(self.running.spawn(async {
                match begin.await {
                    Left(answered) => answered,
                    Right(finish) => finish.await,
                }
            })),
        }
        None
    }
}
