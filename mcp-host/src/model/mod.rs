//! Language models: one trait, the wire formats of three APIs, and a client for them.

mod anthropic;
mod api;
mod chat;
mod content;
mod dialect;
mod http;
mod message;
mod responses;
mod sampling;

use std::{sync::Arc, time::Duration};

use mcplane_core::json::printable;
use mcplane_runtime::task::BoxFuture;

pub use self::{
    api::{Api, ReplyStream},
    dialect::Dialect,
    http::HttpModel,
    message::{Delta, Message, Reply, Request, Stop, ToolCall, ToolResult, Usage},
};
pub(crate) use self::{
    content::{content_of, shortened},
    dialect::subschemas,
};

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

/// Why a model gave no reply.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ModelError {
    /// It is rate-limited, overloaded or out of reach, and a later try may work.
    #[error("the model is unavailable: {}", printable(message))]
    Busy {
        /// What it said.
        message: String,
        /// How long it asks to be left alone.
        retry_after: Option<Duration>,
    },
    /// It refused the request, or its answer cannot be read.
    #[error("the model failed: {}", printable(.0))]
    Failed(String),
}
