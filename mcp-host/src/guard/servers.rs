//! The guard's servers, and how a new configuration replaces them while requests go on.
//!
//! Each name keeps its place among the servers for as long as the host runs, even once it has left the
//! configuration. So a place that a running request holds never comes to mean another server.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError, RwLockReadGuard, Weak},
    time::Duration,
};

use futures_util::future::join_all;
use mcplane_core::json::quote;
use mcplane_runtime::task::lock;
use mcplane_support::secrets::Secrets;
use tokio::{
    sync::{Semaphore, watch},
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    BUILTIN, Guard, families,
    pins::{Pin, Pins},
    rules::Rules,
    ruling::Limiter,
};
use crate::{ConfigError, HostError, Policy, ServerConfig, error::Result, upstream::Upstream};

/// How many names a host may have had, and how many secrets of earlier configurations it still hides.
const MOST_PLACES: usize = 100_000;
const MOST_OLD_SECRETS: usize = 1000;
/// How long a server that has been replaced runs on for the requests that it has.
const LONGEST_DRAIN: Duration = Duration::from_secs(600);
/// How long its successor waits for that, since the two may not be able to run at once.
const HANDOVER: Duration = Duration::from_secs(1);

/// All that a configuration decides.
pub(crate) struct Plan {
    pub servers: Vec<ServerConfig>,
    /// The servers that are not started, which rules may still name.
    pub absent: Vec<String>,
    pub policy: Policy,
    pub secrets: Vec<String>,
}

/// One server, with what the guard keeps for it.
pub(super) struct Server {
    pub upstream: Upstream,
    /// Its pin as the lock file has it, and as it is compared.
    pub pin: Mutex<Option<(Arc<Pin>, Arc<Pin>)>>,
    /// Lets its costly checks take only so many threads.
    pub checking: Arc<Semaphore>,
    /// Each request that is under way holds a clone.
    pub in_use: Arc<()>,
    stage: watch::Sender<Stage>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Configured,
    /// It takes no new request.
    Retired,
    Ended,
}

#[derive(Default)]
pub(super) struct Table {
    pub servers: Vec<Arc<Server>>,
    /// Only of the servers that are configured now.
    pub places: HashMap<String, usize>,
    /// For each place, the servers whose tools could want the same names, and so are judged together.
    /// Most are alone.
    pub families: Vec<Arc<Mutex<Vec<usize>>>>,
    pub rules: Arc<Rules>,
    pub limiters: Vec<Arc<Limiter>>,
    secrets: Vec<String>,
    retired: Vec<Weak<Server>>,
}

impl Server {
    pub fn is_retired(&self) -> bool {
        *self.stage.borrow() != Stage::Configured
    }

    async fn reaches(&self, is_enough: impl FnMut(&Stage) -> bool) {
        let _ = self.stage.subscribe().wait_for(is_enough).await;
    }

    /// The output of `work`, unless the server is retired first.
    pub async fn unless_retired<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! { biased; output = work => Some(output), () = self.reaches(|it| *it != Stage::Configured) => None }
    }

    /// Resolves once it has been retired, and its requests have ended.
    async fn drained(&self) {
        self.reaches(|stage| *stage == Stage::Retired).await;
        let idle = async {
            while Arc::strong_count(&self.in_use) > 1 {
                sleep(Duration::from_millis(20)).await;
            }
        };
        let _ = timeout(LONGEST_DRAIN, idle).await;
    }

    /// Takes its pin from `pins`, and says whether that has changed it.
    pub fn take_pin(&self, pins: &Pins, is_pin_needed: bool) -> bool {
        let (config, mut held) = (&self.upstream.config, lock(&self.pin));
        let new = pins.get(config.name());
        let has_changed = held.as_ref().map(|(stored, _)| stored) != new;
        if has_changed {
            *held = new.map(|new| match Pin::clone(new).concealed(config) {
                same if same == **new => (new.clone(), new.clone()),
                concealed => (new.clone(), Arc::new(concealed)),
            });
            self.upstream.repin(new.is_some_and(|pin| pin.is_of(config)));
        }
        let sandbox = new.and_then(|pin| pin.source.get("sandbox"));
        // Withholding its tools would not keep a process from using what it has been granted.
        self.upstream.hold_back(match new {
            _ if sandbox.is_some() && sandbox != config.source().get("sandbox") => {
                Some("its sandbox is not the one that was pinned")
            }
            None if is_pin_needed && config.name() != BUILTIN => Some("it is not pinned"),
            Some(pin) if is_pin_needed && !pin.is_of(config) => {
                Some("its command or URL is not the one that was pinned")
            }
            _ => None,
        });
        has_changed
    }
}

impl Guard {
    pub(super) fn table(&self) -> RwLockReadGuard<'_, Table> {
        self.table.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn server(&self, at: usize) -> Arc<Server> {
        self.table().servers[at].clone()
    }

    pub(super) fn configured(&self) -> Vec<Arc<Server>> {
        self.table().servers.iter().filter(|it| !it.is_retired()).cloned().collect()
    }

    pub(super) fn place(&self, server: &str) -> Result<usize> {
        let unknown = || HostError::Unknown(format!("there is no server {}", quote(server)));
        self.table().places.get(server).copied().ok_or_else(unknown)
    }

    pub(super) fn rules(&self) -> Arc<Rules> {
        self.table().rules.clone()
    }

    /// How many places there are.
    pub fn server_count(&self) -> usize {
        self.table().servers.len()
    }

    /// Keeps a server connected until it has been retired.
    async fn keep(self: Arc<Self>, at: usize, server: Arc<Server>, earlier: Option<Arc<Server>>) {
        if let Some(earlier) = earlier {
            let _ = timeout(HANDOVER, earlier.reaches(|stage| *stage == Stage::Ended)).await;
        }
        let publish = || self.publish(at);
        tokio::select! { biased; () = server.drained() => {}, () = server.upstream.keep(&publish) => {} }
        server.upstream.stop();
        server.upstream.disconnect().await;
        server.stage.send_replace(Stage::Ended);
    }

    /// Makes `plan` hold. A server whose entry is the same goes on as it is, and new ones start in `tasks`.
    pub fn apply(self: &Arc<Self>, plan: Plan, tasks: &mut JoinSet<()>) -> Result<()> {
        let pins = lock(&self.pins);
        let no_judge = self.judging.write().unwrap_or_else(PoisonError::into_inner);
        let mut table = self.table.write().unwrap_or_else(PoisonError::into_inner);
        let slots: HashMap<_, _> =
            table.servers.iter().map(|it| it.upstream.config.name().to_owned()).zip(0..).collect();
        if slots.len() + plan.servers.iter().filter(|it| !slots.contains_key(it.name())).count()
            > MOST_PLACES
        {
            return Err(ConfigError::new(format!(
                "a host can have {MOST_PLACES} names of servers in its life"
            ))
            .into());
        }
        let old =
            std::mem::take(&mut table.secrets).into_iter().filter(|it| !plan.secrets.contains(it));
        table.secrets = plan.secrets.iter().cloned().chain(old.take(MOST_OLD_SECRETS)).collect();
        let secrets = Secrets::new(&table.secrets);
        self.home.audit.set_secrets(secrets.clone());

        let (before, mut places) = (table.servers.clone(), HashMap::new());
        for config in plan.servers {
            let at = slots.get(config.name()).copied().unwrap_or(table.servers.len());
            places.insert(config.name().to_owned(), at);
            let earlier = before.get(at).filter(|it| !it.is_retired());
            if earlier.is_some_and(|it| it.upstream.config.is_same(&config)) {
                continue;
            }
            let upstream = Upstream::new(
                config,
                self.client.clone(),
                secrets.clone(),
                self.home.clone(),
                self.mode.relays,
                self.mode.idle_time,
            );
            before.get(at).inspect(|it| upstream.succeed(&it.upstream, earlier.is_some()));
            if pins.get(upstream.config.name()).is_some_and(|pin| pin.is_of(&upstream.config)) {
                upstream.begin_idle();
            }
            let (checking, stage) =
                (Arc::new(Semaphore::new(1)), watch::Sender::new(Stage::Configured));
            let server = Arc::new(Server {
                upstream,
                pin: Mutex::default(),
                checking,
                in_use: Arc::default(),
                stage,
            });
            server.take_pin(&pins, self.mode.is_pin_needed);
            match table.servers.get_mut(at) {
                Some(slot) => *slot = server.clone(),
                None => {
                    lock(&self.registry).add(server.upstream.config.name());
                    table.servers.push(server.clone());
                }
            }
            tasks.spawn(self.clone().keep(at, server, earlier.cloned()));
        }
        for (at, old) in before.iter().enumerate().filter(|(_, it)| !it.is_retired()) {
            if !Arc::ptr_eq(old, &table.servers[at])
                || !places.contains_key(old.upstream.config.name())
            {
                old.stage.send_replace(Stage::Retired);
                table.retired.push(Arc::downgrade(old));
            }
        }
        table.retired.retain(|it| it.strong_count() > 0);
        while tasks.try_join_next().is_some() {}

        let groups =
            families(&Vec::from_iter(table.servers.iter().map(|it| it.upstream.config.name())));
        table.families = vec![Arc::default(); table.servers.len()];
        for members in &groups {
            let family = Arc::new(Mutex::new(members.clone()));
            members.iter().for_each(|at| table.families[*at] = family.clone());
        }
        // A limit that is the same keeps its counts.
        let mut known = std::mem::take(&mut table.limiters);
        let mut limiter = |rate: &crate::Rate| match known.iter().position(|it| it.rate == *rate) {
            Some(at) => known.swap_remove(at),
            None => Arc::new(Limiter::new(rate.clone())),
        };
        table.limiters = plan.policy.rates.iter().map(&mut limiter).collect();
        let has_new_policy = table.rules.policy != plan.policy;
        (table.places, table.rules) = (places, Arc::new(Rules::new(plan.policy)));
        lock(&self.registry).set_rules(table.rules.clone(), plan.absent);
        drop((table, no_judge, pins));

        groups.iter().for_each(|members| self.judge(members[0]));
        // What a condition lets each caller see may have changed, which no part shows.
        self.versions
            .send_modify(|all| all.iter_mut().for_each(|it| *it += u64::from(has_new_policy)));
        self.reloads.send_replace(());
        Ok(())
    }

    /// What is wrong with an entry of `plan` that could be read until now, if any is.
    pub fn new_fault(&self, plan: &Plan) -> Option<ConfigError> {
        let was_broken = |name| {
            self.place(name).is_ok_and(|at| self.server(at).upstream.config.entry_fault().is_some())
        };
        plan.servers
            .iter()
            .find_map(|it| it.entry_fault().filter(|_| !was_broken(it.name())))
            .cloned()
    }

    /// Ends every connection. The tasks that keep them must have ended.
    pub async fn close(&self) {
        let retired: Vec<_> = self.table().retired.iter().filter_map(Weak::upgrade).collect();
        let all = [self.configured(), retired].concat();
        all.iter().for_each(|server| server.upstream.stop());
        (0..self.server_count()).for_each(|at| self.judge(at));
        join_all(all.iter().map(|it| it.upstream.disconnect()).collect::<Vec<_>>()).await;
    }
}
