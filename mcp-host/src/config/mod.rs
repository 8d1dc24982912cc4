//! The configuration files that people already have.

mod api_keys;
mod condition;
mod connect;
mod document;
mod entry;
mod formats;
mod login;
mod openapi;
mod policy;
mod real_path;
mod restrictions;
mod sandbox;
mod secrets;
mod server;
mod variables;

use std::{fs, io::Read, path::Path};

use mcplane_server::Caller;
use wildmatch::WildMatch;

use self::document::{Document, Node};
pub(crate) use self::{
    api_keys::{Keys, LiveKeys},
    condition::{Facts, Outcome},
    policy::Target,
    secrets::{DIGEST, conceal_source, digest},
};
pub use self::{
    policy::{Decision, Policy, Rate, Rule},
    sandbox::Sandbox,
    server::ServerConfig,
};
use crate::ConfigError;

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
    /// What is ignored in the file though it looks like a guard, a line each. A host logs them.
    pub warnings: Vec<String>,
    pub(crate) api_keys: Keys,
}

/// A warning for each key at the top of a file that would guard something in its right place.
fn misplaced_guards(root: &Node<'_>) -> impl Iterator<Item = String> {
    // Other hosts have a `sandbox` of their own there.
    let is_ours = |it: &Node<'_>| it.takes_only(&["read", "write", "network"]).is_ok();
    let sandbox = root.get("sandbox").filter(is_ours).map(|it| ("sandbox", it, "a server's entry"));
    let of_policy = ["ask", "deny", "rateLimits", "redactResults", "trustReadOnly"]
        .map(|key| Some((key, root.get(key)?, "`policy`")));
    of_policy.into_iter().chain([sandbox]).flatten().map(|(key, node, place)| {
        node.error(format!("`{key}` at the top is ignored; put it in {place}")).to_string()
    })
}

impl Config {
    /// Reads a configuration file of mcplane, Claude Desktop, Claude Code, Cursor, VS Code, Codex,
    /// Gemini CLI, Zed or opencode. The format is recognized from the file's path and contents.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let (path, mut bytes) = (path.as_ref(), Vec::new());
        let read = fs::File::open(path)
            .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes));
        read.map_err(|error| ConfigError::at(path, None, format!("it cannot be read: {error}")))?;
        Self::parse(bytes, path)
    }

    /// Reads the contents of such a file. Errors name `path`, and relative folders start beside it.
    pub fn parse(contents: impl AsRef<[u8]>, path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let (contents, path) = (contents.as_ref(), path.as_ref());
        if contents.len() as u64 > LARGEST_FILE {
            return Err(ConfigError::at(
                path,
                None,
                format!("it is larger than {LARGEST_FILE} bytes"),
            ));
        }
        let document = Document::parse(contents, path)?;
        let root = document.root();
        root.members()?;
        let policy = root.optional(&["policy"], Policy::read)?.unwrap_or_default();
        let (servers, mut warnings) = (formats::servers(&root)?, root.near_misses("policy"));
        let keys = Keys::read(&root);
        warnings.extend(misplaced_guards(&root));
        let callers = policy.rates.iter().map(|it| &it.caller).filter(|_| !keys.is_empty());
        let is_nobody = |pattern: &&String| {
            !keys.callers().any(|it| WildMatch::new(pattern).matches(it.subject()))
        };
        warnings.extend(
            callers
                .filter(is_nobody)
                .map(|it| format!("the rate limit for {it:?} names nobody of `apiKeys`")),
        );
        warnings
            .extend(servers.iter().flat_map(|it| &it.origin).flat_map(|it| it.warnings.clone()));
        Ok(Self { servers, policy, warnings, api_keys: keys })
    }

    /// Adds a key to those under `apiKeys`, for [`HostBuilder::api_keys`](crate::HostBuilder::api_keys).
    #[must_use]
    pub fn api_key(mut self, key: impl Into<String>, caller: Caller) -> Self {
        self.api_keys.add(key.into(), caller);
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
}
