//! Keeps a call alive while its caller is asked a question.
//!
//! The call runs once, in a task of its own. A question ends the caller's round with a handle in
//! sealed state, and the round that brings the answer takes the call up again. A handle works once.

use std::{
    any::Any,
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use mcplane_client::ClientError;
use mcplane_core::types::{InputRequiredResult, RpcError};
use mcplane_runtime::task::{BoxFuture, lock};
use mcplane_server::{Context, Error, Result};
use serde_json::Value;
use tokio::{
    sync::oneshot,
    task::{AbortHandle, JoinHandle},
};

use crate::{
    HostError,
    call::Visit,
    host::Shared,
    relay::{Line, Relay},
};

const MOST_PARKED: usize = 1024;
const LONGEST_STAY: Duration = Duration::from_secs(600);
const KEY: &str = "question";

/// Ends a task when it is dropped.
struct Tied(AbortHandle);

impl Drop for Tied {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// A call under way. Dropping it cancels the call.
struct Live<T> {
    outcome: JoinHandle<Result<T, HostError>>,
    line: Line,
    _call: Tied,
}

struct Parked {
    live: Box<dyn Any + Send>,
    answer: oneshot::Sender<Value>,
    _expiry: Tied,
}

pub(super) struct Parking {
    pub host: Arc<Shared>,
    parked: Arc<Mutex<HashMap<String, Parked>>>,
}

/// Dropping it cancels the call, if that is still parked.
struct Ticket(Weak<Mutex<HashMap<String, Parked>>>, String);

impl Drop for Ticket {
    fn drop(&mut self) {
        drop(self.0.upgrade().and_then(|table| lock(&table).remove(&self.1)));
    }
}

impl Parking {
    pub fn new(host: Arc<Shared>) -> Self {
        Self { host, parked: Arc::default() }
    }

    fn ticket(&self, handle: &str) -> Ticket {
        Ticket(Arc::downgrade(&self.parked), handle.to_owned())
    }

    fn park(&self, live: Box<dyn Any + Send>, answer: oneshot::Sender<Value>) -> Result<String> {
        let mut bytes = [0; 16];
        if lock(&self.parked).len() >= MOST_PARKED {
            return Err(Error::tool(format!(
                "Too many calls wait for an answer (the limit is {MOST_PARKED}), so this one was cancelled."
            )));
        }
        getrandom::fill(&mut bytes).map_err(|error| Error::internal(error.to_string()))?;
        let handle = format!("{:x}", u128::from_le_bytes(bytes));
        let ticket = self.ticket(&handle);
        let expiry =
            tokio::spawn(async move { (tokio::time::sleep(LONGEST_STAY).await, drop(ticket)) });
        lock(&self.parked)
            .insert(handle.clone(), Parked { live, answer, _expiry: Tied(expiry.abort_handle()) });
        Ok(handle)
    }

    fn resume<T: 'static>(&self, handle: &str, ctx: &Context) -> Result<Live<T>> {
        let gone = || {
            Error::tool(
                "This question has been answered already, or has expired. Nothing was done again.",
            )
        };
        let Parked { live, answer, .. } = lock(&self.parked).remove(handle).ok_or_else(gone)?;
        ctx.input_responses().shift_remove(KEY).map(|given| answer.send(given));
        live.downcast().map(|live| *live).map_err(|_| gone())
    }
}

/// A code that tells a client to send its request again must not come from a call that has run.
fn passed_on(error: HostError) -> Error {
    match error {
        HostError::Client(ClientError::Rpc(error))
            if !matches!(
                error.code,
                RpcError::UNSUPPORTED_VERSION
                    | RpcError::METHOD_NOT_FOUND
                    | RpcError::INSUFFICIENT_SCOPE
            ) =>
        {
            Error::protocol(*error)
        }
        // Its last words are for the gateway's log.
        HostError::Client(ClientError::Exited { .. }) => {
            Error::tool("The server's process ended, and the call may have run.")
        }
        HostError::Io(error) => Error::internal(error),
        HostError::InvalidArguments(message) => Error::invalid_arguments(message),
        other => Error::tool(other.to_string()),
    }
}

impl Parking {
    /// Serves one round of a request: starts its `work`, or takes that up again.
    pub(super) async fn pass<T: Send + 'static>(
        self: Arc<Self>,
        ctx: Context,
        work: impl for<'a> FnOnce(Visit<'a>) -> BoxFuture<'a, Result<T, HostError>> + Send + 'static,
    ) -> Result<T> {
        let mut live = match ctx.request_state() {
            Some(handle) => self.resume(&handle, &ctx)?,
            None => {
                let ((relay, line), host) = (Relay::new(ctx.request()), self.host.clone());
                let outcome = tokio::spawn(tracing::Instrument::in_current_span(async move {
                    work(Visit { host: &host, relay: Some(relay) }).await
                }));
                Live { _call: Tied(outcome.abort_handle()), outcome, line }
            }
        };
        loop {
            tokio::select! {
                biased;
                Some(report) = live.line.progress.recv() => match (report.message, report.total.unwrap_or_default()) {
                    (Some(message), total) => ctx.progress_with(report.progress, total, message).await,
                    (None, total) => ctx.progress(report.progress, total).await,
                },
                outcome = &mut live.outcome => return outcome.map_err(Error::internal)?.map_err(passed_on),
                Some((question, answer)) = live.line.questions.recv() => {
                    let handle = self.park(Box::new(live), answer)?;
                    mcplane_server::internal::keep_over_rounds(ctx.request(), || self.ticket(&handle));
                    return Err(Error::input_required(InputRequiredResult::new().ask(KEY, question).request_state(handle)));
                }
            }
        }
    }
}
