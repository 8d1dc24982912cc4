//! Turns the configuration files that people already have into values, and does nothing else.

mod account;
mod api_keys;
mod document;
mod entry;
mod formats;
mod host_settings;
mod login;
mod misspelt;
mod oauth;
pub(crate) mod openapi;
mod others_secrets;
mod overrides;
mod policy;
mod restrictions;
mod sandbox;
mod secrets;
mod server;
mod sharing;
mod stored;
mod variables;
mod workplace;

use std::{fs::File, path::Path};

use mcplane_server::Caller;
use mcplane_support::text_file;

use self::document::Document;
pub(crate) use self::{
    account::Service,
    api_keys::{Keys, LiveKeys},
    login::LoginConfig,
    openapi::Api,
    others_secrets::people_folders,
    overrides::Override,
    secrets::{DIGEST, conceal_source, digest},
    server::Source,
    sharing::{EMAIL, FOLDER, SUBJECT},
    variables::Place,
};
pub use self::{sandbox::Sandbox, server::ServerConfig, sharing::Share, workplace::Workplace};
use crate::{ConfigError, Policy};

pub(crate) const LARGEST_FILE: u64 = 16 << 20;

/// The servers and the policy of a configuration file. Give it to
/// [`HostBuilder::config`](crate::HostBuilder::config).
///
/// ```
/// use mcplane::host::{Config, Decision};
///
/// let text = r#"{
///     "mcpServers": { "notes": { "command": "notes-server", "args": ["/srv/notes"] } },
///     "policy": { "allow": ["notes/read_*"] }
/// }"#;
/// let config = Config::parse(text, "mcp.json")?;
/// assert_eq!(config.servers[0].name(), "notes");
/// assert_eq!(config.policy.decide("notes", "read_note"), Some(Decision::Allow));
/// # Ok::<_, mcplane::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Config {
    /// The servers, in the file's order. One whose entry is wrong fails alone, as it connects.
    pub servers: Vec<ServerConfig>,
    /// The rules under `policy`.
    pub policy: Policy,
    /// What is ignored in the file though it looks meant, a line each. A host logs them.
    pub warnings: Vec<String>,
    pub(crate) api_keys: Keys,
    pub(crate) login: Option<LoginConfig>,
}

impl Config {
    /// Reads a configuration file of mcplane, Claude Desktop, Claude Code, Cursor, VS Code, Codex,
    /// Gemini CLI, Qwen Code, Zed or opencode. The format is recognized from the file's path and contents.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        Self::load_in(path.as_ref(), None)
    }

    /// The same for a session in `workplace`, and not in this process's folder and environment.
    #[doc(hidden)]
    pub fn load_in(path: &Path, workplace: Option<&Workplace>) -> Result<Self, ConfigError> {
        let bytes = File::open(path).and_then(|file| text_file::read(file, LARGEST_FILE));
        let bytes = bytes
            .map_err(|error| ConfigError::at(path, None, format!("it cannot be read: {error}")))?;
        Self::parse_in(&bytes, path, workplace)
    }

    /// Reads the contents of such a file. Errors name `path`, and relative folders start beside it.
    pub fn parse(contents: impl AsRef<[u8]>, path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        Self::parse_in(contents.as_ref(), path.as_ref(), None)
    }

    /// The same for a session in `workplace`, and not in this process's folder and environment.
    #[doc(hidden)]
    pub fn parse_in(
        contents: &[u8],
        path: &Path,
        workplace: Option<&Workplace>,
    ) -> Result<Self, ConfigError> {
        if contents.len() as u64 > LARGEST_FILE {
            return Err(ConfigError::at(
                path,
                None,
                format!("it is larger than {LARGEST_FILE} bytes"),
            ));
        }
        let mut document = Document::parse(contents, path)?;
        document.workplace = workplace.cloned();
        let root = document.root();
        root.members()?;
        let policy = root.optional(&["policy"], Policy::read)?.unwrap_or_default();
        misspelt::check_top(&root)?;
        let login = LoginConfig::read(&root)?;
        let (mut servers, keys) = (formats::servers(&root)?, Keys::read(&root));
        others_secrets::protect(&mut servers, &root);
        misspelt::check_callers(&policy, &keys)?;
        let warnings = misspelt::check_rate_limits(&policy, &keys)?;
        Ok(Self { servers, policy, warnings, api_keys: keys, login })
    }

    /// The same for a gateway that is started by the host from which `mcplane adopt` has taken its servers. That
    /// host `sees_names` unless the tools are called through a search or a script.
    #[doc(hidden)]
    #[must_use]
    pub fn inside_its_host(mut self, sees_names: bool) -> Self {
        self.servers = self.servers.into_iter().map(|it| it.inside_its_host(sees_names)).collect();
        self
    }

    /// Adds a key to those under `apiKeys`, for [`HostBuilder::api_keys`](crate::HostBuilder::api_keys).
    #[must_use]
    pub fn api_key(mut self, key: impl Into<String>, caller: Caller) -> Self {
        self.api_keys.add(&key.into(), caller);
        self
    }

    /// Whom those keys admit.
    pub fn callers(&self) -> impl Iterator<Item = &Caller> {
        self.api_keys.callers()
    }

    /// Whether it has any such keys.
    pub fn has_api_keys(&self) -> bool {
        !self.api_keys.is_empty()
    }

    /// Whether it has a `login`, for [`HostBuilder::login`](crate::HostBuilder::login).
    pub fn has_login(&self) -> bool {
        self.login.is_some()
    }

    /// Whether its policy has a flow rule. A gateway over HTTP then needs a store that outlasts it.
    pub fn has_flow(&self) -> bool {
        self.policy.rules.iter().any(|(_, rule)| rule.mark.is_some())
    }

    /// Whether any of its servers has `"account": "person"`. A gateway then needs a store.
    pub fn has_accounts(&self) -> bool {
        self.servers.iter().any(|server| server.has_account && !server.is_disabled)
    }
}
