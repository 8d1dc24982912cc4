//! How a client's request fails.

use std::{io, process::ExitStatus, sync::Arc, time::Duration};

use mcplane_core::{
    json,
    types::{CallToolResult, RpcError},
};
use mcplane_runtime::ExchangeError;

/// Why a request has no result. A server's text in it is escaped when it is displayed.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcplane::Result<()> {
/// use mcplane::{client::ClientError, protocol::RpcError};
/// # use mcplane::prelude::*;
/// # #[tool] async fn pay() -> Result<()> { Err(Error::tool("The card has expired.")) }
/// # let server = Server::builder("shop", "1.0.0").mount(routes![pay]).build()?;
/// # let (client, _) = mcplane::testing::connect(&server, mcplane::Era::Modern).await;
///
/// // The tool ran, and reported a failure.
/// let error = client.call::<()>("pay", ()).await.unwrap_err();
/// assert!(matches!(error, ClientError::Tool(result) if result.text() == "The card has expired."));
///
/// // The server refused the request.
/// let error = client.call::<()>("no_such_tool", ()).await.unwrap_err();
/// assert_eq!(error.code(), Some(RpcError::INVALID_PARAMS));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClientError {
    /// The server answered with a protocol error.
    #[error("the server answered with an error: {0}")]
    Rpc(Box<RpcError>),
    /// The tool reported a failure, in a typed call.
    #[error("the tool failed: {}", json::printable(&.0.text()))]
    Tool(Box<CallToolResult>),
    /// No answer came in time. The request may have had its effect. It has been cancelled, unless
    /// the user had said yes to it.
    #[error("the server did not answer within {0:?}")]
    Timeout(Duration),
    /// The server's process has ended.
    #[error("the server's process ended ({status}){}", last_words(stderr))]
    #[non_exhaustive]
    Exited {
        /// How it ended.
        status: ExitStatus,
        /// The last that it wrote to standard error, up to 8 KiB.
        stderr: String,
    },
    /// The server could not be started or reached, or the connection broke.
    #[error(transparent)]
    Transport(Arc<io::Error>),
    /// An HTTP server refused the request, and not in the protocol's own terms.
    #[error("the server answered with HTTP status {status}{}{}", if message.is_empty() { "" } else { ": " }, json::printable(message))]
    #[non_exhaustive]
    Http {
        /// The status code.
        status: u16,
        /// The start of what it said.
        message: String,
    },
    /// An OAuth login failed, or none is at hand. A client without OAuth gets [`Http`](Self::Http)
    /// with the status 401.
    #[error("cannot log in: {}", json::printable(.0))]
    Auth(String),
    /// The server no longer knows the legacy session, and opening a new one did not help.
    #[error("the server has ended the session")]
    SessionEnded,
    /// The call's task was cancelled.
    #[error("the task was cancelled")]
    TaskCancelled,
    /// The server broke the protocol, or does not offer what the request needs.
    #[error("{}", json::printable(.0))]
    Protocol(String),
    /// The server asked for input, and the [`Handler`](crate::Handler) gave this error.
    #[error("the server's request for input was not met: {0}")]
    Input(Box<RpcError>),
    /// The arguments could not be encoded, or the result does not fit the type asked for.
    #[error("{}", json::printable(.0))]
    Conversion(String),
}

fn last_words(stderr: &str) -> String {
    match stderr.trim() {
        "" => String::new(),
        words => format!("; its last output was:\n{}", json::printable(words)),
    }
}

impl ClientError {
    /// The JSON-RPC code, if the server answered with an error.
    pub fn code(&self) -> Option<i64> {
        if let Self::Rpc(error) = self { Some(error.code) } else { None }
    }

    /// Whether the same request might succeed a little later.
    #[doc(hidden)]
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Transport(_) | Self::Http { status: 408 | 429 | 500.., .. })
            || self.code() == Some(RpcError::BUSY)
    }

    pub(crate) fn unreadable(what: &str, cause: impl std::fmt::Display) -> Self {
        Self::Protocol(format!("the server's answer to {what} cannot be read: {cause}"))
    }
}

#[doc(hidden)]
impl From<ExchangeError> for ClientError {
    fn from(error: ExchangeError) -> Self {
        match error {
            ExchangeError::Rpc(error) => Self::Rpc(error),
            ExchangeError::Unreadable(cause) => Self::unreadable("the request", cause),
            // Our own transports say more than an `io::Error` can.
            ExchangeError::Transport(error) => {
                let own = error.get_ref().and_then(|inner| inner.downcast_ref::<Self>());
                own.cloned().unwrap_or(Self::Transport(error))
            }
        }
    }
}

pub(crate) type Result<T, E = ClientError> = std::result::Result<T, E>;

/// A failure to send or receive. Of the URL it has only the origin, as the rest may hold a secret.
#[cfg(feature = "http")]
pub(crate) fn unreachable(error: reqwest::Error) -> ClientError {
    let (kind, what) = if error.is_connect() {
        let place = error.url().map(|url| format!(" at {}", url.origin().ascii_serialization()));
        let what = format!("the server{} cannot be reached", place.unwrap_or_default());
        (io::ErrorKind::ConnectionRefused, what)
    } else {
        (
            io::ErrorKind::ConnectionAborted,
            "the connection broke, and the request may have run".to_owned(),
        )
    };
    broken(kind, format!("{what}: {}", mcplane_web::cause(error)))
}

#[cfg(feature = "http")]
pub(crate) fn broken(kind: io::ErrorKind, message: String) -> ClientError {
    ClientError::Transport(Arc::new(io::Error::new(kind, message)))
}
