//! Keeps each server connected and what it offers known, and carries requests to it.
//!
//! Nothing here decides whether a request may be made. Only `guard` holds an [`Upstream`].

mod idle;
mod offer;
mod relay;
mod send;
mod switchboard;

use std::{
    convert::Infallible,
    ops::Range,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use mcplane_client::{Client, ClientBuilder, ClientError};
use mcplane_core::{json, types::LogLevel, wire};
use mcplane_runtime::{
    Warnings,
    task::{BoxFuture, lock},
};
use mcplane_support::secrets::Secrets;
use serde::de::IgnoredAny;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};

use self::{idle::Idleness, relay::Listening, switchboard::Switchboard};
pub(crate) use self::{
    idle::Lease,
    offer::{List, ListKind, Lists, Offer},
    relay::{Consent, Inbox, OnProgress, Party, Questions, Relay, name_the_asker},
    send::Outgoing,
};
use crate::{
    HostError, ServerConfig,
    error::{Result, without_secrets},
};

const PAUSES: Range<Duration> = Duration::from_millis(100)..Duration::from_secs(60);
/// How long a server must run for its next restart to be quick again.
const STEADY: Duration = Duration::from_secs(10);
/// Keeps a server that announces changes without end from taking all our time.
const BETWEEN_LISTINGS: Duration = Duration::from_millis(20);
/// The longest pause before a list that has failed is tried again.
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// How often a list of prompts or resources may fail before it counts as empty.
const TRIES: u32 = 4;
/// How long a server whose tools are listed is kept from being ready by its other lists.
const OTHER_LISTS: Duration = Duration::from_secs(2);
/// How long a request waits for a list that its server has said has changed.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// How long a server that has let a request time out has to answer a probe.
const PROBE_TIME: Duration = Duration::from_secs(5);

/// Where a server stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// It is being connected for the first time.
    Starting,
    /// It can be used.
    Ready,
    /// It cannot, for this reason. It is tried again unless its login is at fault, or an entry that has no
    /// sandbox.
    Failed(String),
    /// A [lazy](crate::HostBuilder::lazy) host has not connected it, and will at its next use.
    Idle,
}

#[derive(Clone)]
pub(crate) struct State {
    pub status: Status,
    pub error: Option<Arc<HostError>>,
    /// What it offered last. That stays while it restarts.
    pub offer: Option<Offer>,
}

/// Brings the catalog up to date with the server's [`State`].
pub(crate) type Publish<'a> = &'a (dyn Fn() -> BoxFuture<'static, ()> + Sync);

/// How fresh one list is. Each wish for a new listing has a number.
#[derive(Clone, Copy, Default)]
struct Freshness {
    wanted: u64,
    /// The last wish that came from the server, whose old list then no longer holds.
    announced: u64,
    tried: u64,
    listed: u64,
}

/// What requests wait for. It changes only after the catalog has.
#[derive(Clone, Copy, Default)]
struct Readiness {
    has_started: bool,
    is_up: bool,
    /// Counts the connections that have become ready.
    connections: u64,
    lists: [Freshness; 4],
}

pub(crate) struct Upstream {
    pub config: ServerConfig,
    builder: ClientBuilder,
    secrets: Secrets,
    /// Whoever answers for the host's own requests.
    home: Arc<dyn Party>,
    /// Present in a gateway.
    switchboard: Option<Arc<Switchboard>>,
    state: Mutex<State>,
    readiness: watch::Sender<Readiness>,
    /// The connection, from before it has been listed.
    client: Mutex<Option<Client>>,
    /// The level of logs that a legacy connection has been asked for.
    log_level: Mutex<Option<LogLevel>>,
    /// Counts the server's responses and reports of progress.
    heard: Arc<AtomicU64>,
    timed_out: Notify,
    abandoned: Notify,
    /// Present in a lazy host.
    idleness: Option<Idleness>,
    /// Why it must not run, if it must not.
    hindrance: watch::Sender<Option<&'static str>>,
    pub warnings: Warnings,
}

impl Upstream {
    pub fn new(
        config: ServerConfig,
        builder: ClientBuilder,
        secrets: Secrets,
        home: Arc<dyn Party>,
        relays: bool,
        idle_time: Option<Duration>,
    ) -> Self {
        let switchboard = relays.then(|| Arc::new(Switchboard::new(home.clone())));
        let party = switchboard.clone().map_or(home.clone(), |it| it);
        let warnings = Warnings::default();
        warnings.send_to(Arc::new(config.warner(&secrets)));
        let (readiness, client, log_level, heard, timed_out, abandoned) = Default::default();
        Self {
            builder: builder.handler(Listening::new(config.name(), party, &secrets)),
            state: Mutex::new(State { status: Status::Starting, error: None, offer: None }),
            hindrance: watch::Sender::new(None),
            idleness: idle_time
                .map(|time| Idleness::new(Some(time).filter(|_| !config.keeps_running))),
            config,
            secrets,
            home,
            switchboard,
            readiness,
            client,
            log_level,
            heard,
            timed_out,
            abandoned,
            warnings,
        }
    }

    pub fn state(&self) -> State {
        lock(&self.state).clone()
    }

    pub fn is_lazy(&self) -> bool {
        self.idleness.is_some()
    }

    /// Has the server started if it is idle, and keeps it running. [`fresh`](Self::fresh) waits for the start.
    pub async fn lease(&self) -> Lease {
        match &self.idleness {
            Some(idleness) => idleness.lease().await,
            None => Lease::default(),
        }
    }

    /// Takes note of a new pin, or of its loss. Only a server that a pin stands in for can be idle.
    pub fn repin(&self, is_pinned: bool) {
        let Some(idleness) = &self.idleness else { return };
        let mut state = lock(&self.state);
        // The pin is newer than what the server offered last.
        if state.status == Status::Idle {
            state.offer = None;
        }
        idleness.set_pinned(is_pinned);
    }

    /// Takes the place of `earlier`. If that `is_listed` still, its tools stay so until this one has started.
    pub fn succeed(&self, earlier: &Self, is_listed: bool) {
        lock(&self.state).offer = earlier.state().offer.filter(|_| is_listed);
        // No task of the earlier one's must seem to be of a connection of this one's.
        self.readiness
            .send_modify(|now| now.connections = earlier.connections() + u64::from(u32::MAX));
    }

    /// Keeps it from running for `cause`, or with none lets it run again.
    pub fn hold_back(&self, cause: Option<&'static str>) {
        if let Some(cause) = cause {
            self.refuse(cause);
        }
        self.hindrance.send_if_modified(|now| std::mem::replace(now, cause) != cause);
    }

    fn refuse(&self, cause: &str) {
        self.fail(HostError::Refused(format!("{cause}, so it waits for `mcplane lock`")));
        lock(&self.state).offer = None;
    }

    /// Has a pinned server of a lazy host begin as idle. It comes before [`keep`](Self::keep).
    pub fn begin_idle(&self) {
        if self.is_lazy() {
            *lock(&self.state) = State { status: Status::Idle, error: None, offer: None };
            self.readiness.send_modify(|now| now.has_started = true);
        }
    }

    async fn wait(&self, is_enough: impl FnMut(&Readiness) -> bool) {
        let _ = self.readiness.subscribe().wait_for(is_enough).await;
    }

    /// Waits until the server has failed, or is ready with each of `lists`.
    pub async fn started(&self, lists: &[ListKind]) {
        let is_listed = |now: &Readiness| lists.iter().all(|it| now.lists[*it as usize].listed > 0);
        self.wait(|now| now.has_started && (!now.is_up || is_listed(now))).await;
    }

    pub fn has_listed(&self, kind: ListKind) -> bool {
        self.readiness.borrow().lists[kind as usize].listed > 0
    }

    /// Waits until the server has started, and the catalog has each change of `list` that has been
    /// announced so far. Says whether that came about.
    pub async fn fresh(&self, list: Option<ListKind>) -> bool {
        let has = |now: &Readiness, due| list.is_none_or(|it| now.lists[it as usize].listed >= due);
        let due = |now: &Readiness| list.map_or(0, |it| now.lists[it as usize].announced);
        let now = *self.readiness.borrow();
        if now.has_started && has(&now, due(&now)) {
            return true;
        }
        self.started(&[]).await;
        let due = due(&self.readiness.borrow());
        timeout(LONGEST_WAIT, self.wait(|now| !now.is_up || has(now, due))).await.is_ok()
    }

    /// Has the skills listed again. The future resolves when that has been tried.
    pub fn list_skills_again(&self) -> impl Future<Output = ()> {
        let (at, mut due) = (ListKind::Skills as usize, 0);
        self.readiness.send_modify(|now| {
            now.lists[at].wanted += 1;
            due = now.lists[at].wanted;
        });
        self.wait(move |now| !now.is_up || now.lists[at].tried >= due)
    }

    /// Has everything listed again, and waits until `awaited` has been tried.
    pub async fn refresh(&self, awaited: &[ListKind]) {
        self.readiness.send_modify(|now| now.lists.iter_mut().for_each(|list| list.wanted += 1));
        let due = self.readiness.borrow().lists;
        let is_tried = |now: &Readiness, at: usize| now.lists[at].tried >= due[at].wanted;
        self.wait(|now| !now.is_up || awaited.iter().all(|it| is_tried(now, *it as usize))).await;
    }

    /// How many connections have become ready.
    pub fn connections(&self) -> u64 {
        self.readiness.borrow().connections
    }

    /// Resolves when a connection after the present one has become ready.
    pub fn reconnected(&self) -> impl Future<Output = ()> + use<> {
        let (mut readiness, seen) =
            (self.readiness.subscribe(), self.readiness.borrow().connections);
        async move {
            if readiness.wait_for(|now| now.connections > seen).await.is_err() {
                std::future::pending().await
            }
        }
    }

    fn announce(&self, kinds: impl IntoIterator<Item = ListKind>) {
        self.readiness.send_modify(|now| {
            for kind in kinds {
                let list = &mut now.lists[kind as usize];
                list.wanted += 1;
                list.announced = list.wanted;
            }
        });
    }

    /// Notes each change that the server announces.
    async fn follow_changes(&self, client: &Client) -> Result<Infallible, ClientError> {
        // Subscribing comes before listing, so that no change falls between the two.
        let mut changes = client.subscribe(ListKind::ANNOUNCED.map(ListKind::change)).await.ok();
        self.announce(ListKind::ALL);
        while let Some(changes) = changes.as_mut().filter(|it| !it.granted().is_empty()) {
            match changes.next().await.transpose()? {
                Some(change) => {
                    self.announce(ListKind::ALL.into_iter().filter(|it| it.change() == change))
                }
                None => {
                    sleep(PAUSES.start).await;
                    *changes = client.subscribe(changes.granted().to_vec()).await?;
                    self.announce(ListKind::ALL);
                }
            }
        }
        std::future::pending().await
    }

    /// Fetches one list whenever that is wanted. A failure ends the connection only if it has never
    /// listed its tools.
    async fn keep_listing(
        &self,
        connection: &Connection<'_>,
        kind: ListKind,
    ) -> Result<Infallible, ClientError> {
        let (at, mut failures) = (kind as usize, 0);
        let mut is_first = true;
        self.wait(|now| now.lists[at].announced > connection.opened_at[at].wanted).await;
        loop {
            let due = self.readiness.borrow().lists[at];
            let redact = |text: &str| self.secrets.redact_text(text);
            let lists = match Lists::fetch(&connection.client, kind, &redact).await {
                Ok(lists) => {
                    failures = 0;
                    Some(lists)
                }
                Err(error) if is_first && kind == ListKind::Tools => return Err(error),
                Err(error) => {
                    failures += 1;
                    self.warnings.warn("a list failed", &error);
                    matches!(error, ClientError::Timeout(_)).then(|| self.timed_out.notify_one());
                    let is_given_up = is_first || (failures >= TRIES && due.announced > due.listed);
                    (kind != ListKind::Tools && is_given_up).then(|| Lists::failed(&error, &redact))
                }
            };
            let is_listed = lists.is_some();
            if lists.is_some_and(|lists| lock(&connection.lists).replace(kind, lists)) {
                self.offer(connection, false).await;
            }
            self.readiness.send_modify(|now| {
                let list = &mut now.lists[at];
                list.tried = due.wanted;
                list.listed = if is_listed { due.wanted } else { list.listed };
            });
            is_first = false;
            sleep(LONGEST_RETRY.min(BETWEEN_LISTINGS * 4_u32.pow(failures.min(5)))).await;
            let is_due = |list: &Freshness| {
                (1..TRIES).contains(&failures)
                    || list.wanted > list.tried
                    || list.announced > list.listed
            };
            self.wait(|now| is_due(&now.lists[at])).await;
        }
    }

    /// Publishes what a connection has listed, if the server is ready or `becomes_ready` with that.
    async fn offer(&self, connection: &Connection<'_>, becomes_ready: bool) {
        {
            let mut state = lock(&self.state);
            if !becomes_ready && state.status != Status::Ready {
                return;
            }
            let offer =
                Offer { client: connection.client.clone(), lists: lock(&connection.lists).clone() };
            *state = State { status: Status::Ready, error: None, offer: Some(offer) };
        }
        (connection.publish)().await;
    }

    async fn become_ready(&self, connection: &Connection<'_>) -> Result<Infallible, ClientError> {
        let has =
            |now: &Readiness, at: usize| now.lists[at].listed > connection.opened_at[at].wanted;
        self.wait(|now| has(now, ListKind::Tools as usize)).await;
        let _ = timeout(OTHER_LISTS, self.wait(|now| (0..now.lists.len()).all(|at| has(now, at))))
            .await;
        self.offer(connection, true).await;
        self.readiness.send_modify(|now| {
            (now.has_started, now.is_up, now.connections) = (true, true, now.connections + 1);
        });
        std::future::pending().await
    }

    /// Probes the server after each `doubt`, and fails once it has frozen. With no `limit`, it has as
    /// long as for any request.
    async fn probe(
        &self,
        client: &Client,
        doubt: &Notify,
        limit: Option<Duration>,
    ) -> Result<Infallible, ClientError> {
        loop {
            doubt.notified().await;
            let heard = self.heard.load(Relaxed);
            let probe = client.request::<IgnoredAny>(wire::probe(client.revision()), ());
            if let Err(ClientError::Timeout(time)) =
                limit.into_iter().fold(probe, |probe, it| probe.timeout(it)).await
                && self.heard.load(Relaxed) == heard
            {
                return Err(ClientError::Protocol(format!(
                    "the server has frozen: it did not answer a probe within {time:?}, so it is restarted"
                )));
            }
        }
    }

    /// Runs one connection, and gives the reason for its end.
    async fn serve(&self, publish: Publish<'_>) -> Result<Infallible> {
        let client = self.config.connect_hiding(self.builder.clone(), &self.secrets).await?;
        (*lock(&self.client), *lock(&self.log_level)) = (Some(client.clone()), None);
        let opened_at = self.readiness.borrow().lists;
        let connection = Connection { client, lists: Mutex::default(), opened_at, publish };
        let (connection, client) = (&connection, &connection.client);
        let work = async {
            tokio::try_join!(
                self.follow_changes(client),
                self.keep_listing(connection, ListKind::Tools),
                self.keep_listing(connection, ListKind::Prompts),
                self.keep_listing(connection, ListKind::Resources),
                self.keep_listing(connection, ListKind::Skills),
                self.become_ready(connection),
                self.probe(client, &self.timed_out, Some(PROBE_TIME)),
                self.probe(client, &self.abandoned, None),
            )
        };
        let error = tokio::select! {
            biased;
            error = client.closed() => error,
            Err(error) = work => error,
        };
        Err(without_secrets(error, &self.secrets))
    }

    fn fail(&self, error: HostError) {
        let mut state = lock(&self.state);
        (state.status, state.error) = (Status::Failed(error.to_string()), Some(Arc::new(error)));
    }

    /// Ends the connection, once the catalog knows that it has failed.
    pub async fn disconnect(&self) {
        self.readiness.send_modify(|now| (now.has_started, now.is_up) = (true, false));
        let client = lock(&self.client).clone();
        if let Some(client) = client {
            client.close().await;
        }
    }

    /// Says that the host has ended it.
    pub fn stop(&self) {
        self.fail(HostError::Unavailable("the host is closed".into()));
        self.idleness.iter().for_each(Idleness::resume);
    }

    /// Runs the server whenever it is not held back. It never ends.
    pub async fn keep(&self, publish: Publish<'_>) {
        let mut hindrance = self.hindrance.subscribe();
        loop {
            let cause = *hindrance.borrow_and_update();
            let Some(cause) = cause else {
                let running =
                    async { (self.run(publish).await, std::future::pending::<()>().await) };
                tokio::select! { biased; _ = hindrance.changed() => {}, _ = running => {} }
                continue;
            };
            tracing::warn!(server = self.config.name(), "a server is not started: {cause}");
            self.refuse(cause);
            publish().await;
            self.disconnect().await;
            self.idleness.iter().for_each(Idleness::resume);
            let _ = hindrance.wait_for(Option::is_none).await;
            *lock(&self.state) = State { status: Status::Starting, error: None, offer: None };
            self.readiness.send_modify(|now| now.has_started = false);
            self.idleness.iter().for_each(Idleness::pause);
            self.begin_idle();
            publish().await;
        }
    }

    /// Keeps the server connected, or in a lazy host for as long as it is used.
    async fn run(&self, publish: Publish<'_>) {
        let Some(idleness) = &self.idleness else { return self.reconnect(publish).await };
        loop {
            idleness.needed().await;
            // Its status stays as it is, so the gateway goes on listing it and stays ready.
            self.readiness.send_modify(|now| now.has_started = false);
            idleness.resume();
            let running =
                async { (self.reconnect(publish).await, std::future::pending::<()>().await) };
            tokio::select! { _ = running => {}, () = idleness.unused() => {} }
            {
                let mut state = lock(&self.state);
                (state.status, state.error) = (Status::Idle, None);
            }
            publish().await;
            self.disconnect().await;
        }
    }

    /// Connects again after each failure that time could mend.
    async fn reconnect(&self, publish: Publish<'_>) {
        let mut pause = PAUSES.start;
        loop {
            let (start, Err(error)) = (Instant::now(), Box::pin(self.serve(publish)).await);
            let (server, cause) = (self.config.name(), json::one_line(&error.to_string()));
            tracing::warn!(server, error = %cause, "a server has failed");
            let is_lasting = match error {
                // A folder that its sandbox grants may yet be made.
                HostError::Config(_) => !self.config.has_sandbox(),
                HostError::Client(
                    ClientError::Auth(_) | ClientError::Http { status: 401 | 403, .. },
                ) => true,
                _ => false,
            };
            self.fail(error);
            publish().await;
            self.disconnect().await;
            if is_lasting {
                return;
            }
            pause = if start.elapsed() > STEADY { PAUSES.start } else { PAUSES.end.min(pause * 2) };
            sleep(pause).await;
        }
    }
}

/// What belongs to one connection to the server.
struct Connection<'a> {
    client: Client,
    lists: Mutex<Lists>,
    /// How fresh the lists of the connections before it were.
    opened_at: [Freshness; 4],
    publish: Publish<'a>,
}
