//! Routes what a server sends on its own: requests, progress, logs and changes.
//!
//! The connection's one reader calls all of this in order, so nothing here waits. These invariants hold:
//!
//! - A report of progress goes only to a call that is still running. A later one is dropped.
//! - A change empties the cache before any subscriber hears of it, so one who lists again gets the new list.
//! - While a question of the server's is open, or a login is under way, the connection is in a *pause*, and no call times
//!   out before `max_time`. A ping is no question.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{Arc, Mutex},
    time::Duration,
};

use mcplane_core::{
    Revision,
    answers::is_yes,
    json,
    jsonrpc::{Notification, Request, RequestId, encode},
    method,
    types::{Progress, RpcError},
    wire,
};
use mcplane_runtime::{
    Direction, Handling, Peer,
    task::{BoxFuture, after, lock},
};
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use crate::{
    approvals::Approvals,
    cache::Cache,
    connection::{OnWire, Settings},
    handler::Answerer,
    open_calls::OpenCalls,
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

    pub fn report(&self, progress: Progress) {
        *lock(&self.last) = Some(Instant::now());
        lock(&self.report)(progress);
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
    pub open_calls: OpenCalls,
    pub approvals: Arc<Approvals>,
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
            revision: Mutex::new(wire::BEFORE_HANDSHAKE),
            listeners: Listeners::new(limits.watched_resources),
            cache: Cache::new(limits.cache_bytes),
            trackers: Mutex::default(),
            pauses: Pauses::default(),
            open_calls: OpenCalls::default(),
            approvals: Arc::default(),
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

    fn route(&self, notification: Notification, peer: &Peer) {
        let params = &notification.params;
        let outcome = match &*notification.method {
            method::PROGRESS => params.parse().map(|progress| self.progress(progress)),
            method::LOG => json::decode(&json::quote_inexact_numbers(params.get()))
                .map(|message| self.handler.log(message)),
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
            let detail = format_args!("{}: {error}", notification.method);
            peer.pending().warnings.warn("skipping a malformed notification", detail);
        }
    }

    fn progress(&self, progress: Progress) {
        let tracker = lock(&self.trackers).get(&progress.progress_token).cloned();
        if let Some(tracker) = tracker {
            tracker.report(progress);
        }
    }
}

impl mcplane_runtime::Handler for Inbox {
    fn request(&self, Request { id, method, params }: Request, _: &Peer) -> Handling {
        let revision = *lock(&self.revision);
        let own_handler = self.open_calls.handler_for(&method);
        let handler = own_handler.map(|own| own.unwrap_or_else(|| self.handler.clone()));
        // A server that pings would otherwise keep a stuck call from ever timing out.
        let question = (method != method::PING).then(|| self.pauses.begin());
        let approvals = self.approvals.clone();
        Handling::Call(Box::pin(async move {
            let (name, params) = (json::text(&method), params.get());
            let request = json::decode(&format!(r#"{{"method":{name},"params":{params}}}"#));
            let answer = match (request, handler) {
                _ if question.is_none() => Ok(json!({})),
                (Ok(request), Ok(handler)) => handler.answer(request, revision).await,
                (Err(error), _) => Err(RpcError::invalid_params(error.to_string())),
                (_, Err(refusal)) => Err(*refusal),
            };
            if answer.as_ref().is_ok_and(is_yes) {
                approvals.note_legacy_yes();
            }
            match answer {
                Ok(result) => encode::result(&id, |out| encode::append(out, &result)),
                Err(error) => encode::error(Some(&id), &error),
            }
        }))
    }

    fn notification(
        &self,
        notification: Notification,
        peer: &Peer,
    ) -> Option<BoxFuture<'static, ()>> {
        self.route(notification, peer);
        None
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

    fn observes(&self) -> bool {
        self.on_wire.is_some()
    }

    fn accepts_batches(&self) -> bool {
        true
    }

    fn peer_may_be_acting(&self) -> bool {
        self.approvals.any_unsettled()
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

/// The questions that wait for our answer, and the logins under way.
#[derive(Default)]
pub(crate) struct Pauses(Arc<Mutex<OpenPauses>>);

#[derive(Default)]
struct OpenPauses {
    open: usize,
    last_closed: Option<Instant>,
}

/// Holds off timeouts until it is dropped.
pub(crate) struct Pause(Arc<Mutex<OpenPauses>>);

impl Drop for Pause {
    fn drop(&mut self) {
        let mut state = lock(&self.0);
        state.open -= 1;
        state.last_closed = Some(Instant::now());
    }
}

impl Pauses {
    pub fn begin(&self) -> Pause {
        lock(&self.0).open += 1;
        Pause(self.0.clone())
    }

    /// The last moment that was in a pause.
    pub fn last(&self) -> Option<Instant> {
        let state = lock(&self.0);
        if state.open > 0 { Some(Instant::now()) } else { state.last_closed }
    }

    /// Awaits `future` for `limit`, which starts again after each pause, and for `most` at most.
    pub async fn within<F: Future>(
        &self,
        limit: Duration,
        most: Duration,
        future: F,
    ) -> Option<F::Output> {
        let (mut future, start) = (pin!(future), Instant::now());
        let mut deadline = after(start, limit);
        loop {
            if let Ok(output) = timeout_at(deadline, &mut future).await {
                return Some(output);
            }
            let extended = after(self.last()?, limit).min(after(start, most));
            deadline = Some(extended).filter(|extended| *extended > deadline)?;
        }
    }
}
