//! Finds the handler for a legacy server's question, which does not say what call it belongs to.
//!
//! A call that has a handler of its own must never be answered for by another. So a question is
//! refused whenever it could belong to such a call and also to some other.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use mcplane_core::{method, types::RpcError};
use mcplane_runtime::task::lock;
use tokio::time::Instant;

use crate::handler::Answerer;

/// How long a call that was given up may still ask.
const AFTERMATH: Duration = Duration::from_secs(60);

/// The requests to a legacy server that may cause a question.
#[derive(Default)]
pub(crate) struct OpenCalls(Mutex<Table>);

#[derive(Default)]
struct Table {
    /// How many leave their questions to the client's handler.
    plain: usize,
    own_handlers: HashMap<u64, Arc<dyn Answerer>>,
    last_id: u64,
    /// When a call with a handler of its own last ended with no response.
    given_up: Option<Instant>,
    /// The same for any other call.
    plain_given_up: Option<Instant>,
}

/// Counts a call as open until it is dropped.
pub(crate) struct OpenCall<'a> {
    calls: &'a OpenCalls,
    /// Present if it has a handler of its own.
    id: Option<u64>,
    pub has_response: bool,
}

impl Drop for OpenCall<'_> {
    fn drop(&mut self) {
        let mut table = lock(&self.calls.0);
        let Some(id) = self.id else {
            table.plain -= 1;
            if !self.has_response {
                table.plain_given_up = Some(Instant::now());
            }
            return;
        };
        table.own_handlers.remove(&id);
        if !self.has_response {
            table.given_up = Some(Instant::now());
        }
    }
}

impl OpenCalls {
    pub fn open(&self, handler: Option<&Arc<dyn Answerer>>) -> OpenCall<'_> {
        let mut table = lock(&self.0);
        let mut id = None;
        if let Some(handler) = handler {
            table.last_id += 1;
            let own = *id.insert(table.last_id);
            table.own_handlers.insert(own, handler.clone());
        } else {
            table.plain += 1;
        }
        OpenCall { calls: self, id, has_response: false }
    }

    /// The handler of the call that a question has come for, or `None` if it is for the client's.
    pub fn handler_for(&self, method: &str) -> Result<Option<Arc<dyn Answerer>>, Box<RpcError>> {
        let table = lock(&self.0);
        let mut own = table.own_handlers.values();
        // A server asks for the roots of the session at any time, and not for a call.
        if method == method::LIST_ROOTS
            && own.clone().all(|handler| handler.capabilities().roots.is_none())
        {
            return Ok(None);
        }
        let is_recent = |moment: Option<Instant>| moment.is_some_and(|it| it.elapsed() < AFTERMATH);
        let cause =
            if is_recent(table.given_up) || (own.len() > 0 && is_recent(table.plain_given_up)) {
                "a call with another handler was given up within the last minute"
            } else if own.len() > 0 && own.len() + table.plain > 1 {
                "a call that has a handler of its own is running beside another"
            } else {
                return Ok(own.next().cloned());
            };
        Err(RpcError::internal(format!(
            "The client cannot tell which call this question belongs to, because {cause}"
        ))
        .into())
    }
}
