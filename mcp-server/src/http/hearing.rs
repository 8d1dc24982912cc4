//! Acts on what the other replicas say.

use std::{
    future::poll_fn,
    sync::{Arc, Weak},
    task::Poll,
    time::Duration,
};

use mcplane_core::{
    jsonrpc::{self, Frame, Notification},
    method,
};
use mcplane_runtime::task::{BoxFuture, lock};

use super::{
    body::Source,
    endpoint::Endpoint,
    session::{Session, Visit},
};
use crate::{
    Server,
    middleware::Chain,
    replica::{Audience, Message},
};

/// How long a replica holds a pull that finds no event.
const HOLD: Duration = Duration::from_secs(2);

/// It must not keep its server alive, since the server keeps it.
pub(crate) struct Hearing(Weak<Chain>);

impl Hearing {
    pub fn new(server: &Server) -> Self {
        Self(Arc::downgrade(&server.0))
    }
}

impl Audience for Hearing {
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
                Endpoint::of(&server).sessions.reload_all(&server).await;
                server.shared().hub.publish_all();
            }
        })
    }
}

async fn take(server: &Server, message: Message, payload: &[u8]) {
    let (shared, sessions) = (server.shared(), &Endpoint::of(server).sessions);
    let here = |key: &str| sessions.local(key);
    match message {
        Message::Changed(changes) => {
            changes.changes().for_each(|change| shared.hub.publish(&change))
        }
        Message::Gap => shared.hub.publish_all(),
        Message::Task(id) => shared.tasks.wake(&id),
        Message::Session(key) if let Some(session) = here(&key) => {
            sessions.reload(server, &session).await
        }
        Message::Listening(key) if let Some(session) = here(&key) => {
            lock(&session.streams).iter_mut().for_each(|streams| streams.close_standalone())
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
    session: Option<Arc<Session>>,
    number: u64,
    seen: u64,
) -> Option<(u64, Vec<u8>, bool)> {
    let (visit, mut events) = (Visit::new(session?), Vec::new());
    let stream = lock(&visit.0.streams).as_ref()?.get(number)?;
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
