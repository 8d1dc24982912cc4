//! Makes one server's part of the catalog: decides of each definition whether a model may see it.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use mcplane_core::{
    json::{self, quote},
    suggest::nearest,
    types::{JsonObject, Prompt, Resource, ResourceTemplate, Tool},
};
use serde_json::json;

use super::{
    CHANGED, CatalogPrompt, CatalogTool, DENIED, NEW, ServerState, Withheld,
    definition::{Definition, Item, Known},
    skills::KnownSkill,
};
use crate::{
    Decision, Kind, ServerConfig, Status,
    config::{DIGEST, Facts, Target},
    guard::{
        names::{self, BUILTIN},
        pins::{Concealer, Pin, listing, views},
        rules::{Rules, WILDCARDS},
        ruling::{Ground, Ruling},
        scan::scan_definition,
    },
    upstream::{List, ListKind, Lists, State, Upstream},
};

/// How many tools of one server are named for having their output unchecked.
const MOST_WARNINGS: usize = 20;

/// Where a tool or prompt is in its part: in the list of its kind, or among what is withheld.
#[derive(Clone, Copy)]
pub(in crate::guard) enum Standing {
    Offered(usize),
    Withheld(usize),
}

/// The tools, or the prompts, of one server.
#[derive(Default)]
pub(in crate::guard) struct Names {
    /// The own name for each shown one, be it withheld.
    pub own: HashMap<String, String>,
    pub standings: HashMap<String, Standing>,
}

/// One server's part of the catalog.
pub(crate) struct Part {
    pub state: ServerState,
    pub tools: Vec<CatalogTool>,
    pub prompts: Vec<CatalogPrompt>,
    /// Whether its server has left the configuration.
    pub is_gone: bool,
    /// Those that are fit to be listed.
    pub resources: Vec<Arc<Definition<Resource>>>,
    pub templates: Vec<Arc<Definition<ResourceTemplate>>>,
    pub extensions: JsonObject,
    pub(in crate::guard) tool_names: Names,
    pub(in crate::guard) prompt_names: Names,
    /// The URIs and templates that it lists, with their places in `resources` or `templates`.
    pub(in crate::guard) uris: HashMap<String, Option<usize>>,
    pub(in crate::guard) schemes: HashSet<String>,
    /// The URIs of the views that its tools name.
    pub views: HashSet<String>,
    /// The views that the lists alone show not to be as they were pinned, with their places in `withheld`.
    pub(in crate::guard) withheld_views: HashMap<String, usize>,
    /// By the URIs of their folders.
    pub(in crate::guard) skills: HashMap<String, KnownSkill>,
    pub(in crate::guard) pin: Option<Arc<Pin>>,
    pub(in crate::guard) withheld: Vec<Withheld>,
    pub(in crate::guard) warnings: Vec<String>,
    /// The rules that match one of its tools or prompts.
    pub(super) matched_rules: BTreeSet<usize>,
    /// Whether all its tools are known.
    pub(super) is_whole: bool,
    /// All its tools and prompts, so that the next judgement need not work them out again.
    known_tools: Vec<Arc<Definition<Tool>>>,
    known_prompts: Vec<Arc<Definition<Prompt>>>,
}

impl Part {
    pub(super) fn starting(name: &str) -> Self {
        let (instructions, prompts, skills, offer, lists, error, problems) = Default::default();
        let state = ServerState {
            name: name.to_owned(),
            status: Status::Starting,
            is_pinned: false,
            is_replaced: false,
            instructions,
            prompts,
            skills,
            offer,
            lists,
            error,
            problems,
        };
        let (tools, prompts, resources, templates, extensions, tool_names, prompt_names, uris) =
            Default::default();
        let (schemes, views, withheld, warnings, matched_rules, known_tools, known_prompts) =
            Default::default();
        Self {
            state,
            tools,
            prompts,
            resources,
            templates,
            extensions,
            tool_names,
            prompt_names,
            uris,
            schemes,
            views,
            withheld_views: HashMap::new(),
            skills: HashMap::new(),
            pin: None,
            withheld,
            warnings,
            matched_rules,
            is_whole: false,
            is_gone: false,
            known_tools,
            known_prompts,
        }
    }

    pub(in crate::guard) fn gone(name: &str) -> Self {
        let mut part = Self { is_gone: true, ..Self::starting(name) };
        part.state.status = Status::Failed("it has left the configuration".into());
        part
    }

    /// A tool that its server has, even if it is withheld, with its shown name.
    pub(in crate::guard) fn known_tool(
        &self,
        own: &str,
    ) -> Option<(&Arc<Definition<Tool>>, &String)> {
        let shown = self.tool_names.own.iter().find(|(_, it)| *it == own)?.0;
        Some((self.known_tools.iter().find(|it| it.item.name == own)?, shown))
    }

    /// Whether a gateway's list of `kind` differs for this part and `other`.
    pub(in crate::guard) fn differs(&self, other: &Self, kind: ListKind) -> bool {
        fn all<T>(list: &[Arc<Definition<T>>]) -> impl Iterator<Item = *const Definition<T>> {
            list.iter().map(Arc::as_ptr)
        }
        let [own, others] = [self, other]
            .map(|it| it.tools.iter().map(|it| (&it.name, Arc::as_ptr(&it.definition))));
        let prompts = [self, other]
            .map(|it| it.prompts.iter().map(|it| (&it.name, Arc::as_ptr(&it.definition))));
        match (kind, prompts) {
            (ListKind::Tools, _) => own.ne(others),
            (ListKind::Prompts, [own, others]) => own.ne(others),
            (ListKind::Resources | ListKind::Skills, _) => {
                self.views != other.views
                    || self.state.skills != other.state.skills
                    || all(&self.resources).ne(all(&other.resources))
                    || all(&self.templates).ne(all(&other.templates))
            }
        }
    }

    /// Gives its place among what is withheld.
    pub(super) fn withhold(&mut self, kind: Kind, name: Option<&str>, reason: &str) -> usize {
        let (server, name) = (self.state.name.clone(), name.map(str::to_owned));
        self.withheld.push(Withheld { server, kind, name, reason: reason.to_owned() });
        self.withheld.len() - 1
    }

    fn withhold_view(&mut self, uri: &str, reason: &str) {
        if !self.withheld_views.contains_key(uri) {
            let at = self.withhold(Kind::View, Some(uri), reason);
            self.withheld_views.insert(uri.to_owned(), at);
        }
    }
}

/// A definition, and why it is withheld if it is.
type Judged<T> = (Arc<Definition<T>>, Option<&'static str>);

/// Keeps the definitions of `last` that are the same but for the order of their members, as those
/// of a pin are. Else the start of an idle server would change a model's prompt, and spoil its cache.
fn keep_listed<T: Item>(now: &mut [Judged<T>], last: &[Arc<Definition<T>>]) {
    let last: HashMap<_, _> = last.iter().map(|it| (it.item.id(), it)).collect();
    for (definition, _) in now {
        if let Some(&same) = last.get(definition.item.id())
            && same.pinned == definition.pinned
            && !same.json().contains(DIGEST)
        {
            *definition = same.clone();
        }
    }
}

/// Judges one server. All but the names of its tools and prompts depends on that server alone.
pub(in crate::guard) struct Judge<'a> {
    pub(super) config: &'a ServerConfig,
    pub(super) concealer: Concealer,
    pub(super) part: Part,
    tools: Vec<Judged<Tool>>,
    prompts: Vec<Judged<Prompt>>,
}

impl<'a> Judge<'a> {
    pub fn new(upstream: &'a Upstream, pin: Option<Arc<Pin>>, last: Arc<Part>) -> Self {
        let (config, state) = (&upstream.config, upstream.state());
        let (mut part, State { status, error, offer }) = (Part::starting(config.name()), state);
        part.is_whole = offer.as_ref().is_some_and(|it| it.lists.tools.problems.is_empty());
        part.state = ServerState {
            // Built-in tools are the program's own.
            is_pinned: pin.is_some() || (config.name() == BUILTIN && offer.is_some()),
            is_replaced: pin.as_ref().is_some_and(|pin| !pin.is_of(config)),
            problems: offer.iter().flat_map(|it| it.lists.problems()).cloned().collect(),
            status,
            error,
            offer,
            ..part.state
        };
        let (concealer, tools, prompts) = (Concealer::new(config), Vec::new(), Vec::new());
        part.pin = pin;
        let mut judge = Self { config, concealer, part, tools, prompts };
        let (tools, prompts) = (Known::new(&last.known_tools), Known::new(&last.known_prompts));
        let state = &judge.part.state;
        if let Some(offer) = state.offer.clone() {
            judge.tools = judge.listed(Kind::Tool, &offer.lists.tools, &tools);
            judge.withhold_new_views(&tools);
            judge.prompts = judge.listed(Kind::Prompt, &offer.lists.prompts, &prompts);
            if upstream.is_lazy() {
                keep_listed(&mut judge.tools, &last.known_tools);
                keep_listed(&mut judge.prompts, &last.known_prompts);
            }
            judge.instructions(offer.client.instructions());
            judge.resources(offer.lists, offer.client.capabilities().extensions.as_ref(), &last);
        } else if let Some(pin) =
            judge.part.pin.clone().filter(|_| state.is_listed_from_pin() && !state.is_replaced)
        {
            judge.part.is_whole = judge.part.state.status == Status::Idle;
            let concealer = &judge.concealer;
            judge.tools = pin
                .tools
                .values()
                .filter_map(|it| Some((tools.define_value(it, concealer)?, None)))
                .collect();
            judge.prompts = pin
                .prompts
                .values()
                .filter_map(|it| Some((prompts.define_value(it, concealer)?, None)))
                .collect();
            judge.part.state.instructions =
                pin.instructions.clone().filter(|text| !text.is_empty());
            judge.resources(listing::lists(&pin), listing::extensions(&pin), &last);
        }
        judge.withhold_changed_views();
        judge.tools.sort_by(|a, b| a.0.item.name.cmp(&b.0.item.name));
        judge
    }

    /// Why something is withheld, if it is. `matches` says whether a pin holds it as it is, and is
    /// `None` if the pin lacks it. A person who pinned a definition has seen its findings.
    pub(super) fn objection(
        &self,
        matches: impl FnOnce(&Pin) -> Option<bool>,
        is_flagged: bool,
    ) -> Option<&'static str> {
        let Some(pin) = &self.part.pin else {
            return (is_flagged && self.config.name() != BUILTIN)
                .then_some("it shows signs of poisoning, and awaits the user's approval");
        };
        match matches(pin) {
            _ if self.part.state.is_replaced => Some(
                "its server's command or URL has changed since it was pinned, and awaits the user's approval",
            ),
            None => Some(NEW),
            Some(false) => Some(CHANGED),
            Some(true) => None,
        }
    }

    fn listed<T: Item>(&self, kind: Kind, list: &List<T>, known: &Known<'_, T>) -> Vec<Judged<T>> {
        let judge = |(item, text): (&T, &str)| {
            // An exempt member has its pinned value, so the server can say nothing new through it.
            let restored =
                self.part.pin.as_ref().and_then(|pin| pin.restore(kind, item.id(), || json!(item)));
            let restored = restored.and_then(|value| known.define_value(&value, &self.concealer));
            let definition = restored.unwrap_or_else(|| known.define(item, text, &self.concealer));
            let matches = |pin: &Pin| {
                let pinned = pin.list(kind).get(item.id())?;
                Some(
                    definition.is_pinned_as(pinned)
                        || views::without_view(pinned)
                            .is_some_and(|it| definition.is_pinned_as(&json::settled(it))),
                )
            };
            let objection =
                self.objection(matches, self.part.pin.is_none() && definition.is_flagged());
            (definition, objection)
        };
        list.items.iter().zip(list.texts.iter().map(AsRef::as_ref)).map(judge).collect()
    }

    /// Many servers name a tool's view only to a client that shows views. If the pin was made by one that
    /// does not, such a tool is offered as it was pinned, without its view.
    fn withhold_new_views(&mut self, known: &Known<'_, Tool>) {
        let Some(pin) = self.part.pin.clone().filter(|pin| pin.views.is_none()) else { return };
        for (definition, objection) in self.tools.iter_mut().filter(|it| it.1 == Some(CHANGED)) {
            let plain = views::without_view(&json!(definition.item))
                .and_then(|it| known.define_value(&it, &self.concealer));
            if let Some(plain) = plain.filter(|it| {
                pin.tools.get(&it.item.name).is_some_and(|pinned| it.is_pinned_as(pinned))
            }) {
                views::named(definition.item.meta.as_ref())
                    .for_each(|uri| self.part.withhold_view(uri, NEW));
                (*definition, *objection) = (plain, None);
            }
        }
    }

    /// A host may take a view's policy from the list of resources, so that is held to the pin too.
    fn withhold_changed_views(&mut self) {
        let Some(pin) = self.part.pin.clone().filter(|pin| pin.views.is_some()) else { return };
        for resource in self.part.resources.clone() {
            let Resource { uri, meta, .. } = &resource.item;
            let is_changed = |pinned: &serde_json::Value| {
                pinned[views::LISTED_META] != self.concealer.pinned(json!(meta))
            };
            if pin.list(Kind::View).get(uri).is_some_and(is_changed) {
                self.part.withhold_view(uri, CHANGED);
                self.part.uris.insert(uri.clone(), None);
            }
        }
        let Part { resources, withheld_views, uris, .. } = &mut self.part;
        resources.retain(|it| !withheld_views.contains_key(&it.item.uri));
        uris.extend(resources.iter().zip(0..).map(|(it, at)| (it.item.uri.clone(), Some(at))));
    }

    fn instructions(&mut self, text: Option<&str>) {
        let Some(text) = text.filter(|text| !text.is_empty()) else { return };
        let text = self
            .part
            .pin
            .as_ref()
            .and_then(|pin| pin.exempt_instructions())
            .unwrap_or(text)
            .to_owned();
        let matches =
            |pin: &Pin| pin.instructions.as_ref().map(|it| *it == self.concealer.text(&text));
        match self.objection(matches, !scan_definition("", &json!(text)).is_empty()) {
            Some(reason) => _ = self.part.withhold(Kind::Instructions, None, reason),
            None => self.part.state.instructions = Some(text),
        }
    }

    /// Resources, templates and extensions are not pinned. Those that are flagged are not listed.
    fn resources(&mut self, lists: Lists, extensions: Option<&JsonObject>, last: &Part) {
        fn fit<T: Item>(
            list: &List<T>,
            last: &[Arc<Definition<T>>],
            concealer: &Concealer,
        ) -> Vec<Arc<Definition<T>>> {
            let known = Known::new(last);
            let all = list
                .items
                .iter()
                .zip(&list.texts)
                .map(|(it, text)| known.define(it, text, concealer));
            all.filter(|it| !it.is_flagged()).collect()
        }
        let part = &mut self.part;
        if part.state.is_replaced {
            return;
        }
        part.resources = fit(&lists.resources, &last.resources, &self.concealer);
        part.templates = fit(&lists.templates, &last.templates, &self.concealer);
        let flagged = lists.resources.items.len() + lists.templates.items.len()
            - part.resources.len()
            - part.templates.len();
        part.state.problems.extend((flagged > 0).then(|| format!("{flagged} of its resources or templates show signs of poisoning, and are not listed; `mcplane check` names them")));
        let uris = lists.resources.items.iter().map(|it| &it.uri);
        part.schemes =
            uris.clone().filter_map(|uri| Some(uri.split(':').next()?.to_owned())).collect();
        part.uris = uris.map(|uri| (uri.clone(), None)).collect();
        part.uris.extend(
            part.templates.iter().zip(0..).map(|(it, at)| (it.item.id().to_owned(), Some(at))),
        );
        part.uris.extend(
            part.resources.iter().zip(0..).map(|(it, at)| (it.item.id().to_owned(), Some(at))),
        );
        part.state.lists = lists;
        part.extensions = extensions.cloned().unwrap_or_default();
        part.extensions
            .retain(|id, it| it.is_object() && scan_definition("", &json!([id, it])).is_empty());
    }

    /// Names the tools and prompts of a family of servers, and applies the policy.
    pub fn together(mut family: Vec<Self>, rules: &Rules) -> Vec<Part> {
        fn named<T: Item>(
            family: &[Judge<'_>],
            of: impl for<'a> Fn(&'a Judge<'_>) -> &'a [Judged<T>],
        ) -> Vec<String> {
            let all = family
                .iter()
                .flat_map(|it| of(it).iter().map(|(own, _)| (it.config.name(), own.item.id())));
            names::assign(&all.collect::<Vec<_>>())
        }
        let mut tool_names = named(&family, |it| &it.tools).into_iter();
        let mut prompt_names = named(&family, |it| &it.prompts).into_iter();
        let mut taken = HashSet::new();
        for judge in &mut family {
            for (tool, name) in std::mem::take(&mut judge.tools).into_iter().zip(&mut tool_names) {
                judge.add_tool(tool, name, rules, &mut taken);
            }
            for (prompt, name) in
                std::mem::take(&mut judge.prompts).into_iter().zip(&mut prompt_names)
            {
                judge.add_prompt(prompt, name, rules);
            }
            judge.warn_of_unknown_tools();
            judge.add_skills(rules);
            if judge.part.pin.as_ref().is_some_and(|pin| pin.views.is_none())
                && judge.part.views.iter().any(|it| views::is_served(it))
            {
                let server = judge.config.name();
                judge.part.warnings.push(format!("the pin of {server:?} does not hold its views, so they pass unchecked; `mcplane lock` pins them"));
            }
        }
        family.into_iter().map(|judge| judge.part).collect()
    }

    fn add_tool(
        &mut self,
        (definition, objection): Judged<Tool>,
        name: String,
        rules: &Rules,
        taken: &mut HashSet<String>,
    ) {
        let (part, server, tool) = (&mut self.part, self.config.name(), &definition.item);
        let matching = rules.matching(Target::Tool, server, &tool.name, &name);
        let ruling =
            Arc::new(ruling_of_tool(rules, &matching, self.config, tool, part.pin.is_some()));
        // A rule for many tools may well name an argument that only some have.
        for rule in matching
            .iter()
            .map(|at| &rules.policy.rules[*at].1)
            .filter(|it| !it.pattern.contains(WILDCARDS))
        {
            let unknown =
                rule.condition.as_ref().and_then(|it| it.unknown_argument(&tool.input_schema));
            part.warnings.extend(unknown.map(|it| format!("the rule for the {rule} names {it:?}, which is no argument of that tool of {server:?}")));
        }
        let decision = ruling.decide(&mut Facts::default()).decision;
        part.matched_rules.extend(matching);
        let reason = match (objection, &definition.flaws[0]) {
            _ if decision == Decision::Deny => Some(DENIED.to_owned()),
            (Some(objection), _) => Some(objection.to_owned()),
            (_, Some(cause)) => Some(format!(
                "its arguments could not be checked: {}",
                quote(&self.concealer.hide(cause))
            )),
            _ if !taken.insert(name.clone()) => Some("another tool has its name".to_owned()),
            _ => None,
        };
        let standing = match reason {
            Some(reason) => {
                Standing::Withheld(part.withhold(Kind::Tool, Some(&tool.name), &reason))
            }
            None => {
                if let Some(cause) =
                    definition.flaws[1].as_ref().filter(|_| part.warnings.len() < MOST_WARNINGS)
                {
                    part.warnings.push(unchecked_output(
                        server,
                        &tool.name,
                        &self.concealer.hide(cause),
                    ));
                }
                part.views.extend(views::named(tool.meta.as_ref()).map(str::to_owned));
                let (server, definition) = (server.to_owned(), definition.clone());
                part.tools.push(CatalogTool {
                    name: name.clone(),
                    server,
                    decision,
                    ruling,
                    is_view_only: mcplane_apps::is_view_only(tool),
                    definition,
                });
                Standing::Offered(part.tools.len() - 1)
            }
        };
        part.tool_names.add(name, &tool.name, standing);
        part.known_tools.push(definition);
    }

    fn add_prompt(&mut self, (definition, objection): Judged<Prompt>, name: String, rules: &Rules) {
        let (part, own) = (&mut self.part, &definition.item.name);
        let matching = rules.matching(Target::Prompt, self.config.name(), own, &name);
        let ruling = Arc::new(rules.ruling(Target::Prompt, &matching));
        part.matched_rules.extend(matching);
        let standing = match ruling.denies(&mut Facts::default()).then_some(DENIED).or(objection) {
            Some(reason) => Standing::Withheld(part.withhold(Kind::Prompt, Some(own), reason)),
            None => {
                part.state.prompts.push(definition.item.clone());
                part.prompts.push(CatalogPrompt {
                    name: name.clone(),
                    definition: definition.clone(),
                    ruling,
                });
                Standing::Offered(part.prompts.len() - 1)
            }
        };
        part.prompt_names.add(name, own, standing);
        part.known_prompts.push(definition);
    }

    /// A misspelt name in `disabled_tools` disables nothing.
    fn warn_of_unknown_tools(&mut self) {
        let (Part { tool_names, warnings, is_whole, .. }, server) =
            (&mut self.part, self.config.name());
        let unknown = self
            .config
            .named_tools()
            .iter()
            .filter(|it| *is_whole && !tool_names.standings.contains_key(&it.1));
        for (key, name) in unknown.take(MOST_WARNINGS) {
            let hint = nearest(name, tool_names.standings.keys().map(String::as_str))
                .map(|it| format!(". Did you mean {}?", quote(it)));
            warnings.push(format!(
                "`{key}` of {server:?} names {}, which is no tool of it{}",
                quote(name),
                hint.unwrap_or_default()
            ));
        }
    }
}

/// What the rules at the places `matching`, its server's entry and its pin say of a tool.
pub(in crate::guard) fn ruling_of_tool(
    rules: &Rules,
    matching: &[usize],
    config: &ServerConfig,
    tool: &Tool,
    is_pinned: bool,
) -> Ruling {
    let (is_built_in, hint) =
        (config.name() == BUILTIN, tool.annotations.as_ref().and_then(|it| it.read_only_hint));
    let only_reads = hint == Some(true) && (is_built_in || !rules.policy.distrusts_read_only);
    let (decision, ground) = match only_reads {
        true if is_built_in => (Decision::Allow, Ground::OnlyReads("builtin")),
        true if is_pinned => (Decision::Allow, Ground::OnlyReads("pinned")),
        _ if rules.policy.host_asks => (Decision::Allow, Ground::HostAsks),
        _ => (Decision::Ask, Ground::Usual),
    };
    let ruling = rules.ruling(Target::Tool, matching).or(decision, ground);
    ruling
        .at_least(config.floor(&tool.name, only_reads))
        .with_annotations(|| json!(tool.annotations))
}

impl Names {
    fn add(&mut self, shown: String, own: &str, standing: Standing) {
        self.own.entry(shown).or_insert_with(|| own.to_owned());
        self.standings.entry(own.to_owned()).or_insert(standing);
    }
}

fn unchecked_output(server: &str, tool: &str, cause: &str) -> String {
    json::one_line(&format!(
        "the output of the tool {} of {server:?} is not checked: {cause}",
        quote(tool)
    ))
}
