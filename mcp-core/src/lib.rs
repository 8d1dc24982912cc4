//! JSON-RPC 2.0 and the messages of the Model Context Protocol, with no I/O.
//!
//! This crate is a part of `mcplane`, which re-exports what programs may rely on.

#[macro_use]
mod declare;

pub mod answers;
pub mod header;
pub mod json;
pub mod jsonrpc;
mod lenient;
pub mod meta;
pub mod method;
mod revision;
pub mod sse;
pub mod suggest;
pub mod types;
pub mod uri_template;
pub mod wire;

pub use revision::{Era, Revision};
