//! Turns the command line into a configuration or a host.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use mcplane::{
    client::{
        ClientBuilder, Direction,
        oauth::{FileTokens, OAuth},
    },
    host::{Config, Host, HostBuilder, LockFile, Policy, ServerConfig},
};
use mcplane_host::Workplace;
use mcplane_support::secrets::redact;
use serde_json::Value;

use crate::{
    args::Options,
    failure::{Failure, Result},
    output, trust,
};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn tokens() -> Result<FileTokens> {
    Ok(FileTokens::new(trust::home()?.join("tokens.json")))
}

pub fn with_logins(server: ServerConfig) -> ServerConfig {
    let server = match trust::home() {
        Ok(home) => server.package_home(&home).secret_file(home),
        Err(_) => server,
    };
    match tokens() {
        Ok(tokens) => server.oauth(OAuth::stored().store(tokens)),
        Err(_) => server,
    }
}

/// A configuration, with the rules of the command line.
pub struct Project {
    pub config: Config,
    /// A server of the command line has none.
    pub lock_path: Option<PathBuf>,
}

impl Project {
    /// Fails for a server whose command, URL or sandbox is not the one that was approved.
    pub fn may_start(&self, server: &ServerConfig) -> Result {
        let Some(file) = self.lock_path.as_ref().map(LockFile::new) else { return Ok(()) };
        let Some(review) = file.review_source(server)? else { return Ok(()) };
        let differences = Vec::from_iter(review.differences.iter().map(ToString::to_string));
        Err(Failure::found(format!(
            "the server {:?} is not started until `mcplane lock` approves this:\n{}",
            server.name(),
            differences.join("\n")
        )))
    }

    pub fn server(&self, name: &str) -> Result<&ServerConfig> {
        let servers = self.config.servers.iter();
        match servers.clone().find(|server| server.name() == name) {
            Some(server) if server.is_disabled() => {
                Err(Failure::usage(format!("the server {name:?} is disabled")))
            }
            found => found
                .ok_or_else(|| Failure::unknown("server", name, servers.map(ServerConfig::name))),
        }
    }
}

pub fn trace(direction: Direction, line: &str, secrets: &[String]) {
    let mut message = mcplane_core::json::parse(line).unwrap_or_else(|_| Value::from(line));
    redact(&mut message, secrets);
    output::note(format!("{} {message}", if direction == Direction::Sent { "->" } else { "<-" }));
}

impl Options {
    pub fn policy(&self) -> Policy {
        self.deny.iter().fold(self.allow.iter().fold(Policy::new(), Policy::allow), Policy::deny)
    }

    /// Adds the rules of the command line, and the user's logins.
    pub fn complete(&self, mut config: Config) -> Config {
        config.policy = config.policy.merge(self.policy());
        let complete = |server: ServerConfig| {
            let name = server.name().to_owned();
            let show = move |line: &str| output::note(format!("stderr of {name:?}: {line}"));
            with_logins(if self.trace { server.on_stderr(show) } else { server })
        };
        config.servers = config.servers.into_iter().map(complete).collect();
        config
    }

    /// The configuration that is named or found.
    pub fn config_path(&self) -> Result<&Path> {
        self.config.as_deref().or(trust::find()).ok_or_else(|| {
            Failure::usage(
                "there is no mcp.json or .mcp.json here; name a configuration with --config",
            )
        })
    }

    pub async fn project(&self) -> Result<Project> {
        self.project_in(None).await
    }

    /// The same for a session of a daemon.
    pub async fn project_in(&self, workplace: Option<&Workplace>) -> Result<Project> {
        let path = self.config_path()?;
        let config = match self.config {
            Some(_) => Config::load_in(path, workplace)?,
            None => trust::load(path, workplace).await?,
        };
        let mut config = self.complete(config);
        for it in config.warnings.drain(..) {
            output::note(format!("warning: {it}"));
        }
        Ok(Project { config, lock_path: Some(path.with_file_name("mcplane.lock")) })
    }

    pub fn tune(&self, client: ClientBuilder, secrets: Vec<String>) -> ClientBuilder {
        let limit = Duration::from_secs(self.timeout);
        // As in a host, an entry of a list that nests too deeply then costs only itself.
        let client = client
            .timeout(limit)
            .connect_timeout(limit)
            .limits(mcplane::Limits::default().nesting(512));
        if self.trace {
            client.on_wire(move |direction, line| trace(direction, line, &secrets))
        } else {
            client
        }
    }

    pub fn host(&self, Project { config, lock_path }: Project) -> HostBuilder {
        let secrets = config.servers.iter().flat_map(ServerConfig::secrets).collect();
        let mut host = Host::builder("mcplane", VERSION).config(config);
        if let Some(path) = lock_path {
            host = host.lock_file(path);
        }
        host.clients(|client| self.tune(client, secrets))
    }
}
