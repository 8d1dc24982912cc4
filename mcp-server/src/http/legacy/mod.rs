//! POST, GET and DELETE in a session. Its requests outlive their connections, and only a
//! notification cancels one.

pub(crate) mod replicas;
mod session;
mod stateless;
mod stream;
pub(crate) mod table;

use std::{io, sync::Arc, task::Poll};

use http::{HeaderValue, StatusCode, request::Parts};
use mcplane_core::{
    header, json,
    jsonrpc::{self, Frame, Message, Notification, RequestId, RpcError, encode},
    method,
};
use mcplane_runtime::{
    Batch, Inbound, Peer, Pending,
    task::{BoxFuture, lock, poll_once},
};
use tokio::sync::oneshot;

use self::{
    replicas::Pulled,
    session::{HttpSession, SessionInUse},
    stream::holding,
};
use super::{
    guard::capacity,
    message::{
        request::{Accepts, Post},
        response::{self, Refusal, Response},
    },
};
use crate::{
    Caller, Request, Server,
    caller::Owner,
    era::{self, legacy},
    request::{Head, Incoming},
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
        self.1.map_or_else(|| response::lone(accepts, self.0), Into::into)
    }
}

async fn initialize(
    Post { server, accepts, parts, .. }: Post,
    incoming: Incoming,
) -> Result<Response, Refusal> {
    let is_stateless = server.shared().deployment().is_stateless;
    let (session, response) =
        legacy::Handshake::open(&server, &incoming, caller(&parts), is_stateless).map_err(
            |error| Refusal::error(StatusCode::BAD_REQUEST, Some(incoming.id.clone()), error),
        )?;
    let mut response = response::lone(accepts, response);
    if is_stateless {
        stateless::finish_handshake(&session, &mut response);
        return Ok(response);
    }
    let id = server
        .endpoint()
        .sessions
        .open(&server, session, Owner::of(caller(&parts)))
        .await
        .map_err(|refusal| refusal.of(&incoming.id))?;
    response.headers_mut().extend(
        HeaderValue::try_from(id).map(|id| (http::HeaderName::from_static(header::SESSION), id)),
    );
    Ok(response)
}

/// The way back to the client for one POST.
fn peer(post: &Post, session: &HttpSession) -> Peer {
    if post.accepts.events {
        return Peer::new(post.server.shared().limits.outbox_bytes, session.pending.clone());
    }
    deaf_peer()
}

/// A client that nothing can be sent to.
fn deaf_peer() -> Peer {
    let peer = Peer::new(0, Arc::<Pending>::default());
    peer.pending().close(Arc::new(io::Error::other("it does not accept text/event-stream")));
    peer.outbox().close();
    peer
}

/// Admits one request.
fn start(
    post: &Post,
    session: &Arc<HttpSession>,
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
    let accepted = server
        .endpoint()
        .capacity
        .call(&server.shared().limits)
        .map_err(|refusal| refusal.of(id))?;
    let mut ticket = session
        .running
        .admit(id)
        .map_err(|error| Refusal::error(StatusCode::BAD_REQUEST, Some(id.clone()), error))?;
    lock(&session.activity).is_used = true;
    incoming.http = Some(Head::new(post.parts.clone()));
    let (request, owner) =
        (Request::new(incoming, session.era.protocol(), peer.clone()), server.clone());
    let call = request.call.clone();
    let mut answering: BoxFuture<'static, _> = Box::pin(async move {
        let answer = match session.era.control(&server, &request) {
            Some(answer) => answer,
            None => {
                let mut accepted = Some(accepted);
                let place = || {
                    accepted
                        .take()
                        .unwrap_or_else(|| {
                            server.endpoint().capacity.resumed(&server.shared().limits)
                        })
                        .turn()
                };
                session.era.answer(&server, &request, place).await
            }
        };
        if answer.is_ok()
            && !session.era.is_stateless
            && matches!(
                request.method(),
                method::SUBSCRIBE | method::UNSUBSCRIBE | method::SET_LEVEL
            )
        {
            Box::pin(session.save(&server, &request))
                .await
                .map_err(|error| crate::Error::store(error).for_request(crate::error::Mask::All))?;
        }
        answer
    });
    Ok(Box::pin(async move {
        let _held = owner.endpoint().capacity.conversation();
        let answer = match poll_once(&mut answering).await {
            Poll::Ready(answer) => answer,
            Poll::Pending => ticket.guard(response::until_closed(&owner, call, answering)).await?,
        };
        Some(Answered::new(ticket.id(), answer))
    }))
}

pub(super) async fn request(post: Post, incoming: Incoming) -> Result<Response, Refusal> {
    if incoming.method == method::INITIALIZE {
        return Box::pin(initialize(post, incoming)).await;
    }
    let in_use =
        session_of(&post.server, &post.parts).await.map_err(|refusal| refusal.of(&incoming.id))?;
    let peer = peer(&post, &in_use.0);
    let mut work = start(&post, &in_use.0, &peer, incoming)?;
    match poll_once(&mut work).await {
        Poll::Ready(Some(response)) if peer.outbox().waiting() == 0 => {
            Ok(response.lone(post.accepts))
        }
        Poll::Ready(response) => {
            Ok(Box::pin(follow(post, in_use, peer, Box::pin(async { response }))).await)
        }
        Poll::Pending => Ok(Box::pin(follow(post, in_use, peer, work)).await),
    }
}

/// Closes the outbox of a call whose client left before it had an id to resume from.
struct Unstreamed(Option<Peer>);

impl Drop for Unstreamed {
    fn drop(&mut self) {
        if let Some(peer) = &self.0 {
            peer.outbox().close();
        }
    }
}

/// Lets `work` run on its own, and answers with its response or with a stream that leads to it.
async fn follow(post: Post, in_use: SessionInUse, peer: Peer, work: Work) -> Response {
    let Post { server, accepts, weight, .. } = post;
    let mut unstreamed = Unstreamed(Some(peer.clone()));
    let mut task = tokio::spawn(async move {
        let _weight = weight;
        work.await
    });
    let early = response::ends_quietly(&mut task, peer.outbox(), accepts)
        .await
        .map(|ended| ended.ok().flatten());
    match early {
        Some(Some(response)) if peer.outbox().waiting() == 0 => {
            return response.lone(accepts);
        }
        Some(None) if !accepts.events => return response::empty(StatusCode::ACCEPTED),
        _ => unstreamed.0 = None,
    }
    let session = in_use.0.clone();
    let stream = lock(&session.streams).get_or_insert_default().add(&server, peer);
    let reader = stream.open(session.era.primes_streams(), holding(in_use));
    tokio::spawn(async move {
        let response = match early {
            Some(response) => response,
            None => task.await.ok().flatten(),
        };
        if let Some(response) = response {
            stream.peer.outbox().push(response.0);
        }
        stream.peer.outbox().close();
        if let Some(streams) = &mut *lock(&session.streams) {
            streams.retire(&stream);
        }
    });
    response::events(&server, reader)
}

/// Takes a notification, a response or a batch.
pub(super) async fn messages(post: Post, frame: Frame) -> Result<Response, Refusal> {
    let (messages, is_batch) = match frame {
        Frame::Single(Message::Notification(notification))
            if !post.parts.headers.contains_key(header::SESSION) =>
        {
            let session = stateless::session(&post.server, &post.parts);
            notify(&post, notification, session.as_ref().map(|it| &it.0.era)).await?;
            return Ok(response::empty(StatusCode::ACCEPTED));
        }
        Frame::Single(message) => (vec![message], false),
        Frame::Batch(messages) => (messages, true),
    };
    let in_use = session_of(&post.server, &post.parts).await?;
    if is_batch && !in_use.0.era.accepts_batches() {
        return Err(Refusal::new(StatusCode::BAD_REQUEST, "Only revision 2025-03-26 has batches"));
    }
    let ((done, responses), peer) = (oneshot::channel(), peer(&post, &in_use.0));
    let batch = Batch::new(post.server.shared().limits.response_bytes, |all| drop(done.send(all)));
    let (session, mut is_answered) = (&in_use.0, false);
    for message in messages {
        if !session.era.is_stateless {
            replicas::pass_on(&post.server, session, &message).await?;
        }
        let (id, error) = match session.running.sort(message, &session.pending, is_batch) {
            Inbound::Request(request) => {
                let id = request.id.clone();
                is_answered = true;
                let Err(error) = start_in_batch(&post, session, &peer, &batch, request) else {
                    continue;
                };
                (Some(id), error)
            }
            Inbound::Refused(id, error) => (id, error),
            Inbound::Notification(notification) => {
                notify(&post, notification, Some(&session.era)).await?;
                continue;
            }
            Inbound::Done => continue,
        };
        batch.add(id.as_ref(), encode::error(id.as_ref(), &error));
        is_answered = true;
    }
    drop(batch);
    if !is_answered {
        return Ok(response::empty(StatusCode::ACCEPTED));
    }
    Ok(follow(post, in_use, peer, Box::pin(async { Some(Answered(responses.await.ok()?, None)) }))
        .await)
}

fn start_in_batch(
    post: &Post,
    session: &Arc<HttpSession>,
    peer: &Peer,
    batch: &Batch,
    request: jsonrpc::Request,
) -> Result<(), Box<RpcError>> {
    let incoming = Incoming::read(request).map_err(|(_, error)| error)?;
    let (id, batch) = (incoming.id.clone(), batch.clone());
    let work = start(post, session, peer, incoming).map_err(Refusal::into_error)?;
    tokio::spawn(async move { work.await.map(|response| batch.add(Some(&id), response.0)) });
    Ok(())
}

/// Runs a notification's handler, if it has one, in a place among the running requests.
async fn notify(
    post: &Post,
    notification: Notification,
    session: Option<&legacy::Handshake>,
) -> Result<(), Refusal> {
    let server = &post.server;
    let wanted = server
        .takes(&notification.method, true)
        .then(|| Incoming::of_notification(notification))
        .flatten();
    let Some(mut incoming) = wanted else { return Ok(()) };
    incoming.http = Some(Head::new(post.parts.clone()));
    if let Some(work) = era::notify(server, incoming, session, deaf_peer()) {
        let _place = server.endpoint().capacity.call(&server.shared().limits)?.turn().await;
        work.await;
    }
    Ok(())
}

pub(super) async fn delete(server: &Server, parts: &Parts) -> Result<Response, Refusal> {
    server
        .endpoint()
        .sessions
        .close(server, &session_of_get_or_delete(server, parts).await?.0)
        .await?;
    Ok(response::empty(StatusCode::OK))
}

/// Opens the session's stream of changes, or resumes any of its streams.
pub(super) async fn get(server: &Server, parts: &Parts) -> Result<Response, Refusal> {
    let in_use = session_of_get_or_delete(server, parts).await?;
    Accepts::read(&parts.headers).demand_events()?;
    let (place, session) =
        (server.endpoint().capacity.stream(&server.shared().limits)?, in_use.0.clone());
    lock(&session.activity).is_used = true;
    let gone = || Refusal::new(StatusCode::GONE, "The events after `Last-Event-ID` are not kept");
    let last = parts
        .headers
        .get(header::LAST_EVENT)
        .map(|id| id.to_str().ok().and_then(stream::place).ok_or_else(gone))
        .transpose()?;
    let known = last.and_then(|(number, _)| lock(&session.streams).as_ref()?.get(number));
    if let Some(last) =
        last.filter(|(number, _)| known.is_none() && !replicas::is_of_changes(server, *number))
    {
        let pulled = Pulled::find(server, &session, last).await.ok_or_else(gone)?;
        return Ok(response::events(server, pulled.holding(holding((in_use, place)))));
    }

    let mut has_listened = false;
    if known.is_none() && server.shared().replica().is_some() {
        has_listened = session.listen(server).await.map_err(response::unavailable)?;
        if server.affinity().is_some() {
            tokio::spawn(subscribe_again(server.clone(), session.clone(), parts.clone()));
        }
    }
    let (stream, is_of_changes) = {
        let mut streams = lock(&session.streams);
        let streams = streams.get_or_insert_default();
        if known.is_none() && server.shared().replica().is_some() {
            // What changed before now may have gone to another replica's stream, or to none.
            session.era.watcher.missed_changes(has_listened || last.is_some());
        }
        let standalone = streams.standalone(server, || {
            Peer::new(server.shared().limits.outbox_bytes, session.pending.clone())
        });
        let stream = known.clone().unwrap_or(standalone.clone());
        let is_of_changes = Arc::ptr_eq(&stream, &standalone);
        (stream, is_of_changes)
    };
    let companion = if is_of_changes {
        server
            .shared()
            .tell_replicas(crate::replica::Message::Listening(session.key.to_string()))
            .await
            .map_err(response::unavailable)?;
        forwarding(server, in_use, stream.peer.clone(), place)
    } else {
        holding((in_use, place))
    };
    let reader = match known.and(last) {
        Some((_, seen)) => stream.resume(seen, companion).ok_or_else(gone)?,
        None => stream.open(session.era.primes_streams(), companion),
    };
    Ok(response::events(server, reader))
}

/// Has the sources of this replica watch what a session has subscribed to at its earlier home.
async fn subscribe_again(server: Server, session: Arc<HttpSession>, parts: Parts) {
    let parts = Arc::new(parts);
    for uri in session.era.watcher.resources_of_unknown_callers() {
        let incoming = Incoming {
            id: "".into(),
            method: method::SUBSCRIBE.into(),
            params: serde_json::json!({ "uri": uri }).to_string().into(),
            http: Some(Head::new(parts.clone())),
        };
        let request = Request::new(incoming, session.era.protocol(), deaf_peer());
        let _ = session.era.answer(&server, &request, || async {}).await;
    }
}

/// Sends the session's changes while a connection reads them. Until then they coalesce.
fn forwarding(
    server: &Server,
    in_use: SessionInUse,
    peer: Peer,
    place: capacity::Share,
) -> BoxFuture<'static, ()> {
    let closed = server.endpoint().capacity.closed();
    Box::pin(async move {
        let _held = place;
        in_use.0.era.watcher.forward(peer.outbox(), None, closed).await;
        peer.outbox().close();
    })
}

pub(super) fn caller(parts: &Parts) -> Option<&Caller> {
    parts.extensions.get()
}

pub(super) async fn session_of(server: &Server, parts: &Parts) -> Result<SessionInUse, Refusal> {
    let text = |name| parts.headers.get(name).map(|value| value.to_str().unwrap_or("?"));
    if let Some(version) =
        text(header::VERSION).filter(|version| !legacy::is_spoken(server, version))
    {
        return Err(Refusal::new(
            StatusCode::BAD_REQUEST,
            format!("Unsupported protocol version {}", json::quote(version)),
        ));
    }
    if let Some(session) = stateless::session(server, parts) {
        return Ok(session);
    }
    let Some(id) = text(header::SESSION) else {
        return Err(Refusal::new(
            StatusCode::BAD_REQUEST,
            "`Mcp-Session-Id` is missing; send `initialize` first",
        ));
    };
    let ended =
        || Refusal::new(StatusCode::NOT_FOUND, "The session has ended; send `initialize` again");
    server.endpoint().sessions.find(server, id, caller(parts)).await?.ok_or_else(ended)
}

pub(super) async fn session_of_get_or_delete(
    server: &Server,
    parts: &Parts,
) -> Result<SessionInUse, Refusal> {
    let has_sessions = legacy::is_offered(server) && !server.shared().deployment().is_stateless;
    if !parts.headers.contains_key(header::SESSION) || !has_sessions {
        return Err(Refusal::method_not_allowed(
            "This is an MCP endpoint. Outside a session it takes only POST",
        ));
    }
    session_of(server, parts).await
}
