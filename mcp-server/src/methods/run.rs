//! Runs a route's handler for a method.

use std::sync::Arc;

use mcplane_core::types::{JsonObject, RpcError};
use mcplane_runtime::task::BoxFuture;

use crate::{
    Context, Error, Request, Result,
    replay::{self, Round},
    response::Outcome,
};

/// The arguments of a tool or prompt, as they were sent.
pub(super) fn arguments(request: &Request) -> Result<JsonObject> {
    if !request.arguments().starts_with('{') {
        return Err(RpcError::invalid_params("`arguments` must be an object").into());
    }
    serde_json::from_str(request.arguments())
        .map_err(|error| Error::invalid_arguments(format!("Invalid arguments: {error}")))
}

/// Runs a handler that may ask, and finishes its output if it did not.
pub(super) async fn asking<T: Send + 'static>(
    round: &Arc<Round>,
    handler: BoxFuture<'static, Result<T>>,
    finish: impl FnOnce(T) -> Result<Outcome>,
) -> Result<Outcome> {
    replay::drive(round, handler)
        .await?
        .map_or_else(|asking| Ok(Outcome::Suspended(asking)), finish)
}

/// Runs a completer or lister, whose method has no way to ask.
pub(super) async fn quietly<T: Send + 'static>(
    round: &Round,
    handler: impl FnOnce(Context) -> BoxFuture<'static, Result<T>>,
) -> Result<T> {
    let round = round.another(None);
    let outcome = replay::drive(&round, handler(Context::new(round.clone()))).await?;
    outcome.map_err(|_| Error::internal(format!("{} cannot ask for input", round.request.method())))
}
