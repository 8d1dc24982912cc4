//! Anthropic's Messages API.

use mcplane_core::types::Content;
use serde_json::{Value, json};

use super::{
    Api, Delta, Message, ModelError, Reply, Request, Stop, ToolResult, Usage,
    content::{Part, content_of, parts},
    reading::{append, call, items, text, unreadable},
};

/// The API has no default.
const MAX_TOKENS: u32 = 8192;
/// Where the pieces of a streamed call's arguments gather.
const PARTIAL: &str = "partial_json";

fn blocks(content: &[Content]) -> Vec<Value> {
    let file = |block, kind, data| json!({ "type": block, "source": { "type": "base64", "media_type": kind, "data": data } });
    let blocks = parts(content).into_iter().map(|part| match part {
        Part::Text(text) => json!({ "type": "text", "text": text }),
        Part::Image(kind, data) => file("image", kind, data),
        Part::Pdf(data) => file("document", "application/pdf", data),
    });
    blocks.collect()
}

fn said(reply: &Reply) -> Vec<Value> {
    if let Some(native) = reply.native_to(Api::Anthropic) {
        return items(native)
            .iter()
            .filter(|block| block["type"] != "text" || !text(&block["text"]).trim().is_empty())
            .cloned()
            .collect();
    }
    let calls = reply.calls.iter().map(|it| json!({ "type": "tool_use", "id": it.id, "name": it.name, "input": it.parse().unwrap_or_default() }));
    blocks(&[Content::text(&reply.text)]).into_iter().chain(calls).collect()
}

fn result(ToolResult { id, result }: &ToolResult) -> Value {
    let mut content = blocks(&content_of(result));
    // The API refuses an error that says nothing.
    if result.failed() && content.is_empty() {
        content = blocks(&[Content::text("The call failed.")]);
    }
    json!({ "type": "tool_result", "tool_use_id": id, "is_error": result.failed(), "content": content })
}

/// Messages of one role in a row become one, and an empty one is left out.
pub(super) fn messages(conversation: &[Message]) -> Vec<Value> {
    let mut messages = Vec::<(&str, Vec<Value>)>::new();
    for message in conversation {
        let (role, content) = match message {
            Message::User(content) => ("user", blocks(content)),
            Message::Assistant(reply) => ("assistant", said(reply)),
            Message::Results(results) => ("user", results.iter().map(result).collect()),
        };
        match messages.last_mut().filter(|(last, _)| *last == role) {
            Some((_, earlier)) => earlier.extend(content),
            None if content.is_empty() => {}
            None => messages.push((role, content)),
        }
    }
    messages
        .into_iter()
        .map(|(role, content)| json!({ "role": role, "content": content }))
        .collect()
}

fn mark_for_cache(list: Option<&mut Value>) {
    if let Some(last) = list.and_then(|list| list.as_array_mut()?.last_mut()) {
        last["cache_control"] = json!({ "type": "ephemeral" });
    }
}

/// The cache is marked after the tools, the system prompt and the conversation, which change in
/// that order of frequency.
pub(super) fn request(body: &mut Value, request: &Request, mut messages: Vec<Value>) {
    body["max_tokens"] = json!(request.max_tokens.unwrap_or(MAX_TOKENS));
    body["system"] = blocks(&[Content::text(&request.system)]).into();
    for member in ["tools", "system"] {
        mark_for_cache(body.get_mut(member));
    }
    mark_for_cache(
        messages.last_mut().filter(|last| last["role"] == "user").map(|last| &mut last["content"]),
    );
    body["messages"] = messages.into();
}

pub(super) fn reply(body: &Value) -> Result<Reply, ModelError> {
    let (mut blocks, mut reply) = (
        body["content"].as_array().ok_or_else(|| unreadable("`content`"))?.clone(),
        Reply::default(),
    );
    for block in blocks.iter_mut().filter_map(Value::as_object_mut) {
        let written = block.shift_remove(PARTIAL).filter(|it| it != "");
        if let Some(input) = written
            .as_ref()
            .and_then(|it| mcplane_core::json::parse(text(it)).ok())
            .filter(Value::is_object)
        {
            block.insert("input".into(), input);
        }
        let member = |name: &str| block.get(name).unwrap_or(&Value::Null);
        match text(member("type")) {
            "text" => reply.text += text(member("text")),
            "tool_use" => reply.calls.push(call(
                member("id"),
                member("name"),
                written.as_ref().unwrap_or(member("input")),
            )),
            _ => continue,
        }
        if member("type") == "tool_use" {
            block.entry("input").or_insert(json!({}));
        }
    }
    reply.stop = match text(&body["stop_reason"]) {
        "end_turn" | "stop_sequence" | "tool_use" => Stop::End,
        "max_tokens" | "model_context_window_exceeded" => Stop::MaxTokens,
        "refusal" => Stop::Refusal,
        "pause_turn" => Stop::Paused,
        other => Stop::Other(other.to_owned()),
    };
    let count = |name: &str| body["usage"][name].as_u64().unwrap_or_default();
    let input_tokens = ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"]
        .map(count)
        .into_iter()
        .fold(0, u64::saturating_add);
    reply.usage = Usage {
        input_tokens,
        cached_tokens: count("cache_read_input_tokens"),
        output_tokens: count("output_tokens"),
    };
    Ok(Reply { native: Some((Api::Anthropic, blocks.into())), ..reply })
}

/// Applies one event to `body`, and says whether it is the last.
pub(super) fn event(body: &mut Value, event: Value, on_delta: &dyn Fn(Delta<'_>)) -> bool {
    let delta = &event["delta"];
    let blocks = body.get_mut("content").and_then(Value::as_array_mut);
    match (text(&event["type"]), blocks) {
        ("message_start", _) => {
            *body = json!({ "model": event["message"]["model"], "usage": event["message"]["usage"].as_object(), "content": [] })
        }
        ("content_block_start", Some(blocks)) if event["content_block"].is_object() => {
            blocks.push(event["content_block"].clone())
        }
        ("content_block_delta", Some(blocks)) => {
            let Some(block) = event["index"].as_u64().and_then(|at| blocks.get_mut(at as usize))
            else {
                return false;
            };
            for member in ["text", "thinking", "signature", PARTIAL] {
                delta[member].as_str().inspect(|piece| append(block, member, piece));
            }
            if let Some(citation) = delta.get("citation") {
                block["citations"] =
                    items(&block["citations"]).iter().chain([citation]).cloned().collect();
            }
            let text = delta["text"].as_str().map(Delta::Text);
            if let Some(piece) = text.or(delta["thinking"].as_str().map(Delta::Thinking)) {
                on_delta(piece);
            }
        }
        ("message_delta", _) => {
            body["stop_reason"] = delta["stop_reason"].clone();
            for (name, count) in event["usage"]
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(_, count)| !count.is_null())
            {
                body["usage"][name] = count.clone();
            }
        }
        (kind, _) => return kind == "message_stop",
    }
    false
}
