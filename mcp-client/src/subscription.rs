//! The stream of changes that a caller sees, and the table that feeds it.

use std::{
    collections::HashSet,
    fmt,
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll, ready},
};

use futures_util::Stream;
use mcplane_core::{
    jsonrpc::Notification,
    method,
    types::{Change, ListenParams, RequestId},
    wire,
};
use mcplane_runtime::{ChangeQueue, task::lock};
use tokio::sync::{oneshot, watch};

use crate::{ClientError, error::Result};

/// A stream of the changes on a server. [`Client::subscribe`](crate::Client::subscribe) makes one,
/// and dropping it unsubscribes.
///
/// A change that repeats before it is taken comes once. If the stream has to be opened again,
/// everything that it watches is reported as changed. It ends when the server ends it, or after an
/// error when the connection is lost.
pub struct Subscription {
    listener: Arc<Listener>,
    pub(crate) granted: Vec<Change>,
    _alive: oneshot::Sender<()>,
}

impl Subscription {
    /// The subscription, and a future that resolves when it is dropped.
    pub(crate) fn new(listener: Arc<Listener>) -> (Self, impl Future<Output = ()>) {
        let (_alive, dropped) = oneshot::channel();
        (Self { listener, granted: Vec::new(), _alive }, async { drop(dropped.await) })
    }

    /// The changes that the server agreed to announce.
    pub fn granted(&self) -> &[Change] {
        &self.granted
    }

    /// Waits for the next change.
    pub async fn next(&mut self) -> Option<Result<Change>> {
        futures_util::StreamExt::next(self).await
    }
}

impl Stream for Subscription {
    type Item = Result<Change>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let change = ready!(self.listener.queue.poll_next(cx));
        Poll::Ready(change.map(Ok).or_else(|| self.listener.take_failure().map(Err)))
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").field("granted", &self.granted).finish_non_exhaustive()
    }
}

/// The receiving end of one subscription.
pub(crate) struct Listener {
    pub wanted: HashSet<Change>,
    /// What the server has acknowledged, once it has or never will.
    pub granted: watch::Sender<Option<Vec<Change>>>,
    queue: ChangeQueue,
    failure: Mutex<Option<ClientError>>,
}

impl Listener {
    pub fn new(wanted: Vec<Change>) -> Arc<Self> {
        let (granted, queue, failure) = Default::default();
        Arc::new(Self { wanted: wanted.into_iter().collect(), granted, queue, failure })
    }

    pub fn end(&self, failure: Option<ClientError>) {
        *lock(&self.failure) = failure;
        self.queue.close();
        self.granted.send_modify(|granted| _ = granted.get_or_insert_default());
    }

    pub fn take_failure(&self) -> Option<ClientError> {
        lock(&self.failure).take()
    }

    /// Reports everything as changed, after a gap.
    pub fn missed_changes(&self) {
        for change in &self.wanted {
            self.queue.push(change);
        }
    }

    /// Whether `change` is wanted, itself or as a part of a watched resource.
    fn covers(&self, change: &Change) -> bool {
        let contains = |wanted: &Change| match (wanted, change) {
            (Change::Resource(whole), Change::Resource(part)) => part
                .strip_prefix(whole.as_str())
                .is_some_and(|rest| whole.ends_with('/') || rest.starts_with(['/', '#', '?'])),
            _ => false,
        };
        self.wanted.contains(change) || self.wanted.iter().any(contains)
    }
}

/// A listener, under the id of its listen request if it has one.
type Entry = (Option<RequestId>, Arc<Listener>);

pub(crate) struct Listeners {
    entries: Arc<Mutex<Vec<Entry>>>,
    /// How many parts of watched resources may wait in one queue.
    most_parts: usize,
}

/// Keeps a listener in the table.
pub(crate) struct Registered(Arc<Mutex<Vec<Entry>>>, Arc<Listener>);

impl Drop for Registered {
    fn drop(&mut self) {
        lock(&self.0).retain(|(_, listener)| !Arc::ptr_eq(listener, &self.1));
    }
}

impl Listeners {
    pub fn new(most_parts: usize) -> Self {
        Self { entries: Arc::default(), most_parts }
    }

    pub fn add(&self, id: Option<RequestId>, listener: Arc<Listener>) -> Registered {
        lock(&self.entries).push((id, listener.clone()));
        Registered(self.entries.clone(), listener)
    }

    pub fn get(&self, id: &RequestId) -> Option<Arc<Listener>> {
        let entries = lock(&self.entries);
        entries
            .iter()
            .find(|(key, _)| key.as_ref() == Some(id))
            .map(|(_, listener)| listener.clone())
    }

    pub fn want(&self, change: &Change) -> bool {
        lock(&self.entries).iter().any(|(_, listener)| listener.wanted.contains(change))
    }

    /// The URIs that any subscription watches.
    pub fn resources(&self) -> HashSet<String> {
        let uri = |change: &Change| {
            if let Change::Resource(uri) = change { Some(uri.clone()) } else { None }
        };
        lock(&self.entries)
            .iter()
            .flat_map(|(_, listener)| &listener.wanted)
            .filter_map(uri)
            .collect()
    }

    pub fn missed_changes(&self) {
        for (_, listener) in lock(&self.entries).iter() {
            listener.missed_changes();
        }
    }

    /// Passes a change to the subscription `id`, or without one to those of the session.
    pub fn tell(&self, id: Option<RequestId>, change: &Change) {
        for (_, listener) in lock(&self.entries).iter().filter(|(key, _)| *key == id) {
            if listener.wanted.contains(change) {
                listener.queue.push(change);
            } else if id.is_some() || listener.covers(change) {
                if listener.queue.waiting() < self.most_parts {
                    listener.queue.push(change)
                } else {
                    listener.missed_changes()
                }
            }
        }
    }
}

/// Acts on the acknowledgement or cancellation of a subscription that is a request of its own.
pub(crate) fn steer(listeners: &Listeners, notification: &Notification) {
    if notification.method == method::CANCELLED {
        let id = notification.cancelled_id();
        if let Some(listener) = id.and_then(|id| listeners.get(&id)) {
            listener.end(None);
        }
    } else if let Some(listener) =
        wire::subscription_id(notification).and_then(|id| listeners.get(&id))
    {
        let granted =
            notification.params.parse::<ListenParams>().map(|params| params.notifications);
        listener.granted.send_replace(Some(granted.unwrap_or_default().changes().collect()));
    }
}
