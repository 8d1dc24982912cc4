//! Brings a server's logs, and a legacy server's questions, to the caller whose call they belong to.
//!
//! Neither names its call, so each is given to a caller only if no other can have caused it. Calls run
//! together. Where they may ask, they start a moment apart, so that a question that comes early in a
//! call has only one call to belong to.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    hash::BuildHasher,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use mcplane_client::ClientError;
use mcplane_core::{
    json,
    types::{ClientCapabilities, InputRequest, RpcError},
};
use mcplane_runtime::task::{BoxFuture, lock};
use serde_json::Value;
use tokio::{
    sync::{Mutex, MutexGuard, Notify, watch},
    time::{Instant, sleep, timeout},
};

use super::Party;

/// How long a call has the server to itself after it starts, and again after it asks.
const TURN: Duration = Duration::from_millis(500);
/// How long a call waits for its turn.
const LONGEST_QUEUE: Duration = Duration::from_secs(2);
/// What stands for those two while the server has never asked, for a tool that has not yet ended a call.
const FIRST_TURN: Duration = Duration::from_millis(25);
const FIRST_QUEUE: Duration = Duration::from_millis(50);
/// How many tools are remembered to have ended a call.
const MOST_TRIED: usize = 4096;
/// How long a question waits for the calls that it may not belong to to end.
const LONGEST_HOLD: Duration = Duration::from_secs(60);
/// How long a call that was given up may still ask.
const AFTERMATH: Duration = Duration::from_secs(5);
/// The same, where the question would reach someone else.
const LONG_AFTERMATH: Duration = Duration::from_secs(60);

/// Whose a call is. The host's own have none.
type Principal = Option<String>;

pub(super) struct Switchboard {
    home: Arc<dyn Party>,
    board: watch::Sender<Board>,
    has_asked: AtomicBool,
    /// The tools that have ended a call, by the hashes of their names.
    tried: std::sync::Mutex<HashSet<u64>>,
    turn: Mutex<()>,
}

#[derive(Default)]
struct Board {
    calls: BTreeMap<u64, RunningCall>,
    last_id: u64,
    /// How many calls each principal has.
    principals: HashMap<Principal, usize>,
    /// When each principal's call last ended with no response.
    abandoned: HashMap<Principal, Instant>,
    /// The questions that wait to learn whose they are.
    held: usize,
    /// Counts the times that those could not be told apart, which ends the wait of them all.
    deadlocks: u64,
}

struct RunningCall {
    party: Arc<dyn Party>,
    asked: Arc<Notify>,
    /// How many of its questions await their answers, and when the last was put.
    open_questions: usize,
    last_question: Instant,
}

fn principal(party: &dyn Party) -> Principal {
    party.relay().map(|relay| relay.principal.clone())
}

impl Board {
    /// The principal of all the running calls, if they have the same.
    fn only_principal(&self) -> Option<&Principal> {
        self.principals.keys().next().filter(|_| self.principals.len() == 1)
    }

    /// Whether a call that was given up could have sent what came at `moment`. Those of `own` count
    /// for `own_aftermath`.
    fn is_haunted(&self, own: &Principal, own_aftermath: Duration, moment: Instant) -> bool {
        let aftermath = |whose| if whose == own { own_aftermath } else { LONG_AFTERMATH };
        self.abandoned.iter().any(|(whose, end)| *end + aftermath(whose) > moment)
    }
}

/// Changes the board back when it is dropped.
struct Undo<'a, F: FnMut(&mut Board)>(&'a watch::Sender<Board>, F);

impl<F: FnMut(&mut Board)> Drop for Undo<'_, F> {
    fn drop(&mut self) {
        self.0.send_modify(&mut self.1);
    }
}

impl Switchboard {
    pub fn new(home: Arc<dyn Party>) -> Self {
        let (board, has_asked, tried, turn) = Default::default();
        Self { home, board, has_asked, tried, turn }
    }

    /// Waits for a call's turn, if it needs one, and says how long that lasts.
    async fn take_turn(&self, tool: u64) -> Option<(MutexGuard<'_, ()>, Duration)> {
        let mut turn = pin!(self.turn.lock());
        if !self.has_asked.load(Relaxed) {
            (!lock(&self.tried).contains(&tool)).then_some(())?;
            match timeout(FIRST_QUEUE, &mut turn).await {
                Ok(turn) => {
                    return Some((
                        turn,
                        if self.has_asked.load(Relaxed) { TURN } else { FIRST_TURN },
                    ));
                }
                Err(_) => self.has_asked.load(Relaxed).then_some(())?,
            }
        }
        let turn = timeout(LONGEST_QUEUE, turn).await.ok()?;
        // The call that asked last may have had no turn.
        let open = self
            .board
            .borrow()
            .calls
            .values()
            .filter(|it| it.open_questions > 0)
            .map(|it| it.last_question)
            .max();
        if let Some(asked) = open.filter(|asked| asked.elapsed() < TURN) {
            tokio::time::sleep_until(asked + TURN).await;
        }
        Some((turn, TURN))
    }

    /// Runs a call whose logs are for `party`. For a legacy server its questions are too, and `tool` is
    /// the name of the tool, or else the method.
    pub async fn connect(
        &self,
        party: Arc<dyn Party>,
        tool: Option<&str>,
        call: impl Future<Output = Result<String, ClientError>>,
    ) -> Result<String, ClientError> {
        let tool = tool.map(|name| lock(&self.tried).hasher().hash_one(name));
        let turn = match tool {
            Some(tool) => self.take_turn(tool).await,
            None => None,
        };
        let (asked, whose, mut id) = (Arc::new(Notify::new()), principal(&*party), 0);
        self.board.send_modify(|board| {
            board.last_id += 1;
            id = board.last_id;
            let call = RunningCall {
                party,
                asked: asked.clone(),
                open_questions: 0,
                last_question: Instant::now(),
            };
            board.calls.insert(id, call);
            *board.principals.entry(whose.clone()).or_default() += 1;
        });
        let is_answered = AtomicBool::new(false);
        let _connected = Undo(&self.board, |board| {
            board.calls.remove(&id);
            board.principals.entry(whose.clone()).and_modify(|count| *count -= 1);
            if board.principals[&whose] == 0 {
                board.principals.remove(&whose);
            }
            if !is_answered.load(Relaxed) {
                board
                    .abandoned
                    .retain(|_, moment| moment.elapsed() < LONG_AFTERMATH + LONGEST_HOLD);
                board.abandoned.insert(whose.clone(), Instant::now());
            }
        });
        let has_turn = turn.is_some();
        let end_turn = async move {
            let length = turn.as_ref().map_or(TURN, |(_, length)| *length);
            if timeout(length, asked.notified()).await.is_ok() {
                sleep(TURN).await;
            }
            drop(turn);
        };
        let mut call = pin!(call);
        let outcome = tokio::select! {
            biased;
            outcome = &mut call => outcome,
            () = end_turn, if has_turn => call.await,
        };
        // A task goes on after its response, as a call that was given up does.
        let is_task = |result: &String| tool.is_none() && json::member(result, "taskId").is_some();
        let has_ended =
            outcome.as_ref().map_or_else(|error| error.code().is_some(), |it| !is_task(it));
        is_answered.store(has_ended, Relaxed);
        let mut tried = lock(&self.tried);
        let has_room = tried.len() < MOST_TRIED;
        tried.extend(tool.filter(|_| has_room && outcome.is_ok()));
        outcome
    }

    /// The call that a question which has just come belongs to.
    async fn asker(&self) -> Option<u64> {
        let (mut board, arrival) = (self.board.subscribe(), Instant::now());
        let (whose, suspects, deadlocks) = {
            let board = board.borrow();
            // A call whose caller has been thinking for a while is not the one that asks now.
            let is_busy = |call: &RunningCall| {
                call.open_questions == 0 || call.last_question + TURN > arrival
            };
            let busy: Vec<_> =
                board.calls.iter().filter(|it| is_busy(it.1)).map(|it| *it.0).collect();
            let all = || board.calls.keys().copied().collect();
            (
                board.only_principal()?.clone(),
                if busy.is_empty() { all() } else { busy },
                board.deadlocks,
            )
        };
        let running = |board: &Board| -> Vec<u64> {
            suspects.iter().copied().filter(|id| board.calls.contains_key(id)).collect()
        };
        // Calls that wait for answers do not end, so holding the question would not help.
        let is_hopeless = |board: &Board, running: &[u64]| {
            let waiting = running.iter().filter(|id| board.calls[id].open_questions > 0).count();
            board.deadlocks > deadlocks
                || board.is_haunted(&whose, AFTERMATH, arrival)
                || (running.len() > 1 && board.held + waiting >= running.len())
        };
        self.board.send_modify(|board| board.held += 1);
        let held = Undo(&self.board, |board| board.held -= 1);
        let is_settled = |board: &Board| {
            let running = running(board);
            running.len() <= 1 || is_hopeless(board, &running)
        };
        let board = timeout(LONGEST_HOLD, board.wait_for(is_settled)).await.ok()?.ok()?;
        let running = running(&board);
        let asker = running.first().copied().filter(|_| !is_hopeless(&board, &running));
        drop((board, held));
        self.board.send_modify(|board| {
            board.deadlocks += u64::from(asker.is_none() && running.len() > 1)
        });
        asker
    }
}

impl Party for Switchboard {
    fn capabilities(&self) -> ClientCapabilities {
        let can =
            ClientCapabilities::new().with_forms().with_urls().with_sampling_tools().with_roots();
        can.with_extension(mcplane_apps::EXTENSION, mcplane_apps::client_settings())
    }

    fn answer<'a>(
        &'a self,
        server: &'a str,
        question: InputRequest,
    ) -> BoxFuture<'a, Result<Value, RpcError>> {
        Box::pin(async move {
            if !self.board.borrow().calls.is_empty() {
                self.has_asked.store(true, Relaxed);
            }
            let (id, mut party) = (self.asker().await, None);
            self.board.send_modify(|board| {
                if let Some(call) = id.and_then(|id| board.calls.get_mut(&id)) {
                    (call.open_questions, call.last_question) =
                        (call.open_questions + 1, Instant::now());
                    call.asked.notify_one();
                    party = Some(call.party.clone());
                }
            });
            let _open = Undo(&self.board, |board| {
                if let Some(call) = id.and_then(|id| board.calls.get_mut(&id)) {
                    call.open_questions -= 1;
                }
            });
            let is_deaf = party
                .as_ref()
                .is_none_or(|it| it.relay().is_some_and(|it| !it.can_answer(&question)));
            match party {
                // The gateway has declared roots, so where no caller gives any, the host's stand.
                _ if is_deaf && matches!(question, InputRequest::Roots(_)) => {
                    self.home.answer(server, question).await
                }
                Some(party) => party.answer(server, question).await,
                None => Err(RpcError::internal(
                    "The gateway cannot tell whose call this question belongs to",
                )),
            }
        })
    }

    fn notice(&self, server: &str, method: &str, params: &str) {
        let board = self.board.borrow();
        let is_one_party = |call: &&RunningCall| {
            board.calls.len() == 1 || call.party.relay().is_none_or(|relay| !relay.is_anybody)
        };
        let is_private = board
            .only_principal()
            .is_some_and(|it| !board.is_haunted(it, Duration::ZERO, Instant::now()));
        // The newest call is the least likely to be paused, where nobody would read it.
        let call = board.calls.values().next_back().filter(is_one_party).filter(|_| is_private);
        call.map_or(&self.home, |call| &call.party).notice(server, method, params);
    }
}
