//! Finds the server that a URI is of, since a URI does not say.
//!
//! Where two servers that a caller may use could both have it, a gateway shows it *qualified* with the name of its
//! server, and refuses the bare URI. So nothing is ever read from another server than the one that gave it.
//!
//! A read that names no server goes to the first of these that exists:
//!
//! 1. The server that lists the URI.
//! 2. The server whose template fits the URI best.
//! 3. The server that named the URI, either in a result for the same principal or as the view of a tool.
//! 4. The server that has other resources with the same scheme.
//! 5. The only server that has resources.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex},
};

use mcplane_core::{json::quote, uri_template::UriTemplate};
use mcplane_runtime::task::lock;
use mcplane_server::Caller;
use mcplane_skills::Skill;

use super::{LiveCatalog, Part, ServerId, Space, folders, template_start};
use crate::{names, policy::Facts};

/// How many bytes of URIs are remembered with the server that named them.
/// Past the limit, the oldest are forgotten.
const LINK_BYTES: usize = 8 << 20;

/// A principal and a URI.
type Link = (String, String);

/// Which server first named each URI in a result, for each principal. The oldest are forgotten first.
#[derive(Default)]
pub(crate) struct Links {
    servers: HashMap<Link, ServerId>,
    order: VecDeque<Link>,
    bytes: usize,
}

impl Links {
    fn add(&mut self, link: Link, server: ServerId) {
        let weight = |(principal, uri): &Link| 2 * (principal.len() + uri.len()) + 128;
        if weight(&link) < LINK_BYTES / 256 && !self.servers.contains_key(&link) {
            self.bytes += weight(&link);
            self.servers.insert(link.clone(), server);
            self.order.push_back(link);
        }
        while self.bytes > LINK_BYTES
            && let Some(oldest) = self.order.pop_front()
        {
            self.bytes -= weight(&oldest);
            self.servers.remove(&oldest);
        }
    }
}

/// Those of `parts` that are the most likely to have a URI which none lists. `namer` has named it.
pub(super) fn best_fits<'a>(
    parts: impl Iterator<Item = &'a Arc<Part>>,
    uri: &str,
    namer: Option<ServerId>,
) -> Vec<&'a Arc<Part>> {
    let fit = |part: &Part| {
        let starts = part.template_starts.iter().filter(|start| uri.starts_with(*start));
        let longest = starts.map(String::len).max();
        let has_scheme = uri.split(':').next().is_some_and(|scheme| part.schemes.contains(scheme));
        // A server cannot take the instances of another's template by naming them.
        (longest.is_some(), Some(part.id) == namer, longest, has_scheme)
    };
    let mut best =
        Vec::from_iter(parts.filter(|it| it.state.has_resources() || Some(it.id) == namer));
    let best_fit = best.iter().map(|part| fit(part)).max().unwrap_or_default();
    if best.len() > 1 {
        best.retain(|part| fit(part) == best_fit && best_fit != Default::default());
    }
    let is_instance = |part: &&Arc<Part>| {
        let mut templates = part.state.templates().iter();
        templates.any(|it| {
            UriTemplate::parse(&it.uri_template).is_ok_and(|it| it.matches(uri).is_some())
        })
    };
    if best.len() > 1 && best.iter().any(is_instance) {
        best.retain(is_instance);
    }
    best
}

/// Why a URI leads to no server.
pub(crate) enum Unrouted {
    Nobody,
    /// It has what to say to the caller.
    Several(String),
}

/// Routes the URIs of one caller.
pub(crate) struct UriRouter<'a> {
    catalog: &'a LiveCatalog,
    links: &'a Mutex<Links>,
    principal: &'a str,
    pub facts: Facts,
}

impl<'a> UriRouter<'a> {
    pub fn new(
        catalog: &'a LiveCatalog,
        links: &'a Mutex<Links>,
        caller: Option<&'a Caller>,
    ) -> Self {
        let principal = caller.map_or("", Caller::principal);
        Self { catalog, links, principal, facts: Facts::of_caller(caller) }
    }

    /// The server and the own URI, if `uri` has its server's name in it.
    pub fn unqualified(&self, uri: &str) -> Option<(Arc<Part>, String)> {
        let (server, own) = names::unqualified(uri)?;
        Some((self.catalog.server(&server).ok()?, own))
    }

    /// The server that has `uri`, and its own URI there.
    pub fn route(&mut self, uri: &str) -> Result<(Arc<Part>, String), Unrouted> {
        if let Some(found) = self.unqualified(uri) {
            return Ok(found);
        }
        let mut candidates = self.catalog.owners(Space::Listed, uri);
        if candidates.is_empty() {
            candidates = self.unlisted(uri);
        }
        // One that is denied is still the answer if there is no other, so that the request is refused and logged.
        if candidates.len() > 1 {
            let first = candidates[0].clone();
            candidates.retain(|part| !part.denies_resource(uri, &mut self.facts));
            if candidates.is_empty() {
                candidates.push(first);
            }
        }
        match &candidates[..] {
            [] => Err(Unrouted::Nobody),
            [only] => Ok((only.clone(), uri.to_owned())),
            several => {
                let uris =
                    several.iter().take(10).map(|it| quote(&names::qualified(it.name(), uri)));
                let uris = Vec::from_iter(uris).join(", ");
                Err(Unrouted::Several(format!(
                    "several servers have {}, so give one of {uris}",
                    quote(uri)
                )))
            }
        }
    }

    /// The servers that may have `uri`, which none lists.
    fn unlisted(&mut self, uri: &str) -> Vec<Arc<Part>> {
        let with_skills: Vec<_> =
            folders(uri).flat_map(|folder| self.catalog.owners(Space::Skill, folder)).collect();
        let offering = |is_it: &dyn Fn(&Skill) -> bool| {
            let offers = |part: &&Arc<Part>| {
                part.skills_around(uri).iter().any(|it| it.withheld.is_none() && is_it(&it.skill))
            };
            with_skills.iter().find(offers).cloned()
        };
        // A skill's entry counts as a list of its files, but has no claim on the rest of its folder.
        if let Some(part) =
            offering(&|skill| skill.files().into_iter().flatten().any(|it| it.uri == uri))
        {
            return vec![part];
        }
        let linked =
            lock(self.links).servers.get(&(self.principal.to_owned(), uri.to_owned())).copied();
        let named = || self.catalog.owner(Space::View, uri).or_else(|| offering(&|_| true));
        let (namer, catalog) =
            (linked.or_else(|| named().map(|part| part.id)), self.catalog.snapshot());
        let all = || catalog.parts().iter().filter(|part| !part.is_gone);
        let mut best = best_fits(all(), uri, namer);
        if !best.is_empty() && best.iter().all(|part| part.denies_resource(uri, &mut self.facts)) {
            let open = all()
                .filter(|it| it.state.has_resources() && !it.denies_resource(uri, &mut self.facts));
            let mut open = best_fits(open, uri, namer);
            open.retain(|part| part.template_starts.iter().any(|start| uri.starts_with(start)));
            best = if open.is_empty() { best } else { open };
        }
        if best.is_empty() {
            best.extend(with_skills.first());
        }
        best.into_iter().cloned().collect()
    }

    /// Whether the caller could take `uri` for another server's than that of `part`.
    pub fn is_shared(&mut self, part: &Part, uri: &str) -> bool {
        let skills = folders(uri).flat_map(|folder| self.catalog.owners(Space::Skill, folder));
        let others = [Space::Listed, Space::View].map(|space| self.catalog.owners(space, uri));
        let mut others = others.into_iter().flatten().chain(skills).filter(|it| it.id != part.id);
        others.any(|other| !other.denies_resource(uri, &mut self.facts))
            || self.unqualified(uri).is_some()
    }

    /// The same for the instances of a template.
    pub fn is_template_shared(&mut self, part: &Part, template: &str) -> bool {
        let others = self.catalog.owners(Space::TemplateStart, template_start(template));
        let is_rival = |other: &Arc<Part>| {
            let is_alike = |own: &str| shape(own) == shape(template);
            other.id != part.id
                && other.state.templates().iter().any(|it| is_alike(&it.uri_template))
                && !other.denies_template(template, &mut self.facts)
        };
        others.iter().any(is_rival) || self.unqualified(template).is_some()
    }

    /// Whether a gateway must put the server's name into the URIs of a skill.
    pub fn is_skill_shared(&mut self, part: &Part, skill: &Skill) -> bool {
        let files = skill.files().into_iter().flatten().map(|file| &*file.uri);
        files.chain([skill.uri()]).any(|uri| self.is_shared(part, uri))
    }

    /// Notes that `part` has named `uri` in a result, and says whether the caller must get that qualified.
    pub fn note_link(&mut self, part: &Part, uri: &str) -> bool {
        lock(self.links).add((self.principal.to_owned(), uri.to_owned()), part.id);
        // A page of the web is the same whoever names it.
        let is_of_web = uri.starts_with("https://") || uri.starts_with("http://");
        (!is_of_web || part.uris.contains_key(uri))
            && !self.route(uri).is_ok_and(|(found, own)| found.id == part.id && own == uri)
    }
}

/// A template without the names of its variables.
fn shape(template: &str) -> Vec<&str> {
    template.split(['{', '}']).step_by(2).collect()
}
