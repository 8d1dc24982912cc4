//! Tasks: calls that go on after their response (the extension `io.modelcontextprotocol/tasks`).

use std::collections::BTreeMap;

use super::{ClientCapabilities, InputRequest, JsonObject, RpcError};

vocabulary! {
    /// Where a task stands.
    pub struct TaskStatus {
        /// It is running.
        WORKING = "working",
        /// It waits for answers.
        INPUT_REQUIRED = "input_required",
        /// It has a result, which may be a tool's failure.
        COMPLETED = "completed",
        /// It ended with a protocol error.
        FAILED = "failed",
        /// It was cancelled.
        CANCELLED = "cancelled",
    }
}

object! {
    /// The state of a task.
    pub struct Task {
        required {
            /// Its unguessable id.
            task_id: String,
            /// Where it stands.
            status: TaskStatus,
            /// When it began, in ISO 8601.
            created_at: String,
            /// When it last changed, in ISO 8601.
            last_updated_at: String,
            /// How long after its beginning it is forgotten, in milliseconds, if ever.
            ttl_ms: Option<i64>,
        }
        optional {
            /// Words on where it stands.
            status_message: String,
            /// How long to wait before asking again, in milliseconds.
            poll_interval_ms: i64,
            /// The questions that it waits on.
            input_requests: BTreeMap<String, InputRequest>,
            /// The result of a completed task.
            result: JsonObject,
            /// The error of a failed one.
            error: Box<RpcError>,
            /// Metadata.
            #[serde(rename = "_meta")]
            meta: JsonObject,
        }
    }
}

impl Task {
    /// The identifier of the extension.
    pub const EXTENSION: &str = "io.modelcontextprotocol/tasks";
}

/// How far a task has come. The protocol has only `statusMessage` for that, so mcplane adds the
/// figures in the task's `_meta`.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct TaskProgress {
    /// How much is done.
    pub progress: f64,
    /// How much there is to do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub total: Option<f64>,
    /// What is happening.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

impl TaskProgress {
    const KEY: &str = "mcplane/progress";

    /// A report whose message is cut if it is long, since it is stored.
    pub fn new(progress: f64, total: Option<f64>, message: Option<String>) -> Self {
        const LONGEST_MESSAGE: usize = 1024;
        Self {
            progress,
            total,
            message: message.map(|message| format!("{message:.LONGEST_MESSAGE$}")),
        }
    }

    /// The figures that a task carries, if its server is one of mcplane's.
    pub fn of(task: &Task) -> Option<Self> {
        serde_json::from_value(task.meta.as_ref()?.get(Self::KEY)?.clone()).ok()
    }

    /// Puts the figures in a task's `_meta`.
    pub fn attach_to(&self, mut task: Task) -> Task {
        task.meta.get_or_insert_default().insert(Self::KEY.into(), serde_json::json!(self));
        task
    }

    /// The report as a `statusMessage`.
    pub fn words(&self) -> String {
        match (&self.message, self.total) {
            (Some(message), _) => message.clone(),
            (None, Some(total)) => format!("{} of {total}", self.progress),
            (None, None) => format!("{} done", self.progress),
        }
    }
}

impl TaskStatus {
    /// Whether the task will not change again.
    pub fn is_final(&self) -> bool {
        [Self::COMPLETED, Self::FAILED, Self::CANCELLED].contains(self)
    }
}

impl ClientCapabilities {
    /// Adds tasks.
    #[must_use]
    pub fn with_tasks(mut self) -> Self {
        self.extensions
            .get_or_insert_default()
            .entry(Task::EXTENSION)
            .or_insert(JsonObject::new().into());
        self
    }

    /// Whether the client follows tasks.
    pub fn has_tasks(&self) -> bool {
        self.extensions.as_ref().is_some_and(|extensions| extensions.contains_key(Task::EXTENSION))
    }
}
