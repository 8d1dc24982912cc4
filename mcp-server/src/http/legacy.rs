//! Requests in a session. They outlive their connections, and only a notification cancels one.

use std::{io, sync::Arc, task::Poll};

use http::{HeaderValue, StatusCode, request::Parts};
use mcplane_core::{
    header,
    jsonrpc::{Frame, Message, RequestId, RpcError, encode},
    method, wire,
};
use mcplane_runtime::{
    Batch, ExchangeError, Peer, Pending,
    task::{BoxFuture, lock, poll_once},
};
use tokio::sync::oneshot;

use super::{
    endpoint::Endpoint,
    intake::{Accepts, Post},
    refusal::Refusal,
    remote, reply,
    response::{self, Response},
    session::{Session, Visit},
    stream::holding,
    visit::{principal, visit, visit_by_header},
};
use crate::{
    Request, Server,
    era::{self, legacy},
    request::Incoming,
};

/// Makes a response, or nothing if the request is cancelled.
type Work = BoxFuture<'static, Option<Answered>>;

/// A response, and the refusal to send in its place if the status line is still open.
struct Answered(Vec<u8>, Option<Refusal>);

impl Answered {
    fn new(id: &RequestId, answer: era::Answer) -> Self {
        let lacks_scope =
            answer.as_ref().err().filter(|error| error.code == RpcError::INSUFFICIENT_SCOPE);
        let refusal = lacks_scope
            .map(|error| Refusal::error(StatusCode::FORBIDDEN, Some(id.clone()), error.clone()));
        Self(era::encoded(id, answer), refusal)
    }

    fn lone(self, accepts: Accepts) -> Response {
        self.1.map_or_else(|| reply::lone(accepts, self.0), Into::into)
    }
}

async fn initialize(
    Post { server, accepts, parts, .. }: Post,
    incoming: Incoming,
) -> Result<Response, Refusal> {
    let (session, response) = legacy::Session::open(&server, &incoming).map_err(|error| {
        Refusal::error(StatusCode::BAD_REQUEST, Some(incoming.id.clone()), error)
    })?;
    let id = Endpoint::of(&server)
        .sessions
        .open(&server, session, principal(&parts))
        .await
        .map_err(|refusal| refusal.of(&incoming.id))?;
    let mut response = reply::lone(accepts, response);
    response.headers_mut().extend(
        HeaderValue::try_from(id).map(|id| (http::HeaderName::from_static(header::SESSION), id)),
    );
    Ok(response)
}

/// The way back to the client for one POST.
fn peer(post: &Post, session: &Session) -> Peer {
    if post.accepts.events {
        return Peer::new(post.server.shared().limits.outbox_bytes, session.pending.clone());
    }
    let peer = Peer::new(0, Arc::<Pending>::default());
    peer.pending().close(Arc::new(io::Error::other("it does not accept text/event-stream")));
    peer.outbox().close();
    peer
}

/// Admits one request.
fn start(
    post: &Post,
    session: &Arc<Session>,
    peer: &Peer,
    mut incoming: Incoming,
) -> Result<Work, Refusal> {
    let (server, session) = (post.server.clone(), session.clone());
    let (limit, id) = (server.shared().limits.running_requests, &incoming.id);
    if session.running.count() >= limit.max(1) {
        return Err(Refusal::busy(format_args!(
            "Too many requests of this session are running (the limit is {limit})"
        ))
        .of(id));
    }
    let accepted = Endpoint::of(&server)
        .admission
        .call(&server.shared().limits)
        .map_err(|refusal| refusal.of(id))?;
    let mut ticket = session
        .running
        .admit(id)
        .map_err(|error| Refusal::error(StatusCode::BAD_REQUEST, Some(id.clone()), error))?;
    lock(&session.activity).is_used = true;
    incoming.http = Some(post.parts.clone());
    let (request, owner) =
        (Request::new(incoming, session.era.terms(), peer.clone()), server.clone());
    let mut answering: BoxFuture<'static, _> = Box::pin(async move {
        let answer = match session.era.control(&server, &request) {
            Some(answer) => answer,
            None => {
                let mut accepted = Some(accepted);
                let place = || {
                    accepted
                        .take()
                        .unwrap_or_else(|| {
                            Endpoint::of(&server).admission.resumed(&server.shared().limits)
                        })
                        .turn()
                };
                session.era.answer(&server, &request, place).await
            }
        };
        if answer.is_ok()
            && matches!(
                request.method(),
                method::SUBSCRIBE | method::UNSUBSCRIBE | method::SET_LEVEL
            )
        {
            Box::pin(session.save(&server, &request))
                .await
                .map_err(|error| crate::Error::store(error).for_request(true))?;
        }
        answer
    });
    Ok(Box::pin(async move {
        let _held = Endpoint::of(&owner).admission.conversation();
        let answer = match poll_once(&mut answering).await {
            Poll::Ready(answer) => answer,
            Poll::Pending => ticket.guard(reply::until_closed(&owner, answering)).await?,
        };
        Some(Answered::new(ticket.id(), answer))
    }))
}

pub(super) async fn request(post: Post, incoming: Incoming) -> Result<Response, Refusal> {
    if incoming.method == method::INITIALIZE {
        return Box::pin(initialize(post, incoming)).await;
    }
    let visit =
        visit(&post.server, &post.parts).await.map_err(|refusal| refusal.of(&incoming.id))?;
    let peer = peer(&post, &visit.0);
    let mut work = start(&post, &visit.0, &peer, incoming)?;
    match poll_once(&mut work).await {
        Poll::Ready(Some(response)) if peer.outbox().waiting() == 0 => {
            Ok(response.lone(post.accepts))
        }
        Poll::Ready(response) => {
            Ok(Box::pin(follow(post, visit, peer, Box::pin(async { response }))).await)
        }
        Poll::Pending => Ok(Box::pin(follow(post, visit, peer, work)).await),
    }
}

/// Closes the outbox of a call whose client left before it had an id to resume from.
struct Unstreamed(Option<Peer>);

impl Drop for Unstreamed {
    fn drop(&mut self) {
        self.0.iter().for_each(|peer| peer.outbox().close());
    }
}

/// Lets `work` run on its own, and answers with its response or with a stream that leads to it.
async fn follow(post: Post, visit: Visit, peer: Peer, work: Work) -> Response {
    let Post { server, accepts, weight, .. } = post;
    let mut unstreamed = Unstreamed(Some(peer.clone()));
    let mut task = tokio::spawn(async move { (work.await, drop(weight)).0 });
    let early = reply::ends_quietly(&mut task, peer.outbox(), accepts)
        .await
        .map(|ended| ended.ok().flatten());
    match early {
        Some(Some(response)) if peer.outbox().waiting() == 0 => {
            return response.lone(accepts);
        }
        Some(None) if !accepts.events => return response::empty(StatusCode::ACCEPTED),
        _ => unstreamed.0 = None,
    }
    let session = visit.0.clone();
    let stream = lock(&session.streams).get_or_insert_default().add(&server, peer);
    let reader = stream.open(wire::has_priming_events(session.era.revision), holding(visit));
    tokio::spawn(async move {
        let response = match early {
            Some(response) => response,
            None => task.await.ok().flatten(),
        };
        response.into_iter().for_each(|response| stream.peer.outbox().push(response.0));
        stream.peer.outbox().close();
        lock(&session.streams).iter_mut().for_each(|streams| streams.retire(&stream));
    });
    reply::events(&server, reader)
}

/// Takes a notification, a response or a batch.
pub(super) async fn messages(post: Post, frame: Frame) -> Result<Response, Refusal> {
    let (messages, is_batch) = match frame {
        // Modern notifications have no session, and nothing to tell a server over HTTP.
        Frame::Single(Message::Notification(_))
            if !post.parts.headers.contains_key(header::SESSION) =>
        {
            return Ok(response::empty(StatusCode::ACCEPTED));
        }
        Frame::Single(message) => (vec![message], false),
        Frame::Batch(messages) => (messages, true),
    };
    let visit = visit(&post.server, &post.parts).await?;
    if is_batch && !visit.0.era.accepts_batches() {
        return Err(Refusal::new(StatusCode::BAD_REQUEST, "Only revision 2025-03-26 has batches"));
    }
    let ((done, responses), peer) = (oneshot::channel(), peer(&post, &visit.0));
    let batch = Batch::new(post.server.shared().limits.response_bytes, |all| drop(done.send(all)));
    let mut is_answered = false;
    for message in messages {
        remote::pass_on(&post.server, &visit.0, &message).await?;
        is_answered |= take(&post, &visit.0, &peer, &batch, message);
    }
    drop(batch);
    if !is_answered {
        return Ok(response::empty(StatusCode::ACCEPTED));
    }
    Ok(follow(post, visit, peer, Box::pin(async { Some(Answered(responses.await.ok()?, None)) }))
        .await)
}

/// Takes one message, and says whether it will add a response to `batch`.
fn take(post: &Post, session: &Arc<Session>, peer: &Peer, batch: &Batch, message: Message) -> bool {
    let (id, error) = match message {
        Message::Request(request) if request.method == method::INITIALIZE => (
            Some(request.id),
            Box::new(RpcError::invalid_request("initialize must not be in a batch")),
        ),
        Message::Request(request) => {
            let (id, batch) = (request.id.clone(), batch.clone());
            let incoming = Incoming::read(request).map_err(|(_, error)| error);
            match incoming.and_then(|incoming| {
                start(post, session, peer, incoming).map_err(Refusal::into_error)
            }) {
                Ok(work) => {
                    tokio::spawn(async move {
                        work.await.map(|response| batch.add(Some(&id), response.0))
                    });
                    return true;
                }
                Err(error) => (Some(id), error),
            }
        }
        Message::Malformed(malformed) if !malformed.is_response => {
            (malformed.id, Box::new(malformed.error))
        }
        Message::Malformed(malformed) => {
            let unreadable = Err(ExchangeError::Unreadable(malformed.error.message));
            malformed.id.inspect(|id| session.pending.settle(id, unreadable));
            return false;
        }
        Message::Response(response) => {
            session.pending.resolve(response);
            return false;
        }
        Message::Notification(notification) => {
            if notification.method == method::CANCELLED {
                session.running.cancel(&notification);
            }
            return false;
        }
    };
    batch.add(id.as_ref(), encode::error(id.as_ref(), &error));
    true
}

pub(super) async fn delete(server: &Server, parts: &Parts) -> Result<Response, Refusal> {
    Endpoint::of(server).sessions.close(server, &visit_by_header(server, parts).await?.0).await?;
    Ok(response::empty(StatusCode::OK))
}
