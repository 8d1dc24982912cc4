//! `tools/call`.

use std::sync::Arc;

use mcplane_core::types::CallToolResult;
use mcplane_runtime::task::BoxFuture;
use serde_json::Value;

use super::run;
use crate::{
    Context, Error, Result,
    catalog::Catalog,
    replay::Round,
    response::Outcome,
    route::{Entry, Kind, Offer},
    schema, tasks,
};

pub(super) async fn call(catalog: &Catalog, round: &Arc<Round>) -> Result<Outcome> {
    let request = &round.request;
    let entry = catalog.find(&round.request, Kind::Tool, request.named_target("name")?)?;
    let arguments = run::arguments(request)?;
    #[cfg(feature = "http")]
    crate::headers::check_mirrors(request, &entry.mirrors, &arguments)?;
    let task = entry.route.task;
    if task.required {
        tasks::ensure_followed(request)?;
    }
    let arguments = entry.admit(arguments, request.arguments().len())?;
    if let Some(engine) = task.engine.filter(|_| tasks::are_followed(request)) {
        let attempt = Box::new(move |round: Arc<Round>| -> BoxFuture<'static, _> {
            let (entry, arguments) = (entry.clone(), arguments.clone());
            Box::pin(async move { attempt(&round, &entry, arguments).await })
        });
        return (engine.start)(round.clone(), attempt, task.asks_first).await;
    }
    attempt(round, &entry, arguments).await
}

/// Runs the handler for one round.
async fn attempt(round: &Arc<Round>, entry: &Entry, arguments: Value) -> Result<Outcome> {
    let Offer::Tool(_, handler) = &entry.route.offer else {
        unreachable!("it was found as a tool")
    };
    run::asking(round, handler(Context::new(round.clone()), arguments), |result| {
        check_output(entry, &result, round.shared.limits.response_bytes)?;
        Ok(Outcome::Tool { result, wraps: entry.wraps_output() })
    })
    .await
}

/// Holds a tool to the output schema that it published.
fn check_output(entry: &Entry, result: &CallToolResult, size: usize) -> Result<()> {
    let Some(checker) = entry.output.as_ref().filter(|_| !result.failed()) else { return Ok(()) };
    let heading = || format!("the result of `{}` breaks its output schema", entry.item().id());
    let Some(content) = &result.structured_content else {
        return Err(Error::internal(format!("{}: it has no structured content", heading())));
    };
    let problems = checker.check(content, size);
    if problems.is_empty() {
        Ok(())
    } else {
        Err(Error::internal(schema::report(&heading(), &problems)))
    }
}
