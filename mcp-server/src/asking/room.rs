//! Keeps the paused handlers within their limits, and shares the room among callers.
//!
//! A caller may hold no more than it leaves free. One caller therefore gets at most half of the
//! room, a second one half of the rest, and so on, and a newcomer still finds a place.
//!
//! A gateway is one caller who speaks for many. It names each of them, and the same rule then divides
//! its share among them.

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::{Arc, Mutex},
};

use mcplane_core::meta;
use mcplane_runtime::{Limits, task::lock};
use tokio::sync::Notify;

use crate::Request;

/// Whose share a paused handler counts against.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Owner {
    Principal(String),
    /// The address of what a connection or session has only one of. Modern requests over HTTP have
    /// neither, so all those with no principal share one.
    Connection(usize),
    /// One of those for whom another owner speaks, by a hash of the name that it gives them.
    Behind(Box<Owner>, u64),
}

impl Owner {
    fn of(request: &Request) -> Self {
        let caller = match request.principal() {
            "" => Self::Connection(std::ptr::from_ref(request.call.peer.pending()).addr()),
            principal => Self::Principal(principal.to_owned()),
        };
        match request.meta(meta::ON_BEHALF_OF) {
            Some(name) => {
                let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(name.to_string());
                Self::Behind(Box::new(caller), hash)
            }
            None => caller,
        }
    }

    /// The owner whose share this one has a part of.
    fn speaker(&self) -> Option<&Self> {
        if let Self::Behind(speaker, _) = self { Some(speaker) } else { None }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Load {
    calls: usize,
    bytes: usize,
}

#[derive(Default)]
struct Ledger {
    total: Load,
    shares: HashMap<Owner, Load>,
}

impl Ledger {
    fn share(&self, owner: &Owner) -> Load {
        self.shares.get(owner).copied().unwrap_or_default()
    }

    /// Whether `owner` may hold `more` of what `part` counts.
    fn fits(&self, owner: &Owner, part: fn(Load) -> usize, more: usize, limit: usize) -> bool {
        let Some(mut free) = limit.checked_sub(part(self.total) + more) else { return more == 0 };
        if let Some(speaker) = owner.speaker() {
            if !self.fits(speaker, part, more, limit) {
                return false;
            }
            // The speaker can still grow by this much.
            free = free.saturating_sub(part(self.share(speaker)) + more) / 2;
        }
        // A caller's first call needs only to fit, or else a large one could never pause.
        let own = part(self.share(owner));
        more == 0 || own == 0 || own + more <= free
    }

    fn add(&mut self, owner: &Owner, more: Load, limits: &Limits) -> Result<(), String> {
        if !self.fits(owner, |load| load.calls, more.calls, limits.paused_calls)
            || !self.fits(owner, |load| load.bytes, more.bytes, limits.paused_bytes)
        {
            if more.bytes > limits.paused_bytes {
                let limit = limits.paused_bytes;
                return Err(format!("The call is too large to wait (the limit is {limit} bytes)"));
            }
            let whose = if self.share(owner).calls > 0 { "of yours " } else { "" };
            return Err(format!(
                "Too many calls {whose}wait for an answer (all callers share room for {} calls and {} bytes)",
                limits.paused_calls, limits.paused_bytes
            ));
        }
        self.change(owner, |load| {
            load.calls += more.calls;
            load.bytes += more.bytes;
        });
        Ok(())
    }

    fn subtract(&mut self, owner: &Owner, less: Load) {
        self.change(owner, |load| {
            load.calls -= less.calls;
            load.bytes -= less.bytes;
        });
    }

    /// Edits the total, and each share that `owner` counts against.
    fn change(&mut self, owner: &Owner, edit: impl Fn(&mut Load)) {
        edit(&mut self.total);
        for owner in std::iter::once(owner).chain(owner.speaker()) {
            let share = self.shares.entry(owner.clone()).or_default();
            edit(share);
            if share.calls == 0 {
                self.shares.remove(owner);
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Room {
    ledger: Mutex<Ledger>,
    emptied: Notify,
}

/// One handler's part of the room, which is given back when this is dropped.
pub(super) struct Place {
    room: Arc<Room>,
    owner: Owner,
    bytes: usize,
}

impl Room {
    /// Takes a place for the handler of `request`, or says why there is none.
    pub(super) fn take(
        self: &Arc<Self>,
        request: &Request,
        bytes: usize,
        limits: &Limits,
    ) -> Result<Place, String> {
        let owner = Owner::of(request);
        lock(&self.ledger).add(&owner, Load { calls: 1, bytes }, limits)?;
        Ok(Place { room: self.clone(), owner, bytes })
    }

    /// Resolves when every handler that has paused has ended.
    #[cfg(feature = "http")]
    pub async fn empties(&self) {
        loop {
            let emptied = self.emptied.notified();
            if lock(&self.ledger).total.calls == 0 {
                return;
            }
            emptied.await;
        }
    }
}

impl Place {
    /// Grows to `bytes`, if it is smaller.
    pub fn resize(&mut self, bytes: usize, limits: &Limits) -> Result<(), String> {
        let more = Load { calls: 0, bytes: bytes.saturating_sub(self.bytes) };
        lock(&self.room.ledger).add(&self.owner, more, limits)?;
        self.bytes += more.bytes;
        Ok(())
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut ledger = lock(&self.room.ledger);
        ledger.subtract(&self.owner, Load { calls: 1, bytes: self.bytes });
        if ledger.total.calls == 0 {
            self.room.emptied.notify_waiters();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn three_callers_always_leave_room_for_a_fourth(
            events in vec((0..3usize, 1..200usize, proptest::bool::weighted(0.9)), 0..400),
        ) {
            let limits = Limits::default().paused_calls(64).paused_bytes(8000);
            let mut ledger = Ledger::default();
            let mut held = Vec::new();
            for (caller, bytes, pauses) in events {
                let (owner, load) = (Owner::Connection(caller), Load { calls: 1, bytes });
                if pauses && ledger.add(&owner, load, &limits).is_ok() {
                    held.push((owner, load));
                } else if !pauses && !held.is_empty() {
                    let (owner, load) = held.swap_remove(bytes % held.len());
                    ledger.subtract(&owner, load);
                }
                prop_assert!(ledger.total.calls <= 64 - 8 && ledger.total.bytes <= 8000 - 1000);
            }
            for (owner, load) in held {
                ledger.subtract(&owner, load);
            }
            prop_assert_eq!(ledger.total, Load::default());
            prop_assert!(ledger.shares.is_empty());
        }
    }
}
