//! An SDK for the Model Context Protocol (MCP).
//!
//! Write a function, add [`#[tool]`](tool), [`#[resource]`](resource) or [`#[prompt]`](prompt),
//! and serve it to hosts of every protocol revision.
//!
//! ```no_run
//! use mcplane::prelude::*;
//!
//! /// Greet someone by name.
//! #[tool(read_only)]
//! async fn greet(name: String) -> String {
//!     format!("Hello, {name}!")
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<(), ServeError> {
//!     Server::builder("hello", "1.0.0").mount(routes![greet]).build()?.serve_stdio().await
//! }
//! ```
//!
//! # Features
//!
//! The default is a stdio server.
//!
//! | Feature | Adds |
//! |---|---|
//! | `client` | The modules `client` and `testing` |
//! | `http` | Streamable HTTP: `Server::serve_http`, `Server::http` and, with `client`, `client::Http` |
//! | `auth` | The module `auth` and, with `client`, `client::oauth`. It turns on `http` |
//! | `host` | The module `host`. It turns on all of the above, and `jsonschema` |
//! | `jsonschema` | Enforcement of any JSON Schema, by the `jsonschema` crate |
//! | `otel` | Trace context in `_meta`, and metrics, through OpenTelemetry |
//! | `redis` | `Redis`, for replicas. It turns on `http` |

#[cfg(feature = "client")]
pub mod testing;

pub use mcplane_core::{Era, Revision};
/// Makes a struct a form for [`Context::elicit`], or a unit enum a choice in one.
///
/// Fields are strings, numbers, `bool`, choices, a `Vec` of choices, or an `Option` of those. They
/// take doc comments and `serde` and `schemars` attributes. An enum also derives `Deserialize` and
/// `JsonSchema`, and the docs of its variants become their titles.
pub use mcplane_macros::Form;
/// Makes a function a prompt.
///
/// Owned parameters are its arguments, parsed from the strings that the user typed. A unit enum
/// completes itself; `#[param(complete = path)]` names another completer, an
/// `async fn(Context, String) -> Result<Vec<String>>`. It returns an [`IntoPromptResult`].
///
/// It takes the options `name`, `title`, `description`, `icon`, `meta`, `scopes`, `rename_all`,
/// `allow_unknown` and `crate`, as [`#[tool]`](tool) does.
pub use mcplane_macros::prompt;
/// Makes a function a resource: `#[resource("scheme://path/{id}")]`.
///
/// Each variable (`{x}`, `{+path}`, `{?a,b}`) is a parameter, parsed into its type. It returns an
/// [`IntoResourceResult`].
///
/// | Option | Meaning |
/// |---|---|
/// | `mime = "text/plain"` | The media type |
/// | `list = path` | An `async fn(Context) -> Result<Vec<Resource>>` that lists the instances |
/// | `cache = hint` | A [`CacheHint`](protocol::CacheHint) for reads |
/// | `annotations = value` | [`Annotations`](protocol::Annotations) |
///
/// It also takes `name`, `title`, `description`, `icon`, `meta`, `scopes`, `rename_all` and `crate`, as
/// [`#[tool]`](tool) does, and `#[param(complete = path)]`, as [`#[prompt]`](prompt) does.
pub use mcplane_macros::resource;
/// Makes a function a tool. Its doc comment is the description, and it stays an ordinary function.
///
/// | Parameter | Comes from |
/// |---|---|
/// | `name: T` | The caller. It takes a doc comment and `serde` and `schemars` attributes |
/// | `#[param(header = "Region")] name: T` | The caller, who repeats it in the HTTP header `Mcp-Param-Region` |
/// | `#[args] input: T` | The caller: one struct with all the arguments |
/// | `ctx: Context` | The server: see [`Context`] |
/// | `db: &T` | The server's [state](ServerBuilder::state) |
///
/// It returns an [`IntoToolResult`]. A plain `fn` runs on the blocking pool.
///
/// | Option | Meaning |
/// |---|---|
/// | `read_only`, `destructive`, `idempotent`, `open_world` | Hints for the host; each may be `= false` |
/// | `name = "…"`, `title = "…"`, `description = "…"` | In place of the function's name and docs |
/// | `icon = "…"`, `meta = object` | An icon's URI, and `_meta` |
/// | `rename_all = "camelCase"` | The case of the arguments' names |
/// | `allow_unknown` | Ignores unknown arguments, which are otherwise refused |
/// | `task`, `task = "required"` | Runs it as a task for clients that follow tasks; `required` refuses others |
/// | `scopes = ["orders:write"]` | The scopes that a [`Caller`] needs to list and use it |
/// | `ask_first` | Starts the task only at `commit` |
/// | `crate = path` | Where `mcplane` is, if another crate re-exports it |
pub use mcplane_macros::tool;
#[cfg(feature = "redis")]
pub use mcplane_redis::Redis;
pub use mcplane_runtime::{Limits, task::BoxFuture};
#[cfg(feature = "auth")]
pub use mcplane_server::auth;
pub use mcplane_server::{
    Answer, Asking, BuildError, Caller, Committed, Context, ContextError, Error, Form,
    IntoPromptResult, IntoResourceResult, IntoToolResult, Item, Json, MayAsk, MemoryStore, Message,
    Question, Request, Response, Result, Route, Router, ServeError, Server, ServerBuilder, Store,
    guard_stdio, middleware,
};
#[cfg(feature = "http")]
pub use mcplane_server::{Bus, HttpBody, HttpService, MemoryBus};
pub use schemars;
pub use serde_json;

/// The objects of the protocol, but for those that only open and steer a connection.
///
/// The `…Params` are what [`Request::params`] holds, for middleware that reads them.
pub mod protocol {
    pub use mcplane_core::types::{
        Annotations, CacheHint, CacheScope, CallToolParams, CallToolResult, Change,
        ClientCapabilities, CompleteParams, CompleteResult, Completion, CompletionContext, Content,
        CreateMessageParams, CreateMessageResult, ElicitAction, ElicitMode, ElicitParams,
        ElicitResult, ElicitationCapability, EmbeddedResource, GetPromptParams, GetPromptResult,
        Icon, Implementation, InputRequest, InputRequiredResult, JsonObject, ListCapability,
        ListParams, ListPromptsResult, ListResourceTemplatesResult, ListResourcesResult,
        ListRootsResult, ListToolsResult, ListenParams, LogLevel, LogMessage, MediaContent,
        ModelHint, ModelPreferences, PartialArgument, Progress, Prompt, PromptArgument,
        PromptMessage, ReadResourceResult, Reference, RequestId, Resource, ResourceContents,
        ResourceParams, ResourceTemplate, ResourcesCapability, Role, Root, RpcError,
        SamplingCapability, SamplingMessage, ServerCapabilities, StopReason, SubscriptionFilter,
        Task, TaskStatus, TextContent, Tool, ToolAnnotations, ToolChoice, ToolResultContent,
        ToolUseContent,
    };
}

/// What carries messages between a client and a server.
pub mod transport {
    pub use mcplane_runtime::{
        Link, Outgoing, Transport,
        lines::{Lines, Memory},
    };
}

/// The typed client.
#[cfg(feature = "client")]
pub mod client {
    pub use mcplane_client::*;
}

/// Many servers in front of a model, with a person in control.
#[cfg(feature = "host")]
pub mod host {
    pub use mcplane_host::*;
}

/// What a server's author needs, for `use mcplane::prelude::*`.
///
/// The `Deserialize` and `Serialize` derives need `serde` among your dependencies.
pub mod prelude {
    pub use schemars::{self, JsonSchema};
    pub use serde::{Deserialize, Serialize};

    pub use crate::{
        Answer, Context, Error, Form, Json, Message, Result, Router, ServeError, Server, prompt,
        protocol::{Content, LogLevel},
        resource, routes, tool,
    };
}

/// Makes a [`Router`] of functions that have `#[tool]`, `#[resource]` or `#[prompt]`.
#[macro_export]
macro_rules! routes {
    ($($route:path),* $(,)?) => {
        <$crate::Router as ::core::iter::FromIterator<$crate::Route>>::from_iter([
            $(<$route as $crate::__private::Routed>::route()),*
        ])
    };
}

/// What the macros' expansions use. It is no part of the API.
#[doc(hidden)]
pub mod __private {
    pub use mcplane_core::types::{
        Icon, Prompt, Resource, ResourceTemplate, Tool, ToolAnnotations,
    };
    pub use mcplane_server::{Context, Error, Form, Route, expansion::*};
    pub use schemars;
    pub use serde;
}
