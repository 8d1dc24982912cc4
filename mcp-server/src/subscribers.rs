//! Tells subscribers of changes, at a cost in proportion to those who watch each.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
};

use mcplane_core::{
    types::{Change, RequestId},
    wire,
};
use mcplane_runtime::{ChangeQueue, Outbox, task::lock};

/// The queues that watch each change, by address.
#[derive(Default)]
pub(crate) struct Subscribers(Mutex<HashMap<Change, HashMap<usize, Arc<ChangeQueue>>>>);

impl Subscribers {
    /// Tells every subscriber that all it watches has changed.
    #[cfg(feature = "http")]
    pub fn publish_all(&self) {
        lock(&self.0)
            .iter()
            .for_each(|(change, queues)| queues.values().for_each(|queue| queue.push(change)));
    }

    pub fn is_watched(&self, change: &Change) -> bool {
        lock(&self.0).contains_key(change)
    }

    pub fn publish(&self, change: &Change) {
        for queue in lock(&self.0).get(change).into_iter().flat_map(HashMap::values) {
            queue.push(change);
        }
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

    pub fn watch(&self, change: Change) {
        if lock(&self.watched).insert(change.clone()) {
            lock(&self.subscribers.0)
                .entry(change)
                .or_default()
                .insert(self.address(), self.queue.clone());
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
        watched
            .iter()
            .filter(|change| with_lists || matches!(change, Change::Resource(_)))
            .for_each(|change| self.queue.push(change));
    }

    /// The URIs that it watches.
    #[cfg(feature = "http")]
    pub fn resources(&self) -> Vec<String> {
        let uri = |change: &Change| {
            if let Change::Resource(uri) = change { Some(uri.clone()) } else { None }
        };
        lock(&self.watched).iter().filter_map(uri).collect()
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
        watched.iter().for_each(|change| self.leave(change));
    }
}
