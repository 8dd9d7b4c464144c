//! A response body whose bytes are counted until the connection has written them.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::Frame;
use ostraca_proto::Outbox;
use ostraca_runtime::Charge;
use tonic::Status;
use tonic::body::Body;

use crate::access::SharedCaller;

/// The charge for the call itself covers this much.
const SMALL_FRAME_BYTES: usize = 2 << 10;

pub struct Answer {
    body: Body,
    call: Arc<Charge>,
    outbox: Outbox,
    /// Revoking its token ends the answer.
    caller: Option<SharedCaller>,
}

struct Unsent {
    bytes: Bytes,
    _call: Arc<Charge>,
    _own: Option<Charge>,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Answer {
    pub fn new(body: Body, call: Charge, outbox: Outbox, caller: Option<SharedCaller>) -> Self {
        Self { body, call: Arc::new(call), outbox, caller }
    }
}

impl http_body::Body for Answer {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        if let Some(Err(revoked)) = self.caller.as_ref().map(|caller| caller.check_current()) {
            let mut trailers = Default::default();
            ostraca_proto::to_status(revoked).add_header(&mut trailers)?;
            (self.body, self.caller) = (Body::empty(), None);
            return Poll::Ready(Some(Ok(Frame::trailers(trailers))));
        }
        let polled = Pin::new(&mut self.body).poll_frame(context);
        let count = |bytes: Bytes| {
            let _own = (bytes.len() > SMALL_FRAME_BYTES).then(|| self.outbox.charge(bytes.len()));
            Bytes::from_owner(Unsent { bytes, _call: self.call.clone(), _own })
        };
        polled.map_ok(|frame| frame.map_data(count))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
