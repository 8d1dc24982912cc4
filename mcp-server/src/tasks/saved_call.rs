//! The request that started a task, kept so that another process can make it again.
//!
//! It is JSON under `task:{id}:call`, with a `format` of 1. It has none of the request's credentials.

use std::sync::Arc;

use mcplane_core::{Revision, json, method};
use mcplane_runtime::{Peer, Pending};
use serde::{Deserialize, Serialize};

use super::{lease::Lease, record};
use crate::{
    Error, Request, Result,
    caller::SavedCaller,
    request::{ConnectionId, Incoming, Protocol},
};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SavedCall {
    format: u32,
    revision: String,
    /// The parameters of `tools/call`, and of the session's `initialize`, as they came.
    params: String,
    handshake: Option<String>,
    caller: Option<SavedCaller>,
    is_stdio: bool,
    http: Option<SavedHead>,
}

#[derive(Serialize, Deserialize)]
struct SavedHead {
    uri: String,
    headers: Vec<(String, String)>,
}

fn key(id: &str) -> String {
    format!("{}:call", record::key(id))
}

impl SavedCall {
    pub async fn save(lease: &Lease, request: &Request) -> Result<()> {
        let protocol = &request.call.protocol;
        let call = Self {
            format: FORMAT,
            revision: protocol.revision.to_string(),
            params: request.params().to_owned(),
            handshake: protocol.handshake.as_ref().map(|it| it.text.to_string()),
            caller: request.caller().map(SavedCaller::of),
            is_stdio: protocol.connection == Some(ConnectionId::Stdio),
            http: SavedHead::of(request),
        };
        let (key, bytes) = (key(&lease.id), json::text(&call).into_bytes());
        lease.shared.store.put(&key, bytes, lease.time_left()).await.map_err(Error::store)
    }

    /// Gives the request with a client that nothing can be sent to, unless the store has lost it.
    pub async fn load(lease: &Lease) -> Result<Option<Request>> {
        let stored = lease.shared.store.get(&key(&lease.id)).await.map_err(Error::store)?;
        let Some(stored) = stored else { return Ok(None) };
        let call: Self = json::parse(stored).map_err(Error::internal)?;
        record::check_format(call.format, FORMAT)?;
        call.into_request(&lease.id).map(Some)
    }

    fn into_request(self, id: &str) -> Result<Request> {
        let unknown = || Error::internal("a task's call has an unknown revision");
        let protocol = Protocol {
            revision: Revision::parse(&self.revision).ok_or_else(unknown)?,
            log_level: None,
            handshake: self.handshake.map(crate::request::InitializeText::new),
            needs_structured_content: false,
            holds_all_rounds: true,
            connection: self.is_stdio.then_some(ConnectionId::Stdio),
            session: None,
            has_mirrors: false,
            can_hang_up: false,
        };
        // A request that did not come over HTTP has every scope, so it must not pass for one.
        #[cfg(not(feature = "http"))]
        if self.http.is_some() {
            return Err(Error::internal("a task's call came over HTTP, which this server lacks"));
        }
        let incoming = Incoming {
            id: id.into(),
            method: method::CALL_TOOL.into(),
            params: self.params.into(),
            #[cfg(feature = "http")]
            http: self.http.map(SavedHead::into_head).transpose()?,
        };
        let peer = Peer::new(0, Arc::<Pending>::default());
        peer.outbox().close();
        let mut request = Request::new(incoming, protocol, peer);
        if let Some(caller) = self.caller {
            request.insert(caller.into_caller());
        }
        Ok(request)
    }
}

#[cfg(not(feature = "http"))]
impl SavedHead {
    fn of(_: &Request) -> Option<Self> {
        None
    }
}

/// Whether a header or a member of a query may be a credential.
#[cfg(feature = "http")]
fn may_be_secret(name: &str, value: &str) -> bool {
    let words = ["auth", "key", "token", "session", "sig", "jwt", "assertion"];
    let name = name.to_ascii_lowercase();
    mcplane_support::credentials::is_secret_name(&name)
        || words.iter().any(|word| name.contains(word))
        || crate::error::redact(value) != value
}

#[cfg(feature = "http")]
impl SavedHead {
    fn of(request: &Request) -> Option<Self> {
        let parts = request.http()?;
        let mut uri = parts.uri.path().to_owned();
        let query = parts.uri.query().into_iter().flat_map(|query| query.split('&'));
        for member in query {
            let (name, value) = member.split_once('=').unwrap_or(("", member));
            if !may_be_secret(name, value) {
                uri.push(if uri.contains('?') { '&' } else { '?' });
                uri.push_str(member);
            }
        }
        let mut headers = Vec::new();
        for (name, value) in parts.headers.iter().filter(|(_, value)| !value.is_sensitive()) {
            if let Ok(value) = str::from_utf8(value.as_bytes())
                && !may_be_secret(name.as_str(), value)
            {
                headers.push((name.to_string(), value.to_owned()));
            }
        }
        Some(Self { uri, headers })
    }

    fn into_head(self) -> Result<Arc<crate::request::Head>> {
        let mut request = http::Request::post(self.uri);
        for (name, value) in self.headers {
            request = request.header(name, value.into_bytes());
        }
        let (parts, ()) = request.body(()).map_err(Error::internal)?.into_parts();
        Ok(crate::request::Head::new(Arc::new(parts)))
    }
}
