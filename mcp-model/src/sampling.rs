//! A server's request for a completion as a model's request, and the way back.

use mcplane_core::types::{
    CallToolResult, Content, CreateMessageParams, CreateMessageResult, Role, StopReason,
    ToolUseContent,
};
use serde_json::json;

use super::{Message, Reply, Request, Stop, ToolCall, ToolMode, ToolResult, content};

impl Reply {
    /// What a model is said to have said.
    pub(crate) fn of(blocks: Vec<Content>) -> Self {
        let (calls, rest): (Vec<_>, Vec<_>) =
            blocks.into_iter().partition(|block| matches!(block, Content::ToolUse(_)));
        calls.into_iter().fold(Self::new(content::text(&content::parts(&rest))), |reply, block| {
            match block {
                Content::ToolUse(call) => {
                    reply.call(ToolCall::new(call.id, call.name, json!(call.input)))
                }
                _ => reply,
            }
        })
    }
}

impl From<CreateMessageParams> for Request {
    fn from(params: CreateMessageParams) -> Self {
        let mut messages = Vec::new();
        for message in params.messages {
            if message.role == Role::Assistant {
                messages.push(Message::Assistant(Reply::of(message.content)));
                continue;
            }
            let (mut results, mut rest) = (Vec::new(), Vec::new());
            for block in message.content {
                let Content::ToolResult(given) = block else {
                    rest.push(block);
                    continue;
                };
                let mut result = CallToolResult::new(given.content);
                (result.structured_content, result.is_error) =
                    (given.structured_content, given.is_error);
                results.push(ToolResult::new(given.tool_use_id, result));
            }
            if !results.is_empty() {
                messages.push(Message::Results(results));
            }
            if !rest.is_empty() {
                messages.push(Message::User(rest));
            }
        }
        Self {
            deferred_tools: Default::default(),
            system: params.system_prompt.unwrap_or_default(),
            tools: params.tools.unwrap_or_default(),
            messages,
            max_tokens: Some(params.max_tokens.clamp(1, u32::MAX.into()) as u32),
            temperature: params.temperature,
            stop_sequences: params.stop_sequences.unwrap_or_default(),
            tool_mode: match params.tool_choice.and_then(|choice| choice.mode).as_deref() {
                None | Some("auto") => ToolMode::Auto,
                Some("required") => ToolMode::Required,
                Some(_) => ToolMode::Forbidden,
            },
        }
    }
}

impl From<Reply> for CreateMessageResult {
    fn from(reply: Reply) -> Self {
        let text =
            (!reply.text.is_empty() || reply.calls.is_empty()).then(|| Content::text(&reply.text));
        let calls = reply.calls.iter().map(|it| {
            Content::ToolUse(Box::new(ToolUseContent::new(
                &it.id,
                &it.name,
                it.parse().unwrap_or_default(),
            )))
        });
        let reason = match &reply.stop {
            Stop::End | Stop::Paused => StopReason::END_TURN,
            Stop::ToolUse => StopReason::TOOL_USE,
            Stop::MaxTokens => StopReason::MAX_TOKENS,
            Stop::Refusal => "refusal".into(),
            Stop::Other(reason) => reason.as_str().into(),
        };
        Self::new(&reply.model, Role::Assistant, text.into_iter().chain(calls).collect::<Vec<_>>())
            .stop_reason(reason)
    }
}
