//! The handshake, and subscriptions that belong to a session.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use mcplane_core::{
    Era, Revision, json,
    jsonrpc::{Payload, encode},
    method,
    types::{
        Change, ClientCapabilities, ElicitParams, InitializeParams, InitializeResult, JsonObject,
        RpcError, ServerCapabilities,
    },
    wire,
};
use serde_json::json;

use super::{Greeting, OpenConnection};
use crate::{
    ClientError, Subscription,
    connection::{Connection, Gap, Options},
    decode,
    error::Result,
    subscription::Listener,
};

pub(super) async fn open(connection: &Connection, revision: Revision) -> Result<Greeting> {
    let (settings, peer) = (&connection.settings, &connection.peer);
    let initialize = async |can: ClientCapabilities| {
        let (id, params) =
            (peer.next_id(), InitializeParams::new(revision.as_str(), can, settings.info.clone()));
        let message =
            encode::call(Some(&id), method::INITIALIZE, |out| encode::append(out, &params));
        Ok(peer.request(id, message).await.uncancellable().await?)
    };
    let mut can = settings.capabilities(&*settings.handler);
    wire::client_capabilities(&mut can, revision);
    let mut oldest = can.clone();
    wire::client_capabilities(&mut oldest, Revision::V2024_11_05);
    oldest.extensions = None;
    let is_new = oldest != can;
    let result = match initialize(can).await {
        // A server of an older revision may refuse members that it does not know.
        Err(error @ (ClientError::Rpc(_) | ClientError::Http { status: 400 | 422 | 500, .. }))
            if is_new && !super::is_modern(&error) =>
        {
            initialize(oldest).await.map_err(|_| error)?
        }
        outcome => outcome?,
    };
    let result: InitializeResult = decode::control(method::INITIALIZE, &result)?;
    let version = &result.protocol_version;
    let Some(revision) = Revision::parse(version).filter(|revision| revision.era() == Era::Legacy)
    else {
        let version = json::quote(version);
        return Err(ClientError::Protocol(format!(
            "the server offers the unknown protocol version {version}"
        )));
    };
    connection.set_revision(revision);
    peer.outbox().push(encode::notification(method::INITIALIZED, &JsonObject::new()));
    if let Some(level) = settings.log_level.filter(|_| result.capabilities.logging.is_some()) {
        let params = json!({ "level": level }).to_string();
        if let Err(error) =
            connection.exchange(method::SET_LEVEL, &params, "", &Options::default()).await
        {
            connection.warn("the server did not take the log level", error);
        }
    }
    let InitializeResult { server_info, capabilities, instructions, .. } = result;
    Ok(Greeting { revision, server: Some(server_info), capabilities, instructions })
}

pub(super) async fn request(
    session: &OpenConnection,
    method: &str,
    params: &str,
    options: &Options,
) -> Result<Payload> {
    let refusals = session.connection.routing.as_ref().map(|routing| &routing.refusals);
    if let Some(refusals) = refusals.filter(|it| it.load(Ordering::Acquire) > 0) {
        Box::pin(check_session(session, refusals)).await?;
    }
    let revivals = session.revivals.load(Ordering::Acquire);
    let mut outcome = session.connection.exchange(method, params, "", options).await;
    if let Err(ClientError::SessionEnded) = outcome {
        // The server did not know the session, so it ran nothing.
        Box::pin(revive(session, revivals)).await?;
        outcome = session.connection.exchange(method, params, "", options).await;
    }
    if let Err(ClientError::Rpc(error)) = &outcome
        && error.code == RpcError::URL_ELICITATION_REQUIRED
    {
        Box::pin(offer_visits(session, error, options)).await;
    }
    outcome
}

/// Many servers refuse a session that they have forgotten with 400, as they do a bad request. A ping
/// tells the two apart.
async fn check_session(session: &OpenConnection, refusals: &AtomicU64) -> Result<()> {
    let (revivals, before) =
        (session.revivals.load(Ordering::Acquire), refusals.load(Ordering::Acquire));
    match session.connection.exchange(method::PING, "{}", "", &Options::default()).await {
        Err(ClientError::SessionEnded) => revive(session, revivals).await?,
        Err(_) if refusals.load(Ordering::Acquire) > before => revive(session, revivals).await?,
        _ => {}
    }
    refusals.store(0, Ordering::Release);
    Ok(())
}

/// Puts the URLs of an error to the user as questions. Nothing says when a visit is over, so it is for the
/// caller to make the request again.
async fn offer_visits(session: &OpenConnection, error: &RpcError, options: &Options) {
    let visits = error
        .visits()
        .filter_map(|it| serde_json::from_value::<ElicitParams>(it.clone()).ok())
        .filter(ElicitParams::is_url);
    let questions = visits.enumerate().map(|(at, visit)| (at.to_string(), visit.into())).collect();
    let _ = session.answers(questions, &options.handler).await;
}

/// Opens a session in place of the one that ended after so many `revivals`, unless that is done.
async fn revive(session: &OpenConnection, revivals: u64) -> Result<()> {
    // A caller that gave up halfway would leave a session without its subscriptions.
    let session = session.itself.upgrade().ok_or(ClientError::SessionEnded)?;
    tokio::spawn(async move { reopen(&session, revivals).await })
        .await
        .unwrap_or(Err(ClientError::SessionEnded))
}

async fn reopen(session: &OpenConnection, revivals: u64) -> Result<()> {
    let (connection, _alone) = (&session.connection, session.reviving.lock().await);
    if session.revivals.load(Ordering::Acquire) != revivals {
        return Ok(());
    }
    let limit = connection.settings.connect_timeout;
    connection.within(limit, open(connection, session.greeting.revision)).await??;
    session.revivals.fetch_add(1, Ordering::AcqRel);
    for uri in connection.inbox.listeners.resources() {
        let params = json!({ "uri": uri }).to_string();
        if let Err(error) =
            connection.exchange(method::SUBSCRIBE, &params, "", &Options::default()).await
        {
            connection.warn("a resource could not be watched in the new session", error);
        }
    }
    connection.inbox.listeners.missed_changes();
    Ok(())
}

/// Acts on what an HTTP transport learns from the session's stream of changes.
async fn mend(session: &OpenConnection, listener: &Listener) -> std::convert::Infallible {
    let Some(routing) = &session.connection.routing else { return std::future::pending().await };
    let mut gaps = routing.gaps.subscribe();
    loop {
        let _ = gaps.changed().await;
        let revivals = session.revivals.load(Ordering::Acquire);
        if *gaps.borrow_and_update() == Gap::Missed {
            listener.missed_changes();
        } else if let Err(error) = revive(session, revivals).await {
            session.connection.warn("a new session could not be opened yet", error);
        }
    }
}

fn announces(server: &ServerCapabilities, change: &Change) -> bool {
    let (tools, prompts, resources) = (&server.tools, &server.prompts, &server.resources);
    Some(true)
        == match change {
            Change::Tools => tools.as_ref().and_then(|tools| tools.list_changed),
            Change::Prompts => prompts.as_ref().and_then(|prompts| prompts.list_changed),
            Change::Resources => resources.as_ref().and_then(|resources| resources.list_changed),
            _ => resources.as_ref().and_then(|resources| resources.subscribe),
        }
}

async fn about_resource(session: &OpenConnection, method: &str, change: &Change) -> Result<()> {
    let Change::Resource(uri) = change else { return Ok(()) };
    request(session, method, &json!({ "uri": uri }).to_string(), &Options::default())
        .await
        .map(drop)
}

pub(super) async fn subscribe(
    session: &Arc<OpenConnection>,
    mut changes: Vec<Change>,
) -> Result<Subscription> {
    changes.retain(|change| announces(&session.greeting.capabilities, change));
    let listener = Listener::new(changes.clone());
    let (mut subscription, dropped) = Subscription::new(listener.clone());
    let registered = session.connection.inbox.listeners.add(None, listener.clone());
    let keeper = session.clone();
    tokio::spawn(async move {
        let connection = &keeper.connection;
        tokio::select! {
            () = dropped => {}
            never = mend(&keeper, &listener) => match never {},
            () = connection.ended() => return listener.end(Some(connection.reason())),
        }
        drop(registered);
        let _in_turn = keeper.subscribing.lock().await;
        for change in
            listener.wanted.iter().filter(|change| !connection.inbox.listeners.want(change))
        {
            let _ = about_resource(&keeper, method::UNSUBSCRIBE, change).await;
        }
    });
    let _in_turn = session.subscribing.lock().await;
    for change in &changes {
        about_resource(session, method::SUBSCRIBE, change).await?;
    }
    subscription.granted = changes;
    Ok(subscription)
}
