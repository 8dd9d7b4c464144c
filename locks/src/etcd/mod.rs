//! Sessions in etcd.
//!
//! A member has two keys. `alive/ID` hangs on an etcd lease, so renewing writes nothing and etcd
//! does the timing. `member/ID` does not, and outlasts a lapse. Revoking deletes it if `alive/ID`
//! is gone, and resuming puts `alive/ID` back if it is still there; so only one of them can win.

mod gateway;

use std::collections::BTreeSet;
use std::time::Duration;

use async_trait::async_trait;
use ostraca_model::{Error, Member, Result, SessionId};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use crate::{Backend, Roster};
use gateway::{Gateway, delete, exists, has_revision, key, keys_under, put, text};

/// A connection to one etcd cluster.
#[derive(Clone)]
pub struct Etcd {
    gateway: Gateway,
    cluster_id: String,
}

impl Etcd {
    /// `url` is `etcd://HOST:PORT`, with any further members after commas.
    pub async fn connect(url: &str) -> Result<Self> {
        let has_port = |endpoint: &&str| {
            endpoint.rsplit_once(':').is_some_and(|(host, port)| {
                !host.is_empty() && !host.contains(['/', '@']) && port.parse::<u16>().is_ok()
            })
        };
        let endpoints =
            url.strip_prefix("etcd://").map(|list| list.trim_end_matches('/').split(','));
        let endpoints = endpoints.filter(|list| list.clone().all(|one| has_port(&one)));
        let endpoints = endpoints.ok_or_else(|| {
            Error::invalid(format!("{url:?} is not of the form etcd://HOST:PORT[,HOST:PORT...]"))
        })?;
        let gateway = Gateway::new(endpoints.map(str::to_owned).collect())?;
        let ask = || gateway.call("kv/range", json!({ "key": key("/ostraca") }));
        let mut answer = ask().await;
        for _ in 1..gateway.endpoints() {
            if answer.is_err() {
                answer = ask().await;
            }
        }
        Ok(Self { cluster_id: text(&answer?["header"]["cluster_id"])?, gateway })
    }

    /// The same through whichever member it is reached.
    pub fn cluster_id(&self) -> &str {
        &self.cluster_id
    }

    pub(crate) async fn join(&self, namespace: u64, member: &Member) -> Result<InEtcd> {
        let session = member.peer.session;
        let joined = InEtcd {
            gateway: self.gateway.clone(),
            folder: format!("/ostraca/{namespace:016x}"),
            session,
            lease: member.lease,
            lease_id: Mutex::default(),
            seen: Mutex::default(),
        };
        let lease_id = joined.grant().await?;
        let keys = [
            put(&joined.member_key(session), member, None),
            put(&joined.alive_key(session), &session, Some(&lease_id)),
        ];
        self.gateway.transact(&[], &keys).await?;
        *joined.lease_id.lock() = lease_id;
        Ok(joined)
    }
}

pub struct InEtcd {
    gateway: Gateway,
    folder: String,
    session: SessionId,
    lease: Duration,
    /// The etcd lease that this session's `alive` key hangs on, or last did.
    lease_id: Mutex<String>,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    revision: u64,
    /// The revision of the `master` key, if that names no member.
    vacancy: Option<String>,
}

impl InEtcd {
    fn member_key(&self, session: SessionId) -> String {
        format!("{}/member/{session}", self.folder)
    }

    fn alive_key(&self, session: SessionId) -> String {
        format!("{}/alive/{session}", self.folder)
    }

    fn master_key(&self) -> String {
        format!("{}/master", self.folder)
    }

    async fn grant(&self) -> Result<String> {
        let seconds = self.lease.as_secs_f64().ceil().to_string();
        text(&self.gateway.call("lease/grant", json!({ "TTL": seconds })).await?["ID"])
    }

    /// Returns false if the etcd lease has expired.
    async fn keep_alive(&self) -> Result<bool> {
        let request = json!({ "ID": *self.lease_id.lock() });
        let answer = self.gateway.call("lease/keepalive", request).await?;
        text(&answer["result"]["ID"])?;
        Ok(answer["result"]["TTL"].as_str().is_some_and(|seconds| seconds != "0"))
    }
}

#[async_trait]
impl Backend for InEtcd {
    async fn renew(&self) -> Result<bool> {
        let (member, alive) = (self.member_key(self.session), self.alive_key(self.session));
        while !self.keep_alive().await? {
            let resume = [put(&alive, &self.session, Some(&self.grant().await?))];
            self.gateway.transact(&[exists(&member), has_revision(&alive, "0")], &resume).await?;
            // An earlier try whose answer was lost may be the one that holds the key.
            let (found, _) = self.gateway.range(json!({ "key": key(&alive) })).await?;
            if let Some(lease_id) = found.into_iter().find_map(|entry| entry.lease) {
                *self.lease_id.lock() = lease_id;
            } else if !self.gateway.transact(&[exists(&member)], &[]).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn observe(&self) -> Result<Roster> {
        let (entries, revision) = self.gateway.range(keys_under(&self.folder)).await?;
        let (mut roster, mut alive) = (Roster::default(), BTreeSet::<SessionId>::new());
        let mut master_revision = "0".to_owned();
        for entry in entries {
            match entry.key().split('/').nth(3) {
                Some("member") => {
                    let member: Member = entry.value()?;
                    roster.members.insert(member.peer.session, member);
                }
                Some("alive") => alive.extend([entry.value::<SessionId>()?]),
                _ => (roster.master, master_revision) = (Some(entry.value()?), entry.mod_revision),
            }
        }
        roster.master.take_if(|master| !roster.members.contains_key(master));
        roster.lapsed = roster.members.keys().filter(|id| !alive.contains(id)).copied().collect();
        let vacancy = roster.master.is_none().then_some(master_revision);
        *self.seen.lock() = Seen { revision, vacancy };
        Ok(roster)
    }

    async fn changed(&self) {
        let (revision, soonest_retry) =
            (self.seen.lock().revision, Instant::now() + self.lease / 20);
        if self.gateway.watch(keys_under(&self.folder), revision, self.lease).await.is_err() {
            sleep_until(soonest_retry).await;
        }
    }

    async fn revoke(&self, session: SessionId) -> Result<()> {
        let has_lapsed = has_revision(&self.alive_key(session), "0");
        self.gateway.transact(&[has_lapsed], &[delete(&self.member_key(session))]).await.map(drop)
    }

    async fn stand(&self) -> Result<()> {
        let Some(vacancy) = self.seen.lock().vacancy.clone() else { return Ok(()) };
        let (master, member) = (self.master_key(), self.member_key(self.session));
        let conditions = [has_revision(&master, &vacancy), exists(&member)];
        self.gateway.transact(&conditions, &[put(&master, &self.session, None)]).await.map(drop)
    }

    async fn leave(&self) -> Result<()> {
        let keys = [self.member_key(self.session), self.alive_key(self.session)];
        self.gateway.transact(&[], &keys.map(|name| delete(&name))).await.map(drop)
    }
}
