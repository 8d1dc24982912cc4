//! Tells a client which credentials it lacks.

use http::{HeaderValue, StatusCode, header};
use mcplane_core::types::RpcError;

use super::Response;
use crate::{Caller, Server, caller};

/// Why credentials were refused. It travels in a response's extensions until it is written.
#[derive(Clone, Default)]
pub(crate) struct Challenge {
    /// The error of RFC 6750, unless there were no credentials at all.
    pub error: Option<&'static str>,
    pub scopes: Vec<String>,
}

impl Challenge {
    /// The challenge for a refusal of scope.
    pub fn of(error: &RpcError) -> Option<Self> {
        let data = error.data.as_ref().filter(|_| error.code == RpcError::INSUFFICIENT_SCOPE)?;
        let scopes = data["requiredScopes"]
            .as_array()?
            .iter()
            .filter_map(|it| Some(it.as_str()?.to_owned()));
        Some(Self { error: Some("insufficient_scope"), scopes: scopes.collect() })
    }
}

#[cfg_attr(not(feature = "auth"), expect(unused_variables, unused_mut))]
pub(super) fn write(server: &Server, caller: Option<&Caller>, response: &mut Response) {
    if !matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
        return;
    }
    let Some(Challenge { error, mut scopes }) = response.extensions_mut().remove() else { return };
    let mut parameters = Vec::from_iter(error.map(|error| format!("error=\"{error}\"")));
    #[cfg(feature = "auth")]
    if let Some(auth) = &server.0.http.auth {
        caller::extend(&mut scopes, auth.scopes_to_keep(server, caller));
        parameters.extend(auth.metadata_url().map(|url| format!("resource_metadata=\"{url}\"")));
    }
    let scopes: Vec<_> = scopes.into_iter().filter(|scope| caller::is_scope(scope)).collect();
    parameters.extend((!scopes.is_empty()).then(|| format!("scope=\"{}\"", scopes.join(" "))));
    if parameters.is_empty() {
        parameters.push("realm=\"mcp\"".into());
    }
    let value = HeaderValue::try_from(format!("Bearer {}", parameters.join(", ")));
    response.headers_mut().extend(value.map(|value| (header::WWW_AUTHENTICATE, value)));
}
