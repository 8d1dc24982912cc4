//! One process or session of a server.
//!
//! A connection *ends* when it fails or is retired, and then takes no new request. It is *closed* only once its
//! requests are over, so that no server is killed in the middle of a call. A request that has timed out may still
//! be running, so after one the server must also answer a probe first.

use std::{
    convert::Infallible,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use mcplane_client::{Call, Client, ClientError, Relayed};
use mcplane_core::{
    json::{self, RawObject},
    meta, method,
    types::{LogLevel, Root},
    wire,
};
use mcplane_runtime::{Latch, task::lock};
use mcplane_server::Caller;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use super::{
    Mailbox, Shared, Upstream,
    callers::{Callers, Listener},
    idle::Awake,
    launch::{Means, Person},
    monitor::Identity,
    people::Usage,
};
use crate::{HostError, ServerConfig, config::Source, error::Result};

/// How long a server that has let a request time out has to answer a probe, before it is replaced.
const PROBE_TIME: Duration = Duration::from_secs(5);
/// How long a connection that has ended may go on with its requests.
/// Past the limit, the server is stopped, and the calls fail.
const LONGEST_DRAIN: Duration = Duration::from_secs(600);
/// How long a call waits for its turn, if its server's entry has no timeout.
const LONGEST_QUEUE: Duration = Duration::from_secs(60);
/// How long a call waits for its server to take a setting.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long a server gets to apply roots that it has read. Nothing tells when it has, and the official filesystem
/// server looks at each folder first.
const TIME_FOR_ROOTS: Duration = Duration::from_millis(50);

/// A request that may be made.
pub(crate) struct Outgoing<'a> {
    pub method: &'a str,
    pub params: &'a RawObject<'a>,
    /// That of the gateway's caller, unless the request is the host's own.
    pub mailbox: Option<&'a Arc<Mailbox>>,
    /// Whether a task that it becomes is its maker's to follow.
    pub keeps_task: bool,
    /// Whether a user has said yes to it, or to one of its questions.
    pub is_approved: bool,
    pub sharing: Sharing,
}

/// With which other sessions of a daemon a request shares its connection. It can only move down this list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sharing {
    /// With all, since the server has never asked for roots.
    AllSessions,
    SameRoots,
    /// With none, or there is no daemon.
    Alone,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReplyKind {
    Complete,
    Questions,
    Task,
    /// The request has not been sent, because it must share its connection with fewer sessions.
    Moved(Sharing),
}

/// A result as its server wrote it.
pub(crate) struct Reply {
    pub text: String,
    pub kind: ReplyKind,
    /// Whether the scan of its frame has shown that it has no member twice.
    pub is_unambiguous: bool,
}

impl Reply {
    pub fn complete(text: impl Into<String>) -> Self {
        Self { text: text.into(), kind: ReplyKind::Complete, is_unambiguous: false }
    }

    fn read(Relayed { text, result_type, is_unambiguous }: Relayed, is_legacy: bool) -> Self {
        let kind = match result_type.as_deref().map(json::string) {
            // A legacy result is always complete, so it must not pass for a task or a question in the other era.
            Some(_) if is_legacy => {
                let mut members = RawObject::parse(&text).unwrap_or_default();
                members.remove(&["resultType"]);
                return Self::complete(members.to_string());
            }
            Some(Some(kind)) if kind == "input_required" => ReplyKind::Questions,
            Some(Some(kind)) if kind == "task" => ReplyKind::Task,
            _ => ReplyKind::Complete,
        };
        Self { text, kind, is_unambiguous }
    }
}

pub(crate) struct Connection {
    pub client: Client,
    pub(super) usage: Arc<Usage>,
    pub(super) identity: Arc<Identity>,
    config: Arc<ServerConfig>,
    shared: Arc<Shared>,
    callers: Arc<Callers>,
    turns: Option<Arc<Semaphore>>,
    /// Its place among the host's connections for single people, which it keeps until it is closed.
    pub(super) place: Mutex<Option<OwnedSemaphorePermit>>,
    /// The level of logs that a legacy server has been asked for.
    log_level: Mutex<Option<LogLevel>>,
    giving_roots: tokio::sync::Mutex<()>,
    /// Counts the server's responses and reports of progress.
    heard: Arc<AtomicU64>,
    /// Whether a request has gone unanswered since the server last answered a probe.
    is_doubted: AtomicBool,
    timed_out: Notify,
    abandoned: Notify,
    failure: OnceLock<ClientError>,
    end: Latch,
    is_closed: Latch,
}

/// Keeps a connection open, and its server running, until it is dropped.
pub(crate) struct Lease {
    pub connection: Arc<Connection>,
    pub awake: Awake,
}

impl Clone for Lease {
    fn clone(&self) -> Self {
        let mut lease = self.connection.lease();
        lease.awake = self.awake.clone();
        lease
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.connection.usage.leave();
    }
}

/// Has the server probed if a request is dropped before its end.
struct Unanswered<'a>(Option<&'a Connection>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if let Some(connection) = self.0 {
            connection.is_doubted.store(true, Relaxed);
            connection.abandoned.notify_one();
        }
    }
}

impl Connection {
    pub(super) async fn open(
        upstream: &Upstream,
        person: Person<'_>,
        usage: Arc<Usage>,
        place: Option<OwnedSemaphorePermit>,
        roots: Option<Vec<Root>>,
    ) -> Result<Arc<Self>> {
        let (config, shared) = (upstream.config.clone(), upstream.shared.clone());
        let account = upstream.account_for(person)?;
        let account_exit = account.as_ref().map(|it| it.exit.clone());
        let callers = Arc::new(Callers::new(config.name(), shared.clone(), account_exit));
        let has_roots = roots.is_some();
        if let Some(roots) = roots {
            drop(callers.set_roots(roots));
        }
        let caller = if let Person::Caller(caller) = person { caller } else { None };
        let identity = Identity::new(&upstream.monitor, caller.map(Caller::subject));
        let means = Means {
            identity: Some(&identity).filter(|_| shared.is_gateway),
            has_accounts: upstream.has_accounts(),
            account: account.as_ref(),
            document: Some(&upstream.document).filter(|_| !config.is_personal()),
        };
        let builder = shared.client.clone().handler(Listener::of_connection(&callers));
        let builder = builder.name_in_spans(config.name(), caller.map(Caller::subject));
        let connection = Arc::new(Self {
            client: config.launch(builder, &shared.exit, person, means).await?,
            usage,
            identity: identity.clone(),
            turns: upstream.turns.clone().or_else(|| super::new_turns(&config)),
            config,
            callers,
            place: Mutex::new(place),
            log_level: Mutex::default(),
            giving_roots: Default::default(),
            heard: Arc::default(),
            is_doubted: AtomicBool::new(false),
            timed_out: Notify::new(),
            abandoned: Notify::new(),
            failure: OnceLock::new(),
            end: Latch::default(),
            is_closed: Latch::default(),
            shared,
        });
        upstream.monitor.add(&connection);
        let (tended, is_open) =
            (connection.clone(), connection.shared.open_connections.subscribe());
        tokio::spawn(async move {
            tended.tend().await;
            drop(is_open);
        });
        if has_roots {
            let taking = async {
                connection.callers.roots_asked_for().await;
                connection.await_roots().await
            };
            let _ = timeout(PATIENCE, taking).await;
        }
        Ok(connection)
    }

    /// Watches over it until it ends, and then closes it.
    async fn tend(&self) {
        let living = async {
            tokio::select! {
                biased;
                () = self.end.wait() => {}
                Err(error) = self.probe_when(&self.timed_out, Some(PROBE_TIME)) => drop(self.failure.set(error)),
                Err(error) = self.probe_when(&self.abandoned, None) => drop(self.failure.set(error)),
            }
            self.end.set();
            let _ = timeout(LONGEST_DRAIN, self.finish_work()).await;
        };
        tokio::select! {
            biased;
            () = self.shared.closing.wait() => {}
            error = self.client.closed() => drop(self.failure.set(error)),
            () = living => {}
        }
        self.end.set();
        self.client.close().await;
        lock(&self.place).take();
        self.is_closed.set();
    }

    async fn finish_work(&self) {
        self.usage.unused_for(Duration::ZERO).await;
        let is_child = matches!(self.config.source, Source::Command(_));
        if is_child
            && self.is_doubted.load(Relaxed)
            && let Some(_place) = self.shared.people.place_to_linger()
        {
            let _ = self.probe().timeout(LONGEST_DRAIN).await;
        }
    }

    fn probe(&self) -> Call<IgnoredAny> {
        self.client.request(wire::probe(self.client.revision()), ())
    }

    /// Probes the server after each `doubt`, and fails once it has frozen. With no `limit`, it has as
    /// long as for any request.
    async fn probe_when(
        &self,
        doubt: &Notify,
        limit: Option<Duration>,
    ) -> Result<Infallible, ClientError> {
        loop {
            doubt.notified().await;
            let heard = self.heard.load(Relaxed);
            let probe = match limit {
                Some(limit) => self.probe().timeout(limit),
                None => self.probe(),
            };
            match probe.await {
                Err(ClientError::Timeout(time)) if self.heard.load(Relaxed) == heard => {
                    return Err(ClientError::Protocol(format!(
                        "the server has frozen: it did not answer a probe within {time:?}, so it is restarted"
                    )));
                }
                Err(ClientError::Timeout(_)) => {}
                _ => self.is_doubted.store(false, Relaxed),
            }
        }
    }

    pub(super) fn note_timeout(&self) {
        self.is_doubted.store(true, Relaxed);
        self.timed_out.notify_one();
    }

    pub fn lease(self: &Arc<Self>) -> Lease {
        self.usage.enter();
        Lease { connection: self.clone(), awake: Awake::default() }
    }

    pub(super) fn retire(&self) {
        self.end.set();
    }

    pub fn has_ended(&self) -> bool {
        self.end.is_set()
    }

    pub async fn ended(&self) {
        self.end.wait().await;
    }

    /// Why it has ended, unless it was retired.
    pub fn failure(&self) -> Option<ClientError> {
        self.failure.get().cloned()
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.is_set()
    }

    pub async fn closed(&self) {
        self.is_closed.wait().await;
    }

    pub(super) fn may_be_working(&self) -> bool {
        self.usage.is_used() || self.is_doubted.load(Relaxed)
    }

    pub fn is_api(&self) -> bool {
        self.config.api().is_some()
    }

    pub fn is_legacy(&self) -> bool {
        !wire::ties_questions_to_calls(self.client.revision())
    }

    /// Whether the server asks for roots as it starts, and so must be told when they change.
    pub fn keeps_roots(&self) -> bool {
        self.callers.has_asked_for_roots()
    }

    pub fn has_roots(&self, roots: &[Root]) -> bool {
        self.callers.has_roots(roots)
    }

    /// Has such a server take `roots`, if it has others.
    pub async fn give_roots(&self, roots: Vec<Root>) {
        // A second call with the same roots must not overtake them.
        let _alone = self.giving_roots.lock().await;
        let Some(taken) = self.callers.set_roots(roots) else { return };
        let telling = async {
            self.client.notify("notifications/roots/list_changed", ()).await?;
            taken.await;
            self.await_roots().await
        };
        let _ = timeout(PATIENCE, telling).await;
    }

    async fn await_roots(&self) -> Result<(), ClientError> {
        // Once this is answered, the server has had the answer to its own request.
        self.probe().await?;
        tokio::time::sleep(TIME_FOR_ROOTS).await;
        Ok(())
    }

    /// Sends one request, or one round of it.
    pub async fn send(&self, request: Outgoing<'_>) -> Result<Reply> {
        let _turn = self.turn(request.method).await?;
        let level = request.mailbox.and_then(|it| it.abilities.log_level());
        if let Some(level) = level.filter(|_| self.is_legacy()) {
            self.ask_for_logs(level).await;
        }
        let mut turn = None;
        if self.shared.is_pooled && self.is_legacy() {
            turn = Some(Box::pin(self.callers.calls.turn_of(request.mailbox)).await);
        }
        if let Some(sharing) = self.narrower_sharing(&request) {
            return Ok(Reply { kind: ReplyKind::Moved(sharing), ..Reply::complete("") });
        }
        let mut running = self.shared.is_gateway.then(|| self.callers.calls.enter(request.mailbox));
        drop(turn);
        let mut unanswered = Unanswered(Some(self));
        let outcome = self.call(&request).await;
        unanswered.0 = None;
        match outcome {
            Err(ClientError::Timeout(_)) => self.note_timeout(),
            _ => _ = self.heard.fetch_add(1, Relaxed),
        }
        if let Some(running) = &mut running {
            running.has_response = outcome.as_ref().err().is_none_or(|it| it.code().is_some());
        }
        let relayed = match &self.callers.account_exit {
            Some(exit) => {
                let relayed = outcome.map_err(|it| exit.error(it))?;
                let text = exit.data(&relayed.text).into_owned();
                Relayed { text, is_unambiguous: false, ..relayed }
            }
            None => outcome?,
        };
        Ok(Reply::read(relayed, self.is_legacy()))
    }

    /// Where `request` must go instead. That can change while it waits for its turn.
    fn narrower_sharing(&self, request: &Outgoing<'_>) -> Option<Sharing> {
        match request.sharing {
            Sharing::Alone => None,
            Sharing::AllSessions if self.keeps_roots() => Some(Sharing::SameRoots),
            _ => self.callers.calls.would_refuse(request.mailbox).then_some(Sharing::Alone),
        }
    }

    /// Waits until the server has room for a call, if its entry limits that. A task's status and a completion
    /// are no work, and must not wait behind any.
    async fn turn(&self, method: &str) -> Result<Option<OwnedSemaphorePermit>> {
        let is_work = method != method::COMPLETE && !method.starts_with("tasks/");
        let Some(turns) = self.turns.clone().filter(|_| is_work) else { return Ok(None) };
        let limit = self.config.call_time.unwrap_or(LONGEST_QUEUE);
        match timeout(limit, turns.acquire_owned()).await {
            Ok(turn) => Ok(turn.ok()),
            Err(_) => Err(HostError::Unavailable(format!(
                "the server {} has been busy with other calls for {limit:?}, so this one was not sent",
                json::quote(self.config.name())
            ))),
        }
    }

    /// A legacy connection has one level of logs, so it gets the lowest that any caller has wanted.
    async fn ask_for_logs(&self, level: LogLevel) {
        {
            let mut lowest = lock(&self.log_level);
            if self.client.capabilities().logging.is_none() || lowest.is_some_and(|it| it <= level)
            {
                return;
            }
            *lowest = Some(level);
        }
        let setting =
            self.client.request::<IgnoredAny>(method::SET_LEVEL, json!({ "level": level }));
        if let Ok(Err(error)) = timeout(PATIENCE, setting).await {
            self.config.warner(&self.shared.exit)(&format!(
                "the server did not take the log level: {error}"
            ));
        }
    }

    fn call(&self, request: &Outgoing<'_>) -> Call<Relayed> {
        let mut call = self.client.relay(request.method, request.params);
        let listener = || Listener::of_call(&self.callers, request.mailbox);
        let wants_progress = match request.mailbox {
            Some(mailbox) => mailbox.abilities.wants_progress(),
            None => self.shared.user.on_progress.is_some(),
        };
        if wants_progress {
            let (listener, heard) = (listener(), self.heard.clone());
            call = call.on_progress(move |progress| {
                heard.fetch_add(1, Relaxed);
                listener.progress(progress);
            });
        }
        if request.is_approved {
            call = call.approved();
        }
        if !self.shared.is_gateway || self.is_legacy() {
            return call;
        }
        call = call.handler(listener());
        let Some(Mailbox { abilities, .. }) = request.mailbox.map(|it| &**it) else { return call };
        if let Some(level) = abilities.log_level() {
            call = call.meta(meta::LOG_LEVEL, json!(level));
        }
        if abilities.is_remote() && !abilities.shows_forms() {
            // A page would open for whoever sits at the gateway's machine.
            call = call.meta(meta::ASK_IN_BROWSER, false);
        }
        if request.keeps_task {
            call = call.keep_task();
        }
        if !abilities.can_be_asked() {
            return call;
        }
        if let Some(name) = abilities.stand_in(self.config.name()) {
            call = call.meta(meta::ON_BEHALF_OF, name);
        }
        call.keep_questions()
    }
}
