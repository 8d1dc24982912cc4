//! Runs a connection's requests, within its limits.
//!
//! Most requests finish at their first poll, and a task for each would cost more than the request.
//! So a *runner* task polls them in turn. When one has to wait, that task stays with it and a new
//! runner takes over the queue. There are as many runners as worker threads, so a handler that
//! blocks its thread holds up no more than it would in a task of its own.
//!
//! A transport whose reading cannot be stalled by it may instead have them polled [where it is](Scheduler::run_here).

use std::{
    collections::VecDeque,
    pin::pin,
    sync::{Arc, Mutex},
    task::{Context, Poll, Wake, Waker},
    time::{Duration, Instant},
};

use mcplane_core::jsonrpc::{RpcError, encode};
use tokio::{runtime::Handle, task::coop::has_budget_remaining};

use crate::{
    Batch, Limits, Peer, Ticket,
    peer::Places,
    task::{BoxFuture, catch_panic, lock, poll_once, step_aside},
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
    /// Those of them that have lent their place to another.
    lenders: usize,
    runners: usize,
}

/// Counts a job that had to wait as active, even if dropping its future panics.
struct Waiting(Arc<Scheduler>);

impl Drop for Waiting {
    fn drop(&mut self) {
        lock(&self.0.queue).active -= 1;
        self.0.settle();
        self.0.wake_runners();
    }
}

impl Places for Scheduler {
    fn lend(self: Arc<Self>) {
        lock(&self.queue).lenders += 1;
        self.wake_runners();
    }

    fn take_back(&self) {
        lock(&self.queue).lenders -= 1;
    }
}

/// A job that had to wait outside a task. It gets one when it is woken, and then on the thread that wakes
/// it, so no worker is disturbed before there is work for it.
struct Dormant {
    /// The job, and whether it has been woken.
    work: Mutex<(Option<BoxFuture<'static, ()>>, bool)>,
    runtime: Handle,
}

impl Dormant {
    fn keep(&self, work: BoxFuture<'static, ()>) {
        let mut state = lock(&self.work);
        if state.1 {
            drop(state);
            self.runtime.spawn(work);
        } else {
            state.0 = Some(work);
        }
    }
}

impl Wake for Dormant {
    fn wake(self: Arc<Self>) {
        let (work, _) = std::mem::replace(&mut *lock(&self.work), (None, true));
        if let Some(work) = work {
            self.runtime.spawn(work);
        }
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
        let places = self.limits.running_requests.max(1).saturating_add(queue.lenders);
        places.saturating_sub(queue.active)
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

    /// Counts `finished` jobs as done and takes the next one. A runner that gets none is retired.
    fn next(&self, finished: usize, is_runner: bool) -> Option<Job> {
        let mut queue = lock(&self.queue);
        queue.active -= finished;
        let was_full = self.fills(&queue);
        let job = if self.free_places(&queue) > 0 { queue.jobs.pop_front() } else { None };
        match &job {
            Some(job) => {
                queue.bytes -= job.weight;
                queue.active += 1;
            }
            None => queue.runners -= usize::from(is_runner),
        }
        drop(queue);
        if was_full {
            self.peer.outbox().signal();
        }
        job
    }

    fn settle(&self) {
        let outbox = self.peer.outbox();
        if self.is_idle() {
            outbox.flush_last()
        } else {
            outbox.flush()
        }
        outbox.signal();
    }

    /// Polls the queued jobs on this thread, which must be free to block. It leaves to the runners what is
    /// left after one turn.
    pub fn run_here(self: &Arc<Self>) {
        let start = Instant::now();
        // A handler expects a runtime around it, and each entry to that brings a new budget.
        while self.runtime.block_on(async { self.poll_here(start) }) {}
        self.wake_runners();
        self.peer.outbox().flush_last();
        self.peer.outbox().signal();
    }

    /// Says whether it has stopped only for lack of budget.
    fn poll_here(self: &Arc<Self>, start: Instant) -> bool {
        let new_waker = || {
            let dormant =
                Arc::new(Dormant { work: Mutex::default(), runtime: self.runtime.clone() });
            (Waker::from(dormant.clone()), dormant)
        };
        let ((mut waker, mut dormant), mut finished) = (new_waker(), 0);
        while !self.peer.outbox().is_full()
            && let Some(job) = self.next(std::mem::take(&mut finished), false)
        {
            let peer = self.peer.clone();
            let mut work = Box::pin(async move { job.run(&peer).await });
            if work.as_mut().poll(&mut Context::from_waker(&waker)).is_ready() {
                finished = 1;
            } else {
                let waiting = Waiting(self.clone());
                dormant.keep(Box::pin(async move {
                    work.await;
                    drop(waiting);
                }));
                (waker, dormant) = new_waker();
            }
            let is_over = start.elapsed() > TURN;
            if is_over || !has_budget_remaining() {
                lock(&self.queue).active -= finished;
                return !is_over;
            }
        }
        lock(&self.queue).active -= finished;
        false
    }

    async fn run(self: Arc<Self>) {
        let outbox = self.peer.outbox();
        let (mut turn, mut finished) = (Instant::now(), 0);
        loop {
            if outbox.is_full() {
                outbox.room().await;
            }
            let Some(job) = self.next(finished, true) else { return self.settle() };
            let mut job = pin!(job.run(&self.peer));
            if poll_once(&mut job).await == Poll::Pending {
                let _waiting = Waiting(self.clone());
                lock(&self.queue).runners -= 1;
                outbox.flush();
                self.wake_runners();
                return job.await;
            }
            finished = 1;
            if turn.elapsed() > TURN {
                outbox.flush();
                step_aside().await;
                turn = Instant::now();
            }
        }
    }
}
