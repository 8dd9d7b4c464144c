//! Sessions on nothing but compare-and-swap.
//!
//! The *register* lists the members and the master. Each member has a *seat*, an object that it
//! rewrites to renew. Whoever sees a seat unchanged for a whole lease, by its own clock, may
//! swap it for a notice that the member has left; that swap and a renewal cannot both win. Only
//! then is the member struck from the register. Seats are reused, and never deleted.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::try_join_all;
use ostraca_model::codec::Format;
use ostraca_model::{Error, Member, Result, SessionId};
use ostraca_runtime::Runtime;
use ostraca_store::{Presence, Store, Version};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

use crate::{Backend, Roster};

const REGISTER_NAME: &str = "locks/register";
const REGISTER: Format = Format { name: "lock register", magic: *b"OREG", version: 1 };
const SEAT: Format = Format { name: "lease", magic: *b"OLEA", version: 1 };

const POLLS_PER_LEASE: u32 = 20;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Register {
    counter: u64,
    nonce: u64,
    seats: BTreeMap<u32, Member>,
    master: Option<SessionId>,
}

#[derive(Serialize, Deserialize)]
struct Seat {
    counter: u64,
    nonce: u64,
    session: SessionId,
    has_left: bool,
}

fn seat_name(seat: u32) -> String {
    format!("locks/seat-{seat}")
}

fn presence_name(seat: u32) -> String {
    format!("locks/seat-{seat}.lock")
}

pub struct InStore {
    objects: Objects,
    session: SessionId,
    lease: Duration,
    seat: u32,
    /// What the seat held when this session last read or wrote it.
    held: Mutex<Option<Version>>,
    sightings: Mutex<BTreeMap<SessionId, Sighting>>,
    _presence: Presence,
}

/// Another member's seat, and until when that may stay as it is.
#[derive(Clone)]
struct Sighting {
    seat: u32,
    held: Option<Version>,
    lapses: Instant,
    has_lapsed: bool,
}

pub async fn join(store: &Store, member: &Member, runtime: &Runtime) -> Result<InStore> {
    let objects = Objects { store: store.clone(), runtime: runtime.clone() };
    let mut seat = 0;
    loop {
        let (register, _) = objects.register().await?;
        seat = (seat + 1..).find(|seat| !register.seats.contains_key(seat)).expect("seats abound");
        // A process that was revoked while frozen still marks its old seat.
        let Some(presence) = store.mark_presence(&presence_name(seat)).await? else { continue };
        // Read first, so that the first renewal fails if this session has been revoked by then.
        let held = store.read(&seat_name(seat)).await?;
        let take = |register: &mut Register| {
            register.seats.entry(seat).or_insert_with(|| member.clone());
        };
        if objects.change_register(take).await?.seats[&seat] == *member {
            return Ok(InStore {
                objects,
                session: member.peer.session,
                lease: member.lease,
                seat,
                held: Mutex::new(held),
                sightings: Mutex::default(),
                _presence: presence,
            });
        }
    }
}

#[async_trait]
impl Backend for InStore {
    async fn renew(&self) -> Result<bool> {
        self.write_own_seat(false).await
    }

    async fn observe(&self) -> Result<Roster> {
        let (register, _) = self.objects.register().await?;
        let members: BTreeMap<_, _> =
            register.seats.values().map(|member| (member.peer.session, member.clone())).collect();
        self.sightings.lock().retain(|session, _| members.contains_key(session));
        let others =
            || register.seats.iter().filter(|(_, member)| member.peer.session != self.session);

        // While the master renews in good time, the others need watch only it.
        let mut is_master_well = false;
        if let Some((&seat, master)) =
            others().find(|(_, m)| Some(m.peer.session) == register.master)
        {
            let sighting = self.sight(seat, master).await?;
            is_master_well =
                !sighting.has_lapsed && Instant::now() + master.lease / 2 < sighting.lapses;
        }
        let is_watched = |member: &Member| {
            let session = member.peer.session;
            let is_suspect = self.sightings.lock().get(&session).is_none_or(|seen| seen.has_lapsed);
            Some(session) != register.master && (!is_master_well || is_suspect)
        };
        let watched = others().filter(|(_, member)| is_watched(member));
        try_join_all(watched.map(|(&seat, member)| self.sight(seat, member))).await?;

        let sightings = self.sightings.lock();
        let lapsed =
            sightings.iter().filter(|(_, seen)| seen.has_lapsed).map(|(id, _)| *id).collect();
        Ok(Roster { members, lapsed, master: register.master })
    }

    async fn changed(&self) {
        let now = Instant::now();
        let lapse =
            self.sightings.lock().values().map(|seen| seen.lapses).filter(|at| *at > now).min();
        let poll = now + self.lease / POLLS_PER_LEASE;
        sleep_until(lapse.map_or(poll, |lapse| lapse.min(poll))).await;
    }

    async fn revoke(&self, session: SessionId) -> Result<()> {
        let seen = self.sightings.lock().get(&session).filter(|seen| seen.has_lapsed).cloned();
        let Some(Sighting { seat, held, .. }) = seen else { return Ok(()) };
        let is_vacated = match decode_seat(seat, held.as_ref())? {
            // Either it has left, or the register was out of date and the seat is another's.
            Some(found) if found.has_left == (found.session == session) => true,
            _ => self.objects.write_seat(seat, held.as_ref(), session, true).await?.is_some(),
        };
        if is_vacated { self.objects.strike(session).await } else { Ok(()) }
    }

    async fn stand(&self) -> Result<()> {
        let stand = |register: &mut Register| {
            if register.seats.values().any(|member| member.peer.session == self.session) {
                register.master.get_or_insert(self.session);
            }
        };
        self.objects.change_register(stand).await.map(drop)
    }

    async fn leave(&self) -> Result<()> {
        self.write_own_seat(true).await?;
        self.objects.strike(self.session).await
    }
}

impl InStore {
    /// Returns false if the seat is no longer this session's.
    async fn write_own_seat(&self, has_left: bool) -> Result<bool> {
        loop {
            let held = self.held.lock().clone();
            let written = self.objects.write_seat(self.seat, held.as_ref(), self.session, has_left);
            if let Some(written) = written.await? {
                // A renewal that follows a leave must find a conflict, and then the notice.
                if !has_left {
                    *self.held.lock() = Some(written);
                }
                return Ok(true);
            }
            // A renewal that was given up for lost may have landed.
            let found = self.objects.store.read(&seat_name(self.seat)).await?;
            let seat = decode_seat(self.seat, found.as_ref())?;
            if seat.is_none_or(|seat| seat.has_left || seat.session != self.session) {
                return Ok(false);
            }
            *self.held.lock() = found;
        }
    }

    async fn sight(&self, seat: u32, member: &Member) -> Result<Sighting> {
        let (store, session) = (&self.objects.store, member.peer.session);
        let asked = Instant::now();
        let is_deserted = store.is_deserted(&presence_name(seat)).await?;
        let held = store.read(&seat_name(seat)).await?;
        let has_left = decode_seat(seat, held.as_ref())?
            .is_some_and(|found| found.has_left && found.session == session);

        let mut sightings = self.sightings.lock();
        let content = |held: &Option<Version>| held.as_ref().map(|held| held.content.clone());
        let unchanged =
            sightings.get(&session).filter(|seen| content(&seen.held) == content(&held));
        // Counted from the reply that first showed it, to the request that showed it last.
        let lapses = unchanged.map_or_else(|| Instant::now() + member.lease, |seen| seen.lapses);
        let has_lapsed = is_deserted || has_left || lapses <= asked;
        let sighting = Sighting { seat, held, lapses, has_lapsed };
        sightings.insert(session, sighting.clone());
        Ok(sighting)
    }
}

/// What is wrong with the register and the seats, as errors that name them.
pub async fn check(store: &Store) -> Result<Vec<Error>> {
    let register = store.read(REGISTER_NAME).await?;
    let register = register.map(|found| REGISTER.decode::<Register>(REGISTER_NAME, &found.content));
    let last_taken = register
        .iter()
        .flatten()
        .filter_map(|register| register.seats.keys().last())
        .max()
        .copied();
    let mut faults = Vec::from_iter(register.and_then(Result::err));
    for seat in 1.. {
        let held = store.read(&seat_name(seat)).await?;
        if held.is_none() && Some(seat) > last_taken {
            break;
        }
        faults.extend(decode_seat(seat, held.as_ref()).err());
    }
    Ok(faults)
}

fn decode_seat(seat: u32, held: Option<&Version>) -> Result<Option<Seat>> {
    held.map(|held| SEAT.decode(&seat_name(seat), &held.content)).transpose()
}

struct Objects {
    store: Store,
    runtime: Runtime,
}

impl Objects {
    async fn register(&self) -> Result<(Register, Option<Version>)> {
        let found = self.store.read(REGISTER_NAME).await?;
        let register = found.as_ref().map(|found| REGISTER.decode(REGISTER_NAME, &found.content));
        Ok((register.transpose()?.unwrap_or_default(), found))
    }

    /// `change` must do nothing to a register that it has been applied to. Returns the result.
    async fn change_register(&self, change: impl Fn(&mut Register)) -> Result<Register> {
        loop {
            let (old, version) = self.register().await?;
            let mut new = old.clone();
            change(&mut new);
            if new == old {
                return Ok(new);
            }
            (new.counter, new.nonce) = (old.counter + 1, self.runtime.random());
            if self
                .store
                .swap(REGISTER_NAME, version.as_ref(), REGISTER.encode(&new))
                .await?
                .is_some()
            {
                return Ok(new);
            }
        }
    }

    async fn strike(&self, session: SessionId) -> Result<()> {
        let strike = |register: &mut Register| {
            register.seats.retain(|_, member| member.peer.session != session);
            register.master.take_if(|master| *master == session);
        };
        self.change_register(strike).await.map(drop)
    }

    async fn write_seat(
        &self,
        seat: u32,
        held: Option<&Version>,
        session: SessionId,
        has_left: bool,
    ) -> Result<Option<Version>> {
        let counter = decode_seat(seat, held)?.map_or(0, |old| old.counter + 1);
        let content =
            SEAT.encode(&Seat { counter, nonce: self.runtime.random(), session, has_left });
        self.store.swap(&seat_name(seat), held, content).await
    }
}
