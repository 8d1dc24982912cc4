//! A queue in which repeated changes coalesce.

use std::{
    collections::{HashSet, VecDeque},
    future::poll_fn,
    sync::Mutex,
    task::{Context, Poll, Waker},
};

use mcplane_core::types::Change;

use crate::task::lock;

/// The changes that one subscriber has yet to take. Each stands in it at most once, so it never
/// outgrows what the subscriber watches, and a slow subscriber holds nobody up.
#[derive(Debug, Default)]
pub struct ChangeQueue(Mutex<QueuedChanges>);

#[derive(Debug, Default)]
struct QueuedChanges {
    order: VecDeque<Change>,
    queued: HashSet<Change>,
    closed: bool,
    taker: Option<Waker>,
}

impl ChangeQueue {
    /// Adds a change, unless it is waiting already.
    pub fn push(&self, change: &Change) {
        self.update(|state| {
            if !state.closed && !state.queued.contains(change) {
                state.queued.insert(change.clone());
                state.order.push_back(change.clone());
            }
        });
    }

    /// Takes back a change that is no longer wanted.
    pub fn withdraw(&self, change: &Change) {
        let mut state = lock(&self.0);
        if state.queued.remove(change) {
            state.order.retain(|queued| queued != change);
        }
    }

    /// Takes no more changes. Those that it holds can still be taken.
    pub fn close(&self) {
        self.update(|state| state.closed = true);
    }

    fn update(&self, change: impl FnOnce(&mut QueuedChanges)) {
        let mut state = lock(&self.0);
        change(&mut state);
        let taker = state.taker.take();
        drop(state);
        if let Some(it) = taker {
            Waker::wake(it);
        }
    }

    /// How many changes are waiting.
    pub fn waiting(&self) -> usize {
        lock(&self.0).order.len()
    }

    /// The oldest change; `None` once the queue is closed and empty.
    pub fn poll_next(&self, cx: &mut Context<'_>) -> Poll<Option<Change>> {
        let mut state = lock(&self.0);
        if let Some(change) = state.order.pop_front() {
            state.queued.remove(&change);
            return Poll::Ready(Some(change));
        }
        if state.closed {
            return Poll::Ready(None);
        }
        state.taker = Some(cx.waker().clone());
        Poll::Pending
    }

    /// Waits for [`poll_next`](Self::poll_next).
    pub async fn next(&self) -> Option<Change> {
        poll_fn(|cx| self.poll_next(cx)).await
    }
}
