//! Makes a host's plan from its program's settings and a configuration, at the start and at each reload.

use std::{
    collections::HashSet,
    convert::Infallible,
    fmt,
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use mcplane_client::oauth::OAuth;
use mcplane_core::json;
use mcplane_login::Admission;
use mcplane_runtime::task::lock;
use mcplane_support::{follow::Follower, text_file};
use tokio::task::spawn_blocking;

use crate::{
    Config, ConfigError, Host, HostError, Policy, ServerConfig,
    accounts::Accounts,
    config::{Keys, LARGEST_FILE, LiveKeys, LoginConfig, people_folders},
    error::Result,
    names::{BUILTIN, families},
    servers::Plan,
};

/// What the program has said of its host, which no reload changes.
#[derive(Default)]
pub(crate) struct Fixed {
    pub servers: Vec<ServerConfig>,
    pub policy: Policy,
    /// Whether a default of the program's came after the configuration, and so replaces that one's.
    pub has_last_word: bool,
    pub oauth: Option<OAuth>,
    pub only: Option<String>,
    /// The files that no sandbox may change, each with whether it may not read it either.
    pub files: Vec<(PathBuf, bool)>,
    /// Present once the program has asked for them.
    pub keys: Option<LiveKeys>,
    /// Present once it has asked for those, or for the login.
    pub accounts: Option<Arc<Accounts>>,
    /// Those of the login.
    pub secrets: Vec<String>,
    /// Follows the lock file and the configuration.
    pub follower: Follower,
}

impl Fixed {
    /// `servers` and `policy` are the program's and the configuration's together.
    pub fn plan(
        &self,
        mut servers: Vec<ServerConfig>,
        policy: Policy,
        keys: &Keys,
    ) -> Result<Plan> {
        let secrets = servers.iter().flat_map(ServerConfig::secrets).chain(keys.secrets());
        let secrets = secrets.chain(self.secrets.clone()).collect();
        let people = people_folders(&servers);
        let mut absent: Vec<_> = servers.extract_if(.., |server| server.is_disabled()).collect();

        let mut taken = HashSet::from([BUILTIN]);
        let names: Vec<_> = servers.iter().map(ServerConfig::name).collect();
        if let Some(name) = servers
            .iter()
            .filter(|it| !it.is_built_in)
            .map(ServerConfig::name)
            .find(|it| !taken.insert(it))
        {
            return Err(ConfigError::new(format!(
                "the name {name:?} is taken; give the server another"
            ))
            .into());
        }
        if let Some(only) = &self.only {
            let family =
                families(&names).into_iter().find(|it| it.iter().any(|at| names[*at] == only));
            let family: HashSet<_> =
                family.into_iter().flatten().map(|at| names[at].to_owned()).collect();
            absent.extend(
                servers.extract_if(.., |server| {
                    !server.is_built_in && !family.contains(server.name())
                }),
            );
        }
        let completed = |server: ServerConfig| {
            let own = self.files.iter().map(|(file, is_secret)| (file, *is_secret));
            let protected = own.chain(people.iter().map(|folder| (folder, true)));
            protected.fold(server.or_oauth(self.oauth.as_ref()), |server, (path, is_secret)| {
                server.protect(path.clone(), is_secret)
            })
        };
        let absent = absent.iter().map(|server| server.name().to_owned()).collect();
        Ok(Plan { servers: servers.into_iter().map(completed).collect(), absent, policy, secrets })
    }
}

/// The contents of a regular file. A pipe can be read only once.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is no regular file"));
    }
    text_file::read(File::open(path)?, LARGEST_FILE)
}

impl Host {
    /// Replaces the configuration that [`HostBuilder::config`](crate::HostBuilder::config) gave.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> mcplane::Result<()> {
    /// use mcplane::host::{Config, Host};
    /// # use mcplane::prelude::*;
    /// # #[tool] async fn deploy() {}
    /// # let own = Server::builder("own", "1.0.0").mount(routes![deploy]).build()?;
    ///
    /// let host = Host::builder("app", "1.0.0").builtin(own).start().await?;
    /// assert!(host.catalog().tool("deploy").is_some());
    ///
    /// let frozen = r#"{ "mcpServers": {}, "policy": { "deny": ["builtin/deploy"] } }"#;
    /// host.reload(Config::parse(frozen, "mcp.json")?)?;
    /// assert!(host.catalog().tool("deploy").is_none());
    /// # Ok(()) }
    /// ```
    ///
    /// The new policy and keys apply at once, also to the streams and calls that are open. A server whose entry is
    /// the same goes on running. A server whose entry has changed or gone ends once it has answered its requests.
    /// If the reload fails, as it does for an entry that has become unreadable, nothing changes, except that the
    /// keys and scopes which `config` no longer has are taken away.
    pub fn reload(&self, config: Config) -> Result<()> {
        let Config { servers, policy, mut warnings, mut api_keys, login } = config;
        api_keys.read_stored();
        self.narrow_admission(login.as_ref().map(|it| it.admission.clone()));
        if let Err(error) = self.apply(servers, policy, &api_keys) {
            self.narrow_keys(&api_keys);
            return Err(error);
        }
        warnings.extend(self.reload_login(login, &api_keys));
        if let Some(keys) = &self.fixed.keys {
            warnings.extend(
                api_keys.take_faults().iter().map(|fault| format!("{fault}, so it lets nobody in")),
            );
            if keys.set(&api_keys) {
                self.pipeline.servers.rights_have_changed();
            }
        }
        for it in warnings.iter() {
            tracing::warn!("{it}");
        }
        Ok(())
    }

    fn apply(&self, servers: Vec<ServerConfig>, policy: Policy, keys: &Keys) -> Result<()> {
        let fixed = &*self.fixed;
        let policy = if fixed.has_last_word {
            policy.merge(fixed.policy.clone())
        } else {
            fixed.policy.clone().merge(policy)
        };
        let plan = fixed.plan([fixed.servers.clone(), servers].concat(), policy, keys)?;
        self.pipeline.servers.new_fault(&plan).map_or(Ok(()), Err)?;
        let mut tasks = lock(&self.tasks);
        if tasks.is_empty() {
            return Err(HostError::Unavailable("the host is closed".into()));
        }
        // What is taken away must be gone before any new rule could give it more.
        self.narrow_keys(keys);
        self.pipeline.servers.apply(plan, &mut tasks)
    }

    /// Applies who may log in, and says so if there is a change that it cannot apply.
    fn reload_login(&self, new: Option<LoginConfig>, keys: &Keys) -> Option<String> {
        let accounts = self.fixed.accounts.as_ref()?;
        let needs_restart = match (&accounts.login, new) {
            (Some((old, _)), Some(new)) => {
                if accounts.logins()?.set_admission(new.admission.clone()) {
                    self.pipeline.servers.rights_have_changed();
                }
                old.needs_restart_for(&new) || (self.fixed.keys.is_none() && !keys.is_empty())
            }
            (old, new) => old.is_some() || new.is_some(),
        };
        let warning = "the way in which people log in has changed, and only `allow`, `deny` and `grant` can change without a restart";
        needs_restart.then(|| warning.to_owned())
    }

    fn narrow_admission(&self, limit: Option<Admission>) {
        let logins = self.fixed.accounts.as_ref().and_then(|it| it.logins());
        if logins.zip(limit).is_some_and(|(logins, limit)| logins.narrow_admission(limit)) {
            self.pipeline.servers.rights_have_changed();
        }
    }

    fn narrow_keys(&self, keys: &Keys) {
        let (Some(live), servers) = (&self.fixed.keys, &self.pipeline.servers) else { return };
        let leavers = live.leavers(keys);
        if live.narrow(keys) {
            servers.rights_have_changed();
        }
        servers.shared.people.retire_all_for(&leavers);
    }

    /// [Reloads](Self::reload) the host within a second of each change of the file `path`, for as long as
    /// this future runs. `parse` makes the configuration from the file's contents.
    ///
    /// If it fails, the last good configuration stays and a warning is logged.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> mcplane::Result<()> {
    /// use mcplane::host::{Config, Host};
    /// # let host = Host::builder("app", "1.0.0").start().await?;
    ///
    /// let follower = host.clone();
    /// let following = tokio::spawn(async move {
    ///     follower.follow_config("mcp.json", |contents| Config::parse(contents, "mcp.json")).await
    /// });
    ///
    /// // When the program shuts down:
    /// following.abort();
    /// # Ok(()) }
    /// ```
    pub async fn follow_config<E: fmt::Display>(
        &self,
        path: impl Into<PathBuf>,
        mut parse: impl FnMut(&[u8]) -> Result<Config, E>,
    ) -> Infallible {
        let path = path.into();
        let (mut file, mut is_first) = (self.fixed.follower.follow(&path), true);
        loop {
            file.changed().await;
            if let Err(fault) = self.reload_file(&path, &mut parse, is_first).await {
                tracing::warn!(
                    "the last good configuration still holds: {}",
                    json::one_line(&fault)
                );
            }
            is_first = false;
        }
    }

    /// The first reading only makes sure that no change was missed since the start, so it repeats no warning.
    async fn reload_file<E: fmt::Display>(
        &self,
        path: &Path,
        parse: &mut impl FnMut(&[u8]) -> Result<Config, E>,
        is_first: bool,
    ) -> Result<(), String> {
        let place = path.to_owned();
        let contents =
            spawn_blocking(move || read(&place)).await.map_err(io::Error::other).flatten();
        let contents =
            contents.map_err(|error| format!("{}: it cannot be read: {error}", path.display()))?;
        let mut config = parse(&contents).map_err(|error| error.to_string()).inspect_err(|_| {
            if let Some(keys) = Keys::of_file(&contents, path) {
                self.narrow_keys(&keys);
            }
            self.narrow_admission(LoginConfig::admission_of_file(&contents, path));
        })?;
        if is_first {
            config.warnings.clear();
        }
        let host = self.clone();
        let reloading = spawn_blocking(move || host.reload(config)).await;
        reloading.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
    }
}
