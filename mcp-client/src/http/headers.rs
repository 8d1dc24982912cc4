//! The protocol's headers for one message.

use mcplane_core::{
    header::{self, Mirror},
    json,
    jsonrpc::{Field, Request},
    method,
    types::JsonObject,
};
use mcplane_runtime::task::lock;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use crate::routing::Routing;

fn set(headers: &mut HeaderMap, name: &str, text: &str) {
    if let (Ok(name), Ok(value)) =
        (HeaderName::try_from(name), HeaderValue::try_from(&*header::encode(text)))
    {
        headers.insert(name, value);
    }
}

/// The headers of a message that belongs to a legacy session.
pub(super) fn of_session(routing: &Routing, session: Option<&HeaderValue>) -> HeaderMap {
    let mut headers = HeaderMap::new();
    lock(&routing.revision)
        .inspect(|revision| set(&mut headers, header::VERSION, revision.as_str()));
    headers.extend(session.map(|id| (HeaderName::from_static(header::SESSION), id.clone())));
    headers
}

/// The headers that repeat a request's body, if it is one that stands alone.
pub(super) fn of_modern(routing: &Routing, request: &Request) -> Option<HeaderMap> {
    let params = &request.params;
    let mut headers = HeaderMap::new();
    set(&mut headers, header::VERSION, &json::string(params.field(Field::ProtocolVersion)?)?);
    set(&mut headers, header::METHOD, &request.method);
    let Some(target) = params.target(&request.method).and_then(json::string) else {
        return Some(headers);
    };
    set(&mut headers, header::NAME, &target);
    let table = lock(&routing.mirrors);
    let mirrors = table
        .as_ref()
        .filter(|_| request.method == method::CALL_TOOL)
        .and_then(|table| table.get(&*target));
    if let Some(mirrors) = mirrors {
        let arguments: JsonObject = params
            .field(Field::Arguments)
            .and_then(|raw| serde_json::from_str(raw).ok())
            .unwrap_or_default();
        for mirror in mirrors {
            mirror
                .argument(&arguments)
                .inspect(|argument| set(&mut headers, &mirror.header, &Mirror::text(argument)));
        }
    }
    Some(headers)
}
