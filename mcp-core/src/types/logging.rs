//! Logs that a server sends to its client.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::JsonObject;

/// The severity of a log, as in syslog. Graver ones compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum LogLevel {
    /// Detail for developers.
    Debug,
    /// The ordinary course of things.
    Info,
    /// Ordinary, but worth noting.
    Notice,
    /// Something may be wrong.
    Warning,
    /// An operation failed.
    Error,
    /// A component failed.
    Critical,
    /// Someone must act at once.
    Alert,
    /// The system is unusable.
    Emergency,
}

object! {
    /// The parameters of `notifications/message`.
    pub struct LogMessage {
        required {
            /// How grave it is.
            level: LogLevel,
            /// Text, or any other JSON.
            data: Value,
        }
        optional {
            /// The part of the server that speaks.
            logger: String,
            /// Metadata.
            #[serde(rename = "_meta")]
            meta: JsonObject,
        }
    }

    /// The parameters of `logging/setLevel`.
    pub struct SetLevelParams {
        required {
            /// The lowest level wanted.
            level: LogLevel,
        }
    }
}
