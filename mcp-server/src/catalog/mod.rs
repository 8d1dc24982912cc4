//! What a server offers, as one caller finds it: the one rule for what it may list and use.

mod registry;
mod spelling;
mod templates;

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use mcplane_core::{
    json, method,
    suggest::nearest,
    types::{Change, JsonObject, RpcError},
    uri_template,
};

use self::registry::{Checked, Registry};
pub(crate) use self::registry::{Offered, Owner};
use self::spelling::plain_spelling;
use crate::{
    Caller, Error, Item, Request, Result, Router,
    asking::{self, Round},
    middleware::Layers,
    route::{Entry, paths},
    source::{Claims, Cursor, Definition, Kind, SourceEntry},
    state::State,
};

pub(crate) type Visibility = Box<dyn Fn(&Request, Item<'_>) -> bool + Send + Sync>;

/// The routes and sources of a server, or of a router that a source wraps.
#[derive(Default)]
pub(crate) struct Catalog(RwLock<Registry>);

/// An item that the caller may use, and what serves it.
pub(crate) enum Found {
    /// A mounted function, with the variables of its template.
    Route(Arc<Entry>, JsonObject),
    Source(Arc<SourceEntry>, Definition),
}

impl Found {
    pub fn definition(&self) -> &Definition {
        match self {
            Self::Route(entry, _) => &entry.definition,
            Self::Source(_, definition) => definition,
        }
    }

    fn is_of(&self, owner: &Owner) -> bool {
        match (self, owner) {
            (Self::Route(entry, _), Owner::Route(other, _)) => Arc::ptr_eq(entry, other),
            (Self::Source(source, _), Owner::Source(other)) => Arc::ptr_eq(source, other),
            _ => false,
        }
    }

    /// The middleware of the routers that it was mounted in.
    pub fn layers(&self) -> Layers {
        match self {
            Self::Route(entry, _) => entry.handler.layers.clone(),
            Self::Source(source, _) => source.layers.clone(),
        }
    }
}

/// A request with no caller has every scope on stdio, where whoever started the process is its
/// only user, and none over HTTP.
pub(crate) fn has_scopes(request: &Request, scopes: &[String]) -> bool {
    scopes.is_empty()
        || request
            .caller()
            .map_or(!request.is_http(), |caller| scopes.iter().all(|scope| caller.has_scope(scope)))
}

/// Lacking only scopes is an error of its own, since the caller can get those.
pub(crate) fn demand_scopes(request: &Request, scopes: &[String]) -> Result<()> {
    if has_scopes(request, scopes) { Ok(()) } else { Err(Error::insufficient_scope(scopes)) }
}

/// Asks the visibility rules about the item `id`, which `definition` defines or is the template of.
/// Whatever the request is for, they see `id` as its target, so that one rule holds everywhere.
fn is_visible(round: &Round, definition: &Definition, kind: Kind, id: &str) -> bool {
    let (own_rule, general_rule) = (definition.rule(), round.shared().visibility.as_ref());
    if own_rule.is_none() && general_rule.is_none() {
        return true;
    }
    let target = Some(id).filter(|_| kind != Kind::Template);
    let accepts = |target: Option<&str>| {
        let request = if round.request.target() == target {
            &round.request
        } else {
            &round.request.about(target)
        };
        own_rule.is_none_or(|rule| rule(request))
            && general_rule.is_none_or(|rule| rule(request, definition.item()))
    };
    // A handler gets its variables decoded, so to it `mail://a%40b` is `mail://a@b`.
    let has_escapes = kind == Kind::Resource && id.contains('%');
    let decoded = if has_escapes { uri_template::decode(id) } else { None };
    accepts(target) && decoded.is_none_or(|decoded| accepts(Some(&decoded)))
}

/// Whether the item `id` belongs in this caller's lists.
pub(crate) fn is_listed(round: &Round, definition: &Definition, kind: Kind, id: &str) -> bool {
    is_visible(round, definition, kind, id)
        && has_scopes(&round.request, definition.required_scopes())
}

impl Catalog {
    pub fn registry(&self) -> RwLockReadGuard<'_, Registry> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn registry_mut(&self) -> RwLockWriteGuard<'_, Registry> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds all of a router or none of it. Gives the lists that have changed, or else every problem.
    pub fn add(&self, router: Router, state: &State) -> Result<Vec<Change>, Vec<String>> {
        // Checking runs the author's code, so the registry is not locked yet.
        let checked = Checked::new(router, state);
        self.registry_mut().add(checked)
    }

    pub fn claims(&self) -> Claims {
        self.registry().claims()
    }

    /// The sources. No code of theirs runs while the registry is locked.
    pub fn sources(&self) -> impl Iterator<Item = Arc<SourceEntry>> + use<> {
        self.registry().sources.clone().into_iter()
    }

    /// The server's `own` instructions, and then those of the sources.
    pub fn instructions(&self, own: Option<String>, caller: Option<&Caller>) -> Option<String> {
        let of_sources = self.sources().filter_map(|it| it.source().instructions(caller));
        let all = own.into_iter().chain(of_sources);
        all.reduce(|all, next| all + "\n\n" + &next)
    }

    /// The settings of each extension, by its id.
    pub fn extensions(&self) -> JsonObject {
        let mut all: JsonObject = self
            .registry()
            .extensions
            .iter()
            .map(|it| (it.id.clone(), it.settings.clone()))
            .collect();
        for (id, settings) in self.sources().flat_map(|it| it.source().extensions()) {
            all.entry(id).or_insert(settings);
        }
        all
    }

    pub fn is_ready(&self) -> bool {
        self.sources().all(|it| it.source().is_ready())
    }

    /// The source that has claimed the method or notification `name`.
    pub fn method_source(&self, name: &str) -> Option<Arc<SourceEntry>> {
        let claims = |source: &&Arc<SourceEntry>| {
            source.claims.methods.iter().any(|it| it.fit(Kind::Tool, name).is_some())
        };
        let is_open = method::reserved_by(name).is_none() || name.starts_with("tasks/");
        self.registry().sources.iter().find(claims).filter(|_| is_open).cloned()
    }

    /// The mounted tool `name`, if the caller may use it. It is [`find`](Self::find)'s quick part.
    pub fn mounted_tool(&self, round: &Round, name: &str) -> Result<Option<Arc<Entry>>> {
        let Some(entry) = self.registry().get(Kind::Tool, name).cloned() else { return Ok(None) };
        if !is_visible(round, &entry.definition, Kind::Tool, name) {
            return Err(self.unknown(round, Kind::Tool, name, None));
        }
        demand_scopes(&round.request, entry.definition.required_scopes()).map(|()| Some(entry))
    }

    /// The item `id`. One that the caller may not see is `None`, like one that does not exist.
    pub async fn find(&self, round: &Round, kind: Kind, id: &str) -> Result<Option<Found>> {
        let limit = round.shared().limits.uri_bytes;
        if !kind.has_name() && id.len() > limit {
            let message = format!("A URI may have {limit} bytes at most");
            return Err(RpcError::invalid_params(message).into());
        }
        let Some(owner) = self.registry().owner(kind, id) else { return Ok(None) };
        let Some(found) = find_in(owner, round, kind, id).await? else { return Ok(None) };
        let is_guarded = kind == Kind::Resource && round.server.hides_items();
        if is_guarded && self.is_hidden_once_decoded(round, id)? {
            return Ok(None);
        }
        if is_guarded && is_hidden_without_query(round, &found, id) {
            return Ok(None);
        }
        let plain = is_guarded.then(|| plain_spelling(&found, id)).filter(|plain| plain != id);
        let Some(plain) = plain else { return Ok(Some(found)) };
        // The plain spelling can have an owner of its own, as `doc://secret` has beside `doc://{name}`.
        let other = self.registry().owner(kind, &plain).filter(|other| !found.is_of(other));
        let is_allowed = match other {
            Some(other) => find_in(other, round, kind, &plain).await?.is_some(),
            None => true,
        };
        Ok((is_allowed && is_visible(round, found.definition(), kind, &plain)).then_some(found))
    }

    /// Whether `uri` without its escapes is that of a hidden route, as `mail://boss@corp` may be beside
    /// `mail://{who}`. It fails if the caller lacks the scopes of what has that URI.
    fn is_hidden_once_decoded(&self, round: &Round, uri: &str) -> Result<bool> {
        let Some(decoded) = uri_template::decode(uri).filter(|it| it != uri) else {
            return Ok(false);
        };
        let owner = self.registry().owner(Kind::Resource, &decoded);
        let scopes = match &owner {
            None => return Ok(false),
            Some(Owner::Source(source)) => &source.scopes[..],
            Some(Owner::Route(entry, _)) => {
                if !is_visible(round, &entry.definition, Kind::Resource, &decoded) {
                    return Ok(true);
                }
                entry.definition.required_scopes()
            }
        };
        demand_scopes(&round.request, scopes).map(|()| false)
    }

    /// Like [`find`](Self::find), but an item that is not there is an error.
    pub async fn demand(&self, round: &Round, kind: Kind, id: &str) -> Result<Found> {
        if let Some(found) = self.find(round, kind, id).await? {
            let _ = round.request.call.is_found.set(());
            return Ok(found);
        }
        // The name may be a misspelling of one on the first page of the source that claims it.
        let (owner, mut listed) = (self.registry().owner(kind, id), None);
        if let Some(Owner::Source(source)) = owner.filter(|_| kind.has_name()) {
            let cursor = Cursor::new(None, round.shared().limits.page_size);
            let page = asking::quietly(round, |ctx| source.source().list(ctx, kind, cursor)).await;
            listed = page.ok().map(|page| page.map(|it| it.prefixed(&source.prefix)).items);
        }
        Err(self.unknown(round, kind, id, listed))
    }

    fn unknown(
        &self,
        round: &Round,
        kind: Kind,
        id: &str,
        listed: Option<Vec<Definition>>,
    ) -> Error {
        /// How many names are compared with a wrong one.
        const MOST: usize = 1000;
        if kind == Kind::Tool && !round.server.offered().tools {
            return RpcError::method_not_found(round.request.method()).into();
        }
        let known: Vec<_> = self.registry().from(kind, 0).take(MOST).cloned().collect();
        let known =
            known.iter().map(|entry| &entry.definition).chain(listed.iter().flatten().take(MOST));
        let known = known.filter(|it| is_listed(round, it, kind, it.id())).map(Definition::id);
        let hint = nearest(id, known).map(|meant| format!("; did you mean \"{meant}\"?"));
        let message =
            format!("Unknown {}: {}{}", kind.noun(), json::quote(id), hint.unwrap_or_default());
        RpcError::invalid_params(message).into()
    }
}

/// What `owner` has under `id`, if the caller may see it.
async fn find_in(owner: Owner, round: &Round, kind: Kind, id: &str) -> Result<Option<Found>> {
    let found = match owner {
        Owner::Route(entry, variables) => Found::Route(entry, variables),
        Owner::Source(source) => {
            // A caller without its router's scopes must not learn what the source has.
            demand_scopes(&round.request, &source.scopes)?;
            let own_id = source.own_id(kind, id);
            let finding = asking::quietly(round, |ctx| source.source().find(ctx, kind, own_id));
            let Some(definition) = finding.await? else { return Ok(None) };
            let definition = definition.prefixed(&source.prefix);
            Found::Source(source, definition)
        }
    };
    if !is_visible(round, found.definition(), kind, id) {
        return Ok(None);
    }
    demand_scopes(&round.request, found.definition().required_scopes())?;
    if let Found::Route(entry, variables) = &found {
        paths::check(variables, &entry.any_paths)?;
    }
    Ok(Some(found))
}

/// A template's query only chooses a form of what its path names, so a rule on that holds for every form.
fn is_hidden_without_query(round: &Round, found: &Found, uri: &str) -> bool {
    let Found::Route(entry, _) = found else { return false };
    let is_hidden = |uri: &str| {
        let path = uri.split_once('?').map(|(path, _)| path);
        let is_instance = |path: &&str| entry.template.iter().any(|it| it.matches(path).is_some());
        path.filter(is_instance)
            .is_some_and(|path| !is_visible(round, &entry.definition, Kind::Resource, path))
    };
    is_hidden(uri) || is_hidden(&plain_spelling(found, uri))
}
