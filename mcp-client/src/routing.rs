//! What a client and its HTTP transport tell each other beside messages.
#![cfg_attr(not(feature = "http"), expect(dead_code))]

use std::{
    collections::HashMap,
    sync::{Mutex, Weak},
};

use mcplane_core::{Revision, header::Mirror, wire};
use mcplane_runtime::task::lock;
use tokio::sync::watch;

use crate::inbox::Inbox;

/// What befell a legacy session's stream of changes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Gap {
    /// It was opened again without resuming, so changes may have been missed.
    #[default]
    Missed,
    /// The server no longer knows the session.
    SessionEnded,
}

#[derive(Default)]
pub(crate) struct Routing {
    /// The revision, once it is settled.
    pub revision: Mutex<Option<Revision>>,
    /// The mirrored arguments of each tool that has any, once the tools have been listed.
    pub mirrors: Mutex<Option<HashMap<String, Vec<Mirror>>>>,
    /// Keeps the first calls from all listing the tools.
    pub listing: tokio::sync::Mutex<()>,
    pub gaps: watch::Sender<Gap>,
    pub inbox: Mutex<Weak<Inbox>>,
}

impl Routing {
    #[cfg(feature = "auth")]
    pub fn inbox(&self) -> Option<std::sync::Arc<Inbox>> {
        lock(&self.inbox).upgrade()
    }

    pub fn has_routing_headers(&self) -> bool {
        lock(&self.revision).is_some_and(wire::has_routing_headers)
    }
}
