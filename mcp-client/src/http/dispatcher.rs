//! Sends each outgoing message in an HTTP request of its own.

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use mcplane_core::{
    header,
    jsonrpc::{Frame, Message, RequestId},
    method,
};
use mcplane_runtime::{Link, Transport, task::lock};
use reqwest::header::{HeaderMap, HeaderValue};
use tokio::{
    task::{AbortHandle, JoinSet},
    time::timeout,
};

use super::{
    events, exchange, headers,
    remote::{Ended, Remote},
};

struct Dispatcher {
    remote: Arc<Remote>,
    link: Link,
    session: Option<HeaderValue>,
    tasks: JoinSet<Ended>,
    /// The requests under way, and whether closing one is how it is cancelled.
    requests: HashMap<RequestId, (AbortHandle, bool)>,
    /// The task that reads the session's stream of changes.
    listening: Option<AbortHandle>,
}

impl Dispatcher {
    fn session_headers(&self) -> HeaderMap {
        headers::of_session(&self.remote.routing, self.session.as_ref())
    }

    async fn dispatch(&mut self, body: &[u8]) {
        let Frame::Single(message) = Frame::parse(body.to_vec(), usize::MAX, 0) else { return };

        match message {
            Message::Request(request) => {
                let own = headers::of_modern(&self.remote.routing, &request);
                let stands_alone = own.is_some();
                let opens = request.method == method::INITIALIZE;
                let headers = own.unwrap_or_else(|| {
                    if opens { HeaderMap::new() } else { self.session_headers() }
                });
                let (id, listens) = (request.id, request.method == method::LISTEN);
                let exchange = exchange::Request {
                    id: id.clone(),
                    headers,
                    body: body.to_vec(),
                    stands_alone,
                    opens,
                    listens,
                };
                let task = self.tasks.spawn(exchange.run(self.remote.clone(), self.link.clone()));
                self.requests.insert(id, (task, stands_alone));
                return;
            }
            Message::Notification(notification) if notification.method == method::INITIALIZED => {
                return self.join_session(body).await;
            }
            Message::Notification(notification) if notification.method == method::CANCELLED => {
                let id = notification.cancelled_id();
                match id.and_then(|id| self.requests.remove(&id)) {
                    Some((task, true)) => return task.abort(),
                    Some((task, false)) => task.abort(),
                    None if self.remote.routing.has_routing_headers() => return,
                    None => {}
                }
            }
            _ => {}
        }

        let telling = self.remote.clone().tell(self.session_headers(), body.to_vec());
        self.tasks.spawn(async move { (telling.await, Ended::Other).1 });
    }

    /// Sends `initialized` before anything else may follow, then opens the stream of changes.
    async fn join_session(&mut self, body: &[u8]) {
        /// Changes that come before the stream is open may be lost, but some servers never open it.
        const STREAM_OPENS: Duration = Duration::from_millis(500);
        self.session = lock(&self.remote.offered_session).take();
        self.remote.clone().tell(self.session_headers(), body.to_vec()).await;
        if self.remote.old_endpoint.get().is_none() {
            let (opened, opening) = tokio::sync::oneshot::channel();
            let listening = events::listen(
                self.remote.clone(),
                self.link.clone(),
                self.session_headers(),
                opened,
            );
            let task = self.tasks.spawn(async move { (listening.await, Ended::Other).1 });
            self.listening.replace(task).iter().for_each(AbortHandle::abort);
            let _ = timeout(STREAM_OPENS, opening).await;
        }
    }

    /// Lets last notifications out, and ends the session.
    async fn close(mut self) -> io::Result<()> {
        const PATIENCE: Duration = Duration::from_secs(2);
        let streams = self.requests.values().map(|(task, _)| task).chain(&self.listening);
        streams.for_each(AbortHandle::abort);
        let headers = self.session_headers();
        let closing = async {
            while self.tasks.join_next().await.is_some() {}
            if headers.contains_key(header::SESSION) {
                let deletion = self.remote.client.delete(self.remote.url.clone()).headers(headers);
                let _ = self.remote.send(deletion, false).await;
            }
        };
        let _ = timeout(PATIENCE, closing).await;
        Ok(())
    }
}

impl Transport for Remote {
    async fn run(self, link: Link) -> io::Result<()> {
        let (session, tasks, requests, listening) = Default::default();
        let mut dispatcher =
            Dispatcher { remote: Arc::new(self), link, session, tasks, requests, listening };
        loop {
            tokio::select! {
                outgoing = dispatcher.link.outgoing() => match outgoing {
                    Some(outgoing) => {
                        for message in outgoing.messages() {
                            dispatcher.dispatch(message).await;
                        }
                    }
                    None => return dispatcher.close().await,
                },
                Some(ended) = dispatcher.tasks.join_next() => match ended {
                    Ok(Ended::Request(id)) => drop(dispatcher.requests.remove(&id)),
                    Ok(Ended::Connection(error)) => return Err(error),
                    Ok(Ended::Other) | Err(_) => {}
                },
            }
        }
    }
}
