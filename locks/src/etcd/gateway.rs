//! The few calls that Ostraca makes to etcd's JSON gateway. There, bytes are base64, 64-bit
//! numbers are strings, and a field at its default is left out.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ostraca_model::{Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};

const CONNECT_TIME: Duration = Duration::from_secs(2);
const REQUEST_TIME: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Gateway {
    http: reqwest::Client,
    endpoints: Arc<[String]>,
    /// Moves on before each request and back after a success, so that an endpoint that hangs
    /// until the caller gives up is passed over too.
    turn: Arc<AtomicUsize>,
}

#[derive(Deserialize)]
pub struct Entry {
    key: String,
    #[serde(default)]
    value: String,
    pub mod_revision: String,
    pub lease: Option<String>,
}

impl Entry {
    pub fn key(&self) -> String {
        String::from_utf8_lossy(&BASE64_STANDARD.decode(&self.key).unwrap_or_default()).into()
    }

    pub fn value<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&BASE64_STANDARD.decode(&self.value).unwrap_or_default())
            .map_err(|fault| Error::damaged(format_args!("{} in etcd", self.key()), fault))
    }
}

pub fn key(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

/// Every key that starts with `folder` and a slash.
pub fn keys_under(folder: &str) -> Value {
    json!({ "key": key(&format!("{folder}/")), "range_end": key(&format!("{folder}0")) })
}

pub fn put(name: &str, value: &impl serde::Serialize, lease: Option<&str>) -> Value {
    let value = key(&json!(value).to_string());
    json!({ "request_put": { "key": key(name), "value": value, "lease": lease.unwrap_or("0") } })
}

pub fn delete(name: &str) -> Value {
    json!({ "request_delete_range": { "key": key(name) } })
}

/// A key that does not exist has revision 0.
pub fn has_revision(name: &str, revision: &str) -> Value {
    json!({ "key": key(name), "target": "MOD", "result": "EQUAL", "mod_revision": revision })
}

pub fn exists(name: &str) -> Value {
    json!({ "key": key(name), "target": "MOD", "result": "GREATER", "mod_revision": "0" })
}

pub fn text(field: &Value) -> Result<String> {
    let missing = || Error::unavailable("etcd's answer lacks a field");
    field.as_str().map(str::to_owned).ok_or_else(missing)
}

impl Gateway {
    pub fn new(endpoints: Vec<String>) -> Result<Self> {
        let http = reqwest::Client::builder().no_proxy().connect_timeout(CONNECT_TIME).build();
        let http = http.map_err(|error| Error::precondition(error.to_string()))?;
        Ok(Self { http, endpoints: endpoints.into(), turn: Arc::default() })
    }

    pub fn endpoints(&self) -> usize {
        self.endpoints.len()
    }

    async fn send(&self, path: &str, body: &Value, time: Duration) -> Result<reqwest::Response> {
        let turn = self.turn.fetch_add(1, Relaxed);
        let endpoint = &self.endpoints[turn % self.endpoints.len()];
        let request = self.http.post(format!("http://{endpoint}/v3/{path}")).timeout(time);
        let failed = |cause: &dyn std::fmt::Display| {
            Error::unavailable(format!("cannot use etcd at {endpoint}: {cause}"))
        };
        let response = request.body(body.to_string()).send().await.map_err(|error| {
            let error: &dyn std::error::Error = &error;
            failed(
                &std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error),
            )
        })?;
        let status = response.status();
        if !status.is_success() {
            let body = response.text().await.unwrap_or_default();
            return Err(failed(&format_args!(
                "{status} {:.200}",
                body.trim().escape_debug().to_string()
            )));
        }
        self.turn.store(turn, Relaxed);
        Ok(response)
    }

    pub async fn call(&self, path: &str, body: Value) -> Result<Value> {
        let broken = |fault: &dyn std::fmt::Display| {
            Error::unavailable(format!("etcd's answer to {path} is broken: {fault}"))
        };
        let answer = self.send(path, &body, REQUEST_TIME).await?.bytes().await;
        serde_json::from_slice(&answer.map_err(|fault| broken(&fault))?)
            .map_err(|fault| broken(&fault))
    }

    /// Returns whether all `conditions` held, and so `changes` were made.
    pub async fn transact(&self, conditions: &[Value], changes: &[Value]) -> Result<bool> {
        let answer =
            self.call("kv/txn", json!({ "compare": conditions, "success": changes })).await?;
        Ok(answer["succeeded"] == true)
    }

    /// The entries, and the revision that they were read at.
    pub async fn range(&self, keys: Value) -> Result<(Vec<Entry>, u64)> {
        let mut answer = self.call("kv/range", keys).await?;
        let revision = text(&answer["header"]["revision"])?.parse().unwrap_or_default();
        let entries: Option<Vec<Entry>> = serde_json::from_value(answer["kvs"].take())
            .map_err(|fault| Error::unavailable(format!("etcd's keys are broken: {fault}")))?;
        Ok((entries.unwrap_or_default(), revision))
    }

    /// Resolves when one of `keys` changes after `revision`. Fails if none has within `time`.
    pub async fn watch(&self, mut keys: Value, revision: u64, time: Duration) -> Result<()> {
        keys["start_revision"] = (revision + 1).to_string().into();
        let mut lines = self.send("watch", &json!({ "create_request": keys }), time).await?;
        // The first line only says that the watch has begun.
        let mut seen = 0;
        while seen < 2 {
            let chunk = lines.chunk().await.ok().flatten();
            let chunk = chunk.ok_or_else(|| Error::unavailable("the watch ended"))?;
            seen += chunk.iter().filter(|&&byte| byte == b'\n').count();
        }
        Ok(())
    }
}
