//! The outcome of one pass through the middleware, before it takes its era's form.

use mcplane_core::types::{
    CallToolResult, Change, CompleteResult, GetPromptResult, ReadResourceResult, Task,
};

use crate::replay::Suspension;

/// What a request came to. Middleware can look at it, change it, or make one from a result.
pub struct Response(pub(crate) Outcome);

pub(crate) enum Outcome {
    Tool {
        result: Box<CallToolResult>,
        wraps: bool,
    },
    Resource(Box<ReadResourceResult>),
    Prompt(Box<GetPromptResult>),
    Completion(Box<CompleteResult>),
    /// A result that is JSON already.
    Page(Vec<u8>),
    /// The changes that a subscription may watch.
    Watch(Vec<Change>),
    /// The call goes on as a task.
    Task(Box<Task>),
    /// The handler has questions.
    Suspended(Box<Suspension>),
}

impl Response {
    /// Whether it is a tool's result with `isError`.
    pub fn is_error(&self) -> bool {
        matches!(&self.0, Outcome::Tool { result, .. } if result.failed())
    }

    /// Whether the handler stopped to ask the client. The request then comes through again.
    pub fn needs_input(&self) -> bool {
        matches!(self.0, Outcome::Suspended(_))
    }

    /// The result, if it is a tool's.
    pub fn tool_result_mut(&mut self) -> Option<&mut CallToolResult> {
        if let Outcome::Tool { result, .. } = &mut self.0 { Some(result) } else { None }
    }

    /// The result, if it is a resource's.
    pub fn resource_result_mut(&mut self) -> Option<&mut ReadResourceResult> {
        if let Outcome::Resource(result) = &mut self.0 { Some(result) } else { None }
    }

    /// The result, if it is a prompt's.
    pub fn prompt_result_mut(&mut self) -> Option<&mut GetPromptResult> {
        if let Outcome::Prompt(result) = &mut self.0 { Some(result) } else { None }
    }
}

impl From<CallToolResult> for Response {
    fn from(result: CallToolResult) -> Self {
        Self(Outcome::Tool { result: Box::new(result), wraps: false })
    }
}

impl From<ReadResourceResult> for Response {
    fn from(result: ReadResourceResult) -> Self {
        Self(Outcome::Resource(Box::new(result)))
    }
}

impl From<GetPromptResult> for Response {
    fn from(result: GetPromptResult) -> Self {
        Self(Outcome::Prompt(Box::new(result)))
    }
}

impl std::fmt::Debug for Response {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Response").field("is_error", &self.is_error()).finish_non_exhaustive()
    }
}
