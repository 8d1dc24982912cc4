//! The parts of the catalog as they are now, with an index that each change keeps up to date.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
};

use mcplane_core::json::quote;
use mcplane_runtime::task::lock;
use serde_json::json;
use tokio::sync::watch;

use super::{Catalog, Part, ServerId};
use crate::{
    HostError, Status,
    audit::Audit,
    error::Result,
    policy::{Rules, Topic, forbids_uri},
    upstream::ListKind,
};

/// What a name in the index is.
#[derive(Clone, Copy)]
pub(crate) enum Space {
    Server,
    /// The name by which a tool is shown.
    Tool,
    Prompt,
    /// A listed URI or template.
    Listed,
    /// What a template has before its first variable.
    TemplateStart,
    /// A URI that a tool's definition names.
    View,
    /// The URI of a skill's folder.
    Skill,
}

/// How often each list of the catalog has changed. A change of any other kind changes none of them.
pub(crate) type Versions = [u64; 3];

fn names(part: &Part) -> impl Iterator<Item = (Space, &String)> {
    let server = (!part.is_gone).then_some((Space::Server, &part.state.name));
    (server.into_iter())
        .chain(part.tools.by_shown_name.keys().map(|name| (Space::Tool, name)))
        .chain(part.prompts.by_shown_name.keys().map(|name| (Space::Prompt, name)))
        .chain(part.uris.keys().map(|uri| (Space::Listed, uri)))
        .chain(part.template_starts.iter().map(|start| (Space::TemplateStart, start)))
        .chain(part.views.iter().map(|uri| (Space::View, uri)))
        .chain(part.skills.keys().map(|uri| (Space::Skill, uri)))
}

fn has(part: &Part, space: Space, name: &str) -> bool {
    match space {
        Space::Server => !part.is_gone,
        Space::Tool => part.tools.by_shown_name.contains_key(name),
        Space::Prompt => part.prompts.by_shown_name.contains_key(name),
        Space::Listed => part.uris.contains_key(name),
        Space::TemplateStart => part.template_starts.contains(name),
        Space::View => part.views.contains(name),
        Space::Skill => part.skills.contains_key(name),
    }
}

#[derive(Default)]
struct Index {
    parts: Vec<Arc<Part>>,
    /// For each space, the servers that have a name, in order.
    owners: [HashMap<String, Vec<ServerId>>; 7],
    /// How many servers are starting.
    starting: usize,
    /// Whether a change since the last warning may have left a rule with nothing to guard.
    rules_are_stale: bool,
    rules: Arc<Rules>,
    snapshot: Option<Arc<Catalog>>,
}

impl Index {
    /// Puts in one server's new part, and gives its last.
    fn replace(&mut self, new: &Arc<Part>) -> Arc<Part> {
        if new.id.0 == self.parts.len() {
            self.parts.push(Arc::new(Part::gone(new.id, new.config.clone())));
        }
        let old = std::mem::replace(&mut self.parts[new.id.0], new.clone());
        for (space, name) in names(&old).filter(|(space, name)| !has(new, *space, name)) {
            let owners = &mut self.owners[space as usize];
            let Some(servers) = owners.get_mut(name) else { continue };
            servers.retain(|server| *server != new.id);
            if servers.is_empty() {
                owners.remove(name);
            }
        }
        for (space, name) in names(new).filter(|(space, name)| !has(&old, *space, name)) {
            let servers = self.owners[space as usize].entry(name.clone()).or_default();
            servers.insert(servers.partition_point(|server| *server < new.id), new.id);
        }
        let [was, is] = [&old, new].map(|part| usize::from(part.state.status == Status::Starting));
        self.starting = self.starting + is - was;
        self.rules_are_stale |=
            (old.is_whole, &old.matched_rules) != (new.is_whole, &new.matched_rules);
        old
    }
}

#[derive(Default)]
pub(crate) struct LiveCatalog {
    index: Mutex<Index>,
    versions: watch::Sender<Versions>,
    warned_rules: Mutex<HashSet<String>>,
}

impl LiveCatalog {
    /// Puts in new parts in one step, with the `rules` that they were judged by if those are new.
    pub fn publish(&self, mut parts: Vec<Part>, rules: Option<Arc<Rules>>, audit: &Audit) {
        parts.sort_by_key(|part| part.id);
        let parts = Vec::from_iter(parts.into_iter().map(Arc::new));
        let mut index = lock(&self.index);
        let olds = Vec::from_iter(parts.iter().map(|new| index.replace(new)));
        if let Some(rules) = rules {
            index.rules = rules;
            index.rules_are_stale = true;
        }
        index.snapshot = None;
        let rules_are_due = index.starting == 0 && std::mem::take(&mut index.rules_are_stale);
        drop(index);

        let changes = || olds.iter().zip(&parts);
        for (old, new) in changes() {
            report(old, new, audit);
        }
        if rules_are_due {
            self.warn_of_idle_rules();
        }
        self.announce(
            ListKind::ANNOUNCED.map(|kind| changes().any(|(old, new)| new.differs(old, kind))),
        );
    }

    /// Wakes whoever waits for a change, and counts a new version of each list that `differs`.
    pub fn announce(&self, differs: [bool; 3]) {
        self.versions.send_modify(|all| {
            all.iter_mut().zip(differs).for_each(|(it, step)| *it += u64::from(step))
        });
    }

    pub fn warn_of_idle_rules(&self) {
        let (catalog, mut warned) = (self.snapshot(), lock(&self.warned_rules));
        for idle in catalog.idle_rules().iter().filter(|it| !warned.contains(&it.message)) {
            tracing::warn!("{}", idle.message);
        }
        *warned = catalog.idle_rules().iter().map(|it| it.message.clone()).collect();
    }

    /// It is told of every change of the catalog.
    pub fn changes(&self) -> watch::Receiver<Versions> {
        self.versions.subscribe()
    }

    pub fn versions(&self) -> Versions {
        *self.versions.borrow()
    }

    /// It shares the parts, and joins their lists only if it is asked for them.
    pub fn snapshot(&self) -> Arc<Catalog> {
        let Index { parts, rules, snapshot, .. } = &mut *lock(&self.index);
        snapshot.get_or_insert_with(|| Arc::new(Catalog::new(parts.clone(), rules.clone()))).clone()
    }

    pub fn rules(&self) -> Arc<Rules> {
        lock(&self.index).rules.clone()
    }

    pub fn is_starting(&self) -> bool {
        lock(&self.index).starting > 0
    }

    /// It is `None` only for a server that has just been added, and is yet to be judged.
    pub fn last_part(&self, id: ServerId) -> Option<Arc<Part>> {
        lock(&self.index).parts.get(id.0).cloned()
    }

    /// The present part of the server that `part` is of.
    pub fn latest(&self, part: &Part) -> Arc<Part> {
        lock(&self.index).parts[part.id.0].clone()
    }

    /// The first server that has `name`.
    pub fn owner(&self, space: Space, name: &str) -> Option<Arc<Part>> {
        let index = lock(&self.index);
        Some(index.parts[index.owners[space as usize].get(name)?.first()?.0].clone())
    }

    pub fn owners(&self, space: Space, name: &str) -> Vec<Arc<Part>> {
        let index = lock(&self.index);
        let ids = index.owners[space as usize].get(name).into_iter().flatten();
        ids.map(|id| index.parts[id.0].clone()).collect()
    }

    pub fn server(&self, name: &str) -> Result<Arc<Part>> {
        let unknown = || HostError::Unknown(format!("there is no server {}", quote(name)));
        self.owner(Space::Server, name).ok_or_else(unknown)
    }

    /// What is wrong with a misspelt guard that seems to be meant for `name` of `part`, if one is.
    pub fn misspelt_guard<'a>(&self, part: &'a Part, topic: Topic, name: &str) -> Option<&'a str> {
        let is_matched =
            |rule: usize| self.snapshot().parts().iter().any(|it| it.matched_rules.contains(&rule));
        let is_meant = |meant: &str| match topic {
            Topic::Resource => forbids_uri(meant, name),
            _ => meant == name,
        };
        let mut suspicions =
            part.suspicions.iter().filter(|it| it.topic == topic && is_meant(&it.name));
        let suspicion = suspicions.find(|it| !it.unless_matched.is_some_and(is_matched));
        let of_server = || part.rules.corrections.as_ref()?.about(topic, part.name(), name);
        suspicion.map(|it| &*it.message).or_else(of_server)
    }
}

/// Logs what is withheld or unchecked that was not before.
fn report(old: &Part, new: &Part, audit: &Audit) {
    let known: HashSet<_> = old.withheld.iter().collect();
    for it in new.withheld.iter().filter(|it| !known.contains(it)) {
        let details =
            || json!({ "kind": it.kind.to_string(), "name": it.name, "reason": it.reason });
        let _ = audit.record("withheld", Some(&it.server), details);
    }
    for warning in new.warnings.iter().filter(|it| !old.warnings.contains(it)) {
        tracing::warn!("{warning}");
    }
}
