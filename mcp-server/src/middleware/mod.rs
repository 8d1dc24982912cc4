//! Code that runs around every request.

mod rate_limit;
mod timeout;
mod trace;

use std::sync::Arc;

use mcplane_runtime::task::BoxFuture;

pub use self::{rate_limit::RateLimit, timeout::Timeout, trace::Trace};
use crate::{
    Request, Response, Result,
    catalog::Catalog,
    methods,
    replay::{Round, Turn},
    shared::Shared,
};

/// Wraps lists, calls, reads, prompts, completions and the opening of subscriptions.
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

/// A whole server but for its edges: the middleware, and what stands behind it.
pub(crate) struct Chain {
    pub layers: Vec<Box<dyn Layer>>,
    pub catalog: Arc<Catalog>,
    pub shared: Arc<Shared>,
}

/// The rest of the middleware, and the handler.
pub struct Next {
    chain: Arc<Chain>,
    position: usize,
    turn: Option<Box<Turn>>,
}

impl Next {
    pub(crate) fn new(chain: Arc<Chain>, turn: Option<Box<Turn>>) -> Self {
        Self { chain, position: 0, turn }
    }

    /// Passes the request on.
    pub async fn run(self, request: Request) -> Result<Response> {
        let Self { chain, position, turn } = self;
        match chain.layers.get(position) {
            Some(layer) => {
                layer
                    .call(request, Self { chain: chain.clone(), position: position + 1, turn })
                    .await
            }
            None => {
                let round = Round::new(chain.shared.clone(), chain.clone(), request, turn);
                methods::dispatch(&chain.catalog, round).await
            }
        }
    }
}

impl std::fmt::Debug for Next {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Next").finish_non_exhaustive()
    }
}
