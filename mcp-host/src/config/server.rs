//! How to reach one server.

use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

use mcplane_client::oauth::OAuth;
use mcplane_core::Revision;
use mcplane_sandbox::Protected;
use mcplane_server::Server;
use serde_json::{Value, json};

use super::{
    Decision, Sandbox, login::Login, openapi::Api, restrictions::Restrictions, variables::Syntax,
};
use crate::ConfigError;

type OnStderr = Arc<dyn Fn(&str) + Send + Sync>;

/// How a host starts or reaches one server.
///
/// ```
/// use mcplane::host::{Host, ServerConfig};
///
/// let notes = ServerConfig::command("notes", "notes-server").args(["${HOME}/notes"]);
/// let shop = ServerConfig::url("shop", "https://shop.example.com/mcp")
///     .header("Authorization", "Bearer ${SHOP_TOKEN}");
/// let builder = Host::builder("app", "1.0.0").server(notes).server(shop);
/// ```
///
/// Its strings may hold `${VAR}`, `${VAR:-default}` and `${env:VAR}`. The host replaces those with
/// environment variables when it connects.
#[derive(Clone)]
#[must_use]
pub struct ServerConfig {
    name: String,
    pub(super) source: Source,
    pub(super) origin: Option<Origin>,
    pub(super) is_disabled: bool,
    pub(super) args: Vec<String>,
    pub(super) env: Vec<(String, Setting)>,
    pub(super) env_file: Option<String>,
    pub(super) syntax: Syntax,
    /// Whether a command with no folder of its own starts in that of its file's project.
    pub(super) starts_in_project: bool,
    pub(super) folder: Option<String>,
    pub(super) headers: Vec<(String, Setting)>,
    pub(super) variables: Vec<(String, String)>,
    pub(super) oauth: Option<OAuth>,
    pub(super) login: Login,
    pub(super) on_stderr: Option<OnStderr>,
    pub(super) revision: Option<Revision>,
    pub(super) start_time: Option<Duration>,
    pub(super) call_time: Option<Duration>,
    pub(super) restrictions: Restrictions,
    pub(crate) keeps_running: bool,
    pub(crate) is_built_in: bool,
    pub(super) sandbox: Option<Sandbox>,
    pub(super) protected: Vec<Protected>,
}

/// Where the value of an environment variable or a header comes from.
#[derive(Clone, PartialEq)]
pub(super) enum Setting {
    /// A text, which may hold placeholders.
    Written(String),
    /// This variable. If it is not set, the setting is left out.
    Variable(String),
    /// The token in this variable, which must be set.
    Bearer(String),
}

#[derive(Clone)]
pub(super) enum Source {
    Command(String),
    Url(String),
    OpenApi(Box<Api>),
    InProcess(Server),
    Broken(ConfigError),
}

/// The file that an entry is from.
#[derive(Clone)]
pub(super) struct Origin {
    pub project: PathBuf,
    pub file: PathBuf,
    /// An error at its line, with no cause yet.
    pub place: ConfigError,
    pub warnings: Vec<String>,
}

impl ServerConfig {
    pub(super) fn new(name: impl Into<String>, source: Source) -> Self {
        let (origin, args, env, folder, headers, variables, oauth) = Default::default();
        let (login, on_stderr) = Default::default();
        let (revision, start_time, call_time, restrictions, env_file, syntax) = Default::default();
        Self {
            name: name.into(),
            source,
            origin,
            is_disabled: false,
            args,
            env,
            folder,
            headers,
            variables,
            oauth,
            login,
            on_stderr,
            revision,
            start_time,
            call_time,
            restrictions,
            env_file,
            syntax,
            starts_in_project: false,
            keeps_running: false,
            is_built_in: false,
            sandbox: None,
            protected: Vec::new(),
        }
    }

    /// A child process. It gets `PATH`, `HOME` and their like, and no other variable of the host's.
    pub fn command(name: impl Into<String>, program: impl Into<String>) -> Self {
        Self::new(name, Source::Command(program.into()))
    }

    /// An HTTP server.
    pub fn url(name: impl Into<String>, url: impl Into<String>) -> Self {
        Self::new(name, Source::Url(url.into()))
    }

    /// A server in this process.
    pub fn in_process(name: impl Into<String>, server: Server) -> Self {
        Self::new(name, Source::InProcess(server))
    }

    /// Adds arguments for a command.
    pub fn args(mut self, args: impl IntoIterator<Item: Into<String>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Sets an environment variable for a command.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.push((name.into(), Setting::Written(value.into())));
        self
    }

    /// Takes each line that a command writes to standard error, with control characters escaped and
    /// the entry's secrets hidden.
    pub fn on_stderr(mut self, report: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.on_stderr = Some(Arc::new(report));
        self
    }

    /// Sends a header to an HTTP server.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), Setting::Written(value.into())));
        self
    }

    /// Logs in to an HTTP server that demands it, unless a header holds the credentials.
    pub fn oauth(mut self, oauth: OAuth) -> Self {
        self.oauth = Some(oauth);
        self
    }

    pub(crate) fn or_oauth(self, oauth: Option<&OAuth>) -> Self {
        Self { oauth: self.oauth.or_else(|| oauth.cloned()), ..self }
    }

    /// Gives `${name}` a value, in place of the environment's.
    pub fn variable(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// Opens with this revision or era, and does not probe.
    pub fn revision(mut self, revision: impl Into<Revision>) -> Self {
        self.revision = Some(revision.into());
        self
    }

    /// Keeps a [lazy](crate::HostBuilder::lazy) host from stopping it when it is idle, since it has state
    /// that would be lost. It still starts only at its first use.
    pub fn keep_running(mut self) -> Self {
        self.keeps_running = true;
        self
    }

    /// Confines its command. The sandbox is a part of its pin.
    ///
    /// It is not started if the sandbox would let it change the configuration, the lock file or the
    /// audit log.
    pub fn sandbox(mut self, sandbox: Sandbox) -> Self {
        self.sandbox = Some(sandbox);
        self
    }

    /// Keeps it from starting if its sandbox would let it read `path`, such as a file of tokens.
    pub fn secret_file(self, path: impl Into<PathBuf>) -> Self {
        self.protect(path.into(), true)
    }

    pub(crate) fn protect(mut self, path: PathBuf, is_secret: bool) -> Self {
        self.protected.push(Protected { path, is_secret });
        self
    }

    pub(crate) fn has_sandbox(&self) -> bool {
        self.sandbox.is_some()
    }

    /// What is wrong with its entry, if that could not be read.
    pub(crate) fn entry_fault(&self) -> Option<&ConfigError> {
        if let Source::Broken(error) = &self.source { Some(error) } else { None }
    }

    pub(super) fn api(&self) -> Option<&Api> {
        if let Source::OpenApi(api) = &self.source { Some(api) } else { None }
    }

    /// Whether a server that runs by `other` can go on as this one.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|it| {
            // No field is left out by `..`, so that a new one cannot be forgotten.
            let Self {
                name,
                source: _,
                origin,
                is_disabled,
                args,
                env,
                env_file,
                syntax,
                starts_in_project,
                folder,
                headers,
                variables,
                oauth: _,
                login,
                on_stderr: _,
                revision,
                start_time,
                call_time,
                restrictions,
                keeps_running,
                is_built_in: _,
                sandbox,
                protected,
            } = it;
            let start = (
                name,
                (it.source(), it.api()),
                args,
                env,
                env_file,
                syntax,
                starts_in_project,
                folder,
                variables,
                sandbox,
                protected,
            );
            let place = (origin.as_ref().map(|it| &it.project), it.entry_fault().is_some());
            (
                start,
                place,
                (
                    is_disabled,
                    headers,
                    login,
                    revision,
                    start_time,
                    call_time,
                    restrictions,
                    keeps_running,
                ),
            )
        });
        own == others
    }

    /// The names of tools that its entry lists, each with its key.
    pub(crate) fn named_tools(&self) -> &[(&'static str, String)] {
        &self.restrictions.named
    }

    /// The name that prefixes its tools.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn is_remote(&self) -> bool {
        matches!(self.source, Source::Url(_))
    }

    /// Whether its entry turns it off. A host does not start it.
    pub fn is_disabled(&self) -> bool {
        self.is_disabled
    }

    /// Its command, arguments and sandbox, its URL, or its OpenAPI document and base URL, before variables are
    /// expanded. This is what is pinned, with a digest in the place of each secret.
    pub fn source(&self) -> Value {
        match &self.source {
            Source::Command(command) if let Some(sandbox) = &self.sandbox => {
                json!({ "command": command, "args": self.args, "sandbox": sandbox.pinned() })
            }
            Source::Command(command) => json!({ "command": command, "args": self.args }),
            Source::Url(url) => json!({ "url": url }),
            Source::OpenApi(api) => json!({ "openapi": api.location, "baseUrl": api.base_url }),
            Source::InProcess(_) | Source::Broken(_) => json!({}),
        }
    }

    /// Whether its entry rules out `tool`, as `enabled_tools`, `disabled_tools` and other hosts' keys do.
    pub fn disables(&self, tool: &str) -> bool {
        self.floor(tool, true) == Decision::Deny
    }

    /// The least strict decision that its entry lets a call of `tool` get.
    pub(crate) fn floor(&self, tool: &str, only_reads: bool) -> Decision {
        self.restrictions.floor(tool, only_reads)
    }
}

/// Leaves out all that may hold a secret.
impl fmt::Debug for ServerConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerConfig").field("name", &self.name).finish_non_exhaustive()
    }
}
