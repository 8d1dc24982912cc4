//! One run of a handler: what it has asked, recalled and committed to.

use std::{
    any::Any,
    collections::{BTreeMap, BTreeSet},
    future::poll_fn,
    sync::{Arc, Mutex, OnceLock},
    task::{Poll, Waker},
};

use mcplane_core::types::{InputRequest, InputRequiredResult, JsonObject};
use mcplane_runtime::task::{BoxFuture, lock};
use serde_json::Value;
use tokio::sync::{OnceCell, watch};

use super::{Suspension, Turn, claim};
use crate::{ContextError, Request, random, shared::Shared};

/// What a handler's context and its driver share.
pub(crate) struct Round {
    pub shared: Arc<Shared>,
    /// Keeps the whole server alive. Only the layer that put it here can read it.
    pub server: Arc<dyn Any + Send + Sync>,
    pub request: Request,
    call: OnceLock<String>,
    /// What a task must record before its handler may act.
    pub before_commit: OnceLock<BeforeCommit>,
    claimed: OnceCell<()>,
    state: Mutex<State>,
}

pub(crate) type BeforeCommit =
    Box<dyn Fn() -> BoxFuture<'static, Result<(), ContextError>> + Send + Sync>;

#[derive(Default)]
struct State {
    /// Absent until something needs it, as most calls never ask.
    turn: Option<Box<Turn>>,
    /// The questions that have no answer, with their digests.
    questions: BTreeMap<String, (String, InputRequest)>,
    /// How often each key has come up.
    uses: BTreeMap<String, usize>,
    /// Whether the handler is still in code that an earlier round ran.
    replaying: bool,
    step_names: BTreeSet<String>,
    /// Whether a step is being polled right now.
    in_step: bool,
    busy: usize,
    progress: Option<f64>,

    committed: bool,
    /// Keeps the server from ending under a committed handler.
    acting: Option<watch::Receiver<()>>,
    /// Whether the call is a task, which has no progress or logs.
    muted: bool,
    over: bool,
    driver: Option<Waker>,
    /// Whoever waits for the round to end.
    waiters: Vec<Waker>,
}

impl State {
    fn turn(&mut self) -> &mut Turn {
        self.turn.get_or_insert_default()
    }

    /// Gives a key that comes up again, as in a loop, a number.
    fn distinct(&mut self, key: String) -> String {
        let uses = self.uses.entry(key.clone()).or_default();
        *uses += 1;
        if *uses == 1 { key } else { format!("{key}#{uses}") }
    }

    fn wake_driver(&self) {
        self.driver.iter().for_each(Waker::wake_by_ref);
    }
}

/// Keeps the driver from dropping a handler in the middle of something that must not be half done.
struct Busy<'a>(&'a Round);

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.busy -= 1;
        state.wake_driver();
    }
}

/// The right to run a `once` step. Unless it is recorded, its name is free again afterwards.
pub(crate) struct Step<'a> {
    busy: Busy<'a>,
    name: Option<String>,
}

impl Step<'_> {
    pub async fn run<F: Future>(&self, step: F) -> F::Output {
        let (mut step, state) = (std::pin::pin!(step), &self.busy.0.state);
        poll_fn(|cx| {
            let outer = std::mem::replace(&mut lock(state).in_step, true);
            let poll = step.as_mut().poll(cx);
            lock(state).in_step = outer;
            poll
        })
        .await
    }

    pub fn record(mut self, value: Value) {
        lock(&self.busy.0.state)
            .turn()
            .journal
            .steps
            .extend(self.name.take().map(|name| (name, value)));
    }
}

impl Drop for Step<'_> {
    fn drop(&mut self) {
        self.name.as_ref().map(|name| lock(&self.busy.0.state).step_names.remove(name));
    }
}

fn interrupted() -> ContextError {
    ContextError::refusal("This run of the handler is over")
}

impl Round {
    pub fn new(
        shared: Arc<Shared>,
        server: Arc<dyn Any + Send + Sync>,
        request: Request,
        turn: Option<Box<Turn>>,
    ) -> Arc<Self> {
        let call = OnceLock::new();
        let journal = turn.as_ref().map(|turn| &turn.journal);
        if let Some(journal) = journal.filter(|journal| !journal.call.is_empty()) {
            call.get_or_init(|| journal.call.clone());
        }
        let replaying = journal.is_some_and(|journal| !journal.asked.is_empty());
        let state = Mutex::new(State { turn, replaying, ..State::default() });
        Arc::new(Self {
            shared,
            server,
            request,
            call,
            before_commit: OnceLock::new(),
            claimed: OnceCell::new(),
            state,
        })
    }

    /// Another round of the same request.
    pub fn another(&self, turn: Option<Box<Turn>>) -> Arc<Self> {
        Self::new(self.shared.clone(), self.server.clone(), self.request.clone(), turn)
    }

    /// An id that is the same in every round of the call, and in every resend of one.
    pub fn call_id(&self) -> &str {
        self.call.get_or_init(random::id)
    }

    /// The key under which a question stands, and its answer if it has one.
    pub fn recall(&self, key: String, digest: &str) -> (String, Option<Value>) {
        let mut state = lock(&self.state);
        let key = state.distinct(key);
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
            if state.in_step {
                return ContextError::internal(
                    "a `once` step cannot ask; move the question out of it",
                );
            }
            state.turn().journal.answers.remove(&key);
            state.questions.insert(key, (digest, question));
            state.wake_driver();
        }
        self.ended().await;
        interrupted()
    }

    fn busy(&self) -> Busy<'_> {
        lock(&self.state).busy += 1;
        Busy(self)
    }

    /// The result of the step `name` from an earlier round, or else the right to run it.
    pub fn step(&self, name: &str) -> Result<Result<Value, Step<'_>>, ContextError> {
        let mut state = lock(&self.state);
        // The order in which steps are reached can differ between rounds, so it cannot tell them apart.
        if !state.step_names.insert(name.to_owned()) {
            return Err(ContextError::internal(format!(
                "two `once` steps are called `{name}`; give each its own name"
            )));
        }
        let recorded = state.turn().journal.steps.get(name).cloned();
        drop(state);
        Ok(recorded.ok_or_else(|| Step { busy: self.busy(), name: Some(name.to_owned()) }))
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
        !state.replaying && !state.over && !state.muted
    }

    pub fn mute(&self) {
        lock(&self.state).muted = true;
    }

    pub fn is_committed(&self) -> bool {
        lock(&self.state).committed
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
        let Some((deadline, asked_ms)) = lock(&self.state)
            .turn
            .as_ref()
            .and_then(|turn| Some((turn.deadline?, turn.journal.asked_ms)))
        else {
            return Ok(());
        };
        // Joined questions share one claim, and a claim that was cut short could not be released.
        let _busy = self.busy();
        let taking = || claim::take(&self.shared, self.call_id(), deadline, asked_ms);
        self.claimed.get_or_try_init(taking).await.copied()
    }

    pub async fn commit(&self) -> Result<(), ContextError> {
        self.claim().await?;
        if let Some(record) = self.before_commit.get() {
            record().await?;
        }
        let mut state = lock(&self.state);
        if state.over {
            return Err(interrupted());
        }
        // A question that was abandoned must not stop a handler that is acting.
        state.questions.clear();
        (state.committed, state.replaying) = (true, false);
        state.acting = Some(self.shared.committed.subscribe());
        state.wake_driver();
        Ok(())
    }

    /// Whether the handler can get no further without answers. If not, `driver` is woken when so.
    pub(super) fn must_suspend(&self, driver: &Waker) -> bool {
        let mut state = lock(&self.state);
        state.driver = Some(driver.clone());
        !state.questions.is_empty() && state.busy == 0
    }

    /// Ends the round. If the handler had committed, this gives its hold on the server.
    pub(super) fn end(&self) -> Option<watch::Receiver<()>> {
        let mut state = lock(&self.state);
        state.over = true;
        state.driver = None;
        state.waiters.drain(..).for_each(Waker::wake);
        state.acting.take()
    }

    /// Gives back a claim that the handler did not act on.
    pub(super) async fn release(&self) {
        if self.claimed.initialized() && !self.is_committed() {
            claim::release(&self.shared, self.call_id()).await;
        }
    }

    /// What the next round needs. `by_hand` holds the questions of a handler that does not replay.
    pub(super) fn suspension(&self, by_hand: Option<InputRequiredResult>) -> Suspension {
        let mut state = lock(&self.state);
        let Turn { mut journal, deadline, .. } = *state.turn.take().unwrap_or_default();
        journal.call = self.call_id().to_owned();
        journal.rounds += 1;
        journal.asked_ms.get_or_insert_with(crate::store::now_ms);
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
