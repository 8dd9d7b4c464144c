//! gRPC connections over the runtime's transport.

use std::task::{Context, Poll};

use hyper_util::rt::TokioIo;
use ostraca_runtime::Runtime;
use tonic::body::Body;
use tonic::codegen::http::header::AUTHORIZATION;
use tonic::codegen::http::{HeaderValue, Request};
use tonic::transport::{self, Endpoint};
use tower::Service;

/// HTTP/2's defaults suit web pages. They would stall bulk writes and scans.
pub const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;
const FRAME_BYTES: u32 = 1 << 20;
/// What a server may have sent of a scan that is not being read.
pub const SCAN_WINDOW_BYTES: u32 = 1 << 20;

/// A connection that adds the transport's token to each call.
#[derive(Clone)]
pub struct Channel {
    connection: transport::Channel,
    authorization: Option<HeaderValue>,
}

impl Service<Request<Body>> for Channel {
    type Response = <transport::Channel as Service<Request<Body>>>::Response;
    type Error = transport::Error;
    type Future = transport::channel::ResponseFuture;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.connection.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        request
            .headers_mut()
            .extend(self.authorization.clone().map(|value| (AUTHORIZATION, value)));
        self.connection.call(request)
    }
}

/// A request with the header by which Cloud Bigtable routes it. `field` holds the resource's name.
pub fn routed<T>(field: &str, name: &str, message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    if let Ok(value) = format!("{field}={}", name.replace('/', "%2F")).parse() {
        request.metadata_mut().insert("x-goog-request-params", value);
    }
    request
}

/// One connection to `address`, made on first use and again whenever it breaks.
pub fn connect(runtime: &Runtime, address: &str) -> Channel {
    let transport = runtime.transport();
    // A token that no header can hold is sent escaped, to be refused like any wrong one.
    let header =
        |token: &str| format!("Bearer {}", token.trim().as_bytes().escape_ascii()).parse().ok();
    let (authorization, mut endpoint) =
        (transport.token().and_then(header), Endpoint::from_static("http://ostraca"));
    if let (true, Ok(origin)) = (transport.is_encrypted(), format!("https://{address}").parse()) {
        endpoint = endpoint.origin(origin);
    }
    let (runtime, address) = (runtime.clone(), address.to_owned());
    let connector = tower::service_fn(move |_| {
        let (runtime, address) = (runtime.clone(), address.clone());
        async move {
            let connection = runtime.transport().connect(&address).await;
            connection.map(TokioIo::new).map_err(|error| {
                std::io::Error::new(error.kind(), format!("cannot connect to {address}: {error}"))
            })
        }
    });
    let connection = endpoint
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .initial_stream_window_size(SCAN_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
        .connect_with_connector_lazy(connector);
    Channel { connection, authorization }
}
