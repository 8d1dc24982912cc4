//! Takes up a handler that is paused in another replica.
//!
//! The replica that has the client's request, the *front*, sends the answers over the bus to the one
//! that has the handler, the *holder*. The holder sends back the handler's notifications and then
//! what it came to, one piece at a time, and the front asks for each next piece. A piece goes out
//! even if it is empty, so each of the two notices when the other has gone.

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use mcplane_core::{
    answers::has_yes,
    json,
    jsonrpc::{Field, encode},
    meta,
    types::{InputRequest, JsonObject, RpcError},
};
use mcplane_runtime::Peer;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    Handle, Paused, PausedCalls, Round, Sequel, Suspension, paused::PROCESS_GONE, round::Audience,
};
use crate::{
    Error, Request, Response, Result, Server,
    error::PublicError,
    random,
    replica::{Mailbox, Message, Piece, Replica, ResumeCall},
    request::{Incoming, Protocol},
    response::Outcome,
};

/// How long the holder waits for a notification before it sends an empty piece.
const HEARTBEAT: Duration = Duration::from_secs(2);
/// How long each waits for the other's next message.
/// Past the limit, the request fails, and says that the outcome is unknown.
const PATIENCE: Duration = Duration::from_secs(10);
/// Redis closes the connection of a subscriber for whom too much is waiting.
const PIECE_BYTES: usize = 1 << 20;

const HOLDER_LOST: &str = "The server process that asked this question stopped responding after it \
    was sent the answer. The call may have had its effect, and nothing was run again.";

/// What a handler came to. Its JSON is a part of the format of the bus's messages.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Ending {
    Result(JsonObject),
    /// A result that is to be sent as it is written.
    Text(String),
    Asks {
        handle: Handle,
        questions: BTreeMap<String, InputRequest>,
    },
    Error(PublicError),
}

impl Ending {
    fn of(outcome: Result<Outcome>, server: &Server) -> Self {
        let shared = server.shared();
        let ending = outcome.and_then(|outcome| match outcome {
            Outcome::Suspended(mut asking) => {
                asking.admit(shared)?;
                let Suspension { questions, rounds, sequel: Sequel::Resume(paused), .. } = *asking
                else {
                    return Err(Error::internal("a handler that had paused was to be replayed"));
                };
                Ok(Self::Asks { handle: PausedCalls::keep(paused, rounds, None), questions })
            }
            Outcome::Json(json) if json.relayed_for().is_some() => Ok(Self::Text(json.text)),
            outcome => Ok(Self::Result(Response(outcome).result().unwrap_or_default())),
        });
        ending.unwrap_or_else(|error| Self::Error(PublicError::of(error, shared.mask(true))))
    }

    fn into_outcome(self, request: &Request) -> Result<Outcome> {
        match self {
            Self::Result(result) => Outcome::read(result, request.method()),
            Self::Text(text) => Ok(Response::from_json(request, text)?.0),
            Self::Asks { handle, questions } => {
                let (call, rounds) = (handle.call.clone(), handle.rounds);
                let sequel = Sequel::Resume(Paused::InTable(handle));
                Ok(Suspension { questions, call, rounds, sequel }.into())
            }
            Self::Error(error) => Err(error.into_error()),
        }
    }
}

/// Tells the holder that the front's caller has gone, unless the call has ended.
struct Cancelling {
    replica: Arc<Replica>,
    holder: u64,
    ticket: Option<u64>,
}

impl Drop for Cancelling {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            self.replica.stop_exchange(self.holder, ticket);
        }
    }
}

/// An answer is never used twice, so the client may send it again whether or not it has arrived.
fn unreachable(error: io::Error) -> Error {
    tracing::error!(%error, "an answer cannot be sent to the replica that has its handler");
    let message = "The server cannot reach the process that asked this question; try again later";
    RpcError::new(RpcError::BUSY, message).into()
}

/// The front's part.
pub(super) async fn resume(round: &Round, handle: Handle, answers: &str) -> Result<Outcome> {
    let request = &round.request;
    let (Some(replica), Some(holder)) = (round.shared().replica(), handle.replica) else {
        return Err(Error::tool(PROCESS_GONE));
    };
    replica.joined().await.map_err(unreachable)?;
    let ticket = random::number();
    let mut mailbox = replica.mailbox(ticket);
    let caller = request.caller();
    let resume = Message::Resume(ResumeCall {
        handle: json!(handle),
        principal: request.principal().to_owned(),
        scopes: caller.map(|it| it.scopes().to_vec()).unwrap_or_default(),
        claims: caller.map(|it| it.claims().clone()).unwrap_or_default(),
        wants_progress: request.field(Field::ProgressToken).is_some(),
        log_level: request.log_level(),
        replica: replica.id,
        ticket,
    });
    if !replica.tell(holder, resume, answers.as_bytes()).await.map_err(unreachable)? {
        return Err(Error::tool(PROCESS_GONE));
    }

    // The result of an act must get through, even if this replica is told to stop.
    let is_act = has_yes(answers);
    let _act = is_act.then(|| round.shared().acts.begin(None));
    if let Some(call) = round.recipient().filter(|_| is_act) {
        call.note_act();
    }
    let mut cancelling = Cancelling { replica: replica.clone(), holder, ticket: Some(ticket) };
    let mut ending = Vec::new();
    loop {
        let Some((Message::Output { piece, .. }, bytes)) = mailbox.next(PATIENCE).await else {
            return Err(Error::tool(HOLDER_LOST));
        };
        if piece == Piece::Notifications {
            // A slow client must not make the holder think that the front has gone.
            let _ = timeout(HEARTBEAT, pass_on(request, &bytes)).await;
        } else {
            ending.extend(bytes);
        }
        if piece == Piece::Last {
            cancelling.ticket = None;
            let ending: Ending = mcplane_core::json::parse(&ending).map_err(Error::internal)?;
            return ending.into_outcome(request);
        }
        if !replica.tell(holder, Message::More { ticket }, &[]).await.unwrap_or(false) {
            return Err(Error::tool(HOLDER_LOST));
        }
    }
}

async fn pass_on(request: &Request, lines: &[u8]) {
    let outbox = request.call.peer.outbox();
    for line in String::from_utf8_lossy(lines).lines() {
        let method = json::member(line, "method").and_then(json::string).unwrap_or_default();
        let params = json::member(line, "params").unwrap_or("{}");
        if let Some(message) = request.call.passed_on(&method, params) {
            outbox.room().await;
            outbox.push(message);
        }
    }
}

/// The holder's part. It stops waiting for a handler that is not acting when `closing` resolves.
pub(crate) fn serve_other_replica(
    server: &Server,
    call: ResumeCall,
    answers: &[u8],
    closing: impl Future<Output = ()> + Send + 'static,
) {
    let shared = server.shared();
    let handle = Handle::deserialize(&call.handle).ok();
    // Two replicas can share an id, and then both hear this.
    let (Some(handle), Some(replica)) =
        (handle.filter(|handle| shared.paused.has_issued(handle)), shared.replica())
    else {
        return;
    };
    let (server, replica) = (server.clone(), replica.clone());
    let answers = String::from_utf8_lossy(answers).into_owned();
    let delays_shutdown = shared.acts.begin(None);
    tokio::spawn(async move {
        let peer = Peer::new(server.shared().limits.outbox_bytes, Arc::default());
        let mut front =
            Front { replica: &replica, mailbox: replica.mailbox(call.ticket), call: &call };
        let running = async {
            let outcome = run(&server, &handle, &call, answers, &peer, closing).await;
            peer.outbox().close();
            Ok(Ending::of(outcome, &server))
        };
        let ended = tokio::try_join!(running, front.send_notifications(&peer));
        peer.outbox().close();
        if let Ok((ending, ())) = ended {
            let _ = front.send_ending(&ending).await;
        }
        drop(delays_shutdown);
    });
}

async fn run(
    server: &Server,
    handle: &Handle,
    call: &ResumeCall,
    answers: String,
    peer: &Peer,
    closing: impl Future,
) -> Result<Outcome> {
    let run = server.shared().paused.take(handle, &call.principal, Ok(answers)).await?;
    if let Some(caller) = run.round.request.caller() {
        let mut later = run.round.request.clone();
        later.insert(caller.clone().with_rights(call.scopes.clone(), call.claims.clone()));
        run.round.state().answered_by = Some(Box::new(later));
    }
    let first = &run.round.request.call;
    // The front puts its own client's token in the place of this one.
    let token = if call.wants_progress { json!(0) } else { Value::Null };
    let incoming = Incoming {
        id: first.incoming.id.clone(),
        method: first.incoming.method.clone(),
        params: json!({ "_meta": { meta::PROGRESS_TOKEN: token } }).to_string().into(),
        http: None,
    };
    let protocol = Protocol { log_level: call.log_level, ..first.protocol.clone() };
    let request = Request::new(incoming, protocol, peer.clone());
    tokio::select! {
        biased;
        outcome = run.go_on(Some(Audience::LaterRequest(request.clone()))) => outcome,
        () = request.call.is_cut_off(closing) => Err(RpcError::internal("The server shut down").into()),
    }
}

/// The front, as the holder sees it.
struct Front<'a> {
    replica: &'a Replica,
    mailbox: Mailbox,
    call: &'a ResumeCall,
}

/// The front no longer wants the call.
struct Gone;

impl Front<'_> {
    /// Sends a piece, and waits until the front asks for the next.
    async fn send(&mut self, piece: Piece, bytes: &[u8]) -> Result<(), Gone> {
        let message = Message::Output { ticket: self.call.ticket, piece };
        self.replica.tell(self.call.replica, message, bytes).await.map_err(|_| Gone)?;
        if piece == Piece::Last {
            return Ok(());
        }
        match self.mailbox.next(PATIENCE).await {
            Some((Message::More { .. }, _)) => Ok(()),
            _ => Err(Gone),
        }
    }

    /// Sends what `peer` is sent, until its outbox is closed.
    async fn send_notifications(&mut self, peer: &Peer) -> Result<(), Gone> {
        loop {
            let lines = tokio::select! {
                biased;
                outgoing = peer.outbox().take() => match outgoing {
                    Some(outgoing) => outgoing.into_lines(),
                    None => return Ok(()),
                },
                stop = self.mailbox.next(HEARTBEAT) => match stop {
                    Some(_) => return Err(Gone),
                    None => Vec::new(),
                },
            };
            self.send(Piece::Notifications, &lines).await?;
        }
    }

    async fn send_ending(&mut self, ending: &Ending) -> Result<(), Gone> {
        let mut bytes = Vec::new();
        encode::append(&mut bytes, ending);
        let mut parts = bytes.chunks(PIECE_BYTES).peekable();
        while let Some(part) = parts.next() {
            let piece = if parts.peek().is_some() { Piece::Part } else { Piece::Last };
            self.send(piece, part).await?;
        }
        Ok(())
    }
}

#[test]
fn an_ending_of_format_1_reads_and_writes_the_same() {
    for stored in [
        r#"{"result":{"content":[]}}"#,
        r#"{"text":"{\"n\":1.0}"}"#,
        r#"{"asks":{"handle":{"call":"c","rounds":2,"table":"t","replica":3},"questions":{"k":{"method":"roots/list","params":{}}}}}"#,
        r#"{"error":{"tool":"No."}}"#,
        r#"{"error":{"arguments":"No."}}"#,
        r#"{"error":{"notFound":"No."}}"#,
        r#"{"error":{"protocol":{"code":-1,"message":"No."}}}"#,
    ] {
        let ending: Ending = serde_json::from_str(stored).unwrap();
        assert_eq!(serde_json::to_string(&ending).unwrap(), stored);
    }
}
