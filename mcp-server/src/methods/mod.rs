//! What each method does, in every era alike.

mod completion;
mod list;
mod prompts;
mod resources;
mod run;
mod subscriptions;
mod tools;

use std::sync::Arc;

use mcplane_core::{method, types::RpcError};

use crate::{Response, Result, catalog::Catalog, replay::Round, response::Outcome, route::Kind};

/// The end of the middleware chain.
pub(crate) async fn dispatch(catalog: &Arc<Catalog>, round: Arc<Round>) -> Result<Response> {
    // A call of a tool is by far the most common, so the others do not add to its future's size.
    let outcome = match round.request.method() {
        method::CALL_TOOL => tools::call(catalog, &round).await,
        _ => Box::pin(other(catalog, &round)).await,
    };
    outcome.map(Response)
}

async fn other(catalog: &Arc<Catalog>, round: &Arc<Round>) -> Result<Outcome> {
    let offered = catalog.registry().offered;
    match round.request.method() {
        method::LIST_TOOLS if offered.tools => list::page(catalog, round, Kind::Tool).await,
        method::LIST_PROMPTS if offered.prompts => list::page(catalog, round, Kind::Prompt).await,
        method::LIST_RESOURCES if offered.resources => {
            list::page(catalog, round, Kind::Resource).await
        }
        method::LIST_TEMPLATES if offered.resources => {
            list::page(catalog, round, Kind::Template).await
        }
        method::READ_RESOURCE if offered.resources => resources::read(catalog, round).await,
        method::GET_PROMPT if offered.prompts => prompts::get(catalog, round).await,
        method::COMPLETE if offered.completions => completion::complete(catalog, round).await,
        method::SUBSCRIBE if offered.resources => subscriptions::subscribe(catalog, round),
        method::GET_TASK | method::UPDATE_TASK | method::CANCEL_TASK
            if let Some(tasks) = offered.tasks =>
        {
            (tasks.answer)(round.clone()).await
        }
        method::LISTEN => subscriptions::listen(catalog, round),
        other => Err(RpcError::method_not_found(other).into()),
    }
}
