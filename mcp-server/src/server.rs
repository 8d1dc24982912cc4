//! The handle to a server, by which its routes and resources change while it serves.

use std::{
    collections::HashSet,
    fmt,
    sync::{Arc, RwLockReadGuard},
};

use mcplane_core::types::Change;

use crate::{
    BuildError, Context, Result, Router,
    middleware::Chain,
    registry::{self, Registry},
    route::Kind,
    shared::Shared,
};

/// An MCP server. A clone is a handle to the same one, for use from anywhere.
#[derive(Clone)]
pub struct Server(pub(crate) Arc<Chain>);

impl<Stage> Context<Stage> {
    /// The server, for adding and removing routes.
    pub fn server(&self) -> Server {
        Server(self.round.server.clone().downcast().expect("only a chain starts a round"))
    }
}

impl Server {
    /// Tells every client that watches `uri` that its contents have changed.
    pub async fn resource_updated(&self, uri: impl Into<String>) {
        self.shared().publish(&Change::Resource(uri.into()));
    }

    /// Whether any client of this process watches `uri`, so that its source is worth following.
    pub fn is_watched(&self, uri: &str) -> bool {
        self.shared().hub.is_watched(&Change::Resource(uri.to_owned()))
    }

    /// Tells clients that the instances of a template have changed.
    pub async fn resource_list_changed(&self) {
        self.shared().publish(&Change::Resources);
    }

    /// Adds routes while serving, and tells clients. If one is refused, none is added.
    ///
    /// Clients know only of the kinds that the server had when they connected. One that starts with
    /// none of a kind needs [`ServerBuilder::dynamic`](crate::ServerBuilder::dynamic).
    pub fn add(&self, routes: impl Into<Router>) -> Result<(), BuildError> {
        self.insert(routes.into())
            .map(|changes| changes.iter().for_each(|change| self.shared().publish(change)))
    }

    /// Adds routes, and gives the lists that have changed.
    pub(crate) fn insert(&self, routes: Router) -> Result<HashSet<Change>, BuildError> {
        let (entries, mut problems) = registry::prepare(routes, &self.shared().state);
        let mut registry = self.0.catalog.registry_mut();
        problems.extend(registry.duplicates(&entries));
        BuildError::unless_empty(problems)?;
        Ok(entries.into_iter().map(|entry| registry::change_of(registry.insert(entry))).collect())
    }

    /// Removes a tool, and says whether it was there. Calls that are running go on.
    pub fn remove_tool(&self, name: &str) -> bool {
        self.remove(Kind::Tool, name)
    }

    /// Removes a resource by its URI or template, and says whether it was there.
    pub fn remove_resource(&self, uri: &str) -> bool {
        self.remove(Kind::Resource, uri) || self.remove(Kind::Template, uri)
    }

    /// Removes a prompt, and says whether it was there.
    pub fn remove_prompt(&self, name: &str) -> bool {
        self.remove(Kind::Prompt, name)
    }

    fn remove(&self, kind: Kind, id: &str) -> bool {
        let removed = self.0.catalog.registry_mut().remove(kind, id);
        removed.inspect(|_| self.shared().publish(&registry::change_of(kind))).is_some()
    }

    pub(crate) fn registry(&self) -> RwLockReadGuard<'_, Registry> {
        self.0.catalog.registry()
    }

    pub(crate) fn shared(&self) -> &Shared {
        &self.0.shared
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("name", &self.shared().info.name).finish_non_exhaustive()
    }
}
