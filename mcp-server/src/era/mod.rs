//! The edges between each era's messages and the requests that handlers see.
//!
//! With `wire` in the core crate, these are the only modules that know of revisions.

pub(crate) mod legacy;
pub(crate) mod modern;

use std::pin::pin;

use mcplane_core::{
    Era, Revision,
    jsonrpc::encode,
    method,
    types::{
        JsonObject, ListCapability, RequestId, ResourcesCapability, RpcError, ServerCapabilities,
        Task,
    },
    wire,
};
use mcplane_runtime::task::catch_panic;

use crate::{Error, Request, Result, Server, middleware::Next, replay::Turn, response::Outcome};

/// An encoded response, or the error to answer with.
pub(crate) type Answer = Result<Vec<u8>, Box<RpcError>>;

/// Whether the server speaks any revision of `era`.
pub(crate) fn speaks(server: &Server, era: Era) -> bool {
    server.shared().revisions.iter().any(|revision| revision.era() == era)
}

/// The revisions that the server speaks, newest first.
fn versions(server: &Server) -> Vec<String> {
    server.shared().revisions.iter().rev().map(Revision::to_string).collect()
}

fn unsupported(server: &Server, requested: &str, advice: &str) -> Box<RpcError> {
    let (quoted, supported) = (mcplane_core::json::quote(requested), versions(server));
    let message = format!(
        "Unsupported protocol version {quoted}{advice}; this server speaks {}",
        supported.join(", ")
    );
    let data = serde_json::json!({ "supported": supported, "requested": requested });
    Box::new(RpcError::new(RpcError::UNSUPPORTED_VERSION, message).data(data))
}

fn capabilities(server: &Server, revision: Revision) -> ServerCapabilities {
    let offered = server.registry().offered;
    let list = || ListCapability::new().list_changed(true);
    let mut capabilities = ServerCapabilities::new().logging(JsonObject::new());
    capabilities.tools = offered.tools.then(list);
    capabilities.prompts = offered.prompts.then(list);
    capabilities.resources =
        offered.resources.then(|| ResourcesCapability::new().subscribe(true).list_changed(true));
    capabilities.extensions = (offered.tasks.is_some() && wire::has_tasks(revision))
        .then(|| JsonObject::from_iter([(Task::EXTENSION.to_owned(), JsonObject::new().into())]));
    capabilities.completions = offered.completions.then(JsonObject::new);
    capabilities
}

/// The server's one entry point: a round of a request, through the middleware to its handler.
async fn pass(server: &Server, request: &Request, turn: Option<Box<Turn>>) -> Result<Outcome> {
    let running = pin!(Next::new(server.0.clone(), turn).run(request.clone()));
    let outcome = catch_panic(running).await.map_err(Error::panic)??.0;
    if let Outcome::Suspended(asking) = &outcome {
        asking.check_rounds(server.shared().limits.input_rounds)?;
    }
    Ok(outcome)
}

/// Encodes the end of a request in the form of its revision.
fn respond(server: &Server, request: &Request, outcome: Result<Outcome>) -> Answer {
    let (stamp, id, revision) = (&server.shared().stamp, request.id(), request.revision());
    let outcome = outcome.or_else(|error| match request.method() {
        method::CALL_TOOL => error
            .for_tool(server.shared().masks_errors)
            .map(|result| crate::Response::from(result).0),
        _ => Err(error.for_request(server.shared().masks_errors)),
    });
    let response = match outcome {
        Ok(Outcome::Tool { mut result, wraps }) => {
            wire::tool_result(&mut result, revision, wraps);
            stamp.tool_result(id, revision, result)
        }
        Ok(Outcome::Resource(mut result)) => {
            wire::resource_result(&mut result, revision);
            stamp.result(id, revision, *result)
        }
        Ok(Outcome::Prompt(mut result)) => {
            wire::prompt_result(&mut result, revision);
            stamp.result(id, revision, *result)
        }
        Ok(Outcome::Completion(result)) => stamp.result(id, revision, *result),
        Ok(Outcome::Task(task)) => stamp.result(id, revision, *task),
        Ok(Outcome::Page(page)) => stamp.raw_result(id, revision, &page),
        Ok(Outcome::Watch(_) | Outcome::Suspended(_)) => stamp.raw_result(id, revision, b"{}"),
        Err(mut error) => {
            wire::error(&mut error, revision);
            return Err(error);
        }
    };
    bounded(server, response)
}

fn bounded(server: &Server, response: Vec<u8>) -> Answer {
    let (size, limit) = (response.len(), server.shared().limits.response_bytes);
    if size > limit {
        let message = format!("The response of {size} bytes exceeds the limit of {limit} bytes");
        return Err(Box::new(RpcError::internal(message)));
    }
    Ok(response)
}

/// The bytes of an answer, whichever kind it is.
pub(crate) fn encoded(id: &RequestId, answer: Answer) -> Vec<u8> {
    answer.unwrap_or_else(|error| encode::error(Some(id), &error))
}
