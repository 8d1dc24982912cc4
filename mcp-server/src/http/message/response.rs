//! Makes responses: JSON for a lone result, events for anything more, and refusals.

use std::{future::poll_fn, io, sync::Arc, task::Poll, time::Duration};

use http::{HeaderName, HeaderValue, StatusCode, header};
use mcplane_core::jsonrpc::{RequestId, RpcError, encode};
use mcplane_runtime::{Outbox, task::BoxFuture};

use super::{
    body::{EventSource, HttpBody, write_event},
    request::Accepts,
};
use crate::{Server, era::Answer, request::Call};

pub(crate) type Response = http::Response<HttpBody>;

pub(crate) fn empty(status: StatusCode) -> Response {
    let mut response = Response::new(HttpBody::whole(""));
    *response.status_mut() = status;
    response
}

pub(crate) fn json(status: StatusCode, message: Vec<u8>) -> Response {
    let mut response = Response::new(HttpBody::whole(message));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

/// How long a call may be silent before its stream starts, so that keep-alives can flow.
const PATIENCE: Duration = Duration::from_millis(250);

fn as_events(body: HttpBody) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().extend([
        (header::CONTENT_TYPE, HeaderValue::from_static("text/event-stream")),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-cache, no-transform")),
        (HeaderName::from_static("x-accel-buffering"), HeaderValue::from_static("no")),
    ]);
    response
}

pub(crate) fn events(server: &Server, source: impl EventSource) -> Response {
    as_events(HttpBody::events(source, server.shared().limits.keep_alive_time))
}

/// One message, in a form that the client takes.
pub(crate) fn lone(accepts: Accepts, message: Vec<u8>) -> Response {
    if accepts.json {
        return json(StatusCode::OK, message);
    }
    let mut event = Vec::new();
    write_event(&mut event, None, &message);
    as_events(HttpBody::whole(event))
}

/// Holds the status line until `work` ends or a stream has to start, which is `None`.
pub(crate) async fn ends_quietly<F: Future + Unpin>(
    work: &mut F,
    outbox: &Outbox,
    accepts: Accepts,
) -> Option<F::Output> {
    if !accepts.events {
        return Some(work.await);
    }
    let first_output = poll_fn(|cx| match std::pin::Pin::new(&mut *work).poll(cx) {
        Poll::Pending => outbox.poll_filled(cx).map(|()| None),
        ended => ended.map(Some),
    });
    tokio::time::timeout(PATIENCE, first_output).await.ok().flatten()
}

/// Ends `work` with an error if the server shuts down under it.
pub(crate) fn until_closed(
    server: &Server,
    call: Arc<Call>,
    work: BoxFuture<'static, Answer>,
) -> BoxFuture<'static, Answer> {
    let (closed, limit) = (server.endpoint().capacity.closed(), server.shared().limits.drain_time);
    Box::pin(async move {
        tokio::select! {
            biased;
            answer = work => answer,
            () = call.is_cut_off(closed) => {
                let message = format!("The server shut down, and the request did not finish within {limit:?}");
                Err(Box::new(RpcError::internal(message)))
            }
        }
    })
}

pub(crate) struct Refusal {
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
        let mut response = json(status, encode::error(id.as_ref(), &error));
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

/// The refusal for a failure of the store or the bus.
pub(crate) fn unavailable(error: io::Error) -> Refusal {
    tracing::error!(%error, "the store of sessions failed");
    Refusal::busy("The store of sessions is unavailable")
}
