//! TCP with TLS, a bearer token, or both.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, future};
use tokio::sync::OnceCell;
use tokio::time::timeout;
use tokio_rustls::rustls::crypto::{CryptoProvider, aws_lc_rs};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{
    ClientConfig, ConfigBuilder, ConfigSide, RootCertStore, ServerConfig, WantsVerifier,
    WantsVersions,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::{Connection, Listener, Tcp, Transport};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const HANDSHAKES_AT_ONCE: usize = 4096;

#[derive(Clone, Default)]
pub struct Secured {
    pub tls: Option<Tls>,
    pub token: Option<String>,
}

#[derive(Clone)]
pub struct Tls {
    ca_file: Option<PathBuf>,
    connector: Arc<OnceCell<TlsConnector>>,
    identity: Option<ServerConfig>,
}

fn with_defaults<S: ConfigSide>(
    builder: fn(Arc<CryptoProvider>) -> ConfigBuilder<S, WantsVersions>,
) -> ConfigBuilder<S, WantsVerifier> {
    let builder = builder(Arc::new(aws_lc_rs::default_provider()));
    builder.with_safe_default_protocol_versions().expect("the default provider has them")
}

fn server_name(address: &str) -> io::Result<ServerName<'static>> {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    ServerName::try_from(host.to_owned()).map_err(io::Error::other)
}

fn unreadable(path: &Path, error: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("cannot read {}: {error}", path.display()))
}

fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let found =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let found = found.map_err(|error| unreadable(path, error))?;
    if found.is_empty() { Err(unreadable(path, "it holds no PEM certificate")) } else { Ok(found) }
}

impl Tls {
    /// Trusts the certificates in `ca_file`, or else the system's.
    pub fn trusting(ca_file: Option<PathBuf>) -> Self {
        Self { ca_file, connector: Arc::default(), identity: None }
    }

    /// Lets it listen.
    pub fn with_identity(self, chain: &Path, key: &Path) -> io::Result<Self> {
        let private = PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable(key, error))?;
        let identity = with_defaults(ServerConfig::builder_with_provider)
            .with_no_client_auth()
            .with_single_cert(certificates(chain)?, private);
        Ok(Self { identity: Some(identity.map_err(|error| unreadable(key, error))?), ..self })
    }

    /// `protocol` is the one that ALPN offers.
    pub fn wrap(&self, listener: Listener, protocol: &str) -> io::Result<Listener> {
        let acceptor = self.acceptor(protocol)?;
        let shake_hands = move |connection| {
            let handshake =
                crate::Task::spawn(timeout(HANDSHAKE_TIME, acceptor.accept(connection)));
            // A failure is that client's alone.
            async { Ok(handshake.await.ok().and_then(Result::ok)) }
        };
        let connections =
            (listener.connections.map_ok(shake_hands).try_buffer_unordered(HANDSHAKES_AT_ONCE))
                .try_filter_map(|secured| {
                    future::ok(secured.map(|stream| Box::new(stream) as Box<dyn Connection>))
                });
        Ok(Listener { connections: connections.boxed(), ..listener })
    }

    /// Shakes hands with itself, as another node that is set up alike would at this address.
    pub async fn check_own_identity(&self, address: &str) -> io::Result<()> {
        let (near, far) = tokio::io::duplex(1 << 16);
        let connect = self.connector().await?.connect(server_name(address)?, near);
        tokio::join!(connect, self.acceptor("h2")?.accept(far)).0.map(drop)
    }

    fn acceptor(&self, protocol: &str) -> io::Result<TlsAcceptor> {
        let mut identity =
            self.identity.clone().ok_or_else(|| io::Error::other("there is no certificate"))?;
        identity.alpn_protocols = vec![protocol.into()];
        Ok(Arc::new(identity).into())
    }

    async fn connector(&self) -> io::Result<&TlsConnector> {
        let build = async || {
            let system = || Ok(rustls_native_certs::load_native_certs().certs);
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(
                self.ca_file.as_deref().map_or_else(system, certificates)?,
            );
            let mut config = with_defaults(ClientConfig::builder_with_provider)
                .with_root_certificates(roots)
                .with_no_client_auth();
            config.alpn_protocols = vec!["h2".into()];
            Ok(Arc::new(config).into())
        };
        self.connector.get_or_try_init(build).await
    }
}

#[async_trait]
impl Transport for Secured {
    async fn listen(&self, address: &str) -> io::Result<Listener> {
        let listener = Tcp.listen(address).await?;
        match &self.tls {
            Some(tls) => tls.wrap(listener, "h2"),
            None => Ok(listener),
        }
    }

    async fn connect(&self, address: &str) -> io::Result<Box<dyn Connection>> {
        let Some(tls) = &self.tls else { return Tcp.connect(address).await };
        let name = server_name(address)?;
        Ok(Box::new(tls.connector().await?.connect(name, Tcp.connect(address).await?).await?))
    }

    fn is_encrypted(&self) -> bool {
        self.tls.is_some()
    }

    fn token(&self) -> Option<&str> {
        self.token.as_deref()
    }
}
