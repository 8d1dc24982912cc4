//! Messages on their way to a peer.
//!
//! An outbox has many senders and one writer, which is the transport. It is *open* and then *closed*, and while open it
//! is *full* from its limit on. These invariants hold:
//!
//! - Messages leave whole and in order. A sender may write to the peer itself, by the *shortcut*, only while the writer
//!   is asleep with nothing unwritten.
//! - Adding a message never waits and never fails, so no response is dropped. Only those who ask for room are held back.
//! - A message that is added with `hold` wakes nobody, so its sender must flush before it waits for anything.
//! - Once it is closed it takes no more, and is never full, so nobody waits for room that will not come.

use std::{
    future::poll_fn,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, Waker},
};

use tokio::sync::Notify;

use crate::task::lock;

/// Gathers encoded messages, so that a transport writes many at a time.
///
/// The limit holds back senders that wait for [`room`](Self::room). A response is always taken.
#[derive(Debug)]
pub struct Outbox {
    state: Mutex<OutboxState>,
    limit: usize,
    full: AtomicBool,
    /// Wakes whoever waits for a connection to make progress, of any kind.
    changed: Notify,
    closing: Notify,
}

#[derive(Debug, Default)]
struct OutboxState {
    lines: Vec<u8>,
    closed: bool,
    /// It is there only while the writer has written all that it took.
    writer: Option<Waker>,
    shortcut: Option<Shortcut>,
}

/// Writes as many bytes to the peer as it can without waiting, and says how many those were. It leaves
/// errors for the writer to find.
pub(crate) struct Shortcut(pub Box<WriteSome>);

type WriteSome = dyn FnMut(&[u8]) -> usize + Send;

impl std::fmt::Debug for Shortcut {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Shortcut")
    }
}

/// More than this would not fit in a pipe.
const LARGEST_SHORTCUT: usize = 64 << 10;

/// One or more messages that are ready to be sent.
#[derive(Debug)]
pub struct Outgoing(pub(crate) Vec<u8>);

impl Outgoing {
    /// Each message, as JSON with no newline.
    pub fn messages(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        memchr::memchr_iter(b'\n', &self.0)
            .map(move |end| &self.0[std::mem::replace(&mut start, end + 1)..end])
    }

    /// All the messages, each followed by a newline.
    pub fn into_lines(self) -> Vec<u8> {
        self.0
    }
}

impl Outbox {
    /// An outbox that is full from `limit` bytes on.
    pub fn new(limit: usize) -> Self {
        Self {
            state: Mutex::default(),
            limit,
            full: false.into(),
            changed: Notify::new(),
            closing: Notify::new(),
        }
    }

    /// Adds a message and wakes the writer.
    pub fn push(&self, message: Vec<u8>) {
        self.hold(message);
        self.flush();
    }

    /// Adds a message, and leaves the writer asleep until the next flush.
    pub(crate) fn hold(&self, message: Vec<u8>) {
        let mut state = lock(&self.state);
        if state.closed {
            return;
        }
        if state.lines.is_empty() {
            state.lines = message;
        } else {
            state.lines.extend_from_slice(&message);
        }
        state.lines.push(b'\n');
        self.full.store(state.lines.len() >= self.limit, Ordering::Release);
    }

    pub(crate) fn flush(&self) {
        let mut state = lock(&self.state);
        let writer = if state.lines.is_empty() { None } else { state.writer.take() };
        drop(state);
        if let Some(writer) = writer {
            writer.wake();
        }
    }

    pub(crate) fn set_shortcut(&self, shortcut: Option<Shortcut>) {
        lock(&self.state).shortcut = shortcut;
    }

    /// Flushes, and spares the writer its waking if it can. Use it when nothing is about to follow, since
    /// the writer would have sent that in the same write.
    pub(crate) fn flush_last(&self) {
        let mut state = lock(&self.state);
        if let OutboxState { lines, writer: Some(_), shortcut: Some(Shortcut(write)), .. } =
            &mut *state
            && (1..=LARGEST_SHORTCUT).contains(&lines.len())
            && !self.is_full()
        {
            let written = write(lines);
            lines.drain(..written);
        }
        drop(state);
        self.flush();
    }

    /// How many bytes wait to be taken.
    pub fn waiting(&self) -> usize {
        lock(&self.state).lines.len()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.full.load(Ordering::Acquire)
    }

    /// Waits until the outbox is below its limit, or closed.
    pub async fn room(&self) {
        self.until(|| !self.is_full()).await;
    }

    /// Waits for `ready`, which is tried again at each [`signal`](Self::signal).
    pub(crate) async fn until(&self, mut ready: impl FnMut() -> bool) {
        while !ready() {
            let changed = self.changed.notified();
            if ready() {
                return;
            }
            self.flush();
            changed.await;
        }
    }

    pub(crate) fn signal(&self) {
        self.changed.notify_waiters();
    }

    /// Takes all that has gathered; `None` once the outbox is closed and empty.
    pub fn poll_take(&self, cx: &mut Context<'_>) -> Poll<Option<Outgoing>> {
        let mut state = lock(&self.state);
        if !state.lines.is_empty() {
            let lines = std::mem::take(&mut state.lines);
            state.writer = None;
            let was_full = self.full.swap(false, Ordering::AcqRel);
            drop(state);
            if was_full {
                self.signal();
            }
            return Poll::Ready(Some(Outgoing(lines)));
        }
        if state.closed {
            return Poll::Ready(None);
        }
        state.writer = Some(cx.waker().clone());
        Poll::Pending
    }

    /// Ready once there is something to take.
    pub fn poll_filled(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = lock(&self.state);
        if !state.lines.is_empty() {
            return Poll::Ready(());
        }
        state.writer = Some(cx.waker().clone());
        Poll::Pending
    }

    /// Waits for [`poll_take`](Self::poll_take).
    pub async fn take(&self) -> Option<Outgoing> {
        poll_fn(|cx| self.poll_take(cx)).await
    }

    /// Takes no more messages. Those that it holds can still be taken.
    pub fn close(&self) {
        let mut state = lock(&self.state);
        state.closed = true;
        state.shortcut = None;
        self.full.store(false, Ordering::Release);
        let writer = state.writer.take();
        drop(state);
        if let Some(writer) = writer {
            writer.wake();
        }
        self.signal();
        self.closing.notify_waiters();
    }

    /// Waits for [`close`](Self::close).
    pub async fn closed(&self) {
        let closing = self.closing.notified();
        if !lock(&self.state).closed {
            closing.await;
        }
    }
}
