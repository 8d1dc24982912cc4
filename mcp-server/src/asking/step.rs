//! The steps of `once`, whose results a handler that replays finds in its journal.

use std::future::poll_fn;

use serde_json::Value;

use super::{Round, round::Busy};
use crate::ContextError;

/// The right to run a step. Unless it is recorded, its name is free again afterwards.
pub(crate) struct Step<'a> {
    round: &'a Round,
    name: Option<String>,
    _busy: Busy<'a>,
}

impl Round {
    /// The result of the step `name` from an earlier round, or else the right to run it.
    pub fn step(&self, name: &str) -> Result<Result<Value, Step<'_>>, ContextError> {
        let mut memory = self.memory();
        // The order in which steps are reached can differ between rounds, so it cannot tell them apart.
        if !memory.step_names.insert(name.to_owned()) {
            return Err(ContextError::internal(format!(
                "two `once` steps are called `{name}`; give each its own name"
            )));
        }
        let recorded = memory.journal().steps.get(name).cloned();
        drop(memory);
        Ok(recorded.ok_or_else(|| Step {
            round: self,
            name: Some(name.to_owned()),
            _busy: self.busy(),
        }))
    }
}

impl Step<'_> {
    pub async fn run<F: Future>(&self, step: F) -> F::Output {
        let mut step = std::pin::pin!(step);
        poll_fn(|cx| {
            let outer = std::mem::replace(&mut self.round.state().in_step, true);
            let poll = step.as_mut().poll(cx);
            self.round.state().in_step = outer;
            poll
        })
        .await
    }

    pub fn record(mut self, value: Value) {
        if let Some(name) = self.name.take() {
            self.round.memory().journal().steps.insert(name, value);
        }
    }
}

impl Drop for Step<'_> {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            self.round.memory().step_names.remove(name);
        }
    }
}
