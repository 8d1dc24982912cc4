//! Stateless requests. Each runs inside its response, so that a disconnect cancels it.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{HeaderName, StatusCode};
use mcplane_core::{
    header, method,
    types::{RequestId, RpcError},
};
use mcplane_runtime::{
    Peer, Pending,
    task::{BoxFuture, poll_once},
};

use super::message::{
    body::{EventSource, write_event},
    request::Post,
    response::{self, Refusal, Response},
};
use crate::{
    Request,
    era::{self, Answer, modern},
    headers::check,
    request::{Head, Incoming, Protocol},
};

static VERSION: HeaderName = HeaderName::from_static(header::VERSION);
static METHOD: HeaderName = HeaderName::from_static(header::METHOD);
static NAME: HeaderName = HeaderName::from_static(header::NAME);

pub(super) fn is_meant(post: &Post, incoming: &Incoming) -> bool {
    let version = post.parts.headers.get(&VERSION).and_then(|version| version.to_str().ok());
    modern::is_modern(
        &post.server,
        incoming,
        version.filter(|_| incoming.method != method::INITIALIZE),
    )
}

/// The status that an error has of itself. Any other comes with 200, unless the envelope is at fault.
fn status_of(error: &RpcError) -> Option<StatusCode> {
    match error.code {
        RpcError::METHOD_NOT_FOUND => Some(StatusCode::NOT_FOUND),
        RpcError::INSUFFICIENT_SCOPE => Some(StatusCode::FORBIDDEN),
        RpcError::HEADER_MISMATCH | RpcError::MISSING_CAPABILITY => Some(StatusCode::BAD_REQUEST),
        _ => None,
    }
}

fn protocol(post: &Post, incoming: &Incoming) -> Result<Protocol, Box<RpcError>> {
    let (headers, version) = (&post.parts.headers, modern::version(incoming)?);
    check(headers, &VERSION, Some(&|text| text == version))?;
    check(headers, &METHOD, Some(&|text| text == incoming.method))?;
    let protocol = modern::protocol(&post.server, incoming)?;
    if let Some(target) = incoming.target() {
        check(headers, &NAME, Some(&|text| text == target))?;
    }
    Ok(protocol)
}

pub(super) async fn request(post: Post, mut incoming: Incoming) -> Result<Response, Refusal> {
    let protocol = protocol(&post, &incoming).map_err(|error| {
        let status = status_of(&error).unwrap_or(StatusCode::BAD_REQUEST);
        Refusal::error(status, Some(incoming.id.clone()), error)
    })?;
    let Post { server, parts, accepts, weight } = post;
    incoming.http = Some(Head::new(parts));
    // A modern server sends no requests, so nothing is ever pending.
    static NOTHING_PENDING: std::sync::LazyLock<Arc<Pending>> =
        std::sync::LazyLock::new(Arc::default);
    let peer = Peer::new(server.shared().limits.outbox_bytes, NOTHING_PENDING.clone());
    if !accepts.events {
        peer.outbox().close();
    }
    let request = Request::new(incoming, protocol, peer.clone());
    let (id, owner, call) = (request.id().clone(), server.clone(), request.call.clone());
    let listens = request.method() == method::LISTEN;
    let is_replaceable =
        listens && server.shared().replica().is_some() && !server.is_stateless_for(&request);
    let mut work: BoxFuture<'static, Answer> = if listens {
        let place = accepts
            .demand_events()
            .and_then(|()| server.endpoint().capacity.stream(&server.shared().limits))
            .map_err(|it| it.of(&id))?;
        Box::pin(async move {
            let _held = (place, weight);
            modern::listen(&owner, &request, owner.endpoint().capacity.closed()).await
        })
    } else {
        let accepted = server
            .endpoint()
            .capacity
            .call(&server.shared().limits)
            .map_err(|refusal| refusal.of(&id))?;
        Box::pin(async move {
            let _held = (accepted.turn().await, weight);
            modern::answer(&owner, &request).await
        })
    };
    let answer = match poll_once(&mut work).await {
        Poll::Ready(answer) => answer,
        Poll::Pending => {
            let mut work = if listens { work } else { response::until_closed(&server, call, work) };
            match Box::pin(response::ends_quietly(&mut work, peer.outbox(), accepts)).await {
                Some(answer) => answer,
                None => {
                    return Ok(response::events(
                        &server,
                        Events { id, peer, listens, is_replaceable, work: Some(work) },
                    ));
                }
            }
        }
    };
    if peer.outbox().waiting() > 0 {
        return Ok(response::events(
            &server,
            Events { id, peer, listens, is_replaceable, work: Some(Box::pin(async { answer })) },
        ));
    }
    match answer {
        Err(error) if let Some(status) = status_of(&error) => {
            Err(Refusal::error(status, Some(id), error))
        }
        answer => Ok(response::lone(accepts, era::encoded(&id, answer))),
    }
}

/// The notifications of one request, then its response.
struct Events {
    id: RequestId,
    listens: bool,
    /// Whether it is a subscription on a replica. That ends with no result, so that its client opens
    /// it again on another.
    is_replaceable: bool,
    peer: Peer,
    work: Option<BoxFuture<'static, Answer>>,
}

impl EventSource for Events {
    /// A subscription just ends, so that its client opens it again.
    fn last_event(&self) -> Option<Bytes> {
        let error = RpcError::internal(
            "The token expired, or was revoked, before the request had finished",
        );
        let mut event = Vec::new();
        write_event(&mut event, None, &era::encoded(&self.id, Err(error.into())));
        (!self.listens && self.work.is_some()).then(|| event.into())
    }

    fn poll_events(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        let outbox = self.peer.outbox();
        if let Some(Poll::Ready(answer)) = self.work.as_mut().map(|work| work.as_mut().poll(cx)) {
            self.work = None;
            if !(self.is_replaceable && answer.is_ok()) {
                outbox.push(era::encoded(&self.id, answer));
            }
            outbox.close();
        }
        outbox.poll_take(cx).map(|outgoing| {
            let mut events = Vec::new();
            for message in outgoing?.messages() {
                write_event(&mut events, None, message);
            }
            Some(events.into())
        })
    }
}

impl Drop for Events {
    /// A committed handler goes on, and must not wait for room that will never come.
    fn drop(&mut self) {
        self.peer.outbox().close();
    }
}
