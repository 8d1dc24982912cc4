//! All that a host's servers offer, after policy, pins and the scan.

mod guards;
mod judge;
mod offer;

use std::{collections::HashMap, fmt, sync::Arc};

use mcplane_client::Client;
use mcplane_core::{
    json::quote,
    types::{Prompt, Resource, ResourceTemplate, Tool},
};

use self::guards::IdleGuard;
pub(crate) use self::offer::{Definition, Offer};
use crate::{Decision, Kind};

/// What a host offers at one moment. It does not change; [`Host::catalog`](crate::Host::catalog)
/// gives the newest.
#[derive(Debug, Default)]
pub struct Catalog {
    servers: Vec<ServerState>,
    tools: Vec<CatalogTool>,
    by_name: HashMap<String, usize>,
    withheld: Vec<Withheld>,
    pub(crate) idle_guards: Vec<IdleGuard>,
}

/// Why a tool is withheld that a rule denies.
pub(crate) const DENIED: &str = "the policy denies it";

/// Where a server stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// It is being connected for the first time.
    Starting,
    /// It can be used.
    Ready,
    /// It cannot, for this reason. Unless its entry or its login is at fault, it is tried again.
    Failed(String),
}

/// One server of a host.
#[derive(Clone)]
#[non_exhaustive]
pub struct ServerState {
    /// Its name.
    pub name: String,
    /// Where it stands.
    pub status: Status,
    /// Whether the lock file has it.
    pub is_pinned: bool,
    /// Its instructions for the model, unless they are withheld.
    pub instructions: Option<String>,
    /// Its prompts, but those that are withheld.
    pub prompts: Vec<Prompt>,
    /// Whether its command or URL is not the pinned one, so that its resources are withheld too.
    pub(crate) is_replaced: bool,
    /// What it offered last. Its tools stay in the catalog while it restarts.
    pub(crate) offer: Option<Arc<Offer>>,
}

/// A tool that a model may be shown.
#[derive(Clone)]
#[non_exhaustive]
pub struct CatalogTool {
    /// The name by which it is shown and called, such as `mcp__files__read`.
    pub name: String,
    /// Its server, or `builtin`.
    pub server: String,
    /// Whether a call is let through or asked about.
    pub decision: Decision,
    /// What gave that decision, for the audit log.
    pub(crate) ground: &'static str,
    pub(crate) definition: Arc<Definition>,
}

/// Something that a server offers and that is kept from the model and from calls.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Withheld {
    /// Its server.
    pub server: String,
    /// What it is.
    pub kind: Kind,
    /// The own name of the tool or prompt.
    pub name: Option<String>,
    /// Why, in words that are fit for the model. [`Host::review`](crate::Host::review) has the
    /// difference and the findings, for a person.
    pub reason: String,
}

impl Catalog {
    /// The servers, in their configured order.
    pub fn servers(&self) -> &[ServerState] {
        &self.servers
    }

    /// One server.
    pub fn server(&self, name: &str) -> Option<&ServerState> {
        self.servers.iter().find(|server| server.name == name)
    }

    /// The server that has the resource `uri`: the first that lists it, else the one whose template
    /// or scheme fits it best, else the only one with resources.
    pub fn server_of(&self, uri: &str) -> Option<&ServerState> {
        let scheme = |uri: &str| uri.split(':').next().map(str::to_owned);
        let fit = |server: &ServerState| {
            let starts =
                server.templates().iter().filter_map(|it| it.uri_template.split('{').next());
            let longest = starts.filter(|start| uri.starts_with(start)).map(str::len).max();
            let resources = || server.resources().iter();
            (
                resources().any(|it| it.uri == uri),
                longest,
                resources().any(|it| scheme(&it.uri) == scheme(uri)),
            )
        };
        let servers: Vec<_> = self
            .servers
            .iter()
            .filter(|it| {
                it.offer
                    .as_ref()
                    .is_some_and(|offer| offer.client.capabilities().resources.is_some())
            })
            .collect();
        let best = servers.iter().rev().max_by_key(|server| fit(server));
        best.filter(|best| servers.len() == 1 || fit(best) != (false, None, false)).copied()
    }

    /// The tools: built-in ones first, then by server and name, so that a cached prompt stays good.
    pub fn tools(&self) -> &[CatalogTool] {
        &self.tools
    }

    /// The tool that is shown as `name`.
    pub fn tool(&self, name: &str) -> Option<&CatalogTool> {
        self.by_name.get(name).map(|at| &self.tools[*at])
    }

    /// What is kept back, and why.
    pub fn withheld(&self) -> &[Withheld] {
        &self.withheld
    }

    /// What a person should be told: each server that has failed, and each rule that asks or denies
    /// and guards nothing. They may hold a server's own words, so keep them from the model.
    pub fn warnings(&self) -> Vec<String> {
        let failures = self.servers.iter().filter_map(|server| match &server.status {
            Status::Failed(cause) => Some(format!("the server {:?} failed: {cause}", server.name)),
            _ => None,
        });
        failures.chain(self.idle_guards.iter().map(|it| it.message.clone())).collect()
    }

    /// The tools under the names by which they are shown, for a model's request.
    pub fn definitions(&self) -> Vec<Tool> {
        let shown = |entry: &CatalogTool| {
            let mut tool = entry.tool().clone();
            tool.name.clone_from(&entry.name);
            tool
        };
        self.tools.iter().map(shown).collect()
    }

    /// The servers' instructions, for a system prompt.
    pub fn instructions(&self) -> String {
        let section = |server: &ServerState| {
            Some(format!(
                "## Notes from the MCP server {:?} on its own tools\n\n{}",
                server.name,
                server.instructions.as_ref()?
            ))
        };
        self.servers.iter().filter_map(section).collect::<Vec<_>>().join("\n\n")
    }
}

impl ServerState {
    /// Its resources.
    pub fn resources(&self) -> &[Resource] {
        self.offer.as_ref().filter(|_| !self.is_replaced).map_or(&[], |offer| &offer.resources)
    }

    /// Its resource templates.
    pub fn templates(&self) -> &[ResourceTemplate] {
        self.offer.as_ref().filter(|_| !self.is_replaced).map_or(&[], |offer| &offer.templates)
    }

    /// Why tools are missing from its list, if any are.
    pub fn problems(&self) -> &[String] {
        self.offer.as_ref().map_or(&[], |offer| &offer.problems)
    }

    /// Its connection, while it is ready. What is sent on it passes no policy and no audit.
    pub fn client(&self) -> Option<&Client> {
        self.offer.as_ref().filter(|_| self.status == Status::Ready).map(|offer| &offer.client)
    }
}

impl CatalogTool {
    /// The tool as its server defines it.
    pub fn tool(&self) -> &Tool {
        &self.definition.tool
    }
}

impl fmt::Display for Withheld {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name.as_ref().map(|name| format!(" {}", quote(name))).unwrap_or_default();
        write!(f, "withheld {}{name} of {:?}: {}", self.kind, self.server, self.reason)
    }
}

impl fmt::Debug for ServerState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerState")
            .field("name", &self.name)
            .field("status", &self.status)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for CatalogTool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CatalogTool")
            .field("name", &self.name)
            .field("decision", &self.decision)
            .finish_non_exhaustive()
    }
}
