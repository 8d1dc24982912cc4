//! Serves one client over stdio or another long-lived connection, on which both eras may speak.

use std::{
    fmt, io,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use mcplane_core::{
    jsonrpc::{self, Notification, RpcError},
    method,
};
use mcplane_runtime::{
    Handler, Handling, Peer, SetOnDrop, Side, Transport,
    task::{BoxFuture, after, lock},
};
use tokio::{
    sync::{Semaphore, watch},
    task::JoinHandle,
    time::Instant,
};

use crate::{
    BuildError, Request, Server,
    era::{self, legacy, modern},
    request::{ConnectionId, Incoming, Protocol},
    stdio::Stdio,
};

/// Why a server could not start, or stopped.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum ServeError {
    /// The server is not well-formed.
    #[error(transparent)]
    Build(#[from] BuildError),
    /// The transport failed.
    #[error("cannot serve: {0}")]
    Io(#[from] io::Error),
}

/// The same as `Display`, since this is what `main` prints.
impl fmt::Debug for ServeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Server {
    /// Serves the process that started this one, over standard input and output, until that process
    /// closes the input.
    ///
    /// ```no_run
    /// use mcplane::prelude::*;
    ///
    /// #[tokio::main(flavor = "current_thread")]
    /// async fn main() -> Result<(), ServeError> {
    ///     Server::builder("hello", "1.0.0").build()?.serve_stdio().await
    /// }
    /// ```
    ///
    /// Once the server runs, `println!` writes to standard error; see
    /// [`guard_stdio`](crate::guard_stdio).
    pub fn serve_stdio(&self) -> impl Future<Output = Result<(), ServeError>> + Send + use<> {
        let server = self.clone();
        async move { Connection::new(server, ConnectionId::Stdio).serve(Stdio::take()?).await }
    }

    /// Serves one client over `transport`, until that client disconnects.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> mcplane::Result<()> {
    /// use mcplane::{Server, client::Client, transport::Lines};
    ///
    /// // This pair stands for any byte stream, such as a Unix socket.
    /// let (ours, theirs) = tokio::io::duplex(4096);
    /// let lines = |stream| {
    ///     let (reader, writer) = tokio::io::split(stream);
    ///     Lines::new(reader, writer)
    /// };
    ///
    /// let serving = tokio::spawn(Server::builder("shop", "1.0.0").build()?.serve(lines(ours)));
    /// let client = Client::builder("app", "1.0.0").connect(lines(theirs)).await?;
    /// client.close().await;
    /// assert!(serving.await?.is_ok());
    /// # Ok(()) }
    /// ```
    pub fn serve<T: Transport>(
        &self,
        transport: T,
    ) -> impl Future<Output = Result<(), ServeError>> + Send + use<T> {
        let id = ConnectionId::Other(CONNECTIONS.fetch_add(1, Relaxed));
        Connection::new(self.clone(), id).serve(transport)
    }

    /// The same for a client that stands in for standard streams, so that its user can be asked in the browser.
    #[doc(hidden)]
    pub async fn serve_local(&self, transport: impl Transport) -> Result<(), ServeError> {
        let id = ConnectionId::Local(CONNECTIONS.fetch_add(1, Relaxed));
        Connection::new(self.clone(), id).serve(transport).await
    }
}

static CONNECTIONS: AtomicU32 = AtomicU32::new(0);

struct Connection {
    server: Server,
    id: ConnectionId,
    /// Absent on standard streams.
    end: Option<SetOnDrop>,
    legacy: Mutex<Option<Legacy>>,
    closing: watch::Sender<bool>,
    /// Limits the legacy calls that run again after their answers.
    resumed_places: Arc<Semaphore>,
    /// Until when handlers that are acting are waited for, however often the connection is closed.
    commit_deadline: OnceLock<Instant>,
}

struct Legacy {
    session: Arc<legacy::Handshake>,
    /// Sends the session its changes. It starts once the handshake has been answered.
    forwarder: Option<JoinHandle<()>>,
}

impl Drop for Legacy {
    fn drop(&mut self) {
        if let Some(it) = &self.forwarder {
            JoinHandle::abort(it);
        }
    }
}

impl Connection {
    fn new(server: Server, id: ConnectionId) -> Self {
        let places = server.shared().limits.running_requests.clamp(1, Semaphore::MAX_PERMITS);
        Self {
            server,
            id,
            end: (id != ConnectionId::Stdio).then(SetOnDrop::default),
            resumed_places: Arc::new(Semaphore::new(places)),
            legacy: Mutex::default(),
            closing: watch::Sender::new(false),
            commit_deadline: OnceLock::new(),
        }
    }

    async fn serve(self, transport: impl Transport) -> Result<(), ServeError> {
        use io::ErrorKind::{BrokenPipe, ConnectionReset};
        self.server.resume_tasks();
        let limits = self.server.shared().limits.clone();
        match mcplane_runtime::start(transport, Arc::new(self), Side::Server, limits).1.await {
            Err(error) if !matches!(error.kind(), BrokenPipe | ConnectionReset) => {
                Err(io::Error::new(error.kind(), error).into())
            }
            _ => Ok(()),
        }
    }

    fn new_request(&self, incoming: Incoming, protocol: Protocol, peer: &Peer) -> Request {
        let session = self.end.as_ref().map(|end| end.0.clone());
        Request::new(
            incoming,
            Protocol { connection: Some(self.id), session, ..protocol },
            peer.clone(),
        )
    }

    fn closing(&self) -> impl Future<Output = ()> + use<> {
        let mut closing = self.closing.subscribe();
        async move { drop(closing.wait_for(|closing| *closing).await) }
    }

    /// The legacy session, if there is one. Its client has spoken again, so it may be notified.
    fn session(&self, peer: &Peer) -> Option<Arc<legacy::Handshake>> {
        let mut legacy = lock(&self.legacy);
        let Legacy { session, forwarder } = legacy.as_mut()?;
        forwarder.get_or_insert_with(|| {
            let (session, peer, closing) = (session.clone(), peer.clone(), self.closing());
            tokio::spawn(async move { session.watcher.forward(peer.outbox(), None, closing).await })
        });
        Some(session.clone())
    }

    fn modern(&self, incoming: Incoming, peer: &Peer) -> Handling {
        let server = self.server.clone();
        let protocol = match modern::protocol(&server, &incoming) {
            Ok(protocol) => protocol,
            Err(error) => return Handling::Ready(era::encoded(&incoming.id, Err(error))),
        };
        let request = self.new_request(incoming, protocol, peer);
        if request.method() == method::LISTEN {
            let closing = self.closing();
            return Handling::Subscription(Box::pin(async move {
                era::encoded(request.id(), modern::listen(&server, &request, closing).await)
            }));
        }
        Handling::Call(Box::pin(async move {
            era::encoded(request.id(), modern::answer(&server, &request).await)
        }))
    }

    fn initialize(&self, incoming: &Incoming) -> Result<Vec<u8>, Box<RpcError>> {
        let (session, response) = legacy::Handshake::open(&self.server, incoming, None, false)?;
        *lock(&self.legacy) = Some(Legacy { session: Arc::new(session), forwarder: None });
        Ok(response)
    }

    fn legacy(&self, incoming: Incoming, peer: &Peer) -> Handling {
        if incoming.method == method::INITIALIZE {
            return Handling::Ready(era::encoded(&incoming.id, self.initialize(&incoming)));
        }
        let server = self.server.clone();
        let Some(session) = self.session(peer) else {
            return Handling::Ready(era::encoded(
                &incoming.id,
                legacy::without_session(&server, &incoming),
            ));
        };
        let request = self.new_request(incoming, session.protocol(), peer);
        if let Some(answer) = session.control(&server, &request) {
            return Handling::Ready(era::encoded(request.id(), answer));
        }
        let subscribes = request.method() == method::SUBSCRIBE;
        let resumed_places = self.resumed_places.clone();
        let work = Box::pin(async move {
            // The first round runs in the place that the scheduler has given it.
            let mut is_first = true;
            let place = || {
                let places = (!std::mem::take(&mut is_first)).then_some(&resumed_places);
                async move { places?.acquire().await.ok() }
            };
            era::encoded(request.id(), session.answer(&server, &request, place).await)
        });
        if subscribes { Handling::Subscription(work) } else { Handling::Call(work) }
    }
}

impl Handler for Connection {
    fn request(&self, request: jsonrpc::Request, peer: &Peer) -> Handling {
        match Incoming::read(request) {
            Ok(incoming) if modern::is_modern(&self.server, &incoming, None) => {
                self.modern(incoming, peer)
            }
            Ok(incoming) => self.legacy(incoming, peer),
            Err((id, error)) => Handling::Ready(era::encoded(&id, Err(error))),
        }
    }

    fn notification(
        &self,
        notification: Notification,
        peer: &Peer,
    ) -> Option<BoxFuture<'static, ()>> {
        if notification.method == method::INITIALIZED {
            self.session(peer);
        }
        if !self.server.takes(&notification.method, true) {
            return None;
        }
        let incoming = Incoming::of_notification(notification)?;
        era::notify(&self.server, incoming, self.session(peer).as_deref(), peer.clone())
    }

    fn accepts_batches(&self) -> bool {
        lock(&self.legacy).as_ref().is_some_and(|legacy| legacy.session.accepts_batches())
    }

    fn finish_acts(&self) -> BoxFuture<'_, bool> {
        Box::pin(async {
            let shared = self.server.shared();
            let was_acting = shared.acts.any(Some(self.id));
            let deadline = || after(Instant::now(), shared.limits.commit_time);
            let deadline = *self.commit_deadline.get_or_init(deadline);
            let acts_end = async {
                if self.id == ConnectionId::Stdio && !shared.tasks.serves_http.load(Relaxed) {
                    shared.tasks.hand_over(shared.limits.drain_time).await;
                }
                shared.acts.ended(Some(self.id)).await;
            };
            let ended = tokio::time::timeout_at(deadline, acts_end).await;
            was_acting && ended.is_ok()
        })
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            let shared = self.server.shared();
            #[cfg(feature = "browser")]
            if let (Some(browser), ConnectionId::Stdio | ConnectionId::Local(_)) =
                (&shared.browser, self.id)
            {
                browser.calls.close().await;
            }
            shared.paused.give_up(Some(self.id)).await;
            self.finish_acts().await;
            self.closing.send_replace(true);
            let legacy = lock(&self.legacy).take();
            if let Some(Legacy { forwarder: Some(forwarder), .. }) = &mut { legacy } {
                let _ =
                    tokio::time::timeout(self.server.shared().limits.drain_time, forwarder).await;
            }
        })
    }
}
