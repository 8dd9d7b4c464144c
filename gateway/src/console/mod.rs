//! The HTTP port: a read-only web console, `/metrics` and `/healthz`.

mod heat;
mod metrics;
mod rows;
mod status;

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{self, AUTHORIZATION, CONTENT_TYPE, HOST};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use axum::{Json, Router};
use ostraca_model::access::{CLUSTER, Level};
use ostraca_model::{Error, ErrorKind};

use crate::{Gateway, Vitals};
pub use metrics::Figure;
pub use status::tablet_json;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// What a route needs of its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// It tells nothing of the data.
    Nothing,
    Monitor,
    /// A token, whose right to the table the handler checks.
    Token,
}

pub struct Console {
    gateway: Arc<Gateway>,
    vitals: Arc<dyn Vitals>,
    /// This node's.
    address: String,
    /// The names that it may be reached by, beside `localhost` and addresses.
    hosts: Vec<String>,
    is_bucket: bool,
    peers: status::Peers,
    bands: heat::Bands,
    /// Rows are read whole before they are cut short, so pages are made one at a time.
    browsing: tokio::sync::Mutex<()>,
}

type Shared = State<Arc<Console>>;

macro_rules! asset {
    ($path:literal, $name:literal, $kind:literal) => {{
        let content = (
            [(CONTENT_TYPE, concat!($kind, "; charset=utf-8"))],
            include_str!(concat!("assets/", $name)),
        );
        ($path, Rule::Nothing, get(async move || content))
    }};
}

fn routes() -> Vec<(&'static str, Rule, MethodRouter<Arc<Console>>)> {
    vec![
        asset!("/", "index.html", "text/html"),
        asset!("/console.css", "console.css", "text/css"),
        asset!("/console.js", "console.js", "text/javascript"),
        asset!("/api.js", "api.js", "text/javascript"),
        asset!("/format.js", "format.js", "text/javascript"),
        asset!("/cluster.js", "cluster.js", "text/javascript"),
        asset!("/heat.js", "heat.js", "text/javascript"),
        asset!("/rows.js", "rows.js", "text/javascript"),
        ("/healthz", Rule::Nothing, get(health)),
        ("/metrics", Rule::Monitor, get(metrics::show)),
        ("/api/status", Rule::Monitor, get(status::show)),
        ("/api/heat", Rule::Monitor, get(heat::show)),
        ("/api/rows", Rule::Token, get(rows::show)),
    ]
}

impl Console {
    pub fn paths() -> impl Iterator<Item = &'static str> {
        routes().into_iter().map(|(path, ..)| path)
    }

    pub fn router(
        gateway: Arc<Gateway>,
        vitals: Arc<dyn Vitals>,
        address: String,
        mut hosts: Vec<String>,
        is_bucket: bool,
    ) -> Router {
        hosts.extend(
            ["localhost", address.rsplit_once(':').unwrap_or_default().0].map(str::to_owned),
        );
        let (peers, bands, browsing) = Default::default();
        let console =
            Arc::new(Self { gateway, vitals, address, hosts, is_bucket, peers, bands, browsing });
        let add = |router: Router<_>, (path, rule, handler): (_, _, MethodRouter<_>)| {
            router.route(path, handler.layer(from_fn_with_state((console.clone(), rule), guard)))
        };
        routes().into_iter().fold(Router::new(), add).with_state(console.clone())
    }

    /// A page elsewhere could point a name of its own at this machine, and read the answers.
    fn check_host(&self, host: Option<&HeaderValue>) -> Result<(), Error> {
        let authority = host.and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let name =
            authority.as_ref().map_or("", |authority| authority.host().trim_matches(['[', ']']));
        if name.parse::<IpAddr>().is_ok()
            || self.hosts.iter().any(|own| own.eq_ignore_ascii_case(name))
        {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "this node does not go by the name \"{name:.200}\"; add that with --http-host"
        )))
    }
}

async fn guard(
    State((console, rule)): State<(Arc<Console>, Rule)>,
    mut request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    // A load balancer's probe may name no host.
    if request.uri().path() != "/healthz" {
        console.check_host(request.headers().get(HOST))?;
    }
    if rule != Rule::Nothing {
        let authorization = request.headers().get(AUTHORIZATION).cloned();
        let caller = console
            .gateway
            .tokens
            .authenticate(authorization.as_ref().map(HeaderValue::as_bytes))
            .await?;
        if rule == Rule::Monitor {
            caller.require(Level::Monitor, CLUSTER)?;
        }
        request.extensions_mut().insert(caller);
    }
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    Ok((headers, next.run(request).await).into_response())
}

async fn health(State(console): Shared) -> Result<&'static str, Refusal> {
    console.vitals.health()?;
    Ok("ok\n")
}

struct Refusal(Error);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let code = match self.0.kind() {
            ErrorKind::InvalidArgument => StatusCode::BAD_REQUEST,
            ErrorKind::Unauthenticated => StatusCode::UNAUTHORIZED,
            ErrorKind::PermissionDenied => StatusCode::FORBIDDEN,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Unavailable | ErrorKind::Unknown => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (code, Json(serde_json::json!({ "error": self.0.to_string() }))).into_response()
    }
}
