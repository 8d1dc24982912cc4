//! Keeps lists and resources for as long as their server says that they stay fresh.
//!
//! One client has one set of credentials, so private results may be kept too.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use mcplane_core::{json, jsonrpc::Payload, method, types::Change};
use mcplane_runtime::task::{after, lock};
use tokio::time::Instant;

pub(crate) struct Cache {
    limit: usize,
    state: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    /// Results under the change that outdates them, then under their request.
    entries: HashMap<Change, HashMap<String, (String, Instant)>>,
    bytes: usize,
    /// Counts changes, so that a result which one of them overtook is not kept.
    changes: u64,
}

/// The place of one request's result.
pub(crate) struct Slot<'a> {
    cache: &'a Cache,
    topic: Change,
    request: String,
    changes: u64,
}

fn weight(request: &str, result: &str) -> usize {
    2 * request.len() + result.len() + 256
}

impl Cache {
    pub fn new(limit: usize) -> Self {
        Self { limit, state: Mutex::default() }
    }

    pub fn slot(&self, method: &str, params: &str) -> Option<Slot<'_>> {
        let topic = match method {
            method::LIST_TOOLS => Change::Tools,
            method::LIST_PROMPTS => Change::Prompts,
            method::LIST_RESOURCES | method::LIST_TEMPLATES => Change::Resources,
            method::READ_RESOURCE => {
                Change::Resource(json::string(json::member(params, "uri")?)?.into_owned())
            }
            _ => return None,
        };
        Some(Slot {
            cache: self,
            topic,
            request: [method, params].concat(),
            changes: lock(&self.state).changes,
        })
    }

    pub fn forget(&self, change: &Change) {
        let mut state = lock(&self.state);
        state.changes += 1;
        for (request, (result, _)) in state.entries.remove(change).unwrap_or_default() {
            state.bytes -= weight(&request, &result);
        }
    }

    pub fn clear(&self) {
        let mut state = lock(&self.state);
        *state = Entries { changes: state.changes + 1, ..Entries::default() };
    }
}

impl Slot<'_> {
    pub fn get(&self) -> Option<Payload> {
        let state = lock(&self.cache.state);
        let (result, stale_at) = state.entries.get(&self.topic)?.get(&self.request)?;
        (Instant::now() < *stale_at).then(|| result.clone().into())
    }

    pub fn fill(self, result: &Payload) {
        let ttl = json::member(result.get(), "ttlMs").and_then(|ttl| ttl.parse().ok());
        let Some(ttl @ 1..) = ttl else { return };
        let (size, mut state) = (weight(&self.request, result.get()), lock(&self.cache.state));
        if state.changes != self.changes || size > self.cache.limit {
            return;
        }
        if state.bytes + size > self.cache.limit {
            (state.entries, state.bytes) = Default::default();
        }
        state.bytes += size;
        let entry = (result.get().to_owned(), after(Instant::now(), Duration::from_millis(ttl)));
        if let Some((old, _)) =
            state.entries.entry(self.topic).or_default().insert(self.request.clone(), entry)
        {
            state.bytes -= weight(&self.request, &old);
        }
    }
}
