//! A second store that holds only the commit logs.
//!
//! A log that is looked for in the wrong place seems empty, and its writes would be lost without
//! a word. So the store carries a mark, and the manifest notes which store each log is in.

use ostraca_manifest::{LogStore, Server};
use ostraca_model::codec::{Format, strip_checksum};
use ostraca_model::{Error, Incarnation, Result};
use ostraca_runtime::Runtime;
use ostraca_store::{Outcome, Store};

const MARK_NAME: &str = "ostraca";
/// Holds the cluster's id, then the log store's own.
const MARK: Format = Format { name: "log store mark", magic: *b"OLST", version: 1 };

/// Fails if the store's mark is damaged.
pub async fn check_mark(store: &Store) -> Result<()> {
    let mark = store.read(MARK_NAME).await?;
    mark.map_or(Ok(()), |mark| MARK.decode::<(u64, u64)>(MARK_NAME, &mark.content).map(drop))
}

/// Marks an unused store as this cluster's, and refuses one that is another's.
pub async fn claim(store: &Store, cluster: u64, runtime: &Runtime) -> Result<LogStore> {
    store.probe(runtime).await?;
    store.swap(MARK_NAME, None, MARK.encode(&(cluster, runtime.random()))).await?;
    let mark = store.read_existing(MARK_NAME).await?;
    let location = store.location().to_owned();
    // A main store's marker has the same name, and a good checksum.
    match (mark.starts_with(&MARK.magic) || strip_checksum(&mark).is_none())
        .then(|| MARK.decode::<(u64, u64)>(MARK_NAME, &mark))
        .transpose()?
    {
        Some((owner, id)) if owner == cluster => Ok(LogStore { id, location }),
        _ => Err(Error::precondition(format!(
            "{location} is in use, and not as this store's log store"
        ))),
    }
}

/// The first incarnation after `last` that no copy of this cluster has a log for in `store`.
/// Two that shared a log would replay each other's writes.
pub(crate) async fn reserve_log(
    store: &Store,
    last: Incarnation,
    runtime: &Runtime,
) -> Result<Incarnation> {
    let (mut log, mark) = (last.next(), MARK.encode(&(0, runtime.random())));
    while store.create(&format!("log/{log}/reserved"), mark.clone()).await? == Outcome::Lost {
        log = log.next();
    }
    Ok(log)
}

/// Fails if the server's log may hold writes and is not in the store that `current` names.
pub fn check_reachable(server: &Server, current: Option<&LogStore>) -> Result<()> {
    if server.drained
        || server.log_store.as_ref().map(|store| store.id) == current.map(|store| store.id)
    {
        return Ok(());
    }
    let how = flag(server.log_store.as_ref());
    Err(Error::precondition(format!(
        "a server is running or did not stop cleanly, and its log is elsewhere; start {how}, and \
         stop every node with SIGTERM before you move the log. If that store is lost for good, \
         --abandon-log starts without the writes that only it held"
    )))
}

pub(crate) fn flag(store: Option<&LogStore>) -> String {
    store.map_or("without --log-store".to_owned(), |store| {
        format!("with --log-store {}", store.location)
    })
}
