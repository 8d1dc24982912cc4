//! All that a host's servers offer, after policy, pins and the scan.
//!
//! The host's catalog has one part for each server, so that a change at one server does not cost time for
//! all. After a change, the host judges that part again on a separate thread, and reuses each definition
//! whose text is the same. Only servers whose tools could get the same name, such as `a` and `a__b`, are
//! judged together. A `Catalog` snapshot shares the parts, and joins their lists only when it is asked for
//! them.

mod definition;
mod idle_rules;
mod judge;
mod live;
mod part;
mod skills;
mod suspicion;
mod tool_rules;
mod uris;

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, OnceLock},
};

use mcplane_core::{
    Revision,
    json::{self, quote},
    types::{Implementation, Prompt, Resource, ResourceTemplate, Tool},
};
use mcplane_server::source;
use mcplane_skills::Skill;

use self::idle_rules::IdleRule;
pub use self::tool_rules::decisions_once_pinned;
pub(crate) use self::{
    definition::{Definition, Form, Item},
    judge::Judge,
    live::{LiveCatalog, Space},
    part::{Objection, Part, ServerId, Target, Targets, template_start},
    skills::{KnownSkill, SkillRule, folders},
    tool_rules::rules_of_tool,
    uris::{Links, Unrouted, UriRouter},
};
use crate::{
    Decision, HostError, Kind, Status,
    policy::{Facts, Rules},
    upstream::{Lists, Offer},
};

/// What a host offers at one moment. It does not change; [`Host::catalog`](crate::Host::catalog)
/// gives the newest.
#[derive(Default)]
pub struct Catalog {
    parts: Vec<Arc<Part>>,
    rules: Arc<Rules>,
    // The lists of the parts, each joined when it is first asked for.
    servers: OnceLock<Vec<ServerState>>,
    tools: OnceLock<(Vec<CatalogTool>, HashMap<String, usize>)>,
    withheld: OnceLock<Vec<Withheld>>,
    idle_rules: OnceLock<Vec<IdleRule>>,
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
    skills: Vec<Arc<Skill>>,
    /// What it offered last. Its tools stay in the catalog while it restarts.
    pub(crate) offer: Option<Offer>,
    /// The lists of that offer, or else those of its pin.
    lists: Lists,
    error: Option<Arc<HostError>>,
    problems: Vec<String>,
}

/// A tool that a model may be shown.
#[derive(Clone)]
#[non_exhaustive]
pub struct CatalogTool {
    /// The name by which it is shown and called, such as `mcp__files__read`.
    pub name: String,
    /// Its server, or `builtin`.
    pub server: String,
    /// Whether a call is let through or asked about. Where that depends on a condition, it is the most
    /// that a call could get.
    pub decision: Decision,
    target: Arc<Target<Tool>>,
}

/// Something that a server offers and that is kept from the model and from calls.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Withheld {
    /// Its server.
    pub server: String,
    /// What it is.
    pub kind: Kind,
    /// The own name of the tool or prompt, or the URI of the view or skill.
    pub name: Option<String>,
    /// Why, in words that are fit for the model. [`Host::review`](crate::Host::review) has the
    /// difference and the findings, for a person.
    pub reason: String,
    objection: Objection,
}

impl Withheld {
    pub(crate) fn new(server: &str, kind: Kind, name: Option<&str>, objection: Objection) -> Self {
        let (server, name) = (server.to_owned(), name.map(str::to_owned));
        Self { server, kind, name, reason: objection.to_string(), objection }
    }

    /// The error for a request for it.
    pub(crate) fn refusal(&self) -> HostError {
        HostError::refused(self.objection.reason(), self.to_string())
    }
}

impl Catalog {
    fn new(parts: Vec<Arc<Part>>, rules: Arc<Rules>) -> Self {
        Self { parts, rules, ..Self::default() }
    }

    pub(crate) fn parts(&self) -> &[Arc<Part>] {
        &self.parts
    }

    fn configured(&self) -> impl Iterator<Item = &Arc<Part>> {
        self.parts.iter().filter(|part| !part.is_gone)
    }

    /// The tools that the host's own user may call, who is a caller with no name and no scopes.
    pub(crate) fn own_tools(&self) -> Vec<&CatalogTool> {
        let mut facts = Facts::of_caller(None);
        self.tools().iter().filter(|tool| tool.target.is_listed(&mut facts)).collect()
    }

    pub(crate) fn idle_rules(&self) -> &[IdleRule] {
        self.idle_rules.get_or_init(|| {
            idle_rules::find(&self.rules, &Vec::from_iter(self.configured().cloned()))
        })
    }

    fn joined_tools(&self) -> &(Vec<CatalogTool>, HashMap<String, usize>) {
        self.tools.get_or_init(|| {
            let (mut tools, mut places) = (Vec::new(), HashMap::new());
            for part in &self.parts {
                for target in part.tools.offered().filter(|it| !it.is_view_only) {
                    if places.contains_key(&target.name) {
                        continue;
                    }
                    places.insert(target.name.clone(), tools.len());
                    tools.push(CatalogTool {
                        name: target.name.clone(),
                        server: part.name().to_owned(),
                        decision: target.matched.decide(&mut Facts::default()).decision,
                        target: target.clone(),
                    });
                }
            }
            (tools, places)
        })
    }

    /// The servers, in their configured order.
    pub fn servers(&self) -> &[ServerState] {
        self.servers.get_or_init(|| self.configured().map(|part| part.state.clone()).collect())
    }

    /// One server.
    pub fn server(&self, name: &str) -> Option<&ServerState> {
        self.configured().map(|part| &part.state).find(|server| server.name == name)
    }

    /// The server that has the resource `uri`: the first that lists it, else the one whose template
    /// fits it best, else one whose tool names it as a view, else one with its scheme, else the only one
    /// with resources.
    pub fn server_of(&self, uri: &str) -> Option<&ServerState> {
        let first = |has: fn(&Part, &str) -> bool| self.parts.iter().find(|part| has(part, uri));
        let namer = || first(|part, uri| part.views.contains(uri)).map(|part| part.id);
        let fitting = || uris::best_fits(self.parts.iter(), uri, namer()).into_iter().next();
        first(|part, uri| part.uris.contains_key(uri)).or_else(fitting).map(|part| &part.state)
    }

    /// The tools: built-in ones first, then by server and name, so that a cached prompt stays good.
    /// Those that only views may call are not among them.
    pub fn tools(&self) -> &[CatalogTool] {
        &self.joined_tools().0
    }

    /// The tool that is shown as `name`.
    pub fn tool(&self, name: &str) -> Option<&CatalogTool> {
        self.joined_tools().1.get(name).map(|at| &self.tools()[*at])
    }

    /// What is kept back, and why.
    pub fn withheld(&self) -> &[Withheld] {
        self.withheld.get_or_init(|| self.parts.iter().flat_map(|it| it.withheld.clone()).collect())
    }

    /// What a person should be told, a line each: each server that has failed, each tool whose output
    /// cannot be checked, and each rule that matches nothing. They may hold a server's
    /// own words, so keep them from the model.
    pub fn warnings(&self) -> Vec<String> {
        let failures = self.configured().filter_map(|part| match &part.state.status {
            Status::Failed(cause) => {
                Some(format!("the server {:?} failed: {}", part.state.name, json::one_line(cause)))
            }
            _ => None,
        });
        let unchecked = self.parts.iter().flat_map(|part| part.warnings.clone());
        failures
            .chain(unchecked)
            .chain(self.idle_rules().iter().map(|it| it.message.clone()))
            .collect()
    }

    /// The tools under the names by which they are shown, for a model's request.
    pub fn definitions(&self) -> Vec<Tool> {
        self.own_tools().into_iter().map(CatalogTool::as_shown).collect()
    }

    /// The servers' instructions, for a system prompt.
    pub fn instructions(&self) -> String {
        self.instructions_for(&mut Facts::of_caller(None))
    }

    pub(crate) fn instructions_for(&self, facts: &mut Facts) -> String {
        let section = |part: &Arc<Part>| {
            let (server, text) = (part.name(), part.instructions_for(facts)?);
            Some(format!("## Notes from the MCP server {server:?} on its own tools\n\n{text}"))
        };
        Vec::from_iter(self.parts.iter().filter_map(section)).join("\n\n")
    }
}

impl ServerState {
    fn starting(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            status: Status::Starting,
            is_pinned: false,
            instructions: None,
            prompts: Vec::new(),
            skills: Vec::new(),
            offer: None,
            lists: Lists::default(),
            error: None,
            problems: Vec::new(),
        }
    }

    /// Its resources.
    pub fn resources(&self) -> &[Resource] {
        &self.lists.resources.items
    }

    /// Its resource templates.
    pub fn templates(&self) -> &[ResourceTemplate] {
        &self.lists.templates.items
    }

    /// Its skills, but those that are withheld. [`Host::load_skill`](crate::Host::load_skill) reads one.
    pub fn skills(&self) -> impl ExactSizeIterator<Item = &Skill> {
        self.skills.iter().map(|skill| &**skill)
    }

    /// Why entries are missing from its lists, if any are.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }

    fn has_resources(&self) -> bool {
        match &self.offer {
            Some(offer) => offer.about.capabilities.resources.is_some(),
            None => !(self.resources().is_empty() && self.templates().is_empty()),
        }
    }

    /// Who it says that it is, once it has been connected.
    pub fn info(&self) -> Option<&Implementation> {
        self.offer.as_ref()?.about.info.as_ref()
    }

    /// The revision that it speaks, once it has been connected.
    pub fn revision(&self) -> Option<Revision> {
        self.offer.as_ref().map(|offer| offer.about.revision)
    }

    /// Why it has failed, if it has.
    pub fn error(&self) -> Option<&HostError> {
        self.error.as_deref()
    }
}

impl CatalogTool {
    /// The tool as its server defines it.
    pub fn tool(&self) -> &Tool {
        &self.target.definition.item
    }

    /// The tool under the name by which it is shown.
    pub(crate) fn as_shown(&self) -> Tool {
        let mut tool = self.target.listed.item.clone();
        tool.name.clone_from(&self.name);
        tool
    }

    /// As a gateway lists it, where it is called `name`.
    pub(crate) fn relayed(&self, name: &str, form: Form) -> Option<source::Definition> {
        self.target.listed.relayed_with(name, &self.server, form)
    }
}

impl fmt::Debug for Catalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut catalog = f.debug_struct("Catalog");
        catalog.field("servers", &self.servers()).field("tools", &self.tools());
        catalog.field("withheld", &self.withheld()).finish_non_exhaustive()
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
