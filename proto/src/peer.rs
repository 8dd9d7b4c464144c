//! Calls that are meant for one session. Another that has taken its address refuses them.

use ostraca_model::{Error, Peer, Result, SessionId};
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
