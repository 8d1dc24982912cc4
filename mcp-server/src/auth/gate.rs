//! Authorization's part in an HTTP request: the metadata, and the check of the token.

use std::time::SystemTime;

use http::{HeaderValue, Method, StatusCode, header, request::Parts};
use mcplane_core::json;
use mcplane_web::oauth::{RESOURCE_METADATA, well_known};
use serde_json::json;
use url::Url;

use super::{Auth, VerifyError};
use crate::{
    Caller, Error, Server,
    http::{Challenge, Refusal, Response, reply},
};

const LONGEST_TOKEN: usize = 16 << 10;

fn unauthorized(error: Option<&'static str>, message: &str) -> Refusal {
    Refusal::new(StatusCode::UNAUTHORIZED, message)
        .challenging(Challenge { error, scopes: Vec::new() })
}

fn token(parts: &Parts) -> Result<&str, Refusal> {
    let mut values = parts.headers.get_all(header::AUTHORIZATION).into_iter();
    let credentials = values.next().and_then(|value| value.to_str().ok()?.split_once(' '));
    let bearer = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    match bearer.map(|(_, token)| token.trim()) {
        None => Err(unauthorized(None, "Send a token in the header `Authorization: Bearer …`")),
        Some(token)
            if token.is_empty() || token.len() > LONGEST_TOKEN || values.next().is_some() =>
        {
            Err(unauthorized(
                Some("invalid_token"),
                &format!("Send one token of at most {LONGEST_TOKEN} bytes"),
            ))
        }
        Some(token) => Ok(token),
    }
}

impl Auth {
    pub(crate) fn metadata_url(&self) -> Option<Url> {
        self.url()
            .filter(|_| !self.verifier.issuers().is_empty())
            .map(|url| well_known(url, RESOURCE_METADATA))
    }

    fn first_scopes(&self) -> impl Iterator<Item = &String> {
        self.required.iter().chain(self.initial.iter().filter(|it| !self.required.contains(it)))
    }

    /// What a challenge names beside what is lacking. Some clients ask for those scopes and no
    /// others, and would lose the ones that they have.
    pub(crate) fn scopes_to_keep(&self, server: &Server, caller: Option<&Caller>) -> Vec<String> {
        let Some(caller) = caller else { return self.first_scopes().cloned().collect() };
        let registry = server.registry();
        let is_ours = |scope: &&String| {
            registry.scopes.contains(*scope)
                || self.initial.contains(scope)
                || self.implications.iter().any(|(greater, _)| greater == *scope)
        };
        self.required.iter().chain(caller.scopes().iter().filter(is_ours)).cloned().collect()
    }

    /// Answers a request for the protected resource metadata, which anyone may read.
    pub(crate) fn metadata(&self, parts: &Parts) -> Option<Response> {
        let rest =
            parts.uri.path().strip_prefix("/.well-known/")?.strip_prefix(RESOURCE_METADATA)?;
        let is_ours = rest.is_empty()
            || self.metadata_url()?.path() == parts.uri.path().trim_end_matches('/');
        self.metadata_url().filter(|_| is_ours)?;
        let mut document = json!({
            "resource": self.resource.as_ref()?.0,
            "authorization_servers": self.verifier.issuers(),
            "bearer_methods_supported": ["header"],
        });
        if self.first_scopes().next().is_some() {
            document["scopes_supported"] = self.first_scopes().cloned().collect();
        }
        let mut response = match parts.method {
            Method::GET | Method::HEAD => reply::json(StatusCode::OK, document.to_string().into()),
            Method::OPTIONS => reply::empty(StatusCode::NO_CONTENT),
            _ => return None,
        };
        let shared = [header::ACCESS_CONTROL_ALLOW_ORIGIN, header::ACCESS_CONTROL_ALLOW_HEADERS];
        response.headers_mut().extend(shared.map(|name| (name, HeaderValue::from_static("*"))));
        Some(response)
    }

    /// Puts the caller in the place of its token, which handlers then cannot pass on by mistake.
    pub(crate) async fn admit(&self, parts: &mut Parts) -> Result<(), Refusal> {
        let resource = self.resource.as_ref().map_or("", |(text, _)| text);
        let refused = |reason: &str| {
            unauthorized(Some("invalid_token"), &format!("The token is refused: {reason}"))
        };
        let mut caller = match self.verifier.verify(token(parts)?, resource).await {
            Ok(caller) if caller.expiry().is_some_and(|expiry| expiry <= SystemTime::now()) => {
                return Err(refused("it has expired"));
            }
            Ok(caller) => caller,
            Err(VerifyError::Invalid(reason)) => return Err(refused(&reason)),
            Err(VerifyError::Unavailable(cause)) => {
                tracing::error!(cause = json::printable(&cause), "tokens cannot be checked");
                return Err(Refusal::busy("The token cannot be checked now"));
            }
        };
        let adds = |caller: &Caller| {
            self.implications.iter().find(|(scope, lesser)| {
                caller.has_scope(scope) && !lesser.iter().all(|it| caller.has_scope(it))
            })
        };
        while let Some((_, lesser)) = adds(&caller) {
            caller = caller.with_scopes(lesser);
        }
        let is_enough = self.required.iter().all(|scope| caller.has_scope(scope));
        parts.headers.remove(header::AUTHORIZATION);
        parts.extensions.insert(caller);
        if is_enough {
            return Ok(());
        }
        Err(Refusal::error(
            StatusCode::FORBIDDEN,
            None,
            Error::insufficient_scope(&self.required).for_request(false),
        ))
    }
}
