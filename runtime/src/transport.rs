//! Byte streams between nodes and clients: TCP, or pipes inside one process.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use futures::channel::mpsc;
use futures::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};

pub trait Connection: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Connection for T {}

impl tonic::transport::server::Connected for Box<dyn Connection> {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

pub struct Listener {
    /// Where others connect, with port 0 resolved.
    pub address: String,
    pub connections: BoxStream<'static, io::Result<Box<dyn Connection>>>,
}

#[async_trait]
pub trait Transport: Send + Sync {
    async fn listen(&self, address: &str) -> io::Result<Listener>;
    async fn connect(&self, address: &str) -> io::Result<Box<dyn Connection>>;
}

pub struct Tcp;

fn without_delay(stream: TcpStream) -> io::Result<Box<dyn Connection>> {
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

#[async_trait]
impl Transport for Tcp {
    async fn listen(&self, address: &str) -> io::Result<Listener> {
        let listener = TcpListener::bind(address).await?;
        let address = listener.local_addr()?.to_string();
        let connections = stream::poll_fn(move |context| {
            listener
                .poll_accept(context)
                .map(|accepted| Some(accepted.and_then(|(stream, _)| without_delay(stream))))
        });
        Ok(Listener { address, connections: connections.boxed() })
    }

    async fn connect(&self, address: &str) -> io::Result<Box<dyn Connection>> {
        without_delay(TcpStream::connect(address).await?)
    }
}

type Backlog = mpsc::UnboundedSender<Box<dyn Connection>>;

/// A network of in-process pipes, in which any text is an address.
#[derive(Clone, Default)]
pub struct MemoryNetwork(Arc<Mutex<BTreeMap<String, Backlog>>>);

const PIPE_BYTES: usize = 256 << 10;

#[async_trait]
impl Transport for MemoryNetwork {
    async fn listen(&self, address: &str) -> io::Result<Listener> {
        let mut listeners = self.0.lock();
        if listeners.get(address).is_some_and(|backlog| !backlog.is_closed()) {
            return Err(io::ErrorKind::AddrInUse.into());
        }
        let (backlog, accepted) = mpsc::unbounded();
        listeners.insert(address.to_owned(), backlog);
        Ok(Listener { address: address.to_owned(), connections: accepted.map(Ok).boxed() })
    }

    async fn connect(&self, address: &str) -> io::Result<Box<dyn Connection>> {
        let (near, far) = tokio::io::duplex(PIPE_BYTES);
        match self.0.lock().get(address).map(|backlog| backlog.unbounded_send(Box::new(far))) {
            Some(Ok(())) => Ok(Box::new(near)),
            _ => Err(io::ErrorKind::ConnectionRefused.into()),
        }
    }
}
