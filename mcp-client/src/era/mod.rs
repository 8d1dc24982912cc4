//! What differs between the eras: opening a connection, input rounds and subscriptions.
//!
//! With `wire` in the core crate, these are the only modules that know of revisions.

mod detect;
mod legacy;
mod modern;
mod session;

use std::sync::Arc;

use mcplane_core::{Era, jsonrpc::Payload, types::Change};

pub(crate) use self::{
    detect::{after_exit, open},
    session::{Greeting, Reply, Session},
};
use crate::{
    ClientError, Subscription,
    connection::{Connection, Options},
    error::Result,
};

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

    pub async fn subscribe(self: &Arc<Self>, changes: Vec<Change>) -> Result<Subscription> {
        match self.greeting.revision.era() {
            Era::Legacy => legacy::subscribe(self, changes).await,
            _ => modern::subscribe(self, changes).await,
        }
    }
}
