//! Lets a caller follow a server's task, under an id of the gateway's that only that caller can use.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, Mutex},
    time::Duration,
};

use mcplane_core::{
    json::{self, RawObject},
    method,
    types::{CallToolResult, InputRequest, RpcError, Task, TaskStatus},
};
use mcplane_runtime::task::lock;
use mcplane_server::{Caller, Error, Result};
use serde_json::json;
use tokio::time::Instant;

use super::errors::passed_on;
use crate::{
    HostError,
    pipeline::{Address, Pipeline, Request, TaskOrigin, name_the_asker},
};

/// Limits the tasks that callers follow themselves. Past the limit, the gateway follows the task, and answers
/// with its result.
const MOST_TASKS: usize = 16_384;
const MOST_OF_A_CALLER: usize = 1024;
const LONGEST_ID: usize = 4096;
const LONGEST_LIFE: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
pub(super) struct Tasks(Mutex<Table>);

#[derive(Default)]
struct Table {
    tasks: HashMap<String, Relayed>,
    expiries: BTreeSet<(Instant, String)>,
    /// How many tasks and places each principal has.
    shares: HashMap<String, usize>,
    taken: usize,
}

#[derive(Clone)]
struct Relayed {
    principal: String,
    origin: TaskOrigin,
    /// The server's id for it, as JSON text.
    own_id: String,
}

/// Room for the task that a call may become.
pub(super) struct Place {
    tasks: Arc<Tasks>,
    /// `None` once a task has taken the place.
    principal: Option<String>,
}

impl Table {
    fn free(&mut self, principal: &str) {
        self.taken -= 1;
        self.shares.entry(principal.to_owned()).and_modify(|count| *count -= 1);
        if self.shares.get(principal) == Some(&0) {
            self.shares.remove(principal);
        }
    }

    fn forget_expired(&mut self) {
        while self.expiries.first().is_some_and(|(end, _)| *end <= Instant::now()) {
            if let Some(task) = self.expiries.pop_first().and_then(|(_, id)| self.tasks.remove(&id))
            {
                self.free(&task.principal);
            }
        }
    }
}

fn random_id() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| Error::internal(error.to_string()))?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

/// A task's JSON as its caller gets it.
fn renamed(text: &str, id: &str, server: &str) -> String {
    let mut task = RawObject::parse(text).unwrap_or_default();
    if task.get("taskId").is_some() {
        task.set("taskId", json!(id));
    }
    let questions = task.get("inputRequests").map(json::decode::<BTreeMap<String, InputRequest>>);
    if let Some(Ok(mut questions)) = questions {
        for question in questions.values_mut() {
            name_the_asker(server, question);
        }
        task.set("inputRequests", json!(questions));
    }
    task.to_string()
}

impl Tasks {
    /// Forgets the tasks that have expired, which would keep their servers running. Says how many are left.
    pub fn sweep(&self) -> usize {
        let mut table = lock(&self.0);
        table.forget_expired();
        table.tasks.len()
    }

    pub fn has_any_of(&self, principal: &str) -> bool {
        lock(&self.0).shares.contains_key(principal)
    }

    pub fn forget_all_of(&self, principal: &str) {
        let mut table = lock(&self.0);
        for _ in 0..table.tasks.extract_if(|_, task| task.principal == principal).count() {
            table.free(principal);
        }
    }

    /// Lets the server of the task `id` become idle, if `news` of it says that it is over.
    fn release_if_over(&self, id: &str, method: &str, news: &str) {
        let status =
            json::member(news, "status").and_then(|it| json::decode::<TaskStatus>(it).ok());
        if (method == method::CANCEL_TASK || status.is_some_and(|it| it.is_final()))
            && let Some(task) = lock(&self.0).tasks.get_mut(id)
        {
            task.origin.lease = None;
        }
    }

    /// With no room, the gateway follows the task itself and the caller waits for its result.
    pub fn reserve(self: &Arc<Self>, principal: &str) -> Option<Place> {
        let mut table = lock(&self.0);
        table.forget_expired();
        if table.taken >= MOST_TASKS || table.shares.get(principal) >= Some(&MOST_OF_A_CALLER) {
            return None;
        }
        table.taken += 1;
        *table.shares.entry(principal.to_owned()).or_default() += 1;
        Some(Place { tasks: self.clone(), principal: Some(principal.to_owned()) })
    }

    /// Passes on a request about a task.
    pub async fn relay(&self, pipeline: &Pipeline, request: Request<'_>) -> Result<String> {
        if method::known(request.method).is_none() {
            return Err(RpcError::method_not_found(request.method).into());
        }
        let mut params = RawObject::parse(request.params).unwrap_or_default();
        let id = params.text("taskId").unwrap_or_default().into_owned();
        let task = {
            let mut table = lock(&self.0);
            table.forget_expired();
            table.tasks.get(&id).cloned()
        };
        // Another caller's task is refused like one that does not exist.
        let task =
            task.filter(|task| task.principal == request.caller.map_or("", Caller::principal));
        let Some(Relayed { origin, own_id, .. }) = task else {
            pipeline.turn_away(&request).await;
            return Err(Error::not_found("There is no such task, or it has expired"));
        };
        params.set("taskId", own_id);
        let (server, params) = (&origin.server, &params.to_string());
        let request =
            Request { address: Address::Server(server), params, task: Some(&origin), ..request };
        let news = match pipeline.request(&request).await {
            Ok(passed) => renamed(&passed.text, &id, server),
            // The task ends as its call would have.
            Err(HostError::BadResult(message)) if request.method == method::GET_TASK => {
                let now =
                    humantime::format_rfc3339_millis(std::time::SystemTime::now()).to_string();
                let mut task = json!(Task::new(&id, TaskStatus::COMPLETED, &now, &now, None));
                task["result"] = json!(CallToolResult::error(message));
                task.to_string()
            }
            Err(error) => return Err(passed_on(request.method, error)),
        };
        self.release_if_over(&id, request.method, &news);
        Ok(news)
    }
}

impl Place {
    /// Takes the task that a call has become, and gives it as its caller gets it.
    pub fn fill(mut self, origin: TaskOrigin, task: &str) -> Result<String> {
        let own_id = json::member(task, "taskId").filter(|id| id.len() <= LONGEST_ID);
        let own_id = own_id.ok_or_else(|| {
            Error::tool("The call has started, and its task's id is too long to keep.")
        })?;
        let life =
            json::member(task, "ttlMs").and_then(|ms| ms.parse().ok()).map(Duration::from_millis);
        let (id, end) =
            (random_id()?, Instant::now() + life.unwrap_or(LONGEST_LIFE).min(LONGEST_LIFE));
        let (text, mut table) = (renamed(task, &id, &origin.server), lock(&self.tasks.0));
        let principal = self.principal.take().unwrap_or_default();
        table.expiries.insert((end, id.clone()));
        table.tasks.insert(id, Relayed { principal, origin, own_id: own_id.to_owned() });
        Ok(text)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if let Some(principal) = &self.principal {
            lock(&self.tasks.0).free(principal);
        }
    }
}
