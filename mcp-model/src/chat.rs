//! OpenAI's Chat Completions API.

use std::collections::HashSet;

use mcplane_core::types::JsonObject;
use serde_json::{Value, json};

use super::{
    Api, Delta, Message, ModelError, Reply, Request, Stop,
    content::{self, Part, flagged_content_of, parts},
    reading::{append, call, items, text, unreadable, usage},
};

/// What servers other than OpenAI's call a model's reasoning.
const REASONING: [&str; 2] = ["reasoning_content", "reasoning"];
/// Where the thinking that came inside a `content` list is kept, to go back in that form.
const CONTENT_THINKING: &str = "content_thinking";
/// Every member of a reply that holds reasoning.
pub(super) const REASONING_MEMBERS: [&str; 4] =
    [REASONING[0], REASONING[1], "reasoning_details", CONTENT_THINKING];
/// How many of the latest calls a piece of a stream may belong to.
const MOST_OPEN_CALLS: usize = 256;

fn user(parts: &[Part<'_>]) -> Value {
    if parts.iter().all(|part| matches!(part, Part::Text(_))) {
        return json!({ "role": "user", "content": content::text(parts) });
    }
    let blocks = parts.iter().map(|part| match part {
        Part::Text(text) => json!({ "type": "text", "text": text }),
        Part::Image(..) => json!({ "type": "image_url", "image_url": { "url": part.data_url() } }),
        Part::Pdf(_) => json!({ "type": "file", "file": { "filename": "document.pdf", "file_data": part.data_url() } }),
    });
    json!({ "role": "user", "content": blocks.collect::<Value>() })
}

fn assistant(reply: &Reply) -> Value {
    let (mut message, native) = (
        json!({ "role": "assistant", "content": reply.text }),
        reply.native_to(Api::OpenAiChat).unwrap_or(&Value::Null),
    );
    for member in REASONING_MEMBERS.into_iter().filter(|it| !native[it].is_null()) {
        if member == CONTENT_THINKING {
            let thinking = json!({ "type": "thinking", "thinking": [{ "type": "text", "text": native[member] }] });
            let said =
                (!reply.text.is_empty()).then(|| json!({ "type": "text", "text": reply.text }));
            message["content"] = [thinking].into_iter().chain(said).collect();
        } else {
            message[member] = native[member].clone();
        }
    }
    let calls = reply.calls.iter().enumerate().map(|(at, it)| {
        // Servers parse the arguments of earlier calls, and refuse the request if they cannot.
        let arguments = if it.parse().is_ok() && it.arguments.trim().starts_with('{') { &it.arguments } else { "{}" };
        let mut call = json!({ "id": it.id, "type": "function", "function": { "name": it.name, "arguments": arguments } });
        // Gemini keeps the signature of its thoughts here.
        native["tool_calls"][at].get("extra_content").inspect(|extra| call["extra_content"] = (*extra).clone());
        call
    });
    if !reply.calls.is_empty() {
        message["tool_calls"] = calls.collect();
    }
    message
}

pub(super) fn messages(message: &Message) -> Vec<Value> {
    let results = match message {
        Message::User(content) => return vec![user(&parts(content))],
        Message::Assistant(reply) => return vec![assistant(reply)],
        Message::Results(results) => results,
    };
    // A tool's message holds only text, so its files follow in one from the user.
    let contents: Vec<_> = results.iter().map(|it| flagged_content_of(&it.result)).collect();
    let (mut messages, mut files) = (Vec::new(), Vec::new());
    for (result, content) in results.iter().zip(&contents) {
        let (mut texts, attached): (Vec<_>, Vec<_>) =
            parts(content).into_iter().partition(|part| matches!(part, Part::Text(_)));
        if !attached.is_empty() {
            texts.push(Part::Text("[its files follow]".into()));
            files.push(Part::Text(format!("Files from the tool call {}:", result.id)));
            files.extend(attached);
        }
        messages.push(
            json!({ "role": "tool", "tool_call_id": result.id, "content": content::text(&texts) }),
        );
    }
    if !files.is_empty() {
        messages.push(user(&files));
    }
    messages
}

pub(super) fn request(body: &mut Value, request: &Request, messages: Vec<Value>) {
    let system = (!request.system.is_empty())
        .then(|| json!({ "role": "system", "content": request.system }));
    body["max_completion_tokens"] = json!(request.max_tokens);
    body["messages"] = system.into_iter().chain(messages).collect();
}

/// Gemini refuses a call without the signature of its thoughts, unless it has this placeholder.
pub(super) fn sign_foreign_calls(body: &mut Value) {
    let placeholder =
        json!({ "google": { "thought_signature": "skip_thought_signature_validator" } });
    for message in body["messages"].as_array_mut().into_iter().flatten() {
        if let Some(Value::Object(first)) = message.pointer_mut("/tool_calls/0") {
            first.entry("extra_content").or_insert_with(|| placeholder.clone());
        }
    }
}

/// The text and the thinking in `content`, which is a string or, as at Mistral, a list of parts.
fn text_and_thinking(content: &Value) -> (String, String) {
    let joined = |value: &Value| -> String {
        let parts = items(value).iter().map(|part| part.as_str().unwrap_or(text(&part["text"])));
        parts.chain([text(value)]).collect()
    };
    (joined(content), items(content).iter().map(|part| joined(&part["thinking"])).collect())
}

pub(super) fn reply(body: &Value) -> Result<Reply, ModelError> {
    let choice = &body["choices"][0];
    let mut message = choice.get("message").ok_or_else(|| unreadable("`choices`"))?.clone();
    let (said, thinking) = text_and_thinking(&message["content"]);
    if !thinking.is_empty() {
        append(&mut message, CONTENT_THINKING, &thinking);
    }
    let (mut reply, mut ids) = (Reply::new(said + text(&message["refusal"])), HashSet::new());
    for (at, given) in items(&message["tool_calls"]).iter().enumerate() {
        let mut call =
            call(&given["id"], &given["function"]["name"], &given["function"]["arguments"]);
        while call.id.is_empty() || !ids.insert(call.id.clone()) {
            call.id += &format!("call_{at}");
        }
        reply.calls.push(call);
    }
    reply.stop = match text(&choice["finish_reason"]) {
        _ if !text(&message["refusal"]).is_empty() => Stop::Refusal,
        "stop" | "tool_calls" | "" => Stop::End,
        "length" => Stop::MaxTokens,
        "content_filter" => Stop::Refusal,
        other => Stop::Other(other.to_owned()),
    };
    reply.usage = usage(&body["usage"], "prompt", "completion");
    Ok(Reply { native: Some((Api::OpenAiChat, message)), ..reply })
}

fn is_whole(arguments: &Value) -> bool {
    let written = text(arguments).trim_end();
    arguments.is_object()
        || (written.ends_with('}') && mcplane_core::json::members(written, &mut |_, _| {}).is_ok())
}

/// Whether a piece with no id begins a call after `last`. Some servers give every call the same
/// index, and others repeat a call's name in each of its pieces, or send the name in parts.
fn begins_another(last: &Value, piece: &Value) -> bool {
    let (old, new) = (&last["function"], &piece["function"]);
    let has_arguments =
        |it: &Value| it["arguments"].is_object() || !text(&it["arguments"]).is_empty();
    match (text(&old["name"]), text(&new["name"])) {
        ("", _) | (_, "") => false,
        (old_name, name) if old_name == name => has_arguments(new) && is_whole(&old["arguments"]),
        _ => has_arguments(old) || piece["type"] == "function" || is_whole(&new["arguments"]),
    }
}

/// Adds a piece to the call that it continues, or begins a call with it.
fn gather(calls: &mut Vec<Value>, piece: &Value) {
    let id = text(&piece["id"]);
    let is_same = |call: &&mut Value| {
        (piece["index"].is_null() || call["index"] == piece["index"])
            && (id.is_empty()
                || call["id"] == id
                || (text(&call["id"]).is_empty() && text(&piece["function"]["name"]).is_empty()))
    };
    let found = calls.iter_mut().rev().take(MOST_OPEN_CALLS).find(is_same);
    let Some(call) = found.filter(|call| !id.is_empty() || !begins_another(call, piece)) else {
        if piece.is_object() {
            calls.push(piece.clone());
        }
        return;
    };
    if !call["function"].is_object() {
        call["function"] = json!({});
    }
    if !id.is_empty() {
        call["id"] = json!(id);
    }
    if !piece["extra_content"].is_null() {
        call["extra_content"] = piece["extra_content"].clone();
    }
    if call["function"]["name"] != piece["function"]["name"] {
        append(&mut call["function"], "name", text(&piece["function"]["name"]));
    }
    match &piece["function"]["arguments"] {
        whole @ Value::Object(_) => call["function"]["arguments"] = whole.clone(),
        Value::String(more) if !more.is_empty() => append(&mut call["function"], "arguments", more),
        _ => {}
    }
}

/// Adds a piece of OpenRouter's `reasoning_details`. A text comes in many pieces, and its signature
/// is valid only for the whole of it.
fn gather_detail(details: &mut Vec<Value>, piece: &JsonObject) {
    let member = |name: &str| piece.get(name).unwrap_or(&Value::Null);
    let continues = |last: &&mut Value| {
        ["reasoning.text", "reasoning.summary"].contains(&text(member("type")))
            && last["type"] == *member("type")
            && last["index"] == *member("index")
            && text(&last["signature"]).is_empty()
    };
    let Some(last) = details.last_mut().filter(continues) else {
        return details.push(piece.clone().into());
    };
    for (name, value) in piece.iter().filter(|(_, value)| !value.is_null()) {
        match name.as_str() {
            "text" | "summary" => append(last, name, text(value)),
            _ => last[name] = value.clone(),
        }
    }
}

/// Applies one chunk to `body`, and says whether the reply is whole. Its usage may still follow.
pub(super) fn event(body: &mut Value, event: Value, on_delta: &dyn Fn(Delta<'_>)) -> bool {
    if body["choices"].is_null() {
        body["choices"] = json!([{ "message": { "tool_calls": [] } }]);
    }
    for it in ["model", "usage"].into_iter().filter(|it| !event[it].is_null()) {
        body[it] = event[it].clone();
    }
    let (choice, delta, end) = (
        &mut body["choices"][0],
        &event["choices"][0]["delta"],
        &event["choices"][0]["finish_reason"],
    );
    let ((said, thinking), details) =
        (text_and_thinking(&delta["content"]), items(&delta["reasoning_details"]));
    let reasoning = REASONING.map(|member| (member, text(&delta[member])));
    let reasoning = [reasoning[0], reasoning[1], (CONTENT_THINKING, &thinking)];
    let words = [("content", &*said), ("refusal", text(&delta["refusal"]))];
    for (member, piece) in reasoning.into_iter().chain(words).filter(|(_, it)| !it.is_empty()) {
        append(&mut choice["message"], member, piece);
    }
    // A server may give the same reasoning under several names.
    let detailed: String =
        details.iter().flat_map(|it| [text(&it["text"]), text(&it["summary"])]).collect();
    let thought =
        reasoning.into_iter().map(|(_, it)| it).chain([&*detailed]).find(|it| !it.is_empty());
    if let Some(it) = thought {
        on_delta(Delta::Thinking(it));
    }
    for (_, it) in words.into_iter().filter(|(_, it)| !it.is_empty()) {
        on_delta(Delta::Text(it));
    }
    for piece in details.iter().filter_map(Value::as_object) {
        match &mut choice["message"]["reasoning_details"] {
            Value::Array(details) => gather_detail(details, piece),
            none => *none = json!([piece]),
        }
    }
    if let Value::Array(calls) = &mut choice["message"]["tool_calls"] {
        for piece in items(&delta["tool_calls"]).iter() {
            gather(calls, piece);
        }
    }
    let has_ended = !text(end).is_empty();
    if has_ended {
        choice["finish_reason"] = end.clone();
    }
    has_ended
}
