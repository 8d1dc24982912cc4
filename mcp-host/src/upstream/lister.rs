//! Keeps the lists of a server's first connection up to date, and lets requests wait for them.
//!
//! When a server announces that its tools have changed, running calls finish, and new calls wait for the new
//! list. If listing fails, the host tries again. A slow list of prompts or resources never delays a tool
//! call.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};

use mcplane_client::ClientError;
use mcplane_runtime::task::lock;
use tokio::time::{sleep, timeout};

use super::{
    Connection, ListKind, Lists, Offer, Status, Upstream, UpstreamState,
    supervisor::{Backoff, Publish},
};

/// Keeps a server that announces changes without end from taking all our time.
const BETWEEN_LISTINGS: Duration = Duration::from_millis(20);
/// The longest pause before a list that has failed is tried again.
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// How often a list of prompts or resources may fail before it counts as empty.
const TRIES: u32 = 4;
/// How long a server whose tools are listed is kept from being ready by its other lists.
/// Past the limit, the server counts as ready, and those lists are added when they come.
const OTHER_LISTS: Duration = Duration::from_secs(2);
/// How long a request waits for a list that its server has said has changed.
/// Past the limit, the request is refused as unavailable.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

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
pub(super) struct Readiness {
    pub has_started: bool,
    pub is_up: bool,
    /// Counts the connections that have become ready.
    pub connections: u64,
    lists: [Freshness; 4],
}

impl Upstream {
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

    /// Resolves once each change of `kind` that it has announced has been looked into. It is `None` if each has.
    pub fn settling(&self, kind: ListKind) -> Option<impl Future<Output = ()>> {
        let due = self.readiness.borrow().lists[kind as usize].announced;
        let is_settled = move |now: &Readiness| !now.is_up || now.lists[kind as usize].tried >= due;
        let is_due = !is_settled(&self.readiness.borrow());
        is_due.then(|| self.wait(is_settled))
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
}

/// Lists one connection.
pub(super) struct Lister<'a> {
    upstream: &'a Upstream,
    connection: &'a Arc<Connection>,
    offer: Mutex<Offer>,
    /// How fresh the lists of the connections before it were.
    opened_at: [Freshness; 4],
    publish: Publish<'a>,
}

impl<'a> Lister<'a> {
    pub fn new(
        upstream: &'a Upstream,
        connection: &'a Arc<Connection>,
        publish: Publish<'a>,
    ) -> Self {
        let offer = Mutex::new(Offer::new(&connection.client, upstream.borrows()));
        Self { upstream, connection, offer, opened_at: upstream.readiness.borrow().lists, publish }
    }

    /// Runs until the connection is of no more use.
    pub async fn run(&self) -> ClientError {
        let Err(error) = tokio::try_join!(
            self.follow_changes(),
            self.keep_listing(ListKind::Tools),
            self.keep_listing(ListKind::Prompts),
            self.keep_listing(ListKind::Resources),
            self.keep_listing(ListKind::Skills),
            self.become_ready(),
        );
        error
    }

    /// Notes each change that the server announces.
    async fn follow_changes(&self) -> Result<Infallible, ClientError> {
        let (upstream, client) = (self.upstream, &self.connection.client);
        // Subscribing comes before listing, so that no change falls between the two.
        let mut changes = client.subscribe(ListKind::ANNOUNCED.map(ListKind::change)).await.ok();
        let mut backoff = Backoff::new();
        upstream.announce(ListKind::ALL);
        while let Some(changes) = changes.as_mut().filter(|it| !it.granted().is_empty()) {
            match changes.next().await.transpose()? {
                Some(change) => {
                    upstream.announce(ListKind::ALL.into_iter().filter(|it| it.change() == change))
                }
                None => {
                    backoff.pause().await;
                    *changes = client.subscribe(changes.granted().to_vec()).await?;
                    upstream.announce(ListKind::ALL);
                }
            }
        }
        std::future::pending().await
    }

    /// Fetches one list whenever that is wanted. A failure ends the connection only if it has never
    /// listed its tools.
    async fn keep_listing(&self, kind: ListKind) -> Result<Infallible, ClientError> {
        let (upstream, at) = (self.upstream, kind as usize);
        let (mut is_first, mut failures) = (true, 0);
        upstream.wait(|now| now.lists[at].announced > self.opened_at[at].wanted).await;
        loop {
            let due = upstream.readiness.borrow().lists[at];
            let redact = |text: &str| upstream.shared.exit.redact(text);
            let fetched = if upstream.borrows() && kind != ListKind::Tools {
                Ok(Lists::default())
            } else {
                Lists::fetch(&self.connection.client, kind, &redact).await
            };
            let lists = match fetched {
                Ok(lists) => {
                    failures = 0;
                    Some(lists)
                }
                Err(error) if is_first && kind == ListKind::Tools => return Err(error),
                Err(error) => {
                    failures += 1;
                    upstream.warnings.warn("a list failed", &error);
                    if matches!(error, ClientError::Timeout(_)) {
                        self.connection.note_timeout();
                    }
                    let is_given_up = is_first || (failures >= TRIES && due.announced > due.listed);
                    (kind != ListKind::Tools && is_given_up).then(|| Lists::failed(&error, &redact))
                }
            };
            let is_listed = lists.is_some();
            if lists.is_some_and(|lists| lock(&self.offer).lists.replace(kind, lists)) {
                self.show(false).await;
            }
            upstream.readiness.send_modify(|now| {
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
            upstream.wait(|now| is_due(&now.lists[at])).await;
        }
    }

    /// Publishes what it has listed, if the server is ready or `becomes_ready` with that.
    async fn show(&self, becomes_ready: bool) {
        {
            let mut first = lock(&self.upstream.first);
            let is_still_first =
                first.connection.as_ref().is_some_and(|it| Arc::ptr_eq(it, self.connection));
            if !is_still_first || first.state.hindrance.is_some() {
                return;
            }
            if becomes_ready {
                first.is_listed = true;
                first.untouched = None;
            } else if !first.is_listed {
                return;
            }
            first.state = UpstreamState {
                offer: Some(lock(&self.offer).clone()),
                ..UpstreamState::new(Status::Ready)
            };
        }
        (self.publish)().await;
    }

    async fn become_ready(&self) -> Result<Infallible, ClientError> {
        let upstream = self.upstream;
        let has = |now: &Readiness, at: usize| now.lists[at].listed > self.opened_at[at].wanted;
        upstream.wait(|now| has(now, ListKind::Tools as usize)).await;
        let has_all = upstream.wait(|now| (0..now.lists.len()).all(|at| has(now, at)));
        let _ = timeout(OTHER_LISTS, has_all).await;
        self.show(true).await;
        upstream.readiness.send_modify(|now| {
            now.has_started = true;
            now.is_up = true;
            now.connections += 1;
        });
        std::future::pending().await
    }
}
