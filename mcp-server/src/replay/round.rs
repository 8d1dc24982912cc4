//! One run of a handler: what it has asked, recalled and committed to.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::poll_fn,
    sync::{Arc, Mutex, MutexGuard, OnceLock},
    task::{Poll, Waker},
};

use mcplane_core::types::{InputRequest, InputRequiredResult, JsonObject};
use mcplane_runtime::task::{BoxFuture, lock};
use serde_json::Value;
use tokio::sync::{OnceCell, watch};

use super::{Suspension, Turn, claim};
use crate::{ContextError, Request, Server, random, server::Shared};

/// What a handler's context and its driver share.
///
/// One request can pass through several handlers: a source and the route that it wraps, or a prompt
/// and the resources that it embeds. Each has a round of its own, and they share the first's memory.
pub(crate) struct Round {
    pub server: Server,
    pub request: Request,
    /// What has taken the call over from its request, if anything has.
    pub supervisor: OnceLock<Arc<dyn Supervisor>>,
    first: Option<Arc<Round>>,
    /// Whether it came with sealed state from a handler that asks by hand.
    pub(super) was_asked_by_hand: bool,
    call: OnceLock<String>,
    claimed: OnceCell<()>,
    memory: Mutex<Memory>,
    state: Mutex<State>,
}

/// Follows a call that goes on after its response.
pub(crate) trait Supervisor: Send + Sync {
    /// Records that the handler is about to act, or says why it must not.
    fn commit(&self) -> BoxFuture<'_, Result<(), ContextError>>;

    fn progress(&self, done: f64, total: Option<f64>, message: Option<String>)
    -> BoxFuture<'_, ()>;
}

/// What all the handlers of a request know of its call.
#[derive(Default)]
struct Memory {
    /// Absent until something needs it, as most calls never ask.
    turn: Option<Box<Turn>>,
    /// How often each key has come up.
    uses: BTreeMap<String, usize>,
    /// Whether the handler is still in code that an earlier round ran.
    replaying: bool,
    step_names: BTreeSet<String>,
    progress: Option<f64>,
    /// Whether the last answer that was read was anything but a refusal.
    has_agreed: bool,
    has_committed: bool,
    has_released: bool,
}

/// Where one handler stands.
#[derive(Default)]
struct State {
    /// The questions that have no answer, with their digests.
    questions: BTreeMap<String, (String, InputRequest)>,
    /// Whether a step is being polled right now.
    in_step: bool,
    busy: usize,
    is_read_only: bool,
    /// Keeps the server from ending under a committed handler.
    acting: Option<watch::Receiver<()>>,
    over: bool,
    driver: Option<Waker>,
    /// Whoever waits for the round to end.
    waiters: Vec<Waker>,
}

impl Memory {
    fn turn(&mut self) -> &mut Turn {
        self.turn.get_or_insert_default()
    }

    /// Gives a key that comes up again, as in a loop, a number.
    fn distinct(&mut self, key: String) -> String {
        let uses = self.uses.entry(key.clone()).or_default();
        *uses += 1;
        if *uses == 1 { key } else { format!("{key}#{uses}") }
    }
}

impl State {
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
        self.busy
            .0
            .memory()
            .turn()
            .journal
            .steps
            .extend(self.name.take().map(|name| (name, value)));
    }
}

impl Drop for Step<'_> {
    fn drop(&mut self) {
        self.name.as_ref().map(|name| self.busy.0.memory().step_names.remove(name));
    }
}

fn interrupted() -> ContextError {
    ContextError::refusal("This run of the handler is over")
}

impl Round {
    pub fn new(server: Server, request: Request, turn: Option<Box<Turn>>) -> Arc<Self> {
        Arc::new(Self::with(server, request, turn, None))
    }

    fn with(
        server: Server,
        request: Request,
        turn: Option<Box<Turn>>,
        first: Option<Arc<Self>>,
    ) -> Self {
        let journal = turn.as_ref().map(|turn| &turn.journal);
        let call = journal.filter(|journal| !journal.call.is_empty()).map(|it| it.call.clone());
        let replaying = journal.is_some_and(|journal| !journal.asked.is_empty());
        Self {
            server,
            request,
            supervisor: OnceLock::new(),
            first,
            was_asked_by_hand: !replaying && turn.as_ref().is_some_and(|it| it.deadline.is_some()),
            call: call.map(OnceLock::from).unwrap_or_default(),
            claimed: OnceCell::new(),
            memory: Mutex::new(Memory { turn, replaying, ..Memory::default() }),
            state: Mutex::default(),
        }
    }

    /// Another round of the same request, which shares nothing with this one.
    pub fn another(&self, turn: Option<Box<Turn>>) -> Arc<Self> {
        Self::new(self.server.clone(), self.request.clone(), turn)
    }

    /// The round of the next handler that this request passes through, which sees it as `request`.
    pub fn child(self: &Arc<Self>, request: Request) -> Arc<Self> {
        let first = self.first.as_ref().unwrap_or(self).clone();
        let was_asked_by_hand = first.was_asked_by_hand;
        Arc::new(Self {
            was_asked_by_hand,
            ..Self::with(self.server.clone(), request, None, Some(first))
        })
    }

    /// The round in which another item serves a part of this request. `members` name that item.
    pub fn redirect(self: &Arc<Self>, method: &'static str, members: &[(&str, &str)]) -> Arc<Self> {
        let mut request = self.request.redirect(method, members);
        // Past the last question no earlier round has been, so for that item this is the first.
        if !self.memory().replaying {
            request.forget_earlier_rounds();
        }
        self.child(request)
    }

    fn first(&self) -> &Self {
        self.first.as_deref().unwrap_or(self)
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        lock(&self.first().memory)
    }

    pub fn shared(&self) -> &Shared {
        self.server.shared()
    }

    /// An id that is the same in every round of the call, and in every resend of one.
    pub fn call_id(&self) -> &str {
        self.first().call.get_or_init(random::id)
    }

    /// The key under which a question stands, and its answer if it has one.
    pub fn recall(&self, key: String, digest: &str) -> (String, Option<Value>) {
        let mut memory = self.memory();
        let key = memory.distinct(key);
        let journal = &memory.turn().journal;
        let answer = journal.answers.get(&key).filter(|(question, _)| question == digest);
        let answer = answer.map(|(_, answer)| answer.clone());
        if answer.is_none() || journal.asked.contains_key(&key) {
            memory.replaying = false;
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
            self.memory().turn().journal.answers.remove(&key);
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
        let mut memory = self.memory();
        // The order in which steps are reached can differ between rounds, so it cannot tell them apart.
        if !memory.step_names.insert(name.to_owned()) {
            return Err(ContextError::internal(format!(
                "two `once` steps are called `{name}`; give each its own name"
            )));
        }
        let recorded = memory.turn().journal.steps.get(name).cloned();
        drop(memory);
        Ok(recorded.ok_or_else(|| Step { busy: self.busy(), name: Some(name.to_owned()) }))
    }

    /// The answers that came with this round, and the state of a handler that asks by hand.
    pub fn raw_input(&self) -> (JsonObject, Option<String>) {
        let turn = &self.memory().turn;
        turn.as_ref()
            .map(|turn| (turn.responses.clone(), turn.journal.raw.clone()))
            .unwrap_or_default()
    }

    /// Whether the handler is past the code that an earlier round ran, and has not been stopped.
    pub fn is_live(&self) -> bool {
        !self.is_over() && !self.memory().replaying
    }

    /// Says that the handler changes nothing, so that its answers may be used more than once.
    pub fn make_read_only(&self) {
        lock(&self.state).is_read_only = true;
    }

    pub fn is_committed(&self) -> bool {
        self.memory().has_committed
    }

    /// Whether the handler got the answers that it wanted, and went on without committing.
    pub fn ended_without_commit(&self) -> bool {
        let memory = self.memory();
        memory.has_agreed && !memory.has_committed
    }

    /// Notes how far the handler has come, and says whether that is further than before.
    pub fn advance(&self, progress: f64) -> bool {
        let mut memory = self.memory();
        let further = memory.progress.is_none_or(|last| progress > last);
        if further {
            memory.progress = Some(progress);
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

    /// Spends the answers that this round came with, so that a handler that acts on them and never
    /// commits still acts once. `agrees` is false for a refusal.
    pub async fn spend_answers(&self, agrees: bool) -> Result<(), ContextError> {
        self.memory().has_agreed = agrees;
        if lock(&self.state).is_read_only {
            return Ok(());
        }
        self.claim().await
    }

    /// Claims the sealed state that this round came with, if it came with any.
    async fn claim(&self) -> Result<(), ContextError> {
        let sealed =
            self.memory().turn.as_ref().and_then(|it| Some((it.deadline?, it.journal.asked_ms)));
        let Some((deadline, asked_ms)) = sealed else { return Ok(()) };
        // Joined questions share one claim, and a claim that was cut short could not be released.
        let _busy = self.busy();
        let taking = || claim::take(self.shared(), self.call_id(), deadline, asked_ms);
        self.first().claimed.get_or_try_init(taking).await.copied()
    }

    pub async fn commit(&self) -> Result<(), ContextError> {
        self.claim().await?;
        if let Some(supervisor) = self.supervisor.get() {
            supervisor.commit().await?;
        }
        let mut state = lock(&self.state);
        if state.over {
            return Err(interrupted());
        }
        // A question that was abandoned must not stop a handler that is acting.
        state.questions.clear();
        let mut memory = self.memory();
        (memory.has_committed, memory.replaying) = (true, false);
        state.acting = Some(self.shared().committed.subscribe());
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
        // Only once, since by the second time it could be the claim of a resend.
        let is_unused = self.first().claimed.initialized() && !self.is_committed();
        if is_unused && !std::mem::replace(&mut self.memory().has_released, true) {
            claim::release(self.shared(), self.call_id()).await;
        }
    }

    /// What the next round needs. `by_hand` holds the questions of a handler that does not replay.
    pub(super) fn suspension(&self, by_hand: Option<InputRequiredResult>) -> Suspension {
        let Turn { mut journal, deadline, .. } = *self.memory().turn.take().unwrap_or_default();
        journal.call = self.call_id().to_owned();
        journal.rounds += 1;
        journal.asked_ms.get_or_insert_with(crate::store::now_ms);
        journal.asked.clear();
        let mut questions = BTreeMap::new();
        if let Some(by_hand) = by_hand {
            journal.raw = by_hand.request_state;
            questions = by_hand.input_requests.unwrap_or_default();
        } else {
            for (key, (digest, question)) in std::mem::take(&mut lock(&self.state).questions) {
                journal.asked.insert(key.clone(), digest);
                questions.insert(key, question);
            }
        }
        Suspension { questions, journal, deadline }
    }
}
