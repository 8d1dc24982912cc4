//! The parts of a legacy session that live in another replica: its calls, questions and streams.

use std::{
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use mcplane_core::{
    jsonrpc::{self, RequestId, encode},
    method,
};
use mcplane_runtime::task::BoxFuture;

use super::{
    body::Source,
    numbers::{QUESTION_BITS, STREAM_BITS},
    refusal::{self, Refusal},
    session::Session,
};
use crate::{
    Server,
    replica::{Message, Replica},
};

const PATIENCE: Duration = Duration::from_secs(5);

/// Passes on an answer or a cancellation that nothing here is waiting for.
pub(super) async fn pass_on(
    server: &Server,
    session: &Session,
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
            told.map(drop).map_err(refusal::unavailable)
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
                .map_err(refusal::unavailable)
        }
        _ => Ok(()),
    }
}

/// A call's stream that lives in another replica, and is fetched as the client reads it.
pub(super) struct Pulled {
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
        session: &Session,
        (stream, seen): (u64, u64),
    ) -> Option<Self> {
        pull(server.shared().replica()?.clone(), session.key.clone(), stream, seen).await
    }

    pub fn holding(self, held: BoxFuture<'static, ()>) -> Self {
        Self { _held: Some(held), ..self }
    }
}

impl Source for Pulled {
    fn poll_events(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        while self.ready.is_none() {
            let Some(next) = &mut self.next else { break };
            (self.ready, self.next) =
                ready!(next.as_mut().poll(cx)).map(|it| (it.ready, it.next)).unwrap_or_default();
        }
        Poll::Ready(self.ready.take())
    }
}
