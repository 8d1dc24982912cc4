//! Finds out which era a server speaks.

use std::pin::pin;

use mcplane_core::{Era, Revision, types::RpcError};

use super::{legacy, modern, session::Greeting};
use crate::{ClientError, connection::Connection, error::Result, settings::Settings};

pub(crate) async fn open(connection: &Connection) -> Result<Greeting> {
    let limit = connection.settings.connect_timeout;
    let opening = async {
        match connection.settings.revision {
            Some(revision) if revision.era() == Era::Legacy => {
                legacy::open(connection, revision).await
            }
            Some(revision) => modern::open(connection, revision).await,
            None => detect(connection).await,
        }
    };
    connection.within(limit, opening).await?
}

/// The revision with which to start a server again that exited as the connection opened. Some older
/// ones do on any first message but `initialize`.
pub(crate) fn after_exit(settings: &Settings) -> Option<Revision> {
    settings.revision.is_none().then_some(Era::Legacy.newest())
}

/// Whether only a modern server could have given this error.
fn is_modern(error: &ClientError) -> bool {
    use RpcError as E;
    matches!(
        error.code(),
        Some(E::UNSUPPORTED_VERSION | E::MISSING_CAPABILITY | E::HEADER_MISMATCH)
    )
}

/// The newest revision that both we and the server that gave this refusal speak.
fn counter_offer(error: &ClientError) -> Option<Revision> {
    let ClientError::Rpc(error) = error else { return None };
    let supported = error.data.as_ref()?.get("supported")?.as_array()?;
    supported.iter().filter_map(|version| Revision::parse(version.as_str()?)).max()
}

async fn detect(connection: &Connection) -> Result<Greeting> {
    let newest = Era::Modern.newest();
    let mut probe = pin!(modern::open(connection, newest));
    let mut handshake = pin!(legacy::open(connection, Era::Legacy.newest()));
    let answer = match connection.within(connection.settings.probe_timeout, &mut probe).await {
        Ok(answer) => answer,
        // The server may ignore what it does not know, or it may be slow to start.
        Err(_) => tokio::select! {
            biased;
            answer = &mut probe => answer,
            outcome = &mut handshake => match outcome {
                Err(refusal) if is_modern(&refusal) => return modern::open(connection, newest).await,
                outcome => return outcome,
            },
        },
    };
    match answer {
        Err(refusal) if is_modern(&refusal) => match counter_offer(&refusal) {
            Some(revision) if revision.era() == Era::Legacy => handshake.await,
            Some(revision) => modern::open(connection, revision).await,
            None => Err(refusal),
        },
        Err(ClientError::Rpc(_) | ClientError::Protocol(_)) => handshake.await,
        // Refused credentials, overload and a server's own failures say nothing of its era.
        Err(ClientError::Http { status: 400 | 404..=406 | 409..=428, .. }) => handshake.await,
        outcome => outcome,
    }
}
