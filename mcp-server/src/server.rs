//! The server, and the ways to serve it.

use std::{
    collections::HashSet,
    fmt, io,
    sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard},
};

use mcplane_core::{
    Revision,
    types::{CacheHint, Change, Implementation},
    wire::Stamp,
};
use mcplane_runtime::{
    Limits, Side, Transport,
    task::{BoxFuture, catch_panic},
};
use tokio::sync::watch;

use crate::{
    BuildError, Error, Item, Request, Result, Router, ServerBuilder, Store,
    connection::Connection,
    hub::Hub,
    middleware::Layer,
    registry::{self, Registry},
    replay::KeyRing,
    route::Kind,
    state::State,
    stdio::Stdio,
};

pub(crate) type Visibility = Box<dyn Fn(&Request, Item<'_>) -> bool + Send + Sync>;

/// An MCP server. A clone is a handle to the same one, for use from anywhere.
#[derive(Clone)]
pub struct Server(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub info: Implementation,
    pub stamp: Stamp,
    pub instructions: Option<String>,
    /// Oldest first.
    pub revisions: Vec<Revision>,
    pub limits: Limits,
    pub list_cache: CacheHint,
    pub masks_errors: bool,
    pub state: State,
    pub middleware: Vec<Box<dyn Layer>>,
    pub visibility: Option<Visibility>,
    pub store: Box<dyn Store>,
    pub keys: KeyRing,
    pub registry: RwLock<Registry>,
    pub hub: Arc<Hub>,
    pub tasks: crate::tasks::Runners,
    #[cfg(feature = "http")]
    pub http: crate::http::State,
    /// Each committed handler holds a receiver of this.
    pub committed: watch::Sender<()>,
}

/// Why a server could not start, or stopped.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum ServeError {
    /// The server is not well-formed.
    #[error(transparent)]
    Build(#[from] BuildError),
    /// The transport failed.
    #[error("cannot serve: {0}")]
    Io(#[from] io::Error),
}

/// The same as `Display`, since this is what `main` prints.
impl fmt::Debug for ServeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Server {
    /// Starts to describe a server.
    pub fn builder(name: impl Into<String>, version: impl Into<String>) -> ServerBuilder {
        ServerBuilder::new(Implementation::new(name, version))
    }

    /// Serves the process that started this one, until it closes standard input.
    ///
    /// From then on `println!` goes to standard error; see [`guard_stdio`](crate::guard_stdio).
    pub fn serve_stdio(&self) -> impl Future<Output = Result<(), ServeError>> + Send + use<> {
        let server = self.clone();
        async move { server.serve(Stdio::take()?).await }
    }

    /// Serves one client over `transport`, until that client goes.
    pub fn serve<T: Transport>(
        &self,
        transport: T,
    ) -> impl Future<Output = Result<(), ServeError>> + Send + use<T> {
        let (connection, limits) = (Arc::new(Connection::new(self.clone())), self.0.limits.clone());
        async move {
            use io::ErrorKind::{BrokenPipe, ConnectionReset};
            match mcplane_runtime::start(transport, connection, Side::Server, limits).1.await {
                Err(error) if !matches!(error.kind(), BrokenPipe | ConnectionReset) => {
                    Err(io::Error::new(error.kind(), error).into())
                }
                _ => Ok(()),
            }
        }
    }

    /// Tells every client that watches `uri` that its contents have changed.
    pub async fn resource_updated(&self, uri: impl Into<String>) {
        self.publish(&Change::Resource(uri.into()));
    }

    /// Whether any client of this process watches `uri`, so that its source is worth following.
    pub fn is_watched(&self, uri: &str) -> bool {
        self.0.hub.is_watched(&Change::Resource(uri.to_owned()))
    }

    /// Tells clients that the instances of a template have changed.
    pub async fn resource_list_changed(&self) {
        self.publish(&Change::Resources);
    }

    /// Adds routes while serving, and tells clients. If one is refused, none is added.
    ///
    /// Clients know only of the kinds that the server had when they connected. One that starts with
    /// none of a kind needs [`ServerBuilder::dynamic`].
    pub fn add(&self, routes: impl Into<Router>) -> Result<(), BuildError> {
        self.insert(routes.into())
            .map(|changes| changes.iter().for_each(|change| self.publish(change)))
    }

    fn publish(&self, change: &Change) {
        self.0.hub.publish(change);
        #[cfg(feature = "http")]
        self.replica().inspect(|replica| replica.announce(change));
    }

    /// Adds routes, and gives the lists that have changed.
    pub(crate) fn insert(&self, routes: Router) -> Result<HashSet<Change>, BuildError> {
        let (entries, mut problems) = registry::prepare(routes, &self.0.state);
        let mut registry = self.registry_mut();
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
        let removed = self.registry_mut().remove(kind, id);
        removed.inspect(|_| self.publish(&registry::change_of(kind))).is_some()
    }

    pub(crate) fn registry(&self) -> RwLockReadGuard<'_, Registry> {
        self.0.registry.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn registry_mut(&self) -> RwLockWriteGuard<'_, Registry> {
        self.0.registry.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lets a committed handler run to its end, though nobody waits for its result.
    pub(crate) fn detach(
        &self,
        handler: BoxFuture<'static, Result<()>>,
        running: watch::Receiver<()>,
    ) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let limit = self.0.limits.commit_time;
        runtime.spawn(async move {
            let error = match tokio::time::timeout(limit, catch_panic(handler)).await {
                Ok(Ok(outcome)) => outcome.err(),
                Ok(Err(panic)) => Some(Error::panic(panic)),
                Err(_) => Some(Error::internal(format!(
                    "a committed handler was stopped after {limit:?}"
                ))),
            };
            error.as_ref().map(Error::log);
            drop(running);
        });
    }

    pub(crate) async fn committed_handlers_end(&self) {
        let _ = tokio::time::timeout(self.0.limits.commit_time, self.0.committed.closed()).await;
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("name", &self.0.info.name).finish_non_exhaustive()
    }
}
