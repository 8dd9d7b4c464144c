//! gRPC connections over the runtime's transport.

use hyper_util::rt::TokioIo;
use ostraca_runtime::Runtime;
use tonic::transport::{Channel, Endpoint};

/// HTTP/2's defaults suit web pages. They would stall bulk writes and scans.
pub const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;
const FRAME_BYTES: u32 = 1 << 20;
/// What a server may have sent of a scan that is not being read.
pub const SCAN_WINDOW_BYTES: u32 = 1 << 20;

/// One connection to `address`, made on first use and again whenever it breaks.
pub fn connect(runtime: &Runtime, address: &str) -> Channel {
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
    Endpoint::from_static("http://ostraca")
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .initial_stream_window_size(SCAN_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
        .connect_with_connector_lazy(connector)
}
