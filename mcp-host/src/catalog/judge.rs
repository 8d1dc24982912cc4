//! Makes one server's part of the catalog: decides of each definition whether a model may see it.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use mcplane_core::{
    json::{self, quote},
    types::{JsonObject, Prompt, Resource, Tool},
};
use serde_json::json;

use super::{
    Objection, Part, ServerId, Target,
    definition::{Definer, Definition, Item},
    part::template_start,
    suspicion,
    tool_rules::{only_reads, rules_of_tool},
};
use crate::{
    Kind, Status,
    config::DIGEST,
    exit::Exit,
    names,
    pins::{Pin, listing, views},
    policy::{Facts, Rules, Topic},
    scan::scan_definition,
    upstream::{Hindrance, List, Lists, Upstream, UpstreamState},
};

/// How many tools of one server are named for having their output unchecked.
const MOST_WARNINGS: usize = 20;

/// A definition, and why it is withheld if it is.
type Judged<T> = (Arc<Definition<T>>, Option<Objection>);

/// Keeps the definitions of `last` that are the same but for the order of their members, as those
/// of a pin are. Else the start of a pinned server would change a model's prompt, and spoil its cache.
fn keep_listed<'a, T: Item + 'a>(
    now: &mut [Judged<T>],
    last: impl Iterator<Item = &'a Arc<Definition<T>>>,
) {
    let last: HashMap<_, _> = last.map(|it| (it.item.id(), it)).collect();
    for (definition, _) in now.iter_mut().filter(|it| !it.0.has_secret()) {
        if let Some(&same) = last.get(definition.item.id())
            && same.pinned == definition.pinned
            && !same.json().contains(DIGEST)
        {
            *definition = same.clone();
        }
    }
}

/// Judges one server. All but the names of its tools and prompts depends on that server alone.
pub(crate) struct Judge<'a> {
    pub(super) part: Part,
    exit: &'a Exit,
    tools: Vec<Judged<Tool>>,
    prompts: Vec<Judged<Prompt>>,
}

impl<'a> Judge<'a> {
    /// `last` is the server's part until now, whose definitions need not be worked out again.
    pub fn new(
        id: ServerId,
        upstream: &Upstream,
        pin: Option<Arc<Pin>>,
        last: Option<&Part>,
        rules: &Arc<Rules>,
        exit: &'a Exit,
    ) -> Self {
        let UpstreamState { status, error, offer, hindrance } = upstream.state();
        let mut part = Part::empty(id, upstream.config.clone(), rules.clone());
        part.is_whole = offer.as_ref().is_some_and(|it| it.lists.tools.problems.is_empty());
        // Built-in tools are the program's own.
        part.state.is_pinned = pin.is_some() || (part.config.is_built_in && offer.is_some());
        part.state.problems = offer.iter().flat_map(|it| it.lists.problems()).cloned().collect();
        part.awaits_account = upstream.borrows() && pin.is_none() && offer.is_none();
        part.state.status = status;
        part.state.error = error;
        part.state.offer = offer;
        part.pin = pin;
        if let Some(hindrance) = hindrance.filter(|it| *it != Hindrance::NoPin) {
            part.withhold(Kind::Source, None, Objection::HeldBack(hindrance));
        }

        let concealer = part.concealer.clone();
        let last_tools = || last.into_iter().flat_map(|it| it.tools.definitions());
        let last_prompts = || last.into_iter().flat_map(|it| it.prompts.definitions());
        let tools = Definer::new(last_tools(), &concealer, exit);
        let prompts = Definer::new(last_prompts(), &concealer, exit);
        let mut judge = Self { part, exit, tools: Vec::new(), prompts: Vec::new() };
        if let Some(offer) = judge.part.state.offer.clone() {
            judge.tools = judge.listed(Kind::Tool, &offer.lists.tools, &tools);
            judge.withhold_new_views(&tools);
            judge.prompts = judge.listed(Kind::Prompt, &offer.lists.prompts, &prompts);
            if upstream.is_lazy() {
                keep_listed(&mut judge.tools, last_tools());
                keep_listed(&mut judge.prompts, last_prompts());
            }
            judge.instructions(offer.about.instructions.as_deref());
            judge.resources(offer.lists, offer.about.capabilities.extensions.as_ref(), last);
        } else if let Some(pin) = judge.part.pin.clone().filter(|_| judge.is_listed_from_pin()) {
            judge.part.is_whole = true;
            judge.tools =
                pin.tools.values().filter_map(|it| Some((tools.define_value(it)?, None))).collect();
            judge.prompts = pin
                .prompts
                .values()
                .filter_map(|it| Some((prompts.define_value(it)?, None)))
                .collect();
            judge.part.state.instructions = pin
                .instructions
                .as_deref()
                .filter(|text| !text.is_empty())
                .map(|text| exit.text(text));
            judge.resources(listing::lists(&pin), listing::extensions(&pin), last);
        }
        judge.withhold_changed_views();
        judge.tools.sort_by(|a, b| a.0.item.name.cmp(&b.0.item.name));
        judge
    }

    /// Whether the server has not spoken yet, and so is taken to be as it was pinned.
    pub(super) fn is_listed_from_pin(&self) -> bool {
        let state = &self.part.state;
        state.offer.is_none() && matches!(state.status, Status::Starting | Status::Idle)
    }

    /// Why something is withheld, if it is. `matches` says whether a pin holds it as it is, and is
    /// `None` if the pin lacks it. A person who pinned a definition has seen its findings.
    pub(super) fn objection(
        &self,
        matches: impl FnOnce(&Pin) -> Option<bool>,
        is_flagged: impl FnOnce() -> bool,
    ) -> Option<Objection> {
        match self.part.pin.as_deref().map(matches) {
            None => (!self.part.config.is_built_in && is_flagged()).then_some(Objection::Flagged),
            Some(None) => Some(Objection::New),
            Some(Some(false)) => Some(Objection::Changed),
            Some(Some(true)) => None,
        }
    }

    fn listed<T: Item>(
        &self,
        kind: Kind,
        list: &List<T>,
        definer: &Definer<'_, T>,
    ) -> Vec<Judged<T>> {
        let judge = |(item, text): (&T, &str)| {
            // An exempt member has its pinned value, so the server can say nothing new through it.
            let restored =
                self.part.pin.as_ref().and_then(|pin| pin.restore(kind, item.id(), || json!(item)));
            let restored = restored.and_then(|value| definer.define_value(&value));
            let definition = restored.unwrap_or_else(|| definer.define(item, text));
            let matches = |pin: &Pin| {
                let pinned = pin.list(kind).get(item.id())?;
                let without_view = || views::without_view(pinned).map(json::settled);
                Some(
                    definition.is_pinned_as(pinned)
                        || without_view().is_some_and(|it| definition.is_pinned_as(&it)),
                )
            };
            let objection = self.objection(matches, || definition.is_flagged());
            (definition, objection)
        };
        list.items.iter().zip(list.texts.iter().map(AsRef::as_ref)).map(judge).collect()
    }

    /// Many servers name a tool's view only to a client that shows views. If the pin was made by one that
    /// does not, such a tool is offered as it was pinned, without its view.
    fn withhold_new_views(&mut self, definer: &Definer<'_, Tool>) {
        let Some(pin) = self.part.pin.clone().filter(|pin| pin.views.is_none()) else { return };
        let is_pinned = |it: &Arc<Definition<Tool>>| {
            pin.tools.get(&it.item.name).is_some_and(|pinned| it.is_pinned_as(pinned))
        };
        for judged in self.tools.iter_mut().filter(|it| it.1 == Some(Objection::Changed)) {
            let plain =
                views::without_view(&json!(judged.0.item)).and_then(|it| definer.define_value(&it));
            if let Some(plain) = plain.filter(is_pinned) {
                for uri in views::named(judged.0.item.meta.as_ref()) {
                    withhold_view(&mut self.part, uri, Objection::New);
                }
                *judged = (plain, None);
            }
        }
    }

    /// A host may take a view's policy from the list of resources, so that is held to the pin too.
    fn withhold_changed_views(&mut self) {
        let Some(pin) = self.part.pin.clone().filter(|pin| pin.views.is_some()) else { return };
        for resource in self.part.resources.clone() {
            let Resource { uri, meta, .. } = &resource.item;
            let is_changed = |pinned: &serde_json::Value| {
                pinned[views::LISTED_META] != self.part.concealer.pinned(json!(meta))
            };
            if pin.list(Kind::View).get(uri).is_some_and(is_changed) {
                withhold_view(&mut self.part, uri, Objection::Changed);
                self.part.uris.insert(uri.clone(), None);
            }
        }
        let Part { resources, withheld_views, uris, .. } = &mut self.part;
        resources.retain(|it| !withheld_views.contains_key(&it.item.uri));
        uris.extend(resources.iter().zip(0..).map(|(it, at)| (it.item.uri.clone(), Some(at))));
    }

    fn instructions(&mut self, text: Option<&str>) {
        let Some(text) = text.filter(|text| !text.is_empty()) else { return };
        let pin = self.part.pin.clone();
        let text = pin.as_ref().and_then(|pin| pin.exempt_instructions()).unwrap_or(text);
        let matches =
            |pin: &Pin| pin.instructions.as_ref().map(|it| *it == self.part.concealer.text(text));
        match self.objection(matches, || !scan_definition("", &json!(text)).is_empty()) {
            Some(objection) => drop(self.part.withhold(Kind::Instructions, None, objection)),
            None => self.part.state.instructions = Some(self.exit.text(text)),
        }
    }

    /// The definitions of a list of resources or templates. The list itself loses its secrets.
    fn defined<T: Item>(
        &self,
        list: &mut Arc<List<T>>,
        last: Option<&[Arc<Definition<T>>]>,
    ) -> Vec<Arc<Definition<T>>> {
        let definer = Definer::new(last.unwrap_or_default(), &self.part.concealer, self.exit);
        let all = Vec::from_iter(
            list.items.iter().zip(&list.texts).map(|(it, text)| definer.define(it, text)),
        );
        if all.iter().any(|it| it.has_secret()) {
            *list = Arc::new(List {
                items: all.iter().map(|it| it.item.clone()).collect(),
                ..List::default()
            });
        }
        all.into_iter().filter(|it| !it.is_flagged()).collect()
    }

    /// Resources, templates and extensions are not pinned. Those that are flagged are not listed.
    fn resources(
        &mut self,
        mut lists: Lists,
        extensions: Option<&JsonObject>,
        last: Option<&Part>,
    ) {
        self.part.resources = self.defined(&mut lists.resources, last.map(|it| &it.resources[..]));
        self.part.templates = self.defined(&mut lists.templates, last.map(|it| &it.templates[..]));
        let part = &mut self.part;
        let flagged = lists.resources.items.len() + lists.templates.items.len()
            - part.resources.len()
            - part.templates.len();
        if flagged > 0 {
            part.state.problems.push(format!("{flagged} of its resources or templates show signs of poisoning, and are not listed; `mcplane check` names them"));
        }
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
        let templates = lists.templates.items.iter();
        part.template_starts =
            templates.map(|it| template_start(&it.uri_template).to_owned()).collect();
        part.state.lists = lists;
        part.extensions = extensions.cloned().unwrap_or_default();
        part.extensions.retain(|id, settings| {
            let (entry, text) = (json!([id, settings]), settings.to_string());
            settings.is_object()
                && scan_definition("", &entry).is_empty()
                && self.exit.data(&text) == text
        });
    }

    /// Names the tools and prompts of a family of servers, and applies the policy.
    pub fn together(mut family: Vec<Self>) -> Vec<Part> {
        let tools = family.iter().flat_map(|Judge { part, tools, .. }| {
            let own = tools.iter().map(|(tool, _)| tool.item.id());
            own.map(|own| (part.name(), part.config.new_name(own).unwrap_or(own)))
        });
        let prompts = family.iter().flat_map(|Judge { part, prompts, .. }| {
            prompts.iter().map(|(prompt, _)| (part.name(), prompt.item.id()))
        });
        let mut tool_names = names::assign(&Vec::from_iter(tools)).into_iter();
        let mut prompt_names = names::assign(&Vec::from_iter(prompts)).into_iter();
        let mut taken = HashSet::new();
        for judge in &mut family {
            let mut on_arguments = Vec::new();
            for (tool, name) in std::mem::take(&mut judge.tools).into_iter().zip(&mut tool_names) {
                judge.add_tool(tool, name, &mut taken, &mut on_arguments);
            }
            for (prompt, name) in
                std::mem::take(&mut judge.prompts).into_iter().zip(&mut prompt_names)
            {
                judge.add_prompt(prompt, name);
            }
            judge.add_skills();
            let part = &mut judge.part;
            suspicion::find(part, &on_arguments);
            if part.pin.as_ref().is_some_and(|pin| pin.views.is_none())
                && part.views.iter().any(|it| views::is_served(it))
            {
                part.warnings.push(format!("the pin of {:?} does not hold its views, so they pass unchecked; `mcplane lock` pins them", part.name()));
            }
        }
        family.into_iter().map(|judge| judge.part).collect()
    }

    /// `on_arguments` gets each rule for it that names an argument, with the tool's place.
    fn add_tool(
        &mut self,
        (definition, objection): Judged<Tool>,
        name: String,
        taken: &mut HashSet<String>,
        on_arguments: &mut Vec<(usize, usize)>,
    ) {
        let (part, tool) = (&mut self.part, &definition.item);
        let (rules, is_pinned) = (part.rules.clone(), part.pin.is_some());
        let has_lost_name = part.config.gives_away(&tool.name);
        let name = if has_lost_name { names::hashed(part.name(), &tool.name) } else { name };
        let matching =
            rules.matching_tool(part.name(), &tool.name, part.config.new_name(&tool.name), &name);
        let matched = rules_of_tool(&rules, &matching, &part.config, tool, is_pinned);
        let conditional =
            matching.iter().filter(|at| rules.policy.rules[**at].1.condition.is_some());
        on_arguments.extend(conditional.map(|rule| (*rule, part.tools.all.len())));
        part.matched_rules.extend(matching);

        let unchecked = || {
            let cause = definition.flaws[0].as_ref()?;
            Some(Objection::Unchecked(quote(&self.exit.redact(cause))))
        };
        let objection = (matched.denies(&mut Facts::default()).then_some(Objection::Denied))
            .or(objection)
            .or_else(unchecked)
            .or_else(|| {
                (has_lost_name || !taken.insert(name.clone())).then_some(Objection::NameTaken)
            });
        if let Some(objection) = &objection {
            part.withhold(Kind::Tool, Some(&tool.name), objection.clone());
        } else {
            part.views.extend(views::named(tool.meta.as_ref()).map(str::to_owned));
            if let Some(cause) =
                definition.flaws[1].as_ref().filter(|_| part.warnings.len() < MOST_WARNINGS)
            {
                part.warnings.push(json::one_line(&format!(
                    "the output of the tool {} of {:?} is not checked: {}",
                    quote(&tool.name),
                    part.name(),
                    self.exit.redact(cause)
                )));
            }
        }
        let definer = Definer::new([], &part.concealer, self.exit);
        let overridden = part
            .config
            .overrides
            .get(&tool.name)
            .and_then(|it| definer.overridden(&definition, it));
        part.tools.add(Target {
            listed: overridden.unwrap_or_else(|| definition.clone()),
            name,
            matched: Arc::new(matched),
            objection,
            is_view_only: mcplane_apps::is_view_only(tool),
            only_reads: only_reads(&rules, &part.config, tool, is_pinned),
            definition,
        });
    }

    fn add_prompt(&mut self, (definition, objection): Judged<Prompt>, name: String) {
        let (part, own) = (&mut self.part, &definition.item.name);
        let matching = part.rules.matching(Topic::Prompt, part.name(), own, &name);
        let matched = Arc::new(part.rules.matched_rules(Topic::Prompt, &matching));
        part.matched_rules.extend(matching);
        let objection =
            matched.denies(&mut Facts::default()).then_some(Objection::Denied).or(objection);
        match &objection {
            Some(objection) => drop(part.withhold(Kind::Prompt, Some(own), objection.clone())),
            None => part.state.prompts.push(definition.item.clone()),
        }
        let target = Target {
            name,
            listed: definition.clone(),
            definition,
            matched,
            objection,
            is_view_only: false,
            only_reads: false,
        };
        part.prompts.add(target);
    }
}

fn withhold_view(part: &mut Part, uri: &str, objection: Objection) {
    if !part.withheld_views.contains_key(uri) {
        let withheld = part.withhold(Kind::View, Some(uri), objection);
        part.withheld_views.insert(uri.to_owned(), withheld);
    }
}
