//! One connection to a server, and single requests on it.

use std::{pin::pin, sync::Arc, time::Duration};

use mcplane_core::jsonrpc::{Payload, RequestId, encode};
use mcplane_runtime::{
    ExchangeError, Peer, Side, Transport,
    task::{after, lock},
};
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use crate::{
    ClientError,
    error::Result,
    handler::Answerer,
    inbox::{Inbox, Tracker},
    routing::Routing,
    settings::Settings,
    telemetry,
};

/// Dropping it closes the connection.
pub(crate) struct Connection {
    pub peer: Peer,
    pub inbox: Arc<Inbox>,
    pub settings: Settings,
    /// Present if the transport is HTTP.
    pub routing: Option<Arc<Routing>>,
    /// Its sender is dropped when the transport has ended.
    running: watch::Receiver<()>,
}

/// How one request is to be made.
#[derive(Clone, Default)]
pub(crate) struct Options {
    pub timeout: Option<Duration>,
    pub tracker: Option<Arc<Tracker>>,
    pub handler: Option<Arc<dyn Answerer>>,
    /// Members for `_meta`, as JSON text.
    pub meta: Vec<String>,
}

impl Connection {
    pub fn start(
        settings: Settings,
        transport: impl Transport,
        routing: Option<Arc<Routing>>,
    ) -> Self {
        let inbox = Arc::new(Inbox::new(&settings));
        routing.iter().for_each(|routing| *lock(&routing.inbox) = Arc::downgrade(&inbox));
        let limits = settings.limits.clone();
        let (peer, session) =
            mcplane_runtime::start(transport, inbox.clone(), Side::Client, limits);
        let (alive, running) = watch::channel(());
        tokio::spawn(async move {
            // The requests that it fails carry the error.
            let _ = session.await;
            drop(alive);
        });
        Self { peer, inbox, settings, routing, running }
    }

    /// Resolves when the transport has ended.
    pub fn ended(&self) -> impl Future<Output = ()> + use<> {
        let mut running = self.running.clone();
        async move { while running.changed().await.is_ok() {} }
    }

    /// Awaits `future` for `limit`, not counting the time that a login takes.
    pub async fn within<F: Future>(&self, limit: Duration, future: F) -> Result<F::Output> {
        self.inbox
            .pauses
            .within(limit, self.settings.max_time, future)
            .await
            .ok_or(ClientError::Timeout(limit))
    }

    /// Why the connection has ended.
    pub fn reason(&self) -> ClientError {
        let unknown = || Arc::new(std::io::ErrorKind::NotConnected.into());
        ExchangeError::Transport(self.peer.pending().closed().unwrap_or_else(unknown)).into()
    }

    pub fn set_revision(&self, revision: mcplane_core::Revision) {
        *lock(&self.inbox.revision) = revision;
        self.routing.iter().for_each(|routing| *lock(&routing.revision) = Some(revision));
    }

    /// Encodes a request. `params` is a JSON object, and `meta` are members for its `_meta`.
    pub fn encode<'a>(
        id: &RequestId,
        method: &str,
        params: &str,
        meta: impl IntoIterator<Item = &'a str>,
    ) -> Vec<u8> {
        encode::call(Some(id), method, |out| {
            out.reserve(params.len() + 256);
            out.extend_from_slice(params.as_bytes());
            let mut meta = meta.into_iter().filter(|members| !members.is_empty()).peekable();
            if meta.peek().is_some() {
                encode::extend_object(out, r#""_meta":{}"#);
                out.pop();
                meta.for_each(|members| encode::extend_object(out, members));
                out.push(b'}');
            }
        })
    }

    /// Sends one request and awaits its result. `era_meta` is what the era adds to `_meta`.
    pub async fn exchange(
        &self,
        method: &str,
        params: &str,
        era_meta: &str,
        options: &Options,
    ) -> Result<Payload> {
        let id = self.peer.next_id();
        let tracking = options.tracker.as_ref().map(|tracker| self.inbox.track(&id, tracker));
        let token =
            tracking.as_ref().map(|_| format!(r#""progressToken":{id}"#)).unwrap_or_default();
        let operation = telemetry::start(&self.inbox, self.routing.is_some(), &id, method, params);
        let context = operation.as_ref().map(|operation| operation.context()).unwrap_or_default();
        let given = options.meta.iter().filter(|member| {
            context.is_empty()
                || ![r#""traceparent":"#, r#""tracestate":"#]
                    .iter()
                    .any(|key| member.starts_with(key))
        });
        let message = Self::encode(
            &id,
            method,
            params,
            given.map(String::as_str).chain([&*token, &*context, era_meta]),
        );
        let outcome = self.await_result(id, message, options).await;
        operation.into_iter().for_each(|operation| operation.end(telemetry::failure(&outcome)));
        outcome
    }

    async fn await_result(
        &self,
        id: RequestId,
        message: Vec<u8>,
        options: &Options,
    ) -> Result<Payload> {
        let mut exchange = pin!(async { self.peer.request(id, message).await.await });

        let (start, patience) = (Instant::now(), options.timeout.unwrap_or(self.settings.timeout));
        let most = self.settings.max_time.max(patience);
        let mut deadline = after(start, patience);
        loop {
            if let Ok(outcome) = timeout_at(deadline, &mut exchange).await {
                return Ok(outcome?);
            }
            let progress = options.tracker.as_ref().and_then(|tracker| *lock(&tracker.last));
            let sign_of_life = progress.max(self.inbox.pauses.last()).unwrap_or(start);
            let extended = after(sign_of_life, patience).min(after(start, most));
            if extended <= deadline {
                return Err(ClientError::Timeout(if deadline - start >= most {
                    most
                } else {
                    patience
                }));
            }
            deadline = extended;
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.peer.outbox().close();
    }
}
