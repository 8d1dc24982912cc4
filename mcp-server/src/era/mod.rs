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
        CacheHint, CacheScope, JsonObject, ListCapability, RequestId, ResourcesCapability,
        RpcError, ServerCapabilities,
    },
    wire,
};
use mcplane_runtime::{
    Peer,
    task::{BoxFuture, catch_panic},
};

use crate::{
    Caller, Error, Request, Result, Server,
    asking::Turn,
    middleware::Next,
    request::{Incoming, Notified},
    response::Outcome,
    source::Kind,
};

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

fn capabilities(server: &Server, revision: Revision, is_stateless: bool) -> ServerCapabilities {
    let offered = server.offered();
    // With no stream there is no way to tell of a change, and with no session no level of logs is kept.
    let notifies = (!is_stateless).then_some(true);
    let list = || {
        let mut list = ListCapability::new();
        list.list_changed = notifies;
        list
    };
    let resources = || {
        let mut resources = ResourcesCapability::new();
        resources.subscribe = notifies;
        resources.list_changed = notifies;
        resources
    };
    let mut capabilities = ServerCapabilities::new();
    capabilities.logging = (!is_stateless || revision.era() == Era::Modern).then(JsonObject::new);
    capabilities.tools = offered.tools.then(list);
    capabilities.prompts = offered.prompts.then(list);
    capabilities.resources = offered.resources.then(resources);
    capabilities.extensions =
        Some(server.shared().catalog.extensions()).filter(|all| !all.is_empty());
    wire::extensions(&mut capabilities.extensions, revision);
    capabilities.completions = offered.completions.then(JsonObject::new);
    capabilities
}

fn instructions(server: &Server, caller: Option<&Caller>) -> Option<String> {
    server.shared().catalog.instructions(server.shared().instructions.clone(), caller)
}

/// The server's one entry point: a round of a request, through the middleware to its handler.
async fn pass(server: &Server, request: &Request, turn: Option<Box<Turn>>) -> Result<Outcome> {
    let mut passed = request.clone();
    if let Some(turn) = &turn {
        turn.mark(&mut passed);
    }
    let running = pin!(Next::new(server.clone(), turn).run(passed));
    let response = catch_panic(running).await.map_err(Error::panic)?;
    let mut outcome = match response.map_err(|error| server.shared().map_error(error))?.0 {
        Outcome::Json(made) if made.is_unchecked() => {
            retyped(server, request, Outcome::Json(made))?
        }
        outcome => outcome,
    };
    if let Outcome::Suspended(asking) = &mut outcome {
        asking.admit(server.shared())?;
    }
    Ok(outcome)
}

/// A round of a request, and any further rounds whose questions the user answers in the browser.
#[cfg(feature = "browser")]
async fn serve(server: &Server, request: &Request, turn: Option<Box<Turn>>) -> Result<Outcome> {
    use crate::browser;

    #[cfg(feature = "login")]
    let turn = match turn {
        None if browser::link::may_exist(server) => {
            Box::pin(browser::link::take_up(server, request)).await?
        }
        turn => turn,
    };
    let browser = browser::of(server, request);
    let waiting =
        browser.filter(|_| turn.is_none()).and_then(|it| it.calls.follow(server, request));
    let following = match waiting {
        Some(following) => following,
        None => match (pass(server, request, turn).await?, browser) {
            (Outcome::Suspended(asking), Some(browser)) if browser::is_needed(&asking, request) => {
                browser.calls.start(server, request, *asking, |server, request, turn| {
                    Box::pin(pass(server, request, Some(turn)))
                })?
            }
            #[cfg(feature = "login")]
            (Outcome::Suspended(asking), _) => {
                let offering = Box::pin(browser::link::offer(server, request, asking));
                return offering.await.map(Outcome::Suspended);
            }
            (outcome, _) => return Ok(outcome),
        },
    };
    following.outcome().await
}

#[cfg(not(feature = "browser"))]
use pass as serve;

/// A result that was made as JSON, as its method's own type.
fn retyped(server: &Server, request: &Request, made: Outcome) -> Result<Outcome> {
    let mut outcome = made.typed(request.method())?;
    if let (Outcome::Tool { wraps, .. }, Some(name)) = (&mut outcome, request.target()) {
        let registry = server.shared().catalog.registry();
        let mounted = registry.get(Kind::Tool, name).map(|it| it.definition.wraps_output());
        *wraps = mounted.or(request.call.wraps_output.get().copied()).unwrap_or(false);
    }
    Ok(outcome)
}

/// Has a notification's handler take it. `session` is the one that it came in, if any.
pub(crate) fn notify(
    server: &Server,
    incoming: Incoming,
    session: Option<&legacy::Handshake>,
    peer: Peer,
) -> Option<BoxFuture<'static, ()>> {
    let protocol = match session {
        Some(session) if !modern::is_modern(server, &incoming, None) => session.protocol(),
        _ => modern::notification_terms(server, &incoming)?,
    };
    let (server, mut request) = (server.clone(), Request::new(incoming, protocol, peer));
    request.insert(Notified);
    Some(Box::pin(async move {
        if let Err(error) = pass(&server, &request, None).await {
            let (method, error) =
                (request.method(), error.for_request(server.shared().mask(false)));
            crate::error::warn(
                &format!("the notification `{method}` failed: {error}").replace('\n', " "),
            );
        }
    }))
}

/// How long lists stay fresh. They are private if they may depend on who asks.
pub(crate) fn list_hint(server: &Server) -> CacheHint {
    let mut hint = server.shared().list_cache.clone();
    if server.hides_items() || server.shared().catalog.registry().depends_on_request() {
        hint.scope = CacheScope::PRIVATE;
    }
    hint
}

/// Encodes the end of a request in the form of its revision.
fn respond(server: &Server, request: &Request, outcome: Result<Outcome>) -> Answer {
    let (stamp, id, revision) = (&server.shared().stamp, request.id(), request.revision());
    let mask = || server.shared().mask(request.is_http());
    let outcome = outcome.or_else(|error| match request.method() {
        method::CALL_TOOL => error.for_tool(mask()).map(|result| crate::Response::from(result).0),
        _ => Err(error.for_request(mask())),
    });
    let response = match outcome {
        Ok(Outcome::Tool { mut result, wraps }) => {
            wire::tool_result(&mut result, revision, wraps);
            if request.call.protocol.needs_structured_content && !result.failed() {
                result.structured_content.get_or_insert_with(|| serde_json::json!({}));
            }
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
        Ok(Outcome::Json(json)) => json.encode(server, request),
        Ok(Outcome::Task(task)) => stamp.result(id, revision, *task),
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
