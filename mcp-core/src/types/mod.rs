//! The objects of the protocol, in the shape of the newest revision that has each.

mod annotations;
mod cache;
mod capabilities;
mod completion;
mod content;
mod elicitation;
mod input;
mod lifecycle;
mod logging;
mod progress;
mod prompt;
mod resource;
mod roots;
mod sampling;
mod schema;
mod subscription;
mod task;
mod tool;

pub use self::{
    annotations::{Annotations, Icon, Role},
    cache::{CacheHint, CacheScope, ListParams},
    capabilities::{
        ClientCapabilities, ElicitationCapability, ListCapability, ResourcesCapability,
        SamplingCapability, ServerCapabilities,
    },
    completion::{
        CompleteParams, CompleteResult, Completion, CompletionContext, PartialArgument, Reference,
    },
    content::{
        Content, EmbeddedResource, MediaContent, TextContent, ToolResultContent, ToolUseContent,
    },
    elicitation::{ElicitAction, ElicitMode, ElicitParams, ElicitResult},
    input::{InputRequest, InputRequiredResult},
    lifecycle::{
        CancelledParams, DiscoverResult, EmptyResult, Implementation, InitializeParams,
        InitializeResult,
    },
    logging::{LogLevel, LogMessage, SetLevelParams},
    progress::Progress,
    prompt::{
        GetPromptParams, GetPromptResult, ListPromptsResult, Prompt, PromptArgument, PromptMessage,
    },
    resource::{
        ListResourceTemplatesResult, ListResourcesResult, ReadResourceResult, Resource,
        ResourceContents, ResourceParams, ResourceTemplate,
    },
    roots::{ListRootsResult, Root},
    sampling::{
        CreateMessageParams, CreateMessageResult, ModelHint, ModelPreferences, SamplingMessage,
        StopReason, ToolChoice,
    },
    schema::SchemaObject,
    subscription::{Change, ListenParams, SubscriptionFilter},
    task::{Task, TaskProgress, TaskStatus},
    tool::{CallToolParams, CallToolResult, ListToolsResult, Tool, ToolAnnotations},
};
pub use crate::jsonrpc::{RequestId, RpcError};

/// A JSON object.
pub type JsonObject = serde_json::Map<String, serde_json::Value>;

/// Reads a member whose `null` differs from its absence.
fn nullable<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<serde_json::Value>, D::Error> {
    serde::Deserialize::deserialize(deserializer).map(Some)
}

/// Reads the variant that a tag selected from the members beside the tag.
fn variant<T: serde::de::DeserializeOwned, E: serde::de::Error>(
    members: JsonObject,
) -> Result<T, E> {
    serde_json::from_value(members.into()).map_err(E::custom)
}
