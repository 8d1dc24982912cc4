//! A server's end of one long-lived connection, on which both eras may speak.

use std::sync::{Arc, Mutex};

use mcplane_core::{
    jsonrpc::{self, Notification, RpcError},
    method,
};
use mcplane_runtime::{
    Handler, Peer, Reply,
    task::{BoxFuture, lock},
};
use tokio::{sync::watch, task::JoinHandle};

use crate::{
    Request, Server,
    era::{self, legacy, modern},
    request::Incoming,
};

pub(crate) struct Connection {
    server: Server,
    legacy: Mutex<Option<Legacy>>,
    closing: watch::Sender<bool>,
}

struct Legacy {
    session: Arc<legacy::Session>,
    /// Sends the session its changes. It starts once the handshake has been answered.
    forwarder: Option<JoinHandle<()>>,
}

impl Drop for Legacy {
    fn drop(&mut self) {
        self.forwarder.iter().for_each(JoinHandle::abort);
    }
}

impl Connection {
    pub fn new(server: Server) -> Self {
        Self { server, legacy: Mutex::default(), closing: watch::Sender::new(false) }
    }

    fn closing(&self) -> impl Future<Output = ()> + use<> {
        let mut closing = self.closing.subscribe();
        async move { drop(closing.wait_for(|closing| *closing).await) }
    }

    /// The legacy session, if there is one. Its client has spoken again, so it may be notified.
    fn session(&self, peer: &Peer) -> Option<Arc<legacy::Session>> {
        let mut legacy = lock(&self.legacy);
        let Legacy { session, forwarder } = legacy.as_mut()?;
        forwarder.get_or_insert_with(|| {
            let (session, peer, closing) = (session.clone(), peer.clone(), self.closing());
            tokio::spawn(async move { session.watcher.forward(peer.outbox(), None, closing).await })
        });
        Some(session.clone())
    }

    fn modern(&self, incoming: Incoming, peer: &Peer) -> Reply {
        let server = self.server.clone();
        let terms = match modern::terms(&server, &incoming) {
            Ok(terms) => terms,
            Err(error) => return Reply::Ready(era::encoded(&incoming.id, Err(error))),
        };
        let request = Request::new(incoming, terms, peer.clone());
        if request.method() == method::LISTEN {
            let closing = self.closing();
            return Reply::Subscription(Box::pin(async move {
                era::encoded(request.id(), modern::listen(&server, &request, closing).await)
            }));
        }
        Reply::Call(Box::pin(async move {
            era::encoded(request.id(), modern::answer(&server, &request).await)
        }))
    }

    fn initialize(&self, incoming: &Incoming) -> Result<Vec<u8>, Box<RpcError>> {
        let (session, response) = legacy::Session::open(&self.server, incoming)?;
        *lock(&self.legacy) = Some(Legacy { session: Arc::new(session), forwarder: None });
        Ok(response)
    }

    fn legacy(&self, incoming: Incoming, peer: &Peer) -> Reply {
        if incoming.method == method::INITIALIZE {
            return Reply::Ready(era::encoded(&incoming.id, self.initialize(&incoming)));
        }
        let server = self.server.clone();
        let Some(session) = self.session(peer) else {
            return Reply::Ready(era::encoded(
                &incoming.id,
                legacy::without_session(&server, &incoming),
            ));
        };
        let request = Request::new(incoming, session.terms(), peer.clone());
        if let Some(answer) = session.control(&server, &request) {
            return Reply::Ready(era::encoded(request.id(), answer));
        }
        let subscribes = request.method() == method::SUBSCRIBE;
        let work = Box::pin(async move {
            era::encoded(request.id(), session.answer(&server, &request, || async {}).await)
        });
        if subscribes { Reply::Subscription(work) } else { Reply::Call(work) }
    }
}

impl Handler for Connection {
    fn request(&self, request: jsonrpc::Request, peer: &Peer) -> Reply {
        match Incoming::read(request) {
            Ok(incoming) if modern::is_modern(&self.server, &incoming, None) => {
                self.modern(incoming, peer)
            }
            Ok(incoming) => self.legacy(incoming, peer),
            Err((id, error)) => Reply::Ready(era::encoded(&id, Err(error))),
        }
    }

    fn notification(&self, notification: Notification, peer: &Peer) {
        if notification.method == method::INITIALIZED {
            self.session(peer);
        }
    }

    fn accepts_batches(&self) -> bool {
        lock(&self.legacy).as_ref().is_some_and(|legacy| legacy.session.accepts_batches())
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            self.server.shared().committed_handlers_end().await;
            self.closing.send_replace(true);
            let legacy = lock(&self.legacy).take();
            if let Some(Legacy { forwarder: Some(forwarder), .. }) = &mut { legacy } {
                let _ =
                    tokio::time::timeout(self.server.shared().limits.drain_time, forwarder).await;
            }
        })
    }
}
