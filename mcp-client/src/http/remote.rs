//! The HTTP server, as all the exchanges of one connection reach it.

use std::{
    io,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use mcplane_core::jsonrpc::RequestId;
use reqwest::{
    Url,
    header::{HeaderMap, HeaderValue},
};
use tokio::sync::Semaphore;

use super::response;
use crate::{
    error::{Result, unreachable},
    routing::Routing,
};

/// How long a message that has no response may take to be accepted.
const ACCEPTANCE: Duration = Duration::from_secs(30);

/// What all the exchanges of one connection share.
pub(crate) struct Remote {
    pub(super) client: reqwest::Client,
    pub(super) url: Url,
    pub(super) routing: Arc<Routing>,
    /// Bounds the requests under way, each of which takes a socket.
    pub(super) places: Semaphore,
    /// The session that the last `initialize` was given. Requests join it after `initialized`.
    pub(super) offered_session: Mutex<Option<HeaderValue>>,
    /// Where messages go, once the server has turned out to speak HTTP+SSE.
    pub(super) old_endpoint: OnceLock<Url>,
    #[cfg(feature = "auth")]
    pub(super) authorizer: Option<crate::oauth::Authorizer>,
}

/// What a task leaves to do.
pub(super) enum Ended {
    Request(RequestId),
    /// The one stream of HTTP+SSE, and the connection with it.
    Connection(io::Error),
    Other,
}

impl Remote {
    pub(super) fn post(&self, headers: HeaderMap, body: Vec<u8>) -> reqwest::RequestBuilder {
        let url = self.old_endpoint.get().unwrap_or(&self.url).clone();
        let request = self.client.post(url).headers(headers).body(body);
        request
            .header("content-type", "application/json")
            .header("accept", "application/json, text/event-stream")
    }

    /// Sends a request with its credentials. It `_is_attended` if a caller waits for it.
    pub(super) async fn send(
        &self,
        request: reqwest::RequestBuilder,
        _is_attended: bool,
    ) -> Result<reqwest::Response> {
        #[cfg(feature = "auth")]
        if let Some(authorizer) = &self.authorizer {
            let request = request.build().map_err(unreachable)?;
            return Box::pin(authorizer.send(&self.client, request, _is_attended)).await;
        }
        request.send().await.map_err(unreachable)
    }

    /// Sends a notification or a response. Any success will do, whatever its body.
    pub(super) async fn tell(self: Arc<Self>, headers: HeaderMap, body: Vec<u8>) {
        let error = match self.send(self.post(headers, body).timeout(ACCEPTANCE), false).await {
            Ok(response) if response.status().is_success() => return,
            Ok(response) => response::refusal(response).await,
            Err(error) => error,
        };
        tracing::warn!(%error, "the server did not accept a message");
    }
}
