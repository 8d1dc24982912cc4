//! Collections of routes, sources and extensions, and what applies to all in one.

use std::{fmt, mem::take, sync::Arc};

use serde_json::Value;

use super::{Route, Subject};
use crate::{
    caller,
    catalog::Catalog,
    middleware::{Layers, Middleware},
    source::{DynSource, Mounted, Source, SourceEntry},
    state::State,
};

/// A group of routes and sources, which clients see listed in the order in which they were added.
///
/// `routes![…]` makes a router, and a [`Route`] or a [`Source`] converts into one. A router can
/// have a prefix, middleware and scopes of its own.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcplane::Result<()> {
/// use mcplane::{Era, prelude::*, testing};
///
/// /// Count the records.
/// #[tool(read_only)]
/// async fn count() -> u32 {
///     3
/// }
///
/// let router = Router::new().nest("orders", routes![count]).nest("users", routes![count]);
///
/// let server = Server::builder("shop", "1.0.0").mount(router).build()?;
/// let (client, _) = testing::connect(&server, Era::Modern).await;
/// let names: Vec<_> = client.list_tools().await?.iter().map(|tool| tool.name.clone()).collect();
/// assert_eq!(names, ["orders_count", "users_count"]);
/// # Ok(()) }
/// ```
#[derive(Default)]
#[must_use]
pub struct Router(Parts);

#[derive(Default)]
pub(crate) struct Parts {
    pub routes: Vec<Route>,
    pub sources: Vec<SourceMount>,
    pub extensions: Vec<Extension>,
    /// Each URI that the server must have, after the route that needs it.
    pub needed_resources: Vec<(String, String)>,
    pub problems: Vec<String>,
    /// The middleware and the scopes of everything in the router, until `into_parts` hands them out.
    layers: Layers,
    scopes: Vec<String>,
}

/// Makes a source once the server's state is known, or says what is wrong with the routes in it.
type MakeSource = Box<dyn FnOnce(&State) -> Result<Arc<dyn DynSource>, Vec<String>> + Send + Sync>;

pub(crate) struct SourceMount {
    make: MakeSource,
    prefix: String,
    layers: Layers,
    scopes: Vec<String>,
}

impl SourceMount {
    fn new(make: MakeSource) -> Self {
        Self { make, prefix: String::new(), layers: Layers::new(), scopes: Vec::new() }
    }

    pub fn check(self, state: &State) -> Result<SourceEntry, Vec<String>> {
        Ok(SourceEntry::new((self.make)(state)?, self.prefix, self.layers, self.scopes))
    }
}

/// A protocol extension, as the server's capabilities announce it.
#[derive(Clone)]
pub(crate) struct Extension {
    pub id: String,
    pub settings: Value,
    /// A member of a subscription's filter that only clients with the extension may send.
    pub filter: Option<&'static str>,
    /// Makes the methods of an extension that mcplane itself provides. They serve the whole server,
    /// so no router's middleware or scopes apply to them.
    pub built_in: Option<fn() -> Vec<Route>>,
}

impl Extension {
    pub fn is_same(&self, other: &Self) -> bool {
        (&self.id, &self.settings, self.built_in.is_some())
            == (&other.id, &other.settings, other.built_in.is_some())
    }

    pub fn problem(&self) -> Option<String> {
        let is_part = |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_graphic());
        let problem = match self.id.split_once('/') {
            _ if self.built_in.is_none() && self.id == mcplane_core::types::Task::EXTENSION => {
                "mcplane provides it; give a tool the option `task`"
            }
            Some((prefix, name)) if is_part(prefix) && is_part(name) => match self.settings {
                Value::Object(_) => return None,
                _ => "its settings must be a JSON object, such as `json!({})`",
            },
            _ => "its id must be a prefix, a `/` and a name, such as \"com.example/counter\"",
        };
        Some(format!("extension `{}`: {problem}", self.id))
    }
}

impl Router {
    /// A router with no routes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a route, a source, or all that another router has.
    pub fn merge(mut self, routes: impl Into<Self>) -> Self {
        let Parts { routes, sources, extensions, needed_resources, problems, .. } =
            routes.into().into_parts();
        self.0.needed_resources.extend(needed_resources);
        self.0.problems.extend(problems);
        self.0.routes.extend(routes);
        self.0.sources.extend(sources);
        for extension in extensions {
            if !self.0.extensions.iter().any(|known| known.is_same(&extension)) {
                self.0.extensions.push(extension);
            }
        }
        self
    }

    /// Adds routes whose tools and prompts are named `{prefix}_{name}`.
    ///
    /// Resources keep their URIs, which their handlers and other tools refer to. Methods keep their
    /// names.
    pub fn nest(self, prefix: &str, routes: impl Into<Self>) -> Self {
        let (mut routes, prefix) = (routes.into(), format!("{prefix}_"));
        for route in &mut routes.0.routes {
            if let Subject::Item(offer) = &mut route.subject {
                offer.prefix(&prefix);
            }
        }
        for source in routes.0.sources.iter_mut() {
            source.prefix.insert_str(0, &prefix);
        }
        self.merge(routes)
    }

    /// Adds middleware for everything in this router, whether that is added before or after.
    ///
    /// It wraps each request that names one of the router's items or methods: a call, a read, a
    /// prompt, a completion or a watch. A prompt that embeds one of its resources passes through it
    /// as a read. Lists join many routers, so only the server's middleware wraps them.
    pub fn middleware(mut self, middleware: impl Middleware) -> Self {
        self.0.layers.push(Arc::new(middleware));
        self
    }

    /// Lists and serves everything in this router only to callers who have all of `scopes`.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> mcplane::Result<()> {
    /// use mcplane::{Caller, Era, Request, middleware::Next, prelude::*, protocol::RpcError, testing};
    ///
    /// /// Refund the last order.
    /// #[tool]
    /// async fn refund() {}
    ///
    /// let server = Server::builder("shop", "1.0.0")
    ///     .mount(routes![refund].scopes(["orders:write"]))
    ///     // Over HTTP, the caller would come from the request's token.
    ///     .middleware(|mut request: Request, next: Next| {
    ///         request.insert(Caller::new("clerk").with_scopes(["orders:read"]));
    ///         next.run(request)
    ///     })
    ///     .build()?;
    ///
    /// let (client, _) = testing::connect(&server, Era::Modern).await;
    /// let refusal = client.call_tool("refund", ()).await.unwrap_err();
    /// assert_eq!(refusal.code(), Some(RpcError::INSUFFICIENT_SCOPE));
    /// # Ok(()) }
    /// ```
    ///
    /// On stdio there is no caller, and scopes restrict nothing.
    pub fn scopes(mut self, scopes: impl IntoIterator<Item: Into<String>>) -> Self {
        caller::extend(&mut self.0.scopes, scopes);
        self
    }

    /// Announces an extension, as [`ServerBuilder::extension`](crate::ServerBuilder::extension)
    /// does. This lets a crate provide an extension and its methods as one router.
    pub fn extension(mut self, id: impl Into<String>, settings: impl Into<Value>) -> Self {
        let (id, settings) = (id.into(), settings.into());
        self.0.extensions.push(Extension { id, settings, filter: None, built_in: None });
        self
    }

    /// Makes `build()` fail with `problem`. A crate that provides a router can use this to report a
    /// mistake in its settings together with the server's other mistakes.
    pub fn refuse(mut self, problem: impl Into<String>) -> Self {
        self.0.problems.push(problem.into());
        self
    }

    pub(crate) fn of_extension(extension: Extension) -> Self {
        Self(Parts { extensions: vec![extension], ..Parts::default() })
    }

    /// Puts a source in front of this router's tools, resources and prompts, to filter, rename or
    /// search them. `wrapper` gets them as a [`Mounted`] when the server is built.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> mcplane::Result<()> {
    /// use mcplane::source::{Claims, Cursor, Definition, Kind, Mounted, Page, Source};
    /// use mcplane::{Era, prelude::*, testing};
    ///
    /// /// Leaves out the tools that are not finished.
    /// struct Stable(Mounted);
    ///
    /// impl Source for Stable {
    ///     fn claims(&self) -> Claims {
    ///         self.0.claims()
    ///     }
    ///
    ///     fn inner(&self) -> Option<&Mounted> {
    ///         Some(&self.0)
    ///     }
    ///
    ///     async fn list(&self, ctx: &Context, kind: Kind, at: Cursor) -> Result<Page<Definition>> {
    ///         let mut page = self.0.list(ctx, kind, at).await?;
    ///         page.items.retain(|item| !item.id().starts_with("beta_"));
    ///         Ok(page)
    ///     }
    /// }
    ///
    /// /// Forecast the sales.
    /// #[tool]
    /// async fn beta_forecast() {}
    ///
    /// let stable = routes![beta_forecast].wrap(Stable);
    /// let server = Server::builder("shop", "1.0.0").mount(stable).build()?;
    /// let (client, _) = testing::connect(&server, Era::Modern).await;
    /// assert!(client.list_tools().await?.is_empty());
    /// assert!(client.call_tool("beta_forecast", ()).await.is_err());
    /// # Ok(()) }
    /// ```
    pub fn wrap<S: Source>(
        self,
        wrapper: impl FnOnce(Mounted) -> S + Send + Sync + 'static,
    ) -> Self {
        let mut outer = self.into_parts();
        let is_item = |route: &mut Route| matches!(route.subject, Subject::Item(_));
        let routes: Vec<_> = outer.routes.extract_if(.., is_item).collect();
        let has_rules = routes.iter().any(|route| route.rule.is_some());
        let inner = Parts { routes, sources: take(&mut outer.sources), ..Parts::default() };
        outer.sources.push(SourceMount::new(Box::new(move |state| {
            let catalog = Catalog::default();
            catalog.add(Self(inner), state)?;
            let (catalog, name) = (Arc::new(catalog), std::any::type_name::<S>());
            Ok(Arc::new(wrapper(Mounted { catalog, wrapper: name, has_rules })))
        })));
        Self(outer)
    }

    /// All that it holds, each with the router's middleware and scopes before its own.
    pub(crate) fn into_parts(self) -> Parts {
        let mut parts = self.0;
        let (layers, scopes) = (take(&mut parts.layers), take(&mut parts.scopes));
        let routes = parts.routes.iter_mut().map(|it| (&mut it.handler.layers, &mut it.scopes));
        let sources = parts.sources.iter_mut().map(|it| (&mut it.layers, &mut it.scopes));
        for (own_layers, own_scopes) in routes.chain(sources) {
            own_layers.splice(..0, layers.iter().cloned());
            caller::extend(own_scopes, &scopes);
        }
        parts
    }
}

impl From<Route> for Router {
    fn from(mut route: Route) -> Self {
        let mut router =
            route.runner.map(|runner| Self::of_extension((runner.extension)())).unwrap_or_default();
        let needed = take(&mut route.needed_resources).into_iter();
        router.0.needed_resources.extend(needed.map(|uri| (route.describe(), uri)));
        router.0.routes.push(route);
        router
    }
}

impl<S: Source> From<S> for Router {
    fn from(source: S) -> Self {
        let sources = vec![SourceMount::new(Box::new(|_| Ok(Arc::new(source))))];
        Self(Parts { sources, ..Parts::default() })
    }
}

impl FromIterator<Route> for Router {
    fn from_iter<I: IntoIterator<Item = Route>>(routes: I) -> Self {
        routes.into_iter().fold(Self::new(), Self::merge)
    }
}

impl fmt::Debug for Router {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Router").field(&self.0.routes).finish()
    }
}
