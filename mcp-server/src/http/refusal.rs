//! Responses that carry an error, and no result.

use std::io;

use http::{HeaderValue, StatusCode, header};
use mcplane_core::jsonrpc::{RequestId, RpcError, encode};

use super::response::{self, Response};

pub(super) struct Refusal {
    challenge: Option<Box<Challenge>>,
    status: StatusCode,
    id: Option<RequestId>,
    error: Box<RpcError>,
}

impl Refusal {
    pub fn error(status: StatusCode, id: Option<RequestId>, error: Box<RpcError>) -> Self {
        Self { challenge: Challenge::of(&error).map(Box::new), status, id, error }
    }

    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self::error(status, None, Box::new(RpcError::invalid_request(message)))
    }

    pub fn method_not_allowed(message: &str) -> Self {
        Self::new(StatusCode::METHOD_NOT_ALLOWED, message)
    }

    /// The request did not start, and may be sent again.
    pub fn busy(cause: impl std::fmt::Display) -> Self {
        let error = RpcError::new(RpcError::BUSY, format!("{cause}; try again later"));
        Self::error(StatusCode::SERVICE_UNAVAILABLE, None, Box::new(error))
    }

    pub fn of(self, id: &RequestId) -> Self {
        Self { id: Some(id.clone()), ..self }
    }

    #[cfg(feature = "auth")]
    pub fn challenging(self, challenge: Challenge) -> Self {
        Self { challenge: Some(Box::new(challenge)), ..self }
    }

    pub fn into_error(self) -> Box<RpcError> {
        self.error
    }
}

impl From<Refusal> for Response {
    fn from(Refusal { challenge, status, id, error }: Refusal) -> Self {
        let mut response = response::json(status, encode::error(id.as_ref(), &error));
        if let Some(challenge) = challenge {
            response.extensions_mut().insert(*challenge);
        }
        let (name, value) = match status {
            StatusCode::SERVICE_UNAVAILABLE => (header::RETRY_AFTER, "1"),
            StatusCode::METHOD_NOT_ALLOWED => (header::ALLOW, "POST"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}

/// Why credentials were refused. It travels in a response's extensions until it is written.
#[derive(Clone, Default)]
pub(super) struct Challenge {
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

/// The refusal for a failure of the store or the bus.
pub(super) fn unavailable(error: io::Error) -> Refusal {
    tracing::error!(%error, "the store of sessions failed");
    Refusal::busy("The store of sessions is unavailable")
}
