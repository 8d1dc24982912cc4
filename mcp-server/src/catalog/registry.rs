//! The routes, sources, methods and extensions that a server has at this moment.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use mcplane_core::{
    suggest::nearest,
    types::{Change, JsonObject},
};

use super::templates::TemplateIndex;
use crate::{
    Item, Router, caller,
    route::{Entry, Extension, Method, Ready},
    source::{Claims, Kind, Pattern, SourceEntry},
    state::State,
};

/// What a server has told clients that it offers. It only grows, as sessions rely on it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Offered {
    pub tools: bool,
    pub resources: bool,
    pub prompts: bool,
    pub completions: bool,
}

impl Offered {
    pub const ALL: Self = Self { tools: true, resources: true, prompts: true, completions: true };

    pub fn covers(self, change: &Change) -> bool {
        match change {
            Change::Tools => self.tools,
            Change::Prompts => self.prompts,
            _ => self.resources,
        }
    }

    fn add(&mut self, kind: Kind) {
        match kind {
            Kind::Tool => self.tools = true,
            Kind::Resource | Kind::Template => self.resources = true,
            Kind::Prompt => self.prompts = true,
        }
    }
}

/// What answers for a name or a URI.
pub(crate) enum Owner {
    /// A mounted function, with the variables of its template.
    Route(Arc<Entry>, JsonObject),
    Source(Arc<SourceEntry>),
}

#[derive(Default)]
struct Table {
    by_id: HashMap<String, Arc<Entry>, foldhash::fast::RandomState>,
    in_order: BTreeMap<u64, Arc<Entry>>,
    /// The source of each claim, by the claim as it is written.
    claimed: HashMap<String, Arc<SourceEntry>>,
    /// The claims that are not whole names.
    patterns: Vec<(Pattern, Arc<SourceEntry>)>,
}

#[derive(Default)]
pub(crate) struct Registry {
    tables: [Table; 4],
    templates: TemplateIndex,
    last_serial: u64,
    /// In the order of their serials.
    pub sources: Vec<Arc<SourceEntry>>,
    pub methods: HashMap<String, Arc<Method>>,
    pub extensions: Vec<Extension>,
    pub offered: Offered,
    /// Each scope that a route has ever had.
    pub scopes: BTreeSet<String>,
    /// Whether any route, and any resource, has ever had a rule of its own.
    pub has_rules: bool,
    pub has_resource_rules: bool,
}

/// The parts of a router that are sound in themselves, and what is wrong with the others.
#[derive(Default)]
pub(super) struct Checked {
    entries: Vec<Entry>,
    methods: Vec<Method>,
    sources: Vec<SourceEntry>,
    extensions: Vec<Extension>,
    needed_resources: Vec<(String, String)>,
    problems: Vec<String>,
}

impl Checked {
    pub fn new(router: Router, state: &State) -> Self {
        let (parts, mut checked) = (router.into_parts(), Self::default());
        let built_in = parts.extensions.iter().filter_map(|it| it.built_in).flat_map(|make| make());
        for route in parts.routes.into_iter().chain(built_in) {
            let name = route.describe();
            match route.check(state) {
                Ok(Ready::Entry(entry)) => checked.entries.push(*entry),
                Ok(Ready::Method(method)) => checked.methods.push(*method),
                Err(problem) => checked.problems.push(format!("{name}: {problem}")),
            }
        }
        for mount in parts.sources {
            match mount.check(state) {
                Ok(source) => {
                    let problems = source.claims.problems.iter().cloned();
                    let problems = problems.chain(caller::check_scopes(&source.scopes).err());
                    checked
                        .problems
                        .extend(problems.map(|it| format!("{}: {it}", describe(&source))));
                    checked.sources.push(source);
                }
                Err(problems) => checked.problems.extend(problems),
            }
        }
        checked.problems.extend(parts.extensions.iter().filter_map(Extension::problem));
        checked.problems.extend(parts.problems);
        Self { extensions: parts.extensions, needed_resources: parts.needed_resources, ..checked }
    }
}

fn describe(source: &SourceEntry) -> String {
    format!("the source `{}`", source.claims.name)
}

impl Registry {
    /// Each name that two things want, here or in `new`, with both of them.
    fn conflicts(&self, new: &Checked) -> Vec<String> {
        let (mut wanted, mut problems) = (HashMap::new(), Vec::new());
        let mut want = |noun: &'static str, id: String, owner: String, holder: Option<String>| {
            if let Some(other) = wanted.insert((noun, id.clone()), owner.clone()).or(holder) {
                let advice = match noun {
                    "tool" | "prompt" => "rename one, or nest its router",
                    "claimed method" => "join the two into one",
                    _ => "rename one",
                };
                problems.push(format!(
                    "{noun} `{id}`: it is mounted twice, by {other} and by {owner}; {advice}"
                ));
            }
        };
        let holder = |kind: Kind, id: &str| {
            let claimed = || self.table(kind.claimed_as()).claimed.get(id).map(|it| describe(it));
            self.get(kind, id).map(|entry| entry.handler.origin.to_string()).or_else(claimed)
        };
        for Entry { definition, handler, .. } in &new.entries {
            let (kind, id) = (definition.item().kind(), definition.id());
            want(kind.noun(), id.to_owned(), handler.origin.to_string(), holder(kind, id));
        }
        for source in &new.sources {
            let kinds = source.claims.patterns.iter().map(|(kind, pattern)| match pattern {
                Pattern::Template(..) => (Kind::Template, pattern.to_string()),
                _ => (*kind, pattern.to_string()),
            });
            let mut own = HashSet::new();
            for (kind, id) in kinds.filter(|claim| own.insert(claim.clone())) {
                let holder = holder(kind, &id);
                want(kind.noun(), id, describe(source), holder);
            }
        }
        for source in self.sources.iter().map(|it| &**it).chain(&new.sources) {
            let names = source.claims.methods.iter().filter(|it| matches!(it, Pattern::Whole(_)));
            for name in names.map(Pattern::to_string).collect::<BTreeSet<_>>() {
                want("claimed method", name, describe(source), None);
            }
        }
        for method in new.methods.iter().filter(|method| !method.is_built_in) {
            let holder = self.methods.get(&method.name).map(|it| it.handler.origin.to_string());
            want("method", method.name.clone(), method.handler.origin.to_string(), holder);
        }
        for (index, extension) in new.extensions.iter().enumerate() {
            let mut earlier = self.extensions.iter().chain(&new.extensions[..index]);
            if let Some(other) =
                earlier.find(|it| it.id == extension.id && it.settings != extension.settings)
            {
                problems.push(format!(
                    "extension `{}`: it has two different settings, {} and {}; keep one",
                    extension.id, other.settings, extension.settings
                ));
            }
        }
        problems
    }

    /// Each resource that a route of `new` needs, and that nothing here or in `new` serves.
    fn missing_resources(&self, new: &Checked) -> Vec<String> {
        if new.needed_resources.is_empty() {
            return Vec::new();
        }
        let all = new.entries.iter().map(|entry| entry.definition.item());
        let fixed: BTreeSet<_> =
            all.filter(|it| it.kind() == Kind::Resource).map(Item::id).collect();
        let templates: Vec<_> = new.entries.iter().filter_map(|it| it.template.as_ref()).collect();
        let claims = new.sources.iter().flat_map(|source| &source.claims.patterns);
        let is_served = |uri: &str| {
            fixed.contains(uri)
                || self.owner(Kind::Resource, uri).is_some()
                || templates.iter().any(|template| template.matches(uri).is_some())
                || claims
                    .clone()
                    .any(|(kind, it)| *kind == Kind::Resource && it.fit(*kind, uri).is_some())
        };
        let problem = |(route, uri): &(String, String)| {
            let advice = nearest(uri, fixed.iter().copied())
                .map_or("mount it".into(), |it| format!("did you mean `{it}`?"));
            format!("{route}: it needs the resource `{uri}`, which the server lacks; {advice}")
        };
        new.needed_resources.iter().filter(|(_, uri)| !is_served(uri)).map(problem).collect()
    }

    /// Whether two callers may get different lists, apart from scopes and the server's own rules.
    pub fn depends_on_request(&self) -> bool {
        self.has_rules || !self.sources.is_empty()
    }

    /// Adds all of `new` or none of it. Gives the lists that have changed, or else every problem.
    pub(super) fn add(&mut self, mut new: Checked) -> Result<Vec<Change>, Vec<String>> {
        let problems = [self.conflicts(&new), self.missing_resources(&new)];
        new.problems.extend(problems.concat());
        if !new.problems.is_empty() {
            return Err(new.problems);
        }
        let mut kinds: HashSet<_> = new.entries.into_iter().map(|it| self.add_entry(it)).collect();
        for source in new.sources {
            kinds.extend(source.claims.patterns.iter().map(|(kind, _)| *kind));
            self.add_source(source);
        }
        for method in new.methods {
            self.methods.insert(method.name.clone(), Arc::new(method));
        }
        for extension in new.extensions {
            if self.extensions.iter().all(|known| known.id != extension.id) {
                self.extensions.push(extension);
            }
        }
        for kind in kinds.iter() {
            self.offered.add(*kind);
        }
        Ok(Vec::from_iter(kinds.into_iter().map(Kind::change).collect::<HashSet<_>>()))
    }

    fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    fn add_entry(&mut self, mut entry: Entry) -> Kind {
        entry.serial = self.next_serial();
        let (kind, entry) = (entry.definition.item().kind(), Arc::new(entry));
        self.offered.completions |= entry.completes();
        self.has_rules |= entry.definition.rule().is_some();
        self.has_resource_rules |= entry.definition.rule().is_some() && !kind.has_name();
        self.scopes.extend(entry.definition.required_scopes().iter().cloned());
        self.templates.insert(&entry);
        let table = &mut self.tables[kind as usize];
        table.by_id.insert(entry.definition.id().to_owned(), entry.clone());
        table.in_order.insert(entry.serial, entry);
        kind
    }

    fn add_source(&mut self, mut source: SourceEntry) {
        source.serial = self.next_serial();
        let source = Arc::new(source);
        self.offered.completions |= source.claims.completes;
        self.scopes.extend(source.scopes.iter().chain(&source.claims.scopes).cloned());
        for (kind, pattern) in &source.claims.patterns {
            let table = &mut self.tables[*kind as usize];
            table.claimed.insert(pattern.to_string(), source.clone());
            if !matches!(pattern, Pattern::Whole(_)) {
                table.patterns.push((pattern.clone(), source.clone()));
            }
        }
        self.sources.push(source);
    }

    pub fn remove(&mut self, kind: Kind, id: &str) -> Option<Arc<Entry>> {
        let table = &mut self.tables[kind as usize];
        let entry = table.by_id.remove(id)?;
        table.in_order.remove(&entry.serial);
        self.templates.remove(&entry);
        Some(entry)
    }

    fn table(&self, kind: Kind) -> &Table {
        &self.tables[kind as usize]
    }

    /// The mounted function whose name, URI or template is `id`.
    pub fn get(&self, kind: Kind, id: &str) -> Option<&Arc<Entry>> {
        self.table(kind).by_id.get(id)
    }

    /// The entries of a list from the place `serial` on.
    pub fn from(&self, kind: Kind, serial: u64) -> impl Iterator<Item = &Arc<Entry>> {
        self.table(kind).in_order.range(serial..).map(|(_, entry)| entry)
    }

    /// What answers for `id`: a whole name wins, and then the most literal text. Visibility plays no
    /// part in the choice, so that a broad template cannot serve what a hidden route holds.
    pub fn owner(&self, kind: Kind, id: &str) -> Option<Owner> {
        if let Some(entry) = self.get(kind, id) {
            return Some(Owner::Route(entry.clone(), JsonObject::new()));
        }
        let claims = self.table(kind.claimed_as());
        if let Some(source) = claims.claimed.get(id) {
            return Some(Owner::Source(source.clone()));
        }
        let fits = claims
            .patterns
            .iter()
            .filter_map(|(pattern, source)| Some((pattern.fit(kind, id)?, source)));
        let claimed = fits.rev().max_by_key(|(literal, _)| *literal);
        let candidates =
            if kind == Kind::Resource { self.templates.candidates(id) } else { Vec::new() };
        let instance = candidates.into_iter().find_map(|entry| {
            let template = entry.template.as_ref()?;
            if claimed.is_some_and(|(literal, _)| literal > template.literal_length()) {
                return None;
            }
            let values = template.matches(id)?.into_iter();
            let values = values.map(|(name, value)| (name.to_owned(), value.into())).collect();
            Some(Owner::Route(entry, values))
        });
        instance.or_else(|| Some(Owner::Source(claimed?.1.clone())))
    }

    /// The claims of a source that wraps all of this.
    pub fn claims(&self) -> Claims {
        let entries = Kind::ALL.into_iter().flat_map(|kind| self.from(kind, 0));
        let own = entries.map(|entry| {
            let (kind, id) = (entry.definition.item().kind(), entry.definition.id().to_owned());
            match &entry.template {
                Some(template) => (Kind::Resource, Pattern::Template(id, template.clone())),
                None => (kind, Pattern::Whole(id)),
            }
        });
        let patterns: Vec<_> =
            own.chain(self.sources.iter().flat_map(|it| it.claims.patterns.clone())).collect();
        Claims {
            patterns,
            methods: self.sources.iter().flat_map(|it| it.claims.methods.clone()).collect(),
            completes: self.offered.completions,
            scopes: self.scopes.iter().cloned().collect(),
            ..Claims::new("")
        }
    }
}
