//! Keeps the paused handlers within their limits, and shares the room among callers.
//!
//! A caller may hold no more than it leaves free. One caller therefore gets at most half of the
//! room, a second one half of the rest, and so on, and a newcomer still finds a place.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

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
}

impl Owner {
    fn of(request: &Request) -> Self {
        match request.principal() {
            "" => Self::Connection(std::ptr::from_ref(request.call.peer.pending()).addr()),
            principal => Self::Principal(principal.to_owned()),
        }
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
    fn add(&mut self, owner: &Owner, more: Load, limits: &Limits) -> Result<(), String> {
        let own = self.shares.get(owner).copied().unwrap_or_default();
        let fits = |own: usize, total: usize, more: usize, limit: usize| {
            let free = limit.checked_sub(total + more);
            // A caller's first call needs only to fit, or else a large one could never pause.
            more == 0 || free.is_some_and(|free| own == 0 || own + more <= free)
        };
        if !fits(own.calls, self.total.calls, more.calls, limits.paused_calls)
            || !fits(own.bytes, self.total.bytes, more.bytes, limits.paused_bytes)
        {
            if more.bytes > limits.paused_bytes {
                let limit = limits.paused_bytes;
                return Err(format!("The call is too large to wait (the limit is {limit} bytes)"));
            }
            let whose = if own.calls > 0 { "of yours " } else { "" };
            return Err(format!(
                "Too many calls {whose}wait for an answer (all callers share room for {} calls and {} bytes)",
                limits.paused_calls, limits.paused_bytes
            ));
        }
        for load in [&mut self.total, self.shares.entry(owner.clone()).or_default()] {
            load.calls += more.calls;
            load.bytes += more.bytes;
        }
        Ok(())
    }

    fn subtract(&mut self, owner: &Owner, less: Load) {
        let Some(own) = self.shares.get_mut(owner) else { return };
        for load in [&mut self.total, own] {
            load.calls -= less.calls;
            load.bytes -= less.bytes;
        }
        if own.calls == 0 {
            self.shares.remove(owner);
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
