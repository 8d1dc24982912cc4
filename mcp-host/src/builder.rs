//! Describes a host, and starts it.

use std::{collections::HashSet, fmt, path::PathBuf, sync::Arc, time::Duration};

use mcplane_client::{Client, ClientBuilder, oauth::OAuth};
use mcplane_core::types::{Progress, Root};
use mcplane_login::{Login, Logins};
use mcplane_model::Model;
use mcplane_runtime::{Limits, task::lock};
use mcplane_search::Search;
use mcplane_server::{Server, ServerBuilder, auth::Auth};
use tokio::task::JoinSet;

use crate::{
    Config, ConfigError, Host, LockFile, Policy, ServerConfig, User,
    accounts::Accounts,
    audit::Audit,
    config::{Keys, LiveKeys, LoginConfig},
    error::Result,
    exit::Exit,
    gateway,
    names::BUILTIN,
    pipeline::Pipeline,
    reload::Fixed,
    servers::{Pinning, Pool, Servers},
    upstream::{ListKind, People, Shared},
    user::LocalUser,
};

/// How many connections for single people a host has at most, unless it is told.
const MOST_CONNECTIONS: usize = 128;
/// How long a gateway waits for its unpinned servers before it serves.
const START_TIME: Duration = Duration::from_secs(5);
/// How deep a server's message may nest. A list is read entry by entry, so with this much room an entry
/// that is too deep to decode costs only itself.
/// Past the limit, the request fails.
const NESTING: usize = 512;

/// The servers and settings of a host. Start with [`Host::builder`], and end with
/// [`start`](Self::start) or [`gateway`](Self::gateway).
#[must_use]
pub struct HostBuilder {
    client: ClientBuilder,
    builtin: Option<Server>,
    /// These three have what the program and its configurations gave, in the order in which they did.
    servers: Vec<ServerConfig>,
    policy: Policy,
    keys: Keys,
    login: Option<LoginConfig>,
    fixed: Fixed,
    lock_file: Option<LockFile>,
    audit_file: Option<PathBuf>,
    user: LocalUser,
    is_pin_needed: bool,
    idle_time: Option<Duration>,
    max_connections: usize,
    pool: Option<Pool>,
    search: Option<Search>,
    #[cfg(feature = "code")]
    code: Option<mcplane_code::Code>,
    max_result: Option<usize>,
}

impl Host {
    /// Starts to describe a host. Servers are told its name and version.
    pub fn builder(name: impl Into<String>, version: impl Into<String>) -> HostBuilder {
        let client = Client::builder(name, version).limits(Limits::default().nesting(NESTING));
        HostBuilder {
            client,
            builtin: None,
            servers: Vec::new(),
            policy: Policy::new(),
            keys: Keys::default(),
            login: None,
            fixed: Fixed::default(),
            lock_file: None,
            audit_file: None,
            user: LocalUser::default(),
            is_pin_needed: false,
            idle_time: None,
            max_connections: MOST_CONNECTIONS,
            pool: None,
            search: None,
            #[cfg(feature = "code")]
            code: None,
            max_result: None,
        }
    }
}

impl HostBuilder {
    /// Adds the servers and the policy of a configuration.
    pub fn config(mut self, config: Config) -> Self {
        self.servers.extend(config.servers);
        self.policy = self.policy.merge(config.policy);
        self.keys.merge(config.api_keys);
        self.login = config.login.or(self.login);
        self.fixed.has_last_word = false;
        for it in &config.warnings {
            tracing::warn!("{it}");
        }
        self
    }

    /// Returns the authorization that lets clients into the [gateway](Self::gateway) with the keys
    /// under `apiKeys` in the configuration. Call it after [`config`](Self::config), and pass the
    /// result to `ServerBuilder::auth`. A [reload](Host::reload) replaces the keys.
    pub fn api_keys(&mut self) -> Result<Auth, ConfigError> {
        let keys = self.live_keys()?;
        self.fixed.accounts = Some(Arc::default());
        Ok(Login::of_keys(keys).into())
    }

    /// The same for the configuration's `login`, with which people log in to the gateway. Any `apiKeys` hold
    /// beside it, and the gateway's server needs a `store`. A reload replaces the rules of who may log in.
    pub fn login(&mut self) -> Result<Auth, ConfigError> {
        let config = self.login.clone();
        let config = config.ok_or_else(|| ConfigError::new("the configuration has no `login`"))?;
        let provider = config.provider()?;
        let mut login = config.login(provider.clone())?;
        if !self.keys.is_empty() {
            login = login.keys(self.live_keys()?);
        }
        self.fixed.secrets.push(config.secret()?);
        self.fixed.accounts = Some(Arc::new(Accounts::with_login(config, provider)));
        Ok(login.into())
    }

    fn live_keys(&mut self) -> Result<LiveKeys, ConfigError> {
        if let Some(fault) = self.keys.clone().take_faults().into_iter().next() {
            return Err(fault);
        }
        let live = self.fixed.keys.get_or_insert_default();
        live.set(&self.keys);
        Ok(live.clone())
    }

    /// Starts no server that has no pin. Such a server starts as soon as the lock file has it.
    pub fn pinned_only(mut self) -> Self {
        self.is_pin_needed = true;
        self
    }

    /// Adds a server.
    pub fn server(mut self, server: ServerConfig) -> Self {
        self.fixed.servers.push(server.clone());
        self.servers.push(server);
        self
    }

    /// Offers the tools of your own `server` under their own names, with no prefix. They count as
    /// pinned, and a policy knows their server as `builtin`.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> mcplane::Result<()> {
    /// use mcplane::{host::Host, prelude::*};
    ///
    /// /// Say which release is running.
    /// #[tool(read_only)]
    /// async fn release() -> &'static str {
    ///     "2.4"
    /// }
    ///
    /// let own = Server::builder("own", "1.0.0").mount(routes![release]).build()?;
    /// let host = Host::builder("app", "1.0.0").builtin(own).start().await?;
    /// assert_eq!(host.call_tool("release", ()).await?.text(), "2.4");
    /// # Ok(()) }
    /// ```
    pub fn builtin(mut self, server: Server) -> Self {
        self.builtin = Some(server);
        self
    }

    /// Adds the rules of `policy`. The host fails to start if a rule that asks or denies names a
    /// server that the host lacks, or has no `*` and matches no tool.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.fixed.has_last_word |= policy.otherwise.is_some();
        self.fixed.policy = self.fixed.policy.merge(policy.clone());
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

    /// Sets the [`User`] who approves calls and answers the servers' questions.
    pub fn user(mut self, user: impl User) -> Self {
        self.user.user = Some(Box::new(user));
        self
    }

    /// Lets servers ask `model` for completions, each with the user's approval.
    pub fn sampling(mut self, model: impl Model) -> Self {
        self.user.model = Some(Box::new(model));
        self
    }

    /// Tells servers to work in these `file://` URIs.
    pub fn roots(mut self, uris: impl IntoIterator<Item: Into<String>>) -> Self {
        self.user.roots.extend(uris.into_iter().map(Root::new));
        self
    }

    /// Tells servers that the program shows their views (MCP Apps), as a gateway always does. Pass a view's
    /// own requests on with [`Host::request`], which alone can call a tool that only views may call.
    pub fn apps(mut self) -> Self {
        self.user.shows_views = true;
        self
    }

    /// Gives `report` the progress of the host's own requests, with the name of the server. It must not
    /// block.
    pub fn on_progress(mut self, report: impl Fn(&str, Progress) + Send + Sync + 'static) -> Self {
        self.user.on_progress = Some(Box::new(report));
        self
    }

    /// Starts only this server, for a program that makes a few requests of it. Its tools have the names
    /// and rules that they would have among all the servers, so any whose tools could want the same names
    /// start too. [`start`](Self::start) then does not wait long for prompts and resources.
    pub fn only(mut self, server: impl Into<String>) -> Self {
        self.fixed.only = Some(server.into());
        self
    }

    /// Lists each pinned server from its pin, starts it at its first use, and stops it once it has been
    /// unused for `idle_time`. It is compared with its pin at each start, before any request is sent.
    ///
    /// A call, a question, a task and a subscription all count as use. A server that has no pin starts
    /// at once, and one that has [state](ServerConfig::keep_running) is never stopped.
    pub fn lazy(mut self, idle_time: Duration) -> Self {
        self.idle_time = Some(idle_time);
        self
    }

    /// Sets how many processes and sessions a gateway may have for [single people](crate::Share), over all its
    /// servers. The one that has been idle for longest makes room for a new one. Default: 128.
    pub fn max_connections(mut self, most: usize) -> Self {
        self.max_connections = most;
        self
    }

    /// Has the gateway and the agents offer `search_tools` and `call_tool` in place of all the tools.
    pub fn search(mut self, search: Search) -> Self {
        self.search = Some(search);
        self
    }

    /// Has the gateway and the agents offer `run_code` and the search of `code` in place of all the tools.
    #[cfg(feature = "code")]
    pub fn code(mut self, code: mcplane_code::Code) -> Self {
        self.code = Some(code);
        self
    }

    /// Has it share its servers with the other hosts of `pool`. The first one's settings for connections hold for all.
    #[doc(hidden)]
    pub fn pool(mut self, pool: &Pool) -> Self {
        self.fixed.follower = pool.follower();
        self.pool = Some(pool.clone());
        self
    }

    /// Has the gateway and the agents keep a tool's result that has more than `bytes`. The model gets its
    /// beginning, and the tool `read_result` for the rest. The gateway then lists no output schemas.
    pub fn max_result(mut self, bytes: usize) -> Self {
        self.max_result = Some(bytes);
        self
    }

    /// Logs in to the HTTP servers that demand it and have no way of their own.
    pub fn oauth(mut self, oauth: OAuth) -> Self {
        self.fixed.oauth = Some(oauth);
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
        let lists: &[_] = if self.fixed.only.is_some() { &[] } else { &ListKind::ALL };
        let host = self.launch(false)?;
        host.pipeline.servers.started(lists).await;
        guarded(host).await
    }

    /// Starts the host, and makes `server` offer all that it has, under its policy, pins and audit.
    /// Approvals and servers' questions go to whoever made the call.
    ///
    /// A pinned server is listed from its pin at once, and calls wait for it. For the others it waits five
    /// seconds at most, and a slower one joins later.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> mcplane::Result<()> {
    /// use mcplane::host::{Host, Policy, ServerConfig};
    /// use mcplane::{Era, prelude::*, testing};
    /// # #[tool] async fn list() {}
    /// # #[tool] async fn delete() {}
    /// # let files = Server::builder("files", "1.0.0").mount(routes![list, delete]).build()?;
    ///
    /// // The server `files` has the tools `list` and `delete`.
    /// let (host, gateway) = Host::builder("app", "1.0.0")
    ///     .server(ServerConfig::in_process("files", files))
    ///     .policy(Policy::new().allow("files/list").deny("files/delete"))
    ///     .gateway(Server::builder("gateway", "1.0.0"))
    ///     .await?;
    ///
    /// // The gateway is an ordinary server, which you can serve over stdio or HTTP.
    /// let (client, _) = testing::connect(&gateway, Era::Modern).await;
    /// let tools = client.list_tools().await?;
    /// assert_eq!(tools.len(), 1);
    /// assert!(!client.call_tool(&tools[0].name, ()).await?.failed());
    /// # Ok(()) }
    /// ```
    pub async fn gateway(self, server: ServerBuilder) -> Result<(Host, Server)> {
        let host = self.launch(true)?;
        let _ = tokio::time::timeout(START_TIME, host.pipeline.servers.unpinned_started()).await;
        let host = guarded(host).await?;
        let server = gateway::serve(&host, server, &mut lock(&host.tasks))
            .map_err(|error| ConfigError::new(error.to_string()))?;
        if let Some((accounts, logins)) = host.fixed.accounts.as_ref().zip(Logins::of(&server)) {
            let is_durable = logins.is_durable();
            accounts.attach(logins);
            if accounts.are_used() && !is_durable {
                host.close().await;
                let cause = "to keep people's accounts, the gateway needs a store, and a key in MCPLANE_STATE_KEYS. Make one with `openssl rand -base64 32`";
                return Err(ConfigError::new(cause).into());
            }
        }
        Ok((host, server))
    }

    fn launch(mut self, is_gateway: bool) -> Result<Host> {
        if let Some(server) = self.builtin {
            let mut builtin = ServerConfig::in_process(BUILTIN, server);
            builtin.is_built_in = true;
            self.fixed.servers.insert(0, builtin.clone());
            self.servers.insert(0, builtin);
        }
        // The audit log has the arguments of every server's calls.
        let lock_file = self.lock_file.iter().map(|it| (it.path().to_owned(), false));
        self.fixed.files = lock_file.chain(self.audit_file.clone().map(|it| (it, true))).collect();
        #[cfg(feature = "code")]
        if let Some(code) = &self.code {
            self.search = Some(code.search_with_signatures());
        }
        let plan = self.fixed.plan(self.servers, self.policy, &self.keys)?;
        let exit = Exit::default();
        let audit = self.audit_file.map(|path| Audit::open(&path, exit.clone())).transpose()?;
        let shared = Shared {
            client: self.client,
            user: self.user,
            audit: audit.unwrap_or_default(),
            exit,
            is_gateway,
            is_pooled: self.pool.is_some(),
            accounts: self.fixed.accounts.clone().filter(|_| is_gateway),
            idle_time: self.idle_time,
            people: People::new(self.max_connections),
            has_several_people: false.into(),
            closing: Default::default(),
            open_connections: Default::default(),
        };
        let shared = match &self.pool {
            Some(pool) => pool.shared(Arc::new(shared)),
            None => Arc::new(shared),
        };
        let pinning = Pinning::read(self.lock_file, self.is_pin_needed)?;
        let servers = Arc::new(Servers::new(shared, pinning, self.pool));
        let mut tasks = JoinSet::new();
        servers.apply(plan, &mut tasks)?;
        tasks.spawn(servers.clone().follow_lock_file(self.fixed.follower.clone()));
        Ok(Host {
            pipeline: Arc::new(Pipeline::new(servers, self.fixed.keys.clone())),
            tasks: Arc::new(tasks.into()),
            fixed: Arc::new(self.fixed),
            search: self.search,
            #[cfg(feature = "code")]
            code: self.code,
            max_result: self.max_result,
            conversation: None,
        })
    }
}

/// A misspelt guard would let everything through. Only the program's own rules fail the start,
/// since a file may name servers and tools that have left it. What a file's seems to be meant for is stopped.
async fn guarded(host: Host) -> Result<Host> {
    let catalog = host.catalog();
    let own: HashSet<_> = host.fixed.policy.guards().collect();
    host.pipeline.servers.catalog.warn_of_idle_rules();
    let Some(guard) =
        catalog.idle_rules().iter().find(|it| it.is_surely_wrong && own.contains(&*it.rule))
    else {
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
