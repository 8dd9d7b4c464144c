//! A request body that stops before each large message until there is room for it.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures::future::{BoxFuture, FutureExt};
use http_body::Frame;
use ostraca_model::limits;
use ostraca_runtime::{Charge, Task};
use tonic::Status;
use tonic::body::Body;

use super::{Intake, STREAM_WINDOW_BYTES, overloaded};

/// Smaller messages go straight in.
const SMALL_MESSAGE_BYTES: usize = 16 << 10;
/// A message that takes longer than this to arrive stops holding up the others.
const UPLOAD_TIME: Duration = Duration::from_secs(5);
/// A flag, and the message's length.
const PREFIX_BYTES: usize = 5;

pub struct Upload {
    body: Body,
    intake: Intake,
    /// Once the call has begun its answer this is gone, and messages are charged only on their way
    /// in.
    until_answered: Weak<Charge>,
    /// What has been received but not passed on.
    held: Bytes,
    prefix: [u8; PREFIX_BYTES],
    prefix_filled: usize,
    message_left: usize,
    waiting: Option<BoxFuture<'static, Charge>>,
    /// A large message's charge, and the timer that ends it early.
    arriving: Option<(Arc<Charge>, Task<()>)>,
}

impl Upload {
    pub fn new(body: Body, intake: Intake, until_answered: &Arc<Charge>) -> Self {
        Self {
            body,
            intake,
            until_answered: Arc::downgrade(until_answered),
            held: Bytes::new(),
            prefix: [0; PREFIX_BYTES],
            prefix_filled: 0,
            message_left: 0,
            waiting: None,
            arriving: None,
        }
    }

    /// How much of what is held can be passed on: all, or up to a large message's last prefix byte.
    fn follow_messages(&mut self) -> Result<usize, Status> {
        let mut at = 0;
        while at < self.held.len() && self.waiting.is_none() {
            if self.message_left > 0 {
                let step = self.message_left.min(self.held.len() - at);
                (at, self.message_left) = (at + step, self.message_left - step);
                if let Some((charge, _)) = self.arriving.take_if(|_| self.message_left == 0)
                    && let Some(call) = self.until_answered.upgrade()
                {
                    call.grow(charge.bytes());
                }
                continue;
            }
            self.prefix[self.prefix_filled] = self.held[at];
            self.prefix_filled = (self.prefix_filled + 1) % PREFIX_BYTES;
            if self.prefix_filled == 0 {
                let [_, length @ ..] = self.prefix;
                let bytes = u32::from_be_bytes(length) as usize;
                // Clients' services refuse a larger one by its prefix.
                if (SMALL_MESSAGE_BYTES..=limits::MESSAGE_BYTES).contains(&bytes) {
                    // That byte is held back, as the service sets memory aside on seeing it.
                    self.message_left = bytes + 1;
                    self.wait_for_room(bytes)?;
                    break;
                }
                self.message_left = bytes;
            }
            at += 1;
        }
        Ok(at)
    }

    fn wait_for_room(&mut self, bytes: usize) -> Result<(), Status> {
        let Intake { admitted, waiting } = self.intake.clone();
        // Failing a stream of calls would leave those that it has carried in doubt.
        if !admitted.has_room() && !waiting.has_room() && self.until_answered.strong_count() > 0 {
            return Err(overloaded());
        }
        let buffered = waiting.charge(bytes.min(STREAM_WINDOW_BYTES as usize));
        self.waiting = Some(Box::pin(async move {
            admitted.wait_for_room().await;
            drop(buffered);
            admitted.charge(bytes)
        }));
        Ok(())
    }
}

impl http_body::Body for Upload {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        loop {
            if let Some(waiting) = &mut self.waiting {
                let charge = Arc::new(ready!(waiting.poll_unpin(context)));
                let late = Arc::downgrade(&charge);
                let timer = Task::spawn(
                    tokio::time::sleep(UPLOAD_TIME)
                        .map(move |()| late.upgrade().iter().for_each(|charge| charge.release())),
                );
                (self.waiting, self.arriving) = (None, Some((charge, timer)));
            }
            if self.held.is_empty() {
                match ready!(Pin::new(&mut self.body).poll_frame(context)) {
                    Some(Ok(frame)) if frame.is_data() => {
                        self.held = frame.into_data().unwrap_or_default()
                    }
                    other => return Poll::Ready(other),
                }
            }
            if let passable @ 1.. = self.follow_messages()? {
                return Poll::Ready(Some(Ok(Frame::data(self.held.split_to(passable)))));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::stream;
    use http_body_util::{BodyExt, StreamBody};
    use ostraca_runtime::Budget;

    use super::*;

    #[tokio::test]
    async fn only_large_messages_wait_wherever_the_frames_are_cut() {
        let message =
            |bytes: usize| [&[0], &(bytes as u32).to_be_bytes()[..], &vec![0xff; bytes]].concat();
        let whole = [message(3), message(0), message(SMALL_MESSAGE_BYTES), message(1)].concat();
        for frame_bytes in [1, 2, 7, 15, whole.len()] {
            let frames = whole
                .chunks(frame_bytes)
                .map(|part| Ok::<_, Status>(Frame::data(Bytes::copy_from_slice(part))));
            let body = Body::new(StreamBody::new(stream::iter(Vec::from_iter(frames))));
            let budget = Budget::new(1);
            let (rival, call) = (budget.charge(1), Arc::new(budget.charge(0)));
            let (mut upload, mut passed) =
                (Upload::new(body, Intake::new(budget.clone()), &call), Vec::new());
            while let Some(frame) = upload.frame().now_or_never() {
                passed.extend(frame.unwrap().unwrap().into_data().unwrap());
            }
            assert_eq!(passed.len(), 8 + 5 + 4);
            drop(rival);
            passed.extend(upload.collect().await.unwrap().to_bytes());
            assert!(passed == whole);
            assert_eq!(budget.used_bytes(), SMALL_MESSAGE_BYTES);
        }
    }
}
