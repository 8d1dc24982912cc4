//! Tells which running call a server's log, or a legacy server's question, belongs to. Neither says so itself.
//!
//! - On a connection that only one principal has used, each goes to one of that principal's running calls.
//! - On one that several have used, a log goes to nobody. A question goes to a running call only if all of those
//!   are one principal's, and no other has lately given up a call that could still ask.
//! - The sessions of a daemon take turns at a legacy server, so that a question can be only one session's. A call
//!   *works* unless it waits for its user. It waits for another session's working calls, though only until those
//!   have worked for a while. If calls of two sessions work, a log goes to neither, and a question is *held*. The
//!   call that has asked cannot end meanwhile, so the question is that of the session whose calls remain.
//! - A call that a session has given up may still be running, and ask. For a long time after that, no other session
//!   gets a question from this connection. So once the server is known to ask, the others move to their own.
//! - What comes while no call is running goes to nobody.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
    time::Duration,
};

use mcplane_core::types::InputRequest;
use mcplane_runtime::{Latch, task::lock};
use tokio::{
    sync::{MutexGuard, Notify},
    time::{Instant, timeout_at},
};

use super::Mailbox;

/// How long a call that was given up may still ask, as far as another principal and another session are concerned.
const AFTERMATH: Duration = Duration::from_secs(60);
const AFTERMATH_IN_SESSION: Duration = Duration::from_secs(600);
/// How long it may still log, as far as another session is concerned. Sessions are all one user's.
const AFTERMATH_OF_LOGS: Duration = Duration::from_secs(2);
/// How long a working call keeps other sessions waiting, if its server has never asked and if it has.
const SHORT_TURN: Duration = Duration::from_millis(250);
const LONG_TURN: Duration = Duration::from_secs(10);
/// How long a question is held. It is less than the minute after which SDKs give a question up, and end their call.
/// Past the limit, the question is refused.
const LONG_HOLD: Duration = Duration::from_secs(45);
/// The same while another is held. Each session may then be waiting for the other, until one of them is refused.
const SHORT_HOLD: Duration = Duration::from_secs(2);

/// The mailbox of a gateway's caller, or none for the host's own user.
pub(super) type Recipient = Option<Arc<Mailbox>>;

fn principal(recipient: &Recipient) -> &str {
    recipient.as_ref().map_or("", |mailbox| mailbox.abilities.principal())
}

/// Why a message cannot be given to a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unowned {
    /// No call is running, or the message may be another principal's.
    NoCall,
    /// Calls of several sessions are working. That ends when they do.
    SeveralSessions,
    /// It may be that of a call which another session has given up.
    GivenUp,
}

struct RunningCall {
    recipient: Recipient,
    /// Present in a daemon.
    session: Option<Latch>,
    open_questions: usize,
    works_since: Instant,
}

impl RunningCall {
    fn works(&self) -> bool {
        self.open_questions == 0
    }
}

#[derive(Default)]
struct Table {
    running: BTreeMap<u64, RunningCall>,
    last_id: u64,
    first_principal: Option<String>,
    has_several_principals: bool,
    /// When each principal last gave up a call.
    given_up: HashMap<String, Instant>,
    /// The last two sessions that have done so. If any but a given one has, one of these has too.
    given_up_in_sessions: Vec<(Latch, Instant)>,
    has_been_asked: bool,
}

impl Table {
    /// Whether a session other than `own` has given up a call within `time`.
    fn has_another_given_up(&self, own: Option<&Latch>, time: Duration) -> bool {
        self.given_up_in_sessions
            .iter()
            .any(|(other, at)| Some(other) != own && at.elapsed() < time)
    }

    /// The one session that a message can be for, which has come after the call `last_id` began. That is no
    /// session outside a daemon.
    fn only_session(&self, last_id: u64, aftermath: Duration) -> Result<&Option<Latch>, Unowned> {
        let calls = self.running.range(..=last_id).map(|(_, call)| call);
        let any_works = calls.clone().any(RunningCall::works);
        let sessions = calls.filter(|it| it.works() || !any_works).map(|it| &it.session);
        let first = sessions.clone().next().ok_or(Unowned::NoCall)?;
        if sessions.clone().any(|it| self.has_another_given_up(it.as_ref(), aftermath)) {
            Err(Unowned::GivenUp)
        } else if sessions.clone().any(|it| it != first) {
            Err(Unowned::SeveralSessions)
        } else {
            Ok(first)
        }
    }

    /// The call that is to carry a question which has come after the call `last_id` began.
    fn carrier(&self, question: &InputRequest, last_id: u64) -> Result<u64, Unowned> {
        let whose = principal(&self.running.values().next().ok_or(Unowned::NoCall)?.recipient);
        let could_be_anothers = || {
            self.running.values().any(|call| principal(&call.recipient) != whose)
                || self
                    .given_up
                    .iter()
                    .any(|(other, at)| other != whose && at.elapsed() < AFTERMATH)
        };
        if self.has_several_principals && could_be_anothers() {
            return Err(Unowned::NoCall);
        }
        let can_answer = |call: &RunningCall| {
            call.recipient.as_ref().is_none_or(|it| it.abilities.can_answer(question))
        };
        let session = self.only_session(last_id, AFTERMATH_IN_SESSION)?;
        let calls = self.running.range(..=last_id).filter(|(_, call)| call.session == *session);
        // The newest call that is not already waiting for its user is the most likely to have asked.
        let likeliest = calls.max_by_key(|(_, call)| (can_answer(call), call.works()));
        likeliest.map(|(id, _)| *id).ok_or(Unowned::NoCall)
    }

    /// When the turn of the other sessions is over, if any has one.
    fn end_of_turn(&self, session: Option<&Latch>) -> Option<Instant> {
        let others =
            self.running.values().filter(|it| it.works() && it.session.as_ref() != session);
        let length = if self.has_been_asked { LONG_TURN } else { SHORT_TURN };
        others.map(|call| call.works_since + length).max()
    }
}

/// The calls that are running on one connection.
#[derive(Default)]
pub(super) struct Calls {
    table: Mutex<Table>,
    tells_sessions_apart: bool,
    /// Whoever has it is the next to work.
    queue: tokio::sync::Mutex<()>,
    stopped_working: Notify,
    ended: Notify,
    /// Taken by the first question that is held.
    holding: tokio::sync::Mutex<()>,
}

/// Counts a call as running until it is dropped.
pub(super) struct Running<'a> {
    calls: &'a Calls,
    id: u64,
    pub has_response: bool,
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let mut table = lock(&self.calls.table);
        let Some(call) = table.running.remove(&self.id) else { return };
        if call.session.is_some() {
            self.calls.stopped_working.notify_one();
            self.calls.ended.notify_waiters();
        }
        if !self.has_response {
            table.given_up.retain(|_, at| at.elapsed() < AFTERMATH);
            table.given_up.insert(principal(&call.recipient).to_owned(), Instant::now());
            if let Some(session) = call.session {
                let latest = &mut table.given_up_in_sessions;
                latest.retain(|(other, _)| *other != session);
                latest.insert(0, (session, Instant::now()));
                latest.truncate(2);
            }
        }
    }
}

/// Counts a question as open until it is dropped.
pub(super) struct OpenQuestion<'a>(&'a Calls, u64);

impl Drop for OpenQuestion<'_> {
    fn drop(&mut self) {
        if let Some(call) = lock(&self.0.table).running.get_mut(&self.1) {
            call.open_questions -= 1;
            call.works_since = Instant::now();
        }
    }
}

impl Calls {
    pub fn new(tells_sessions_apart: bool) -> Self {
        Self { tells_sessions_apart, ..Self::default() }
    }

    fn session<'a>(&self, mailbox: Option<&'a Arc<Mailbox>>) -> Option<&'a Latch> {
        mailbox.filter(|_| self.tells_sessions_apart)?.abilities.session()
    }

    /// Waits until a call of `mailbox` may begin to work, or go on. It must do so before the turn is dropped.
    pub async fn turn_of(&self, mailbox: Option<&Arc<Mailbox>>) -> MutexGuard<'_, ()> {
        let turn = self.queue.lock().await;
        loop {
            let end = lock(&self.table).end_of_turn(self.session(mailbox));
            match end.filter(|end| *end > Instant::now()) {
                Some(end) => drop(timeout_at(end, self.stopped_working.notified()).await),
                None => return turn,
            }
        }
    }

    /// Whether a call of `mailbox` may well ask, and would have its question refused.
    pub fn would_refuse(&self, mailbox: Option<&Arc<Mailbox>>) -> bool {
        let table = lock(&self.table);
        table.has_been_asked
            && table.has_another_given_up(self.session(mailbox), AFTERMATH_IN_SESSION)
    }

    pub fn enter(&self, mailbox: Option<&Arc<Mailbox>>) -> Running<'_> {
        let (mut table, recipient) = (lock(&self.table), mailbox.cloned());
        let whose = principal(&recipient);
        if table.first_principal.get_or_insert_with(|| whose.to_owned()) != whose {
            table.has_several_principals = true;
        }
        table.last_id += 1;
        let (id, session) = (table.last_id, self.session(mailbox).cloned());
        let call =
            RunningCall { recipient, session, open_questions: 0, works_since: Instant::now() };
        table.running.insert(id, call);
        Running { calls: self, id, has_response: false }
    }

    /// Who is to answer `question`. It holds the question until that can be told.
    pub async fn carrier(
        &self,
        question: &InputRequest,
    ) -> Result<(Recipient, OpenQuestion<'_>), Unowned> {
        let last_id = {
            let mut table = lock(&self.table);
            table.has_been_asked |= !matches!(question, InputRequest::Roots(_));
            table.last_id
        };
        let first_held = self.holding.try_lock();
        let deadline = Instant::now() + if first_held.is_ok() { LONG_HOLD } else { SHORT_HOLD };
        loop {
            let ended = self.ended.notified();
            match self.open(question, last_id) {
                Err(Unowned::SeveralSessions) if timeout_at(deadline, ended).await.is_ok() => {}
                outcome => return outcome,
            }
        }
    }

    fn open(
        &self,
        question: &InputRequest,
        last_id: u64,
    ) -> Result<(Recipient, OpenQuestion<'_>), Unowned> {
        let mut table = lock(&self.table);
        let id = table.carrier(question, last_id)?;
        let call = table.running.get_mut(&id).ok_or(Unowned::NoCall)?;
        call.open_questions += 1;
        self.stopped_working.notify_one();
        Ok((call.recipient.clone(), OpenQuestion(self, id)))
    }

    /// The mailbox for a notification that names no call.
    pub fn reader(&self) -> Recipient {
        let table = lock(&self.table);
        let session = table
            .only_session(table.last_id, AFTERMATH_OF_LOGS)
            .ok()
            .filter(|_| !table.has_several_principals)?;
        let calls = table.running.values().filter(|call| call.session == *session);
        calls.max_by_key(|call| call.works())?.recipient.clone()
    }
}
