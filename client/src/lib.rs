//! The Rust client for Ostraca.
//!
//! It caches where each tablet is and talks straight to the owner. Concurrent calls share one
//! stream to each server. While a tablet is split, moved or recovered, calls wait and scans carry
//! on where they were.
//!
//! ```no_run
//! use futures::TryStreamExt;
//! use ostraca_client::mutations::{SERVER_TIME, set};
//! use ostraca_client::{Client, FamilySettings, Filter, Query};
//!
//! # async fn example() -> ostraca_client::Result<()> {
//! let client = Client::connect("127.0.0.1:8086");
//! let pages = client.create_table("pages", &[("html", FamilySettings::default())], vec![]).await?;
//! pages.mutate("org.example/a", vec![set("html", "body", SERVER_TIME, "<p>Hi")]).await?;
//!
//! let body = pages.latest("org.example/a", "html", "body").await?;
//! assert_eq!(body.unwrap().value, "<p>Hi");
//!
//! let mut rows = pages.scan(Query::prefix("org.example/").filter(Filter::new().latest(1)));
//! while let Some(row) = rows.try_next().await? {
//!     println!("{:?} has {} cells", row.key, row.cells.len());
//! }
//! # Ok(())
//! # }
//! ```
//!
//! # Errors
//!
//! [`ErrorKind::Unavailable`] means that nothing was applied. [`ErrorKind::Unknown`] means that a
//! write may have been: its server failed before answering, and a repeat could count twice. That
//! concerns increments, appends, conditional writes, and cells that take the server's time. To
//! have a plain write repeated safely, give it timestamps or [a token](mutations::entry_once).
#![warn(missing_docs)]

mod admin;
mod api;
mod bulk;
mod contacts;
mod filter;
pub mod mutations;
mod query;
#[doc(hidden)]
pub mod routing;
mod table;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use ostraca_proto::{Channel, Outbox};
use ostraca_runtime::{Runtime, Secured, Tls};

pub use bulk::BulkWriter;
pub use filter::Filter;
pub use ostraca_model::{
    Aggregator, Error, ErrorKind, FamilySettings, OwnedCell as Cell, Result, Row, RowRange,
    VersionRule,
};
pub use query::Query;
pub use table::Table;

/// The messages of the public services.
pub mod proto {
    pub use ostraca_proto::{Channel, admin, data, v1};
}

use contacts::Contacts;
use routing::Router;

/// How a [`Client`] behaves.
#[derive(Clone)]
pub struct Options {
    /// With `instance`, the namespace of the table names. Both default to `local`.
    pub project: String,
    /// See `project`.
    pub instance: String,
    /// How long a call waits for rows that have no server. The default is a minute.
    pub hold: Duration,
    /// Sends every call once, to the endpoint, through the Bigtable API. Choose this where the
    /// servers' own addresses cannot be reached, as behind a load balancer. Scans then end if the
    /// endpoint fails, and a write that is safe to repeat may have been applied despite
    /// [`ErrorKind::Unavailable`].
    pub through_gateway: bool,
    /// The access token, if the cluster needs one. It is sent without TLS only to a loopback
    /// endpoint, or one that begins with `http://`.
    pub token: Option<String>,
    /// The PEM certificates that an `https://` endpoint is checked against, if not the system's.
    pub ca_file: Option<std::path::PathBuf>,
    /// The clock and network to use, if not the real ones.
    pub runtime: Option<Runtime>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            project: "local".to_owned(),
            instance: "local".to_owned(),
            hold: Duration::from_mins(1),
            through_gateway: false,
            token: None,
            ca_file: None,
            runtime: None,
        }
    }
}

/// A cluster, and the instance that short table names refer to. Clones share the connections.
#[derive(Clone)]
pub struct Client(Arc<Parts>);

struct Parts {
    channel: Channel,
    is_encrypted: bool,
    instance: String,
    hold: Duration,
    router: Arc<Router>,
    /// Also set once the endpoint has turned out to be another server of the Bigtable API.
    through_gateway: AtomicBool,
}

impl Client {
    /// `endpoint` is any node's `HOST:PORT`, or `https://HOST:PORT` for TLS. Connections are made
    /// on first use.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn connect(endpoint: &str) -> Self {
        Self::with_options(endpoint, Options::default())
    }

    /// Like [`Self::connect`].
    pub fn with_options(endpoint: &str, options: Options) -> Self {
        let Options { project, instance, hold, through_gateway, token, ca_file, runtime } = options;
        let endpoint = endpoint.trim_end_matches('/');
        let allows_plain = endpoint.starts_with("http://")
            || endpoint.starts_with("localhost:")
            || endpoint.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_loopback());
        let (tls, endpoint) = match endpoint.strip_prefix("https://") {
            Some(address) if address.contains(':') => (true, address.to_owned()),
            Some(host) => (true, format!("{host}:443")),
            None => (false, endpoint.trim_start_matches("http://").to_owned()),
        };
        let token = token.filter(|_| tls || allows_plain);
        let transport = Secured { tls: tls.then(|| Tls::trusting(ca_file)), token };
        let runtime =
            runtime.unwrap_or_else(|| Runtime::over(transport, tokio::runtime::Handle::current()));
        let channel = ostraca_proto::connect(&runtime, &endpoint);
        let contacts = Contacts::new(runtime.clone(), endpoint, channel.clone(), hold);
        Self(Arc::new(Parts {
            channel,
            is_encrypted: tls,
            instance: format!("projects/{project}/instances/{instance}"),
            hold,
            router: Router::new(runtime, Arc::new(contacts), None, Outbox::new(usize::MAX)),
            through_gateway: through_gateway.into(),
        }))
    }

    /// `projects/PROJECT/instances/INSTANCE`.
    pub fn instance(&self) -> &str {
        &self.0.instance
    }

    /// A handle on a table, or on a snapshot as `TABLE@SNAPSHOT`. It costs no request.
    pub fn table(&self, id: &str) -> Table {
        Table { client: self.clone(), name: format!("{}/tables/{id}", self.instance()).into() }
    }
}
