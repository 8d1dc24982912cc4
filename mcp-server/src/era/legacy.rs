//! The edge for sessions that `initialize` opens. Questions go out as requests of the server's own.

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::{Arc, Mutex},
};

use mcplane_core::{
    Era, Revision,
    json::{self, RawObject},
    jsonrpc::encode,
    method,
    types::{
        Change, InitializeParams, InitializeResult, InputRequest, LogLevel, RpcError,
        SetLevelParams,
    },
    wire,
};
use mcplane_runtime::{ExchangeError, Peer, SetOnDrop, task::lock};

use super::Answer;
use crate::{
    Caller, Error, Request, Result, Server,
    asking::{Sequel, Suspension, Turn},
    request::InitializeText,
    request::{Incoming, Protocol},
    response::Outcome,
    subscribers::Watcher,
};

/// The most that a session keeps of its `initialize`.
/// Past the limit, the request gets -32602.
const HANDSHAKE_BYTES: usize = 64 << 10;

/// What a server knows of a client that has shaken hands.
pub(crate) struct Handshake {
    pub revision: Revision,
    pub handshake: Arc<InitializeText>,
    pub log_level: Mutex<LogLevel>,
    pub watcher: Watcher,
    pub needs_structured_content: bool,
    /// Whether it stands in for a session that the server does not keep, and lasts for one request.
    pub is_stateless: bool,
    end: SetOnDrop,
}

impl Handshake {
    /// Answers `initialize`.
    pub fn open(
        server: &Server,
        incoming: &Incoming,
        caller: Option<&Caller>,
        is_stateless: bool,
    ) -> Result<(Self, Vec<u8>), Box<RpcError>> {
        let invalid =
            |cause: String| RpcError::invalid_params(format!("Invalid `initialize`: {cause}"));
        if incoming.params.get().len() > HANDSHAKE_BYTES {
            return Err(invalid(format!("it exceeds the limit of {HANDSHAKE_BYTES} bytes")).into());
        }
        let params: InitializeParams =
            json::decode(incoming.params.get()).map_err(|e| invalid(e.to_string()))?;
        let mut spoken =
            server.shared().revisions.iter().copied().filter(|r| r.era() == Era::Legacy);
        let offered = spoken.clone().find(|revision| revision.as_str() == params.protocol_version);
        let Some(revision) = offered.or_else(|| spoken.next_back()) else {
            return Err(super::unsupported(server, &params.protocol_version, ""));
        };
        let info = server.shared().info.clone();
        let mut result = InitializeResult::new(
            revision.as_str(),
            super::capabilities(server, revision, is_stateless),
            info,
        );
        result.instructions = super::instructions(server, caller);
        let session = Self::new(server, revision, incoming.params.get().into());
        Ok((session, encode::result(&incoming.id, |out| encode::append(out, &result))))
    }

    pub fn new(server: &Server, revision: Revision, handshake: Box<str>) -> Self {
        let (watcher, offered) =
            (Watcher::new(server.shared().subscribers.clone()), server.offered());
        let lists = [Change::Tools, Change::Prompts, Change::Resources];
        for list in lists.into_iter().filter(|list| offered.covers(list)) {
            watcher.watch(list, None);
        }
        let client_name = json::member(&handshake, "clientInfo")
            .and_then(|info| json::string(json::member(info, "name")?));
        Self {
            revision,
            needs_structured_content: client_name
                .is_some_and(|name| wire::needs_structured_content(&name)),
            handshake: InitializeText::new(handshake),
            log_level: Mutex::new(LogLevel::Info),
            watcher,
            is_stateless: false,
            end: SetOnDrop::default(),
        }
    }

    /// What is known of a client from the `version` beside its request alone.
    #[cfg(feature = "http")]
    pub fn stateless(server: &Server, version: Option<&str>) -> Option<Self> {
        // The specification has a server assume this revision, which is the last with no such header.
        let wanted = version.and_then(Revision::parse).unwrap_or(Revision::V2025_03_26);
        let mut spoken =
            server.shared().revisions.iter().copied().filter(|it| it.era() == Era::Legacy);
        Some(Self {
            revision: spoken.clone().find(|it| *it == wanted).or_else(|| spoken.next())?,
            handshake: InitializeText::new("{}"),
            log_level: Mutex::new(LogLevel::Info),
            watcher: Watcher::new(server.shared().subscribers.clone()),
            needs_structured_content: false,
            is_stateless: true,
            end: SetOnDrop::default(),
        })
    }

    pub fn protocol(&self) -> Protocol {
        let log_level = (!self.is_stateless).then(|| *lock(&self.log_level));
        Protocol {
            revision: self.revision,
            log_level,
            handshake: Some(self.handshake.clone()),
            needs_structured_content: self.needs_structured_content,
            holds_all_rounds: true,
            connection: None,
            session: Some(self.end.0.clone()),
            has_mirrors: wire::has_routing_headers(self.revision),
            can_hang_up: self.primes_streams(),
        }
    }

    pub fn accepts_batches(&self) -> bool {
        wire::has_batches(self.revision)
    }

    /// Whether its event streams open with an id from which they can be resumed.
    pub fn primes_streams(&self) -> bool {
        wire::has_priming_events(self.revision) && !self.is_stateless
    }

    /// Answers a request that concerns the session alone, and so runs no code of the author's.
    pub fn control(&self, server: &Server, request: &Request) -> Option<Answer> {
        let done = match request.method() {
            method::PING => Ok(()),
            method::SET_LEVEL => {
                request.parse().map(|params: SetLevelParams| *lock(&self.log_level) = params.level)
            }
            method::SUBSCRIBE | method::UNSUBSCRIBE if self.is_stateless => {
                Err(RpcError::method_not_found(request.method()).into())
            }
            method::UNSUBSCRIBE if server.offered().resources => request
                .named_target("uri")
                .map(|uri| self.watcher.unwatch(&Change::Resource(uri.to_owned()))),
            other if !wire::has_method(self.revision, other) => {
                Err(RpcError::method_not_found(request.method()).into())
            }
            _ => return None,
        };
        Some(done.map(|()| empty(&request.call.incoming)))
    }

    /// Answers any other request, and asks the client what the handler wants to know on the way.
    /// Each round first awaits a `place` to run in, and does not hold it while the client thinks.
    pub async fn answer<P: Future>(
        &self,
        server: &Server,
        request: &Request,
        mut place: impl FnMut() -> P,
    ) -> Answer {
        let mut turn = None;
        let outcome = loop {
            let held = place().await;
            // The box keeps a round out of the future that lasts while the user thinks.
            let outcome = Box::pin(super::serve(server, request, turn)).await;
            drop(held);
            match outcome {
                Ok(Outcome::Suspended(asking)) => {
                    match Box::pin(ask(server, request, asking)).await {
                        Ok(next) => turn = Some(next),
                        Err(error) => break Err(error),
                    }
                }
                Ok(Outcome::Watch(changes)) => break self.watch(server, request, changes),
                outcome => break outcome,
            }
        };
        super::respond(server, request, outcome)
    }

    fn watch(&self, server: &Server, request: &Request, changes: Vec<Change>) -> Result<Outcome> {
        let limit = server.shared().limits.watched_resources;
        for change in changes {
            if !self.watcher.has_room_for(&change, limit) {
                let message = format!("A session may watch {limit} resources at most");
                return Err(RpcError::invalid_params(message).into());
            }
            self.watcher.watch(change, Some(request));
        }
        Ok(Outcome::Watch(Vec::new()))
    }
}

/// Whether `version` is that of a session which this server could have.
#[cfg(feature = "http")]
pub(crate) fn is_spoken(server: &Server, version: &str) -> bool {
    Revision::parse(version)
        .is_some_and(|it| it.era() == Era::Legacy && server.shared().revisions.contains(&it))
}

/// Whether this server has sessions at all.
#[cfg(feature = "http")]
pub(crate) fn is_offered(server: &Server) -> bool {
    super::speaks(server, Era::Legacy)
}

fn empty(incoming: &Incoming) -> Vec<u8> {
    encode::result(&incoming.id, |out| out.extend_from_slice(b"{}"))
}

/// Answers a request that has neither a session nor the `_meta` that would make up for one.
pub(crate) fn without_session(server: &Server, incoming: &Incoming) -> Answer {
    let (legacy, modern) = (super::speaks(server, Era::Legacy), super::speaks(server, Era::Modern));
    if incoming.method == method::PING && legacy {
        return Ok(empty(incoming));
    }
    let is_known =
        method::known(&incoming.method).is_some() || server.takes(&incoming.method, false);
    if !is_known || (incoming.method == method::DISCOVER && !modern) {
        return Err(RpcError::method_not_found(&incoming.method).into());
    }
    let mut error = match super::modern::version(incoming) {
        Err(error) if modern => error,
        _ => return Err(RpcError::invalid_request("Send `initialize` first").into()),
    };
    if legacy {
        error.message += ", unless `initialize` has opened a session";
    }
    Err(error)
}

/// Puts a round's questions to the client, all at once.
async fn ask(server: &Server, request: &Request, mut asking: Box<Suspension>) -> Result<Box<Turn>> {
    if server.is_stateless_for(request) {
        let cause =
            "This server is stateless, so it can ask only a client of revision 2026-07-28 or later";
        return Err(Error::tool(asking.unanswered(cause)));
    }
    asking.fit(request).map_err(|error| Error::tool(error.message))?;
    let (peer, limit) = (&request.call.peer, server.shared().limits.input_time);
    // A paused handler counts against the limits on those, and one that replays against no other.
    let _lent = matches!(asking.sequel, Sequel::Resume(_)).then(|| peer.lend_place());
    let exchanging = pin!(exchange(peer, asking.questions_to_send()));
    let answers = asking.wait(limit, exchanging).await.map_err(Error::tool)?;
    Ok(asking.answered(answers))
}

/// Sends `questions`, and gives their answers as the JSON text of an object.
async fn exchange(
    peer: &Peer,
    questions: BTreeMap<String, InputRequest>,
) -> Result<String, String> {
    let mut sent = Vec::with_capacity(questions.len());
    let sending = async {
        for (key, question) in questions {
            let id = peer.next_id();
            let message = encode::call(Some(&id), question.method(), |out| params(out, &question));
            sent.push((key, question.method().to_owned(), peer.request(id, message).await));
        }
    };
    // The box keeps this out of the future that lasts while the user thinks.
    Box::pin(sending).await;
    let mut answers = RawObject::default();
    for (key, method, answer) in &mut sent {
        let answer = answer.await.map_err(|error| unanswered(method, error))?;
        answers.set(key, answer.get());
    }
    Ok(answers.to_string())
}

fn params(out: &mut Vec<u8>, question: &InputRequest) {
    let text = json::text(question);
    out.extend_from_slice(json::member(&text, "params").unwrap_or("{}").as_bytes());
}

fn unanswered(method: &str, error: ExchangeError) -> String {
    let cause = match error {
        ExchangeError::Rpc(error) => error.to_string(),
        ExchangeError::Unreadable(cause) => cause,
        ExchangeError::Transport(error) => error.to_string(),
    };
    format!("The client did not answer {method}: {cause}")
}
