//! What differs between the eras: opening a connection, input rounds and subscriptions.
//!
//! With `wire` in the core crate, these are the only modules that know of revisions.

mod detect;
mod legacy;
mod modern;

use std::{collections::BTreeMap, sync::Arc};

use mcplane_core::{
    Era, Revision,
    jsonrpc::{Notification, Payload},
    types::{Change, Implementation, InputRequest, JsonObject, ServerCapabilities, Task},
    wire,
};

pub(crate) use self::detect::open;
use crate::{
    ClientError, Subscription,
    connection::{Connection, Options},
    error::Result,
    handler::Answerer,
    routing::Routing,
    subscription::Listeners,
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

/// A connection whose era is settled.
pub(crate) struct Session {
    pub connection: Connection,
    pub greeting: Greeting,
    /// What each request carries in `_meta`, as JSON members.
    meta: String,
    /// Keeps a legacy `resources/unsubscribe` from overtaking a later `resources/subscribe`.
    subscribing: tokio::sync::Mutex<()>,
    /// Counts the legacy sessions that have been opened in place of ended ones.
    revivals: std::sync::atomic::AtomicU64,
    reviving: tokio::sync::Mutex<()>,
    itself: std::sync::Weak<Self>,
}

impl Session {
    pub fn new(connection: Connection, greeting: Greeting) -> Arc<Self> {
        connection.set_revision(greeting.revision);
        let meta = match greeting.revision.era() {
            Era::Legacy => String::new(),
            _ => {
                modern::meta(&connection.settings, &*connection.settings.handler, greeting.revision)
            }
        };
        Arc::new_cyclic(|itself| Self {
            itself: itself.clone(),
            connection,
            greeting,
            meta,
            subscribing: Default::default(),
            revivals: 0.into(),
            reviving: Default::default(),
        })
    }

    /// Makes a request, with as many rounds of input as it takes.
    pub async fn request(&self, method: &str, params: &str, options: &Options) -> Result<Reply> {
        match self.greeting.revision.era() {
            Era::Legacy => legacy::request(self, method, params, options).await.map(Reply::Result),
            _ => modern::request(self, method, params, options).await,
        }
    }

    /// Makes a request that cannot become a task.
    pub async fn result(&self, method: &str, params: &str, options: &Options) -> Result<Payload> {
        match self.request(method, params, options).await? {
            Reply::Result(result) => Ok(result),
            Reply::Task(_) => Err(ClientError::unreadable(method, "it is a task")),
        }
    }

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

    pub async fn subscribe(self: &Arc<Self>, changes: Vec<Change>) -> Result<Subscription> {
        match self.greeting.revision.era() {
            Era::Legacy => legacy::subscribe(self, changes).await,
            _ => modern::subscribe(self, changes).await,
        }
    }
}

/// Acts on an acknowledgement or cancellation, which concerns subscriptions in the modern era.
pub(crate) fn steer_subscription(listeners: &Listeners, era: Era, notification: &Notification) {
    if era == Era::Modern {
        modern::steer(listeners, notification);
    }
}
