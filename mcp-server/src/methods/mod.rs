//! What each method does, in every era alike.

mod access;
mod completion;
mod list;
mod prompts;
mod resources;
mod subscriptions;
mod tools;

use std::sync::Arc;

use mcplane_core::{
    json, method,
    types::{JsonObject, RpcError},
};
use mcplane_runtime::task::BoxFuture;

use crate::{
    Error, Request, Response, Result, Server,
    replay::{self, Round, Turn},
    response::Outcome,
    route::{Entry, Kind},
    schema,
};

/// The end of the middleware chain.
pub(crate) async fn dispatch(
    server: Server,
    request: Request,
    turn: Option<Box<Turn>>,
) -> Result<Response> {
    let round = Round::new(server, request, turn);
    // A call of a tool is by far the most common, so the others do not add to its future's size.
    let outcome = match round.request.method() {
        method::CALL_TOOL => tools::call(&round).await,
        _ => Box::pin(other(&round)).await,
    };
    outcome.map(Response)
}

async fn other(round: &Arc<Round>) -> Result<Outcome> {
    let offered = round.server.registry().offered;
    match round.request.method() {
        method::LIST_TOOLS if offered.tools => list::page(round, Kind::Tool).await,
        method::LIST_PROMPTS if offered.prompts => list::page(round, Kind::Prompt).await,
        method::LIST_RESOURCES if offered.resources => list::page(round, Kind::Resource).await,
        method::LIST_TEMPLATES if offered.resources => list::page(round, Kind::Template).await,
        method::READ_RESOURCE if offered.resources => resources::read(round).await,
        method::GET_PROMPT if offered.prompts => prompts::get(round).await,
        method::COMPLETE if offered.completions => completion::complete(round).await,
        method::SUBSCRIBE if offered.resources => subscriptions::subscribe(round),
        method::GET_TASK | method::UPDATE_TASK | method::CANCEL_TASK
            if let Some(tasks) = offered.tasks =>
        {
            (tasks.answer)(round.clone()).await
        }
        method::LISTEN => subscriptions::listen(round),
        other => Err(RpcError::method_not_found(other).into()),
    }
}

/// The entry `id`. One that the caller may not see is refused like one that does not exist.
fn find(round: &Round, kind: Kind, id: &str) -> Result<Arc<Entry>> {
    let entry = round.server.registry().get(kind, id).cloned();
    match entry {
        Some(entry) if access::is_usable(round, &entry)? => Ok(entry),
        _ => Err(unknown(round, kind, id)),
    }
}

fn unknown(round: &Round, kind: Kind, id: &str) -> Error {
    /// How many names are compared with a wrong one.
    const MOST: usize = 1000;
    let registry = round.server.registry();
    if kind == Kind::Tool && !registry.offered.tools {
        return RpcError::method_not_found(round.request.method()).into();
    }
    let known: Vec<_> = registry.from(kind, 0).take(MOST).cloned().collect();
    drop(registry);
    let known =
        known.iter().filter(|entry| access::is_listed(round, entry)).map(|entry| entry.item().id());
    let hint = schema::nearest(id, known).map(|meant| format!("; did you mean \"{meant}\"?"));
    let message =
        format!("Unknown {}: {}{}", kind.noun(), json::quote(id), hint.unwrap_or_default());
    RpcError::invalid_params(message).into()
}

/// The arguments of a tool or prompt, as they were sent.
fn arguments(request: &Request) -> Result<JsonObject> {
    if !request.arguments().starts_with('{') {
        return Err(RpcError::invalid_params("`arguments` must be an object").into());
    }
    serde_json::from_str(request.arguments())
        .map_err(|error| Error::invalid_arguments(format!("Invalid arguments: {error}")))
}

/// Runs a handler that may ask, and finishes its output if it did not.
async fn run<T: Send + 'static>(
    round: &Arc<Round>,
    handler: BoxFuture<'static, Result<T>>,
    finish: impl FnOnce(T) -> Result<Outcome>,
) -> Result<Outcome> {
    replay::drive(round, handler)
        .await?
        .map_or_else(|asking| Ok(Outcome::Suspended(asking)), finish)
}

/// Runs a completer or lister, whose method has no way to ask.
async fn run_quietly<T: Send + 'static>(
    round: &Round,
    handler: impl FnOnce(crate::Context) -> BoxFuture<'static, Result<T>>,
) -> Result<T> {
    let round = Round::new(round.server.clone(), round.request.clone(), None);
    let outcome = replay::drive(&round, handler(crate::Context::new(round.clone()))).await?;
    outcome.map_err(|_| Error::internal(format!("{} cannot ask for input", round.request.method())))
}
