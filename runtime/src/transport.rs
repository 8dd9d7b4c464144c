//! Byte streams between nodes and clients: TCP, or whatever a test passes in.

use std::io;

use async_trait::async_trait;
use futures::stream::{self, BoxStream, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};

pub trait Connection: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Connection for T {}

pub struct Listener {
    /// Where others connect, with port 0 resolved.
    pub address: String,
    pub connections: BoxStream<'static, io::Result<Box<dyn Connection>>>,
}

#[async_trait]
pub trait Transport: Send + Sync {
    async fn listen(&self, address: &str) -> io::Result<Listener>;
    async fn connect(&self, address: &str) -> io::Result<Box<dyn Connection>>;

    fn is_encrypted(&self) -> bool {
        false
    }

    /// What calls over it show as their bearer token.
    fn token(&self) -> Option<&str> {
        None
    }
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
