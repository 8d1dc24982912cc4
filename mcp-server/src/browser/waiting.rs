//! Keeps a call whose question is on a page, beyond the request that made it.
//!
//! Many hosts give a call up after a minute, and a person can take longer. So such a call runs in a
//! task of its own, and a request only follows it. When the same call is made again, the new request
//! follows it in place of the old one. If the user answers while no request follows, the handler goes
//! on at once, and its result is kept for the next such request.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};

use mcplane_core::{jsonrpc::encode, method, types::Progress};
use mcplane_runtime::task::{BoxFuture, lock};
use tokio::{sync::oneshot, task::JoinHandle, time::Instant};

use super::{Browser, MOST_PAGES};
use crate::{
    Error, Request, Result, Server,
    asking::{Recipient, Suspension, Turn},
    request::Call,
    response::Outcome,
    seal::Binding,
};

/// Well within the shortest time that a host waits for a sign of life.
const PROGRESS_EVERY: Duration = Duration::from_secs(2);

const FOLLOWED_ELSEWHERE: &str = "The same call was made again while the user was being asked. \
    The later request gets the result, and nothing is done twice.";

/// Runs the next round of a call, through the server's middleware.
type NextRound = for<'a> fn(&'a Server, &'a Request, Box<Turn>) -> BoxFuture<'a, Result<Outcome>>;

/// The request that follows a call, if one does.
type Follower = Arc<Mutex<Option<Arc<Call>>>>;

#[derive(Default)]
pub(crate) struct WaitingCalls(Mutex<HashMap<Binding, WaitingCall>>);

struct WaitingCall {
    follower: Follower,
    stage: Stage,
    task: JoinHandle<()>,
}

enum Stage {
    /// This reaches the latest request that has followed it.
    Running(oneshot::Sender<Result<Outcome>>),
    Ended(Result<Outcome>, Instant),
}

/// A request's part in a waiting call. Dropping it leaves the call with no follower.
pub(crate) struct Following {
    follower: Follower,
    call: Arc<Call>,
    outcome: oneshot::Receiver<Result<Outcome>>,
}

impl Following {
    fn new(follower: &Follower, request: &Request) -> (Self, oneshot::Sender<Result<Outcome>>) {
        let (sender, outcome) = oneshot::channel();
        *lock(follower) = Some(request.call.clone());
        (Self { follower: follower.clone(), call: request.call.clone(), outcome }, sender)
    }

    pub async fn outcome(mut self) -> Result<Outcome> {
        (&mut self.outcome).await.unwrap_or_else(|_| Err(Error::tool(FOLLOWED_ELSEWHERE)))
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        lock(&self.follower).take_if(|call| Arc::ptr_eq(call, &self.call));
    }
}

fn follow(
    calls: &mut HashMap<Binding, WaitingCall>,
    binding: &Binding,
    request: &Request,
) -> Option<Following> {
    let mut call = calls.remove(binding)?;
    let (following, sender) = Following::new(&call.follower, request);
    if let Stage::Ended(outcome, _) = call.stage {
        let _ = sender.send(outcome);
        call.task.abort();
    } else {
        call.stage = Stage::Running(sender);
        calls.insert(binding.clone(), call);
    }
    Some(following)
}

/// Says whether any result was kept.
fn forget_oldest_result(calls: &mut HashMap<Binding, WaitingCall>) -> bool {
    let kept = calls.iter().filter_map(|(binding, call)| match call.stage {
        Stage::Ended(_, moment) => Some((moment, binding)),
        Stage::Running(_) => None,
    });
    let oldest = kept.min_by_key(|(moment, _)| *moment).map(|(_, binding)| binding.clone());
    let Some(call) = oldest.and_then(|binding| calls.remove(&binding)) else { return false };
    call.task.abort();
    true
}

impl WaitingCalls {
    /// Has `request` follow the same call, if that is waiting.
    pub fn follow(&self, server: &Server, request: &Request) -> Option<Following> {
        let mut calls = lock(&self.0);
        if calls.is_empty() || !super::is_allowed(request) {
            return None;
        }
        follow(&mut calls, &request.binding(server), request)
    }

    /// Takes over a call that has stopped at a question for a page, and has `request` follow it.
    pub fn start(
        &self,
        server: &Server,
        request: &Request,
        mut asking: Suspension,
        next_round: NextRound,
    ) -> Result<Following> {
        let mut named = request.clone();
        if let Some(caller) = asking.caller() {
            named.insert(caller);
        }
        let binding = named.binding(server);
        let mut calls = lock(&self.0);
        // The same call gets this far if it was made before the first got to its question, or if only
        // middleware knows its caller.
        if let Some(following) = follow(&mut calls, &binding, request) {
            return Ok(following);
        }
        if calls.len() >= MOST_PAGES && !forget_oldest_result(&mut calls) {
            let cause = format!("Too many calls wait for the user (the limit is {MOST_PAGES})");
            return Err(Error::tool(asking.unanswered(&cause)));
        }
        let follower = Follower::default();
        let (following, sender) = Following::new(&follower, request);
        let mut request = request.clone();
        request.insert(Recipient(follower.clone()));
        asking.notify_through(&request);
        let conversation = Conversation {
            server: server.clone(),
            request,
            binding: binding.clone(),
            follower: follower.clone(),
            next_round,
            has_answer: false,
        };
        let task = tokio::spawn(conversation.run(asking));
        calls.insert(binding, WaitingCall { follower, stage: Stage::Running(sender), task });
        Ok(following)
    }

    /// Gives the outcome of a call to its follower. If there is none and `keeps`, the outcome is kept.
    /// It says whether it was.
    fn end(&self, binding: &Binding, outcome: Result<Outcome>, keeps: bool) -> bool {
        let mut calls = lock(&self.0);
        let Some(WaitingCall { follower, stage: Stage::Running(sender), task }) =
            calls.remove(binding)
        else {
            return false;
        };
        match sender.send(outcome) {
            Err(outcome) if keeps => {
                let stage = Stage::Ended(outcome, Instant::now());
                calls.insert(binding.clone(), WaitingCall { follower, stage, task });
                true
            }
            _ => false,
        }
    }

    /// Gives up every call, and waits until their handlers are gone or run on their own.
    pub async fn close(&self) {
        let calls = std::mem::take(&mut *lock(&self.0));
        for call in calls.into_values() {
            call.task.abort();
            let _ = call.task.await;
        }
    }
}

/// The rounds of one call, for as long as their questions need a page.
struct Conversation {
    server: Server,
    request: Request,
    binding: Binding,
    follower: Follower,
    next_round: NextRound,
    /// Whether the user has answered, so that the outcome is one that the host must learn of.
    has_answer: bool,
}

impl Conversation {
    async fn run(mut self, asking: Suspension) {
        let server = self.server.clone();
        let Some(browser) = &server.shared().browser else { return };
        let outcome = self.rounds(browser, asking).await;
        if browser.calls.end(&self.binding, outcome, self.has_answer) {
            tokio::time::sleep(server.shared().limits.input_time).await;
            let is_own = |call: &WaitingCall| Arc::ptr_eq(&call.follower, &self.follower);
            lock(&browser.calls.0).retain(|_, call| !is_own(call));
        }
    }

    /// Resolves once `task_time` has passed and no request follows the call.
    async fn runs_too_long(&self) -> Error {
        let limit = self.server.shared().limits.task_time;
        tokio::time::sleep(limit).await;
        while lock(&self.follower).is_some() {
            tokio::time::sleep(PROGRESS_EVERY).await;
        }
        Error::tool(format!("The call was stopped after {limit:?}. It may have had its effect."))
    }

    async fn rounds(&mut self, browser: &Browser, mut asking: Suspension) -> Result<Outcome> {
        loop {
            let turn = tokio::select! {
                biased;
                turn = browser.ask(&self.server, &self.request, asking) => turn?,
                never = report_waiting(&self.follower) => match never {},
            };
            self.has_answer |= turn.has_answers();
            let outcome = tokio::select! {
                biased;
                outcome = (self.next_round)(&self.server, &self.request, turn) => outcome?,
                error = self.runs_too_long() => return Err(error),
            };
            match outcome {
                Outcome::Suspended(next) if super::is_needed(&next, &self.request) => {
                    asking = *next
                }
                outcome => return Ok(outcome.uncached()),
            }
        }
    }
}

/// Sends progress, on which a host may start its timeout again.
async fn report_waiting(follower: &Follower) -> Infallible {
    loop {
        let call = lock(follower).clone();
        if let Some(call) = call
            && let Some(token) = call.progress_token()
        {
            call.peer.outbox().room().await;
            let progress = Progress::new(token, call.advance_slightly())
                .message("Waiting for the user to answer in their browser");
            call.peer.outbox().push(encode::notification(method::PROGRESS, &progress));
        }
        tokio::time::sleep(PROGRESS_EVERY).await;
    }
}
