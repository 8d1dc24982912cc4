//! The one path to every server, and what it judges by: the catalog, pins, policy and the scan.
//!
//! [`Guard`] alone holds the connections. The host, the agent and the gateway can reach a server only
//! through [`Guard::request`] and [`Guard::watch`].

mod arguments;
mod audit;
mod catalog;
mod contents;
mod explain;
mod lint;
mod names;
mod path;
mod pins;
mod resolve;
mod rules;
mod ruling;
mod scan;
mod screen;
mod servers;
mod standing;
mod user;

use std::{
    collections::HashSet,
    sync::{Arc, Mutex, PoisonError, RwLock},
    time::Duration,
};

use futures_util::future::join_all;
use mcplane_client::ClientBuilder;
use mcplane_core::json::{self, quote};
use mcplane_runtime::task::{BoxFuture, lock};
use mcplane_server::Caller;
use mcplane_support::secrets::Secrets;
use serde_json::json;
use tokio::{
    sync::watch,
    task::{JoinSet, spawn_blocking},
};

pub(crate) use self::{
    audit::Audit,
    catalog::{Form, Part},
    names::{BUILTIN, families, plain, qualified},
    path::{Request, TaskOrigin},
    pins::views::is_page,
    resolve::{Address, SERVER_KEY},
    ruling::Ruling,
    servers::Plan,
    user::Home,
};
pub use self::{
    catalog::{Catalog, CatalogTool, ServerState, Withheld},
    explain::{Explanation, decisions_once_pinned},
    lint::{Code, Problem, Severity, lint, problems},
    path::Watch,
    pins::{Difference, Kind, LockFile, Review, breaking_changes, pinned_lists},
    scan::{Finding, Sign, scan_result, scan_tool},
    user::{Approval, User},
};
use self::{
    catalog::{Judge, Registry},
    pins::{Pins, views::Views},
    resolve::Links,
    servers::{Server, Table},
};
use crate::{
    HostError,
    error::Result,
    upstream::{ListKind, Offer},
};

/// How often the lock file is looked at, for what another process has pinned.
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// How long a refresh waits for a server.
const REFRESH_TIME: Duration = Duration::from_secs(5);

/// What no reload changes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mode {
    /// Whether it serves a gateway.
    pub relays: bool,
    /// How long a server may be unused, if the host is lazy.
    pub idle_time: Option<Duration>,
    /// Whether only pinned servers are started.
    pub is_pin_needed: bool,
}

impl Server {
    fn review(&self, offer: &Offer, views: Option<Views>) -> Review {
        let pinned = lock(&self.pin).as_ref().map(|(stored, _)| stored.clone());
        Review::new(&self.upstream.config, pinned.as_deref(), &offer.client, &offer.lists, views)
    }
}

/// How often each list of the catalog has changed. A change of any other kind changes none of them.
pub(crate) type Versions = [u64; 3];

pub(crate) struct Guard {
    table: RwLock<Table>,
    /// A reload holds it alone, so that no judgement by the old rules ends after it.
    judging: RwLock<()>,
    reloads: watch::Sender<()>,
    client: ClientBuilder,
    mode: Mode,
    lock_file: Option<LockFile>,
    /// All the pins, also those of servers that this host lacks.
    pins: Mutex<Arc<Pins>>,
    registry: Mutex<Registry>,
    links: Mutex<Links>,
    home: Arc<Home>,
    warned_rules: Mutex<HashSet<String>>,
    versions: watch::Sender<Versions>,
}

impl Guard {
    /// One that has no servers until a plan is [applied](Self::apply). It follows the lock file in `tasks`.
    pub fn new(
        client: ClientBuilder,
        mode: Mode,
        lock_file: Option<LockFile>,
        home: Home,
        tasks: &mut JoinSet<()>,
    ) -> Result<Arc<Self>> {
        let (table, judging, reloads, pins, registry, links, warned_rules, versions) =
            Default::default();
        let home = Arc::new(home);
        let guard = Arc::new(Self {
            table,
            judging,
            reloads,
            client,
            mode,
            lock_file,
            pins,
            registry,
            links,
            home,
            warned_rules,
            versions,
        });
        guard.read_pins()?;
        tasks.spawn(guard.clone().follow_lock_file());
        Ok(guard)
    }

    fn secrets(&self) -> Secrets {
        self.home.audit.secrets()
    }

    /// Judges a server anew on a thread of its own, since its lists may be of any size.
    fn publish(self: &Arc<Self>, at: usize) -> BoxFuture<'static, ()> {
        let guard = self.clone();
        Box::pin(async move { drop(spawn_blocking(move || guard.judge(at)).await) })
    }

    /// Brings the parts of one server's family up to date. No other server is looked at.
    fn judge(&self, at: usize) {
        let _no_reload = self.judging.read().unwrap_or_else(PoisonError::into_inner);
        let family = self.table().families[at].clone();
        // It stays locked, so that an older judgement never replaces a newer.
        let members = lock(&family);
        let servers = members.iter().map(|at| (*at, self.server(*at)));
        let (gone, present): (Vec<_>, Vec<_>) =
            servers.partition(|(_, server)| server.is_retired());
        let judges = present.iter().map(|(at, server)| {
            let pin = lock(&server.pin).as_ref().map(|(_, concealed)| concealed.clone());
            Judge::new(&server.upstream, pin, self.part(*at))
        });
        let parts = Judge::together(judges.collect(), &self.rules());
        let gone_parts = gone.iter().map(|(_, server)| Part::gone(server.upstream.config.name()));
        for ((at, _), new) in gone.iter().zip(gone_parts).chain(present.iter().zip(parts)) {
            let (new, old) = (Arc::new(new), self.part(*at));
            let rules_are_due = lock(&self.registry).replace(*at, new.clone());
            self.report(&old, &new);
            rules_are_due.then(|| self.warn_of_idle_rules());
            let differs = ListKind::ANNOUNCED.map(|kind| new.differs(&old, kind));
            self.versions.send_modify(|all| {
                all.iter_mut().zip(differs).for_each(|(it, step)| *it += u64::from(step))
            });
        }
    }

    /// Logs what is withheld or unchecked that was not before.
    fn report(&self, old: &Part, new: &Part) {
        let known: HashSet<_> = old.withheld.iter().collect();
        for it in new.withheld.iter().filter(|it| !known.contains(it)) {
            let details =
                || json!({ "kind": it.kind.to_string(), "name": it.name, "reason": it.reason });
            let _ = self.home.audit.record("withheld", Some(&it.server), details);
        }
        new.warnings
            .iter()
            .filter(|it| !old.warnings.contains(it))
            .for_each(|it| tracing::warn!("{it}"));
    }

    pub fn warn_of_idle_rules(&self) {
        let (catalog, mut warned) = (self.catalog(), lock(&self.warned_rules));
        for idle in catalog.idle_rules().iter().filter(|it| !warned.contains(&it.message)) {
            tracing::warn!("{}", idle.message);
        }
        *warned = catalog.idle_rules().iter().map(|it| it.message.clone()).collect();
    }

    /// Takes new pins, and judges the servers whose own have changed.
    fn set_pins(&self, read: impl FnOnce(&Pins) -> Result<Arc<Pins>>) -> Result<()> {
        let mut held = lock(&self.pins);
        *held = read(&held)?;
        for at in 0..self.server_count() {
            if self.server(at).take_pin(&held, self.mode.is_pin_needed) {
                self.judge(at);
            }
        }
        Ok(())
    }

    fn read_pins(&self) -> Result<()> {
        self.lock_file.iter().try_for_each(|file| self.set_pins(|_| Ok(file.read()?)))
    }

    async fn follow_lock_file(self: Arc<Self>) {
        let (Some(file), mut seen) = (&self.lock_file, None) else {
            return std::future::pending().await;
        };
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            // A file that is gone or half edited unpins nothing while we run.
            if let Some(now) = file.stamp().filter(|now| seen != Some(*now)) {
                let guard = self.clone();
                seen = Some(now);
                if let Ok(Err(error)) = spawn_blocking(move || guard.read_pins()).await {
                    tracing::warn!(error = %json::one_line(&error.to_string()), "the last pins still hold");
                }
            }
        }
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        lock(&self.registry).catalog()
    }

    /// One server's part of the catalog, by its place among the servers.
    pub fn part(&self, at: usize) -> Arc<Part> {
        lock(&self.registry).parts[at].clone()
    }

    pub fn is_starting(&self) -> bool {
        lock(&self.registry).starting > 0
    }

    /// A text that stays the same for as long as a gateway lists the same tools to `caller`.
    pub fn tools_tag(&self, caller: Option<&Caller>) -> String {
        let (versions, caller) =
            (*self.versions.borrow(), caller.filter(|_| self.rules().has_conditions()));
        json!([versions, caller.map(|it| (it.subject(), it.scopes(), it.claims()))]).to_string()
    }

    /// It is told of every change of the catalog.
    pub fn changes(&self) -> watch::Receiver<Versions> {
        self.versions.subscribe()
    }

    /// Waits until each server has failed, or is ready with each of `lists`.
    pub async fn started(&self, lists: &[ListKind]) {
        for server in self.configured() {
            server.upstream.started(lists).await;
        }
    }

    /// Lists the servers that are due again, and waits a while for their `lists`.
    pub async fn refresh(&self, is_due: impl Fn(&str) -> bool, lists: &[ListKind]) {
        let servers = self.configured();
        let due = servers.iter().map(|it| &it.upstream).filter(|it| is_due(it.config.name()));
        let refreshing: Vec<_> = due.map(|it| it.refresh(lists)).collect();
        let _ = tokio::time::timeout(REFRESH_TIME, join_all(refreshing)).await;
    }

    /// Waits until a server has a new connection, or for `most` if it keeps the one that it has.
    pub async fn next_chance(&self, server: &str, most: Option<Duration>) {
        let mut reloads = self.reloads.subscribe();
        let Ok(at) = self.place(server) else { return drop(reloads.changed().await) };
        let upstream = &self.server(at).upstream;
        let reconnected = upstream.reconnected();
        let pause = async {
            tokio::time::sleep(most?).await;
            (upstream.state().status == crate::Status::Ready).then_some(())
        };
        tokio::select! { () = reconnected => {}, Some(()) = pause => {}, _ = reloads.changed() => {} }
    }

    /// Lists the skills of every server that has the extension again, and waits a moment for that.
    pub async fn refresh_skills(&self) {
        const PATIENCE: Duration = Duration::from_secs(1);
        let has_skills =
            |at: &usize| self.part(*at).extensions.contains_key(mcplane_skills::EXTENSION);
        let due: Vec<_> =
            (0..self.server_count()).filter(has_skills).map(|at| self.server(at)).collect();
        let listings: Vec<_> = due.iter().map(|it| it.upstream.list_skills_again()).collect();
        let _ = tokio::time::timeout(PATIENCE, join_all(listings)).await;
    }

    fn offer_to_review(&self, name: &str) -> Result<(Arc<Server>, Offer)> {
        let server = self.server(self.place(name)?);
        let is_whole = name != BUILTIN
            && [ListKind::Prompts, ListKind::Skills]
                .iter()
                .all(|it| server.upstream.has_listed(*it));
        let offer = server.upstream.state().offer.filter(|_| is_whole).ok_or_else(|| {
            HostError::Unavailable(format!("the server {} has offered nothing to pin", quote(name)))
        })?;
        Ok((server, offer))
    }

    pub fn review(&self, name: &str) -> Result<Review> {
        self.offer_to_review(name).map(|(server, offer)| server.review(&offer, None))
    }

    pub async fn review_with_views(&self, name: &str) -> Result<Review> {
        let upstream = &self.server(self.place(name)?).upstream;
        let _lease = upstream.lease().await;
        if upstream.state().status == crate::Status::Idle {
            upstream.started(&ListKind::ALL).await;
        }
        let (server, offer) = self.offer_to_review(name)?;
        let secrets = self.secrets();
        let views =
            Views::read(&offer.client, &offer.lists, &|text| secrets.redact_text(text)).await;
        Ok(server.review(&offer, Some(views)))
    }

    pub fn pin(&self, review: &Review) -> Result<()> {
        let details = || json!({ "differences": review.differences.len() });
        self.home.audit.record("pin", Some(&review.server), details)?;
        self.set_pins(|held| {
            let Some(file) = &self.lock_file else {
                let mut pins = held.clone();
                pins.insert(review.server.clone(), Arc::new(review.pin.clone()));
                return Ok(Arc::new(pins));
            };
            file.pin_beside(review, held)?;
            Ok(file.read()?)
        })
    }
}
