//! The span and the metric of a client's request.

use mcplane_core::{
    json,
    jsonrpc::{Payload, RequestId},
};
use mcplane_runtime::{
    Side,
    task::lock,
    telemetry::{Facts, Failure, Operation},
};

use crate::{ClientError, error::Result, inbox::Inbox};

/// Starts one, unless nothing listens.
pub(crate) fn start(
    inbox: &Inbox,
    is_http: bool,
    id: &RequestId,
    method: &str,
    params: &str,
) -> Option<Box<Operation>> {
    Operation::is_wanted(Side::Client).then(|| {
        let (name, revision) =
            (json::member(params, "name").and_then(json::string), *lock(&inbox.revision));
        let facts =
            Facts { side: Side::Client, method, name: name.as_deref(), id, revision, is_http };
        Box::new(Operation::start(facts, &|_| None))
    })
}

pub(crate) fn failure(outcome: &Result<Payload>) -> Option<Failure> {
    match outcome {
        Ok(result) => (json::member(result.get(), "isError") == Some("true"))
            .then_some(Failure::Kind("tool_error")),
        Err(ClientError::Rpc(error)) => Some(Failure::Code(error.code)),
        Err(ClientError::Timeout(_)) => Some(Failure::Kind("timeout")),
        Err(_) => Some(Failure::Kind("connection_error")),
    }
}
