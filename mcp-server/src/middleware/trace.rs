//! A `tracing` span for each request.

use std::time::Instant;

use mcplane_core::{json, method};
use tracing::Instrument;

use super::{Middleware, Next};
use crate::{Request, Response, Result};

/// Runs each request in an `mcp.request` span, and logs its outcome and duration.
///
/// It records the method and the name of the tool or prompt. Arguments, URIs and the text of
/// errors may hold secrets, and are left out.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Trace;

impl Trace {
    /// Creates it.
    pub fn new() -> Self {
        Self
    }
}

impl Middleware for Trace {
    async fn call(&self, request: Request, next: Next) -> Result<Response> {
        let is_named = matches!(request.method(), method::CALL_TOOL | method::GET_PROMPT);
        let name = request.target().filter(|_| is_named).map(json::quote);
        let span = tracing::info_span!(
            "mcp.request",
            method = %json::quote(request.method()),
            name = name.map(tracing::field::display),
            id = %request.id(),
        );
        let start = Instant::now();
        let response = next.run(request).instrument(span.clone()).await;
        let outcome = match &response {
            Ok(response) if response.needs_input() => "input_required",
            Ok(response) if !response.is_error() => "ok",
            _ => "error",
        };
        tracing::info!(parent: &span, outcome, elapsed = ?start.elapsed(), "answered");
        response
    }
}
