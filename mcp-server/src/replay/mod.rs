//! Asking the client by running a handler again with the answers.
//!
//! A question whose answer is not in the [`Journal`] is recorded and stays pending. The driver sees
//! that and drops the handler. The era's edge gets the answers, and starts a new [`Round`].

mod claim;
mod journal;
mod round;

use std::{future::poll_fn, pin::Pin, sync::Arc, task::Poll, time::Duration};

use mcplane_runtime::task::{BoxFuture, catch_panic};
use tokio::sync::watch;

pub(crate) use self::{
    claim::ensure_unclaimed,
    journal::{Journal, Suspension, Turn, digest},
    round::{Round, Supervisor},
};
use crate::{Context, Error, Result};

/// A handler under way. Dropping this drops the handler, unless it has committed.
struct Run<T: Send + 'static> {
    round: Arc<Round>,
    handler: Option<BoxFuture<'static, Result<T>>>,
}

impl<T: Send + 'static> Drop for Run<T> {
    fn drop(&mut self) {
        if let (Some(running), Some(handler)) = (self.round.end(), self.handler.take()) {
            let handler = Box::pin(async move { handler.await.map(drop) });
            detach(handler, self.round.shared().limits.commit_time, running);
        }
    }
}

/// Lets a committed handler run to its end, though nobody waits for its result.
fn detach(handler: BoxFuture<'static, Result<()>>, limit: Duration, running: watch::Receiver<()>) {
    let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
    runtime.spawn(async move {
        let error = match tokio::time::timeout(limit, catch_panic(handler)).await {
            Ok(Ok(outcome)) => outcome.err(),
            Ok(Err(panic)) => Some(Error::panic(panic)),
            Err(_) => {
                Some(Error::internal(format!("a committed handler was stopped after {limit:?}")))
            }
        };
        error.as_ref().map(Error::log);
        drop(running);
    });
}

/// Runs one round. The inner error is a handler that stopped to ask.
pub(crate) async fn drive<T: Send + 'static>(
    round: &Arc<Round>,
    handler: BoxFuture<'static, Result<T>>,
) -> Result<Result<T, Box<Suspension>>> {
    if round.was_asked_by_hand {
        // Such a handler reads its answers without telling us.
        Box::pin(round.spend_answers(false)).await?;
    }
    let mut run = Run { round: round.clone(), handler: Some(handler) };
    let outcome = poll_fn(|cx| {
        let Some(handler) = &mut run.handler else { return Poll::Ready(None) };
        match Pin::new(&mut catch_panic(handler)).poll(cx) {
            Poll::Ready(outcome) => Poll::Ready(Some(outcome)),
            Poll::Pending if round.must_suspend(cx.waker()) => Poll::Ready(None),
            Poll::Pending => Poll::Pending,
        }
    })
    .await;
    run.handler = None;
    drop(run);
    let by_hand = match outcome {
        Some(Ok(Ok(output))) => return Ok(Ok(output)),
        Some(Err(panic)) => return Err(Error::panic(panic)),
        Some(Ok(Err(error))) => {
            round.shared().map_error(error).having_run().into_questions().map(Some)
        }
        None => Ok(None),
    };
    Box::pin(round.release()).await;
    let by_hand = by_hand?;
    if round.is_committed() {
        return Err(Error::internal(
            "a handler asked for input after `commit`, so the next round would have acted again",
        ));
    }
    Ok(Err(Box::new(round.suspension(by_hand))))
}

/// Runs a lister, a completer or another function that has no way to ask.
pub(crate) async fn quietly<T: Send + 'static>(
    round: &Round,
    handler: impl FnOnce(Context) -> BoxFuture<'static, Result<T>>,
) -> Result<T> {
    let round = round.another(None);
    drive(&round, handler(Context::new(round.clone()))).await?.map_err(|_| cannot_ask(&round))
}

pub(crate) fn cannot_ask(round: &Round) -> Error {
    Error::internal(format!("{} cannot ask for input", round.request.method()))
}
