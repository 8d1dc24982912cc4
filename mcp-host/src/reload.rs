//! Makes a host's plan from its program's settings and a configuration, at the start and at each reload.

use std::{
    collections::HashSet,
    convert::Infallible,
    fmt,
    io::Read,
    path::{Path, PathBuf},
    time::Duration,
};

use mcplane_client::oauth::OAuth;
use mcplane_core::json;
use mcplane_runtime::task::lock;
use tokio::task::spawn_blocking;

use crate::{
    Config, ConfigError, Host, HostError, Policy, ServerConfig,
    config::{Keys, LARGEST_FILE, LiveKeys},
    error::Result,
    guard::{BUILTIN, Plan, families},
};

/// How often a file is read. It must be the same twice in a row, so that none is taken while it is written.
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// What the program has said of its host, which no reload changes.
#[derive(Default)]
pub(crate) struct Fixed {
    pub servers: Vec<ServerConfig>,
    pub policy: Policy,
    /// Whether a default of the program's came after the configuration, and so replaces that one's.
    pub has_last_word: bool,
    pub oauth: Option<OAuth>,
    pub only: Option<String>,
    /// The files that no sandbox may change.
    pub files: Vec<PathBuf>,
    /// Present once the program has asked for them.
    pub keys: Option<LiveKeys>,
}

impl Fixed {
    /// `servers` and `policy` are the program's and the configuration's together.
    pub fn plan(
        &self,
        mut servers: Vec<ServerConfig>,
        policy: Policy,
        keys: &Keys,
    ) -> Result<Plan> {
        let secrets =
            servers.iter().flat_map(ServerConfig::secrets).chain(keys.secrets()).collect();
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
            self.files.iter().fold(server.or_oauth(self.oauth.as_ref()), |server, file| {
                server.protect(file.clone(), false)
            })
        };
        let absent = absent.iter().map(|server| server.name().to_owned()).collect();
        Ok(Plan { servers: servers.into_iter().map(completed).collect(), absent, policy, secrets })
    }
}

/// The contents of a regular file. A pipe can be read only once.
fn read(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    match path.metadata() {
        Ok(about) if !about.is_file() => Err("it is no regular file".into()),
        _ => std::fs::File::open(path)
            .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
            .map_err(|error| format!("it cannot be read: {error}"))
            .map(|_| bytes),
    }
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
    /// The new policy and keys apply at once. A server whose entry is the same goes on running. A
    /// server whose entry has changed or gone ends once it has answered its requests. If the reload
    /// fails, as it does for an entry that has become unreadable, nothing changes.
    pub fn reload(&self, config: Config) -> Result<()> {
        let Fixed { servers, policy, has_last_word, keys, .. } = &*self.fixed;
        let policy = if *has_last_word {
            config.policy.merge(policy.clone())
        } else {
            policy.clone().merge(config.policy)
        };
        let plan = self.fixed.plan(
            [servers.clone(), config.servers].concat(),
            policy,
            &config.api_keys,
        )?;
        self.guard.new_fault(&plan).map_or(Ok(()), Err)?;
        let verifier = keys.as_ref().map(|_| config.api_keys.verifier()).transpose()?;
        let mut tasks = lock(&self.tasks);
        if tasks.is_empty() {
            return Err(HostError::Unavailable("the host is closed".into()));
        }
        self.guard.apply(plan, &mut tasks)?;
        keys.iter().zip(verifier).for_each(|(keys, verifier)| keys.set(verifier));
        config.warnings.iter().for_each(|it| tracing::warn!("{it}"));
        Ok(())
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
        let (path, mut seen, mut applied, mut warned) = (path.into(), None, None, None);
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let place = path.clone();
            let Ok(now) = spawn_blocking(move || read(&place)).await else { continue };
            if seen.replace(now.clone()).as_ref() != Some(&now) {
                continue;
            }
            let outcome = async {
                let contents = now.map_err(|cause| format!("{}: {cause}", path.display()))?;
                if applied.as_ref() != Some(&contents) {
                    let (host, mut config) =
                        (self.clone(), parse(&contents).map_err(|error| error.to_string())?);
                    // The first reading only makes sure that no change was missed since the start.
                    config.warnings.retain(|_| applied.is_some());
                    let reloading = spawn_blocking(move || host.reload(config)).await;
                    reloading
                        .map_err(|error| error.to_string())?
                        .map_err(|error| error.to_string())?;
                    applied = Some(contents);
                }
                Ok::<_, String>(())
            };
            let fault = outcome.await.err();
            if let Some(fault) = fault.as_ref().filter(|_| fault != warned) {
                tracing::warn!(
                    "the last good configuration still holds: {}",
                    json::one_line(fault)
                );
            }
            warned = fault;
        }
    }
}
