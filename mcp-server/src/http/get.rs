//! GET: a session's stream of changes, or the rest of any stream that broke.

use std::sync::Arc;

use http::{StatusCode, request::Parts};
use mcplane_core::{header, wire};
use mcplane_runtime::{
    Peer,
    task::{BoxFuture, lock},
};

use super::{
    admission,
    endpoint::Endpoint,
    intake::Accepts,
    numbers,
    refusal::{self, Refusal},
    remote::Pulled,
    reply,
    response::Response,
    session::Visit,
    stream::{self, holding},
    visit::visit_by_header,
};
use crate::{Server, replica::Message};

/// Opens the session's stream of changes, or resumes any of its streams.
pub(super) async fn get(server: &Server, parts: &Parts) -> Result<Response, Refusal> {
    let visit = visit_by_header(server, parts).await?;
    Accepts::read(&parts.headers).demand_events()?;
    let (place, session) =
        (Endpoint::of(server).admission.stream(&server.shared().limits)?, visit.0.clone());
    lock(&session.activity).is_used = true;
    let gone = || Refusal::new(StatusCode::GONE, "The events after `Last-Event-ID` are not kept");
    let last = parts
        .headers
        .get(header::LAST_EVENT)
        .map(|id| id.to_str().ok().and_then(stream::place).ok_or_else(gone))
        .transpose()?;
    let known = last.and_then(|(number, _)| lock(&session.streams).as_ref()?.get(number));
    if let Some(last) =
        last.filter(|(number, _)| known.is_none() && !numbers::is_of_changes(server, *number))
    {
        let pulled = Pulled::find(server, &session, last).await.ok_or_else(gone)?;
        return Ok(reply::events(server, pulled.holding(holding((visit, place)))));
    }

    let mut has_listened = false;
    if known.is_none() && server.shared().replica().is_some() {
        has_listened = session.listen(server).await.map_err(refusal::unavailable)?;
    }
    let (stream, is_of_changes) = {
        let mut streams = lock(&session.streams);
        let streams = streams.get_or_insert_default();
        if known.is_none() && server.shared().replica().is_some() {
            // What changed before now may have gone to another replica's stream, or to none.
            session.era.watcher.missed_changes(has_listened || last.is_some());
        }
        let standalone = streams.standalone(server, || {
            Peer::new(server.shared().limits.outbox_bytes, session.pending.clone())
        });
        let stream = known.clone().unwrap_or(standalone.clone());
        let is_of_changes = Arc::ptr_eq(&stream, &standalone);
        (stream, is_of_changes)
    };
    let companion = if is_of_changes {
        server
            .shared()
            .tell_replicas(Message::Listening(session.key.to_string()))
            .await
            .map_err(refusal::unavailable)?;
        forwarding(server, visit, stream.peer.clone(), place)
    } else {
        holding((visit, place))
    };
    let reader = match known.and(last) {
        Some((_, seen)) => stream.resume(seen, companion).ok_or_else(gone)?,
        None => stream.open(wire::has_priming_events(session.era.revision), companion),
    };
    Ok(reply::events(server, reader))
}

/// Sends the session's changes while a connection reads them. Until then they coalesce.
fn forwarding(
    server: &Server,
    visit: Visit,
    peer: Peer,
    place: admission::Share,
) -> BoxFuture<'static, ()> {
    let closed = Endpoint::of(server).admission.closed();
    Box::pin(async move {
        let _held = place;
        visit.0.era.watcher.forward(peer.outbox(), None, closed).await;
        peer.outbox().close();
    })
}
