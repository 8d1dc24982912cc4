//! The handshake, and subscriptions that belong to a session.

use std::sync::Arc;

use mcplane_core::{
    Era, Revision, json,
    jsonrpc::{Payload, encode},
    method,
    types::{Change, InitializeParams, InitializeResult, JsonObject, ServerCapabilities},
};
use serde_json::json;

use super::{Greeting, Session};
use crate::{
    ClientError, Subscription,
    connection::{Connection, Options},
    error::Result,
    subscription::Listener,
};

pub(super) async fn open(connection: &Connection, revision: Revision) -> Result<Greeting> {
    let (settings, peer) = (&connection.settings, &connection.peer);
    let params = InitializeParams::new(
        revision.as_str(),
        settings.handler.capabilities(),
        settings.info.clone(),
    );
    let id = peer.next_id();
    let message = encode::call(Some(&id), method::INITIALIZE, |out| encode::append(out, &params));
    let result = peer.request(id, message).await.uncancellable().await?;
    let result: InitializeResult = crate::decode::result(method::INITIALIZE, &result)?;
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
            tracing::warn!(%error, "the server did not take the log level");
        }
    }
    let InitializeResult { server_info, capabilities, instructions, .. } = result;
    Ok(Greeting { revision, server: Some(server_info), capabilities, instructions })
}

pub(super) async fn request(
    session: &Session,
    method: &str,
    params: &str,
    options: &Options,
) -> Result<Payload> {
    session.connection.exchange(method, params, "", options).await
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

async fn about_resource(session: &Session, method: &str, change: &Change) -> Result<()> {
    let Change::Resource(uri) = change else { return Ok(()) };
    request(session, method, &json!({ "uri": uri }).to_string(), &Options::default())
        .await
        .map(drop)
}

pub(super) async fn subscribe(
    session: &Arc<Session>,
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
