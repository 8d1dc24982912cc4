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
//! | `axum` | `Server::axum_router`. It turns on `http` |
//! | `auth` | The module `auth` and, with `client`, `client::oauth`. It turns on `http` |
//! | `host` | The module `host`. It turns on `client`, `auth`, `jsonschema`, `apps`, `skills`, `openapi` and `embeddings` |
//! | `apps` | The module `apps`: HTML views for tools |
//! | `skills` | The module `skills`, with its client if `client` is on |
//! | `search` | The module `search`: two tools in place of a large catalog |
//! | `openapi` | The module `openapi`: the operations of an HTTP API as tools |
//! | `embeddings` | `search::Embeddings`, which ranks by meaning too. It turns on `search` |
//! | `jsonschema` | Enforcement of any JSON Schema, by the `jsonschema` crate |
//! | `otel` | Trace context in `_meta`, and metrics, through OpenTelemetry |
//! | `redis` | `Redis`, for replicas. It turns on `http` |

#[cfg(feature = "client")]
pub mod testing;

pub use mcplane_core::{Era, Revision};
/// Makes a struct a form for [`Context::elicit`], or a unit enum a choice in one.
///
/// Fields are strings, numbers, `bool`, types that parse from text such as dates, choices, a `Vec` of
/// choices, or an `Option` of those. They
/// take doc comments and `serde` and `schemars` attributes. An enum also derives `Deserialize` and
/// `JsonSchema`, and the docs of its variants become their titles.
pub use mcplane_macros::Form;
/// Makes a function a method of the protocol: `#[method("counter/version")]`.
///
/// Owned parameters are the members of the request's parameters, and bad ones get -32602. State and a
/// [`Context`] come as for [`#[tool]`](tool), but a method cannot ask questions. It returns an
/// [`IntoMethodResult`], which is the request's whole result.
///
/// ```
/// use mcplane::{prelude::*, serde_json::json};
///
/// #[derive(Serialize)]
/// struct Version {
///     version: u32,
/// }
///
/// #[mcplane::method("counter/version")]
/// async fn version(plus: Option<u32>) -> Json<Version> {
///     Json(Version { version: 7 + plus.unwrap_or(0) })
/// }
///
/// Server::builder("open", "1.0.0")
///     .mount(routes![version])
///     .extension("com.example/counter", json!({ "schema": 7 }))
///     .build()
///     .unwrap();
/// ```
///
/// It takes the options `scopes`, `rename_all`, `allow_unknown` and `crate`, as [`#[tool]`](tool) does.
pub use mcplane_macros::method;
/// Makes a function the handler of a notification from clients: `#[notification("counter/reset")]`.
///
/// It is written like a [`#[method]`](method). The client gets no answer, so a failure is only logged.
pub use mcplane_macros::notification;
/// Makes a function a prompt.
///
/// Owned parameters are its arguments, parsed from the strings that the user typed. A unit enum
/// completes itself; `#[param(complete = path)]` names another completer, such as
/// `async fn(db: &Db, typed: String) -> Result<Vec<String>>`. A prompt returns an [`IntoPromptResult`].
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
/// | `list = path` | Lists the instances, with a function such as `async fn(db: &Db, cursor: Cursor) -> Result<Page<Resource>>`; see [`Page`](source::Page) |
/// | `cache = hint` | A [`CacheHint`](protocol::CacheHint) for reads |
/// | `annotations = value` | [`Annotations`](protocol::Annotations) |
///
/// It also takes `name`, `title`, `description`, `icon`, `meta`, `scopes`, `rename_all` and `crate`, as
/// [`#[tool]`](tool) does, and `#[param(complete = path)]`, as [`#[prompt]`](prompt) does.
pub use mcplane_macros::resource;
/// Makes the functions of an `impl` block a [`Router`].
///
/// Each function with `#[tool]`, `#[resource]`, `#[prompt]`, `#[method]` or `#[notification]` becomes
/// a route, and may take `&self`. The type gets `into_router(self)`, and `to_router(self: &Arc<Self>)`
/// for a value that you keep a share in. A lister or completer may be `Self::name`.
///
/// ```
/// use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
///
/// use mcplane::prelude::*;
///
/// #[derive(Default)]
/// struct Counter(AtomicI64);
///
/// #[mcplane::router]
/// impl Counter {
///     /// Add to the total.
///     #[tool]
///     async fn bump(&self, by: i64) -> i64 {
///         self.0.fetch_add(by, Relaxed) + by
///     }
/// }
///
/// Server::builder("open", "1.0.0").mount(Counter::default().into_router()).build().unwrap();
/// ```
pub use mcplane_macros::router;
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
/// | `icon = "…"`, `meta = json!({…})` | An icon's URI, and `_meta` |
/// | `rename_all = "camelCase"` | The case of the arguments' names |
/// | `allow_unknown` | Ignores unknown arguments, which are otherwise refused |
/// | `task`, `task = "required"` | Runs it as a task for clients that follow tasks; `required` refuses others |
/// | `scopes = ["orders:write"]` | The scopes that a [`Caller`] needs to list and use it |
/// | `ask_first` | Starts the task only at `commit` |
/// | `view = "ui://…"` | The HTML view that shows its results. It needs the feature `apps` |
/// | `view_only` | Only a view may call it. It needs the feature `apps` |
/// | `crate = path` | Where `mcplane` is, if another crate re-exports it |
pub use mcplane_macros::tool;
#[cfg(feature = "redis")]
pub use mcplane_redis::Redis;
pub use mcplane_runtime::{Limits, task::BoxFuture};
#[cfg(feature = "auth")]
pub use mcplane_server::auth;
pub use mcplane_server::{
    Amount, Answer, Asking, BuildError, Caller, Committed, Context, ContextError, Error, Form,
    IntoMethodResult, IntoPromptResult, IntoResourceResult, IntoToolResult, Item, Json, MayAsk,
    MemoryStore, Message, Question, Request, Response, Result, Route, Router, ServeError, Server,
    ServerBuilder, Store, cloning, guard_stdio, middleware,
};
#[cfg(feature = "http")]
pub use mcplane_server::{Bus, HttpBody, HttpService, MemoryBus};
pub use schemars;
pub use serde_json;

/// Sources: tools, resources and prompts that a server does not hold in memory.
///
/// Implement [`Source`](source::Source) to serve them from a database, an API or another server, and
/// mount it as you would a function. A template's lister pages with the same [`Cursor`](source::Cursor).
pub mod source {
    pub use mcplane_server::source::{
        Arguments, Claims, Cursor, Definition, Kind, Mounted, Page, Schema, Source,
    };
}

/// MCP Apps: an HTML view that a host shows for a tool's result.
///
/// ```
/// use mcplane::{apps::View, prelude::*};
///
/// /// Tell the time.
/// #[tool(read_only, view = "ui://clock/face")]
/// async fn time() -> &'static str {
///     "12:00"
/// }
///
/// let face = View::new("ui://clock/face", "<!doctype html><p>Tick.</p>");
/// Server::builder("clock", "1.0.0").mount(routes![time]).mount(face).build().unwrap();
/// ```
#[cfg(feature = "apps")]
pub mod apps {
    pub use mcplane_apps::{
        Csp, DisplayMode, EXTENSION, MIME_TYPE, Permission, RouteExt, View, client_settings,
        is_view_only, shows_views, view_of,
    };
}

/// OpenAPI: the operations of an HTTP API as tools.
///
/// ```no_run
/// use mcplane::{openapi::{OpenApi, Operations}, prelude::*};
///
/// # async fn run() -> Result<(), Box<dyn std::error::Error>> {
/// let forge = OpenApi::file("forge.yaml")
///     .base_url("https://forge.example.com/api/v1")
///     .header("Authorization", format!("token {}", std::env::var("FORGE_TOKEN")?))
///     .include(Operations::new().tag("issue"))
///     .load()
///     .await?;
/// Server::builder("forge", "1.0.0").mount(forge).build()?.serve_stdio().await?;
/// # Ok(()) }
/// ```
#[cfg(feature = "openapi")]
pub mod openapi {
    pub use mcplane_openapi::{ConfigError, OpenApi, OpenApiBuilder, Operations};
}

/// Tool search: a model is shown two tools, and finds the others when it needs them.
///
/// ```
/// use mcplane::{prelude::*, search::Search};
///
/// /// Tell the time.
/// #[tool(read_only)]
/// async fn time() -> &'static str {
///     "12:00"
/// }
///
/// Server::builder("clock", "1.0.0").mount(Search::new().over(routes![time])).build().unwrap();
/// ```
#[cfg(feature = "search")]
pub mod search {
    #[cfg(feature = "embeddings")]
    pub use mcplane_search::Embeddings;
    pub use mcplane_search::Search;
}

/// Skills: folders of instructions that a model loads when it needs them.
///
/// A server mounts [`Skills`](skills::Skills). With the feature `client`, the trait `ClientExt` lists
/// and reads them.
#[cfg(feature = "skills")]
pub mod skills {
    /// Embeds the files of a folder in the program, for [`Skills::embedded`].
    ///
    /// The path starts at the folder that has your `Cargo.toml`. Names that begin with a dot are left out,
    /// and a link that leads out of the folder is a compile error. Cargo rebuilds when an embedded file
    /// changes. To have it notice a new file too, print `cargo::rerun-if-changed=skills` in `build.rs`.
    pub use mcplane_macros::include_folder;
    #[cfg(feature = "client")]
    pub use mcplane_skills::ClientExt;
    pub use mcplane_skills::{EXTENSION, Skill, SkillError, SkillFile, Skills};
}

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
    #[cfg(feature = "http")]
    pub use mcplane_client::Http;
    #[cfg(feature = "auth")]
    pub use mcplane_client::oauth;
    pub use mcplane_client::{
        Call, Client, ClientBuilder, ClientError, Command, Direction, Handler, Listing, Started,
        Subscription, TaskHandle,
    };
}

/// Many servers in front of a model, with a person in control.
#[cfg(feature = "host")]
pub mod host {
    pub use mcplane_host::{
        Agent, Approval, Catalog, CatalogTool, Config, ConfigError, Decision, Difference, Event,
        Explanation, Finding, Host, HostBuilder, HostError, Kind, LoadedSkill, LockFile, Policy,
        Rate, Review, Rule, Sandbox, ServerConfig, ServerState, Sign, Status, User, Watch,
        Withheld, lint, redact, scan_result, scan_tool,
    };

    /// Language models: one trait, the wire formats of three APIs, and a client for them.
    pub mod model {
        pub use mcplane_model::{
            Api, Delta, Dialect, HttpModel, Message, Model, ModelError, Reply, ReplyStream,
            Request, Stop, ToolCall, ToolMode, ToolResult, Translation, Usage,
        };
    }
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

/// Makes a [`Router`] of functions that have `#[tool]`, `#[resource]`, `#[prompt]`, `#[method]` or
/// `#[notification]`.
#[macro_export]
macro_rules! routes {
    ($($route:path),* $(,)?) => {
        $crate::__routes!($crate $($route),*)
    };
}

// What the macros' expansions use. It is no part of the API.
#[doc(hidden)]
pub use {mcplane_macros::routes as __routes, mcplane_server::expansion as __private};
