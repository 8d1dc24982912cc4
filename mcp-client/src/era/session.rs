//! A connection whose era is settled, and what both eras do with it.

use std::{collections::BTreeMap, sync::Arc};

use mcplane_core::{
    Revision,
    jsonrpc::Payload,
    types::{Implementation, InputRequest, JsonObject, ServerCapabilities, Task},
    wire,
};

use crate::{
    ClientError, connection::Connection, error::Result, handler::Answerer, routing::Routing,
};

/// What a server said of itself as the connection opened.
pub(crate) struct Greeting {
    pub revision: Revision,
    pub server: Option<Implementation>,
    pub capabilities: ServerCapabilities,
    pub instructions: Option<String>,
}

/// What a request came to.
pub(crate) enum Reply {
    Result(Payload),
    /// A call that goes on as a task.
    Task(Box<Task>),
}

pub(crate) struct Session {
    pub connection: Connection,
    pub greeting: Greeting,
    /// What each request carries in `_meta`, as JSON members.
    pub(super) meta: String,
    /// Keeps a legacy `resources/unsubscribe` from overtaking a later `resources/subscribe`.
    pub(super) subscribing: tokio::sync::Mutex<()>,
    /// Counts the legacy sessions that have been opened in place of ended ones.
    pub(super) revivals: std::sync::atomic::AtomicU64,
    pub(super) reviving: tokio::sync::Mutex<()>,
    pub(super) itself: std::sync::Weak<Self>,
}

impl Session {
    /// Has the handler answer questions, one after the other.
    pub async fn answers(
        &self,
        questions: BTreeMap<String, InputRequest>,
        handler: &Option<Arc<dyn Answerer>>,
    ) -> Result<JsonObject> {
        let (mut answers, limit) = (JsonObject::new(), self.connection.settings.max_time);
        for (key, question) in questions {
            let answer = handler
                .as_ref()
                .unwrap_or(&self.connection.inbox.handler)
                .answer(question, self.greeting.revision);
            let answer = tokio::time::timeout(limit, answer)
                .await
                .map_err(|_| ClientError::Timeout(limit))?;
            answers.insert(key, answer.map_err(|error| ClientError::Input(Box::new(error)))?);
        }
        Ok(answers)
    }

    /// Where tools' mirrored arguments are noted, if requests must carry them.
    pub fn mirrors(&self) -> Option<&Routing> {
        self.connection
            .routing
            .as_deref()
            .filter(|_| wire::has_routing_headers(self.greeting.revision))
    }
}
