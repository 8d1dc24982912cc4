//! What a request must pass before it is served, and the challenge for one that lacks credentials.

#[cfg(feature = "auth")]
pub(crate) mod bearer;
pub(crate) mod capacity;
pub(crate) mod origin;

use http::{HeaderValue, StatusCode, header};

use super::message::response::{Challenge, Response};
use crate::{Caller, Server, caller};

#[cfg_attr(not(feature = "auth"), expect(unused_variables, unused_mut))]
pub(super) fn write(server: &Server, caller: Option<&Caller>, response: &mut Response) {
    if !matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
        return;
    }
    let Some(Challenge { error, mut scopes }) = response.extensions_mut().remove() else { return };
    let mut parameters = Vec::from_iter(error.map(|error| format!("error=\"{error}\"")));
    #[cfg(feature = "auth")]
    if let Some(auth) = &server.endpoint().auth {
        caller::extend(
            &mut scopes,
            auth.scopes_to_keep(&server.shared().catalog.registry().scopes, caller),
        );
        parameters.extend(auth.metadata_url().map(|url| format!("resource_metadata=\"{url}\"")));
    }
    let scopes: Vec<_> = scopes.into_iter().filter(|scope| caller::is_scope(scope)).collect();
    if !scopes.is_empty() {
        parameters.push(format!("scope=\"{}\"", scopes.join(" ")));
    }
    if parameters.is_empty() {
        parameters.push("realm=\"mcp\"".into());
    }
    let value = HeaderValue::try_from(format!("Bearer {}", parameters.join(", ")));
    response.headers_mut().extend(value.map(|value| (header::WWW_AUTHENTICATE, value)));
}
