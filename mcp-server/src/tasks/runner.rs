//! Runs the handlers of this process's tasks, round after round, and keeps their records up to date.

use std::{
    collections::HashMap,
    future::poll_fn,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    task::Poll,
    time::Duration,
};

use mcplane_core::{
    types::{JsonObject, RpcError, Task, TaskProgress, TaskStatus},
    wire,
};
use mcplane_runtime::task::{BoxFuture, catch_panic, lock};
use serde_json::json;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use tracing::Instrument;

use super::record::Record;
#[cfg(feature = "browser")]
use crate::browser::{self, Browser};
use crate::{
    ContextError, Error, Result, Server,
    asking::{Begun, Round, Running, Supervisor, Suspension, Turn, nested_under},
    caller::Owner,
    response::Outcome,
    route::{Attempt, Runner},
    server::Shared,
};

/// The tasks that run in this process: counting, waking and stopping them.
#[derive(Default)]
pub(crate) struct Runners {
    pub places_taken: AtomicUsize,
    pub bells: Mutex<HashMap<String, Arc<Notify>>>,
    /// Each runner holds a receiver.
    pub stopping: watch::Sender<bool>,
}

impl Runners {
    /// Resolves when no task runs here.
    #[cfg(feature = "http")]
    pub async fn ended(&self) {
        self.stopping.closed().await;
    }

    /// Fails the tasks that are not acting, and waits for the others.
    #[cfg(feature = "http")]
    pub async fn stop(&self) {
        self.stopping.send_replace(true);
        lock(&self.bells).values().for_each(|bell| bell.notify_one());
        self.ended().await;
    }

    /// Tells a task's runner, if it is here, that its record has changed.
    pub fn wake(&self, id: &str) {
        lock(&self.bells).get(id).inspect(|bell| bell.notify_one());
    }
}

/// How often a runner looks for what another server, or time, did to its record.
const LOOK_EVERY: Duration = Duration::from_secs(1);

const ATTEMPTS_TO_FINISH: u32 = 60;

/// How often progress is written at once. What comes sooner waits for the runner's next look.
const REPORT_EVERY: Duration = Duration::from_millis(100);

/// What a task's handler reports to.
struct TaskSupervisor {
    server: Server,
    id: String,
    /// The last report that is not in the record yet, and when one was last written.
    unwritten: Mutex<(Option<TaskProgress>, Option<Instant>)>,
}

impl Supervisor for TaskSupervisor {
    /// A commit and a cancellation exclude each other.
    fn commit(&self) -> BoxFuture<'_, Result<(), ContextError>> {
        Box::pin(async move {
            let commit = |record: &mut Record| {
                record.committed = !record.task.status.is_final();
                record.committed
            };
            match Record::change(self.server.shared(), &self.id, commit).await {
                Ok(Some(record)) if record.committed => Ok(()),
                Ok(_) => Err(ContextError::refusal("The task was cancelled, or has expired")),
                Err(error) => Err(ContextError::internal(error.to_string())),
            }
        })
    }

    fn progress(
        &self,
        done: f64,
        total: Option<f64>,
        message: Option<String>,
    ) -> BoxFuture<'_, ()> {
        let mut unwritten = lock(&self.unwritten);
        unwritten.0 = Some(TaskProgress::new(done, total, message));
        let is_due = unwritten.1.is_none_or(|written| written.elapsed() >= REPORT_EVERY);
        Box::pin(async move {
            if is_due {
                self.write_progress().await;
            }
            // A handler that only reports must not keep its runner from hearing a cancellation.
            tokio::task::coop::consume_budget().await;
        })
    }
}

impl TaskSupervisor {
    async fn write_progress(&self) {
        let Some(progress) = lock(&self.unwritten).0.take() else { return };
        if let Err(error) =
            Record::change(self.server.shared(), &self.id, |it| it.report(&progress)).await
        {
            tracing::warn!(%error, "a task's progress cannot be recorded");
        }
        lock(&self.unwritten).1 = Some(Instant::now());
    }
}

/// A place among the running tasks.
struct Place(Arc<Shared>);

impl Place {
    fn take(server: &Server) -> Result<Self> {
        let place = Self(server.0.clone());
        let limit = place.0.limits.tasks;
        if place.0.tasks.places_taken.fetch_add(1, Ordering::Relaxed) >= limit {
            let message =
                format!("Too many tasks are running (the limit is {limit}); try again later");
            return Err(RpcError::new(RpcError::BUSY, message).into());
        }
        Ok(place)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.tasks.places_taken.fetch_sub(1, Ordering::Relaxed);
    }
}

struct RunningTask {
    shared: Arc<Shared>,
    /// The round in which the call became a task.
    first: Arc<Round>,
    attempt: Arc<Attempt>,
    id: String,
    bell: Arc<Notify>,
    stopping: watch::Receiver<bool>,
    _place: Place,
}

impl Drop for RunningTask {
    fn drop(&mut self) {
        lock(&self.shared.tasks.bells).remove(&self.id);
    }
}

/// Makes a call a task, if its client follows tasks.
pub(super) async fn start(options: Runner, round: Arc<Round>, attempt: Attempt) -> Result<Outcome> {
    match round.request.require_extension(Task::EXTENSION) {
        Err(refusal) if options.is_required => return Err(refusal),
        Err(_) => return attempt(round)?.await,
        Ok(_) => {}
    }
    let attempt = Arc::new(attempt);
    if options.asks_first {
        // It is a handler around the tool's own, so that it pauses with that, on the same replica.
        let waiting = Box::pin(start_at_commit(round.clone(), attempt));
        return Begun::New { handler: waiting, replays: false }.run(&round).await;
    }
    let running = attempt(round.clone())?;
    let place = Place::take(&round.server)?;
    let record = create_record(&round).await?;
    Ok(spawn(round, attempt, running, place, record))
}

/// Runs a call as an ordinary one until its handler commits.
async fn start_at_commit(outer: Arc<Round>, attempt: Arc<Attempt>) -> Result<Outcome> {
    let of_task = outer.inner(outer.request.clone(), None);
    nested_under(&outer, &of_task, outer.request.clone(), |round| {
        let (of_task, attempt) = (of_task.clone(), attempt.clone());
        async move {
            // A call holds no place while it is paused. Its answer works once, so it is not refused.
            let place = match Place::take(&round.server) {
                Err(full) if !round.request.is_resumed() => return Err(full),
                place => place.ok(),
            };
            let mut running = attempt(round)?;
            let before_commit = poll_fn(|cx| match running.as_mut().poll(cx) {
                Poll::Pending if of_task.is_committed() => Poll::Ready(None),
                poll => poll.map(Some),
            });
            if let Some(outcome) = before_commit.await {
                return outcome;
            }
            // It is acting now. If it cannot become a task, its caller waits for its result.
            let Some(place) = place else { return running.await };
            match create_record(&of_task).await {
                Ok(record) => Ok(spawn(of_task, attempt, running, place, record)),
                Err(error) => {
                    error.log();
                    running.await
                }
            }
        }
    })
    .await
}

async fn create_record(round: &Round) -> Result<Record> {
    Record::create(round.shared(), Owner::of(round.request.caller()), round.may_be_acting()).await
}

/// Has the task of `record` take over the handler that is `running` within `first`.
fn spawn(
    first: Arc<Round>,
    attempt: Arc<Attempt>,
    running: Running,
    place: Place,
    record: Record,
) -> Outcome {
    let server = first.server.clone();
    let stopping = server.shared().tasks.stopping.subscribe();
    let (id, bell) = (record.task.task_id.clone(), Arc::new(Notify::new()));
    lock(&server.shared().tasks.bells).insert(id.clone(), bell.clone());
    let shared = server.0.clone();
    let supervisor =
        Arc::new(TaskSupervisor { server, id: id.clone(), unwritten: Mutex::default() });
    first.supervise(supervisor.clone());
    let task = RunningTask { shared, first, attempt, id, bell, stopping, _place: place };
    tokio::spawn(task.run(running, supervisor).in_current_span());
    Outcome::Task(Box::new(record.into_task()))
}

impl RunningTask {
    /// Waits until the record is gone or final, or else `is_ready`.
    async fn watch(
        &self,
        supervisor: &TaskSupervisor,
        is_ready: fn(&Record) -> bool,
    ) -> Option<Record> {
        loop {
            let _ = tokio::time::timeout(LOOK_EVERY, self.bell.notified()).await;
            supervisor.write_progress().await;
            let stops = *self.stopping.borrow();
            let stop = |record: &mut Record| {
                let ends = stops && record.may_be_stopped() && record.end(TaskStatus::FAILED);
                if ends {
                    record.task.error = Some(Box::new(RpcError::internal("The server shut down")));
                }
                ends || record.renew()
            };
            match Record::change(&self.shared, &self.id, stop).await {
                Ok(None) => return None,
                Ok(Some(record)) if record.task.status.is_final() => return None,
                Ok(Some(record)) if is_ready(&record) => return Some(record),
                Ok(Some(_)) => {}
                Err(error) => tracing::warn!(%error, "a task's record cannot be read"),
            }
        }
    }

    async fn run(self, mut running: Running, supervisor: Arc<TaskSupervisor>) {
        let outcome = loop {
            let outcome = tokio::select! {
                biased;
                outcome = catch_panic(running) => outcome.unwrap_or_else(|panic| Err(Error::panic(panic))),
                _ = self.watch(&supervisor, |_| false) => return,
            };
            let Ok(Outcome::Suspended(asking)) = outcome else { break outcome };
            match self.ask(*asking, &supervisor).await {
                Ok(Some(turn)) => {
                    let round = self.first.another(Some(turn));
                    round.supervise(supervisor.clone());
                    // Starting runs the author's code too, such as a `Deserialize`.
                    let starting =
                        catch_panic(std::pin::pin!(async { (self.attempt)(round) })).await;
                    match starting.unwrap_or_else(|panic| Err(Error::panic(panic))) {
                        Ok(next) => running = next,
                        Err(error) => break Err(error),
                    }
                }
                Ok(None) => return,
                Err(error) => break Err(error),
            }
        };
        let mut ending = self.ending(outcome);
        for _ in 0..ATTEMPTS_TO_FINISH {
            let Err(error) = self.finish(ending.clone()).await else { return };
            tracing::warn!(%error, "a task's end cannot be recorded");
            match error.of_store().map(std::io::Error::kind) {
                Some(std::io::ErrorKind::StorageFull) if ending.is_ok() => {
                    ending = Err(Box::new(RpcError::internal(
                        "The task ran to its end, and the store has no room for its result",
                    )));
                }
                _ => tokio::time::sleep(LOOK_EVERY).await,
            }
        }
    }

    /// Gets the answers to a round of questions. There is no next turn if the task has ended.
    async fn ask(
        &self,
        mut asking: Suspension,
        supervisor: &TaskSupervisor,
    ) -> Result<Option<Box<Turn>>> {
        asking.admit(&self.shared)?;
        #[cfg(feature = "browser")]
        if let Some(browser) = browser::of(&self.first.server, &self.first.request)
            && browser::is_needed(&asking, &self.first.request)
        {
            return self.ask_in_browser(browser, asking, supervisor).await;
        }
        asking.fit(&self.first.request)?;
        // A key must not stand for two questions in the life of a task.
        let prefix = format!("{}:", asking.rounds);
        let pose = |record: &mut Record| {
            let is_posed = !record.task.status.is_final() && !asking.questions.is_empty();
            if is_posed {
                let questions =
                    asking.questions.iter().map(|(key, it)| (format!("{prefix}{key}"), it.clone()));
                record.task.input_requests = Some(questions.collect());
                record.task.status = TaskStatus::INPUT_REQUIRED;
                record.responses.clear();
            }
            is_posed
        };
        Record::change(&self.shared, &self.id, pose).await?;

        let has_answers = |record: &Record| record.task.input_requests.is_none();
        let answered = async { Ok(self.watch(supervisor, has_answers).await) };
        let waited = asking.wait(self.shared.limits.input_time, answered).await;
        let record = match waited.map_err(Error::tool)? {
            Some(record) => record,
            None => Record::change(&self.shared, &self.id, Record::withdraw_questions).await?,
        };
        let Some(record) = record.filter(|record| !record.task.status.is_final()) else {
            return Ok(None);
        };
        let unprefixed =
            |(key, answer): (String, _)| Some((key.strip_prefix(&prefix)?.to_owned(), answer));
        let answers: JsonObject = record.responses.into_iter().filter_map(unprefixed).collect();
        Ok(Some(asking.answered(Some(json!(answers).to_string()))))
    }

    #[cfg(feature = "browser")]
    async fn ask_in_browser(
        &self,
        browser: &Browser,
        asking: Suspension,
        supervisor: &TaskSupervisor,
    ) -> Result<Option<Box<Turn>>> {
        // A page does not pass through the record, which must know when the task may be stopped.
        let record = Record::change(&self.shared, &self.id, |_| false).await?;
        let was_acting = record.is_some_and(|record| record.committed);
        Record::change(&self.shared, &self.id, |it| std::mem::take(&mut it.committed)).await?;
        let turn = tokio::select! {
            turn = browser.ask(&self.first.server, &self.first.request, asking) => turn?,
            _ = self.watch(supervisor, |_| false) => return Ok(None),
        };
        if was_acting || turn.has_yes() {
            supervisor.commit().await?;
        }
        Ok(Some(turn))
    }

    /// The task's result, or the protocol error with which it fails.
    fn ending(&self, outcome: Result<Outcome>) -> Result<JsonObject, Box<RpcError>> {
        let masks = self.shared.mask(self.first.request.is_http());
        let mut result = match outcome {
            Ok(Outcome::Tool { result, .. }) => result,
            Ok(_) => unreachable!("a tool's attempt ends in a result or in questions"),
            Err(error) if error.is_panic() => return Err(error.for_request(masks)),
            Err(error) => Box::new(error.for_tool(masks)?),
        };
        wire::tool_result(&mut result, self.first.request.revision(), false);
        result.extra.insert("resultType".into(), "complete".into());
        Ok(serde_json::from_value(json!(result)).unwrap_or_default())
    }

    async fn finish(&self, mut ending: Result<JsonObject, Box<RpcError>>) -> Result<()> {
        if let Err(error) = &mut ending {
            wire::error(error, self.first.request.revision());
        }
        let end = |record: &mut Record| {
            let ends =
                record.end(if ending.is_ok() { TaskStatus::COMPLETED } else { TaskStatus::FAILED });
            (record.task.result, record.task.error) = (ending.clone().ok(), ending.clone().err());
            ends
        };
        Record::change(&self.shared, &self.id, end).await.map(drop)
    }
}
