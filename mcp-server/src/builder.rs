//! Describes a server, and checks the description.

use std::{fmt, sync::Arc};

use mcplane_core::{
    Revision,
    types::{CacheHint, Icon, Implementation},
};
use mcplane_runtime::Limits;

use crate::{
    BuildError, Error, Item, Request, Router, Server, Store, catalog::Offered,
    middleware::Middleware, seal::KeyRing, server::Shared, tasks,
};
#[cfg(feature = "http")]
use crate::{
    Bus,
    http::{Endpoint, OtherReplicas},
    replica::BusConnection,
};

/// A server that is being described. [`Server::builder`] makes one.
#[must_use]
pub struct ServerBuilder {
    shared: Shared,
    routes: Router,
    keys: Vec<[u8; 32]>,
    #[cfg(feature = "http")]
    endpoint: Endpoint,
    #[cfg(feature = "http")]
    bus: Option<Box<dyn Bus>>,
}

impl Server {
    /// Starts to describe a server.
    pub fn builder(name: impl Into<String>, version: impl Into<String>) -> ServerBuilder {
        ServerBuilder {
            shared: Shared::new(Implementation::new(name, version)),
            routes: Router::new(),
            keys: Vec::new(),
            #[cfg(feature = "http")]
            endpoint: Endpoint::default(),
            #[cfg(feature = "http")]
            bus: None,
        }
    }
}

impl ServerBuilder {
    /// Adds tools, resources, prompts and methods: a [`Router`], a [`Route`](crate::Route) or a
    /// [`Source`](crate::source::Source).
    // The compiler quotes the line of a bound that is not met, so that line says what to write.
    pub fn mount(
        mut self,
        routes: impl Into<Router>, // Write `routes![function]` or `value.into_router()`
    ) -> Self {
        self.routes = self.routes.merge(routes);
        self
    }

    /// Announces a protocol extension in the server's capabilities. `id` is a prefix that you own, a
    /// `/` and a name, and `settings` is a JSON object. [Mount](Self::mount) its methods as any others.
    ///
    /// ```
    /// # use mcplane_server::Server;
    /// # use serde_json::json;
    /// Server::builder("open", "1.0.0").extension("com.example/counter", json!({ "schema": 7 }));
    /// ```
    pub fn extension(
        mut self,
        id: impl Into<String>,
        settings: impl Into<serde_json::Value>,
    ) -> Self {
        self.routes = self.routes.extension(id, settings);
        self
    }

    /// Gives handlers a value, which they take as `&T`. An `Arc<T>` serves `&T` too.
    pub fn state<T: Send + Sync + 'static>(mut self, value: T) -> Self {
        self.shared.state.insert(value);
        self
    }

    /// Tells the model how to use this server.
    pub fn instructions(mut self, instructions: impl Into<String>) -> Self {
        self.shared.instructions = Some(instructions.into());
        self
    }

    /// Gives the server a name for people.
    pub fn title(mut self, title: impl Into<String>) -> Self {
        self.shared.info.title = Some(title.into());
        self
    }

    /// Says what the server does, for people.
    pub fn description(mut self, description: impl Into<String>) -> Self {
        self.shared.info.description = Some(description.into());
        self
    }

    /// Names the server's home page.
    pub fn website_url(mut self, url: impl Into<String>) -> Self {
        self.shared.info.website_url = Some(url.into());
        self
    }

    /// Adds an icon.
    pub fn icon(mut self, icon: Icon) -> Self {
        self.shared.info.icons.get_or_insert_default().push(icon);
        self
    }

    /// Adds middleware. The first one added sees a request first.
    pub fn middleware(mut self, middleware: impl Middleware) -> Self {
        self.shared.layers.push(Arc::new(middleware));
        self
    }

    /// Decides what each caller sees. What it hides is neither listed nor usable, just as if it did
    /// not exist. Base it on credentials, such as a value that middleware attached to the request.
    /// With several rules, each must agree.
    ///
    /// [`Request::target`] is the name or URI that is being judged, also in a list, in a subscription
    /// and where a prompt embeds a resource. For an instance of a template the item is the template.
    ///
    /// ```
    /// # use mcplane_server::Server;
    /// Server::builder("records", "1.0.0").visibility(|request, _| request.target() != Some("record://2"));
    /// ```
    pub fn visibility(
        mut self,
        rule: impl Fn(&Request, Item<'_>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.shared.visibility = Some(match self.shared.visibility.take() {
            Some(earlier) => {
                Box::new(move |request, item| earlier(request, item) && rule(request, item))
            }
            None => Box::new(rule),
        });
        self
    }

    /// Treats every error that `?` made like [`Error::internal`](crate::Error::internal): it is
    /// logged, and the caller gets a reference.
    pub fn mask_errors(mut self) -> Self {
        self.shared.masks_errors = true;
        self
    }

    /// Decides what callers see of an error type of your own, wherever `?` passes one on: in tools,
    /// resources, prompts, methods, listers, sources and middleware. It also finds the type among the
    /// causes of another error.
    ///
    /// ```
    /// # use mcplane_server::{Error, Server};
    /// #[derive(Debug, thiserror::Error)]
    /// enum TrackerError {
    ///     #[error("no issue {0}")]
    ///     NoIssue(u32),
    ///     #[error("disk {0} is full")]
    ///     DiskFull(u8),
    /// }
    ///
    /// Server::builder("tracker", "1.0.0").map_error(|error: &TrackerError| match error {
    ///     TrackerError::NoIssue(_) => Error::not_found(error.to_string()),
    ///     TrackerError::DiskFull(_) => Error::internal(error.to_string()),
    /// });
    /// ```
    pub fn map_error<E: std::error::Error + 'static>(
        mut self,
        map: impl Fn(&E) -> Error + Send + Sync + 'static,
    ) -> Self {
        self.shared.error_maps.push(Box::new(move |error| error.downcast_ref().map(&map)));
        self
    }

    /// Offers tools, resources, prompts, completion and tasks from the start, whatever is mounted, for a
    /// server that [adds](Server::add) them later.
    pub fn dynamic(self) -> Self {
        self.shared.catalog.registry_mut().offered = Offered::ALL;
        self.mount(Router::of_extension(tasks::extension()))
    }

    /// Says how long lists and discovery stay fresh. With scopes, a visibility rule or a source, lists stay
    /// private.
    pub fn list_cache(mut self, hint: CacheHint) -> Self {
        self.shared.list_cache = hint;
        self
    }

    /// Changes the limits.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.shared.limits = limits;
        self
    }

    /// Speaks only these revisions. The default is all of them.
    pub fn revisions(mut self, revisions: impl IntoIterator<Item = Revision>) -> Self {
        let chosen: Vec<_> = revisions.into_iter().collect();
        self.shared.revisions =
            Revision::ALL.iter().copied().filter(|r| chosen.contains(r)).collect();
        self
    }

    /// Keeps what must outlast a request in `store`, in place of this process's memory.
    pub fn store(mut self, store: impl Store) -> Self {
        self.shared.store = Arc::new(store);
        self
    }

    /// Makes this one of several servers that serve the same clients, with no sticky routing. They
    /// share `store` and `bus`, and the keys in `MCPLANE_STATE_KEYS` unless
    /// [`state_keys`](Self::state_keys) gives them.
    #[cfg(feature = "http")]
    pub fn replica(mut self, store: impl Store, bus: impl Bus) -> Self {
        self.bus = Some(Box::new(bus));
        self.store(store)
    }

    /// Seals state with the first of `keys` and opens it with any. The default is a random key that
    /// ends with the process. Servers that share keys must share a [`store`](Self::store) that
    /// lasts as long, or one approval could act once on each.
    pub fn state_keys(mut self, keys: impl IntoIterator<Item = [u8; 32]>) -> Self {
        self.keys = keys.into_iter().collect();
        self
    }

    /// Lets web pages of these origins, such as `https://app.example.com`, use the server, with CORS.
    /// `*` is any origin. By default only pages of the server's own host are let in.
    #[cfg(feature = "http")]
    pub fn allow_origins(mut self, origins: impl IntoIterator<Item: Into<String>>) -> Self {
        self.endpoint.access.origins.extend(origins.into_iter().map(Into::into));
        self
    }

    /// Accepts these values of `Host`, such as `tools.example.com` (any port) or `tools:8080`, beside
    /// the loopback names. `*` is any host. The check guards against DNS rebinding.
    #[cfg(feature = "http")]
    pub fn allow_hosts(mut self, hosts: impl IntoIterator<Item: Into<String>>) -> Self {
        self.endpoint.access.hosts.extend(hosts.into_iter().map(Into::into));
        self
    }

    /// Admits only HTTP requests with a good token. Stdio is not affected.
    #[cfg(feature = "auth")]
    pub fn auth(mut self, auth: impl Into<crate::auth::Auth>) -> Self {
        let auth = auth.into();
        self.endpoint.access.resource_host = auth.host();
        self.endpoint.auth = Some(auth);
        self
    }

    /// Checks every route, and makes the server.
    pub fn build(mut self) -> Result<Server, BuildError> {
        if self.shared.revisions.is_empty() {
            return Err(BuildError(vec!["`revisions` must name at least one revision".into()]));
        }
        #[cfg(feature = "http")]
        {
            BuildError::unless_empty(self.endpoint.problems())?;
            self.shared.endpoint = self.endpoint;
            if self.bus.is_some() && self.keys.is_empty() {
                self.keys = crate::seal::keys_from_environment()
                    .map_err(|problem| BuildError(vec![problem]))?;
            }
            self.shared.bus =
                self.bus.map(|bus| BusConnection::new(bus, self.shared.store.clone()));
        }
        self.shared.keys = KeyRing::new(self.keys);
        self.shared.catalog.add(self.routes, &self.shared.state).map_err(BuildError)?;
        let server = Server(Arc::new(self.shared));

        #[cfg(feature = "http")]
        if let Some(bus) = &server.shared().bus {
            bus.join(OtherReplicas::new(&server));
        }
        Ok(server)
    }
}

impl fmt::Debug for ServerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerBuilder").field("routes", &self.routes).finish_non_exhaustive()
    }
}
