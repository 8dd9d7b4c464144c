//! What every lock service promises, in real time.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures::future::join_all;
use ostraca_locks::{Etcd, LockService, Roster, Session};
use ostraca_model::Roles;
use ostraca_runtime::{Runtime, Task};
use ostraca_store::{PutFault, Store, TestStore};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

const LEASE: Duration = Duration::from_secs(2);
const BYSTANDER: Roles = Roles { master: false, ..Roles::ALL };

/// A service that has no members yet.
struct Rig {
    service: LockService,
    /// The same, for the first session that is opened, by a way that `is_cut` blocks.
    fragile: LockService,
    is_cut: Arc<AtomicBool>,
    _relay: Option<Task<()>>,
}

fn runtime() -> Runtime {
    Runtime::real(tokio::runtime::Handle::current())
}

async fn open(service: &LockService, address: &str, roles: Roles) -> Session {
    service.open(address, roles, LEASE, &runtime()).await.unwrap()
}

async fn see(session: &Session, holds: impl Fn(&Roster) -> bool) {
    timeout(LEASE * 15, session.roster().wait_until(|roster| holds(roster))).await.unwrap();
}

async fn one_master_is_elected_and_replaced_when_it_leaves(rig: Rig) {
    let bystander = open(&rig.service, "bystander", BYSTANDER).await;
    let mut standing =
        join_all(["a", "b", "c"].map(|name| open(&rig.service, name, Roles::ALL))).await;
    while !standing.is_empty() {
        see(&bystander, |roster| {
            roster.members.len() == standing.len() + 1 && roster.master.is_some()
        })
        .await;
        let master = bystander.roster().get().master().unwrap().clone();
        for session in &standing {
            assert_eq!(session.refresh().await.unwrap().master(), Some(&master));
        }
        let at = standing.iter().position(|session| session.member().peer == master).unwrap();
        let leaver = standing.remove(at);
        leaver.close().await.unwrap();
        assert!(!leaver.lease().is_held());
    }
    assert_eq!(bystander.refresh().await.unwrap().master, None);
}

async fn a_silent_master_is_revoked_but_only_after_its_lease_has_lapsed(rig: Rig) {
    let silent = open(&rig.fragile, "silent", Roles::ALL).await;
    silent.elected().await;
    let standby = open(&rig.service, "standby", Roles::ALL).await;
    sleep(LEASE * 2).await;
    assert!(silent.lease().is_held() && standby.roster().get().master == Some(silent.id()));

    rig.is_cut.store(true, SeqCst);
    see(&standby, |roster| !roster.members.contains_key(&silent.id())).await;
    assert!(!silent.lease().is_held());
    see(&standby, |roster| roster.master == Some(standby.id())).await;
    rig.is_cut.store(false, SeqCst);
    timeout(LEASE * 15, silent.revoked()).await.unwrap();
    sleep(LEASE).await;
    assert!(!silent.lease().is_held() && standby.refresh().await.unwrap().members.len() == 1);
}

async fn a_session_in_jeopardy_resumes_if_nobody_has_revoked_it(rig: Rig) {
    let shaky = open(&rig.fragile, "shaky", BYSTANDER).await;
    let witness = open(&rig.service, "witness", BYSTANDER).await;
    rig.is_cut.store(true, SeqCst);
    see(&witness, |roster| roster.lapsed.contains(&shaky.id())).await;
    assert!(!shaky.lease().is_held());
    rig.is_cut.store(false, SeqCst);
    see(&witness, |roster| roster.lapsed.is_empty() && roster.members.len() == 2).await;
    let master = open(&rig.service, "master", Roles::ALL).await;
    sleep(LEASE * 2).await;
    assert!(shaky.lease().is_held() && master.refresh().await.unwrap().members.len() == 3);
}

async fn a_crashed_member_is_revoked_by_the_master(rig: Rig) {
    let master = open(&rig.service, "master", Roles::ALL).await;
    drop(open(&rig.service, "crashed", BYSTANDER).await);
    master.refresh().await.unwrap();
    see(&master, |roster| roster.members.len() == 1).await;
    let next = open(&rig.service, "next", BYSTANDER).await;
    see(&master, |roster| roster.members.contains_key(&next.id())).await;
}

async fn keeps_the_contract(rig: impl AsyncFn() -> Rig) {
    tokio::join!(
        one_master_is_elected_and_replaced_when_it_leaves(rig().await),
        a_silent_master_is_revoked_but_only_after_its_lease_has_lapsed(rig().await),
        a_session_in_jeopardy_resumes_if_nobody_has_revoked_it(rig().await),
        a_crashed_member_is_revoked_by_the_master(rig().await),
    );
}

#[tokio::test]
async fn leases_in_the_store_keep_the_contract() {
    keeps_the_contract(async || {
        let (store, is_cut) = (TestStore::default(), Arc::<AtomicBool>::default());
        let cut = is_cut.clone();
        store.set_faults(move |name| {
            (name == "locks/seat-1" && cut.load(SeqCst)).then_some(PutFault::Refuse)
        });
        // A refusal cannot tell a renewal from a revocation, so the latter goes around it.
        let service = LockService::InStore(store.without_faults());
        Rig { service, fragile: LockService::InStore(store.handle()), is_cut, _relay: None }
    })
    .await;
}

async fn relay(listener: TcpListener, target: String, is_cut: Arc<AtomicBool>) {
    let mut connections = Vec::new();
    while let Ok((mut near, _)) = listener.accept().await {
        let (mut far, is_cut) = (TcpStream::connect(&target).await.unwrap(), is_cut.clone());
        connections.push(Task::spawn(async move {
            let cut = async {
                while !is_cut.load(SeqCst) {
                    sleep(Duration::from_millis(5)).await;
                }
            };
            tokio::select! { biased; () = cut => {}, _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {} }
        }));
    }
}

#[tokio::test]
#[ignore = "needs etcd at OSTRACA_TEST_ETCD; tests/system/run starts one and runs this"]
async fn etcd_keeps_the_contract() {
    let target = std::env::var("OSTRACA_TEST_ETCD").unwrap();
    keeps_the_contract(async || {
        let (listener, is_cut) =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<AtomicBool>::default());
        let (relayed, namespace) = (listener.local_addr().unwrap().to_string(), runtime().random());
        let _relay = Some(Task::spawn(relay(listener, target.clone(), is_cut.clone())));
        let connect = async |address: &str| LockService::Etcd {
            etcd: Etcd::connect(&format!("etcd://{address}")).await.unwrap(),
            namespace,
        };
        Rig { service: connect(&target).await, fragile: connect(&relayed).await, is_cut, _relay }
    })
    .await;
}

#[tokio::test]
async fn in_a_directory_a_death_needs_no_waiting_for() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path().to_str().unwrap(), Default::default(), &runtime());
    let (service, runtime) = (LockService::InStore(store.unwrap()), runtime());
    let dead = service.open("dead", Roles::ALL, Duration::from_hours(1), &runtime).await.unwrap();
    dead.elected().await;
    drop(dead);
    let next = open(&service, "next", Roles::ALL).await;
    see(&next, |roster| roster.master == Some(next.id()) && roster.members.len() == 1).await;
}
