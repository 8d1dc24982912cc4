//! The experimental tasks of 2025-11-25. A tool that runs in no other way is called as one and followed to
//! its end, so that its caller sees an ordinary call.

use std::{sync::Weak, time::Duration};

use mcplane_core::{
    json::{self, RawObject},
    jsonrpc::Payload,
    method,
    types::{Progress, Tool},
};
use mcplane_runtime::task::lock;
use serde_json::{Value, json};

use super::{OpenConnection, legacy::request};
use crate::{ClientError, connection::Options, decode, error::Result};

impl OpenConnection {
    fn has_legacy_tasks(&self) -> bool {
        self.greeting
            .capabilities
            .extra
            .get("tasks")
            .is_some_and(|it| it.pointer("/requests/tools/call").is_some())
    }

    /// Whether the tools must be listed before one is called, to learn which need a task.
    pub fn lacks_task_tools(&self) -> bool {
        self.has_legacy_tasks() && lock(&self.task_tools).is_none()
    }

    pub fn note_task_tools(&self, tools: &[Tool]) {
        let needs_task = |tool: &&Tool| {
            tool.extra.get("execution").is_some_and(|it| it["taskSupport"] == "required")
        };
        *lock(&self.task_tools) =
            Some(tools.iter().filter(needs_task).map(|tool| tool.name.clone()).collect());
    }

    pub(super) fn needs_legacy_task(&self, params: &str) -> bool {
        let name = || json::member(params, "name").and_then(json::string).unwrap_or_default();
        self.has_legacy_tasks()
            && lock(&self.task_tools).as_ref().is_some_and(|all| all.contains(&*name()))
            // A caller who asks for a task follows it too.
            && json::member(params, "task").is_none()
    }
}

/// Cancels a task whose call has been given up. It holds the parameters that name the task.
struct Unfinished(Weak<OpenConnection>, Option<String>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let (Some(session), Some(params), Ok(runtime)) =
            (self.0.upgrade(), self.1.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(async move {
                request(&session, method::CANCEL_TASK, &params, &Options::default()).await
            });
        }
    }
}

pub(super) async fn call(
    session: &OpenConnection,
    params: &str,
    options: &Options,
) -> Result<Payload> {
    let mut params = RawObject::parse(params).unwrap_or_default();
    params.set("task", "{}");
    let started = request(session, method::CALL_TOOL, &params.to_string(), options).await?;
    let task = json::member(started.get(), "task").and_then(|it| json::decode::<Value>(it).ok());
    let Some(mut task) = task.filter(|task| task["taskId"].is_string()) else { return Ok(started) };
    let (about, limit) =
        (json!({ "taskId": task["taskId"] }).to_string(), session.connection.settings.max_time);
    let mut unfinished = Unfinished(session.itself.clone(), Some(about.clone()));
    let following = async {
        let (mut said, mut reports) = (Value::Null, 0.0);
        while task["status"] == "working" {
            if let Some((tracker, words)) = options
                .tracker
                .as_ref()
                .zip(task["statusMessage"].as_str())
                .filter(|it| said != it.1)
            {
                (said, reports) = (json!(words), reports + 1.0);
                tracker.report(Progress::new("task", reports).message(words));
            }
            tokio::time::sleep(Duration::from_millis(
                task["pollInterval"].as_u64().unwrap_or(1000).clamp(10, 10_000),
            ))
            .await;
            task = decode::control(
                method::GET_TASK,
                &request(session, method::GET_TASK, &about, &Options::default()).await?,
            )?;
        }
        if task["status"] == "cancelled" {
            return Err(ClientError::TaskCancelled);
        }
        // This waits for the task's end, and its questions come meanwhile.
        request(
            session,
            "tasks/result",
            &about,
            &Options { timeout: Some(limit), ..Options::default() },
        )
        .await
    };
    let outcome =
        tokio::time::timeout(limit, following).await.map_err(|_| ClientError::Timeout(limit))?;
    unfinished.1.take_if(|_| {
        matches!(outcome, Ok(_) | Err(ClientError::TaskCancelled | ClientError::Rpc(_)))
    });
    outcome
}
