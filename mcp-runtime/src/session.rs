//! Admits a peer's messages and passes them to a handler.
//!
//! A session *reads* until its input ends, and then *drains*: running calls get `drain_time`, those that are acting after
//! a yes get longer, and the rest are answered with an error. Then the subscriptions end, and the outbox is closed. If the
//! transport fails, the session is *aborted*, and every call is cancelled with no answer. These invariants hold:
//!
//! - A request that has been read is answered at most once, and exactly once unless it is cancelled or aborted.
//! - The session stops reading while the queue or the outbox is full. That is how a fast peer is slowed down.
//! - It never stops reading if every running request may be waiting for the peer's answer, since only reading can bring
//!   that. It refuses the new request instead.

use std::{
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
};

use mcplane_core::jsonrpc::{
    Frame, Malformed, Message, Notification, Request, RequestId, RpcError, encode,
};
use tokio::{sync::Notify, time::timeout};

use crate::{
    Batch, Inbound, Limits, Peer, Running,
    scheduler::{Job, Scheduler},
    task::{BoxFuture, poll_once},
};

/// Which end of the connection this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// It tells the peer of requests that it cannot read.
    Server,
    /// It never answers what it cannot read, since a server may print anything.
    Client,
}

/// How a request will be answered. Each form ends in an encoded response.
pub enum Handling {
    /// At once.
    Ready(Vec<u8>),
    /// By work that waits its turn under the running limit.
    Call(BoxFuture<'static, Vec<u8>>),
    /// By work that starts before the next message is read, and may last until
    /// [`Handler::close`]. It counts against the limit on subscriptions.
    Subscription(BoxFuture<'static, Vec<u8>>),
}

/// What a server or client does with its peer's messages. They come in order, from the reader, so
/// no method may block.
pub trait Handler: Send + Sync + 'static {
    /// Takes a request.
    fn request(&self, request: Request, peer: &Peer) -> Handling;

    /// Takes a notification. It may give work, which waits its turn like that of a request.
    fn notification(
        &self,
        notification: Notification,
        peer: &Peer,
    ) -> Option<BoxFuture<'static, ()>>;

    /// Sees a message that has come, or the lines that are being sent.
    fn observe(&self, _: Direction, _: &[u8]) {}

    /// Whether [`observe`](Self::observe) does anything.
    fn observes(&self) -> bool {
        false
    }

    /// Whether the peer may send batches.
    fn accepts_batches(&self) -> bool;

    /// Waits for the work that must not be cut short at the end of a drain, and says whether there
    /// was any.
    fn finish_acts(&self) -> BoxFuture<'_, bool> {
        Box::pin(async { false })
    }

    /// Whether the peer may be doing such work.
    fn peer_may_be_acting(&self) -> bool {
        false
    }

    /// Ends what outlives a request, once the last call has been answered.
    fn close(&self) -> BoxFuture<'_, ()>;
}

pub(crate) struct Session {
    pub peer: Peer,
    pub limits: Limits,
    pub side: Side,
    pub scheduler: Arc<Scheduler>,
    pub handler: Arc<dyn Handler>,
    running: Arc<Running>,
    subscriptions: AtomicUsize,
    /// It has a signal of its own, or each request would wake the thread that waits for the last.
    input_ended: Notify,
    input_ends_ahead: Notify,
    /// Counts the frames that have been taken, to tell a slow session from a stuck one.
    frames: AtomicUsize,
    /// Whether the session has stopped waiting for room, because its peer has gone.
    has_given_up: AtomicBool,
}

pub(crate) fn closed() -> Arc<io::Error> {
    Arc::new(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection is closed"))
}

impl Session {
    pub fn new(peer: Peer, handler: Arc<dyn Handler>, side: Side, limits: Limits) -> Arc<Self> {
        let scheduler = Scheduler::new(limits.clone(), peer.clone());
        peer.run_by(Arc::<Scheduler>::downgrade(&scheduler));
        Arc::new(Self {
            scheduler,
            peer,
            limits,
            side,
            handler,
            running: Arc::default(),
            subscriptions: AtomicUsize::new(0),
            input_ended: Notify::new(),
            input_ends_ahead: Notify::new(),
            frames: AtomicUsize::new(0),
            has_given_up: AtomicBool::new(false),
        })
    }

    pub fn end_input(&self) {
        self.peer.pending().close(closed());
        self.input_ended.notify_one();
    }

    pub fn input_ends_ahead(&self) {
        self.input_ends_ahead.notify_one();
    }

    /// Waits for the end of the input, and says whether it came. It stops waiting once `is_due` has
    /// resolved and no message has been taken for as long as a drain may last.
    async fn input_ends(&self, is_due: impl Future) -> bool {
        let stalls = async {
            is_due.await;
            let mut taken = None;
            while taken.replace(self.frames.load(Ordering::Relaxed)) != taken {
                tokio::time::sleep(self.limits.drain_time).await;
            }
        };
        tokio::select! { biased; () = self.input_ended.notified() => true, () = stalls => false }
    }

    pub fn abort(&self, reason: Arc<io::Error>) {
        self.peer.pending().close(reason);
        self.peer.outbox().close();
        self.running.cancel_all();
    }

    /// Winds down after the peer's last message. Returns only if the transport then stalls.
    pub async fn drain(&self) -> io::Error {
        let (outbox, limit) = (self.peer.outbox(), self.limits.drain_time);
        let is_stuck = !self.input_ends(self.input_ends_ahead.notified()).await;
        if is_stuck {
            // The requests that are still unread are refused, so that each gets an answer.
            self.has_given_up.store(true, Ordering::Release);
            outbox.signal();
            self.input_ends(async {}).await;
        }
        let idle = || outbox.until(|| self.scheduler.is_idle());
        let calls_end = async {
            let ends_in_time = async || timeout(limit, idle()).await.is_ok();
            ends_in_time().await || (self.handler.finish_acts().await && ends_in_time().await)
        };
        // A server has no use for answers once it has stopped writing.
        if self.side == Side::Server && (is_stuck || !calls_end.await) {
            let error = RpcError::internal(format!(
                "The connection closed, and the request did not finish within {limit:?}"
            ));
            for id in self.running.cancel_all() {
                outbox.push(encode::error(Some(&id), &error));
            }
            // Committed handlers detach themselves as they are dropped, and `close` waits for them.
            let _ = timeout(limit, idle()).await;
        }
        self.handler.close().await;
        let ended = outbox.until(|| self.subscriptions.load(Ordering::Acquire) == 0);
        let _ = timeout(limit, ended).await;
        outbox.close();
        tokio::time::sleep(limit).await;
        io::Error::new(io::ErrorKind::TimedOut, "the peer did not read the last messages")
    }

    /// Takes one frame. The requests in it start when the scheduler's runners are next woken.
    pub async fn receive(self: &Arc<Self>, frame: Frame) {
        self.frames.fetch_add(1, Ordering::Relaxed);
        match frame {
            Frame::Single(message) => self.message(message, None).await,
            Frame::Batch(messages) if self.handler.accepts_batches() => {
                let peer = self.peer.clone();
                let batch =
                    Batch::new(self.limits.response_bytes, move |all| peer.outbox().push(all));
                self.room().await;
                for message in messages {
                    self.message(message, Some(&batch)).await;
                }
            }
            Frame::Batch(_) => {
                let refusal = Malformed::request(None, "Only revision 2025-03-26 has batches");
                self.message(refusal, None).await;
            }
        }
    }

    async fn message(self: &Arc<Self>, message: Message, batch: Option<&Batch>) {
        match self.running.sort(message, self.peer.pending(), batch.is_some()) {
            Inbound::Request(request) => self.request(request, batch).await,
            Inbound::Notification(notification) => self.notification(notification).await,
            Inbound::Refused(id, error) if self.side == Side::Server => {
                self.respond(id.as_ref(), encode::error(id.as_ref(), &error), batch).await;
            }
            Inbound::Refused(..) | Inbound::Done => {}
        }
    }

    async fn notification(&self, notification: Notification) {
        let weight = notification.params.weight();
        let hook = AssertUnwindSafe(|| self.handler.notification(notification, &self.peer));
        let work = catch_unwind(hook).unwrap_or_else(|_| {
            tracing::error!("a notification's handler panicked");
            None
        });
        let Some(work) = work else { return };
        if self.scheduler.is_full() && !self.wait_for_queue().await {
            return self
                .peer
                .pending()
                .warnings
                .warn("a notification is dropped", "too many requests are waiting");
        }
        let work = Box::pin(async move {
            work.await;
            Vec::new()
        });
        self.scheduler.push(Job { ticket: None, work, weight, batch: None });
    }

    async fn request(self: &Arc<Self>, request: Request, batch: Option<&Batch>) {
        let id = request.id.clone();
        let refuse = async |error: &RpcError| {
            self.respond(Some(&id), encode::error(Some(&id), error), batch).await;
        };
        if self.scheduler.is_full() && !self.wait_for_queue().await {
            return refuse(&busy("requests are waiting", self.limits.queued_requests)).await;
        }
        let ticket = match self.running.admit(&id) {
            Ok(ticket) => Some(ticket),
            Err(duplicate) => return refuse(&duplicate).await,
        };
        let weight = request.params.weight();
        match self.handler.request(request, &self.peer) {
            Handling::Ready(response) => {
                drop(ticket);
                self.respond(Some(&id), response, batch).await;
            }
            Handling::Call(work) => {
                self.scheduler.push(Job { ticket, work, weight, batch: batch.cloned() });
            }
            Handling::Subscription(_) if !self.has_room_to_subscribe().await => {
                refuse(&busy("subscriptions are open", self.limits.subscriptions)).await;
            }
            Handling::Subscription(work) => {
                self.subscribe(Job { ticket, work, weight, batch: batch.cloned() }).await;
            }
        }
    }

    /// Stops reading until the queue has room. Gives up if running requests await answers, which
    /// only reading can bring, or if the peer has gone.
    async fn wait_for_queue(&self) -> bool {
        let stuck = || {
            self.has_given_up.load(Ordering::Acquire)
                || (!self.peer.pending().is_empty() && self.scheduler.is_saturated())
        };
        self.scheduler.wake_runners();
        self.peer.outbox().until(|| !self.scheduler.is_full() || stuck()).await;
        !self.scheduler.is_full()
    }

    async fn has_room_to_subscribe(&self) -> bool {
        self.room().await;
        self.subscriptions.load(Ordering::Acquire) < self.limits.subscriptions
    }

    async fn subscribe(self: &Arc<Self>, job: Job) {
        self.subscriptions.fetch_add(1, Ordering::AcqRel);
        let session = self.clone();
        let mut task = Box::pin(async move {
            job.run(&session.peer).await;
            session.subscriptions.fetch_sub(1, Ordering::AcqRel);
            session.peer.outbox().flush();
            session.peer.outbox().signal();
        });
        if poll_once(&mut task).await.is_pending() {
            tokio::spawn(task);
        }
    }

    async fn respond(&self, id: Option<&RequestId>, response: Vec<u8>, batch: Option<&Batch>) {
        match batch {
            Some(batch) => batch.add(id, response),
            None => {
                self.room().await;
                self.peer.outbox().push(response);
            }
        }
    }

    /// Stops reading while the peer does not read.
    async fn room(&self) {
        if self.peer.outbox().is_full() {
            self.scheduler.wake_runners();
            self.peer.outbox().room().await;
        }
    }
}

fn busy(what: &str, limit: usize) -> RpcError {
    RpcError::new(
        RpcError::BUSY,
        format!("Too many {what} (the limit is {limit}); try again later"),
    )
}

/// Which way a message goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// To the peer.
    Sent,
    /// From the peer.
    Received,
}
