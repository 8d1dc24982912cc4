//! How a host fails.

use std::{io, sync::Arc};

use mcplane_client::ClientError;
use mcplane_core::json::printable;
use mcplane_model::ModelError;
use mcplane_support::{ConfigError, secrets::Secrets};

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
    /// The server answered, and the answer breaks its schema, is not what was pinned, or shows signs of poisoning.
    #[error("{}", printable(.0))]
    BadResult(String),
    /// An agent has reached its limit of turns or time. It can go on.
    #[error("{0}")]
    Limit(String),
}

pub(crate) type Result<T, E = HostError> = std::result::Result<T, E>;

/// A server often quotes its settings when it fails.
pub(crate) fn without_secrets(mut error: ClientError, secrets: &Secrets) -> HostError {
    use ClientError::*;
    match &mut error {
        Exited { stderr: text, .. }
        | Http { message: text, .. }
        | Auth(text)
        | Protocol(text)
        | Conversion(text) => {
            *text = secrets.redact_text(text);
        }
        Rpc(error) | Input(error) => {
            error.message = secrets.redact_text(&error.message);
            error.data.iter_mut().chain(error.extra.values_mut()).for_each(|it| secrets.redact(it));
        }
        Transport(cause) => {
            let hidden = secrets.redact_text(&cause.to_string());
            if hidden != cause.to_string() {
                *cause = Arc::new(io::Error::new(cause.kind(), hidden));
            }
        }
        _ => {}
    }
    error.into()
}
