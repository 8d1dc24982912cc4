//! Follows a call that goes on as a task.

use std::{collections::HashSet, fmt, sync::Arc, time::Duration};

use mcplane_core::{
    json,
    jsonrpc::Payload,
    method,
    types::{CallToolResult, JsonObject, Progress, Task, TaskProgress, TaskStatus},
};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    ClientError, connection::Options, decode, era::OpenConnection, error::Result,
    handler::Answerer, inbox::Tracker,
};

/// What [`Client::start`](crate::Client::start) returns: the result of a call, or its task.
///
/// A call has either finished or not, so this enum will never get a third variant.
#[derive(Debug)]
pub enum Started {
    /// The call has finished, with this result.
    Done(CallToolResult),
    /// The call goes on as a task.
    Task(TaskHandle),
}

/// A call that runs in the background on a server. Dropping the handle leaves the task running.
/// [`Client::start`](crate::Client::start) has an example.
#[derive(Clone)]
pub struct TaskHandle {
    session: Arc<OpenConnection>,
    id: String,
    handler: Option<Arc<dyn Answerer>>,
    tracker: Option<Arc<Tracker>>,
}

/// A task's status, and its result as the server wrote it.
struct Snapshot {
    task: Task,
    result: Option<String>,
}

impl TaskHandle {
    pub(crate) fn new(session: Arc<OpenConnection>, id: String) -> Self {
        Self { session, id, handler: None, tracker: None }
    }

    /// The id, with which [`Client::task`](crate::Client::task) finds the task again.
    pub fn id(&self) -> &str {
        &self.id
    }

    async fn request(&self, method: &str, mut params: Value) -> Result<Payload> {
        params["taskId"] = json!(self.id);
        self.session.result(method, &params.to_string(), &Options::default()).await
    }

    /// Fetches the task's present state.
    pub async fn status(&self) -> Result<Task> {
        decode::result(method::GET_TASK, &self.request(method::GET_TASK, json!({})).await?)
    }

    async fn snapshot(&self) -> Result<Snapshot> {
        let status = self.request(method::GET_TASK, json!({})).await?;
        let result = json::member(status.get(), "result").map(str::to_owned);
        Ok(Snapshot { task: decode::control(method::GET_TASK, &status)?, result })
    }

    /// Asks the server to stop the task. It may be too late for that.
    pub async fn cancel(&self) -> Result<()> {
        self.request(method::CANCEL_TASK, json!({})).await.map(drop)
    }

    /// Waits for the result, and has the client's handler answer the task's questions meanwhile.
    pub async fn result(&self) -> Result<CallToolResult> {
        decode::result(method::GET_TASK, &self.wait(self.snapshot().await?).await?)
    }

    /// Sends the answers that the server does not have yet, and after a `pause` gets the status.
    async fn look_again(&self, unsent: &mut JsonObject, pause: Duration) -> Result<Snapshot> {
        let sent = if unsent.is_empty() {
            Ok(())
        } else {
            self.request(method::UPDATE_TASK, json!({ "inputResponses": unsent }))
                .await
                .map(|_| unsent.clear())
        };
        tokio::time::sleep(pause).await;
        sent?;
        self.snapshot().await
    }

    /// Reports how far the task has come, if that is news. Where a server gives only words, the
    /// reports are numbered.
    fn report(&self, task: &Task, last: &mut Option<TaskProgress>) {
        let Some(tracker) = &self.tracker else { return };
        let done = last.as_ref().map(|last| last.progress);
        let numbered = || {
            let is_news =
                |words: &&String| last.as_ref().is_none_or(|last| last.words() != **words);
            let message = Some(task.status_message.as_ref().filter(is_news)?.clone());
            Some(TaskProgress { progress: done.unwrap_or(0.0) + 1.0, total: None, message })
        };
        if let Some(now) =
            TaskProgress::of(task).or_else(numbered).filter(|now| Some(now.progress) > done)
        {
            let mut progress = Progress::new("task", now.progress);
            (progress.total, progress.message) = (now.total, now.message.clone());
            tracker.report(progress);
            *last = Some(now);
        }
    }

    async fn wait(&self, Snapshot { mut task, result: mut text }: Snapshot) -> Result<Payload> {
        let (settings, mut answered) = (&self.session.connection.settings, HashSet::new());
        let (mut last_heard, mut rounds, mut unsent) = (Instant::now(), 0, JsonObject::new());
        let mut last_report = None;
        loop {
            self.report(&task, &mut last_report);
            // The first word of a task may name its end and leave out what it came to.
            match (task.result.take(), task.error.take()) {
                _ if task.status == TaskStatus::CANCELLED => {
                    return Err(ClientError::TaskCancelled);
                }
                (Some(result), _) => {
                    return Ok(text.unwrap_or_else(|| Value::from(result).to_string()).into());
                }
                (_, Some(error)) => return Err(ClientError::Rpc(error)),
                _ => {}
            }
            let mut questions = task.input_requests.take().unwrap_or_default();
            questions.retain(|key, _| answered.insert(key.clone()));
            if !questions.is_empty() {
                rounds += 1;
                if rounds > settings.limits.input_rounds {
                    return Err(ClientError::Protocol(format!(
                        "the task still wanted input after {} rounds",
                        rounds - 1
                    )));
                }
                unsent.extend(self.session.answers(questions, &self.handler).await?);
                last_heard = Instant::now();
            }
            let was_final = task.status.is_final();
            let pause = Duration::from_millis(task.poll_interval_ms.unwrap_or(1000).max(10) as u64);
            match self.look_again(&mut unsent, pause).await {
                Ok(Snapshot { task: Task { result: None, error: None, .. }, .. }) if was_final => {
                    return Err(ClientError::unreadable(
                        method::GET_TASK,
                        "the task has ended with no result",
                    ));
                }
                Ok(newer) => (task, text, last_heard) = (newer.task, newer.result, Instant::now()),
                // The task outlives a connection, and asking after it does no harm.
                Err(error)
                    if error.is_transient()
                        && self.session.connection.peer.pending().closed().is_none()
                        && last_heard.elapsed() < settings.timeout => {}
                Err(error) => return Err(error),
            }
        }
    }
}

impl fmt::Debug for TaskHandle {
    /// Leaves out the id, which is all that it takes to read the task.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskHandle").finish_non_exhaustive()
    }
}

/// Waits for a task on behalf of a call. If the call is given up, so is the task.
pub(crate) async fn follow(
    session: &Arc<OpenConnection>,
    task: Task,
    Options { handler, tracker, .. }: Options,
) -> Result<Payload> {
    struct Unfinished(Option<TaskHandle>);

    impl Drop for Unfinished {
        fn drop(&mut self) {
            if let Some((handle, runtime)) =
                self.0.take().zip(tokio::runtime::Handle::try_current().ok())
            {
                runtime.spawn(async move { handle.cancel().await });
            }
        }
    }

    let (handle, limit) = (
        TaskHandle { session: session.clone(), id: task.task_id.clone(), handler, tracker },
        session.connection.settings.max_time,
    );
    let mut unfinished = Unfinished(Some(handle.clone()));
    let result = tokio::time::timeout(limit, handle.wait(Snapshot { task, result: None }))
        .await
        .map_err(|_| ClientError::Timeout(limit))??;
    unfinished.0 = None;
    Ok(result)
}
