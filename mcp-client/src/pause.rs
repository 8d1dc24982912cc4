//! Time in which it is we, and not the server, who are slow.

use std::{
    pin::pin,
    sync::{Arc, Mutex},
    time::Duration,
};

use mcplane_runtime::task::{after, lock};
use tokio::time::{Instant, timeout_at};

/// The questions that wait for our answer, and the logins under way.
#[derive(Default)]
pub(crate) struct Pauses(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    open: usize,
    last_closed: Option<Instant>,
}

/// Holds off timeouts until it is dropped.
pub(crate) struct Pause(Arc<Mutex<State>>);

impl Drop for Pause {
    fn drop(&mut self) {
        let mut state = lock(&self.0);
        state.open -= 1;
        state.last_closed = Some(Instant::now());
    }
}

impl Pauses {
    pub fn begin(&self) -> Pause {
        lock(&self.0).open += 1;
        Pause(self.0.clone())
    }

    /// The last moment that was in a pause.
    pub fn last(&self) -> Option<Instant> {
        let state = lock(&self.0);
        if state.open > 0 { Some(Instant::now()) } else { state.last_closed }
    }

    /// Awaits `future` for `limit`, which starts again after each pause, and for `most` at most.
    pub async fn within<F: Future>(
        &self,
        limit: Duration,
        most: Duration,
        future: F,
    ) -> Option<F::Output> {
        let (mut future, start) = (pin!(future), Instant::now());
        let mut deadline = after(start, limit);
        loop {
            if let Ok(output) = timeout_at(deadline, &mut future).await {
                return Some(output);
            }
            let extended = after(self.last()?, limit).min(after(start, most));
            deadline = Some(extended).filter(|extended| *extended > deadline)?;
        }
    }
}
