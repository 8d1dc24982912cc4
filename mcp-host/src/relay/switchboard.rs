//! Brings a server's questions to the caller of the gateway whose call they belong to.
//!
//! A legacy question does not name its call. It is refused if calls of two principals could have caused
//! it. Among calls of one, it goes to a call only when every other that was running has ended. To keep
//! both rare, a call first waits a little for the one before it to end or to ask.

use std::{collections::HashMap, sync::Arc, time::Duration};

use mcplane_client::{Call, Client, ClientError};
use mcplane_core::types::{ClientCapabilities, InputRequest, RpcError};
use mcplane_runtime::task::BoxFuture;
use serde_json::Value;
use tokio::{
    sync::{Mutex, Notify, watch},
    time::{Instant, timeout},
};

use super::Relay;
use crate::{
    Approval,
    party::{Listening, Party},
};

const TURN: Duration = Duration::from_millis(500);
const LONGEST_HOLD: Duration = Duration::from_secs(60);
/// How long a call that was given up may still ask.
const AFTERMATH: Duration = Duration::from_secs(5);
/// The same, where the question would reach someone else.
const LONG_AFTERMATH: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Switchboard {
    board: watch::Sender<Board>,
    turn: Mutex<()>,
}

#[derive(Default)]
struct Board {
    calls: HashMap<u64, Line>,
    last_id: u64,
    /// When each principal's call last ended with no response.
    abandoned: HashMap<String, Instant>,
}

#[derive(Clone)]
struct Line {
    relay: Arc<Relay>,
    asked: Arc<Notify>,
}

struct Connected<'a> {
    board: &'a watch::Sender<Board>,
    id: u64,
    is_answered: bool,
}

impl Drop for Connected<'_> {
    fn drop(&mut self) {
        self.board.send_modify(|board| {
            if let Some(line) = board.calls.remove(&self.id).filter(|_| !self.is_answered) {
                board
                    .abandoned
                    .retain(|_, moment| moment.elapsed() < LONG_AFTERMATH + LONGEST_HOLD);
                board.abandoned.insert(line.relay.principal.clone(), Instant::now());
            }
        });
    }
}

impl Switchboard {
    /// Sends `call` so that its progress and its questions go to `relay`.
    pub async fn send<T: 'static>(
        &self,
        relay: &Arc<Relay>,
        server: &str,
        client: &Client,
        mut call: Call<T>,
    ) -> Result<T, ClientError> {
        call = relay.trace.iter().fold(call, |call, (key, value)| call.meta(key, value.clone()));
        if let Some(reports) = relay.progress.clone() {
            call = call.on_progress(move |report| drop(reports.try_send(report)));
        }
        if mcplane_core::wire::ties_questions_to_calls(client.revision()) {
            return call
                .handler(Listening { server: server.to_owned(), party: relay.clone() })
                .await;
        }
        self.connect(relay.clone(), call.into_future()).await
    }

    /// Runs a call whose questions are for `relay`.
    async fn connect<T>(
        &self,
        relay: Arc<Relay>,
        mut call: BoxFuture<'static, Result<T, ClientError>>,
    ) -> Result<T, ClientError> {
        let (turn, asked) = (timeout(TURN, self.turn.lock()).await, Arc::new(Notify::new()));
        let mut connected = Connected { board: &self.board, id: 0, is_answered: false };
        self.board.send_modify(|board| {
            board.last_id += 1;
            connected.id = board.last_id;
            board.calls.insert(board.last_id, Line { relay, asked: asked.clone() });
        });
        let outcome = tokio::select! {
            outcome = &mut call => outcome,
            () = asked.notified() => (drop(turn), call.await).1,
        };
        connected.is_answered = matches!(outcome, Ok(_) | Err(ClientError::Rpc(_)));
        outcome
    }

    async fn caller(&self) -> Option<Line> {
        let (mut board, since) = (self.board.subscribe(), Instant::now());
        let newest = board.borrow().last_id;
        let suspects = move |board: &Board| {
            board
                .calls
                .iter()
                .filter(|(id, _)| **id <= newest)
                .map(|(_, line)| line.clone())
                .collect::<Vec<_>>()
        };
        let first = suspects(&board.borrow());
        let principal = first
            .first()
            .map(|line| &line.relay.principal)
            .filter(|one| first.iter().all(|line| line.relay.principal == **one))?;
        let may_ask = |(whose, moment): (&String, &Instant)| {
            *moment + if whose == principal { AFTERMATH } else { LONG_AFTERMATH } > since
        };
        let is_spoilt = |board: &Board| board.abandoned.iter().any(may_ask);
        let board = timeout(
            LONGEST_HOLD,
            board.wait_for(|board| is_spoilt(board) || suspects(board).len() <= 1),
        )
        .await
        .ok()?
        .ok()?;
        suspects(&board).pop().filter(|_| !is_spoilt(&board))
    }
}

impl Party for Switchboard {
    fn capabilities(&self) -> ClientCapabilities {
        ClientCapabilities::new().with_forms().with_urls().with_sampling_tools().with_roots()
    }

    fn approve(&self, _: Approval) -> BoxFuture<'_, Option<bool>> {
        Box::pin(async { None })
    }

    fn answer<'a>(
        &'a self,
        server: &'a str,
        question: InputRequest,
    ) -> BoxFuture<'a, Result<Value, RpcError>> {
        Box::pin(async move {
            let line = self.caller().await.ok_or_else(|| {
                RpcError::internal("The gateway cannot tell whose call this question belongs to")
            })?;
            line.asked.notify_one();
            line.relay.answer(server, question).await
        })
    }
}
