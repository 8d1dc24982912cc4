//! Finds the legacy session that a request names.

use http::{StatusCode, request::Parts};
use mcplane_core::{header, json};

use super::{endpoint::Endpoint, refusal::Refusal, session::Visit};
use crate::{Caller, Server, era::legacy};

pub(super) fn principal(parts: &Parts) -> &str {
    parts.extensions.get().map_or("", Caller::subject)
}

pub(super) async fn visit(server: &Server, parts: &Parts) -> Result<Visit, Refusal> {
    let text = |name| parts.headers.get(name).map(|value| value.to_str().unwrap_or("?"));
    if let Some(version) =
        text(header::VERSION).filter(|version| !legacy::is_spoken(server, version))
    {
        return Err(Refusal::new(
            StatusCode::BAD_REQUEST,
            format!("Unsupported protocol version {}", json::quote(version)),
        ));
    }
    let Some(id) = text(header::SESSION) else {
        return Err(Refusal::new(
            StatusCode::BAD_REQUEST,
            "`Mcp-Session-Id` is missing; send `initialize` first",
        ));
    };
    let ended =
        || Refusal::new(StatusCode::NOT_FOUND, "The session has ended; send `initialize` again");
    Endpoint::of(server).sessions.find(server, id, principal(parts)).await?.ok_or_else(ended)
}

pub(super) async fn visit_by_header(server: &Server, parts: &Parts) -> Result<Visit, Refusal> {
    if !parts.headers.contains_key(header::SESSION) || !legacy::is_offered(server) {
        return Err(Refusal::method_not_allowed(
            "This is an MCP endpoint. Outside a session it takes only POST",
        ));
    }
    visit(server, parts).await
}
