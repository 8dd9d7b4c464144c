//! Connections that can stall in either direction, or break.
//!
//! A stall delivers its bytes late. A break loses those in flight, after which the sender may
//! repeat a message that did arrive. And all that a connection carried can arrive again, later.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use async_trait::async_trait;
use futures::StreamExt;
use futures::channel::mpsc;
use ostraca_runtime::{Connection, Listener, Transport};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, ReadBuf};

pub type Host = &'static str;

#[derive(Clone, Default)]
pub struct Network(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    listeners: BTreeMap<Host, mpsc::UnboundedSender<Box<dyn Connection>>>,
    /// Nothing passes from the first to the second. A direction can be stalled several times over.
    stalls: Vec<(Host, Host)>,
    last_end: u64,
    ends: BTreeMap<u64, EndState>,
    /// By the id of the end that dialled.
    said: BTreeMap<u64, Said>,
}

/// The start of what was sent on one connection.
#[derive(Clone)]
pub struct Said {
    to: Host,
    bytes: Vec<u8>,
}

const RECORDED_BYTES: usize = 128 << 10;
/// More than a server sends on a connection that carries no call.
const GREETING_BYTES: usize = 128;

struct EndState {
    hosts: (Host, Host),
    is_broken: bool,
    reader: Option<Waker>,
}

impl Network {
    pub fn of(&self, host: Host) -> impl Transport + use<> {
        Interface { network: self.clone(), host }
    }

    pub fn stall(&self, directions: &[(Host, Host)]) {
        self.0.lock().stalls.extend(directions);
    }

    pub fn resume(&self, directions: &[(Host, Host)]) {
        let mut state = self.0.lock();
        for direction in directions {
            let at =
                state.stalls.iter().position(|stall| stall == direction).expect("it was stalled");
            state.stalls.remove(at);
        }
        state.ends.values_mut().filter_map(|end| end.reader.take()).for_each(Waker::wake);
    }

    /// Returns whether there were any.
    pub fn break_connections(&self, hosts: [Host; 2]) -> bool {
        let (mut state, mut any) = (self.0.lock(), false);
        for end in state
            .ends
            .values_mut()
            .filter(|end| BTreeSet::from(<[Host; 2]>::from(end.hosts)) == hosts.into())
        {
            (end.is_broken, any) = (true, true);
            end.reader.take().into_iter().for_each(Waker::wake);
        }
        any
    }

    /// The connections that carried a master's orders, or a server's edits and no user's call.
    /// Every message on these is meant to be safe to get late and twice.
    pub fn repeatable(&self) -> Vec<Said> {
        let is_repeatable = |said: &&Said| {
            let text = String::from_utf8_lossy(&said.bytes);
            text.contains("existing")
                || (text.contains("known_version") && !text.contains("projects/"))
        };
        self.0.lock().said.values().filter(is_repeatable).cloned().collect()
    }

    /// Says it all again on a new connection. Returns whether any call was answered.
    pub async fn repeat(&self, said: Said) -> bool {
        let Ok(connection) = self.of("echo").connect(said.to).await else { return false };
        let ((mut reader, mut writer), mut answers) = (tokio::io::split(connection), Vec::new());
        let talk =
            async { tokio::join!(writer.write_all(&said.bytes), reader.read_to_end(&mut answers)) };
        tokio::time::timeout(std::time::Duration::from_secs(2), talk).await.ok();
        answers.len() > GREETING_BYTES
    }

    fn end(&self, pipe: DuplexStream, hosts: (Host, Host)) -> End {
        let state = &mut *self.0.lock();
        state.last_end += 1;
        state.ends.insert(state.last_end, EndState { hosts, is_broken: false, reader: None });
        End { pipe, id: state.last_end, network: self.clone() }
    }
}

struct Interface {
    network: Network,
    host: Host,
}

#[async_trait]
impl Transport for Interface {
    async fn listen(&self, address: &str) -> io::Result<Listener> {
        let (backlog, accepted) = mpsc::unbounded();
        let _old = self.network.0.lock().listeners.insert(self.host, backlog);
        Ok(Listener { address: address.to_owned(), connections: accepted.map(Ok).boxed() })
    }

    async fn connect(&self, address: &str) -> io::Result<Box<dyn Connection>> {
        let found = self
            .network
            .0
            .lock()
            .listeners
            .get_key_value(address)
            .map(|(host, backlog)| (*host, backlog.clone()));
        let (host, backlog) = found.ok_or(io::ErrorKind::ConnectionRefused)?;
        let (near, far) = tokio::io::duplex(64 << 10);
        backlog
            .unbounded_send(Box::new(self.network.end(far, (self.host, host))))
            .or(Err(io::ErrorKind::ConnectionRefused))?;
        let near = self.network.end(near, (host, self.host));
        self.network.0.lock().said.insert(near.id, Said { to: host, bytes: Vec::new() });
        Ok(Box::new(near))
    }
}

/// Reads what the first of its hosts has sent to the second.
struct End {
    pipe: DuplexStream,
    id: u64,
    network: Network,
}

impl AsyncRead for End {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        {
            let State { ends, stalls, .. } = &mut *self.network.0.lock();
            let end = ends.get_mut(&self.id).expect("it is listed until it is dropped");
            end.reader = Some(context.waker().clone());
            if stalls.contains(&end.hosts) {
                return Poll::Pending;
            }
            if end.is_broken {
                return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
            }
        }
        Pin::new(&mut self.pipe).poll_read(context, buffer)
    }
}

impl AsyncWrite for End {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = std::task::ready!(Pin::new(&mut self.pipe).poll_write(context, bytes))?;
        if let Some(said) = self.network.0.lock().said.get_mut(&self.id) {
            said.bytes.extend_from_slice(&bytes[..written.min(RECORDED_BYTES - said.bytes.len())]);
        }
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.pipe).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.pipe).poll_shutdown(context)
    }
}

impl Drop for End {
    fn drop(&mut self) {
        let _outside_the_lock = self.network.0.lock().ends.remove(&self.id);
    }
}
