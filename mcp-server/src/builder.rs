//! Describes a server, and checks the description.

use std::{fmt, sync::Arc};

use mcplane_core::{
    Revision,
    types::{CacheHint, Icon, Implementation},
    wire::Stamp,
};
use mcplane_runtime::Limits;

use crate::{
    Item, MemoryStore, Request, Router, Server, Store, middleware::Middleware, registry::Offered,
    replay::KeyRing, server::Shared,
};

/// Everything that is wrong with a server's routes or settings.
pub struct BuildError(Vec<String>);

impl BuildError {
    pub(crate) fn unless_empty(problems: Vec<String>) -> Result<(), Self> {
        if problems.is_empty() { Ok(()) } else { Err(Self(problems)) }
    }
}

impl fmt::Display for BuildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("\n"))
    }
}

/// The same as `Display`, since this is what `main` and `unwrap` print.
impl fmt::Debug for BuildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for BuildError {}

/// A server that is being described. [`Server::builder`] makes one.
#[must_use]
pub struct ServerBuilder {
    server: Shared,
    routes: Router,
    keys: Vec<[u8; 32]>,
}

impl ServerBuilder {
    pub(crate) fn new(info: Implementation) -> Self {
        let server = Shared {
            stamp: Stamp::new(&info),
            info,
            instructions: None,
            revisions: Revision::ALL.to_vec(),
            limits: Limits::default(),
            list_cache: CacheHint::default(),
            masks_errors: false,
            state: Default::default(),
            middleware: Vec::new(),
            visibility: None,
            store: Box::new(MemoryStore::default()),
            keys: KeyRing::new(Vec::new()),
            registry: Default::default(),
            hub: Arc::default(),
            committed: Default::default(),
            tasks: Default::default(),
            #[cfg(feature = "http")]
            http: Default::default(),
        };
        Self { server, routes: Router::new(), keys: Vec::new() }
    }

    /// Adds tools, resources and prompts.
    pub fn mount(mut self, routes: impl Into<Router>) -> Self {
        self.routes = self.routes.merge(routes);
        self
    }

    /// Gives handlers a value, which they take as `&T`. An `Arc<T>` serves `&T` too.
    pub fn state<T: Send + Sync + 'static>(mut self, value: T) -> Self {
        self.server.state.insert(value);
        self
    }

    /// Tells the model how to use this server.
    pub fn instructions(mut self, instructions: impl Into<String>) -> Self {
        self.server.instructions = Some(instructions.into());
        self
    }

    /// Gives the server a name for people.
    pub fn title(mut self, title: impl Into<String>) -> Self {
        self.server.info.title = Some(title.into());
        self
    }

    /// Says what the server does, for people.
    pub fn description(mut self, description: impl Into<String>) -> Self {
        self.server.info.description = Some(description.into());
        self
    }

    /// Names the server's home page.
    pub fn website_url(mut self, url: impl Into<String>) -> Self {
        self.server.info.website_url = Some(url.into());
        self
    }

    /// Adds an icon.
    pub fn icon(mut self, icon: Icon) -> Self {
        self.server.info.icons.get_or_insert_default().push(icon);
        self
    }

    /// Adds middleware. The first one added sees a request first.
    pub fn middleware(mut self, middleware: impl Middleware) -> Self {
        self.server.middleware.push(Box::new(middleware));
        self
    }

    /// Decides what each caller sees. What it hides is neither listed nor usable, just as if it did
    /// not exist. Base it on credentials, such as a value that middleware attached to the request.
    /// With several rules, each must agree.
    pub fn visibility(
        mut self,
        rule: impl Fn(&Request, Item<'_>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.server.visibility = Some(match self.server.visibility.take() {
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
        self.server.masks_errors = true;
        self
    }

    /// Offers tools, resources, prompts, completion and tasks from the start, whatever is mounted, for a
    /// server that [adds](Server::add) them later.
    pub fn dynamic(mut self) -> Self {
        self.server.registry.get_mut().unwrap_or_else(|e| e.into_inner()).offered = Offered::ALL;
        self
    }

    /// Says how long lists and discovery stay fresh. With scopes or a visibility rule, lists stay
    /// private.
    pub fn list_cache(mut self, hint: CacheHint) -> Self {
        self.server.list_cache = hint;
        self
    }

    /// Changes the limits.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.server.limits = limits;
        self
    }

    /// Speaks only these revisions. The default is all of them.
    pub fn revisions(mut self, revisions: impl IntoIterator<Item = Revision>) -> Self {
        let chosen: Vec<_> = revisions.into_iter().collect();
        self.server.revisions =
            Revision::ALL.iter().copied().filter(|r| chosen.contains(r)).collect();
        self
    }

    /// Keeps what must outlast a request in `store`, in place of this process's memory.
    pub fn store(mut self, store: impl Store) -> Self {
        self.server.store = Box::new(store);
        self
    }

    /// Makes this one of several servers that serve the same clients, with no sticky routing. They
    /// share `store` and `bus`, and the keys in `MCPLANE_STATE_KEYS` unless
    /// [`state_keys`](Self::state_keys) gives them.
    #[cfg(feature = "http")]
    pub fn replica(mut self, store: impl Store, bus: impl crate::Bus) -> Self {
        self.server.http.member = Some(crate::replica::Member::new(bus));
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
        self.server.http.access.origins.extend(origins.into_iter().map(Into::into));
        self
    }

    /// Accepts these values of `Host`, such as `tools.example.com` (any port) or `tools:8080`, beside
    /// the loopback names. `*` is any host. The check guards against DNS rebinding.
    #[cfg(feature = "http")]
    pub fn allow_hosts(mut self, hosts: impl IntoIterator<Item: Into<String>>) -> Self {
        self.server.http.access.hosts.extend(hosts.into_iter().map(Into::into));
        self
    }

    /// Admits only HTTP requests with a good token. Stdio is not affected.
    #[cfg(feature = "auth")]
    pub fn auth(mut self, auth: impl Into<crate::auth::Auth>) -> Self {
        let auth = auth.into();
        self.server.http.access.resource_host = auth.host();
        self.server.http.auth = Some(auth);
        self
    }

    /// Checks every route, and makes the server.
    pub fn build(mut self) -> Result<Server, BuildError> {
        if self.server.revisions.is_empty() {
            return Err(BuildError(vec!["`revisions` must name at least one revision".into()]));
        }
        #[cfg(feature = "http")]
        BuildError::unless_empty(self.server.http.access.problems())?;
        #[cfg(feature = "auth")]
        BuildError::unless_empty(
            self.server.http.auth.iter().flat_map(|auth| auth.problems()).collect(),
        )?;
        #[cfg(feature = "http")]
        if self.server.http.member.is_some() && self.keys.is_empty() {
            self.keys = crate::replica::keys::from_environment()
                .map_err(|problem| BuildError(vec![problem]))?;
        }
        self.server.keys = KeyRing::new(self.keys);
        let server = Server(Arc::new(self.server));
        server.insert(self.routes)?;
        #[cfg(feature = "http")]
        server.replica();
        Ok(server)
    }
}

impl fmt::Debug for ServerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerBuilder").field("routes", &self.routes).finish_non_exhaustive()
    }
}
