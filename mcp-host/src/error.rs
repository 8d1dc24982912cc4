//! How a host fails.

use std::{fmt, io, time::Duration};

use mcplane_client::ClientError;
use mcplane_core::json::printable;
use mcplane_model::ModelError;
use mcplane_support::ConfigError;

/// Why a host did not do something. A server's text in it is escaped when it is displayed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum HostError {
    /// The configuration is wrong.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The lock file or the audit log cannot be used.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// A server could not be reached, or its request failed.
    #[error(transparent)]
    Client(#[from] ClientError),
    /// The model failed.
    #[error(transparent)]
    Model(#[from] ModelError),
    /// There is no such server, tool or prompt.
    #[error("{}", printable(.0))]
    Unknown(String),
    /// The server is not connected. Nothing was sent.
    #[error("{}", printable(.0))]
    Unavailable(String),
    /// The arguments do not fit the tool's schema. Nothing was sent.
    #[error("{}", printable(.0))]
    InvalidArguments(String),
    /// The policy, a pin or the user stands against it. Nothing was sent.
    #[error("{0}")]
    Refused(Refusal),
    /// The server answered, and the answer breaks its schema, is not what was pinned, shows signs of poisoning, or is
    /// no longer the caller's to see.
    #[error("{}", printable(.0))]
    BadResult(String),
    /// An agent has reached its limit of turns or time. It can go on.
    #[error("{0}")]
    Limit(String),
}

pub(crate) type Result<T, E = HostError> = std::result::Result<T, E>;

impl HostError {
    pub(crate) fn refused(reason: Reason, message: impl Into<String>) -> Self {
        Self::Refused(Refusal { reason, message: message.into() })
    }

    /// Whether it is one of the errors before which nothing was sent.
    pub(crate) fn is_unsent(&self) -> bool {
        matches!(
            self,
            Self::Unknown(_) | Self::Unavailable(_) | Self::InvalidArguments(_) | Self::Refused(_)
        )
    }
}

/// A request that the host has not sent. It displays as a sentence that is fit for a model.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcplane::Result<()> {
/// use mcplane::host::{Host, HostError, Policy, Reason, ServerConfig};
/// # use mcplane::prelude::*;
/// # #[tool] async fn wipe() {}
/// # let disk = Server::builder("disk", "1.0.0").mount(routes![wipe]).build()?;
///
/// let host = Host::builder("app", "1.0.0").server(ServerConfig::in_process("disk", disk));
/// let host = host.policy(Policy::new().deny("disk/wipe")).start().await?;
/// let outcome = host.call_tool("mcp__disk__wipe", ()).await;
/// assert!(matches!(outcome, Err(HostError::Refused(it)) if it.reason == Reason::Denied));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refusal {
    /// What stands against it.
    pub reason: Reason,
    pub(crate) message: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.message))
    }
}

/// Why a request is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// The policy denies it.
    Denied,
    /// A guard that looks misspelt seems to be meant for it.
    Misspelt,
    /// A rate limit is reached.
    RateLimited {
        /// How long it takes until the limit has room again.
        retry_after: Duration,
    },
    /// The user has said no.
    Declined,
    /// The user has closed the question without choosing.
    Dismissed,
    /// It needs approval, and nobody can be asked.
    NobodyToAsk,
    /// What it acts on is new, has changed or looks poisoned, and a person has yet to pin it.
    Unpinned,
    /// What it acts on cannot be offered, as when a tool's schema cannot be enforced.
    Withheld,
    /// What it acts on has changed while the user was asked.
    Changed,
}
