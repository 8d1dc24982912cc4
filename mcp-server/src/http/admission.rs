//! Keeps what all HTTP connections do together within the limits, and winds it down.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, watch};

use super::Refusal;
use crate::Server;

/// A quantity that is in use.
#[derive(Default)]
struct Gauge {
    used: AtomicUsize,
    emptied: Notify,
}

/// A part of a gauge, which is given back when this is dropped.
pub(super) struct Share {
    gauge: Arc<Gauge>,
    size: usize,
}

impl Share {
    fn of(gauge: &Arc<Gauge>) -> Self {
        Self { gauge: gauge.clone(), size: 0 }
    }

    /// Takes `more`, and says whether the whole is still within `limit`.
    pub fn grow(&mut self, more: usize, limit: usize) -> bool {
        self.size += more;
        self.gauge.used.fetch_add(more, SeqCst) + more <= limit
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if self.gauge.used.fetch_sub(self.size, SeqCst) == self.size {
            self.gauge.emptied.notify_waiters();
        }
    }
}

#[derive(Default)]
pub(super) struct Admission {
    /// Requests that run or wait to.
    calls: Arc<Gauge>,
    /// Legacy requests from start to end, the wait for their client's answers included.
    conversations: Arc<Gauge>,
    streams: Arc<Gauge>,
    bytes: Arc<Gauge>,
    places: OnceLock<Arc<Semaphore>>,
    is_stopping: AtomicBool,
    refuses_new: AtomicBool,
    closed: watch::Sender<bool>,
}

/// A call that has been accepted, and may have to wait for its turn.
pub(super) struct Accepted(Share, Arc<Semaphore>);

impl Accepted {
    pub async fn turn(self) -> (Share, Option<OwnedSemaphorePermit>) {
        (self.0, self.1.acquire_owned().await.ok())
    }
}

impl Admission {
    pub fn is_ready(&self) -> bool {
        !self.is_stopping.load(SeqCst)
    }

    pub fn conversation(&self) -> Share {
        let mut share = Share::of(&self.conversations);
        share.grow(1, usize::MAX);
        share
    }

    pub fn refuse_new(&self) {
        self.refuses_new.store(true, SeqCst);
    }

    /// Resolves when whatever still runs must end.
    pub fn closed(&self) -> impl Future<Output = ()> + use<> {
        let mut closed = self.closed.subscribe();
        async move { drop(closed.wait_for(|closed| *closed).await) }
    }

    pub fn bytes(&self) -> Share {
        Share::of(&self.bytes)
    }

    fn one_of(&self, gauge: &Arc<Gauge>, limit: usize, what: &str) -> Result<Share, Refusal> {
        let mut share = Share::of(gauge);
        if !share.grow(1, limit) {
            return Err(Refusal::busy(format_args!("Too many {what} (the limit is {limit})")));
        }
        if self.refuses_new.load(SeqCst) {
            return Err(Refusal::busy("The server is shutting down"));
        }
        Ok(share)
    }
}

fn running_limit(server: &Server) -> usize {
    server.0.limits.http_requests.clamp(1, Semaphore::MAX_PERMITS)
}

fn accept(server: &Server, share: Share) -> Accepted {
    let places = || Arc::new(Semaphore::new(running_limit(server)));
    Accepted(share, server.0.http.admission.places.get_or_init(places).clone())
}

pub(super) fn call(server: &Server) -> Result<Accepted, Refusal> {
    let (admission, most) = (
        &server.0.http.admission,
        running_limit(server).saturating_add(server.0.limits.queued_requests),
    );
    Ok(accept(server, admission.one_of(&admission.calls, most, "requests are running or waiting")?))
}

/// Takes back a call that has its answers. It waits its turn, and is never refused.
pub(super) fn resumed(server: &Server) -> Accepted {
    let mut share = Share::of(&server.0.http.admission.calls);
    share.grow(1, usize::MAX);
    accept(server, share)
}

pub(super) fn stream(server: &Server) -> Result<Share, Refusal> {
    let admission = &server.0.http.admission;
    admission.one_of(&admission.streams, server.0.limits.http_streams, "streams are open")
}

/// Says that the server is not ready, and gives a balancer its time to notice.
pub(super) async fn linger(server: &Server) {
    server.0.http.admission.is_stopping.store(true, SeqCst);
    tokio::time::sleep(server.0.limits.unready_time).await;
}

/// Lets calls and tasks finish, then ends those that are left and every stream.
pub(super) async fn drain(server: &Server) {
    let admission = &server.0.http.admission;
    let end_of = async |gauge: &Gauge| loop {
        let emptied = gauge.emptied.notified();
        if gauge.used.load(SeqCst) == 0 {
            return;
        }
        emptied.await;
    };
    // Only a replica can still get answers, by way of the others.
    let conversations =
        if server.replica().is_some() { &admission.conversations } else { &admission.calls };
    let calls_end = async {
        (end_of(conversations).await, end_of(&admission.calls).await, server.0.tasks.ended().await)
    };
    let _ = tokio::time::timeout(server.0.limits.drain_time, calls_end).await;
    admission.refuse_new();
    admission.closed.send_replace(true);
    let tasks_end = tokio::time::timeout(server.0.limits.commit_time, server.0.tasks.stop());
    let _ = tokio::join!(tasks_end, server.committed_handlers_end());
    if let Some(replica) = server.replica() {
        replica.flush().await;
    }
}
