//! The JSON-RPC 2.0 envelope.

pub mod encode;
mod error;
mod id;
mod message;
mod payload;

pub use error::RpcError;
pub use id::RequestId;
pub use message::{Frame, Malformed, Message, Notification, Request, Response};
pub use payload::{Field, Payload};
