//! Ends a dead server's log and reads it back, without listing.

use std::ops::Range;

use futures::future::try_join_all;
use futures::{Stream, StreamExt, stream};
use ostraca_model::{Error, Incarnation, Result, Slot, slot_name};
use ostraca_store::{Outcome, Store};

use crate::batch::{Contents, GAP, SEAL, SlotReader, encode_notice, is_seal};
use crate::{Batch, MOST_IN_FLIGHT};

const PROBES_IN_FLIGHT: usize = 64;
/// The search for a log's end first looks at only one slot in this many.
const STRIDE: u64 = 16;

#[derive(PartialEq, Eq)]
enum Holds {
    Nothing,
    Batch,
    Seal,
}

/// Puts a seal in the first empty slot at or above `floor`, and returns that slot. Any number
/// of callers agree on it. The floor must be frozen first, or trimming could make a false gap.
///
/// A seal is never deleted: a paused writer would take its slot and acknowledge a lost write.
pub async fn seal(store: &Store, log: Incarnation, floor: Slot) -> Result<Slot> {
    let mut from = floor;
    loop {
        let (slot, is_sealed) = find_end(store, log, from).await?;
        if is_sealed
            || store.create(&slot_name(log, slot), encode_notice(SEAL, log, slot)).await?
                == Outcome::Won
        {
            return Ok(slot);
        }
        from = slot;
    }
}

/// The first slot at or above `floor` that holds no batch, and whether it holds a seal.
pub async fn find_end(store: &Store, log: Incarnation, floor: Slot) -> Result<(Slot, bool)> {
    let (past_end, _) = first_without_batch(store, log, floor, STRIDE).await?;
    // Only the last slots in flight can be out of order, so all before those hold batches.
    let near_end = Slot(past_end.0.saturating_sub(STRIDE + MOST_IN_FLIGHT as u64)).max(floor);
    let (slot, holds) = first_without_batch(store, log, near_end, 1).await?;
    if holds == Holds::Seal {
        return Ok((slot, true));
    }
    // The writer starts slots this far on only once it has stored the empty one.
    let beyond = (slot.0..).skip(MOST_IN_FLIGHT).take(PROBES_IN_FLIGHT);
    let beyond = try_join_all(beyond.map(|slot| probe(store, log, Slot(slot)))).await?;
    if beyond.iter().any(|holds| *holds != Holds::Nothing)
        && probe(store, log, slot).await? == Holds::Nothing
    {
        return Err(Error::missing(slot_name(log, slot)));
    }
    Ok((slot, false))
}

/// The slots past a seal that the old writer may have filled, though it never acknowledged them.
pub fn leftovers(seal: Slot) -> Range<Slot> {
    seal.next()..Slot(seal.0 + MOST_IN_FLIGHT as u64)
}

/// The wanted streams of each slot, in order. `slots` ends at the seal.
pub fn replay<'a>(
    store: &'a Store,
    log: Incarnation,
    slots: Range<Slot>,
    wanted: &'a (impl Fn(u64) -> bool + Sync),
    slots_in_flight: usize,
) -> impl Stream<Item = Result<Batch>> + Send + 'a {
    let read = move |slot| async move {
        let name = slot_name(log, slot);
        let mut content = store.read_existing(&name).await?;
        loop {
            let damage = match (SlotReader { log, slot, wanted }).read(&content) {
                Ok(contents) => return Ok((slot, contents)),
                Err(damage) => damage,
            };
            // Its writer may still be running, and a file can be read halfway through a write.
            if std::mem::replace(&mut content, store.read_existing(&name).await?) == content {
                return Err(damage);
            }
        }
    };
    let mut next_commit = None;
    let check_unbroken = move |read: Result<(Slot, Contents)>| {
        let (slot, Contents { commits, batch }) = read?;
        let expected =
            std::mem::replace(&mut next_commit, commits.as_ref().map(|commits| commits.end));
        if expected.zip(commits).is_some_and(|(next, commits)| next != commits.start) {
            return Err(Error::damaged(slot_name(log, Slot(slot.0 - 1)), "it is cut short"));
        }
        Ok(batch)
    };
    stream::iter(slots.start.0..slots.end.0)
        .map(Slot)
        .map(read)
        .buffered(slots_in_flight)
        .map(check_unbroken)
}

/// Puts a gap in place of a damaged or missing slot, and so gives up the writes that it held.
/// The log must be sealed, unless this slot is what prevents that.
pub async fn discard(store: &Store, log: Incarnation, slot: Slot) -> Result<()> {
    let (name, gap) = (slot_name(log, slot), encode_notice(GAP, log, slot));
    let replaced = store.swap(&name, store.read(&name).await?.as_ref(), gap).await?;
    replaced.map(drop).ok_or_else(|| Error::precondition(format!("{name} has just been changed")))
}

async fn first_without_batch(
    store: &Store,
    log: Incarnation,
    from: Slot,
    stride: u64,
) -> Result<(Slot, Holds)> {
    // Widening keeps the usual case, an empty log, at one request.
    let (mut start, mut width) = (from.0, 1);
    loop {
        let slots = (start..).step_by(stride as usize).take(width);
        let probes = slots.clone().map(|slot| probe(store, log, Slot(slot)));
        for (slot, holds) in slots.zip(try_join_all(probes).await?) {
            if holds != Holds::Batch {
                return Ok((Slot(slot), holds));
            }
        }
        (start, width) = (start + width as u64 * stride, PROBES_IN_FLIGHT.min(width * 4));
    }
}

async fn probe(store: &Store, log: Incarnation, slot: Slot) -> Result<Holds> {
    let name = slot_name(log, slot);
    Ok(match store.read_range(&name, 0..4).await.inspect(|_| store.close(&name))? {
        None => Holds::Nothing,
        Some(magic) if is_seal(&magic) => Holds::Seal,
        Some(_) => Holds::Batch,
    })
}
