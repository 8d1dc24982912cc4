//! Tools.

use serde_json::Value;

use super::{CacheScope, Content, Icon, JsonObject, SchemaObject, content::joined_text, nullable};

object! {
    /// The definition of a tool.
    pub struct Tool {
        required {
            /// The name that calls use.
            name: String,
            /// The JSON Schema of its arguments.
            #[serde(deserialize_with = "crate::lenient::empty_if_null")]
            input_schema: SchemaObject,
        }
        optional {
            /// A name for people.
            title: String,
            /// What it does, for the model.
            description: String,
            /// The JSON Schema of its structured content.
            output_schema: SchemaObject,
            /// Hints on its effects.
            annotations: ToolAnnotations,
            /// Its icons.
            icons: Vec<Icon>,
            /// Metadata.
            #[serde(rename = "_meta")]
            meta: JsonObject,
        }
    }

    /// What a tool says of its own effects. Trust it no more than its server.
    #[derive(Default)]
    pub struct ToolAnnotations {
        optional {
            /// A name for people.
            title: String,
            /// It changes nothing.
            read_only_hint: bool,
            /// It may destroy or overwrite something.
            destructive_hint: bool,
            /// Repeating a call has no further effect.
            idempotent_hint: bool,
            /// It reaches things outside the server's own domain.
            open_world_hint: bool,
        }
    }

    /// The parameters of `tools/call`.
    pub struct CallToolParams {
        required {
            /// The tool.
            name: String,
        }
        optional {
            /// Its arguments.
            arguments: JsonObject,
            /// Answers to the last round's questions.
            input_responses: JsonObject,
            /// The last round's state.
            request_state: String,
            /// Metadata.
            #[serde(rename = "_meta")]
            meta: JsonObject,
        }
    }

    /// The result of `tools/call`.
    pub struct CallToolResult {
        required {
            /// The result, for the model.
            #[serde(default)]
            #[serde(deserialize_with = "crate::lenient::empty_if_null")]
            content: Vec<Content>,
        }
        optional {
            /// The result as data.
            #[serde(deserialize_with = "nullable")]
            structured_content: Value,
            /// Whether the call failed; `content` then says why.
            is_error: bool,
            /// Metadata.
            #[serde(rename = "_meta")]
            meta: JsonObject,
        }
    }

    /// The result of `tools/list`.
    pub struct ListToolsResult {
        required {
            /// One page of tools.
            #[serde(deserialize_with = "crate::lenient::empty_if_null")]
            tools: Vec<Tool>,
        }
        optional {
            /// Where the next page starts.
            next_cursor: String,
            /// How long the page stays fresh, in milliseconds.
            ttl_ms: i64,
            /// Who may share it.
            cache_scope: CacheScope,
            /// Metadata.
            #[serde(rename = "_meta")]
            meta: JsonObject,
        }
    }
}

impl Tool {
    /// A tool that takes no arguments, or whose schema a route will derive.
    pub fn named(name: impl Into<String>) -> Self {
        let schema = [("type", "object".into()), ("properties", JsonObject::new().into())];
        Self::new(name, JsonObject::from_iter(schema.map(|(key, value)| (key.to_owned(), value))))
    }
}

impl CallToolResult {
    /// A failure that the model should read.
    pub fn error(message: impl Into<String>) -> Self {
        Self::new([Content::text(message)]).is_error(true)
    }

    /// Whether the call failed.
    pub fn failed(&self) -> bool {
        self.is_error == Some(true)
    }

    /// The text blocks, a line apart.
    pub fn text(&self) -> String {
        joined_text(&self.content)
    }
}
