//! A task as it is stored: JSON under `task:{id}`, with a `format` of 1.

use std::time::{Duration, SystemTime};

use mcplane_core::{
    answers::is_yes,
    types::{JsonObject, RpcError, Task, TaskProgress, TaskStatus},
};
use serde::{Deserialize, Serialize};

use crate::{Error, Result, caller::Owner, random, server::Shared, store::now_ms};

const FORMAT: u32 = 1;
/// How long after its replica has died a task fails.
const LEASE_MS: u64 = 15_000;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Record {
    format: u32,
    /// When it began, in milliseconds since 1970.
    started_ms: u64,
    #[serde(flatten)]
    pub owner: Owner,
    pub task: Task,
    /// The answers that have come in this round.
    pub responses: JsonObject,
    /// Whether its user has said yes or its handler has committed, so that it may be acting.
    pub committed: bool,
    /// On a replica: until when its runner has vouched for it, in milliseconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    lease_ms: Option<u64>,
    /// The figures behind its `statusMessage`. A replica that does not know them leaves them out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    progress: Option<TaskProgress>,
}

fn key(id: &str) -> String {
    format!("task:{id}")
}

fn timestamp() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}

impl Record {
    pub async fn create(shared: &Shared, owner: Owner, committed: bool) -> Result<Self> {
        let ttl = mcplane_core::types::CacheHint::private(shared.limits.task_time).ttl_ms();
        let task = Task::new(random::id(), TaskStatus::WORKING, timestamp(), timestamp(), ttl);
        let (started_ms, lease_ms) = (now_ms(), None::<u64>);
        #[cfg(feature = "http")]
        let lease_ms = shared.replica().map(|_| started_ms + LEASE_MS).or(lease_ms);
        let record = Self {
            format: FORMAT,
            started_ms,
            owner,
            task,
            responses: JsonObject::new(),
            committed,
            lease_ms,
            progress: None,
        };
        let (key, bytes) = (key(&record.task.task_id), record.bytes());
        shared.store.put(&key, bytes, record.time_left()).await.map_err(Error::store)?;
        Ok(record)
    }

    /// Applies `edit`, which says whether it changed anything, and gives the record as it then is.
    pub async fn change(
        shared: &Shared,
        id: &str,
        edit: impl Fn(&mut Self) -> bool,
    ) -> Result<Option<Self>> {
        let (store, key) = (&shared.store, key(id));
        while let Some(stored) = store.get(&key).await.map_err(Error::store)? {
            let mut record: Self = mcplane_core::json::parse(&stored).map_err(Error::internal)?;
            if record.format != FORMAT {
                return Err(Error::internal(format!(
                    "a task has the unknown format {}",
                    record.format
                )));
            }
            let before = record.task.clone();
            if !edit(&mut record) {
                return Ok(Some(record));
            }
            if record.task != before {
                record.task.last_updated_at = timestamp();
            }
            let swap =
                store.compare_and_swap(&key, Some(&stored), record.bytes(), record.time_left());
            if swap.await.map_err(Error::store)? {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    fn bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        mcplane_core::jsonrpc::encode::append(&mut bytes, self);
        bytes
    }

    fn age(&self) -> Duration {
        Duration::from_millis(now_ms().saturating_sub(self.started_ms))
    }

    fn time_left(&self) -> Duration {
        let ttl =
            self.task.ttl_ms.map_or(Duration::MAX, |ttl| Duration::from_millis(ttl.unsigned_abs()));
        ttl.saturating_sub(self.age())
    }

    /// The task as a client gets it. The longer it has run, the less often it is worth polling.
    pub fn into_task(self) -> Task {
        let interval = (self.age().as_millis() / 10).clamp(50, 5000) as i64;
        let task = self.task.poll_interval_ms(interval);
        match self.progress {
            Some(progress) => progress.attach_to(task),
            None => task,
        }
    }

    /// Says how far the task has come, unless it has ended or has come further.
    pub fn report(&mut self, progress: &TaskProgress) -> bool {
        let is_news = !self.task.status.is_final()
            && self.progress.as_ref().is_none_or(|last| last.progress < progress.progress);
        if is_news {
            (self.task.status_message, self.progress) =
                (Some(progress.words()), Some(progress.clone()));
        }
        is_news
    }

    /// Takes the answers to open questions, and ignores any others.
    pub fn take_answers(&mut self, responses: &JsonObject) -> bool {
        let Some(open) = &mut self.task.input_requests else { return false };
        let answers = responses.iter().filter(|(key, _)| open.remove(*key).is_some());
        self.responses.extend(answers.map(|(key, answer)| (key.clone(), answer.clone())));
        if open.is_empty() {
            self.withdraw_questions();
        }
        true
    }

    /// Lets the handler go on with the answers that have come. It says whether any question was open.
    pub fn withdraw_questions(&mut self) -> bool {
        let were_open = self.task.input_requests.take().is_some();
        if were_open {
            self.task.status = TaskStatus::WORKING;
            self.committed |= self.responses.values().any(is_yes);
        }
        were_open
    }

    /// Whether it can be stopped without cutting an act in half.
    pub fn may_be_stopped(&self) -> bool {
        !self.committed || self.task.input_requests.is_some()
    }

    /// Vouches for the task a while longer, if that is due.
    pub fn renew(&mut self) -> bool {
        let due = self.lease_ms.as_mut().filter(|lease| **lease < now_ms() + LEASE_MS * 2 / 3);
        due.map(|lease| *lease = now_ms() + LEASE_MS).is_some()
    }

    /// Fails the task if nobody vouches for it any more.
    pub fn lapse(&mut self) -> bool {
        let ends =
            self.lease_ms.is_some_and(|lease| lease < now_ms()) && self.end(TaskStatus::FAILED);
        if ends {
            self.task.error = Some(Box::new(RpcError::internal(
                "The server that ran the task is gone. The task may have had its effect",
            )));
        }
        ends
    }

    /// Gives the task its final status, unless it has one.
    pub fn end(&mut self, status: TaskStatus) -> bool {
        let is_open = !self.task.status.is_final();
        if is_open {
            (self.task.status, self.task.input_requests) = (status, None);
            self.task.status_message = None;
            self.responses.clear();
        }
        is_open
    }
}
