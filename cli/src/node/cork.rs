//! Gathers a connection's small writes until its task has served a round of calls. HTTP/2 would
//! otherwise make a system call for nearly every answer.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use ostraca_runtime::Connection;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

const MOST_GATHERED_BYTES: usize = 32 << 10;

/// Flushing it does nothing. Its task must call [`Self::poll_send`] before it waits.
#[derive(Clone)]
pub struct Corked(Arc<Mutex<Parts>>);

struct Parts {
    connection: Box<dyn Connection>,
    gathered: Vec<u8>,
}

impl Corked {
    pub fn new(connection: Box<dyn Connection>) -> Self {
        Self(Arc::new(Mutex::new(Parts { connection, gathered: Vec::new() })))
    }

    pub fn poll_send(&self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Parts { connection, gathered } = &mut *self.0.lock();
        while !gathered.is_empty() {
            match ready!(Pin::new(&mut *connection).poll_write(context, gathered))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                sent => drop(gathered.drain(..sent)),
            }
        }
        Pin::new(connection).poll_flush(context)
    }
}

impl AsyncRead for Corked {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().connection).poll_read(context, buffer)
    }
}

impl AsyncWrite for Corked {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let bytes: usize = parts.iter().map(|part| part.len()).sum();
        if self.0.lock().gathered.len() + bytes > MOST_GATHERED_BYTES {
            ready!(self.poll_send(context))?;
        }
        let Parts { connection, gathered } = &mut *self.0.lock();
        if bytes > MOST_GATHERED_BYTES {
            return Pin::new(connection).poll_write_vectored(context, parts);
        }
        parts.iter().for_each(|part| gathered.extend_from_slice(part));
        Poll::Ready(Ok(bytes))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(context))?;
        Pin::new(&mut self.0.lock().connection).poll_shutdown(context)
    }
}
