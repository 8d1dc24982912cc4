//! Tells subscribers of changes, at a cost in proportion to those who watch each.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
};

use mcplane_core::{
    types::{Change, RequestId},
    wire,
};
use mcplane_runtime::{ChangeQueue, Latch, Outbox, task::lock};

use crate::{Caller, Request};

/// One client that watches a change. It is for a proxy, whose resources differ from caller to caller.
#[derive(Clone, Debug)]
pub struct Subscriber {
    /// Who asked to watch it.
    pub caller: Option<Caller>,
    /// As [`Request::session`] gave it.
    pub session: Option<Latch>,
    queue: Arc<ChangeQueue>,
}

impl Subscriber {
    /// Tells this client alone of `change`.
    pub fn tell(&self, change: &Change) {
        self.queue.push(change);
    }
}

/// Those who watch each change, by the addresses of their queues.
#[derive(Default)]
pub(crate) struct Subscribers(Mutex<HashMap<Change, HashMap<usize, Subscriber>>>);

impl Subscribers {
    /// Tells every subscriber that all it watches has changed.
    #[cfg(feature = "http")]
    pub fn publish_all(&self) {
        for (change, all) in lock(&self.0).iter() {
            for subscriber in all.values() {
                subscriber.tell(change);
            }
        }
    }

    pub fn is_watched(&self, change: &Change) -> bool {
        lock(&self.0).contains_key(change)
    }

    pub fn publish(&self, change: &Change) {
        for subscriber in lock(&self.0).get(change).into_iter().flat_map(HashMap::values) {
            subscriber.tell(change);
        }
    }

    pub fn of(&self, change: &Change) -> Vec<Subscriber> {
        lock(&self.0).get(change).into_iter().flat_map(HashMap::values).cloned().collect()
    }
}

/// One subscriber. Dropping it ends its subscriptions.
pub(crate) struct Watcher {
    subscribers: Arc<Subscribers>,
    queue: Arc<ChangeQueue>,
    watched: Mutex<HashSet<Change>>,
}

impl Watcher {
    pub fn new(subscribers: Arc<Subscribers>) -> Self {
        Self { subscribers, queue: Arc::default(), watched: Mutex::default() }
    }

    fn address(&self) -> usize {
        Arc::as_ptr(&self.queue).addr()
    }

    /// `request` is the one that asked for it, if that is known.
    pub fn watch(&self, change: Change, request: Option<&Request>) {
        let subscriber = Subscriber {
            caller: request.and_then(Request::caller).cloned(),
            session: request.and_then(Request::session).cloned(),
            queue: self.queue.clone(),
        };
        if lock(&self.watched).insert(change.clone()) || request.is_some() {
            lock(&self.subscribers.0).entry(change).or_default().insert(self.address(), subscriber);
        }
    }

    pub fn unwatch(&self, change: &Change) {
        lock(&self.watched).remove(change);
        self.leave(change);
        self.queue.withdraw(change);
    }

    fn leave(&self, change: &Change) {
        let mut subscribers = lock(&self.subscribers.0);
        if let Some(queues) = subscribers.get_mut(change) {
            queues.remove(&self.address());
            if queues.is_empty() {
                subscribers.remove(change);
            }
        }
    }

    /// Reports what it watches as changed, the lists too if `with_lists`.
    #[cfg(feature = "http")]
    pub fn missed_changes(&self, with_lists: bool) {
        let watched = lock(&self.watched);
        for change in
            watched.iter().filter(|change| with_lists || matches!(change, Change::Resource(_)))
        {
            self.queue.push(change);
        }
    }

    /// The URIs that it watches.
    #[cfg(feature = "http")]
    pub fn resources(&self) -> Vec<String> {
        let uri = |change: &Change| {
            if let Change::Resource(uri) = change { Some(uri.clone()) } else { None }
        };
        lock(&self.watched).iter().filter_map(uri).collect()
    }

    /// Those of them that a request to another process has asked for.
    #[cfg(feature = "http")]
    pub fn resources_of_unknown_callers(&self) -> Vec<String> {
        let mut uris = self.resources();
        let subscribers = lock(&self.subscribers.0);
        uris.retain(|uri| {
            let all = subscribers.get(&Change::Resource(uri.clone()));
            all.and_then(|all| all.get(&self.address())).is_some_and(|it| it.session.is_none())
        });
        uris
    }

    /// Whether `change` can be watched without passing a limit of `most` resources.
    pub fn has_room_for(&self, change: &Change, most: usize) -> bool {
        let watched = lock(&self.watched);
        let lists = [Change::Tools, Change::Prompts, Change::Resources];
        let lists = lists.iter().filter(|list| watched.contains(list)).count();
        watched.contains(change) || watched.len() - lists < most
    }

    /// Sends each change to `outbox`, until `closing` resolves and none is left.
    pub async fn forward(
        &self,
        outbox: &Outbox,
        subscription: Option<&RequestId>,
        closing: impl Future,
    ) {
        let sending = async {
            // A change is taken only when it can be sent, so that dropping this loses none.
            while let Some(change) = {
                outbox.room().await;
                self.queue.next().await
            } {
                outbox.push(wire::encode_change(change, subscription));
            }
        };
        let closing = async {
            closing.await;
            self.queue.close();
            std::future::pending().await
        };
        tokio::select! {
            () = sending => {}
            () = closing => {}
        }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let watched = std::mem::take(&mut *lock(&self.watched));
        for change in watched.iter() {
            self.leave(change);
        }
    }
}
