//! The tasks that run in this process: counting, waking and stopping them.
//!
//! A task first takes a [`Place`], and then a [`Registration`], which it holds until it ends here. These invariants hold:
//!
//! - A task has at most one registration in a process. Between processes, its lease in the store decides.
//! - The [`Handover`] of a process only moves forward, from not at all, to before the next step, to now.
//! - Shutdown waits for the receivers that registrations hold, so it ends exactly when the last task has.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use mcplane_core::types::RpcError;
use mcplane_runtime::task::lock;
use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
};

use super::{index::Index, lease::Lease};
use crate::{Result, Server, server::Shared};

#[derive(Default)]
pub(crate) struct Runners {
    places_taken: AtomicUsize,
    bells: Mutex<HashMap<String, Arc<Notify>>>,
    /// Each runner holds a receiver.
    pub(super) stopping: watch::Sender<bool>,
    /// Each runner of a task that resumes holds a receiver.
    pub(super) handover: watch::Sender<Handover>,
    pub(super) sweeper: OnceLock<JoinSet<()>>,
    pub(super) last_attempt: Arc<tokio::sync::Mutex<()>>,
    pub(super) index: Index,
    /// Whether the process goes on serving when its standard input ends.
    pub serves_http: AtomicBool,
}

/// When the tasks that resume are left to other processes.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Handover {
    #[default]
    No,
    BeforeNextStep,
    /// Even in the middle of a step, unless the task may be acting.
    Now,
}

impl Runners {
    /// Resolves when no task runs here.
    #[cfg(feature = "http")]
    pub async fn ended(&self) {
        self.stopping.closed().await;
    }

    /// Takes up no more tasks, and lets none that resumes begin another step.
    pub fn begin_handover(&self) {
        self.handover.send_modify(|handover| *handover = Handover::BeforeNextStep.max(*handover));
    }

    /// Hands over the tasks that resume. A step that is running gets `patience` to finish.
    pub async fn hand_over(&self, patience: Duration) {
        self.begin_handover();
        if self.handover.receiver_count() > 0 {
            let _ = tokio::time::timeout(patience, self.handover.closed()).await;
            self.handover.send_replace(Handover::Now);
            self.handover.closed().await;
        }
    }

    /// Fails or hands over the tasks that are not acting, and waits for the others.
    #[cfg(feature = "http")]
    pub async fn stop(&self) {
        self.handover.send_replace(Handover::Now);
        self.stopping.send_replace(true);
        for bell in lock(&self.bells).values() {
            bell.notify_one();
        }
        self.ended().await;
    }

    /// Tells a task's runner, if it is here, that its record has changed.
    pub fn wake(&self, id: &str) {
        if let Some(bell) = lock(&self.bells).get(id) {
            bell.notify_one();
        }
    }

    pub(super) fn runs(&self, id: &str) -> bool {
        lock(&self.bells).contains_key(id)
    }
}

/// A place among the running tasks.
pub(super) struct Place(Arc<Shared>);

impl Place {
    pub fn take(server: &Server) -> Result<Self> {
        let place = Self(server.0.clone());
        let limit = place.0.limits.tasks;
        if place.0.tasks.places_taken.fetch_add(1, Relaxed) >= limit {
            let message =
                format!("Too many tasks are running (the limit is {limit}); try again later");
            return Err(RpcError::new(RpcError::BUSY, message).into());
        }
        Ok(place)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.tasks.places_taken.fetch_sub(1, Relaxed);
    }
}

/// Says that a task runs in this process, for as long as it lives.
pub(super) struct Registration {
    place: Place,
    id: String,
    pub bell: Arc<Notify>,
    pub stopping: watch::Receiver<bool>,
    _handover: Option<watch::Receiver<Handover>>,
    renewing: JoinSet<()>,
}

impl Registration {
    /// Gives nothing if the task runs here already.
    pub fn new(place: Place, id: &str, resumes: bool) -> Option<Self> {
        let runners = &place.0.tasks;
        let bell = match lock(&runners.bells).entry(id.to_owned()) {
            Entry::Occupied(_) => return None,
            Entry::Vacant(free) => free.insert(Arc::default()).clone(),
        };
        let stopping = runners.stopping.subscribe();
        let _handover = resumes.then(|| runners.handover.subscribe());
        Some(Self { place, id: id.to_owned(), bell, stopping, _handover, renewing: JoinSet::new() })
    }

    /// Renews `lease` in a Tokio task of its own, so that a handler which blocks does not lose it.
    pub fn keep(&mut self, lease: &Arc<Lease>) {
        if lease.shared.deployment().has_store {
            self.renewing.spawn(lease.clone().keep());
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        lock(&self.place.0.tasks.bells).remove(&self.id);
    }
}
