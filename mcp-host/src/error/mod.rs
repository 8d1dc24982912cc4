//! How a host fails.

mod config;
mod model;

use std::io;

use mcplane_client::ClientError;
use mcplane_core::json::printable;

pub use self::{config::ConfigError, model::ModelError};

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
    #[error("{}", printable(.0))]
    Refused(String),
    /// The server answered, and the answer breaks its schema or shows signs of poisoning.
    #[error("{}", printable(.0))]
    BadResult(String),
    /// An agent has reached its limit of turns or time. It can go on.
    #[error("{0}")]
    Limit(String),
}

pub(crate) type Result<T, E = HostError> = std::result::Result<T, E>;
