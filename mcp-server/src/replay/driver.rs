//! Polls a handler until it ends, panics or needs answers.

use std::{future::poll_fn, pin::Pin, sync::Arc, task::Poll};

use mcplane_runtime::task::{BoxFuture, catch_panic};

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
            self.round.server.detach(Box::pin(async move { handler.await.map(drop) }), running);
        }
    }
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
