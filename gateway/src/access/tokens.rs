//! Bearer tokens. Their hashes are in one object of the store, so checking one needs no master.
//!
//! A node makes itself a token each time that it starts, and enters that hash there too. So it
//! takes the right to write the store to pass for a node, and reading the store reveals no secret.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bytes::Bytes;
use futures::FutureExt;
use ostraca_model::access::{Caller, Grant};
use ostraca_model::codec::Format;
use ostraca_model::{Error, ErrorKind, Result, check_id, limits};
use ostraca_proto::v1;
use ostraca_runtime::{Runtime, SharedFetch, uninterrupted};
use ostraca_store::{Store, Version};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::{SharedCaller, encode_grant, parse_grant};

const NAME: &str = "tokens";
const FORMAT: Format = Format { name: "token list", magic: *b"OTOK", version: 1 };
/// A revocation reaches every node within this.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Keeps callers with wrong tokens from running up the store's bill.
const PAUSE_BEFORE_READ: Duration = Duration::from_millis(100);
/// Beyond this many the oldest are dropped. A node that still runs enters itself again well before.
const MOST_NODES: usize = 2_000;

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    counter: u64,
    nonce: u64,
    tokens: BTreeMap<String, Token>,
    /// Each node's address and hash, oldest first.
    nodes: Vec<(String, Bytes)>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Token {
    hash: Bytes,
    grants: Vec<Grant>,
    created_micros: i64,
}

pub fn new_secret() -> String {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    format!("ost_{}", BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

/// A secret is too random to be guessed, so it needs no salt and no slow hash.
fn hash(secret: &[u8]) -> Bytes {
    Bytes::copy_from_slice(digest(&SHA256, secret).as_ref())
}

/// The tokens as the store has them.
#[derive(Clone)]
pub struct Registry {
    pub store: Store,
    pub runtime: Runtime,
}

impl Registry {
    /// Whether a token has ever been made. From then on every call needs one.
    pub async fn is_in_use(&self) -> Result<bool> {
        Ok(self.read().await?.is_some())
    }

    /// Returns the secret, which is kept nowhere.
    pub async fn create(&self, request: v1::CreateTokenRequest) -> Result<String> {
        let name = request.name;
        check_id("a token's name", &name, limits::TABLE_ID_CHARS)?;
        limits::check_count("grants", request.grants.len(), limits::GRANTS_PER_TOKEN)?;
        crate::fields::required("a grant", request.grants.first())?;
        let (secret, grants) =
            (new_secret(), request.grants.into_iter().map(parse_grant).collect::<Result<_>>()?);
        let token = Token {
            hash: hash(secret.as_bytes()),
            grants,
            created_micros: self.runtime.now_micros(),
        };
        let add = |stored: &mut Stored| {
            // An earlier try may have landed, and been built on, without our knowing.
            if stored
                .tokens
                .insert(name.clone(), token.clone())
                .is_some_and(|old| old.hash != token.hash)
            {
                return Err(Error::already_exists(format!(
                    "there is already a token named {name}"
                )));
            }
            let grants = stored.tokens.values().map(|token| token.grants.len()).sum();
            limits::check_count("the list of all tokens' grants", grants, limits::GRANTS)
        };
        self.change(add).await.map(|()| secret)
    }

    pub async fn revoke(&self, name: &str) -> Result<()> {
        let mut was_there = false;
        let remove = |stored: &mut Stored| {
            was_there |= stored.tokens.remove(name).is_some();
            was_there.ok_or_else(|| Error::not_found(format!("there is no token named {name:.80}")))
        };
        self.change(remove).await
    }

    pub async fn list(&self) -> Result<Vec<v1::Token>> {
        let describe = |(name, Token { grants, created_micros, .. })| v1::Token {
            name,
            grants: grants.into_iter().map(encode_grant).collect(),
            created_micros,
        };
        Ok(self
            .read()
            .await?
            .into_iter()
            .flat_map(|(stored, _)| stored.tokens)
            .map(describe)
            .collect())
    }

    async fn read(&self) -> Result<Option<(Stored, Version)>> {
        let decode = |version: Version| Ok((FORMAT.decode(NAME, &version.content)?, version));
        self.store.read(NAME).await?.map(decode).transpose()
    }

    async fn change(&self, mut change: impl FnMut(&mut Stored) -> Result<()>) -> Result<()> {
        loop {
            let (stored, version) = self.read().await?.unzip();
            let mut stored = stored.unwrap_or_default();
            change(&mut stored)?;
            (stored.counter, stored.nonce) = (stored.counter + 1, self.runtime.random());
            if self.store.swap(NAME, version.as_ref(), FORMAT.encode(&stored)).await?.is_some() {
                return Ok(());
            }
        }
    }
}

/// The tokens as a node knows them.
pub struct Tokens {
    registry: Registry,
    /// Every caller, if the cluster has no tokens.
    anyone: Option<SharedCaller>,
    /// This node's address and hash.
    own: (String, Bytes),
    known: RwLock<HashMap<Bytes, SharedCaller>>,
    /// The object that those came from.
    last_read: Mutex<Bytes>,
    reading: SharedFetch<Result<()>>,
}

impl Tokens {
    /// Enters this node's token, if the cluster has any.
    pub async fn open(registry: Registry, address: &str) -> Result<Arc<Self>> {
        let (is_in_use, secret) =
            (registry.is_in_use().await?, registry.runtime.transport().token());
        if is_in_use && secret.is_none() {
            return Err(Error::precondition(
                "the cluster has tokens, but this node has made none for itself",
            ));
        }
        let tokens = Arc::new(Self {
            anyone: (!is_in_use).then(|| Arc::new(Caller::unrestricted(String::new()))),
            own: (address.to_owned(), hash(secret.unwrap_or_default().as_bytes())),
            known: RwLock::default(),
            last_read: Mutex::default(),
            reading: SharedFetch::default(),
            registry,
        });
        if is_in_use {
            tokens.read().await?;
        }
        Ok(tokens)
    }

    pub fn registry(&self) -> Result<&Registry> {
        let unsecured = "this cluster has no tokens; stop its nodes, and make the first with `ostraca token create --store`";
        self.anyone
            .is_none()
            .then_some(&self.registry)
            .ok_or_else(|| Error::precondition(unsecured))
    }

    /// While the store is out of reach, the last list holds.
    pub async fn follow(self: Arc<Self>) {
        while self.anyone.is_none() {
            sleep(POLL_INTERVAL - PAUSE_BEFORE_READ).await;
            if let Err(error) = self.refresh().await {
                tracing::warn!("cannot read the tokens: {error}");
            }
        }
    }

    /// The caller, if that takes no waiting.
    pub fn recognise(&self, authorization: Option<&[u8]>) -> Option<SharedCaller> {
        let known =
            || self.known.read().get(digest(&SHA256, bearer(authorization)?).as_ref()).cloned();
        self.anyone.clone().or_else(known)
    }

    pub async fn authenticate(
        self: &Arc<Self>,
        authorization: Option<&[u8]>,
    ) -> Result<SharedCaller> {
        let refusal = |why| Error::new(ErrorKind::Unauthenticated, why);
        if let Some(caller) = self.recognise(authorization) {
            return Ok(caller);
        }
        bearer(authorization).ok_or_else(|| refusal("this cluster needs a bearer token"))?;
        // It may be brand new.
        self.refresh().await.map_err(|error| {
            Error::unavailable(format!("the token cannot be checked now ({:?})", error.kind()))
        })?;
        self.recognise(authorization)
            .ok_or_else(|| refusal("the token is not known; it may have been revoked"))
    }

    async fn refresh(self: &Arc<Self>) -> Result<()> {
        let this = self.clone();
        let read =
            async move { this.reading.run(sleep(PAUSE_BEFORE_READ).then(|()| this.read())).await };
        uninterrupted(read).await
    }

    async fn read(&self) -> Result<()> {
        let content = self.registry.store.read_existing(NAME).await?;
        if content == *self.last_read.lock() {
            return Ok(());
        }
        let mut stored: Stored = FORMAT.decode(NAME, &content)?;
        if !stored.nodes.iter().rev().take(MOST_NODES / 2).any(|node| *node == self.own) {
            let enter = |stored: &mut Stored| {
                stored.nodes.retain(|node| *node != self.own);
                stored.nodes.push(self.own.clone());
                stored.nodes.drain(..stored.nodes.len().saturating_sub(MOST_NODES));
                Ok(())
            };
            self.registry.change(enter).await?;
            stored.nodes.push(self.own.clone());
        }
        let users = stored
            .tokens
            .into_iter()
            .map(|(name, token)| (token.hash, Caller::new(name, token.grants)));
        let nodes =
            stored.nodes.into_iter().map(|(address, hash)| (hash, Caller::unrestricted(address)));
        let mut now: HashMap<_, _> =
            users.chain(nodes).map(|(hash, caller)| (hash, Arc::new(caller))).collect();
        let mut known = self.known.write();
        for (hash, caller) in known.drain() {
            match now.get_mut(&hash) {
                Some(same) => *same = caller,
                None => caller.revoke(),
            }
        }
        (*known, *self.last_read.lock()) = (now, content);
        Ok(())
    }
}

fn bearer(authorization: Option<&[u8]>) -> Option<&[u8]> {
    let (scheme, secret) = authorization?.split_at_checked("bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"bearer ").then_some(secret)
}
