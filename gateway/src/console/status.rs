//! `/api/status`: the master's view of the cluster, with each node's own counts of calls.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use futures::future::join_all;
use ostraca_model::text::escaped;
use ostraca_proto::control::node_client::NodeClient;
use ostraca_proto::v1::{GetStatusRequest, ServerStatus, TabletStatus};
use ostraca_proto::{BUCKET_BOUNDS_MICROS, Channel, connect};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Console, Refusal, Shared};

const ANSWER_TIME: Duration = Duration::from_secs(1);

pub type Peers = Mutex<BTreeMap<String, NodeClient<Channel>>>;

pub async fn show(State(console): Shared) -> Result<Json<Value>, Refusal> {
    let status = console.gateway.status(GetStatusRequest { all_tablets: true }).await?;
    let is_listed =
        |address: &String| status.servers.iter().any(|server| server.address == *address);
    console.peers.lock().retain(|address, _| is_listed(address));
    let departed = console.vitals.departed().into_iter().filter(|(address, _)| !is_listed(address));
    let departed = departed
        .map(|(address, since_micros)| json!({ "address": address, "since_micros": since_micros }));
    let departed: Value = departed.collect();
    let servers = join_all(status.servers.iter().map(|server| console.with_calls(server))).await;
    Ok(Json(json!({
        "now_micros": console.gateway.runtime.now_micros(),
        "node": console.address,
        "master": status.master,
        "store": status.store,
        "lock_service": status.lock_service,
        "is_bucket": console.is_bucket,
        "bucket_bounds_micros": BUCKET_BOUNDS_MICROS,
        "servers": servers,
        "departed": departed,
        "tables": status.tables,
        "tablets": status.tablets.iter().map(tablet_json).collect::<Value>(),
    })))
}

/// With its keys escaped, and its motion by name.
pub fn tablet_json(tablet: &TabletStatus) -> Value {
    let mut object = json!(tablet);
    object["start_key"] = escaped(&tablet.start_key).into();
    object["end_key"] = escaped(&tablet.end_key).into();
    object["motion"] = tablet.motion_name().into();
    object
}

impl Console {
    async fn with_calls(&self, server: &ServerStatus) -> Value {
        let open = || NodeClient::new(connect(&self.gateway.runtime, &server.address));
        let mut node = self.peers.lock().entry(server.address.clone()).or_insert_with(open).clone();
        let mut object = json!(server);
        match timeout(ANSWER_TIME, node.get_calls(())).await {
            Ok(Ok(calls)) => object["calls"] = json!(calls.into_inner()),
            _ => (object["calls"], object["state"]) = (json!([]), json!("unreachable")),
        }
        object
    }
}
