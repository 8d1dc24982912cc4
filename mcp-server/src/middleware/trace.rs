//! A span and a metric for each request.

use mcplane_core::{json, method, types::RpcError};
use mcplane_runtime::{
    Side,
    telemetry::{Facts, Failure, Operation},
};
use tracing::Instrument;

use super::{Middleware, Next};
use crate::{Request, Response, Result, source::Kind};

/// Runs each request in a `tracing` span that follows OpenTelemetry's conventions for MCP, and logs
/// its outcome. With the `otel` feature the span joins the caller's trace, and its duration goes to
/// the global meter.
///
/// It records the method, the caller's subject, and the name of a tool or prompt that exists. Arguments, URIs and the
/// text of errors may hold secrets, and are left out.
///
/// ```
/// use mcplane::{Server, middleware::Trace};
///
/// // Add it first, so that its span covers the other middleware too.
/// let server = Server::builder("shop", "1.0.0").middleware(Trace::new()).build()?;
/// # Ok::<_, mcplane::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Trace {
    records_arguments: bool,
}

impl Trace {
    /// Makes middleware that records no arguments.
    pub fn new() -> Self {
        Self::default()
    }

    /// Records the first 4,096 characters of a tool's arguments too, secrets and all.
    #[must_use]
    pub fn record_arguments(self) -> Self {
        Self { records_arguments: true }
    }
}

impl Middleware for Trace {
    async fn call(&self, request: Request, next: Next) -> Result<Response> {
        if !Operation::is_wanted(Side::Server) {
            return next.run(request).await;
        }
        let kind = if request.method() == method::CALL_TOOL { Kind::Tool } else { Kind::Prompt };
        let name = request
            .target()
            .filter(|name| next.server.shared().catalog.registry().get(kind, name).is_some());
        let host = request.http_host();
        let facts = Facts {
            side: Side::Server,
            method: request.method(),
            name,
            id: request.id(),
            revision: request.revision(),
            is_http: request.is_http(),
            address: host.as_deref(),
        };
        let mut operation =
            Operation::start(facts, &|key| Some(request.meta(key)?.as_str()?.to_owned()));
        if let Some(caller) = request.caller() {
            operation
                .span
                .record("enduser.id", format!("{:.128}", json::one_line(caller.subject())));
        }
        let unnamed = name.is_none().then(|| request.clone());
        if self.records_arguments && kind == Kind::Tool {
            operation
                .span
                .record("gen_ai.tool.call.arguments", format!("{:.4096}", request.arguments()));
        }
        let response = next.run(request).instrument(operation.span.clone()).await;
        // A caller chooses the name, so it is recorded only once a source has said that it exists.
        let found = unnamed.as_ref().filter(|request| request.call.is_found.get().is_some());
        found.and_then(Request::target).inspect(|name| operation.name(name));
        let (outcome, failure) = match &response {
            Ok(response) if response.needs_input() => ("input_required", None),
            Ok(response) if !response.is_error() => ("ok", None),
            Err(error) if let Some(error) = error.downcast_ref::<RpcError>() => {
                ("error", Some(Failure::Code(error.code)))
            }
            _ if kind == Kind::Tool => ("error", Some(Failure::Kind("tool_error"))),
            Err(error) if error.is_not_found() || error.is_invalid_arguments() => {
                ("error", Some(Failure::Code(RpcError::INVALID_PARAMS)))
            }
            _ => ("error", Some(Failure::Kind("_OTHER"))),
        };
        tracing::info!(parent: &operation.span, outcome, "answered");
        operation.end(failure);
        response
    }
}
