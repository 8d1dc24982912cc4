//! Code that runs around every request.

mod rate_limit;
mod trace;

use std::{sync::Arc, time::Duration};

use mcplane_runtime::task::BoxFuture;

pub use self::{rate_limit::RateLimit, trace::Trace};
use crate::{
    Error, Request, Response, Result, Server, dispatch,
    replay::{Round, Turn},
    response::Outcome,
};

/// Wraps lists, calls, reads, prompts, completions, the opening of subscriptions, and your own methods
/// and notifications. Add it to [a server](crate::ServerBuilder::middleware) or to
/// [one router](crate::Router::middleware).
///
/// A closure `|request: Request, next: Next| async move { … }` is middleware too. A call that stops
/// to ask passes through once for each round, so the user's thinking time is never inside it.
pub trait Middleware: Send + Sync + 'static {
    /// Answers `request`, usually by way of [`Next::run`].
    fn call(&self, request: Request, next: Next) -> impl Future<Output = Result<Response>> + Send;
}

impl<M, F> Middleware for M
where
    M: Fn(Request, Next) -> F + Send + Sync + 'static,
    F: Future<Output = Result<Response>> + Send,
{
    fn call(&self, request: Request, next: Next) -> impl Future<Output = Result<Response>> + Send {
        self(request, next)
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
        Box::new(move |request| Box::pin(finish(outer.child(request)))),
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

/// Drops a handler that runs too long, and answers with an error.
///
/// One that has committed runs on, though its caller gets the error.
#[derive(Clone, Copy, Debug)]
pub struct Timeout(Duration);

impl Timeout {
    /// Gives each round of a request `limit`.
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
