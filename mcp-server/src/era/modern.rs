//! The edge for requests that stand alone. Questions go out in the result, with sealed state.

use std::time::{Duration, SystemTime};

use mcplane_core::{
    Era, Revision, json,
    jsonrpc::{Field, encode},
    meta, method,
    types::{
        Change, DiscoverResult, EmptyResult, InputRequiredResult, JsonObject, ListenParams,
        RpcError, SubscriptionFilter,
    },
    wire,
};

use super::Answer;
use crate::{
    Error, Request, Result, Server,
    asking::{self, Handle, Journal, PausedCalls, Replay, Resume, Sequel, Suspension, Turn},
    request::{Incoming, Protocol},
    response::Outcome,
    seal::Sealed,
    subscribers::Watcher,
};

/// Whether a request asks to be served without a session, itself or by the `version` beside it.
pub(crate) fn is_modern(server: &Server, incoming: &Incoming, version: Option<&str>) -> bool {
    let names_modern =
        || version.and_then(Revision::parse).is_some_and(|it| it.era() == Era::Modern);
    (incoming.params.field(Field::ProtocolVersion).is_some() || names_modern())
        && super::speaks(server, Era::Modern)
}

fn missing(key: &str, kind: &str) -> Box<RpcError> {
    Box::new(RpcError::invalid_params(format!("`_meta` must have \"{key}\", {kind}")))
}

/// The version that a request names, if it has all the `_meta` that it must.
pub(crate) fn version(incoming: &Incoming) -> Result<std::borrow::Cow<'_, str>, Box<RpcError>> {
    let version = incoming.params.field(Field::ProtocolVersion).and_then(json::string);
    let version = version.ok_or_else(|| missing(meta::PROTOCOL_VERSION, "a string"))?;
    if !incoming.params.field(Field::ClientCapabilities).is_some_and(|raw| raw.starts_with('{')) {
        return Err(missing(meta::CLIENT_CAPABILITIES, "an object"));
    }
    Ok(version)
}

/// Finds the protocol of a request, or refuses it.
pub(crate) fn protocol(server: &Server, incoming: &Incoming) -> Result<Protocol, Box<RpcError>> {
    let version = version(incoming)?;
    let revision = match Revision::parse(&version).filter(|r| server.shared().revisions.contains(r))
    {
        Some(revision) if revision.era() == Era::Modern => revision,
        Some(_) => return Err(super::unsupported(server, &version, " without `initialize`")),
        None => return Err(super::unsupported(server, &version, "")),
    };
    if !wire::has_method(revision, &incoming.method) {
        return Err(Box::new(RpcError::method_not_found(&incoming.method)));
    }
    let log_level = incoming.params.field(Field::LogLevel).map(serde_json::from_str).transpose();
    let log_level = log_level.map_err(|_| missing(meta::LOG_LEVEL, "if at all, as a log level"))?;
    Ok(Protocol { log_level, ..plain_terms(revision) })
}

fn plain_terms(revision: Revision) -> Protocol {
    Protocol {
        revision,
        log_level: None,
        handshake: None,
        needs_structured_content: false,
        holds_all_rounds: false,
        connection: None,
        session: None,
        has_mirrors: wire::has_routing_headers(revision),
        can_hang_up: wire::has_priming_events(revision),
    }
}

/// The protocol of a notification outside a session, which need not have a request's `_meta`.
pub(super) fn notification_terms(server: &Server, incoming: &Incoming) -> Option<Protocol> {
    let newest = server.shared().revisions.last().filter(|it| it.era() == Era::Modern)?;
    Some(protocol(server, incoming).unwrap_or_else(|_| plain_terms(*newest)))
}

/// Answers any request but `subscriptions/listen`.
pub(crate) async fn answer(server: &Server, request: &Request) -> Answer {
    if request.method() == method::DISCOVER {
        return Ok(discover(server, request));
    }
    let is_retry =
        request.field(Field::RequestState).or(request.field(Field::InputResponses)).is_some();
    let turn = if is_retry { Box::pin(reopen(server, request)).await } else { Ok(None) };
    let outcome = match turn {
        Ok(turn) => super::serve(server, request, turn).await,
        Err(error) => Err(error),
    };
    match outcome {
        Ok(Outcome::Suspended(asking)) => Box::pin(suspend(server, request, *asking)).await,
        Ok(outcome) if is_retry => super::respond(server, request, Ok(outcome.uncached())),
        outcome => super::respond(server, request, outcome),
    }
}

fn discover(server: &Server, request: &Request) -> Vec<u8> {
    // A source may have other instructions for each caller.
    let hint = super::list_hint(server);
    let identity = (meta::SERVER_INFO.to_owned(), serde_json::json!(server.shared().info));
    let mut result = DiscoverResult::new(
        super::versions(server),
        super::capabilities(server, request.revision(), server.is_stateless_for(request)),
    )
    .ttl_ms(hint.ttl_ms())
    .cache_scope(hint.scope.clone())
    .meta(JsonObject::from_iter([identity]));
    result.instructions = super::instructions(server, request.caller());
    server.shared().stamp.result(request.id(), request.revision(), result)
}

fn deadline(server: &Server) -> SystemTime {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    SystemTime::now() + server.shared().limits.input_time.min(YEAR)
}

/// Takes up a call again from the state and answers that came with it.
async fn reopen(server: &Server, request: &Request) -> Result<Option<Box<Turn>>> {
    if !matches!(request.method(), method::CALL_TOOL | method::READ_RESOURCE | method::GET_PROMPT) {
        return Ok(None);
    }
    let answers = request.field(Field::InputResponses).unwrap_or("{}");
    let responses: JsonObject = json::decode(answers)
        .map_err(|_| RpcError::invalid_params("`inputResponses` must be an object"))?;
    // A paused handler reads the text of its answers, and asks again. A journal would keep them rounded.
    let exact = || match json::inexact_number(answers) {
        Some(number) => {
            Err(Error::from(RpcError::invalid_params(format!("In `inputResponses`, {number}"))))
        }
        None => Ok(responses),
    };
    let Some(state) = request.field(Field::RequestState) else {
        return Ok(Some(Box::new(Turn::Replay(Replay::new(Journal::default(), exact()?, None)))));
    };
    let (state, deadline) = (json::string(state).unwrap_or_default(), deadline(server));
    let binding = request.binding_of_state(server);
    let state = server.shared().open::<Journal, Handle>(&state, &binding).await?;
    let state = state.map_err(|cause| {
        RpcError::invalid_params(format!(
            "`requestState` is refused: {cause}. This request ran nothing. The call may have acted \
             on an answer that was sent earlier, so check that before you make a new call."
        ))
    })?;
    Ok(Some(Box::new(match state {
        Sealed::Handle(handle) => Turn::Resume(Resume::of_handle(handle, answers.to_owned())),
        Sealed::Journal(journal) => {
            if journal.principal.as_ref().is_some_and(|it| it != request.principal()) {
                return Err(Error::tool(asking::ANOTHER_CALLERS));
            }
            asking::ensure_unclaimed(server.shared(), &journal.call).await?;
            Turn::Replay(Replay::new(journal, exact()?, Some(deadline)))
        }
    })))
}

/// Whether any instance of a server could take the answers, and have them act only once.
fn reaches_other_instances(server: &Server, asking: &Suspension) -> bool {
    match &asking.sequel {
        Sequel::Replay(replay) if replay.journal.is_blank() && !asking.questions.is_empty() => true,
        Sequel::Replay(_) => server.shared().deployment().has_store,
        #[cfg(feature = "http")]
        Sequel::Resume(_) if server.shared().bus.is_some() => true,
        Sequel::Resume(_) => false,
    }
}

async fn suspend(server: &Server, request: &Request, mut asking: Suspension) -> Answer {
    if server.is_stateless_for(request) && !reaches_other_instances(server, &asking) {
        let cause = "This server is stateless, so it can ask only if its author adds `replay` and a \
            store that its instances share";
        return super::respond(server, request, Err(Error::tool(asking.unanswered(cause))));
    }
    asking.fit(request)?;
    let Suspension { questions, rounds, sequel, .. } = asking;
    // A handle must expire no later than its handler, whose time begins below.
    let mut expiry = deadline(server);
    let state = match sequel {
        Sequel::Resume(paused) => Some(Sealed::Handle(PausedCalls::keep(
            paused,
            rounds,
            request.call.protocol.connection,
        ))),
        // A handler that asks by hand and keeps nothing needs no state.
        Sequel::Replay(replay) if replay.journal.is_blank() && !questions.is_empty() => None,
        Sequel::Replay(mut replay) => {
            replay.journal.principal = request.caller().map(|it| it.principal().to_owned());
            expiry = replay.deadline.unwrap_or(expiry);
            Some(Sealed::Journal(replay.journal))
        }
    };
    let mut result = InputRequiredResult::new();
    if let Some(state) = state {
        match server.shared().seal(state, &request.binding_of_state(server), expiry).await {
            Ok(state) => result.request_state = Some(state),
            Err(error) => return super::respond(server, request, Err(error)),
        }
    }
    result.input_requests = (!questions.is_empty()).then_some(questions);
    super::bounded(server, server.shared().stamp.result(request.id(), request.revision(), result))
}

/// Answers `subscriptions/listen`, once `closing` has resolved.
pub(crate) async fn listen(server: &Server, request: &Request, closing: impl Future) -> Answer {
    let granted: Vec<Change> = match super::pass(server, request, None).await {
        Ok(Outcome::Watch(_)) if server.is_stateless_for(request) => Vec::new(),
        Ok(Outcome::Watch(granted)) => granted,
        refusal => return super::respond(server, request, refusal),
    };
    let (id, outbox) = (request.id(), request.call.peer.outbox());
    let watcher = Watcher::new(server.shared().subscribers.clone());
    for change in granted.iter() {
        watcher.watch(change.clone(), Some(request));
    }
    let granted = ListenParams::new(SubscriptionFilter::from_iter(granted));
    outbox.push(encode::notification(
        method::ACKNOWLEDGED,
        &granted.meta(wire::subscription_meta(id)),
    ));
    if !server.is_stateless_for(request) {
        watcher.forward(outbox, Some(id), closing).await;
    }
    let result = EmptyResult::new().meta(wire::subscription_meta(id));
    Ok(server.shared().stamp.result(id, request.revision(), result))
}
