//! Fits content, and the results that hold it, to a revision.

use super::tool::structured;
use crate::{
    Revision,
    types::{CallToolResult, Content, GetPromptResult},
};

/// Fits the messages of a prompt to `revision`.
pub fn prompt_result(result: &mut GetPromptResult, revision: Revision) {
    for message in &mut result.messages {
        block(&mut message.content, revision);
    }
}

/// Fits a block of a tool's result or a prompt to `revision`.
pub(super) fn block(content: &mut Content, revision: Revision) {
    let readable = match content {
        Content::Audio(_) => revision >= Revision::V2025_03_26,
        Content::ResourceLink(_) => revision >= Revision::V2025_06_18,
        Content::ToolUse(_) | Content::ToolResult(_) => false,
        // Whatever an unknown type is, it is newer than the handshake.
        Content::Unknown(_) => revision >= Revision::V2026_07_28,
        Content::Text(_) | Content::Image(_) | Content::Resource(_) => true,
    };
    if !readable {
        *content = as_text(content);
    }
}

/// Fits a block of a sampling message to `revision`.
pub(super) fn sampling_block(content: &mut Content, revision: Revision) {
    match content {
        Content::ToolUse(_) if revision >= Revision::V2025_11_25 => {}
        Content::ToolResult(result) if revision >= Revision::V2025_11_25 => {
            for inner in result.content.iter_mut() {
                block(inner, revision);
            }
            structured(&mut result.structured_content, revision, false);
        }
        Content::ResourceLink(_) | Content::Resource(_) => *content = as_text(content),
        _ => block(content, revision),
    }
}

pub(super) fn as_text(content: &Content) -> Content {
    Content::text(match content {
        Content::Audio(media) | Content::Image(media) => {
            format!("[{} content that this protocol revision cannot carry]", media.mime_type)
        }
        Content::ResourceLink(link) => format!("Resource {}: {}", link.name, link.uri),
        other => other.as_text().map_or_else(|| serde_json::json!(other).to_string(), Into::into),
    })
}

/// Fits a tool's result to `revision`. `wrapped` is [`wraps_output`](super::wraps_output) of the tool.
pub fn tool_result(result: &mut CallToolResult, revision: Revision, wrapped: bool) {
    for content in &mut result.content {
        block(content, revision);
    }
    structured(&mut result.structured_content, revision, wrapped);
}
