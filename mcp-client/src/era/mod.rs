//! What differs between the eras: opening a connection, input rounds and subscriptions.
//!
//! With `wire` in the core crate, these are the only modules that know of revisions.

mod detect;
mod legacy;
mod modern;

use std::sync::Arc;

use mcplane_core::{
    Era, Revision,
    jsonrpc::{Notification, Payload},
    types::{Change, Implementation, ServerCapabilities},
};

pub(crate) use self::detect::open;
use crate::{
    Subscription,
    connection::{Connection, Options},
    error::Result,
    subscription::Listeners,
};

/// What a server said of itself as the connection opened.
pub(crate) struct Greeting {
    pub revision: Revision,
    pub server: Option<Implementation>,
    pub capabilities: ServerCapabilities,
    pub instructions: Option<String>,
}

/// A connection whose era is settled.
pub(crate) struct Session {
    pub connection: Connection,
    pub greeting: Greeting,
    /// What each request carries in `_meta`, as JSON members.
    meta: String,
    /// Keeps a legacy `resources/unsubscribe` from overtaking a later `resources/subscribe`.
    subscribing: tokio::sync::Mutex<()>,
}

impl Session {
    pub fn new(connection: Connection, greeting: Greeting) -> Self {
        connection.set_revision(greeting.revision);
        let meta = match greeting.revision.era() {
            Era::Legacy => String::new(),
            _ => modern::meta(&connection.settings, greeting.revision),
        };
        Self { connection, greeting, meta, subscribing: Default::default() }
    }

    /// Makes a request, with as many rounds of input as it takes.
    pub async fn request(&self, method: &str, params: &str, options: &Options) -> Result<Payload> {
        match self.greeting.revision.era() {
            Era::Legacy => legacy::request(self, method, params, options).await,
            _ => modern::request(self, method, params, options).await,
        }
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
