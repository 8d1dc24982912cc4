//! A server: its settings and services, and the handle by which it changes while it serves.

use std::{fmt, sync::Arc, time::Duration};

use mcplane_core::{
    Revision,
    types::{CacheHint, Change, Implementation},
    wire::Stamp,
};
use mcplane_runtime::Limits;

#[cfg(feature = "http")]
use crate::replica::{BusConnection, Message, Replica};
use crate::{
    BuildError, Error, MemoryStore, Result, Router, Store,
    asking::{Acts, PausedCalls},
    catalog::{Catalog, Offered, Visibility},
    deployment::Deployment,
    error::Mask,
    middleware::Layers,
    route::Method,
    seal::{KeyRing, KeySource},
    source::Kind,
    state::State,
    subscribers::{Subscriber, Subscribers},
    tasks::Runners,
};

/// An MCP server. [`Server::builder`] makes one, and [`serve_stdio`](Self::serve_stdio) or another
/// `serve` method runs it.
///
/// A clone is a handle to the same server. Keep one to add routes or to announce changes while the
/// server runs.
#[derive(Clone)]
pub struct Server(pub(crate) Arc<Shared>);

impl Server {
    /// Tells every client that watches `uri` that its contents have changed.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> mcplane::Result<()> {
    /// use mcplane::{Era, prelude::*, protocol::Change, testing};
    ///
    /// /// The state of the last build.
    /// #[resource("ci://status")]
    /// async fn status() -> &'static str {
    ///     "passed"
    /// }
    ///
    /// let server = Server::builder("ci", "1.0.0").mount(routes![status]).build()?;
    /// let (client, _) = testing::connect(&server, Era::Modern).await;
    /// let change = Change::Resource("ci://status".into());
    /// let mut changes = client.subscribe([change.clone()]).await?;
    /// assert!(server.is_watched("ci://status"));
    ///
    /// server.resource_updated("ci://status");
    /// assert_eq!(changes.next().await.unwrap()?, change);
    /// # Ok(()) }
    /// ```
    pub fn resource_updated(&self, uri: impl Into<String>) -> Announced {
        self.announce(&Change::Resource(uri.into()))
    }

    /// Whether any client of this process watches `uri`. Use it to stop polling for changes that
    /// nobody wants.
    pub fn is_watched(&self, uri: &str) -> bool {
        self.shared().subscribers.is_watched(&Change::Resource(uri.to_owned()))
    }

    /// The clients of this process that watch `change`.
    #[doc(hidden)]
    pub fn subscribers(&self, change: &Change) -> Vec<Subscriber> {
        self.shared().subscribers.of(change)
    }

    /// Tells clients that the resources of a template's lister or of a source have changed.
    pub fn resource_list_changed(&self) -> Announced {
        self.announce(&Change::Resources)
    }

    /// Tells clients that the tools of a source have changed.
    pub fn tool_list_changed(&self) -> Announced {
        self.announce(&Change::Tools)
    }

    /// Tells clients that the prompts of a source have changed.
    pub fn prompt_list_changed(&self) -> Announced {
        self.announce(&Change::Prompts)
    }

    /// Adds routes while the server runs, and tells its clients. If one route is refused, none is
    /// added.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> mcplane::Result<()> {
    /// use mcplane::{Era, prelude::*, testing};
    ///
    /// /// Make the yearly report.
    /// #[tool]
    /// async fn report() {}
    ///
    /// let server = Server::builder("office", "1.0.0").dynamic().build()?;
    /// let (client, _) = testing::connect(&server, Era::Modern).await;
    ///
    /// server.add(routes![report])?;
    /// assert_eq!(client.list_tools().await?.len(), 1);
    /// assert!(server.remove_tool("report"));
    /// assert!(client.list_tools().await?.is_empty());
    /// # Ok(()) }
    /// ```
    ///
    /// A client learns whether the server has tools, resources or prompts when it connects. A
    /// server that starts with none of the kind that you add therefore needs
    /// [`ServerBuilder::dynamic`](crate::ServerBuilder::dynamic).
    pub fn add(&self, routes: impl Into<Router>) -> Result<(), BuildError> {
        let shared = self.shared();
        let changes = shared.catalog.add(routes.into(), &shared.state).map_err(BuildError)?;
        for change in changes.iter() {
            shared.publish(change);
        }
        self.resume_tasks();
        Ok(())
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

    /// Resolves when no handler is running after a yes or a commit.
    ///
    /// The methods that serve wait for this themselves. Await it if you stop serving in another way,
    /// such as by dropping their future at a signal, so that the process does not end in mid-act.
    pub async fn finish_acts(&self) {
        let limit = self.shared().limits.commit_time;
        let _ = tokio::time::timeout(limit, self.shared().acts.all_ended()).await;
    }

    fn announce(&self, change: &Change) -> Announced {
        self.shared().publish(change);
        Announced(())
    }

    fn remove(&self, kind: Kind, id: &str) -> bool {
        let removed = self.0.catalog.registry_mut().remove(kind, id);
        removed.inspect(|_| self.shared().publish(&kind.change())).is_some()
    }

    pub(crate) fn offered(&self) -> Offered {
        self.0.catalog.registry().offered
    }

    /// The method or notification `name`, if an author or an extension has added it.
    pub(crate) fn method(&self, name: &str, is_notification: bool) -> Option<Arc<Method>> {
        self.0
            .catalog
            .registry()
            .methods
            .get(name)
            .filter(|it| it.is_notification == is_notification)
            .cloned()
    }

    /// Whether a route or a source has the method or notification `name`.
    pub(crate) fn takes(&self, name: &str, is_notification: bool) -> bool {
        self.method(name, is_notification).is_some() || self.0.catalog.method_source(name).is_some()
    }

    /// Whether some items exist only for some callers.
    pub(crate) fn hides_items(&self) -> bool {
        let registry = self.0.catalog.registry();
        self.0.visibility.is_some() || !registry.scopes.is_empty() || registry.has_resource_rules
    }

    pub(crate) fn shared(&self) -> &Shared {
        &self.0
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("name", &self.shared().info.name).finish_non_exhaustive()
    }
}

/// Gives the error for an author's own, if that is of the type that it is for.
type ErrorMap = Box<dyn Fn(&(dyn std::error::Error + 'static)) -> Option<Error> + Send + Sync>;

/// All that a server has. Every layer reaches the services below it through this.
pub(crate) struct Shared {
    pub layers: Layers,
    pub visibility: Option<Visibility>,
    pub catalog: Catalog,
    pub info: Implementation,
    pub stamp: Stamp,
    pub instructions: Option<String>,
    /// Oldest first.
    pub revisions: Vec<Revision>,
    pub limits: Limits,
    pub list_cache: CacheHint,
    pub masks_errors: bool,
    pub error_maps: Vec<ErrorMap>,
    /// Whether every handler that asks is run again, and none is paused.
    pub replays: bool,
    pub paused: PausedCalls,
    #[cfg(feature = "browser")]
    pub browser: Option<crate::browser::Browser>,
    #[cfg(feature = "login")]
    pub links: crate::browser::link::OwnLinks,
    pub state: State,
    pub store: Arc<dyn Store>,
    pub keys: KeyRing,
    pub key_source: KeySource,
    pub subscribers: Arc<Subscribers>,
    pub tasks: Runners,
    /// How long a client that knows no tasks waits for one before it gets a handle.
    pub handle_time: Option<Duration>,
    pub acts: Acts,
    #[cfg(feature = "http")]
    pub bus: Option<BusConnection>,
    #[cfg(feature = "http")]
    pub endpoint: crate::http::Endpoint,
}

impl Shared {
    pub fn new(info: Implementation) -> Self {
        Self {
            layers: Layers::new(),
            visibility: None,
            error_maps: Vec::new(),
            replays: false,
            paused: PausedCalls::default(),
            #[cfg(feature = "browser")]
            browser: None,
            #[cfg(feature = "login")]
            links: Default::default(),
            catalog: Catalog::default(),
            stamp: Stamp::new(&info),
            info,
            instructions: None,
            revisions: Revision::ALL.to_vec(),
            limits: Limits::default(),
            list_cache: CacheHint::default(),
            masks_errors: false,
            state: State::default(),
            store: Arc::new(MemoryStore::new()),
            keys: KeyRing::new(Vec::new()),
            key_source: KeySource::default(),
            subscribers: Arc::default(),
            tasks: Runners::default(),
            handle_time: None,
            acts: Acts::default(),
            #[cfg(feature = "http")]
            bus: None,
            #[cfg(feature = "http")]
            endpoint: Default::default(),
        }
    }

    pub fn deployment(&self) -> &Deployment {
        &self.state.deployment
    }

    /// This server's link to the others, if it is a replica.
    #[cfg(feature = "http")]
    pub fn replica(&self) -> Option<&Arc<Replica>> {
        self.bus.as_ref().map(BusConnection::link)
    }

    /// Tells the other replicas, if there are any.
    #[cfg(feature = "http")]
    pub async fn tell_replicas(&self, message: Message) -> std::io::Result<()> {
        let Some(replica) = self.replica() else { return Ok(()) };
        replica.tell_all(message).await
    }

    /// Applies what `ServerBuilder::map_error` has been told.
    pub fn map_error(&self, error: Error) -> Error {
        error.mapped(|cause| self.error_maps.iter().find_map(|map| map(cause)))
    }

    /// A caller over HTTP is a stranger, and one on stdio has started the process.
    pub fn mask(&self, is_http: bool) -> Mask {
        if self.masks_errors {
            Mask::All
        } else if is_http {
            Mask::AllButStrings
        } else {
            Mask::Nothing
        }
    }

    /// Tells the subscribers of this server, and those of its replicas.
    pub fn publish(&self, change: &Change) {
        self.subscribers.publish(change);
        #[cfg(feature = "http")]
        self.replica().inspect(|replica| replica.announce(change));
    }
}

/// A change that is on its way to the clients. It is a future that is ready at once, so the change is
/// announced whether or not you await it.
#[derive(Debug)]
pub struct Announced(());

impl Future for Announced {
    type Output = ();

    fn poll(self: std::pin::Pin<&mut Self>, _: &mut std::task::Context<'_>) -> std::task::Poll<()> {
        std::task::Poll::Ready(())
    }
}
