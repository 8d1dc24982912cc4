//! The tasks extension: calls that go on after their response. All that a client sees of one is in
//! the store.
//!
//! It is mounted as an author's extension is, by the first tool that runs as a task. A server with no
//! such tool does not link its code.

mod record;
mod runner;

use mcplane_core::{
    json,
    jsonrpc::Field,
    method,
    types::{JsonObject, RpcError, Task, TaskStatus},
};
use serde_json::json;

use self::record::Record;
pub(crate) use self::runner::Runners;
use crate::{
    Context, Error, Request, Response, Result, Route,
    route::{Extension, Runner},
    server::Shared,
};

pub(crate) fn extension() -> Extension {
    Extension {
        id: Task::EXTENSION.into(),
        settings: json!({}),
        filter: Some("taskIds"),
        built_in: Some(methods),
    }
}

fn methods() -> Vec<Route> {
    let handler = |ctx: Context| async move {
        answer(ctx.round.shared(), ctx.request()).await.map_err(|error| match error.of_store() {
            // Each of these requests may be sent again.
            Some(_) => {
                RpcError::new(RpcError::BUSY, error.for_request(crate::error::Mask::All).message)
                    .into()
            }
            None => error,
        })
    };
    let names = [method::GET_TASK, method::UPDATE_TASK, method::CANCEL_TASK];
    names.map(|name| Route::built_in(name, handler)).into()
}

impl Route {
    /// Runs this tool as a task for clients that follow tasks, and as an ordinary call for others.
    pub fn task(self) -> Self {
        self.with_runner(|_| {})
    }

    /// Runs this tool as a task, and refuses clients that do not follow tasks.
    pub fn task_required(self) -> Self {
        self.with_runner(|runner| runner.is_required = true)
    }

    /// Starts this tool's task only when it commits, so that it asks before the task exists.
    pub fn ask_first(self) -> Self {
        self.with_runner(|runner| runner.asks_first = true)
    }

    fn with_runner(mut self, adjust: fn(&mut Runner)) -> Self {
        adjust(self.runner.get_or_insert(Runner {
            extension,
            run: |options, round, attempt| Box::pin(runner::start(options, round, attempt)),
            is_required: false,
            asks_first: false,
        }));
        self
    }
}

async fn answer(shared: &Shared, request: &Request) -> Result<Response> {
    request.require_extension(Task::EXTENSION)?;
    let id = request.named_target("taskId")?;
    // Another caller's task is refused like one that does not exist.
    let is_theirs = |record: &Record| record.owner.is(request.caller());
    let record = match request.method() {
        method::UPDATE_TASK => {
            let text = request.field(Field::InputResponses).unwrap_or("null");
            let responses: JsonObject = json::exact(text).map_err(|error| {
                RpcError::invalid_params(format!("`inputResponses` must be an object: {error}"))
            })?;
            Record::change(shared, id, |record| {
                is_theirs(record) && record.take_answers(&responses)
            })
            .await?
        }
        method::CANCEL_TASK => {
            // The result of one that is acting is still to be had.
            let cancel = |record: &mut Record| {
                is_theirs(record) && record.may_be_stopped() && record.end(TaskStatus::CANCELLED)
            };
            Record::change(shared, id, cancel).await?
        }
        _ => Record::change(shared, id, Record::lapse).await?,
    };
    let record = record
        .filter(is_theirs)
        .ok_or_else(|| Error::not_found("There is no such task, or it has expired"))?;
    if request.method() != method::GET_TASK {
        shared.tasks.wake(id);
        // Its runner would notice within a second anyway.
        #[cfg(feature = "http")]
        let _ = shared.tell_replicas(crate::replica::Message::Task(id.to_owned())).await;
        return Response::from_json(request, "{}");
    }
    Response::from_json(request, json::text(&record.into_task()))
}
