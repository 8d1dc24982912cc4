//! Runs a connection's requests, within its limits.
//!
//! Most requests finish at their first poll, and a task for each would cost more than the request.
//! So a *runner* task polls them in turn. When one has to wait, that task stays with it and a new
//! runner takes over the queue. There are as many runners as worker threads, so a handler that
//! blocks its thread holds up no more than it would in a task of its own.

use std::{
    collections::VecDeque,
    pin::pin,
    sync::{Arc, Mutex},
    task::Poll,
    time::{Duration, Instant},
};

use mcplane_core::jsonrpc::{RpcError, encode};
use tokio::runtime::Handle;

use crate::{
    Batch, Limits, Peer, Ticket,
    task::{BoxFuture, catch_panic, lock, poll_once},
};

/// How long a runner goes on before it lets responses out and other tasks in.
const TURN: Duration = Duration::from_millis(1);

/// A message, and the work that it asks for.
pub(crate) struct Job {
    /// A notification has none, since it is neither answered nor cancelled.
    pub ticket: Option<Ticket>,
    pub work: BoxFuture<'static, Vec<u8>>,
    pub weight: usize,
    pub batch: Option<Batch>,
}

impl Job {
    /// Does the work and leaves the response with `peer`, not yet flushed.
    pub async fn run(self, peer: &Peer) {
        let work = catch_panic(self.work);
        let Some(mut ticket) = self.ticket else {
            return tokio::select! { biased; _ = work => {}, () = peer.outbox().closed() => {} };
        };
        let Some(outcome) = ticket.guard(work).await else { return };
        let id = Some(ticket.id());
        let response = outcome.unwrap_or_else(|panic| {
            tracing::error!(?panic, "a request's handler panicked");
            encode::error(id, &RpcError::internal("Internal error"))
        });
        match self.batch {
            Some(batch) => batch.add(id, response),
            None => peer.outbox().hold(response),
        }
    }
}

pub(crate) struct Scheduler {
    queue: Mutex<Queue>,
    limits: Limits,
    peer: Peer,
    runtime: Handle,
    workers: usize,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    bytes: usize,
    /// Jobs that have started and not finished.
    active: usize,
    runners: usize,
}

/// Counts a job that had to wait as active, even if dropping its future panics.
struct Waiting<'a>(&'a Arc<Scheduler>);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        lock(&self.0.queue).active -= 1;
        self.0.settle();
        self.0.wake_runners();
    }
}

impl Scheduler {
    pub fn new(limits: Limits, peer: Peer) -> Arc<Self> {
        let runtime = Handle::current();
        let workers = runtime.metrics().num_workers();
        Arc::new(Self { queue: Mutex::default(), limits, peer, runtime, workers })
    }

    /// Queues a job. It starts no later than the next [`wake_runners`](Self::wake_runners).
    pub fn push(&self, job: Job) {
        let mut queue = lock(&self.queue);
        queue.bytes += job.weight;
        queue.jobs.push_back(job);
    }

    pub fn is_full(&self) -> bool {
        self.fills(&lock(&self.queue))
    }

    fn fills(&self, queue: &Queue) -> bool {
        queue.jobs.len() >= self.limits.queued_requests.max(1)
            || queue.bytes >= self.limits.queued_bytes.max(1)
    }

    /// Whether every place is taken, so that the queue cannot move until a job ends.
    pub fn is_saturated(&self) -> bool {
        self.free_places(&lock(&self.queue)) == 0
    }

    fn free_places(&self, queue: &Queue) -> usize {
        self.limits.running_requests.max(1).saturating_sub(queue.active)
    }

    pub fn is_idle(&self) -> bool {
        let queue = lock(&self.queue);
        queue.jobs.is_empty() && queue.active == 0
    }

    pub fn wake_runners(self: &Arc<Self>) {
        let mut queue = lock(&self.queue);
        let wanted =
            queue.jobs.len().min(self.free_places(&queue)).min(self.workers - queue.runners);
        queue.runners += wanted;
        drop(queue);
        for _ in 0..wanted {
            self.runtime.spawn(self.clone().run());
        }
    }

    /// Counts `finished` jobs as done and takes the next one, or retires the runner.
    fn next(&self, finished: usize) -> Option<Job> {
        let mut queue = lock(&self.queue);
        queue.active -= finished;
        let was_full = self.fills(&queue);
        let job = if self.free_places(&queue) > 0 { queue.jobs.pop_front() } else { None };
        match &job {
            Some(job) => {
                queue.bytes -= job.weight;
                queue.active += 1;
            }
            None => queue.runners -= 1,
        }
        drop(queue);
        if was_full {
            self.peer.outbox().signal();
        }
        job
    }

    fn settle(&self) {
        self.peer.outbox().flush();
        self.peer.outbox().signal();
    }

    async fn run(self: Arc<Self>) {
        let outbox = self.peer.outbox();
        let (mut turn, mut finished) = (Instant::now(), 0);
        loop {
            if outbox.is_full() {
                outbox.room().await;
            }
            let Some(job) = self.next(finished) else { return self.settle() };
            let mut job = pin!(job.run(&self.peer));
            if poll_once(&mut job).await == Poll::Pending {
                let _waiting = Waiting(&self);
                lock(&self.queue).runners -= 1;
                outbox.flush();
                self.wake_runners();
                return job.await;
            }
            finished = 1;
            if turn.elapsed() > TURN {
                outbox.flush();
                tokio::task::yield_now().await;
                turn = Instant::now();
            }
        }
    }
}
