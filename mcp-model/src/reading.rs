//! Reads what the APIs' answers have in common.

use serde_json::{Value, json};

use super::{ModelError, ToolCall, Usage};

/// What an `error` object says, with the member of the request that it is about.
pub(super) fn error_message(error: &Value) -> Option<String> {
    let mut message = error["message"].as_str().or(error.as_str())?.trim().to_owned();
    // A router puts the provider's own words in `raw`.
    for detail in [text(&error["param"]), text(&error["metadata"]["raw"])] {
        if !message.contains(detail) {
            message += &format!(" ({detail})");
        }
    }
    Some(message)
}

/// Whether `word` is in `message`, and not as a part of a longer name.
pub(super) fn mentions(message: &str, word: &str) -> bool {
    message.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').any(|it| it == word)
}

/// Whether a refusal, in lower case, says that the request is more than the model can read.
pub(super) fn is_about_length(message: &str) -> bool {
    let phrases = [
        "http status 413",
        "prompt is too long",
        "input is too long",
        "context length",
        "context limit",
        "context size",
        "context window",
        "input token count",
    ];
    phrases.iter().any(|it| message.contains(it))
}

/// The failure that an `error` object stands for.
pub(super) fn failure(error: &Value) -> ModelError {
    let message = format!("{:.1000}", error_message(error).unwrap_or_else(|| error.to_string()));
    let passing = [
        "overloaded_error",
        "rate_limit_error",
        "api_error",
        "server_error",
        "rate_limit_exceeded",
    ];
    // A router's error in a stream has the status that the response would have had.
    let is_passing = matches!(error["code"].as_u64(), Some(408 | 429 | 500..600))
        || passing.iter().any(|kind| error["type"] == *kind || error["code"] == *kind);
    if is_passing {
        ModelError::Busy { message, retry_after: None }
    } else {
        ModelError::Failed(message)
    }
}

pub(super) fn unreadable(what: &str) -> ModelError {
    ModelError::Failed(format!("its answer has no {what}; check the base URL and the kind of API"))
}

/// A string, or nothing.
pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A list, or nothing.
pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Adds `piece` to the string `member` of `object`.
pub(super) fn append(object: &mut Value, member: &str, piece: &str) {
    match object.as_object_mut().map(|members| members.entry(member).or_insert(Value::Null)) {
        Some(Value::String(text)) => text.push_str(piece),
        Some(other) => *other = json!(piece),
        None => {}
    }
}

/// A call whose arguments are a string, as they should be, or an object, as some servers have it.
pub(super) fn call(id: &Value, name: &Value, arguments: &Value) -> ToolCall {
    ToolCall::new(
        text(id),
        text(name),
        arguments.as_str().map_or_else(|| arguments.to_string(), str::to_owned),
    )
}

/// The usage of either OpenAI API, each of which has its own names for input and output.
pub(super) fn usage(usage: &Value, input: &str, output: &str) -> Usage {
    let count = |value: &Value| value.as_u64().unwrap_or_default();
    Usage {
        input_tokens: count(&usage[format!("{input}_tokens")]),
        cached_tokens: count(&usage[format!("{input}_tokens_details")]["cached_tokens"]),
        output_tokens: count(&usage[format!("{output}_tokens")]),
    }
}
