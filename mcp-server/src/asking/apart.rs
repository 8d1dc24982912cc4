//! Runs a call for a handler that makes many, as a script does.
//!
//! Unlike a [nested](super::nested) handler, such a call shares no memory with the handler around it. It has its own
//! steps, journal and idempotency key, and only its questions go through that handler.

use std::sync::{
    Arc,
    atomic::{AtomicIsize, Ordering::Relaxed},
};

use super::{Round, Turn, nested::ask_through, round::Recipient};
use crate::{Request, Result, response::Outcome};

/// Marks such a call, and counts the handlers that have begun for it and not refused it.
#[derive(Clone, Default)]
pub(crate) struct Apart(Arc<AtomicIsize>);

impl Apart {
    pub fn note_start(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    pub fn note_refusal(&self) {
        self.0.fetch_sub(1, Relaxed);
    }

    pub fn may_have_acted(&self) -> bool {
        self.0.load(Relaxed) > 0
    }
}

/// Has `serve` answer `request`, in as many rounds as that takes.
pub(crate) async fn apart<F>(
    outer: &Round,
    mut request: Request,
    mut serve: impl FnMut(Arc<Round>) -> F,
) -> Result<Outcome>
where
    F: Future<Output = Result<Outcome>>,
{
    // The progress of many calls would not add up to that of one.
    request.insert(Recipient(Arc::default()));
    let mut turn: Option<Box<Turn>> = None;
    loop {
        let mut sent = request.clone();
        // The caller may have lost a right while the user was thinking.
        if let Some(caller) = outer.answering_caller() {
            sent.insert(caller);
        }
        if let Some(turn) = &turn {
            turn.mark(&mut sent);
        }
        match serve(Round::new(outer.server.clone(), sent, turn.take())).await? {
            Outcome::Suspended(asking) => turn = Some(Box::pin(ask_through(outer, *asking)).await?),
            outcome => return Ok(outcome),
        }
    }
}
