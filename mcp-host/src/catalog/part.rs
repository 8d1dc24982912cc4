//! One server's part of the catalog. It never changes, so a request that has found it needs no lock.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    fmt,
    sync::Arc,
};

use mcplane_core::{
    json,
    types::{JsonObject, Prompt, Resource, ResourceTemplate, Tool},
};
use mcplane_server::source;
use mcplane_support::credentials::MARK;
use serde_json::json;

use super::{
    Definition, ServerState, Withheld,
    definition::Item,
    skills::{KnownSkill, SkillRule},
};
use crate::{
    Decision, Kind, Reason, ServerConfig, Status,
    pins::{Concealer, Pin, views},
    policy::{Facts, MatchedRules, Rules, Topic},
    upstream::{Hindrance, ListKind},
};

/// A server's place in the catalog. A name keeps its place for as long as the host runs, even once it has left
/// the configuration. So the id that a running request holds never comes to mean another server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ServerId(pub usize);

/// Why something is withheld.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Objection {
    Denied,
    New,
    Changed,
    Flagged,
    HeldBack(Hindrance),
    /// A tool's input schema cannot be enforced, for this cause.
    Unchecked(String),
    NameTaken,
}

impl Objection {
    pub fn reason(&self) -> Reason {
        match self {
            Self::Denied => Reason::Denied,
            Self::New | Self::Changed | Self::Flagged | Self::HeldBack(_) => Reason::Unpinned,
            Self::Unchecked(_) | Self::NameTaken => Reason::Withheld,
        }
    }
}

impl fmt::Display for Objection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unapproved = match self {
            Self::Denied => return f.write_str("the policy denies it"),
            Self::Unchecked(cause) => {
                return write!(f, "its arguments could not be checked: {cause}");
            }
            Self::NameTaken => return f.write_str("another tool has its name"),
            Self::New => "it is new since its server was pinned",
            Self::Changed => "it has changed since it was pinned",
            Self::Flagged => "it shows signs of poisoning",
            Self::HeldBack(hindrance) => hindrance.cause(),
        };
        write!(f, "{unapproved}, and awaits the user's approval")
    }
}

/// A tool or prompt, with all that a request for it needs. It is worked out when the catalog changes.
pub(crate) struct Target<T> {
    /// The name by which it is shown.
    pub name: String,
    /// As its server has it. Pins and calls are held to this.
    pub definition: Arc<Definition<T>>,
    /// The same, but for the description and the arguments that its entry overrides.
    pub listed: Arc<Definition<T>>,
    pub matched: Arc<MatchedRules>,
    /// Present if it is withheld.
    pub objection: Option<Objection>,
    /// Whether it is a tool that only its server's views may call.
    pub is_view_only: bool,
    /// Whether it is a tool whose claim that it only reads is trusted.
    pub only_reads: bool,
}

impl<T> Target<T> {
    /// Whether the caller of `facts` is shown it.
    pub fn is_listed(&self, facts: &mut Facts) -> bool {
        self.objection.is_none() && !self.matched.denies(facts)
    }
}

impl Target<Tool> {
    pub fn views(&self) -> impl Iterator<Item = &str> {
        views::named(self.definition.item.meta.as_ref())
    }

    /// Whether its definition lets a view call it.
    pub fn is_for_views(&self) -> bool {
        let meta = self.definition.item.meta.as_ref();
        let callers = meta.and_then(|meta| meta.get("ui")?.get("visibility")?.as_array());
        callers.is_none_or(|callers| callers.iter().any(|it| it == "app"))
    }
}

/// All the tools, or all the prompts, of one server, also those that are withheld.
pub(crate) struct Targets<T> {
    pub all: Vec<Arc<Target<T>>>,
    by_own_name: HashMap<String, usize>,
    pub(super) by_shown_name: HashMap<String, usize>,
}

impl<T> Default for Targets<T> {
    fn default() -> Self {
        Self { all: Vec::new(), by_own_name: HashMap::new(), by_shown_name: HashMap::new() }
    }
}

impl<T: Item> Targets<T> {
    pub(super) fn add(&mut self, target: Target<T>) {
        let place = self.all.len();
        self.by_own_name.entry(target.definition.item.id().to_owned()).or_insert(place);
        self.by_shown_name.entry(target.name.clone()).or_insert(place);
        self.all.push(Arc::new(target));
    }

    pub fn own(&self, name: &str) -> Option<&Arc<Target<T>>> {
        self.by_own_name.get(name).map(|place| &self.all[*place])
    }

    pub fn shown(&self, name: &str) -> Option<&Arc<Target<T>>> {
        self.by_shown_name.get(name).map(|place| &self.all[*place])
    }

    pub fn offered(&self) -> impl Iterator<Item = &Arc<Target<T>>> {
        self.all.iter().filter(|it| it.objection.is_none())
    }

    pub fn own_names(&self) -> impl Iterator<Item = &str> {
        self.all.iter().map(|it| it.definition.item.id())
    }

    pub(super) fn definitions(&self) -> impl Iterator<Item = &Arc<Definition<T>>> {
        self.all.iter().map(|it| &it.definition)
    }

    fn differ_from(&self, other: &Self) -> bool {
        let [own, others] =
            [self, other].map(|all| all.offered().map(|it| (&*it.name, &it.listed)));
        lists_differ(own.collect(), others.collect())
    }
}

/// Whether two lists say anything different, by the names of their entries. A pin keeps no order, so that does not
/// count. Otherwise each start of a pinned server would have its hosts list everything again.
fn lists_differ<T: Item>(
    own: HashMap<&str, &Arc<Definition<T>>>,
    others: HashMap<&str, &Arc<Definition<T>>>,
) -> bool {
    let said = |definition: &Definition<T>| json::settled(json!(definition.item));
    let is_kept = |(name, own): (&&str, &&Arc<Definition<T>>)| {
        others.get(name).is_some_and(|other| Arc::ptr_eq(own, other) || said(own) == said(other))
    };
    own.len() != others.len() || !own.iter().all(is_kept)
}

/// A guard that seems to be meant for something that it does not cover.
pub(crate) struct Suspicion {
    pub topic: Topic,
    /// The own name of that tool or prompt, or a pattern for those URIs.
    pub name: String,
    /// The place of the rule, if the suspicion falls away once that matches something of another server's.
    pub unless_matched: Option<usize>,
    pub message: String,
}

pub(crate) struct Part {
    pub id: ServerId,
    pub config: Arc<ServerConfig>,
    /// Those that it was judged by.
    pub rules: Arc<Rules>,
    pub concealer: Arc<Concealer>,
    pub state: ServerState,
    /// Whether its server has left the configuration.
    pub is_gone: bool,
    pub pin: Option<Arc<Pin>>,
    pub tools: Targets<Tool>,
    pub prompts: Targets<Prompt>,
    /// Those that are fit to be listed.
    pub resources: Vec<Arc<Definition<Resource>>>,
    pub templates: Vec<Arc<Definition<ResourceTemplate>>>,
    /// The URIs and templates that it lists, with their places in `resources` or `templates`.
    pub uris: HashMap<String, Option<usize>>,
    /// What its templates have before their first variables.
    pub template_starts: HashSet<String>,
    pub schemes: HashSet<String>,
    /// The URIs of the views that its tools name.
    pub views: HashSet<String>,
    /// The views that the lists alone show not to be as they were pinned.
    pub withheld_views: HashMap<String, Withheld>,
    /// By the URIs of their folders.
    pub skills: HashMap<String, KnownSkill>,
    pub extensions: JsonObject,
    pub withheld: Vec<Withheld>,
    pub warnings: Vec<String>,
    pub suspicions: Vec<Suspicion>,
    /// The places of the rules that match one of its tools, prompts or skills.
    pub(super) matched_rules: BTreeSet<usize>,
    /// Whether its tools cannot be known until someone has connected their account.
    pub awaits_account: bool,
    /// Whether all its tools are known.
    pub(super) is_whole: bool,
}

/// What a template has before its first variable.
pub(crate) fn template_start(template: &str) -> &str {
    template.split('{').next().unwrap_or_default()
}

impl Part {
    /// That of a server which offers nothing.
    pub(super) fn empty(id: ServerId, config: Arc<ServerConfig>, rules: Arc<Rules>) -> Self {
        Self {
            id,
            state: ServerState::starting(config.name()),
            concealer: Arc::new(Concealer::new(&config)),
            config,
            rules,
            is_gone: false,
            pin: None,
            tools: Targets::default(),
            prompts: Targets::default(),
            resources: Vec::new(),
            templates: Vec::new(),
            uris: HashMap::new(),
            template_starts: HashSet::new(),
            schemes: HashSet::new(),
            views: HashSet::new(),
            withheld_views: HashMap::new(),
            skills: HashMap::new(),
            extensions: JsonObject::new(),
            withheld: Vec::new(),
            warnings: Vec::new(),
            suspicions: Vec::new(),
            matched_rules: BTreeSet::new(),
            awaits_account: false,
            is_whole: false,
        }
    }

    pub fn gone(id: ServerId, config: Arc<ServerConfig>) -> Self {
        let mut part = Self { is_gone: true, ..Self::empty(id, config, Arc::default()) };
        part.state.status = Status::Failed("it has left the configuration".into());
        part
    }

    pub fn name(&self) -> &str {
        &self.state.name
    }

    /// Whether a gateway's list of `kind` differs for this part and `other`.
    pub(super) fn differs(&self, other: &Self, kind: ListKind) -> bool {
        fn by_id<T: Item>(list: &[Arc<Definition<T>>]) -> HashMap<&str, &Arc<Definition<T>>> {
            list.iter().map(|it| (it.item.id(), it)).collect()
        }
        match kind {
            ListKind::Tools => {
                self.awaits_account != other.awaits_account || self.tools.differ_from(&other.tools)
            }
            ListKind::Prompts => self.prompts.differ_from(&other.prompts),
            ListKind::Resources | ListKind::Skills => {
                self.views != other.views
                    || self.state.skills != other.state.skills
                    || lists_differ(by_id(&self.resources), by_id(&other.resources))
                    || lists_differ(by_id(&self.templates), by_id(&other.templates))
            }
        }
    }

    pub(super) fn withhold(
        &mut self,
        kind: Kind,
        name: Option<&str>,
        objection: Objection,
    ) -> Withheld {
        self.withheld.push_mut(Withheld::new(&self.state.name, kind, name, objection)).clone()
    }

    /// The resource or template `id`, as a gateway lists it.
    pub fn listed(&self, id: &str) -> Option<source::Definition> {
        let place = (*self.uris.get(id)?)?;
        match self.resources.get(place).filter(|it| it.item.uri == id) {
            Some(resource) => resource.relayed(id),
            None => self.templates.get(place)?.relayed(id),
        }
    }

    /// `uri` as its server knows it, if it was listed with a secret hidden.
    pub fn real_uri(&self, uri: &str) -> Option<String> {
        if !uri.contains(MARK) {
            return None;
        }
        let listed = self.resources.iter().find(|it| it.item.uri == uri);
        listed.map(|it| it.real_id().to_owned()).or_else(|| {
            self.templates.iter().filter(|it| it.has_secret()).find_map(|template| {
                let rest = uri.strip_prefix(template_start(template.item.id()))?;
                Some([template_start(template.real_id()), rest].concat())
            })
        })
    }

    /// What the policy says of the resource `uri`. A default does not keep a caller from the view of a tool that
    /// they may call, nor from the files of a skill that they may load.
    pub fn rules_of_resource(&self, uri: &str, facts: &mut Facts) -> MatchedRules {
        let matched = self.rules.of_resource(self.name(), uri);
        let is_their_view = |facts: &mut Facts| {
            self.views.contains(uri)
                && self
                    .tools
                    .all
                    .iter()
                    .any(|it| it.views().any(|view| view == uri) && it.is_listed(facts))
        };
        let is_of_their_skill = |facts: &mut Facts| {
            self.skills_around(uri)
                .first()
                .is_some_and(|it| !self.denies_skill(it.skill.name(), facts))
        };
        if self.rules.guards_resources() && (is_their_view(facts) || is_of_their_skill(facts)) {
            return matched.without_default();
        }
        matched
    }

    /// Whether the policy keeps the resource `uri` from the caller of `facts`.
    pub fn denies_resource(&self, uri: &str, facts: &mut Facts) -> bool {
        self.rules.guards_resources()
            && self.rules_of_resource(uri, facts).denies(&mut facts.with_uri(uri))
    }

    /// The same for a template, whose instances may differ in what a condition says of them.
    pub fn denies_template(&self, template: &str, facts: &mut Facts) -> bool {
        self.rules.guards_resources() && self.rules_of_resource(template, facts).denies(facts)
    }

    pub fn denies_skill(&self, name: &str, facts: &mut Facts) -> bool {
        SkillRule::new(&self.rules, self.name(), name, facts).decision == Some(Decision::Deny)
    }

    /// Its instructions, unless the policy leaves the caller of `facts` nothing of it to use.
    pub fn instructions_for(&self, facts: &mut Facts) -> Option<&str> {
        let instructions = self.state.instructions.as_deref()?;
        let tools = self.tools.all.iter().map(|it| &it.matched);
        let mut matched_rules = tools.chain(self.prompts.all.iter().map(|it| &it.matched));
        let has_nothing =
            self.tools.all.is_empty() && self.prompts.all.is_empty() && self.uris.is_empty();
        let may_use = matched_rules.any(|matched| !matched.denies(facts))
            || self.resources.iter().any(|it| !self.denies_resource(&it.item.uri, facts))
            || self.templates.iter().any(|it| !self.denies_template(&it.item.uri_template, facts))
            || self.state.skills().any(|it| !self.denies_skill(it.name(), facts))
            || (has_nothing && !self.rules.of_name(self.name(), "*").denies(facts));
        may_use.then_some(instructions)
    }
}
