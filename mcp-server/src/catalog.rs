//! A server's routes as one caller finds them: the one rule for what it may list and use.

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use mcplane_core::{json, types::RpcError};

use crate::{
    Error, Item, Request, Result,
    registry::Registry,
    route::{Entry, Kind},
    schema,
};

pub(crate) type Visibility = Box<dyn Fn(&Request, Item<'_>) -> bool + Send + Sync>;

pub(crate) struct Catalog {
    registry: RwLock<Registry>,
    visibility: Option<Visibility>,
}

/// A request with no caller has every scope on stdio, where whoever started the process is its
/// only user, and none over HTTP.
fn has_scopes(request: &Request, scopes: &[String]) -> bool {
    scopes.is_empty()
        || request
            .caller()
            .map_or(!request.is_http(), |caller| scopes.iter().all(|scope| caller.has_scope(scope)))
}

impl Catalog {
    pub fn new(registry: Registry, visibility: Option<Visibility>) -> Self {
        Self { registry: registry.into(), visibility }
    }

    pub fn registry(&self) -> RwLockReadGuard<'_, Registry> {
        self.registry.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn registry_mut(&self) -> RwLockWriteGuard<'_, Registry> {
        self.registry.write().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_visible(&self, request: &Request, entry: &Entry) -> bool {
        self.visibility.as_ref().is_none_or(|rule| rule(request, entry.item()))
    }

    /// Whether what a caller gets depends on who it is.
    pub fn varies(&self) -> bool {
        self.visibility.is_some() || !self.registry().scopes.is_empty()
    }

    pub fn is_listed(&self, request: &Request, entry: &Entry) -> bool {
        self.is_visible(request, entry) && has_scopes(request, &entry.route.scopes)
    }

    /// Whether the entry exists for this caller. It is an error if only scopes are lacking, since
    /// the caller can get those.
    pub fn is_usable(&self, request: &Request, entry: &Entry) -> Result<bool> {
        match self.is_visible(request, entry) {
            true if !has_scopes(request, &entry.route.scopes) => {
                Err(Error::insufficient_scope(&entry.route.scopes))
            }
            is_visible => Ok(is_visible),
        }
    }

    /// The entry `id`. One that the caller may not see is refused like one that does not exist.
    pub fn find(&self, request: &Request, kind: Kind, id: &str) -> Result<Arc<Entry>> {
        let entry = self.registry().get(kind, id).cloned();
        match entry {
            Some(entry) if self.is_usable(request, &entry)? => Ok(entry),
            _ => Err(self.unknown(request, kind, id)),
        }
    }

    fn unknown(&self, request: &Request, kind: Kind, id: &str) -> Error {
        /// How many names are compared with a wrong one.
        const MOST: usize = 1000;
        let registry = self.registry();
        if kind == Kind::Tool && !registry.offered.tools {
            return RpcError::method_not_found(request.method()).into();
        }
        let known: Vec<_> = registry.from(kind, 0).take(MOST).cloned().collect();
        drop(registry);
        let known = known
            .iter()
            .filter(|entry| self.is_listed(request, entry))
            .map(|entry| entry.item().id());
        let hint = schema::nearest(id, known).map(|meant| format!("; did you mean \"{meant}\"?"));
        let message =
            format!("Unknown {}: {}{}", kind.noun(), json::quote(id), hint.unwrap_or_default());
        RpcError::invalid_params(message).into()
    }
}
