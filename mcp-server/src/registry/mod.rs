//! The routes that a server has at this moment.

mod templates;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use mcplane_core::types::Change;

use self::templates::TemplateIndex;
use crate::{
    Router,
    route::{Entry, Kind},
    state::State,
    tasks,
};

/// What a server has told clients that it offers. It only grows, as sessions rely on it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Offered {
    pub tools: bool,
    pub resources: bool,
    pub prompts: bool,
    pub completions: bool,
    pub tasks: Option<&'static tasks::Engine>,
}

impl Offered {
    pub const ALL: Self = Self {
        tools: true,
        resources: true,
        prompts: true,
        completions: true,
        tasks: Some(&tasks::ENGINE),
    };

    pub fn covers(self, change: &Change) -> bool {
        match change {
            Change::Tools => self.tools,
            Change::Prompts => self.prompts,
            _ => self.resources,
        }
    }
}

#[derive(Default)]
struct Table {
    by_id: HashMap<String, Arc<Entry>>,
    in_order: BTreeMap<u64, Arc<Entry>>,
}

#[derive(Default)]
pub(crate) struct Registry {
    tables: [Table; 4],
    templates: TemplateIndex,
    last_serial: u64,
    pub offered: Offered,
    /// Each scope that a route has ever had.
    pub scopes: BTreeSet<String>,
}

/// The change that adding or removing a route of this kind is.
pub(crate) fn change_of(kind: Kind) -> Change {
    match kind {
        Kind::Tool => Change::Tools,
        Kind::Resource | Kind::Template => Change::Resources,
        Kind::Prompt => Change::Prompts,
    }
}

/// Checks every route, and gives the good ones and what is wrong with the others.
pub(crate) fn prepare(routes: Router, state: &State) -> (Vec<Entry>, Vec<String>) {
    let (mut entries, mut problems) = (Vec::new(), Vec::new());
    for route in routes.0 {
        let item = route.offer.item();
        let name = format!("{} `{}`", Kind::of(item).noun(), item.id());
        match Entry::new(route, state) {
            Ok(entry) => entries.push(entry),
            Err(problem) => problems.push(format!("{name}: {problem}")),
        }
    }
    (entries, problems)
}

impl Registry {
    /// Each of `entries` whose id is taken, by a route here or by another of them.
    pub fn duplicates(&self, entries: &[Entry]) -> Vec<String> {
        let mut seen = HashSet::new();
        let ids = entries.iter().map(|entry| (Kind::of(entry.item()), entry.item().id()));
        ids.filter(|&(kind, id)| !seen.insert((kind, id)) || self.get(kind, id).is_some())
            .map(|(kind, id)| {
                format!(
                    "{} `{id}`: it is mounted twice; rename one, or nest its router",
                    kind.noun()
                )
            })
            .collect()
    }

    pub fn insert(&mut self, mut entry: Entry) -> Kind {
        self.last_serial += 1;
        entry.serial = self.last_serial;
        let (kind, entry) = (Kind::of(entry.item()), Arc::new(entry));
        self.offered.completions |= entry.completes();
        self.offered.tasks = self.offered.tasks.or(entry.route.task.engine);
        match kind {
            Kind::Tool => self.offered.tools = true,
            Kind::Resource | Kind::Template => self.offered.resources = true,
            Kind::Prompt => self.offered.prompts = true,
        }
        self.scopes.extend(entry.route.scopes.iter().cloned());
        self.templates.insert(&entry);
        let table = &mut self.tables[kind as usize];
        table.by_id.insert(entry.item().id().to_owned(), entry.clone());
        table.in_order.insert(entry.serial, entry);
        kind
    }

    pub fn remove(&mut self, kind: Kind, id: &str) -> Option<Arc<Entry>> {
        let table = &mut self.tables[kind as usize];
        let entry = table.by_id.remove(id)?;
        table.in_order.remove(&entry.serial);
        self.templates.remove(&entry);
        Some(entry)
    }

    pub fn get(&self, kind: Kind, id: &str) -> Option<&Arc<Entry>> {
        self.tables[kind as usize].by_id.get(id)
    }

    /// The entries of a list from the place `serial` on.
    pub fn from(&self, kind: Kind, serial: u64) -> impl Iterator<Item = &Arc<Entry>> {
        self.tables[kind as usize].in_order.range(serial..).map(|(_, entry)| entry)
    }

    /// The templates that `uri` may be an instance of, the most specific first.
    pub fn candidates(&self, uri: &str) -> Vec<Arc<Entry>> {
        self.templates.candidates(uri)
    }
}
