//! Who a call is from, and which session it is for. Another that has taken its address refuses it.

use std::sync::Arc;

use ostraca_model::access::Caller;
use ostraca_model::{Error, ErrorKind, Peer, Result, SessionId};
use ostraca_runtime::Runtime;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::{Request, Status};

use crate::Channel;

const HEADER: &str = "ostraca-session";

pub type PeerChannel = InterceptedService<Channel, Addressee>;

#[derive(Clone)]
pub struct Addressee(SessionId);

impl Interceptor for Addressee {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert(HEADER, self.0.0.into());
        Ok(request)
    }
}

pub fn connect_to_peer(runtime: &Runtime, peer: &Peer) -> PeerChannel {
    InterceptedService::new(crate::connect(runtime, &peer.address), Addressee(peer.session))
}

pub fn addressee<T>(request: &Request<T>) -> Result<SessionId> {
    let session = request.metadata().get(HEADER).and_then(|text| text.to_str().ok()?.parse().ok());
    session.map(SessionId).ok_or_else(|| Error::invalid(format!("the call has no {HEADER} header")))
}

/// Who the front door has found the caller to be.
pub fn caller<T>(request: &Request<T>) -> Result<Arc<Caller>> {
    let unchecked =
        || Error::new(ErrorKind::Unauthenticated, "the call has not been authenticated");
    request.extensions().get().cloned().ok_or_else(unchecked)
}
