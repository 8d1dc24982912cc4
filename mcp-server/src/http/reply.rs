//! Chooses a response's form: JSON for a lone result, events for anything more.

use std::{future::poll_fn, task::Poll, time::Duration};

use http::{HeaderName, HeaderValue, StatusCode, header};
use mcplane_core::jsonrpc::RpcError;
use mcplane_runtime::{Outbox, task::BoxFuture};

use super::{
    body::{HttpBody, Source, write_event},
    endpoint::Endpoint,
    intake::Accepts,
    response::{Response, json},
};
use crate::{Server, era::Answer};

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

pub(super) fn events(server: &Server, source: impl Source) -> Response {
    as_events(HttpBody::events(source, server.shared().limits.keep_alive_time))
}

/// One message, in a form that the client takes.
pub(super) fn lone(accepts: Accepts, message: Vec<u8>) -> Response {
    if accepts.json {
        return json(StatusCode::OK, message);
    }
    let mut event = Vec::new();
    write_event(&mut event, None, &message);
    as_events(HttpBody::whole(event))
}

/// Holds the status line until `work` ends or a stream has to start, which is `None`.
pub(super) async fn ends_quietly<F: Future + Unpin>(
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
pub(super) fn until_closed(
    server: &Server,
    work: BoxFuture<'static, Answer>,
) -> BoxFuture<'static, Answer> {
    let (closed, limit) =
        (Endpoint::of(server).admission.closed(), server.shared().limits.drain_time);
    Box::pin(async move {
        tokio::select! {
            biased;
            answer = work => answer,
            () = closed => {
                let message = format!("The server shut down, and the request did not finish within {limit:?}");
                Err(Box::new(RpcError::internal(message)))
            }
        }
    })
}
