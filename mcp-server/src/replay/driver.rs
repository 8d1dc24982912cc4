//! Polls a handler until it ends, panics or needs answers.

use std::{future::poll_fn, pin::Pin, sync::Arc, task::Poll, time::Duration};

use mcplane_runtime::task::{BoxFuture, catch_panic};
use tokio::sync::watch;

use super::{Round, Suspension};
use crate::{Error, Result};

/// A handler under way. Dropping this drops the handler, unless it has committed.
struct Run<T: Send + 'static> {
    round: Arc<Round>,
    handler: Option<BoxFuture<'static, Result<T>>>,
}

impl<T: Send + 'static> Drop for Run<T> {
    fn drop(&mut self) {
        if let (Some(running), Some(handler)) = (self.round.end(), self.handler.take()) {
            let handler = Box::pin(async move { handler.await.map(drop) });
            detach(handler, self.round.shared.limits.commit_time, running);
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
        Some(Ok(Err(error))) => error.having_run().into_questions().map(Some),
        None => Ok(None),
    };
    Box::pin(round.release()).await;
    Ok(Err(Box::new(round.suspension(by_hand?))))
}
