//! Tasks: calls that go on after their response. All that a client sees of one is in the store.

mod record;
mod runner;

use std::sync::Arc;

use mcplane_core::{
    jsonrpc::{Field, encode},
    method,
    types::{ClientCapabilities, JsonObject, RpcError, TaskStatus},
    wire,
};
use mcplane_runtime::task::BoxFuture;

use self::record::Record;
pub(crate) use self::runner::Attempt;
use crate::{Request, Result, replay::Round, response::Outcome, shared::Shared};

type Answering = BoxFuture<'static, Result<Outcome>>;

/// The way in to this module. Only a server that has tasks refers to it, so no other links its code.
pub(crate) struct Engine {
    /// Makes a call a task: at once, or with `true` when its handler has committed.
    pub start: fn(Arc<Round>, Attempt, bool) -> Answering,
    /// Answers `tasks/get`, `tasks/update` and `tasks/cancel`.
    pub answer: fn(Arc<Round>) -> Answering,
}

pub(crate) static ENGINE: Engine = Engine {
    start: |round, attempt, asks_first| {
        Box::pin(async move { runner::start(&round, attempt, asks_first).await })
    },
    answer: |round| {
        Box::pin(async move {
            answer(&round.shared, &round.request).await.map_err(|error| match error.of_store() {
                // Each of these requests may be sent again.
                Some(_) => RpcError::new(RpcError::BUSY, error.for_request(true).message).into(),
                None => error,
            })
        })
    },
};

/// Whether this request's client can be given a task.
pub(crate) fn are_followed(request: &Request) -> bool {
    wire::has_tasks(request.revision()) && request.client_capabilities().has_tasks()
}

pub(crate) fn ensure_followed(request: &Request) -> Result<()> {
    if are_followed(request) {
        return Ok(());
    }
    let message = "This request needs the tasks extension, which the client has not declared";
    Err(RpcError::missing_capability(message, &ClientCapabilities::new().with_tasks()).into())
}

async fn answer(shared: &Shared, request: &Request) -> Result<Outcome> {
    ensure_followed(request)?;
    let id = request.named_target("taskId")?;
    // Another caller's task is refused like one that does not exist.
    let is_theirs = |record: &Record| record.owner == request.principal();
    let record = match request.method() {
        method::UPDATE_TASK => {
            let responses = request.field(Field::InputResponses).map(serde_json::from_str);
            let Some(Ok::<JsonObject, _>(responses)) = responses else {
                return Err(RpcError::invalid_params("`inputResponses` must be an object").into());
            };
            Record::change(shared, id, |record| {
                is_theirs(record) && record.take_answers(&responses)
            })
            .await?
        }
        method::CANCEL_TASK => {
            // One that has committed is acting, and its result is still to be had.
            let cancel = |record: &mut Record| {
                is_theirs(record) && !record.committed && record.end(TaskStatus::CANCELLED)
            };
            Record::change(shared, id, cancel).await?
        }
        _ => Record::change(shared, id, Record::lapse).await?,
    };
    let record = record
        .filter(is_theirs)
        .ok_or_else(|| RpcError::invalid_params("There is no such task, or it has expired"))?;
    if request.method() != method::GET_TASK {
        shared.tasks.wake(id);
        // Its runner would notice within a second anyway.
        #[cfg(feature = "http")]
        let _ = shared.tell_replicas(crate::replica::Message::Task(id.to_owned())).await;
        return Ok(Outcome::Page(b"{}".into()));
    }
    let mut task = Vec::new();
    encode::append(&mut task, &record.into_task());
    Ok(Outcome::Page(task))
}
