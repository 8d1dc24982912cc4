//! Requests in a session. They outlive their connections, and only a notification cancels one.

use std::{io, sync::Arc, task::Poll};

use http::{HeaderValue, StatusCode, request::Parts};
use mcplane_core::{
    header, json,
    jsonrpc::{Frame, Message, RequestId, RpcError, encode},
    method, wire,
};
use mcplane_runtime::{
    Batch, ExchangeError, Peer, Pending,
    task::{BoxFuture, lock, poll_once},
};
use tokio::sync::oneshot;

use super::{
    Post, Refusal, Response, admission,
    intake::Accepts,
    remote::{self, Pulled},
    reply,
    session::{Session, Visit},
    sessions, stream,
};
use crate::{
    Caller, Request, Server,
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

fn principal(parts: &Parts) -> &str {
    parts.extensions.get().map_or("", Caller::subject)
}

async fn visit(server: &Server, parts: &Parts) -> Result<Visit, Refusal> {
    let text = |name| parts.headers.get(name).map(|value| value.to_str().unwrap_or("?"));
    if let Some(version) =
        text(header::VERSION).filter(|version| !legacy::is_spoken(server, version))
    {
        return Err(Refusal::new(
            StatusCode::BAD_REQUEST,
            format!("Unsupported protocol version {}", json::quote(version)),
        ));
    }
    let Some(id) = text(header::SESSION) else {
        return Err(Refusal::new(
            StatusCode::BAD_REQUEST,
            "`Mcp-Session-Id` is missing; send `initialize` first",
        ));
    };
    let ended =
        || Refusal::new(StatusCode::NOT_FOUND, "The session has ended; send `initialize` again");
    sessions::find(server, id, principal(parts)).await?.ok_or_else(ended)
}

async fn initialize(
    Post { server, accepts, parts, .. }: Post,
    incoming: Incoming,
) -> Result<Response, Refusal> {
    let (session, response) = legacy::Session::open(&server, &incoming).map_err(|error| {
        Refusal::error(StatusCode::BAD_REQUEST, Some(incoming.id.clone()), error)
    })?;
    let id = sessions::open(&server, session, principal(&parts))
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
        return Peer::new(post.server.0.limits.outbox_bytes, session.pending.clone());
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
    let (limit, id) = (server.0.limits.running_requests, &incoming.id);
    if session.running.count() >= limit.max(1) {
        return Err(Refusal::busy(format_args!(
            "Too many requests of this session are running (the limit is {limit})"
        ))
        .of(id));
    }
    let accepted = admission::call(&server).map_err(|refusal| refusal.of(id))?;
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
                let place =
                    || accepted.take().unwrap_or_else(|| admission::resumed(&server)).turn();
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
        let _held = owner.0.http.admission.conversation();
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
        Some(None) if !accepts.events => return reply::empty(StatusCode::ACCEPTED),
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

/// Keeps `value` for as long as a connection reads its stream.
fn holding(value: impl Send + 'static) -> BoxFuture<'static, ()> {
    Box::pin(async move {
        let _held = value;
        std::future::pending().await
    })
}

/// Takes a notification, a response or a batch.
pub(super) async fn messages(post: Post, frame: Frame) -> Result<Response, Refusal> {
    let (messages, is_batch) = match frame {
        // Modern notifications have no session, and nothing to tell a server over HTTP.
        Frame::Single(Message::Notification(_))
            if !post.parts.headers.contains_key(header::SESSION) =>
        {
            return Ok(reply::empty(StatusCode::ACCEPTED));
        }
        Frame::Single(message) => (vec![message], false),
        Frame::Batch(messages) => (messages, true),
    };
    let visit = visit(&post.server, &post.parts).await?;
    if is_batch && !visit.0.era.accepts_batches() {
        return Err(Refusal::new(StatusCode::BAD_REQUEST, "Only revision 2025-03-26 has batches"));
    }
    let ((done, responses), peer) = (oneshot::channel(), peer(&post, &visit.0));
    let batch = Batch::new(post.server.0.limits.response_bytes, |all| drop(done.send(all)));
    let mut is_answered = false;
    for message in messages {
        remote::pass_on(&post.server, &visit.0, &message).await?;
        is_answered |= take(&post, &visit.0, &peer, &batch, message);
    }
    drop(batch);
    if !is_answered {
        return Ok(reply::empty(StatusCode::ACCEPTED));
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

async fn visit_by_header(server: &Server, parts: &Parts) -> Result<Visit, Refusal> {
    if !parts.headers.contains_key(header::SESSION) || !legacy::is_offered(server) {
        return Err(Refusal::method_not_allowed(
            "This is an MCP endpoint. Outside a session it takes only POST",
        ));
    }
    visit(server, parts).await
}

pub(super) async fn delete(server: &Server, parts: &Parts) -> Result<Response, Refusal> {
    sessions::close(server, &visit_by_header(server, parts).await?.0).await?;
    Ok(reply::empty(StatusCode::OK))
}

/// Opens the session's stream of changes, or resumes any of its streams.
pub(super) async fn get(server: &Server, parts: &Parts) -> Result<Response, Refusal> {
    let visit = visit_by_header(server, parts).await?;
    Accepts::read(&parts.headers).demand_events()?;
    let (place, session) = (admission::stream(server)?, visit.0.clone());
    lock(&session.activity).is_used = true;
    let gone = || Refusal::new(StatusCode::GONE, "The events after `Last-Event-ID` are not kept");
    let last = parts
        .headers
        .get(header::LAST_EVENT)
        .map(|id| id.to_str().ok().and_then(stream::place).ok_or_else(gone))
        .transpose()?;
    let known = last.and_then(|(number, _)| lock(&session.streams).as_ref()?.get(number));
    if let Some(last) =
        last.filter(|(number, _)| known.is_none() && !remote::is_of_changes(server, *number))
    {
        let pulled = Pulled::find(server, &session, last).await.ok_or_else(gone)?;
        return Ok(reply::events(server, pulled.holding(holding((visit, place)))));
    }

    let mut has_listened = false;
    if known.is_none() && server.replica().is_some() {
        has_listened = session.listen(server).await.map_err(sessions::unavailable)?;
    }
    let (stream, is_of_changes) = {
        let mut streams = lock(&session.streams);
        let streams = streams.get_or_insert_default();
        if known.is_none() && server.replica().is_some() {
            // What changed before now may have gone to another replica's stream, or to none.
            session.era.watcher.missed_changes(has_listened || last.is_some());
        }
        let standalone = streams.standalone(server, || {
            Peer::new(server.0.limits.outbox_bytes, session.pending.clone())
        });
        let stream = known.clone().unwrap_or(standalone.clone());
        let is_of_changes = Arc::ptr_eq(&stream, &standalone);
        (stream, is_of_changes)
    };
    let companion = if is_of_changes {
        remote::tell_all(server, crate::replica::Message::Listening(session.key.to_string()))
            .await?;
        forwarding(server, visit, stream.peer.clone(), place)
    } else {
        holding((visit, place))
    };
    let reader = match known.and(last) {
        Some((_, seen)) => stream.resume(seen, companion).ok_or_else(gone)?,
        None => stream.open(wire::has_priming_events(session.era.revision), companion),
    };
    Ok(reply::events(server, reader))
}

/// Sends the session's changes while a connection reads them. Until then they coalesce.
fn forwarding(
    server: &Server,
    visit: Visit,
    peer: Peer,
    place: admission::Share,
) -> BoxFuture<'static, ()> {
    let closed = server.0.http.admission.closed();
    Box::pin(async move {
        let _held = place;
        visit.0.era.watcher.forward(peer.outbox(), None, closed).await;
        peer.outbox().close();
    })
}
