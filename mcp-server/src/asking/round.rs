//! What a handler's context shares with whatever runs the handler.
//!
//! A round's handler is *wanted* while someone waits for its result. If its caller goes after a yes, it is *abandoned*, and
//! runs on but cannot ask. At last it has *ended*, and a context that has outlived it cannot ask either. These invariants
//! hold beside [those of the module](super):
//!
//! - A round stops at a question only while nothing is [`Busy`], so it never stops with a claim or a step half recorded.
//! - What belongs to the call is in the [`Memory`] of the outermost round. What belongs to one handler is in its own
//!   [`RoundState`].
//! - Whoever changes the open questions wakes the handler's driver, because they may be on another task or thread.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    future::poll_fn,
    hash::{BuildHasherDefault, DefaultHasher},
    sync::{Arc, Mutex, MutexGuard, OnceLock},
    task::Waker,
};

use mcplane_core::types::{InputRequest, JsonObject};
use mcplane_runtime::task::{BoxFuture, lock};
use serde_json::Value;
use tokio::{sync::OnceCell, time::Instant};

use super::{
    Journal, Recorder, Replay, Resume, Turn,
    acts::Act,
    claim,
    open::{Asked, EntryId, OpenQuestions, PackedQuestion},
};
use crate::{ContextError, Request, Server, random, request::Call, server::Shared};

/// One pass of a request to one handler. A handler that pauses keeps the round in which it started.
///
/// One request can pass through several handlers: a source and the route that it wraps, or a prompt
/// and the resources that it embeds. Each has a round of its own, and they share the first's memory.
pub(crate) struct Round {
    pub server: Server,
    pub request: Request,
    supervisor: OnceLock<Arc<dyn Supervisor>>,
    parent: Option<Arc<Round>>,
    /// The paused handler that this round takes up, in place of starting one.
    resume: Option<Box<Mutex<Option<Resume>>>>,
    /// Whether the request came with a journal.
    pub(super) has_journal: bool,
    call: OnceLock<String>,
    claimed: OnceCell<()>,
    memory: Mutex<Memory>,
    state: Mutex<RoundState>,
}

/// Follows a call that goes on after its response.
pub(crate) trait Supervisor: Send + Sync {
    /// Records that the handler is about to act, or says why it must not.
    fn commit(&self) -> BoxFuture<'_, Result<(), ContextError>>;

    fn progress(&self, done: f64, total: Option<f64>, message: Option<String>)
    -> BoxFuture<'_, ()>;

    /// What keeps the journal, if the call can go on in another process.
    fn recorder(&self) -> Option<&dyn Recorder>;
}

/// Attached to a request, it names the request that gets the notifications in its place, if any does.
pub(crate) struct Recipient(pub Arc<Mutex<Option<Arc<Call>>>>);

/// Which request gets the progress and the logs of a call.
#[derive(Default)]
pub(super) enum Audience {
    #[default]
    FirstRequest,
    /// The call is between two requests.
    Nobody,
    LaterRequest(Request),
}

/// What all the handlers of a request know of its call.
#[derive(Default)]
pub(super) struct Memory {
    /// Absent until something needs it, as most calls never ask.
    pub replay: Option<Box<Replay>>,
    /// How often each key has come up.
    uses: HashMap<String, usize, BuildHasherDefault<DefaultHasher>>,
    /// Whether the handler is still in code that an earlier round ran.
    is_replaying: bool,
    pub step_names: BTreeSet<String>,
    pub keeps_answers: bool,
    pub audience: Audience,
    pub has_yes: bool,
    has_committed: bool,
    pub has_paused: bool,
    has_released: bool,
    /// The size of the handlers that have paused, and of the answers that they have had.
    pub held_bytes: usize,
    /// What the caller is told beside the cause, if the call is given up at a question.
    pub if_stopped: Option<Box<dyn Fn() -> String + Send + Sync>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    /// Someone wants the handler's result.
    #[default]
    Wanted,
    /// Nobody does, and it runs on because the user has said yes.
    Abandoned,
    /// It has returned, or has been dropped.
    Ended,
}

/// Where one handler stands.
#[derive(Default)]
pub(super) struct RoundState {
    pub questions: OpenQuestions,
    /// Whether a step is being polled right now.
    pub in_step: bool,
    busy: usize,
    /// Whether this very handler has committed, and not one around it.
    pub has_committed: bool,
    pub acting: Option<Act>,
    /// The request that has brought the latest answers, until the handler pauses again.
    pub answered_by: Option<Box<Request>>,
    phase: Phase,
    /// The error with which the handler is to be ended.
    pub failure: Option<Box<ContextError>>,
    /// Whoever polls the handler. A question can also come from another task or thread.
    pub driver: Option<Waker>,
}

impl Memory {
    pub fn journal(&mut self) -> &mut Journal {
        &mut self.replay.get_or_insert_default().journal
    }

    /// Gives a key that comes up again, as in a loop, a number.
    fn distinct(&mut self, key: String) -> String {
        let uses = self.uses.entry(key.clone()).or_default();
        *uses += 1;
        if *uses == 1 { key } else { format!("{key}#{uses}") }
    }
}

impl RoundState {
    fn wake_driver(&self) {
        if let Some(driver) = &self.driver {
            driver.wake_by_ref();
        }
    }

    /// Whether the handler waits for answers, and is in the middle of nothing that must end first.
    pub fn is_at_question(&self) -> bool {
        self.busy == 0 && self.questions.any_open()
    }
}

/// Keeps a round from ending in the middle of something that must not be half done.
pub(super) struct Busy<'a>(&'a Round);

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.busy -= 1;
        state.wake_driver();
    }
}

/// An entry among the open questions, which is withdrawn when this is dropped.
struct Waiting<'a>(&'a Round, EntryId);

impl Waiting<'_> {
    async fn reply(&self) -> Result<String, ContextError> {
        let reply = poll_fn(|cx| self.0.state().questions.poll(self.1, cx.waker())).await;
        reply.map_err(ContextError::refusal)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.questions.remove(self.1);
        state.wake_driver();
    }
}

const OVER: &str = "This run of the handler is over";
const CALLER_GONE: &str = "The caller has gone, so the question cannot be asked";

impl Round {
    pub fn new(server: Server, request: Request, turn: Option<Box<Turn>>) -> Arc<Self> {
        Self::with(server, request, turn, None)
    }

    fn with(
        server: Server,
        request: Request,
        turn: Option<Box<Turn>>,
        parent: Option<Arc<Self>>,
    ) -> Arc<Self> {
        let mut round = Self {
            server,
            request,
            supervisor: OnceLock::new(),
            has_journal: parent.as_ref().is_some_and(|parent| parent.has_journal),
            parent,
            resume: None,
            call: OnceLock::new(),
            claimed: OnceCell::new(),
            memory: Mutex::default(),
            state: Mutex::default(),
        };
        if let Some(turn) = turn {
            round.take_turn(*turn);
        }
        Arc::new(round)
    }

    #[cold]
    fn take_turn(&mut self, turn: Turn) {
        let replay = match turn {
            Turn::Replay(replay) => replay,
            Turn::Resume(resume) => {
                self.resume = Some(Box::new(Mutex::new(Some(resume))));
                return;
            }
        };
        self.has_journal = true;
        if !replay.journal.call.is_empty() {
            self.first().call.get_or_init(|| replay.journal.call.clone());
        }
        let mut memory = self.memory();
        memory.is_replaying = !replay.journal.asked.is_empty();
        memory.has_yes |= replay.has_yes();
        memory.replay = Some(Box::new(replay));
    }

    /// Another round of the same request, which shares nothing with this one.
    pub fn another(&self, turn: Option<Box<Turn>>) -> Arc<Self> {
        Self::new(self.server.clone(), self.request.clone(), turn)
    }

    /// The round of a handler inside this one, which sees the request as `request`.
    pub fn inner(self: &Arc<Self>, request: Request, turn: Option<Box<Turn>>) -> Arc<Self> {
        Self::with(self.server.clone(), request, turn, Some(self.clone()))
    }

    /// This round as it comes out of a router's middleware, which has passed on `request`.
    pub fn behind_middleware(self: &Arc<Self>, request: Request) -> Arc<Self> {
        self.inner(request, self.take_resume().map(|resume| Box::new(Turn::Resume(resume))))
    }

    /// The request by which another item serves a part of this one. `members` name that item.
    pub fn part(&self, method: &'static str, members: &[(&str, &str)]) -> Request {
        let mut request = self.request.redirect(method, members);
        // Past the last question no earlier round has been, so for that item this is the first.
        if !self.memory().is_replaying {
            request.forget_earlier_rounds();
        }
        request
    }

    /// The round of a [`part`](Self::part) that cannot ask.
    pub fn redirect(self: &Arc<Self>, method: &'static str, members: &[(&str, &str)]) -> Arc<Self> {
        self.inner(self.part(method, members), None)
    }

    pub(super) fn first(&self) -> &Self {
        self.parent.as_deref().map_or(self, Self::first)
    }

    /// The request as the client made it, before any wrapper passed it on.
    pub fn outermost_request(&self) -> &Request {
        &self.first().request
    }

    pub(super) fn memory(&self) -> MutexGuard<'_, Memory> {
        lock(&self.first().memory)
    }

    pub fn tell_if_stopped(&self, report: Box<dyn Fn() -> String + Send + Sync>) {
        self.memory().if_stopped = Some(report);
    }

    pub fn answering_caller(&self) -> Option<crate::Caller> {
        self.state().answered_by.as_ref()?.caller().cloned()
    }

    pub(super) fn state(&self) -> MutexGuard<'_, RoundState> {
        lock(&self.state)
    }

    pub fn shared(&self) -> &Shared {
        self.server.shared()
    }

    /// Whether this round takes up a paused handler.
    pub fn resumes(&self) -> bool {
        self.resume.is_some()
    }

    pub(super) fn take_resume(&self) -> Option<Resume> {
        lock(self.resume.as_ref()?).take()
    }

    /// An id that is the same in every round of the call, and in every resend of one.
    pub fn call_id(&self) -> &str {
        self.first().call.get_or_init(random::id)
    }

    /// Has `supervisor` take this round's handler, and those inside it, over from the request.
    pub fn supervise(&self, supervisor: Arc<dyn Supervisor>) {
        self.supervisor.get_or_init(|| supervisor);
    }

    pub fn supervisor(&self) -> Option<&Arc<dyn Supervisor>> {
        self.supervisor.get().or_else(|| self.parent.as_ref()?.supervisor())
    }

    /// A task that starts at the commit takes the call over when the handler next waits.
    pub async fn let_task_start(&self) {
        if self.supervisor().is_none() && self.is_committed() {
            tokio::task::yield_now().await;
        }
    }

    /// The request that gets the call's notifications now, if one does.
    pub fn recipient(&self) -> Option<Arc<Call>> {
        let memory = self.memory();
        let request = match &memory.audience {
            Audience::FirstRequest => &self.first().request,
            Audience::Nobody => return None,
            Audience::LaterRequest(request) => request,
        };
        match request.marker() {
            Some(Recipient(call)) => lock(call).clone(),
            None => Some(request.call.clone()),
        }
    }

    /// The key under which a question stands, and its answer if the journal has one.
    pub fn recall(&self, key: String, digest: &str) -> (String, Option<Value>) {
        let mut memory = self.memory();
        let key = memory.distinct(key);
        let Some(Replay { journal, .. }) = memory.replay.as_deref() else { return (key, None) };
        let answer = journal.answers.get(&key).filter(|(question, _)| question == digest);
        let answer = answer.map(|(_, answer)| answer.clone());
        if answer.is_none() || journal.asked.contains_key(&key) {
            memory.is_replaying = false;
        }
        (key, answer)
    }

    /// Waits for the answer to a question, as JSON text. It fails only for code that outlives the handler, such
    /// as a thread.
    pub fn ask(
        &self,
        key: String,
        digest: String,
        question: Arc<PackedQuestion>,
    ) -> impl Future<Output = Result<String, ContextError>> {
        if let Some(replay) = &mut self.memory().replay {
            replay.journal.answers.remove(&key);
        }
        let waiting = self.enter(Asked::Own { key, digest, question });
        async move { waiting?.reply().await }
    }

    /// Waits for the answers to the questions of another handler or server, as the JSON text of an
    /// object. It fails if none will come.
    pub async fn relay(
        &self,
        questions: BTreeMap<String, InputRequest>,
        held_bytes: usize,
    ) -> Result<String, ContextError> {
        self.memory().held_bytes += held_bytes;
        self.enter(Asked::Relayed(questions))?.reply().await
    }

    fn enter(&self, asked: Asked) -> Result<Waiting<'_>, ContextError> {
        let mut state = self.state();
        if state.in_step {
            return Err(ContextError::internal("a step cannot ask; move the question out of it"));
        }
        match (state.phase, &asked) {
            (Phase::Ended, _) => return Err(ContextError::refusal(OVER)),
            (Phase::Abandoned, Asked::Relayed(_)) => {
                return Err(ContextError::refusal(CALLER_GONE));
            }
            _ => {}
        }
        state.wake_driver();
        Ok(Waiting(self, state.questions.add(asked)))
    }

    pub(super) fn busy(&self) -> Busy<'_> {
        self.state().busy += 1;
        Busy(self)
    }

    /// The answers that came with this round, and the state of a handler that asks by hand.
    pub fn raw_input(&self) -> (JsonObject, Option<String>) {
        match &self.memory().replay {
            Some(replay) => (replay.responses.clone(), replay.journal.raw.clone()),
            None => Default::default(),
        }
    }

    /// Whether the handler is past the code that an earlier round ran, and its result is wanted.
    pub fn is_live(&self) -> bool {
        !self.is_over() && !self.memory().is_replaying
    }

    /// Whether nobody waits for the handler's result any more.
    pub fn is_over(&self) -> bool {
        if self.state().phase != Phase::Wanted {
            return true;
        }
        // A task outlasts the handlers around it.
        self.supervisor.get().is_none() && self.parent.as_ref().is_some_and(|it| it.is_over())
    }

    pub fn is_committed(&self) -> bool {
        self.memory().has_committed
    }

    /// Whether the call may be acting, because the user has said yes or a handler has committed.
    pub fn may_be_acting(&self) -> bool {
        let memory = self.memory();
        memory.has_yes || memory.has_committed
    }

    /// Whether code has run in this call that replaying it would wrongly run again.
    pub(super) fn must_not_restart(&self) -> bool {
        let memory = self.memory();
        memory.has_paused || memory.has_committed
    }

    /// Claims the sealed journal that this round came with, if it came with one.
    pub async fn claim(&self) -> Result<(), ContextError> {
        let sealed = |replay: &Replay| Some((replay.deadline?, claim::Asked::of(&replay.journal)));
        let Some((deadline, asked)) = self.memory().replay.as_deref().and_then(sealed) else {
            return Ok(());
        };
        // Joined questions share one claim, and a claim that was cut short could not be released.
        let _busy = self.busy();
        let taking = || claim::take(self.shared(), self.call_id(), deadline, &asked);
        // The box keeps this out of the future of every handler that asks.
        Box::pin(self.first().claimed.get_or_try_init(taking)).await.copied()
    }

    /// Gives back the claim of a call that is to be replayed once more.
    pub(super) async fn release_claim(&self) {
        let is_held = self.first().claimed.initialized() && !self.must_not_restart();
        // Only once, since by the second time it could be the claim of a resend.
        if is_held && !std::mem::replace(&mut self.memory().has_released, true) {
            claim::release(self.shared(), self.call_id()).await;
        }
    }

    pub async fn commit(&self) -> Result<(), ContextError> {
        self.claim().await?;
        if let Some(supervisor) = self.supervisor() {
            supervisor.commit().await?;
        }
        let mut state = self.state();
        if state.phase == Phase::Ended {
            return Err(ContextError::refusal(OVER));
        }
        let mut memory = self.memory();
        memory.has_committed = true;
        memory.is_replaying = false;
        state.has_committed = true;
        state.acting = Some(self.begin_act());
        state.wake_driver();
        drop((state, memory));
        self.note_act();
        Ok(())
    }

    /// Tells the request that waits for the handler, if the call may be acting.
    pub(super) fn note_act(&self) {
        if let Some(call) = self.recipient().filter(|_| self.may_be_acting()) {
            call.note_act();
        }
    }

    fn begin_act(&self) -> Act {
        self.shared().acts.begin(self.request.call.protocol.connection)
    }

    /// Keeps the server from ending until the handler next stops, if the call may be acting.
    pub(super) fn hold_server_if_acting(&self) {
        if self.may_be_acting() {
            self.state().acting = Some(self.begin_act());
        }
    }

    /// Lets a signal that an act has held back end the process, if no other step is running.
    pub(super) fn break_act_between_steps(&self) {
        let mut state = self.state();
        if state.busy == 1 && state.acting.take().is_some() {
            state.acting = Some(self.begin_act());
        }
    }

    /// Ends the handler with an error that it cannot catch.
    pub async fn fail<T>(&self, error: ContextError) -> T {
        {
            let mut state = self.state();
            state.failure = Some(Box::new(error));
            state.wake_driver();
        }
        std::future::pending().await
    }

    /// Says that the handler runs on, though nobody wants its result or will answer it. It gives
    /// the moment since which the handler has been acting.
    pub(super) fn abandon(&self) -> Instant {
        let mut state = self.state();
        state.phase = Phase::Abandoned;
        state.questions.fail_relayed(CALLER_GONE);
        state.acting.get_or_insert_with(|| self.begin_act()).since
    }

    /// Says that the handler is gone.
    pub(super) fn end(&self) {
        let mut state = self.state();
        state.phase = Phase::Ended;
        state.driver = None;
        state.acting = None;
        state.questions.fail_all(OVER);
    }
}
