//! Language models: one trait, the wire formats of three APIs, and a client for them.

mod anthropic;
mod chat;
mod content;
mod dialect;
mod http;
mod message;
mod reading;
mod responses;
mod sampling;
mod wire;

use std::sync::Arc;

use mcplane_runtime::task::BoxFuture;

pub(crate) use self::{
    content::{content_of, shortened},
    dialect::subschemas,
};
pub use self::{
    dialect::Dialect,
    http::HttpModel,
    message::{Api, Delta, Message, Reply, Request, Stop, ToolCall, ToolMode, ToolResult, Usage},
    wire::ReplyStream,
};
pub use crate::error::ModelError;

/// Something that continues a conversation. [`HttpModel`] is one.
pub trait Model: Send + Sync + 'static {
    /// Gives the next reply. Its text goes to `on_delta` as it comes, or all at once.
    fn complete<'a>(
        &'a self,
        request: &'a Request,
        on_delta: &'a (dyn Fn(Delta<'_>) + Sync),
    ) -> BoxFuture<'a, Result<Reply, ModelError>>;
}

impl<M: Model + ?Sized> Model for Arc<M> {
    fn complete<'a>(
        &'a self,
        request: &'a Request,
        on_delta: &'a (dyn Fn(Delta<'_>) + Sync),
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        M::complete(self, request, on_delta)
    }
}
