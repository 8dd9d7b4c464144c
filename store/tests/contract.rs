//! What every kind of store promises.

use futures::future::join_all;
use ostraca_model::ErrorKind;
use ostraca_model::codec::Format;
use ostraca_runtime::Runtime;
use ostraca_store::{Outcome, PutFault, Store, TestStore};

fn runtime() -> Runtime {
    Runtime::real(tokio::runtime::Handle::current())
}

async fn check_contract(store: Store) {
    store.probe(&runtime()).await.unwrap();

    let racers = (0..8).map(|n| store.create("a/b/slot", format!("writer {n}").into()));
    let outcomes: Vec<_> = join_all(racers).await.into_iter().map(Result::unwrap).collect();
    let winner = outcomes.iter().position(|&outcome| outcome == Outcome::Won).unwrap();
    assert_eq!(outcomes.iter().filter(|&&outcome| outcome == Outcome::Won).count(), 1);
    let resent = store.create("a/b/slot", format!("writer {winner}").into()).await;
    assert_eq!(resent, Ok(Outcome::Won));

    let first = store.swap("root", None, "0".into()).await.unwrap();
    let racers = (1..9).map(|n| store.swap("root", first.as_ref(), format!("{n}").into()));
    let won: Vec<_> = join_all(racers).await.into_iter().filter_map(Result::unwrap).collect();
    assert_eq!(won.len(), 1);
    assert_eq!(store.read_existing("root").await.unwrap(), won[0].content);

    let wrapped = |number: u8| Format { name: "test", magic: *b"TEST", version: 1 }.encode(&number);
    let first = store.swap("wrapped", None, wrapped(1)).await.unwrap();
    assert!(store.swap("wrapped", first.as_ref(), wrapped(2)).await.unwrap().is_some());
    assert!(store.swap("wrapped", first.as_ref(), wrapped(3)).await.unwrap().is_none());

    assert_eq!(store.read_range("a/b/slot", 1..4).await.unwrap().unwrap(), "rit");
    for past_the_end in [4..20, 20..30] {
        let error = store.read_range("a/b/slot", past_the_end).await.unwrap_err();
        assert_eq!(error.kind(), &ErrorKind::DataLoss);
    }
    store.delete(&["a/b/slot".into(), "never/there".into()]).await.unwrap();
    assert_eq!(store.read_range("a/b/slot", 1..4).await, Ok(None));
    assert_eq!(store.read_existing("a/b/slot").await.unwrap_err().kind(), &ErrorKind::DataLoss);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_directory_keeps_the_contract() {
    let folder = tempfile::tempdir().unwrap();
    let location = folder.path().join("new/my data é");
    check_contract(
        Store::open(location.to_str().unwrap(), Default::default(), &runtime()).unwrap(),
    )
    .await;
}

#[tokio::test]
async fn memory_keeps_the_contract() {
    check_contract(Store::open("memory://", Default::default(), &runtime()).unwrap()).await;
}

#[tokio::test(start_paused = true)]
async fn the_contract_holds_when_replies_are_lost() {
    let store = TestStore::default();
    let mut seen = std::collections::HashSet::new();
    store.set_faults(move |name| seen.insert(name.to_owned()).then_some(PutFault::LoseReply));
    check_contract(store.handle()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn handles_that_share_only_a_directory_lose_no_update() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Store::open(folder.path().to_str().unwrap(), Default::default(), &runtime());
    open().unwrap().create_unique("list", "".into()).await.unwrap();
    let add = async |writer: u8| {
        let (store, mut added) = (open().unwrap(), 0);
        while added < 12 {
            let old = store.read("list").await.unwrap().unwrap();
            let new = [&old.content[..], &[writer, added]].concat().into();
            store.swap("list", Some(&old), new).await.ok();
            let list = store.read_existing("list").await.unwrap();
            added += u8::from(list.chunks(2).any(|item| item == [writer, added]));
        }
    };
    join_all((0..6).map(add)).await;
    assert_eq!(open().unwrap().read_existing("list").await.unwrap().len(), 6 * 12 * 2);
}

#[tokio::test]
async fn a_presence_in_a_directory_lasts_as_long_as_its_holder() {
    let folder = tempfile::tempdir().unwrap();
    let store =
        Store::open(folder.path().to_str().unwrap(), Default::default(), &runtime()).unwrap();
    let presence = store.mark_presence("a/b").await.unwrap();
    assert!(presence.is_some() && store.mark_presence("a/b").await.unwrap().is_none());
    assert_eq!(store.is_deserted("a/b").await, Ok(false));
    drop(presence);
    assert_eq!(store.is_deserted("a/b").await, Ok(true));
}

#[tokio::test]
async fn a_store_without_conditional_writes_is_refused() {
    let store = TestStore::default();
    store.set_faults(|_| Some(PutFault::IgnoreCondition));
    let error = store.handle().probe(&runtime()).await.unwrap_err();
    assert!(error.to_string().contains("does not honour conditional writes"), "{error}");
    assert!(store.objects().is_empty());
}

#[tokio::test]
async fn a_directory_writes_any_size_past_the_page_cache() {
    let folder = tempfile::tempdir().unwrap();
    let store =
        Store::open(folder.path().to_str().unwrap(), Default::default(), &runtime()).unwrap();
    let store = store.with_caching(ostraca_store::Caching::Bypass);
    for size in [0, 1, 512, 5000, (4 << 20) + 513] {
        let (name, mut content) =
            (size.to_string(), Vec::from_iter((0..size).map(|at| (at % 251) as u8)));
        store.create_unique(&name, content.clone().into()).await.unwrap();
        // In place, at a sector's start and inside one.
        for offset in [512, 1027].into_iter().filter(|offset| offset + 1024 < size) {
            content[offset..offset + 1024].fill(offset as u8);
            let appended =
                store.append(&name, offset as u64, vec![offset as u8; 1024].into(), "rival").await;
            assert_eq!(appended, Ok(Outcome::Won));
        }
        assert!(store.read_existing(&name).await.unwrap() == content, "{size}");
    }
    let last = ((4 << 20) + 513).to_string();
    store.delete(std::slice::from_ref(&last)).await.unwrap();
    assert_eq!(store.append(&last, 0, "late".into(), "rival").await, Ok(Outcome::Lost));
}
