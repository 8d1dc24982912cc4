//! Keeps each server connected and what it offers known, and carries requests to it.
//!
//! A server's *first connection* is the one that the host lists. For as long as a host has one principal, it also
//! takes their calls, so there is one process. When a second principal comes, it becomes the first person's own, and
//! a new one that gets no call is listed. So no list shows anyone what another has left in a server.
//!
//! Nothing here decides whether a request may be made.

mod callers;
mod connection;
mod idle;
mod launch;
mod lending;
mod lister;
mod mailbox;
mod monitor;
mod offer;
mod people;
mod running;
mod supervisor;

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

pub(crate) use self::launch::openapi;
use mcplane_client::ClientBuilder;
use mcplane_core::json::quote;
use mcplane_runtime::{Latch, Warnings, task::lock};
use mcplane_server::Caller;
use tokio::sync::{Semaphore, watch};

pub(crate) use self::{
    connection::{Connection, Lease, Outgoing, Reply, ReplyKind, Sharing},
    idle::Awake,
    mailbox::{Abilities, Mailbox, Question},
    offer::{List, ListKind, Lists, Offer},
    people::{Owner, People},
    supervisor::Backoff,
};
use self::{idle::Idleness, lending::Lending, lister::Readiness, monitor::Monitor};
use crate::{
    HostError, Reason, ServerConfig, Share, accounts::Accounts, audit::Audit, error::Result,
    exit::Exit, user::LocalUser,
};

/// Where a server stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// It is being connected for the first time.
    Starting,
    /// It can be used.
    Ready,
    /// It cannot, for this reason. It is tried again, unless its entry cannot be read or its login needs
    /// a browser.
    Failed(String),
    /// A [lazy](crate::HostBuilder::lazy) host has not connected it, and will at its next use.
    Idle,
}

/// What all the servers of a host have in common. No reload changes it.
pub(crate) struct Shared {
    pub client: ClientBuilder,
    pub user: LocalUser,
    pub audit: Audit,
    pub exit: Exit,
    /// Whether the host serves a gateway.
    pub is_gateway: bool,
    /// Whether the hosts of a daemon's sessions all have it.
    pub is_pooled: bool,
    /// Present if the gateway's callers can connect accounts.
    pub accounts: Option<Arc<Accounts>>,
    /// How long a server may be unused, if the host is lazy.
    pub idle_time: Option<Duration>,
    pub people: People,
    /// Whether a second principal has come.
    pub has_several_people: AtomicBool,
    /// It is set when the host closes, which ends every connection at once.
    pub closing: Latch,
    /// Each connection holds a receiver until its process has ended.
    pub open_connections: watch::Sender<()>,
}

/// A server as the catalog is to show it.
#[derive(Clone)]
pub(crate) struct UpstreamState {
    pub status: Status,
    pub error: Option<Arc<HostError>>,
    /// What it offered last. That stays while it restarts.
    pub offer: Option<Offer>,
    pub hindrance: Option<Hindrance>,
}

impl UpstreamState {
    fn new(status: Status) -> Self {
        Self { status, error: None, offer: None, hindrance: None }
    }

    fn fail(&mut self, error: HostError) {
        self.status = Status::Failed(error.to_string());
        self.error = Some(Arc::new(error));
    }
}

/// Why a server must not run until a person has pinned it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Hindrance {
    NoPin,
    OtherCommand,
    OtherSandbox,
}

impl Hindrance {
    pub fn cause(self) -> &'static str {
        match self {
            Self::NoPin => "it is not pinned",
            Self::OtherCommand => "its command or URL is not the one that was pinned",
            Self::OtherSandbox => "its sandbox is not the one that was pinned",
        }
    }

    pub fn error(self) -> HostError {
        HostError::refused(
            Reason::Unpinned,
            format!("{}, so it waits for `mcplane lock`", self.cause()),
        )
    }
}

/// The first connection, and what it has shown. They change under one lock.
struct First {
    state: UpstreamState,
    connection: Option<Arc<Connection>>,
    /// Whether `state` is that of this connection.
    is_listed: bool,
    /// It is set when that connection is to be replaced, although it has not failed.
    is_released: Latch,
    /// Who has made calls on it.
    user: Option<Owner>,
    /// What the server offered before anyone's call could change that, if any could have since.
    untouched: Option<Offer>,
}

impl First {
    fn release(&mut self) -> Option<Arc<Connection>> {
        self.is_released.set();
        self.user = None;
        self.is_listed = false;
        self.connection.take()
    }
}

/// One server of the configuration.
pub(crate) struct Upstream {
    pub config: Arc<ServerConfig>,
    pub warnings: Warnings,
    pub monitor: Arc<Monitor>,
    shared: Arc<Shared>,
    is_personal: bool,
    /// Present if each person uses it with their own account.
    lending: Option<Lending>,
    /// The OpenAPI document that its first connection has loaded, which all others share.
    document: Mutex<Option<openapi::Document>>,
    first: Mutex<First>,
    readiness: watch::Sender<Readiness>,
    /// Present in a lazy host.
    idleness: Option<Idleness>,
    hindrance: watch::Sender<Option<Hindrance>>,
    /// The places for its calls, if their number is limited and counted for all people together.
    turns: Option<Arc<Semaphore>>,
    /// It is set when its entry has changed or gone. It also tells its connections from any other server's.
    retirement: Latch,
    /// It is set once its first connection has ended after that.
    pub has_ended: Latch,
}

impl Upstream {
    pub fn new(config: ServerConfig, shared: Arc<Shared>) -> Self {
        let warnings = Warnings::default();
        warnings.send_to(Arc::new(config.warner(&shared.exit)));
        let first = First {
            state: UpstreamState::new(Status::Starting),
            connection: None,
            is_listed: false,
            is_released: Latch::default(),
            user: None,
            untouched: None,
        };
        let lending = shared.accounts.clone().filter(|_| config.has_account).map(Lending::new);
        Self {
            idleness: shared
                .idle_time
                .map(|time| Idleness::new(Some(time).filter(|_| !config.keeps_running))),
            is_personal: config.is_personal() || lending.is_some(),
            lending,
            document: Mutex::default(),
            turns: new_turns(&config).filter(|_| !config.is_personal()),
            monitor: Arc::new(Monitor::new(config.name(), shared.clone())),
            config: Arc::new(config),
            warnings,
            shared,
            first: Mutex::new(first),
            readiness: watch::Sender::default(),
            hindrance: watch::Sender::default(),
            retirement: Latch::default(),
            has_ended: Latch::default(),
        }
    }

    pub fn state(&self) -> UpstreamState {
        lock(&self.first).state.clone()
    }

    pub fn is_lazy(&self) -> bool {
        self.idleness.is_some()
    }

    pub fn is_retired(&self) -> bool {
        self.retirement.is_set()
    }

    /// Whose connection a request of `caller` in `session` takes.
    pub fn owner(&self, caller: Option<&Caller>, session: Option<&Latch>) -> Owner {
        Owner {
            principal: caller.map_or("", Caller::principal).to_owned(),
            session: session.filter(|_| self.config.share == Share::Session).cloned(),
            roots: None,
        }
    }

    pub fn takes_first_connection(&self, owner: &Owner) -> bool {
        if owner.roots.is_some() {
            return false;
        }
        self.config.share == Share::Everyone
            || (owner.session.is_none()
                && !self.is_personal
                // The first connection of a package has the data of the host's own user.
                && (self.config.package.is_none() || owner.principal.is_empty())
                && !self.shared.has_several_people.load(SeqCst))
    }

    /// Has the server started if it is idle, and keeps it running. [`fresh`](Self::fresh) waits for the start.
    pub async fn wake(&self) -> Awake {
        match &self.idleness {
            Some(idleness) => idleness.wake().await,
            None => Awake::default(),
        }
    }

    /// The first connection, for a request of the host's own that changes nothing.
    pub fn lease_for_reading(&self) -> Option<Lease> {
        lock(&self.first).connection.as_ref().map(Connection::lease)
    }

    /// The connection of `owner`, which is made if they have none yet. It is `None` if the server is between two
    /// connections, so that the caller must look at it again.
    pub async fn lease(&self, owner: &Owner, caller: Option<&Caller>) -> Result<Option<Lease>> {
        {
            let mut first = lock(&self.first);
            if self.is_retired() || first.state.hindrance.is_some() {
                return Ok(None);
            }
            if self.takes_first_connection(owner) {
                let has_ended = first.connection.as_ref().is_none_or(|it| it.has_ended());
                if has_ended || !first.is_listed || first.state.status != Status::Ready {
                    return Ok(None);
                }
                if first.user.is_none() && self.config.share != Share::Everyone {
                    first.user = Some(owner.clone());
                    if let Some((connection, caller)) = first.connection.as_ref().zip(caller) {
                        connection.identity.set_caller(caller.subject());
                    }
                    first.untouched = first.untouched.take().or_else(|| first.state.offer.clone());
                }
                return Ok(first.connection.as_ref().map(Connection::lease));
            }
        }
        Box::pin(self.shared.people.lease(self, owner, caller)).await.map(Some)
    }

    /// Gives the first connection to the person who has used it, since another has come. Says whether the server
    /// must be judged anew, because it is back to what it offered before their calls.
    pub fn separate(&self) -> bool {
        let mut first = lock(&self.first);
        if let Some(owner) = first.user.take()
            && let Some(connection) = first.release()
        {
            self.shared.people.adopt(self, owner, connection);
        }
        let untouched = first.untouched.take().filter(|_| first.state.offer.is_some());
        untouched.map(|offer| first.state.offer = Some(offer)).is_some()
    }

    /// Replaces every connection, each once it has answered its requests. New requests wait for that.
    pub fn restart(&self) {
        let mut first = lock(&self.first);
        if let Some(connection) = first.release() {
            self.readiness.send_modify(|now| now.has_started = false);
            connection.retire();
        }
        self.shared.people.retire_all_of(self);
    }

    /// Has it take no new request, and end once it has answered those that it has.
    pub fn retire(&self) {
        self.retirement.set();
        if let Some(connection) = &lock(&self.first).connection {
            connection.retire();
        }
        self.shared.people.retire_all_of(self);
    }

    /// Takes note of a new pin, or of its loss. Only a server that a pin stands in for can be idle.
    pub fn repin(&self, is_pinned: bool) {
        let Some(idleness) = &self.idleness else { return };
        let state = &mut lock(&self.first).state;
        // The pin is newer than what the server offered last.
        if state.status == Status::Idle {
            state.offer = None;
        }
        idleness.set_pinned(is_pinned);
    }

    /// Lists what `earlier` offered until this one has started in its place.
    pub fn succeed(&self, earlier: &Self) {
        let (mut own, earlier) = (lock(&self.first), lock(&earlier.first));
        own.state.offer.clone_from(&earlier.state.offer);
        own.untouched.clone_from(&earlier.untouched);
    }

    /// Keeps it from running for `hindrance`, or with none lets it run again.
    pub fn hold_back(&self, hindrance: Option<Hindrance>) {
        if let Some(hindrance) = hindrance {
            self.show_as_held_back(hindrance);
            self.shared.people.retire_all_of(self);
        }
        self.hindrance.send_if_modified(|now| std::mem::replace(now, hindrance) != hindrance);
    }

    fn show_as_held_back(&self, hindrance: Hindrance) {
        let state = &mut lock(&self.first).state;
        state.fail(hindrance.error());
        state.offer = None;
        state.hindrance = Some(hindrance);
    }

    /// Has a pinned server of a lazy host begin as idle. It comes before [`keep`](Self::keep).
    pub fn begin_idle(&self) {
        if self.is_lazy() {
            lock(&self.first).state = UpstreamState::new(Status::Idle);
            self.readiness.send_modify(|now| now.has_started = true);
        }
    }

    /// The error for a request that it cannot take. The cause of a failure may hold the server's own words,
    /// which no scan has seen, so it is left out.
    pub fn unavailable(&self) -> HostError {
        let state = self.state();
        let status = match (&state.status, state.hindrance) {
            _ if self.is_retired() && !self.shared.closing.is_set() => {
                "has left the configuration".into()
            }
            (_, Some(hindrance)) => format!("is not running: {}", hindrance.error()),
            (Status::Failed(_), _) => "is down".into(),
            _ if self.awaits_lender() => {
                "cannot be used with this caller's account; the gateway's log says why".into()
            }
            _ => "is still starting".to_owned(),
        };
        let message = format!("the server {} {status}", quote(self.config.name()));
        match state.hindrance {
            None | Some(Hindrance::NoPin) => HostError::Unavailable(message),
            Some(_) => HostError::refused(crate::Reason::Unpinned, message),
        }
    }
}

fn new_turns(config: &ServerConfig) -> Option<Arc<Semaphore>> {
    let most = config.concurrency?.get() as usize;
    Some(Arc::new(Semaphore::new(most.min(Semaphore::MAX_PERMITS))))
}
