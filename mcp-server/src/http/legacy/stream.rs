//! The event streams of a legacy session, which outlive their connections and can be resumed.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex},
    task::{Context, Poll, Waker, ready},
};

use bytes::Bytes;
use mcplane_runtime::{
    Peer,
    task::{BoxFuture, lock},
};

use super::replicas;
use crate::{
    Server,
    context::HANG_UP,
    http::message::body::{EventSource, write_event},
};

/// One stream. What has not been sent waits in its peer's outbox; what has is kept in its log.
pub(crate) struct Stream {
    number: u64,
    pub peer: Peer,
    limit: usize,
    log: Mutex<Log>,
}

#[derive(Default)]
struct Log {
    /// The newest events. The last has the id `{number}-{sent}`.
    events: VecDeque<Bytes>,
    sent: u64,
    bytes: usize,
    /// Counts the connections that have read it. Only the newest goes on.
    readers: u64,
    reader: Option<Waker>,
}

/// One connection's view of a stream.
pub(crate) struct Reader {
    stream: Arc<Stream>,
    generation: u64,
    backlog: VecDeque<Bytes>,
    /// What fills the stream, or just lives, for as long as this connection reads it.
    companion: Option<BoxFuture<'static, ()>>,
}

/// The number of the stream that an event's id names, and the event's place in it.
pub(crate) fn place(event: &str) -> Option<(u64, u64)> {
    let (number, place) = event.split_once('-')?;
    number.parse().ok().zip(place.parse().ok())
}

impl Stream {
    /// The place of the last event that has been sent.
    pub fn sent(&self) -> u64 {
        lock(&self.log).sent
    }

    /// Starts to read new events. With `primes`, the client first gets an id to resume from.
    pub fn open(self: &Arc<Self>, primes: bool, companion: BoxFuture<'static, ()>) -> Reader {
        let mut log = lock(&self.log);
        let primer = primes.then(|| {
            log.record(Bytes::new(), self.limit);
            Bytes::from(format!("id: {}-{}\nretry: 1000\ndata: \n\n", self.number, log.sent))
        });
        self.attach(&mut log, primer.into_iter().collect(), companion)
    }

    /// Starts to read after the event `seen`, unless a later one has been dropped.
    pub fn resume(
        self: &Arc<Self>,
        seen: u64,
        companion: BoxFuture<'static, ()>,
    ) -> Option<Reader> {
        let mut log = lock(&self.log);
        let missed = usize::try_from(log.sent.checked_sub(seen)?).ok()?;
        let backlog = log.events.iter().skip(log.events.len().checked_sub(missed)?);
        let backlog = backlog.filter(|event| !event.is_empty()).cloned().collect();
        Some(self.attach(&mut log, backlog, companion))
    }

    fn attach(
        self: &Arc<Self>,
        log: &mut Log,
        backlog: VecDeque<Bytes>,
        companion: BoxFuture<'static, ()>,
    ) -> Reader {
        log.readers += 1;
        if let Some(it) = log.reader.take() {
            Waker::wake(it);
        }
        Reader {
            stream: self.clone(),
            generation: log.readers,
            backlog,
            companion: Some(companion),
        }
    }
}

/// What keeping one more thing costs, beside its own bytes.
const BOOKKEEPING: usize = 64;

impl Log {
    fn record(&mut self, event: Bytes, limit: usize) {
        self.sent += 1;
        self.bytes += event.len() + BOOKKEEPING;
        self.events.push_back(event);
        while self.bytes > limit
            && let Some(oldest) = self.events.pop_front()
        {
            self.bytes -= oldest.len() + BOOKKEEPING;
        }
    }
}

impl EventSource for Reader {
    fn poll_events(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        if let Some(event) = self.backlog.pop_front() {
            return Poll::Ready(Some(event));
        }
        let Stream { number, peer, limit, log } = &*self.stream;
        let mut log = lock(log);
        if log.readers != self.generation {
            return Poll::Ready(None);
        }
        log.reader = Some(cx.waker().clone());
        self.companion.take_if(|companion| companion.as_mut().poll(cx).is_ready());
        let Some(outgoing) = ready!(peer.outbox().poll_take(cx)) else { return Poll::Ready(None) };
        for message in outgoing.messages() {
            if message == HANG_UP {
                log.readers += 1;
                continue;
            }
            let mut event = Vec::with_capacity(message.len() + 64);
            write_event(&mut event, Some(format_args!("{number}-{}", log.sent + 1)), message);
            let event = Bytes::from(event);
            self.backlog.push_back(event.clone());
            log.record(event, *limit);
        }
        Poll::Ready(self.backlog.pop_front())
    }
}

/// A session's streams.
#[derive(Default)]
pub(crate) struct Streams {
    all: HashMap<u64, Arc<Stream>>,
    /// Those whose request has ended, oldest first, with their sizes.
    ended: VecDeque<(u64, usize)>,
    ended_bytes: usize,
    /// The one that GET opens.
    pub standalone: Option<Arc<Stream>>,
}

impl Streams {
    /// Adds a call's stream.
    pub fn add(&mut self, server: &Server, peer: Peer) -> Arc<Stream> {
        self.enter(replicas::stream_number(server, false), server, peer)
    }

    /// The stream of changes, which is made with `peer` if there is none.
    pub fn standalone(&mut self, server: &Server, peer: impl FnOnce() -> Peer) -> Arc<Stream> {
        let stream = self
            .standalone
            .take()
            .unwrap_or_else(|| self.enter(replicas::stream_number(server, true), server, peer()));
        self.standalone.insert(stream).clone()
    }

    fn enter(&mut self, number: u64, server: &Server, peer: Peer) -> Arc<Stream> {
        let limit = server.shared().limits.replay_bytes;
        let stream = Arc::new(Stream { number, peer, limit, log: Mutex::default() });
        self.all.insert(number, stream.clone());
        stream
    }

    pub fn get(&self, number: u64) -> Option<Arc<Stream>> {
        self.all.get(&number).cloned()
    }

    /// Ends the stream of changes, since its client reads them elsewhere.
    pub fn close_standalone(&mut self) {
        self.standalone
            .take()
            .and_then(|stream| self.all.remove(&stream.number))
            .inspect(|stream| stream.peer.outbox().close());
    }

    /// Notes that a stream will get no more, and forgets older ones that are past the limit.
    pub fn retire(&mut self, stream: &Stream) {
        let size = lock(&stream.log).bytes + stream.peer.outbox().waiting() + 8 * BOOKKEEPING;
        while self.ended_bytes > stream.limit {
            // One whose response has been sent is less likely to be wanted than one whose has not.
            let is_sent = |(number, _): &(u64, usize)| {
                self.all.get(number).is_none_or(|it| it.peer.outbox().waiting() == 0)
            };
            let Some((number, size)) =
                self.ended.remove(self.ended.iter().position(is_sent).unwrap_or(0))
            else {
                break;
            };
            self.ended_bytes -= size;
            self.all.remove(&number);
        }
        self.ended_bytes += size;
        self.ended.push_back((stream.number, size));
    }

    pub fn close_all(&mut self) {
        for (_, stream) in self.all.drain() {
            stream.peer.outbox().close();
        }
    }
}

/// Keeps `value` for as long as a connection reads its stream.
pub(crate) fn holding(value: impl Send + 'static) -> BoxFuture<'static, ()> {
    Box::pin(async move {
        let _held = value;
        std::future::pending().await
    })
}
