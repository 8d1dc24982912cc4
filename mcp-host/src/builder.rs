//! Describes a host, and starts it.

use std::{fmt, path::PathBuf, sync::Arc};

use mcplane_client::{Client, ClientBuilder, oauth::OAuth};
use mcplane_core::types::Root;
use mcplane_server::{Server, ServerBuilder};

use crate::{
    Config, ConfigError, Host, LockFile, Policy, ServerConfig, User,
    control::Audit,
    error::Result,
    gateway,
    host::Shared,
    model::Model,
    names::BUILTIN,
    party::{Home, Listening, Party},
    relay::Switchboard,
    upstream::Upstream,
};

/// A host that is being described. [`Host::builder`] makes one.
#[must_use]
pub struct HostBuilder {
    client: ClientBuilder,
    builtin: Option<Server>,
    servers: Vec<ServerConfig>,
    policy: Policy,
    /// The part of it that the program gave.
    own_policy: Policy,
    lock_file: Option<LockFile>,
    audit_file: Option<PathBuf>,
    oauth: Option<OAuth>,
    home: Home,
}

impl Host {
    /// Starts to describe a host. Servers are told its name and version.
    pub fn builder(name: impl Into<String>, version: impl Into<String>) -> HostBuilder {
        let (builtin, servers, policy, own_policy, lock_file, audit_file, oauth, home) =
            Default::default();
        HostBuilder {
            client: Client::builder(name, version),
            builtin,
            servers,
            policy,
            own_policy,
            lock_file,
            audit_file,
            oauth,
            home,
        }
    }
}

impl HostBuilder {
    /// Adds the servers and the policy of a configuration.
    pub fn config(mut self, config: Config) -> Self {
        self.servers.extend(config.servers);
        self.policy = self.policy.merge(config.policy);
        self
    }

    /// Adds a server.
    pub fn server(mut self, server: ServerConfig) -> Self {
        self.servers.push(server);
        self
    }

    /// Offers the tools of `server` under their own names. They count as pinned, and a policy
    /// knows their server as `builtin`.
    pub fn builtin(mut self, server: Server) -> Self {
        self.builtin = Some(server);
        self
    }

    /// Adds rules. One that asks or denies fails the start if it names a server that the host lacks,
    /// or has no `*` and matches no tool.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.own_policy = self.own_policy.merge(policy.clone());
        self.policy = self.policy.merge(policy);
        self
    }

    /// Keeps pins in this file, and follows changes to it. Without one, pins end with the host.
    pub fn lock_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.lock_file = Some(LockFile::new(path));
        self
    }

    /// Appends a line to this file for each decision and call. A call that cannot be logged is not
    /// made.
    pub fn audit_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.audit_file = Some(path.into());
        self
    }

    /// Names who approves calls and answers servers' questions.
    pub fn user(mut self, user: impl User) -> Self {
        self.home.user = Some(Box::new(user));
        self
    }

    /// Lets servers ask `model` for completions, each with the user's approval.
    pub fn sampling(mut self, model: impl Model) -> Self {
        self.home.model = Some(Box::new(model));
        self
    }

    /// Tells servers to work in these `file://` URIs.
    pub fn roots(mut self, uris: impl IntoIterator<Item: Into<String>>) -> Self {
        self.home.roots.extend(uris.into_iter().map(Root::new));
        self
    }

    /// Logs in to the HTTP servers that demand it and have no way of their own.
    pub fn oauth(mut self, oauth: OAuth) -> Self {
        self.oauth = Some(oauth);
        self
    }

    /// Changes the settings of every server's client, such as its timeouts.
    pub fn clients(mut self, change: impl FnOnce(ClientBuilder) -> ClientBuilder) -> Self {
        self.client = change(self.client);
        self
    }

    /// Connects to all the servers at once, and waits until each is ready or has failed.
    /// [`Catalog::warnings`](crate::Catalog::warnings) names those that failed.
    pub async fn start(self) -> Result<Host> {
        let (rules, host) = (self.own_policy.clone(), self.launch(false)?);
        host.settled().await;
        guarded(host, &rules).await
    }

    /// Starts the host, and makes `server` offer all that it has, under its policy, pins and audit.
    /// Approvals and servers' questions go to whoever made the call.
    ///
    /// It waits five seconds at most for servers to start. Slower ones join later.
    pub async fn gateway(self, server: ServerBuilder) -> Result<(Host, Server)> {
        let (rules, host) = (self.own_policy.clone(), self.launch(true)?);
        let _ = tokio::time::timeout(std::time::Duration::from_secs(5), host.settled()).await;
        let host = guarded(host, &rules).await?;
        let server =
            gateway::serve(&host, server).map_err(|error| ConfigError::new(error.to_string()))?;
        Ok((host, server))
    }

    fn launch(mut self, relays: bool) -> Result<Host> {
        let disabled = self.servers.extract_if(.., |server| server.is_disabled());
        let disabled = disabled.map(|server| server.name().to_owned()).collect();
        for (at, server) in self.servers.iter().enumerate() {
            if server.name() == BUILTIN
                || self.servers[..at].iter().any(|other| other.name() == server.name())
            {
                return Err(ConfigError::new(format!(
                    "the name {:?} is taken; give the server another",
                    server.name()
                ))
                .into());
            }
        }
        if let Some(path) = &self.audit_file {
            self.home.audit = Arc::new(Audit::open(
                path,
                self.servers.iter().flat_map(ServerConfig::secrets).collect(),
            )?);
        }
        let home = Arc::new(self.home);
        let builtin = self.builtin.map(|server| ServerConfig::in_process(BUILTIN, server));
        let upstreams = builtin.into_iter().chain(self.servers).map(|config| {
            let switchboard = relays.then(Arc::<Switchboard>::default);
            let party = switchboard.clone().map_or(home.clone() as Arc<dyn Party>, |it| it);
            let client =
                self.client.clone().handler(Listening { server: config.name().to_owned(), party });
            Upstream::new(config.or_oauth(self.oauth.as_ref()), client, switchboard)
        });
        Host::launch(Shared::new(
            upstreams.collect(),
            disabled,
            self.policy,
            self.lock_file,
            home.clone(),
        ))
    }
}

/// A misspelt guard would let everything through. Only the program's own `rules` fail the start,
/// since a file may name servers and tools that have left it.
async fn guarded(host: Host, rules: &Policy) -> Result<Host> {
    let catalog = host.catalog();
    let mut idle = catalog.idle_guards.iter();
    let Some(guard) = idle.find(|it| rules.guards().any(|rule| rule == it.rule)) else {
        return Ok(host);
    };
    host.close().await;
    Err(ConfigError::new(guard.message.clone()).into())
}

impl fmt::Debug for HostBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostBuilder").field("servers", &self.servers).finish_non_exhaustive()
    }
}
