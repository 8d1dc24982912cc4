//! Code that runs around every request.

pub(crate) mod rate_limit;
mod trace;

use std::{sync::Arc, time::Duration};

use mcplane_runtime::task::BoxFuture;

pub use self::{rate_limit::RateLimit, trace::Trace};
use crate::{
    Error, Request, Response, Result, Server,
    asking::{Round, Turn},
    dispatch,
    response::Outcome,
};

/// Code that runs around a request, and can refuse it or change its response. Add it to [a
/// server](crate::ServerBuilder::middleware) or to [one router](crate::Router::middleware).
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcplane::Result<()> {
/// use mcplane::middleware::{Middleware, Next};
/// use mcplane::{Era, Request, Response, prelude::*, testing};
///
/// /// Refuses calls during maintenance.
/// struct Maintenance(bool);
///
/// impl Middleware for Maintenance {
///     async fn call(&self, request: Request, next: Next) -> Result<Response> {
///         if self.0 && request.method() == "tools/call" {
///             return Err(Error::tool("Closed for maintenance."));
///         }
///         next.run(request).await
///     }
/// }
///
/// /// Place an order.
/// #[tool]
/// async fn order() {}
///
/// let server = Server::builder("shop", "1.0.0").mount(routes![order]);
/// let server = server.middleware(Maintenance(true)).build()?;
/// let (client, _) = testing::connect(&server, Era::Modern).await;
/// assert_eq!(client.call_tool("order", ()).await?.text(), "Closed for maintenance.");
/// # Ok(()) }
/// ```
///
/// An async function or a closure that takes a [`Request`] and a [`Next`] is middleware too.
///
/// A server's middleware wraps lists, calls, reads, prompts, completions, the opening of
/// subscriptions, and your own methods and notifications. A call that stops to ask a question
/// passes through it once for each round, so the time that the user takes to answer is never spent
/// inside it.
pub trait Middleware: Send + Sync + 'static {
    /// Answers `request`, usually by way of [`Next::run`].
    fn call(&self, request: Request, next: Next) -> impl Future<Output = Result<Response>> + Send;
}

impl<M, F> Middleware for M
where
    M: FnOnce(Request, Next) -> F + Clone + Send + Sync + 'static,
    F: Future<Output = Result<Response>> + Send,
{
    fn call(&self, request: Request, next: Next) -> impl Future<Output = Result<Response>> + Send {
        self.clone()(request, next)
    }
}

/// [`Middleware`] in the form that a list can hold.
pub(crate) trait Layer: Send + Sync {
    fn call(&self, request: Request, next: Next) -> BoxFuture<'_, Result<Response>>;
}

impl<M: Middleware> Layer for M {
    fn call(&self, request: Request, next: Next) -> BoxFuture<'_, Result<Response>> {
        Box::pin(Middleware::call(self, request, next))
    }
}

/// The middleware of a route or source, the outermost first.
pub(crate) type Layers = Vec<Arc<dyn Layer>>;

/// The rest of the middleware, and the handler.
pub struct Next {
    server: Server,
    position: usize,
    end: End,
}

enum End {
    /// Behind the server's middleware, a request is dispatched with what its earlier rounds left.
    Dispatch(Option<Box<Turn>>),
    /// Behind a router's, its handler has been found already.
    Handler(Arc<[Arc<dyn Layer>]>, Finish),
}

type Finish = Box<dyn FnOnce(Request) -> BoxFuture<'static, Result<Outcome>> + Send + Sync>;

impl Next {
    pub(crate) fn new(server: Server, turn: Option<Box<Turn>>) -> Self {
        Self { server, position: 0, end: End::Dispatch(turn) }
    }

    /// Passes the request on.
    pub async fn run(self, request: Request) -> Result<Response> {
        let Self { server, position, end } = self;
        let layers = match &end {
            End::Dispatch(_) => &server.shared().layers[..],
            End::Handler(layers, _) => layers,
        };
        match (layers.get(position).cloned(), end) {
            (Some(layer), end) => {
                layer.call(request, Self { server, position: position + 1, end }).await
            }
            (None, End::Dispatch(turn)) => {
                dispatch::dispatch(Round::new(server, request, turn)).await
            }
            (None, End::Handler(_, finish)) => finish(request).await.map(Response),
        }
    }
}

/// Passes a request through the middleware of its routers, and then to `finish`.
pub(crate) async fn through<F>(
    layers: Layers,
    round: &Arc<Round>,
    finish: impl FnOnce(Arc<Round>) -> F + Send + Sync + 'static,
) -> Result<Outcome>
where
    F: Future<Output = Result<Outcome>> + Send + 'static,
{
    let Some(first) = layers.first().cloned() else { return finish(round.clone()).await };
    let outer = round.clone();
    let end = End::Handler(
        layers.into(),
        Box::new(move |request| Box::pin(finish(outer.behind_middleware(request)))),
    );
    let next = Next { server: round.server.clone(), position: 1, end };
    let response = first.call(round.request.clone(), next).await;
    response.map_err(|error| round.shared().map_error(error))?.0.typed(round.request.method())
}

impl std::fmt::Debug for Next {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Next").finish_non_exhaustive()
    }
}

/// Middleware that stops a handler which runs too long, and answers with an error.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> mcplane::Result<()> {
/// use std::time::Duration;
///
/// use mcplane::{Era, middleware::Timeout, prelude::*, testing};
///
/// /// Wait for a reply that never comes.
/// #[tool]
/// async fn hang() {
///     std::future::pending().await
/// }
///
/// let timeout = Timeout::new(Duration::from_secs(30));
/// let server = Server::builder("mail", "1.0.0").mount(routes![hang].middleware(timeout)).build()?;
/// let (client, _) = testing::connect(&server, Era::Modern).await;
/// assert!(client.call_tool("hang", ()).await?.text().starts_with("Timed out after 30s."));
/// # Ok(()) }
/// ```
///
/// A handler whose user has said yes, or that has [committed](crate::Context::commit), runs on,
/// though its caller gets the error.
#[derive(Clone, Copy, Debug)]
pub struct Timeout(Duration);

impl Timeout {
    /// Lets each round of a request run for at most `limit`.
    pub fn new(limit: Duration) -> Self {
        Self(limit)
    }
}

impl Middleware for Timeout {
    async fn call(&self, request: Request, next: Next) -> Result<Response> {
        tokio::time::timeout(self.0, next.run(request)).await.unwrap_or_else(|_| {
            Err(Error::tool(format!(
                "Timed out after {:?}. If the call changes something, check whether it did before \
                 trying again.",
                self.0
            )))
        })
    }
}
