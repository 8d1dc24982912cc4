//! One connection to a server, its settings, and single requests on it.
//!
//! A connection is open until its transport ends or its last owner drops it. It is never opened again, and its waiting
//! requests then fail with the transport's error. A request is sent once, and ends in one of three ways:
//!
//! - Its response comes.
//! - It is dropped or it times out, and the server is told to cancel it. Each report of progress and each pause moves its
//!   deadline, up to `max_time`.
//! - It times out after its user has said yes. The caller gets the timeout, and the request stays open for `task_time`.

use std::{
    collections::{BTreeMap, HashMap},
    pin::pin,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use mcplane_core::{
    Revision,
    header::Mirror,
    json,
    jsonrpc::{Payload, RequestId, encode},
    types::{ClientCapabilities, Implementation, JsonObject, LogLevel},
};
use mcplane_runtime::{
    Direction, Exchange, ExchangeError, Limits, OnWarning, Peer, Side, Transport,
    task::{after, lock},
    telemetry::{Facts, Failure, Operation},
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
    /// Members for `_meta`, with their values as JSON text.
    pub meta: BTreeMap<String, String>,
    /// Whether a result that asks for input is the caller's to answer.
    pub keeps_questions: bool,
    /// Whether a task is the caller's to follow.
    pub keeps_task: bool,
    /// Whether a user has said yes to it, or to one of its questions.
    pub is_approved: bool,
}

impl Connection {
    pub fn start(
        settings: Settings,
        transport: impl Transport,
        routing: Option<Arc<Routing>>,
    ) -> Self {
        let inbox = Arc::new(Inbox::new(&settings));
        if let Some(routing) = &routing {
            *lock(&routing.inbox) = Arc::downgrade(&inbox);
        }
        let limits = settings.limits.clone();
        let (peer, session) =
            mcplane_runtime::start(transport, inbox.clone(), Side::Client, limits);
        if let Some(it) = &settings.on_warning {
            peer.pending().warnings.send_to(it.clone());
        }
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

    /// Warns that `what` has happened. `detail` may hold the server's words.
    pub fn warn(&self, what: &'static str, detail: impl std::fmt::Display) {
        self.peer.pending().warnings.warn(what, detail);
    }

    /// Why the connection has ended.
    pub fn reason(&self) -> ClientError {
        let unknown = || Arc::new(std::io::ErrorKind::NotConnected.into());
        ExchangeError::Transport(self.peer.pending().closed().unwrap_or_else(unknown)).into()
    }

    pub fn set_revision(&self, revision: mcplane_core::Revision) {
        *lock(&self.inbox.revision) = revision;
        if let Some(routing) = &self.routing {
            *lock(&routing.revision) = Some(revision);
        }
    }

    /// Encodes a request, or without an `id` a notification. `params` is a JSON object, and `meta` are members for its `_meta`.
    pub fn encode<'a>(
        id: Option<&RequestId>,
        method: &str,
        params: &str,
        meta: impl IntoIterator<Item = &'a str>,
    ) -> Vec<u8> {
        encode::call(id, method, |out| {
            out.reserve(params.len() + 256);
            out.extend_from_slice(params.as_bytes());
            let mut meta = meta.into_iter().filter(|members| !members.is_empty()).peekable();
            if meta.peek().is_some() {
                encode::extend_object(out, r#""_meta":{}"#);
                out.pop();
                for members in meta {
                    encode::extend_object(out, members);
                }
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
        let operation = start_operation(
            &self.inbox,
            self.routing.as_ref().map(|it| &*it.address),
            &id,
            method,
            params,
        );
        if let Some(operation) = &operation
            && let Some((server, caller)) = &self.settings.names_in_spans
        {
            operation.span.record("mcplane.server", server).record("enduser.id", caller.as_deref());
        }
        let context = operation.as_ref().map(|operation| operation.context()).unwrap_or_default();
        let own = [&*token, &*context, era_meta];
        let given = options.given_meta(&own);
        let message =
            Self::encode(Some(&id), method, params, given.iter().map(String::as_str).chain(own));
        let outcome = self.await_result(id, message, options).await;
        if let Some(operation) = operation {
            operation.end(failure(&outcome));
        }
        outcome
    }

    async fn await_result(
        &self,
        id: RequestId,
        message: Vec<u8>,
        options: &Options,
    ) -> Result<Payload> {
        let mut watched = self.inbox.approvals.watch(options.is_approved);
        let mut sending = pin!(self.peer.request(id, message));
        let mut sent = None;

        let (start, patience) = (Instant::now(), options.timeout.unwrap_or(self.settings.timeout));
        let most = self.settings.max_time.max(patience);
        let mut deadline = after(start, patience);
        loop {
            let exchange = async {
                match &mut sent {
                    Some(exchange) => exchange.await,
                    None => sent.insert(sending.as_mut().await).await,
                }
            };
            if let Ok(outcome) = timeout_at(deadline, exchange).await {
                watched.has_response();
                return Ok(outcome?);
            }
            let progress = options.tracker.as_ref().and_then(|tracker| *lock(&tracker.last));
            let sign_of_life = progress.max(self.inbox.pauses.last()).unwrap_or(start);
            let extended = after(sign_of_life, patience).min(after(start, most));
            if extended <= deadline {
                if let Some(exchange) = sent.filter(|_| watched.count_if_approved()) {
                    self.let_run_on(exchange);
                }
                return Err(ClientError::Timeout(if deadline - start >= most {
                    most
                } else {
                    patience
                }));
            }
            deadline = extended;
        }
    }

    /// Keeps an approved request open though nobody waits for it, since cancelling could cut its act.
    fn let_run_on(&self, exchange: Exchange) {
        let (approvals, limit) = (self.inbox.approvals.clone(), self.settings.limits.task_time);
        tokio::spawn(async move {
            let _ = tokio::time::timeout(limit, exchange).await;
            approvals.settle();
        });
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.peer.outbox().close();
    }
}

pub(crate) type OnWire = Arc<dyn Fn(Direction, &str) + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Settings {
    pub info: Implementation,
    pub handler: Arc<dyn Answerer>,
    pub revision: Option<mcplane_core::Revision>,
    pub log_level: Option<LogLevel>,
    pub limits: Limits,
    pub timeout: Duration,
    pub max_time: Duration,
    pub connect_timeout: Duration,
    pub probe_timeout: Duration,
    pub follows_tasks: bool,
    pub extensions: JsonObject,
    pub on_wire: Option<OnWire>,
    /// The server's name in a host's configuration, and the subject of the person whose connection it is.
    pub names_in_spans: Option<(String, Option<String>)>,
    pub on_warning: Option<OnWarning>,
}

/// What befell a legacy session's stream of changes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Gap {
    /// It was opened again without resuming, so changes may have been missed.
    #[default]
    Missed,
    /// The server no longer knows the session.
    #[cfg_attr(not(feature = "http"), expect(dead_code))]
    SessionEnded,
}

/// What a client and its HTTP transport tell each other beside messages.
#[derive(Default)]
pub(crate) struct Routing {
    /// The revision, once it is settled.
    pub revision: Mutex<Option<Revision>>,
    pub is_stateless: AtomicBool,
    /// The mirrored arguments of each tool that has any, once the tools have been listed.
    pub mirrors: Mutex<Option<HashMap<String, Vec<Mirror>>>>,
    /// Keeps the first calls from all listing the tools.
    pub listing: tokio::sync::Mutex<()>,
    pub gaps: watch::Sender<Gap>,
    /// How many requests of a session have got 400 since that was last looked into.
    pub refusals: AtomicU64,
    /// The server's host and port.
    pub address: String,
    pub inbox: Mutex<Weak<Inbox>>,
}

impl Routing {
    #[cfg(feature = "auth")]
    pub fn inbox(&self) -> Option<std::sync::Arc<Inbox>> {
        lock(&self.inbox).upgrade()
    }

    /// Whether requests stand alone, and repeat parts of themselves in headers.
    pub fn is_stateless(&self) -> bool {
        self.is_stateless.load(Ordering::Relaxed)
    }
}

/// Starts the span and the metric of a request, unless nothing listens.
fn start_operation(
    inbox: &Inbox,
    address: Option<&str>,
    id: &RequestId,
    method: &str,
    params: &str,
) -> Option<Box<Operation>> {
    Operation::is_wanted(Side::Client).then(|| {
        let (name, revision) =
            (json::member(params, "name").and_then(json::string), *lock(&inbox.revision));
        let facts = Facts {
            side: Side::Client,
            method,
            name: name.as_deref(),
            id,
            revision,
            is_http: address.is_some(),
            address,
        };
        Box::new(Operation::start(facts, &|_| None))
    })
}

fn failure(outcome: &Result<Payload>) -> Option<Failure> {
    match outcome {
        Ok(result) => (json::member(result.get(), "isError") == Some("true"))
            .then_some(Failure::Kind("tool_error")),
        Err(ClientError::Rpc(error)) => Some(Failure::Code(error.code)),
        Err(ClientError::Timeout(_)) => Some(Failure::Kind("timeout")),
        Err(_) => Some(Failure::Kind("connection_error")),
    }
}

impl Settings {
    /// For the warnings that arise outside a session.
    pub fn warnings(&self) -> mcplane_runtime::Warnings {
        let warnings = mcplane_runtime::Warnings::default();
        if let Some(report) = &self.on_warning {
            warnings.send_to(report.clone());
        }
        warnings
    }

    /// What the client declares when `handler` answers its questions.
    pub fn capabilities(&self, handler: &dyn Answerer) -> ClientCapabilities {
        self.with_extensions(handler.capabilities())
    }

    pub fn with_extensions(&self, capabilities: ClientCapabilities) -> ClientCapabilities {
        let extensions = self.extensions.clone().into_iter();
        extensions.fold(capabilities, |all, (id, settings)| all.with_extension(id, settings))
    }
}

/// The JSON object `object` without the members `names`.
pub(crate) fn without(object: &str, names: &[&str]) -> String {
    let mut kept = Vec::new();
    let _ = json::members(object, &mut |name, value| {
        if !names.contains(&name) {
            kept.push(format!("{}:{value}", serde_json::json!(name)));
        }
    });
    format!("{{{}}}", kept.join(","))
}

impl Options {
    /// Moves the `_meta` of a caller's own parameters here, so that it is merged and not sent twice.
    pub fn take_meta(&mut self, params: String) -> Result<String> {
        let Some(meta) = json::member(&params, "_meta") else { return Ok(params) };
        let taken = json::members(meta, &mut |name, value| {
            drop(self.meta.insert(name.into(), value.into()))
        });
        if taken.is_err() && meta != "null" {
            return Err(ClientError::Conversion(
                "the parameters cannot be sent: `_meta` must be an object".into(),
            ));
        }
        Ok(without(&params, &["_meta"]))
    }

    /// The caller's members for `_meta`, but for those that the client's `own` members have.
    pub fn given_meta(&self, own: &[&str]) -> Vec<String> {
        let has = |name: &str| {
            let mut likely = own.iter().filter(|members| members.contains(name));
            likely.any(|members| json::member(&format!("{{{members}}}"), name).is_some())
        };
        // A trace's state belongs to its parent.
        let is_taken = |name: &str| has(name) || (name == "tracestate" && has("traceparent"));
        let given = self.meta.iter().filter(|(name, _)| !is_taken(name));
        given.map(|(name, value)| json::text(name) + ":" + value).collect()
    }
}
