//! How a command fails, and with which exit status.

use std::{io, process::ExitCode};

use mcplane::{
    client::ClientError,
    host::{ConfigError, HostError},
    protocol::RpcError,
};

use crate::output;

pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

pub struct Failure {
    pub status: u8,
    pub message: String,
}

impl Failure {
    /// A tool's error, findings or drift.
    pub fn found(message: impl ToString) -> Self {
        Self { status: 1, message: message.to_string() }
    }

    pub fn usage(message: impl ToString) -> Self {
        Self { status: 2, message: message.to_string() }
    }

    pub fn connection(message: impl ToString) -> Self {
        Self { status: 3, message: message.to_string() }
    }

    pub fn interrupted() -> Self {
        Self { status: 130, message: String::new() }
    }

    /// A name that is not among `known`.
    pub fn unknown<'a>(
        what: &str,
        name: &str,
        known: impl Iterator<Item = &'a str> + Clone,
    ) -> Self {
        let hint = match mcplane_core::suggest::nearest(name, known.clone()) {
            Some(meant) => format!("; did you mean {meant:?}?"),
            None => format!("; there are {:?}", known.take(20).collect::<Vec<_>>()),
        };
        Self::usage(format!("there is no {what} {name:?}{hint}"))
    }

    /// A resource or prompt has no result in which to fail, as a tool has.
    pub fn of_handler(error: HostError) -> Self {
        if matches!(&error, HostError::Client(error) if error.code() == Some(RpcError::INTERNAL_ERROR))
        {
            Self::found(error)
        } else {
            error.into()
        }
    }

    /// The same, said of one of several servers.
    pub fn of_server(self, name: &str) -> Self {
        let label = format!("the server {name:?}");
        if self.message.contains(&label) {
            self
        } else {
            Self { message: format!("{label}: {}", self.message), ..self }
        }
    }

    /// Reports all but the gravest, which decides the exit status.
    pub fn gravest(mut failures: Vec<Self>) -> Result {
        failures.sort_by_key(|failure| failure.status);
        let gravest = failures.pop();
        for failure in failures {
            let _ = failure.report();
        }
        gravest.map_or(Ok(()), Err)
    }

    pub fn report(self) -> ExitCode {
        if !self.message.is_empty() {
            output::note(format!("error: {}", self.message));
        }
        self.status.into()
    }
}

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        match &error {
            ClientError::Auth(_) => Self::connection(format!(
                "{error}\n`mcplane login` logs in by OAuth. An API key goes in -H \"Authorization: Bearer KEY\"."
            )),
            ClientError::Rpc(rpc)
                if [
                    RpcError::INVALID_PARAMS,
                    RpcError::RESOURCE_NOT_FOUND,
                    RpcError::MISSING_CAPABILITY,
                ]
                .contains(&rpc.code) =>
            {
                Self::found(error)
            }
            ClientError::TaskCancelled => Self::found(error),
            ClientError::Transport(cause) if cause.kind() == io::ErrorKind::InvalidInput => {
                Self::usage(error)
            }
            _ => Self::connection(error),
        }
    }
}

impl From<HostError> for Failure {
    fn from(error: HostError) -> Self {
        Self::from(&error)
    }
}

impl From<&HostError> for Failure {
    fn from(error: &HostError) -> Self {
        match error {
            HostError::Client(error) => error.clone().into(),
            HostError::Config(_) | HostError::Io(_) | HostError::Unknown(_) => Self::usage(error),
            HostError::Model(_) | HostError::Unavailable(_) => Self::connection(error),
            _ => Self::found(error),
        }
    }
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        Self::usage(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::usage(error)
    }
}
