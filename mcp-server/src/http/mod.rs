//! Streamable HTTP: one endpoint for both eras.

mod access;
mod admission;
mod body;
mod challenge;
mod endpoint;
#[cfg(feature = "auth")]
mod gate;
mod get;
mod hearing;
mod intake;
mod legacy;
mod listen;
mod modern;
mod numbers;
mod refusal;
mod remote;
mod reply;
mod response;
mod service;
mod session;
mod sessions;
mod shutdown;
mod socket;
mod stream;
mod visit;

pub use self::{body::HttpBody, service::HttpService};
pub(crate) use self::{endpoint::Endpoint, hearing::Hearing};
