//! Routes what a server sends on its own: requests, progress, logs and changes.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use mcplane_core::{
    Era, Revision,
    jsonrpc::{Notification, Request, RequestId, encode},
    method,
    types::{Progress, RpcError},
    wire,
};
use mcplane_runtime::{
    Direction, Peer, Reply,
    task::{BoxFuture, lock},
};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    cache::Cache,
    handler::Answerer,
    pause::Pauses,
    settings::{OnWire, Settings},
    subscription::{self, Listeners},
};

pub(crate) type OnProgress = Box<dyn FnMut(Progress) + Send>;

/// Follows the progress of one call.
pub(crate) struct Tracker {
    report: Mutex<OnProgress>,
    pub last: Mutex<Option<Instant>>,
}

impl Tracker {
    pub fn new(report: OnProgress) -> Arc<Self> {
        Arc::new(Self { report: Mutex::new(report), last: Mutex::default() })
    }
}

pub(crate) struct Inbox {
    pub handler: Arc<dyn Answerer>,
    pub revision: Mutex<Revision>,
    pub listeners: Listeners,
    on_wire: Option<OnWire>,
    pub cache: Cache,
    /// An entry lives as long as its [`Tracking`].
    trackers: Mutex<HashMap<RequestId, Arc<Tracker>>>,
    pub pauses: Pauses,
}

/// Keeps a tracker registered under a progress token.
pub(crate) struct Tracking<'a>(&'a Inbox, RequestId);

impl Drop for Tracking<'_> {
    fn drop(&mut self) {
        lock(&self.0.trackers).remove(&self.1);
    }
}

impl Inbox {
    pub fn new(Settings { handler, limits, on_wire, .. }: &Settings) -> Self {
        Self {
            handler: handler.clone(),
            on_wire: on_wire.clone(),
            revision: Mutex::new(Era::Legacy.newest()),
            listeners: Listeners::new(limits.watched_resources),
            cache: Cache::new(limits.cache_bytes),
            trackers: Mutex::default(),
            pauses: Pauses::default(),
        }
    }

    pub fn track(&self, token: &RequestId, tracker: &Arc<Tracker>) -> Tracking<'_> {
        lock(&self.trackers).insert(token.clone(), tracker.clone());
        Tracking(self, token.clone())
    }

    /// Takes it that anything on the server may have changed.
    #[cfg(feature = "auth")]
    pub fn forget_everything(&self) {
        self.cache.clear();
        self.listeners.missed_changes();
    }

    fn progress(&self, progress: Progress) {
        let tracker = lock(&self.trackers).get(&progress.progress_token).cloned();
        if let Some(tracker) = tracker {
            *lock(&tracker.last) = Some(Instant::now());
            lock(&tracker.report)(progress);
        }
    }
}

impl mcplane_runtime::Handler for Inbox {
    fn request(&self, Request { id, method, params }: Request, _: &Peer) -> Reply {
        let (handler, revision) = (self.handler.clone(), *lock(&self.revision));
        // A server that pings would otherwise keep a stuck call from ever timing out.
        let question = (method != method::PING).then(|| self.pauses.begin());
        Reply::Call(Box::pin(async move {
            let request = params.parse().and_then(|params: Value| {
                serde_json::from_value(json!({ "method": method, "params": params }))
            });
            let answer = match request {
                _ if question.is_none() => Ok(json!({})),
                Ok(request) => handler.answer(request, revision).await,
                Err(error) => Err(RpcError::invalid_params(error.to_string())),
            };
            match answer {
                Ok(result) => encode::result(&id, |out| encode::append(out, &result)),
                Err(error) => encode::error(Some(&id), &error),
            }
        }))
    }

    fn notification(&self, notification: Notification, _: &Peer) {
        let params = &notification.params;
        let outcome = match &*notification.method {
            method::PROGRESS => params.parse().map(|progress| self.progress(progress)),
            method::LOG => params.parse().map(|message| self.handler.log(message)),
            method::ACKNOWLEDGED | method::CANCELLED => {
                return subscription::steer(&self.listeners, &notification);
            }
            other => {
                return match wire::decode_change(&notification) {
                    Some(change) => {
                        self.cache.forget(&change);
                        self.listeners.tell(wire::subscription_id(&notification), &change);
                    }
                    None => self.handler.notification(other, params.get()),
                };
            }
        };
        if let Err(error) = outcome {
            tracing::warn!(method = ?notification.method, %error, "skipping a malformed notification");
        }
    }

    fn observe(&self, direction: Direction, lines: &[u8]) {
        if let Some(report) = &self.on_wire {
            let text = String::from_utf8_lossy(lines);
            match direction {
                Direction::Sent => text.lines().for_each(|line| report(direction, line)),
                _ => report(direction, &text),
            }
        }
    }

    fn accepts_batches(&self) -> bool {
        true
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}
