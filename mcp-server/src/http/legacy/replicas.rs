//! Lets several replicas serve one legacy session.
//!
//! The ids of questions and streams say on which replica each lives. A replica that gets an answer, a
//! cancellation or a resumption for another passes it on over the bus.

use std::{
    future::poll_fn,
    sync::{Arc, Weak},
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use mcplane_core::{
    jsonrpc::{self, Frame, Notification, RequestId, encode},
    method,
};
use mcplane_runtime::task::{BoxFuture, lock};

use super::session::{HttpSession, SessionInUse};
use crate::{
    Server,
    http::{
        affinity,
        message::{
            body::EventSource,
            response::{self, Refusal},
        },
    },
    random,
    replica::{BusHandler, Message, Replica},
    server::Shared,
};

/// The bits below the replica's id in the id of a question, which JavaScript must hold exactly.
pub(crate) const QUESTION_BITS: u32 = 28;
pub(crate) const STREAM_BITS: u32 = 40;

/// The id after which a session's questions from this server are numbered.
pub(crate) fn first_question(server: &Server) -> u64 {
    server.shared().replica().map_or_else(random::number, |replica| {
        replica.id << QUESTION_BITS | random::number() >> (53 - QUESTION_BITS)
    })
}

/// A number for a stream. It is random, to be unique in a session that several servers serve.
/// Its last bit says whether it is the stream of changes.
pub(crate) fn stream_number(server: &Server, is_of_changes: bool) -> u64 {
    let number = server.shared().replica().map_or_else(random::number, |replica| {
        replica.id << STREAM_BITS | random::number() >> (52 - STREAM_BITS)
    });
    number & !1 | u64::from(is_of_changes)
}

/// Whether a stream is one of changes, which any replica can take over.
pub(crate) fn is_of_changes(server: &Server, number: u64) -> bool {
    server.shared().replica().is_some() && number & 1 == 1
}

const PATIENCE: Duration = Duration::from_secs(5);

/// Passes on an answer or a cancellation that nothing here is waiting for.
pub(crate) async fn pass_on(
    server: &Server,
    session: &HttpSession,
    message: &jsonrpc::Message,
) -> Result<(), Refusal> {
    let Some(replica) = server.shared().replica() else { return Ok(()) };
    match message {
        jsonrpc::Message::Response(jsonrpc::Response {
            id: Some(id @ RequestId::Number(number)),
            outcome,
        }) if !session.pending.awaits(id) => {
            let response = match outcome {
                Ok(result) => {
                    encode::result(id, |out| out.extend_from_slice(result.get().as_bytes()))
                }
                Err(error) => encode::error(Some(id), error),
            };
            let told = replica
                .tell(
                    (*number >> QUESTION_BITS) as u64,
                    Message::Answer(session.key.to_string()),
                    &response,
                )
                .await;
            told.map(drop).map_err(response::unavailable)
        }
        jsonrpc::Message::Notification(cancel) if cancel.method == method::CANCELLED => {
            let id = cancel.cancelled_id().map(|id| serde_json::json!(id).to_string());
            let Some(id) = id.filter(|id| id.len() <= 1024) else { return Ok(()) };
            replica
                .tell_all(Message::Cancel {
                    session: session.key.to_string(),
                    params: format!(r#"{{"requestId":{id}}}"#),
                })
                .await
                .map_err(response::unavailable)
        }
        _ => Ok(()),
    }
}

/// A call's stream that lives in another replica, and is fetched as the client reads it.
pub(crate) struct Pulled {
    ready: Option<Bytes>,
    next: Option<BoxFuture<'static, Option<Self>>>,
    _held: Option<BoxFuture<'static, ()>>,
}

fn pull(
    replica: Arc<Replica>,
    session: Arc<str>,
    stream: u64,
    seen: u64,
) -> BoxFuture<'static, Option<Pulled>> {
    Box::pin(async move {
        let asking = |ticket| Message::Pull {
            session: session.to_string(),
            stream,
            seen,
            replica: replica.id,
            ticket,
        };
        let (Message::Events { seen, ends, .. }, events) =
            replica.ask(stream >> STREAM_BITS, PATIENCE, asking).await.ok()??
        else {
            return None;
        };
        let next = Some(pull(replica, session, stream, seen?)).filter(|_| !ends);
        Some(Pulled { ready: (!events.is_empty()).then(|| events.into()), next, _held: None })
    })
}

impl Pulled {
    /// The stream of the event `last`, if it is a call's and its replica still has it.
    pub async fn find(
        server: &Server,
        session: &HttpSession,
        (stream, seen): (u64, u64),
    ) -> Option<Self> {
        pull(server.shared().replica()?.clone(), session.key.clone(), stream, seen).await
    }

    pub fn holding(self, held: BoxFuture<'static, ()>) -> Self {
        Self { _held: Some(held), ..self }
    }
}

impl EventSource for Pulled {
    fn poll_events(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        while self.ready.is_none() {
            let Some(next) = &mut self.next else { break };
            (self.ready, self.next) =
                ready!(next.as_mut().poll(cx)).map(|it| (it.ready, it.next)).unwrap_or_default();
        }
        Poll::Ready(self.ready.take())
    }
}

/// How long a replica holds a pull that finds no event.
const HOLD: Duration = Duration::from_secs(2);

/// It must not keep its server alive, since the server keeps it.
pub(crate) struct OtherReplicas(Weak<Shared>);

impl OtherReplicas {
    pub fn new(server: &Server) -> Self {
        Self(Arc::downgrade(&server.0))
    }
}

impl BusHandler for OtherReplicas {
    fn take<'a>(&'a self, message: Message, payload: &'a [u8]) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            if let Some(server) = self.0.upgrade().map(Server) {
                take(&server, message, payload).await;
            }
        })
    }

    fn catch_up(&self) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            if let Some(server) = self.0.upgrade().map(Server) {
                server.endpoint().sessions.reload_all(&server).await;
                server.shared().subscribers.publish_all();
            }
        })
    }
}

async fn take(server: &Server, message: Message, payload: &[u8]) {
    let (shared, sessions) = (server.shared(), &server.endpoint().sessions);
    let here = |key: &str| sessions.local(key);
    match message {
        Message::Changed(changes) => {
            for change in changes.changes() {
                shared.subscribers.publish(&change);
            }
        }
        Message::Gap => shared.subscribers.publish_all(),
        Message::Task(id) => shared.tasks.wake(&id),
        Message::Resume(call) => {
            let closing = server.endpoint().capacity.closed();
            crate::asking::serve_other_replica(server, call, payload, closing);
        }
        Message::Request { replica, ticket } => {
            affinity::serve_other_replica(server, replica, ticket, payload);
        }
        Message::Moved(key) if let Some(affinity) = server.affinity() => {
            let _ = affinity.check(server, &key).await;
        }
        Message::Survey { replica: asker, ticket }
            if let Some((replica, affinity)) = shared.replica().zip(server.affinity()) =>
        {
            let answer = Message::Chunk { ticket, number: 0, is_last: true };
            let _ = replica.tell(asker, answer, affinity.report(payload).as_bytes()).await;
        }
        Message::Session(key) if let Some(session) = here(&key) => {
            sessions.reload(server, &session).await
        }
        Message::Listening(key) if let Some(session) = here(&key) => {
            if let Some(streams) = &mut *lock(&session.streams) {
                streams.close_standalone();
            }
        }
        Message::Cancel { session, params } if let Some(session) = here(&session) => {
            session
                .running
                .cancel(&Notification { method: method::CANCELLED.into(), params: params.into() });
        }
        Message::Answer(key) if let Some(session) = here(&key) => {
            if let Frame::Single(jsonrpc::Message::Response(response)) =
                Frame::parse(payload.to_vec(), usize::MAX, 0)
            {
                session.pending.resolve(response);
            }
        }
        Message::Pull { session, stream, seen, replica: asker, ticket }
            if let Some(replica) = shared.replica() =>
        {
            let (replica, session) = (replica.clone(), here(&session));
            tokio::spawn(async move {
                let (seen, events, ends) = match events_after(session, stream, seen).await {
                    Some((seen, events, ends)) => (Some(seen), events, ends),
                    None => (None, Vec::new(), true),
                };
                replica.tell(asker, Message::Events { ticket, seen, ends }, &events).await
            });
        }
        _ => {}
    }
}

/// The number of the last event, the events, and whether the stream ends with them.
async fn events_after(
    session: Option<Arc<HttpSession>>,
    number: u64,
    seen: u64,
) -> Option<(u64, Vec<u8>, bool)> {
    let (in_use, mut events) = (SessionInUse::new(session?), Vec::new());
    let stream = lock(&in_use.0.streams).as_ref()?.get(number)?;
    let mut reader = stream.resume(seen, Box::pin(std::future::pending()))?;
    let reading = poll_fn(|cx| {
        loop {
            match reader.poll_events(cx) {
                Poll::Ready(Some(event)) => events.extend_from_slice(&event),
                Poll::Ready(None) => return Poll::Ready(true),
                Poll::Pending if events.is_empty() => return Poll::Pending,
                Poll::Pending => return Poll::Ready(false),
            }
        }
    });
    let ends = tokio::time::timeout(HOLD, reading).await.unwrap_or(false);
    Some((stream.sent(), events, ends))
}
