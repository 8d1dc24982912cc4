//! How a new configuration replaces the servers and the rules while requests go on.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, PoisonError},
};

use mcplane_runtime::task::lock;
use tokio::{sync::Semaphore, task::JoinSet};

use super::{Server, Servers, Table};
use crate::{
    ConfigError, Policy, ServerConfig, catalog::ServerId, error::Result, names::families,
    pins::Pins, policy::Rules, upstream::Upstream,
};

/// How many names a host may have had.
const MOST_NAMES: usize = 100_000;

/// All that a configuration decides.
pub(crate) struct Plan {
    pub servers: Vec<ServerConfig>,
    /// The servers that are not started, which rules may still name.
    pub absent: Vec<String>,
    pub policy: Policy,
    pub secrets: Vec<String>,
}

impl Table {
    fn ids(&self) -> HashMap<String, ServerId> {
        let names = self.servers.iter().map(|it| it.upstream.config.name().to_owned());
        names.zip((0..).map(ServerId)).collect()
    }

    /// Sorts the servers into families anew, and gives those.
    fn regroup(&mut self) -> Vec<Vec<ServerId>> {
        let names = Vec::from_iter(self.servers.iter().map(|it| it.upstream.config.name()));
        let groups = Vec::from_iter(
            families(&names).into_iter().map(|it| Vec::from_iter(it.into_iter().map(ServerId))),
        );
        self.families = vec![Arc::default(); self.servers.len()];
        for members in &groups {
            let family = Arc::new(Mutex::new(members.clone()));
            for id in members.iter() {
                self.families[id.0] = family.clone();
            }
        }
        groups
    }
}

impl Servers {
    /// Makes `plan` hold. A server whose entry is the same goes on as it is, and new ones start in `tasks`.
    pub fn apply(self: &Arc<Self>, plan: Plan, tasks: &mut JoinSet<()>) -> Result<()> {
        let pins = lock(&self.pinning.pins);
        let _no_judge = self.judging.write().unwrap_or_else(PoisonError::into_inner);
        let mut table = self.table.write().unwrap_or_else(PoisonError::into_inner);
        let ids = table.ids();
        if ids.len() + plan.servers.iter().filter(|it| !ids.contains_key(it.name())).count()
            > MOST_NAMES
        {
            let cause = format!("a host can have {MOST_NAMES} names of servers in its life");
            return Err(ConfigError::new(cause).into());
        }
        self.shared.exit.configure(plan.secrets);
        if let Some(accounts) = &self.shared.accounts {
            accounts.configure(&plan.servers);
        }
        table.limiters.configure(&plan.policy.rates);
        let names = Vec::from_iter(plan.servers.iter().map(ServerConfig::name));
        let rules = Arc::new(Rules::for_servers(plan.policy, &names, plan.absent));

        let staying: HashSet<_> = names.into_iter().collect();
        for server in table.servers.iter().filter(|it| !staying.contains(it.upstream.config.name()))
        {
            server.upstream.retire();
        }
        for config in plan.servers {
            let id = ids.get(config.name()).copied().unwrap_or(ServerId(table.servers.len()));
            let earlier = table.servers.get(id.0).filter(|it| !it.upstream.is_retired());
            if earlier.is_some_and(|it| it.upstream.config.is_same(&config)) {
                continue;
            }
            let server = self.start(id, config, earlier.map(|it| &**it), &pins, tasks);
            match table.servers.get_mut(id.0) {
                Some(slot) => *slot = server,
                None => table.servers.push(server),
            }
        }
        while tasks.try_join_next().is_some() {}
        let groups = table.regroup();
        drop(table);

        let has_new_policy = self.catalog.rules().policy != rules.policy;
        let parts = groups.iter().flat_map(|family| self.parts_of(family, &rules)).collect();
        self.catalog.publish(parts, Some(rules), &self.shared.audit);
        self.reloads.send_modify(|count| *count += 1);
        self.catalog.announce([has_new_policy; 3]);
        Ok(())
    }

    /// Starts a server in the place of `earlier`, unless the pool has it. It runs in `tasks` if it is this host's alone.
    fn start(
        self: &Arc<Self>,
        id: ServerId,
        config: ServerConfig,
        earlier: Option<&Server>,
        pins: &Pins,
        tasks: &mut JoinSet<()>,
    ) -> Arc<Server> {
        let mut start = |config| {
            let upstream = Upstream::new(config, self.shared.clone());
            if let Some(earlier) = earlier {
                upstream.succeed(&earlier.upstream);
            }
            if pins.get(upstream.config.name()).is_some_and(|pin| pin.is_of(&upstream.config)) {
                upstream.begin_idle();
            }
            let server = Arc::new(Server {
                upstream,
                pin: Mutex::default(),
                checking: Arc::new(Semaphore::new(1)),
                users: Mutex::default(),
            });
            server.add_user(self, id);
            server.take_pin(pins, self.pinning.is_needed);
            let (kept, earlier) = (server.clone(), earlier.map(|it| it.upstream.has_ended.clone()));
            let keeping = async move { kept.upstream.keep(earlier, &|| kept.publish()).await };
            if self.pool.is_some() {
                tokio::spawn(keeping);
            } else {
                tasks.spawn(keeping);
            }
            server
        };
        let Some(pool) = &self.pool else {
            let server = start(config);
            if let Some(earlier) = earlier {
                earlier.upstream.retire();
            }
            return server;
        };
        let server = pool.share((self, id), config, start);
        // A lock file that is gone unpins nothing for the sessions that are open.
        if pins.contains_key(server.upstream.config.name())
            && server.take_pin(pins, self.pinning.is_needed)
        {
            tokio::spawn(server.publish());
        }
        if let Some(earlier) = earlier {
            pool.replace(self, earlier);
        }
        server
    }

    /// What is wrong with an entry of `plan` that could be read until now, if any is. A misspelt guard is not
    /// among those: its server must stop, and not go on without the guard.
    pub fn new_fault(&self, plan: &Plan) -> Option<ConfigError> {
        let was_broken =
            |name| self.catalog.server(name).is_ok_and(|it| it.config.entry_fault().is_some());
        let mut entries = plan.servers.iter().filter(|it| !it.has_misspelt_guard);
        entries.find_map(|it| it.entry_fault().filter(|_| !was_broken(it.name()))).cloned()
    }
}
