//! The connections that belong to one person or session. Each is started at its first use, and stopped when it
//! has been idle for long or another needs its room.
//!
//! A server's first connection gives the lists. While a gateway has seen one principal, that principal uses
//! it too. When a second comes, the first keeps it as their own, and a new one takes over the lists.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use mcplane_core::json::{self, quote};
use mcplane_runtime::{
    Latch,
    task::{after, lock},
};
use mcplane_server::Caller;
use tokio::{
    sync::{Notify, OnceCell, OwnedSemaphorePermit, Semaphore, SemaphorePermit},
    time::{Instant, sleep_until, timeout},
};

use super::{Connection, Lease, Upstream, launch::Person};
use crate::{HostError, error::Result};

/// How long such a connection may be unused, unless the host is lazy and has its own time.
const IDLE_TIME: Duration = Duration::from_secs(30 * 60);
/// How long a new connection waits for the one that makes room to close.
const MAKING_ROOM: Duration = Duration::from_secs(10);
/// How many sessions of one principal may have a connection to one server. They never get more than half of all.
const MOST_SESSIONS: usize = 16;
/// How many processes that have been replaced are left to finish a request that has timed out.
/// Past the limit, the process is stopped.
const MOST_LINGERING: usize = 16;

/// Whose a connection is.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Owner {
    /// It is empty for a caller who has no credentials.
    pub principal: String,
    /// Present if each session has its own connection to the server.
    pub session: Option<Latch>,
    /// The JSON of the roots that it is for, if a daemon has one for each set of them.
    pub roots: Option<Arc<str>>,
}

/// Counts the requests, tasks and subscriptions that use a connection.
pub(super) struct Usage {
    /// Their number, and when the last one left.
    users: Mutex<(usize, Instant)>,
    emptied: Notify,
}

impl Default for Usage {
    fn default() -> Self {
        Self { users: Mutex::new((0, Instant::now())), emptied: Notify::new() }
    }
}

impl Usage {
    pub fn enter(&self) {
        lock(&self.users).0 += 1;
    }

    pub fn leave(&self) {
        let (count, last_use) = &mut *lock(&self.users);
        *count -= 1;
        if *count == 0 {
            *last_use = Instant::now();
            self.emptied.notify_waiters();
        }
    }

    fn unused_since(&self) -> Option<Instant> {
        let (count, last_use) = *lock(&self.users);
        (count == 0).then_some(last_use)
    }

    pub fn is_used(&self) -> bool {
        self.unused_since().is_none()
    }

    pub async fn unused_for(&self, time: Duration) {
        loop {
            let emptied = self.emptied.notified();
            match self.unused_since() {
                Some(since) if since.elapsed() >= time => return,
                Some(since) => sleep_until(after(since, time)).await,
                None => emptied.await,
            }
        }
    }
}

/// The place of one owner's connection, from before it is made.
#[derive(Default)]
struct Slot {
    connection: OnceCell<Arc<Connection>>,
    usage: Arc<Usage>,
    /// Whether its server has state that must not be lost to make room.
    keeps_running: bool,
}

impl Slot {
    fn retire(&self) {
        if let Some(connection) = self.connection.get() {
            connection.retire();
        }
    }

    /// Since when it has been idle, if it can make room at once.
    fn idle_since(&self) -> Option<Instant> {
        let is_free = !self.keeps_running && !self.connection.get()?.may_be_working();
        self.usage.unused_since().filter(|_| is_free)
    }
}

/// Counts as a user of a slot while its connection is made.
struct Waiting(Arc<Slot>);

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.usage.leave();
    }
}

/// A server, by its retirement, and an owner.
type Key = (Latch, Owner);
/// A slot gains a user, and is taken out, only under this lock. So none that is in use is stopped as idle.
type Slots = Arc<Mutex<HashMap<Key, Arc<Slot>>>>;

/// All such connections of a host.
pub(crate) struct People {
    slots: Slots,
    most: usize,
    places: Arc<Semaphore>,
    lingering: Semaphore,
}

impl People {
    pub fn new(most: usize) -> Self {
        Self {
            slots: Slots::default(),
            most,
            places: Arc::new(Semaphore::new(most.min(Semaphore::MAX_PERMITS))),
            lingering: Semaphore::new(MOST_LINGERING),
        }
    }

    pub(super) fn place_to_linger(&self) -> Option<SemaphorePermit<'_>> {
        self.lingering.try_acquire().ok()
    }

    /// The connection of `owner` to `upstream`, which is made if there is none.
    pub(super) async fn lease(
        &self,
        upstream: &Upstream,
        owner: &Owner,
        caller: Option<&Caller>,
    ) -> Result<Lease> {
        let key = (upstream.retirement.clone(), owner.clone());
        let waiting = self.enter(upstream, &key)?;
        let slot = &waiting.0;
        let open = async {
            let place = self.make_room().await?;
            let roots = owner.roots.as_deref().and_then(|it| json::decode(it).ok());
            let opening = Connection::open(
                upstream,
                Person::Caller(caller),
                slot.usage.clone(),
                Some(place),
                roots,
            );
            let connection =
                opening.await.map_err(|error| not_started(upstream, caller, &error))?;
            self.stop_when_idle(upstream, key.clone(), connection.clone());
            Ok::<_, HostError>(connection)
        };
        let lease = slot.connection.get_or_try_init(|| open).await?.lease();
        // The server may have been retired meanwhile, when there was no connection to tell.
        if !lock(&self.slots).get(&key).is_some_and(|it| Arc::ptr_eq(it, slot))
            || upstream.is_retired()
        {
            slot.retire();
        }
        Ok(lease)
    }

    fn enter(&self, upstream: &Upstream, key: &Key) -> Result<Waiting> {
        let mut slots = lock(&self.slots);
        let is_live = |slot: &Slot| match slot.connection.get() {
            Some(connection) => !connection.has_ended(),
            None => slot.usage.is_used(),
        };
        if !slots.get(key).is_some_and(|slot| is_live(slot)) {
            slots.retain(|_, slot| is_live(slot));
            let is_theirs = |other: &Key| other.0 == key.0 && other.1.principal == key.1.principal;
            let most = MOST_SESSIONS.min(self.most.div_ceil(2)).max(1);
            if slots.keys().filter(|it| is_theirs(it)).count() >= most
                && !stop_longest_idle(&mut slots, is_theirs)
            {
                return Err(HostError::Unavailable(format!(
                    "{most} sessions of this caller are using the server {}; try again later",
                    quote(upstream.config.name())
                )));
            }
            let slot = Slot { keeps_running: upstream.config.keeps_running, ..Slot::default() };
            slots.insert(key.clone(), Arc::new(slot));
        }
        slots[key].usage.enter();
        Ok(Waiting(slots[key].clone()))
    }

    async fn make_room(&self) -> Result<OwnedSemaphorePermit> {
        if let Ok(place) = self.places.clone().try_acquire_owned() {
            return Ok(place);
        }
        let is_coming = {
            let mut slots = lock(&self.slots);
            // A connection that has left the table keeps its place until it is closed.
            stop_longest_idle(&mut slots, |_| true) || slots.len() <= self.most
        };
        if is_coming
            && let Ok(Ok(place)) = timeout(MAKING_ROOM, self.places.clone().acquire_owned()).await
        {
            return Ok(place);
        }
        tracing::warn!(
            most = self.most,
            "a request was refused, since every connection for single people is in use"
        );
        Err(HostError::Unavailable(format!(
            "all {} connections that the gateway may have for single people are in use; try again later",
            self.most
        )))
    }

    /// Takes a first connection as that of the person who has used it.
    pub(super) fn adopt(&self, upstream: &Upstream, owner: Owner, connection: Arc<Connection>) {
        *lock(&connection.place) = self.places.clone().try_acquire_owned().ok();
        let key = (upstream.retirement.clone(), owner);
        let slot = Slot {
            connection: OnceCell::from(connection.clone()),
            usage: connection.usage.clone(),
            keeps_running: upstream.config.keeps_running,
        };
        if let Some(other) = lock(&self.slots).insert(key.clone(), Arc::new(slot)) {
            other.retire();
        }
        self.stop_when_idle(upstream, key, connection);
    }

    fn stop_when_idle(&self, upstream: &Upstream, key: Key, connection: Arc<Connection>) {
        let idle_time = upstream.shared.idle_time.unwrap_or(IDLE_TIME);
        let idle_time = if upstream.config.keeps_running { Duration::MAX } else { idle_time };
        let (slots, server) = (self.slots.clone(), upstream.config.name().to_owned());
        let (exit, monitor) = (upstream.shared.exit.clone(), upstream.monitor.clone());
        tokio::spawn(async move {
            let session = key.1.session.clone().unwrap_or_default();
            loop {
                let is_idle = tokio::select! {
                    () = connection.ended() => false,
                    () = session.wait() => false,
                    () = connection.usage.unused_for(idle_time) => true,
                };
                let mut slots = lock(&slots);
                if !(is_idle && connection.usage.is_used()) {
                    if slots.get(&key).is_some_and(|it| Arc::ptr_eq(&it.usage, &connection.usage)) {
                        slots.remove(&key);
                    }
                    break connection.retire();
                }
            }
            if let Some(error) = connection.failure() {
                let error = json::one_line(&exit.error(error).to_string());
                tracing::warn!(server, principal = ?key.1.principal, %error, "a person's connection has failed");
                monitor.note_failure(connection.identity.caller().as_deref(), &error);
            }
        });
    }

    pub fn has_any_for(&self, principal: &str) -> bool {
        lock(&self.slots).keys().any(|(_, owner)| owner.principal == principal)
    }

    /// It gives the connections that are now ending.
    pub fn retire_all_for(&self, principals: &[String]) -> Vec<Arc<Connection>> {
        let mut slots = lock(&self.slots);
        let theirs = slots.extract_if(|key, _| principals.contains(&key.1.principal));
        let connections =
            Vec::from_iter(theirs.filter_map(|(_, slot)| slot.connection.get().cloned()));
        for connection in &connections {
            connection.retire();
        }
        connections
    }

    pub(super) fn retire_all_of(&self, upstream: &Upstream) {
        let mut slots = lock(&self.slots);
        for (_, slot) in slots.extract_if(|key, _| key.0 == upstream.retirement) {
            slot.retire();
        }
    }
}

/// Stops the connection that has been idle for longest among some, and says whether there was one.
#[expect(clippy::mutable_key_type, reason = "a latch is hashed by its address")]
fn stop_longest_idle(slots: &mut HashMap<Key, Arc<Slot>>, is_among: impl Fn(&Key) -> bool) -> bool {
    let idle = slots.iter().filter(|(key, _)| is_among(key));
    let longest =
        idle.filter_map(|(key, slot)| Some((slot.idle_since()?, key))).min_by_key(|it| it.0);
    let longest = longest.map(|(_, key)| key.clone());
    longest.and_then(|key| slots.remove(&key)).map(|slot| slot.retire()).is_some()
}

/// The cause may hold the host's paths or the server's own words, so only the log gets it.
fn not_started(upstream: &Upstream, caller: Option<&Caller>, error: &HostError) -> HostError {
    let (server, cause) = (upstream.config.name(), json::one_line(&error.to_string()));
    let principal = caller.map_or("", Caller::principal);
    tracing::warn!(server, ?principal, error = %cause, "a person's connection could not be made");
    upstream.monitor.note_failure(caller.map(Caller::subject), &cause);
    HostError::Unavailable(format!(
        "the server {} could not be started for this caller; the gateway's log says why",
        quote(server)
    ))
}
