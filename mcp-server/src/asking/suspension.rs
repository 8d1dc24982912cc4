//! The two halves of a stop for questions: what a round ends with, and what the next begins with.

use std::{
    collections::BTreeMap,
    future::poll_fn,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use mcplane_core::{
    json,
    types::{ClientCapabilities, InputRequest, RpcError},
    wire,
};
use mcplane_runtime::task::{BoxFuture, lock};

use super::{Handle, Replay, Round, open::Reply, round::Audience, run::Run};
use crate::{Error, Request, Result, request::Resumed, response::Outcome, server::Shared};

/// A call that has stopped at questions. Dropping it gives the call up.
pub(crate) struct Suspension {
    pub questions: BTreeMap<String, InputRequest>,
    pub call: String,
    /// How many times the call has stopped to ask, this time included.
    pub rounds: usize,
    pub sequel: Sequel,
}

/// How a call goes on once it has its answers.
#[allow(clippy::large_enum_variant, reason = "a suspension is boxed as a whole")]
pub(crate) enum Sequel {
    Resume(Paused),
    Replay(Replay),
}

pub(crate) enum Paused {
    /// The mutex lets a `Response` and a `Next` that hold a handler be `Sync`.
    Here(Box<Mutex<Run>>),
    /// The handler is in the table of paused calls of this process or of another replica.
    InTable(Handle),
}

impl Paused {
    pub(super) fn here(run: Run) -> Self {
        Self::Here(Box::new(Mutex::new(run)))
    }

    /// The handler, or else the handle by which it is reached.
    pub(super) fn into_run(self) -> Result<Run, Handle> {
        match self {
            Self::Here(run) => Ok(run.into_inner().unwrap_or_else(PoisonError::into_inner)),
            Self::InTable(handle) => Err(handle),
        }
    }
}

/// What a round after the first starts with.
pub(crate) enum Turn {
    Resume(Resume),
    Replay(Replay),
}

pub(crate) struct Resume {
    paused: Paused,
    reply: Reply,
    earlier: Resumed,
}

impl Turn {
    /// Says for middleware which rounds came before this one, if any did.
    pub fn mark(&self, request: &mut Request) {
        let earlier = match self {
            Self::Resume(resume) => resume.earlier.clone(),
            Self::Replay(Replay { journal, .. }) if journal.rounds == 0 => return,
            Self::Replay(Replay { journal, .. }) => {
                Resumed { call: journal.call.clone(), rounds: journal.rounds }
            }
        };
        request.insert(earlier);
    }

    /// Whether it brings answers, and not the reason why there are none.
    #[cfg(feature = "browser")]
    pub fn has_answers(&self) -> bool {
        !matches!(self, Self::Resume(Resume { reply: Err(_), .. }))
    }

    #[cfg(feature = "browser")]
    pub fn has_yes(&self) -> bool {
        match self {
            Self::Replay(replay) => replay.has_yes(),
            Self::Resume(resume) => {
                resume.reply.as_deref().is_ok_and(mcplane_core::answers::has_yes)
            }
        }
    }
}

impl Resume {
    /// Takes up the handler that `handle` names. `answers` are the JSON text of an object.
    pub fn of_handle(handle: Handle, answers: String) -> Self {
        let earlier = Resumed { call: handle.call.clone(), rounds: handle.rounds };
        Self { paused: Paused::InTable(handle), reply: Ok(answers), earlier }
    }

    /// Runs the handler in `round`, to its next question or its end.
    pub(super) fn run(self, round: &Round) -> BoxFuture<'_, Result<Outcome>> {
        Box::pin(async move {
            let Self { paused, reply, .. } = self;
            let (shared, request) = (round.shared(), &round.request);
            let run = match paused.into_run() {
                Ok(mut run) => {
                    run.deliver(&reply);
                    run
                }
                #[cfg(feature = "http")]
                Err(handle) if !shared.paused.has_issued(&handle) => {
                    let answers = reply.map_err(Error::tool)?;
                    return super::remote::resume(round, handle, &answers).await;
                }
                Err(handle) => shared.paused.take(&handle, request.principal(), reply).await?,
            };
            run.round.state().answered_by = Some(Box::new(request.clone()));
            // An inner handler's request is made from the first, and knows nothing of the later ones.
            let is_inner = std::ptr::eq(run.round.first(), round.first());
            let audience = (!is_inner).then(|| Audience::LaterRequest(request.clone()));
            run.go_on(audience).await
        })
    }
}

impl From<Suspension> for Outcome {
    fn from(suspension: Suspension) -> Self {
        Self::Suspended(Box::new(suspension))
    }
}

impl Suspension {
    pub(super) fn of_replay(questions: BTreeMap<String, InputRequest>, replay: Replay) -> Self {
        let (call, rounds) = (replay.journal.call.clone(), replay.journal.rounds);
        Self { questions, call, rounds, sequel: Sequel::Replay(replay) }
    }

    /// The paused handler, if this holds it.
    fn paused_run(&mut self) -> Option<&mut Run> {
        match &mut self.sequel {
            Sequel::Resume(Paused::Here(run)) => {
                Some(run.get_mut().unwrap_or_else(PoisonError::into_inner))
            }
            _ => None,
        }
    }

    /// Holds the call to the limits on rounds and on paused handlers.
    pub fn admit(&mut self, shared: &Shared) -> Result<()> {
        let limit = shared.limits.input_rounds;
        if self.rounds > limit {
            let cause = match self.sequel {
                Sequel::Resume(_) => "That is the limit for one call.",
                Sequel::Replay(_) => {
                    "Either the answers do not fit, or a question's text differs in each round."
                }
            };
            return Err(Error::tool(format!(
                "The call was stopped after {limit} rounds of questions. {cause}{}",
                self.done_so_far()
            )));
        }
        let question_bytes = json::text(&self.questions).len();
        let Some(run) = self.paused_run() else { return Ok(()) };
        let request_bytes = run.round.first().request.shrink();
        let bytes = request_bytes + question_bytes + run.round.memory().held_bytes;
        let taken = match &mut run.place {
            Some(place) => place.resize(bytes, &shared.limits),
            None => {
                shared.paused.room.take(&run.round.request, bytes, &shared.limits).map(|place| {
                    run.place = Some(Box::new(place));
                })
            }
        };
        taken.map_err(|full| Error::tool(self.unanswered(&full)))
    }

    /// Fits each question to the client, or says what the client lacks.
    pub fn fit(&mut self, request: &Request) -> Result<(), Box<RpcError>> {
        let client = &*request.capabilities_in_passing();
        let mut lacks = Vec::new();
        let mut required = ClientCapabilities::new();
        for (key, question) in &mut self.questions {
            let id = format!("{}/{key}", self.call);
            if let Err(unaskable) = wire::input_request(question, &id, request.revision(), client)
                && !lacks.contains(&unaskable.lacks)
            {
                lacks.push(unaskable.lacks);
                required = (unaskable.add)(required);
            }
        }
        if lacks.is_empty() {
            return Ok(());
        }
        let cause = format!(
            "This request needs {}, which the client does not support",
            lacks.join(" and ")
        );
        Err(Box::new(RpcError::missing_capability(self.unanswered(&cause), &required)))
    }

    /// The questions. A paused handler has them too, so no second copy is kept of those.
    pub fn questions_to_send(&mut self) -> BTreeMap<String, InputRequest> {
        match self.paused_run() {
            Some(_) => std::mem::take(&mut self.questions),
            None => self.questions.clone(),
        }
    }

    /// Tells the caller where the call has stopped. `cause` is a sentence with no full stop.
    pub fn unanswered(&self, cause: &str) -> String {
        let open = match &self.sequel {
            Sequel::Resume(Paused::Here(run)) if self.questions.is_empty() => {
                &lock(run).round.state().questions.sent()
            }
            _ => &self.questions,
        };
        let for_user = open.values().find_map(|question| match question {
            InputRequest::Elicit(params) => Some(json::quote(&params.message)),
            _ => None,
        });
        let question =
            for_user.map_or("its question".into(), |text| format!("the question {text}"));
        let done = self.done_so_far();
        format!("{cause}. The call stopped at {question}, and the rest was not carried out.{done}")
    }

    /// What its handler has to say of the part that was carried out.
    fn done_so_far(&self) -> String {
        let Sequel::Resume(Paused::Here(run)) = &self.sequel else { return String::new() };
        lock(run).round.memory().if_stopped.as_ref().map(|report| report()).unwrap_or_default()
    }

    /// The caller of the paused handler, whom middleware may have named.
    #[cfg(feature = "browser")]
    pub fn caller(&mut self) -> Option<crate::Caller> {
        self.paused_run()?.round.request.caller().cloned()
    }

    /// Sends the paused handler's notifications to `request` from now on.
    #[cfg(feature = "browser")]
    pub fn notify_through(&mut self, request: &Request) {
        if let Some(run) = self.paused_run() {
            run.round.memory().audience = Audience::LaterRequest(request.clone());
        }
    }

    /// Polls the paused handler, and resolves if it stops waiting for these questions.
    pub async fn withdrawn(&mut self) {
        match self.paused_run() {
            Some(run) => poll_fn(|cx| run.poll_paused(cx)).await,
            None => std::future::pending().await,
        }
    }

    /// Waits at most `limit` for the `answers`, which may fail with the reason why there are none. It
    /// gives nothing if the handler withdraws its questions first, and fails with words for the caller.
    pub async fn wait<T>(
        &mut self,
        limit: Duration,
        answers: impl Future<Output = Result<T, String>>,
    ) -> Result<Option<T>, String> {
        tokio::select! {
            biased;
            answers = answers => answers.map(Some).map_err(|cause| self.unanswered(&cause)),
            () = self.withdrawn() => Ok(None),
            () = tokio::time::sleep(limit) => {
                Err(self.unanswered(&format!("No answer came within {limit:?}")))
            }
        }
    }

    /// The turn of the next round. `answers` are the JSON text of an object, if any have come.
    pub fn answered(self, answers: Option<String>) -> Box<Turn> {
        let answers = answers.unwrap_or_else(|| "{}".to_owned());
        let earlier = Resumed { call: self.call, rounds: self.rounds };
        Box::new(match self.sequel {
            Sequel::Resume(paused) => Turn::Resume(Resume { paused, reply: Ok(answers), earlier }),
            Sequel::Replay(Replay { journal, deadline, .. }) => {
                let responses = json::exact(&answers).unwrap_or_default();
                Turn::Replay(Replay::new(journal, responses, deadline))
            }
        })
    }

    /// The turn that tells a handler why the questions that it relays get no answer. Any other
    /// handler is not told, and is given up.
    pub fn failed(mut self, cause: &str) -> Option<Box<Turn>> {
        if !self.paused_run()?.round.state().questions.all_relayed() {
            return None;
        }
        let Sequel::Resume(paused) = self.sequel else { return None };
        let earlier = Resumed { call: self.call, rounds: self.rounds };
        Some(Box::new(Turn::Resume(Resume { paused, reply: Err(cause.to_owned()), earlier })))
    }
}
