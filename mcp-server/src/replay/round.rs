//! One run of a handler: what it has asked, recalled and committed to.

use std::{
    collections::BTreeMap,
    future::poll_fn,
    sync::{Arc, Mutex, OnceLock},
    task::{Poll, Waker},
};

use mcplane_core::types::{InputRequest, InputRequiredResult, JsonObject};
use mcplane_runtime::task::lock;
use serde_json::Value;

use super::{Suspension, Turn, claim};
use crate::{ContextError, Request, Server, random};

/// What a handler's context and its driver share.
pub(crate) struct Round {
    pub server: Server,
    pub request: Request,
    call: OnceLock<String>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Absent until something needs it, as most calls never ask.
    turn: Option<Box<Turn>>,
    /// The questions that have no answer, with their digests.
    questions: BTreeMap<String, (String, InputRequest)>,
    /// How often each key and step name has come up.
    uses: BTreeMap<String, usize>,
    /// Whether the handler is still in code that an earlier round ran.
    replaying: bool,
    steps_running: usize,
    progress: Option<f64>,
    claimed: bool,
    committed: bool,
    over: bool,
    driver: Option<Waker>,
    /// Whoever waits for the round to end.
    waiters: Vec<Waker>,
}

impl State {
    fn turn(&mut self) -> &mut Turn {
        self.turn.get_or_insert_default()
    }

    /// Gives a name that comes up again, as in a loop, a number.
    fn distinct(&mut self, space: char, name: String) -> String {
        let uses = self.uses.entry(format!("{space}{name}")).or_default();
        *uses += 1;
        if *uses == 1 { name } else { format!("{name}#{uses}") }
    }

    fn wake_driver(&self) {
        self.driver.iter().for_each(Waker::wake_by_ref);
    }
}

/// Keeps the driver from dropping a handler in the middle of a `once` step.
pub(crate) struct Step<'a> {
    round: &'a Round,
    name: String,
}

impl Step<'_> {
    pub fn record(&self, value: Value) {
        lock(&self.round.state).turn().journal.steps.insert(self.name.clone(), value);
    }
}

impl Drop for Step<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.round.state);
        state.steps_running -= 1;
        state.wake_driver();
    }
}

fn interrupted() -> ContextError {
    ContextError::refusal("This run of the handler is over")
}

impl Round {
    pub fn new(server: Server, request: Request, turn: Option<Box<Turn>>) -> Arc<Self> {
        let call = OnceLock::new();
        let journal = turn.as_ref().map(|turn| &turn.journal);
        if let Some(journal) = journal.filter(|journal| !journal.call.is_empty()) {
            call.get_or_init(|| journal.call.clone());
        }
        let replaying = journal.is_some_and(|journal| !journal.asked.is_empty());
        let state = Mutex::new(State { turn, replaying, ..State::default() });
        Arc::new(Self { server, request, call, state })
    }

    /// An id that is the same in every round of the call, and in every resend of one.
    pub fn call_id(&self) -> &str {
        self.call.get_or_init(random::id)
    }

    /// The key under which a question stands, and its answer if it has one.
    pub fn recall(&self, key: String, digest: &str) -> (String, Option<Value>) {
        let mut state = lock(&self.state);
        let key = state.distinct('?', key);
        let journal = &state.turn().journal;
        let answer = journal.answers.get(&key).filter(|(question, _)| question == digest);
        let answer = answer.map(|(_, answer)| answer.clone());
        if answer.is_none() || journal.asked.contains_key(&key) {
            state.replaying = false;
        }
        (key, answer)
    }

    /// Records a question. It resolves only for code that outlives the round, such as a thread.
    pub async fn ask(&self, key: String, digest: String, question: InputRequest) -> ContextError {
        {
            let mut state = lock(&self.state);
            state.turn().journal.answers.remove(&key);
            state.questions.insert(key, (digest, question));
            state.wake_driver();
        }
        self.ended().await;
        interrupted()
    }

    /// The result of the step `name` from an earlier round, or else the right to run it.
    pub fn step(&self, name: &str) -> Result<Value, Step<'_>> {
        let mut state = lock(&self.state);
        let name = state.distinct('!', name.to_owned());
        if let Some(value) = state.turn().journal.steps.get(&name) {
            return Ok(value.clone());
        }
        state.steps_running += 1;
        Err(Step { round: self, name })
    }

    /// The answers that came with this round, and the state of a handler that asks by hand.
    pub fn raw_input(&self) -> (JsonObject, Option<String>) {
        let turn = &lock(&self.state).turn;
        turn.as_ref()
            .map(|turn| (turn.responses.clone(), turn.journal.raw.clone()))
            .unwrap_or_default()
    }

    /// Whether a notification would be news to a client that still listens.
    pub fn is_live(&self) -> bool {
        let state = lock(&self.state);
        !state.replaying && !state.over
    }

    /// Notes how far the handler has come, and says whether that is further than before.
    pub fn advance(&self, progress: f64) -> bool {
        let mut state = lock(&self.state);
        let further = state.progress.is_none_or(|last| progress > last);
        if further {
            state.progress = Some(progress);
        }
        further
    }

    pub fn is_over(&self) -> bool {
        lock(&self.state).over
    }

    pub async fn ended(&self) {
        poll_fn(|cx| {
            let mut state = lock(&self.state);
            if state.over {
                return Poll::Ready(());
            }
            if !state.waiters.iter().any(|waiter| waiter.will_wake(cx.waker())) {
                state.waiters.push(cx.waker().clone());
            }
            Poll::Pending
        })
        .await;
    }

    /// Claims the sealed state that this round came with, if it came with any.
    pub async fn claim(&self) -> Result<(), ContextError> {
        let deadline = {
            let state = lock(&self.state);
            state.turn.as_ref().and_then(|turn| turn.deadline).filter(|_| !state.claimed)
        };
        if let Some(deadline) = deadline {
            let outcome = claim::take(&self.server, self.call_id(), deadline).await;
            let mut state = lock(&self.state);
            // Joined questions race for the claim, and one of them wins it for all.
            state.claimed |= outcome.is_ok();
            if !state.claimed {
                return outcome;
            }
        }
        Ok(())
    }

    pub async fn commit(&self) -> Result<(), ContextError> {
        self.claim().await?;
        let mut state = lock(&self.state);
        if state.over {
            return Err(interrupted());
        }
        // A question that was abandoned must not stop a handler that is acting.
        state.questions.clear();
        (state.committed, state.replaying) = (true, false);
        state.wake_driver();
        Ok(())
    }

    /// Whether the handler can get no further without answers. If not, `driver` is woken when so.
    pub(super) fn must_suspend(&self, driver: &Waker) -> bool {
        let mut state = lock(&self.state);
        state.driver = Some(driver.clone());
        !state.questions.is_empty() && state.steps_running == 0
    }

    /// Ends the round, and says whether the handler had committed.
    pub(super) fn end(&self) -> bool {
        let mut state = lock(&self.state);
        state.over = true;
        state.driver = None;
        state.waiters.drain(..).for_each(Waker::wake);
        state.committed
    }

    /// Gives back a claim that the handler did not act on.
    pub(super) async fn release(&self) {
        let unused = {
            let state = lock(&self.state);
            state.claimed && !state.committed
        };
        if unused {
            claim::release(&self.server, self.call_id()).await;
        }
    }

    /// What the next round needs. `by_hand` holds the questions of a handler that does not replay.
    pub(super) fn suspension(&self, by_hand: Option<InputRequiredResult>) -> Suspension {
        let mut state = lock(&self.state);
        let Turn { mut journal, deadline, .. } = *state.turn.take().unwrap_or_default();
        journal.call = self.call_id().to_owned();
        journal.rounds += 1;
        journal.asked.clear();
        let mut questions = BTreeMap::new();
        if let Some(by_hand) = by_hand {
            journal.raw = by_hand.request_state;
            questions = by_hand.input_requests.unwrap_or_default();
        } else {
            for (key, (digest, question)) in std::mem::take(&mut state.questions) {
                journal.asked.insert(key.clone(), digest);
                questions.insert(key, question);
            }
        }
        Suspension { questions, journal, deadline }
    }
}
