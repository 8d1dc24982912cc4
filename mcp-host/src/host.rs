//! The host: its servers, their catalog and their pins.

use std::{
    fmt,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::join_all;
use mcplane_core::json::quote;
use mcplane_runtime::task::lock;
use serde_json::json;
use tokio::{sync::watch, task::JoinSet};

use crate::{
    Catalog, HostError, LockFile, Policy, Review, Status, control::Pins, error::Result,
    names::BUILTIN, party::Home, upstream::Upstream,
};

/// How often the lock file is looked at, for what another process has pinned.
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// How long a refresh waits for a server.
const REFRESH_TIME: Duration = Duration::from_secs(5);

/// Many servers behind one catalog, one policy and one user. A clone is a handle to the same one,
/// and the servers end with the last.
#[derive(Clone)]
pub struct Host {
    pub(crate) shared: Arc<Shared>,
    pub(crate) tasks: Arc<Mutex<JoinSet<()>>>,
}

pub(crate) struct Shared {
    pub upstreams: Vec<Upstream>,
    /// The servers that are turned off, which rules may still name.
    disabled: Vec<String>,
    policy: Policy,
    lock_file: Option<LockFile>,
    pins: Mutex<Pins>,
    pub home: Arc<Home>,
    pub catalog: watch::Sender<Arc<Catalog>>,
}

impl Shared {
    pub fn new(
        upstreams: Vec<Upstream>,
        disabled: Vec<String>,
        policy: Policy,
        lock_file: Option<LockFile>,
        home: Arc<Home>,
    ) -> Self {
        Self {
            upstreams,
            disabled,
            policy,
            lock_file,
            pins: Mutex::default(),
            home,
            catalog: watch::Sender::default(),
        }
    }

    pub fn upstream(&self, name: &str) -> Result<&Upstream> {
        let found = self.upstreams.iter().find(|upstream| upstream.config.name() == name);
        found.ok_or_else(|| HostError::Unknown(format!("there is no server {}", quote(name))))
    }

    /// Makes the catalog anew. The pins stay locked, so that an older one never replaces a newer.
    fn publish(&self) {
        let pins = lock(&self.pins);
        let servers = self.upstreams.iter().map(|upstream| {
            let (status, offer) = upstream.state();
            (&upstream.config, status, offer)
        });
        let new = Arc::new(Catalog::judge(servers, &self.disabled, &self.policy, &pins));
        let old = self.catalog.send_replace(new.clone());
        for guard in new.idle_guards.iter().filter(|it| !old.idle_guards.contains(it)) {
            tracing::warn!("{}", guard.message);
        }
        let known: std::collections::HashSet<_> = old.withheld().iter().collect();
        for it in new.withheld().iter().filter(|it| !known.contains(it)) {
            let _ = self.home.audit.record(
                "withheld",
                Some(&it.server),
                || json!({ "kind": it.kind.to_string(), "name": it.name, "reason": it.reason }),
            );
        }
    }

    fn read_pins(&self) -> Result<()> {
        if let Some(file) = &self.lock_file {
            let mut pins = lock(&self.pins);
            *pins = file.read()?;
        }
        self.publish();
        Ok(())
    }

    async fn follow_lock_file(&self, file: &LockFile) {
        let (stamp, mut seen) =
            (|| file.path().metadata().ok().map(|it| (it.modified().ok(), it.len())), None);
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            // A file that is gone or half edited unpins nothing while we run.
            if let Some(now) = stamp().filter(|now| seen != Some(*now)) {
                seen = Some(now);
                self.read_pins()
                    .unwrap_or_else(|error| tracing::warn!(%error, "the last pins still hold"));
            }
        }
    }
}

impl Host {
    pub(crate) fn launch(shared: Shared) -> Result<Self> {
        shared.read_pins()?;
        let (shared, mut tasks) = (Arc::new(shared), JoinSet::new());
        for at in 0..shared.upstreams.len() {
            let shared = shared.clone();
            tasks.spawn(async move { shared.upstreams[at].keep(&|| shared.publish()).await });
        }
        if let Some((file, shared)) = shared.lock_file.clone().zip(Some(shared.clone())) {
            tasks.spawn(async move { shared.follow_lock_file(&file).await });
        }
        Ok(Self { shared, tasks: Arc::new(tasks.into()) })
    }

    pub(crate) async fn settled(&self) {
        self.catalog_when(|catalog| {
            catalog.servers().iter().all(|server| server.status != Status::Starting)
        })
        .await;
    }

    /// What there is now.
    pub fn catalog(&self) -> Arc<Catalog> {
        self.shared.catalog.borrow().clone()
    }

    /// Waits for a catalog that `is_wanted`, which may be the present one.
    pub async fn catalog_when(&self, mut is_wanted: impl FnMut(&Catalog) -> bool) -> Arc<Catalog> {
        let mut catalogs = self.shared.catalog.subscribe();
        loop {
            let catalog = catalogs.borrow_and_update().clone();
            if is_wanted(&catalog) {
                return catalog;
            }
            let _ = catalogs.changed().await;
        }
    }

    /// Lists every server again, for those that change without saying so.
    pub async fn refresh(&self) {
        self.refresh_where(|_| true).await;
    }

    pub(crate) async fn refresh_where(&self, is_due: impl Fn(&str) -> bool) {
        let list = async |upstream: &Upstream| {
            tokio::time::timeout(REFRESH_TIME, upstream.list(None, &|| self.shared.publish())).await
        };
        join_all(
            self.shared
                .upstreams
                .iter()
                .filter(|it| is_due(it.config.name()))
                .map(list)
                .collect::<Vec<_>>(),
        )
        .await;
    }

    /// How `server` differs from its pin, or all that it offers if it has none.
    pub fn review(&self, server: &str) -> Result<Review> {
        let offer = self.shared.upstream(server)?.state().1.filter(|_| server != BUILTIN);
        let offer = offer.ok_or_else(|| {
            HostError::Unavailable(format!(
                "the server {} has offered nothing to pin",
                quote(server)
            ))
        })?;
        Ok(Review::new(server, lock(&self.shared.pins).get(server), offer.pin.clone()))
    }

    /// Approves exactly what `review` showed. From then on anything else of that server is withheld.
    pub fn pin(&self, review: &Review) -> Result<()> {
        self.shared.home.audit.record(
            "pin",
            Some(&review.server),
            || json!({ "differences": review.differences.len() }),
        )?;
        let held = lock(&self.shared.pins).clone();
        match &self.shared.lock_file {
            Some(file) => file.pin_beside(review, held)?,
            None => drop(lock(&self.shared.pins).insert(review.server.clone(), review.pin.clone())),
        }
        self.shared.read_pins()
    }

    /// Ends every connection, and waits until the child processes have ended.
    pub async fn close(&self) {
        let mut tasks = std::mem::take(&mut *lock(&self.tasks));
        tasks.shutdown().await;
        self.shared
            .upstreams
            .iter()
            .for_each(|upstream| upstream.fail("the host is closed".into()));
        self.shared.publish();
        let clients: Vec<_> = self
            .shared
            .upstreams
            .iter()
            .filter_map(|upstream| lock(&upstream.client).take())
            .collect();
        join_all(clients.iter().map(mcplane_client::Client::close).collect::<Vec<_>>()).await;
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Host").field("servers", &self.catalog().servers()).finish_non_exhaustive()
    }
}
