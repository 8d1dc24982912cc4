//! Streamable HTTP, and the HTTP+SSE of 2024-11-05, as a transport.

mod dispatcher;
mod endpoint;
mod events;
mod exchange;
mod headers;
mod old_sse;
mod remote;
mod response;

pub use self::endpoint::Http;
