//! Checks a commit log, and gives up a damaged object of one.

use futures::TryStreamExt;
use ostraca_manifest::{Follower, Server};
use ostraca_model::{Error, Incarnation, Result, Slot, slot_name};
use ostraca_store::Store;

use super::{Fault, as_finding, rows_where};

const SLOTS_IN_FLIGHT: usize = 16;

/// Gives up a failed server's log object, which must be damaged or missing, and the writes in it.
pub async fn discard_log_object(
    store: &Store,
    log_store: Option<&Store>,
    name: &str,
) -> Result<()> {
    let (log, slot) = parse_slot_name(name)
        .ok_or_else(|| Error::invalid(format!("{name:?} is not of the form log/NUMBER/NUMBER")))?;
    let follower = Follower::new(store.clone());
    let manifest = follower.current().await?;
    let server = manifest.header.servers.get(&log);
    let server = server.ok_or_else(|| Error::not_found(format!("nothing needs log {log}")))?;
    let fault = check_log(&follower, store, log_store, log, server).await?;
    if fault.is_none_or(|fault| !fault.error.is_about(slot_name(log, slot))) {
        return Err(Error::precondition(format!("{name} is not the object that fsck names")));
    }
    // Until then its writer could still add to it.
    if server.seal.is_none() && server.damage.is_none() {
        return Err(Error::precondition(format!(
            "the server of log {log} has not been replaced; if it is running, flush its tables, \
             which loses nothing, and if not, start a node first"
        )));
    }
    ostraca_wal::discard(store_of_log(store, log_store, log, server)?, log, slot).await
}

pub fn parse_slot_name(name: &str) -> Option<(Incarnation, Slot)> {
    let (log, slot) = name.strip_prefix("log/")?.split_once('/')?;
    Some((Incarnation(log.parse().ok()?), Slot(slot.parse().ok()?)))
}

fn store_of_log<'a>(
    store: &'a Store,
    log_store: Option<&'a Store>,
    log: Incarnation,
    server: &Server,
) -> Result<&'a Store> {
    let Some(named) = &server.log_store else { return Ok(store) };
    let hint = || format!("log {log} is elsewhere; add --log-store {}", named.location);
    log_store.ok_or_else(|| Error::precondition(hint()))
}

pub async fn check_log(
    follower: &Follower,
    store: &Store,
    log_store: Option<&Store>,
    log: Incarnation,
    server: &Server,
) -> Result<Option<Fault>> {
    let store = store_of_log(store, log_store, log, server)?;
    let read = async {
        let end = match server.seal {
            Some(seal) => seal,
            None => ostraca_wal::find_end(store, log, server.log_floor).await?.0,
        };
        let batches =
            ostraca_wal::replay(store, log, server.log_floor..end, &|_| true, SLOTS_IN_FLIGHT);
        batches.try_for_each(async |_| Ok(())).await
    };
    let Err(error) = as_finding(read.await)? else { return Ok(None) };
    let now = follower.current().await?;
    // A log that has been trimmed meanwhile may well have lost the slots that were being read.
    let Some(server_now) = now.header.servers.get(&log) else { return Ok(None) };
    if server_now.log_floor != server.log_floor {
        return Box::pin(check_log(follower, store, log_store, log, server_now)).await;
    }
    let rows = rows_where(&now, |tablet| {
        (tablet.log == log).then(|| tablet.range.clone()).into_iter().collect()
    });
    Ok(Some(Fault { error, rows }))
}
