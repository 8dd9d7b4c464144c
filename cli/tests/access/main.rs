//! Access control, on the real binary.

mod every_door;
mod families;
#[path = "../server/mod.rs"]
mod server;

use ostraca_client::{Client, Options};
use ostraca_proto::v1::{CreateTokenRequest, Grant, RevokeTokenRequest};
use tempfile::TempDir;

use server::{Server, ostraca};

const INSTANCE: &str = "projects/local/instances/local";

/// A gateway, and another node that has the tablets.
struct Cluster {
    gateway: Server,
    owner: Server,
    http: String,
    root: String,
    store: TempDir,
}

impl Cluster {
    fn start() -> Self {
        let store = tempfile::tempdir().unwrap();
        let path = store.path().to_str().unwrap();
        let made = ostraca()
            .args(["token", "create", "root", "--cluster-admin", "--store", path])
            .output()
            .unwrap();
        let root = String::from_utf8(made.stdout).unwrap().trim().to_owned();
        let http =
            std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let owner = Server::start(&["--store", path, "--http", "off"]);
        let gateway = Server::start(&["--store", path, "--roles", "gateway", "--http", &http]);
        Self { gateway, owner, http, root, store }
    }

    fn client(&self, token: &str) -> Client {
        Client::with_options(
            &self.gateway.address,
            Options { token: Some(token.to_owned()), ..Options::default() },
        )
    }

    /// Each grant is `LEVEL RESOURCE [FAMILY]`.
    async fn token(&self, name: &str, grants: &[String]) -> String {
        let grant = |text: &String| {
            let word = |at| text.split(' ').nth(at).unwrap_or_default().to_owned();
            Grant { level: word(0), resource: word(1), family: word(2) }
        };
        let request =
            CreateTokenRequest { name: name.into(), grants: grants.iter().map(grant).collect() };
        self.client(&self.root).admin().create_token(request).await.unwrap().into_inner().secret
    }

    async fn revoke(&self, name: &str) {
        self.client(&self.root)
            .admin()
            .revoke_token(RevokeTokenRequest { name: name.into() })
            .await
            .unwrap();
    }
}

/// Fails if that takes ten seconds.
async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    for _ in 0..200 {
        if holds().await {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
    panic!("it never held");
}

#[tokio::test]
async fn nodes_know_a_newcomer_and_fail_over_to_it() {
    let mut cluster = Cluster::start();
    let root = cluster.client(&cluster.root);
    root.create_table("t", &[("f", Default::default())], Vec::new()).await.unwrap();
    let grants = ["read", "write"].map(|level| format!("{level} {INSTANCE}/tables/t f"));
    let table = cluster.client(&cluster.token("app", &grants).await).table("t");
    assert_eq!(table.increment("row", "f", "n", 1).await, Ok(1));
    // The old owner, which is also the master, is killed as it is replaced here.
    cluster.owner =
        Server::start(&["--store", cluster.store.path().to_str().unwrap(), "--http", "off"]);
    assert!(table.get("row").await.unwrap().is_some());
    assert_eq!(table.increment("row", "f", "n", 1).await, Ok(2));
    assert_eq!(root.status(false).await.unwrap().master, cluster.owner.address);
}

#[test]
fn only_a_secured_node_leaves_loopback_and_no_secret_is_stored() {
    let cluster = Cluster::start();
    let stored = std::fs::read(cluster.store.path().join("tokens")).unwrap();
    assert!(cluster.root.starts_with("ost_") && !stored.windows(4).any(|bytes| bytes == b"ost_"));

    let complaint = |arguments: &[&str]| {
        let output = ostraca().args(arguments).output().unwrap();
        assert!(!output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    // An address for documentation, which no machine has.
    for flag in ["--listen", "--http"] {
        let bare = complaint(&["serve", "--store", "memory://", flag, "192.0.2.1:1"]);
        assert!(
            bare.contains("--tls-cert")
                && bare.contains("token create")
                && bare.contains("--insecure"),
            "{bare}"
        );
        let with_tokens = complaint(&[
            "serve",
            "--store",
            cluster.store.path().to_str().unwrap(),
            flag,
            "192.0.2.1:1",
        ]);
        assert!(
            with_tokens.contains("--tls-cert") && !with_tokens.contains("token create"),
            "{with_tokens}"
        );
    }

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().to_str().unwrap();
    let _open = Server::start(&["--store", path, "--http", "off"]);
    assert!(
        complaint(&["token", "create", "a", "--monitor", "--store", path])
            .contains("stop every node")
    );
}
