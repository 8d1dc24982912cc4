//! The other side of a connection: sending to it, and awaiting its responses.

use std::{
    collections::HashMap,
    io,
    pin::Pin,
    sync::{
        Arc, Mutex, OnceLock, Weak,
        atomic::{AtomicU64, Ordering},
    },
    task::{Context, Poll, ready},
};

use mcplane_core::{
    jsonrpc::{Payload, RequestId, Response, RpcError, encode},
    method,
    types::CancelledParams,
};
use tokio::sync::oneshot;

use crate::{Outbox, Warnings, task::lock};

/// Why a request got no result.
#[derive(Debug)]
pub enum ExchangeError {
    /// The peer answered with an error.
    Rpc(Box<RpcError>),
    /// The peer's answer could not be read.
    Unreadable(String),
    /// The request or its answer was lost.
    Transport(Arc<io::Error>),
}

type Outcome = Result<Payload, ExchangeError>;

/// The requests that await a response. Each entry lives as long as its [`Exchange`].
#[derive(Debug, Default)]
pub struct Pending {
    last_id: AtomicU64,
    table: Mutex<Table>,
    /// Of what the peer does wrong.
    pub warnings: Warnings,
}

#[derive(Debug, Default)]
struct Table {
    /// The ids are our own, so a quick hash will do.
    waiting: HashMap<RequestId, oneshot::Sender<Outcome>, foldhash::fast::RandomState>,
    closed: Option<Arc<io::Error>>,
    last_sent: Option<RequestId>,
}

impl Pending {
    /// A table whose ids follow `last_id`.
    pub fn after(last_id: u64) -> Self {
        Self { last_id: last_id.into(), ..Self::default() }
    }

    /// Hands a response to the request that it answers. A late or unknown one is ignored.
    pub fn resolve(&self, response: Response) {
        match (response.id, response.outcome) {
            (Some(id), outcome) => self.settle(&id, outcome.map_err(ExchangeError::Rpc)),
            (None, Err(error)) => self.warnings.warn("the peer could not read a message", error),
            (None, Ok(_)) => {}
        }
    }

    /// Ends the wait of the request `id`.
    pub fn settle(&self, id: &RequestId, outcome: Outcome) {
        let waiter = lock(&self.table).waiting.remove(id);
        if let Some(waiter) = waiter {
            let _ = waiter.send(outcome);
        }
    }

    /// Fails every request, now and later. The first reason given stands.
    pub fn close(&self, reason: Arc<io::Error>) {
        let mut table = lock(&self.table);
        let reason = table.closed.get_or_insert(reason).clone();
        for (_, waiter) in table.waiting.drain() {
            let _ = waiter.send(Err(ExchangeError::Transport(reason.clone())));
        }
    }

    /// Why no response will come any more, if that is so.
    pub fn closed(&self) -> Option<Arc<io::Error>> {
        lock(&self.table).closed.clone()
    }

    /// Whether the request `id` awaits a response.
    pub fn awaits(&self, id: &RequestId) -> bool {
        lock(&self.table).waiting.contains_key(id)
    }

    /// Whether no request awaits a response.
    pub fn is_empty(&self) -> bool {
        lock(&self.table).waiting.is_empty()
    }
}

/// The places in which a peer's requests run.
pub(crate) trait Places: Send + Sync {
    fn lend(self: Arc<Self>);

    fn take_back(&self);
}

struct LentPlace(Arc<dyn Places>);

impl Drop for LentPlace {
    fn drop(&mut self) {
        self.0.take_back();
    }
}

/// A handle for talking to the other side.
#[derive(Clone, Debug)]
pub struct Peer(Arc<Channel>);

#[derive(Debug)]
struct Channel {
    outbox: Outbox,
    pending: Arc<Pending>,
    /// What runs its requests, if they come on a connection.
    scheduler: OnceLock<Weak<dyn Places>>,
}

impl Peer {
    /// A peer with an outbox of its own, whose responses arrive through `pending`.
    pub fn new(outbox_bytes: usize, pending: Arc<Pending>) -> Self {
        let outbox = Outbox::new(outbox_bytes);
        Self(Arc::new(Channel { outbox, pending, scheduler: OnceLock::new() }))
    }

    pub(crate) fn run_by(&self, scheduler: Weak<dyn Places>) {
        self.0.scheduler.get_or_init(|| scheduler);
    }

    /// Frees a running request's place for another, until the result is dropped. The caller must have
    /// a limit of its own on how many requests do so.
    pub fn lend_place(&self) -> Option<impl Send + use<>> {
        let places = self.0.scheduler.get()?.upgrade()?;
        places.clone().lend();
        Some(LentPlace(places))
    }

    /// The messages on their way to the peer.
    pub fn outbox(&self) -> &Outbox {
        &self.0.outbox
    }

    /// The requests that it has yet to answer.
    pub fn pending(&self) -> &Pending {
        &self.0.pending
    }

    /// An id that no request to this peer has had.
    pub fn next_id(&self) -> RequestId {
        (self.pending().last_id.fetch_add(1, Ordering::Relaxed) + 1).into()
    }

    /// Sends `message`, the request `id`, once there is room for it.
    pub async fn request(&self, id: RequestId, message: Vec<u8>) -> Exchange {
        self.outbox().room().await;
        let (waiter, outcome) = oneshot::channel();
        let mut table = lock(&self.pending().table);
        if let Some(reason) = &table.closed {
            let _ = waiter.send(Err(ExchangeError::Transport(reason.clone())));
        } else {
            let was_idle = table.waiting.is_empty();
            // A subscription stays unanswered, so only the last request says whether calls come one at a time.
            let is_alone = table
                .last_sent
                .replace(id.clone())
                .is_none_or(|it| !table.waiting.contains_key(&it));
            table.waiting.insert(id.clone(), waiter);
            drop(table);
            self.outbox().hold(message);
            if is_alone {
                self.outbox().flush_last();
            } else {
                self.outbox().flush();
            }
            if was_idle {
                // A reader that stopped at a full queue must go on, to reach the response.
                self.outbox().signal();
            }
        }
        Exchange { peer: self.clone(), id: Some(id), outcome, cancels: true }
    }
}

/// A request that has been sent. Dropping it frees its entry and tells the peer.
#[derive(Debug)]
pub struct Exchange {
    peer: Peer,
    id: Option<RequestId>,
    outcome: oneshot::Receiver<Outcome>,
    cancels: bool,
}

impl Exchange {
    /// Keeps a drop from telling the peer, for the requests that open a connection.
    #[must_use]
    pub fn uncancellable(mut self) -> Self {
        self.cancels = false;
        self
    }
}

impl Future for Exchange {
    type Output = Outcome;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Outcome> {
        let outcome = ready!(Pin::new(&mut self.outcome).poll(cx));
        self.id = None;
        let lost = |_| Err(ExchangeError::Transport(Arc::new(io::ErrorKind::NotConnected.into())));
        Poll::Ready(outcome.unwrap_or_else(lost))
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let Some(id) = self.id.take() else { return };
        let unanswered = lock(&self.peer.pending().table).waiting.remove(&id).is_some();
        if unanswered && self.cancels {
            let cancel = encode::notification(method::CANCELLED, &CancelledParams::new(id));
            self.peer.outbox().push(cancel);
        }
    }
}
