//! The conversions to and from each API, with no HTTP.

use mcplane_core::types::Tool;
use serde_json::{Value, json};

use super::{
    Delta, Dialect, Message, ModelError, Reply, Request, Stop, ToolCall, anthropic, chat, responses,
};

/// A model API's wire format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Api {
    /// Anthropic's Messages.
    Anthropic,
    /// OpenAI's Responses.
    OpenAiResponses,
    /// OpenAI's Chat Completions, which Ollama, vLLM and llama.cpp serve too.
    OpenAiChat,
}

/// The failure that an `error` object stands for.
pub(super) fn failure(error: &Value) -> ModelError {
    let message = error["message"]
        .as_str()
        .or(error.as_str())
        .map_or_else(|| error.to_string(), str::to_owned);
    let passing = [
        "overloaded_error",
        "rate_limit_error",
        "api_error",
        "server_error",
        "rate_limit_exceeded",
    ];
    match passing.iter().any(|kind| error["type"] == *kind || error["code"] == *kind) {
        true => ModelError::Busy { message, retry_after: None },
        false => ModelError::Failed(message),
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

impl Api {
    /// A tool's definition. With `strict` the provider enforces its schema, if that can be done.
    pub fn tool(self, tool: &Tool, strict: bool) -> Value {
        let dialect =
            if self == Self::Anthropic { Dialect::AnthropicStrict } else { Dialect::OpenAiStrict };
        let enforced = strict.then(|| dialect.schema(&tool.input_schema)).flatten();
        let mut definition = json!({ "name": tool.name });
        if let Some(description) = tool.description.as_ref().or(tool.title.as_ref()) {
            definition["description"] = json!(description);
        }
        // The Responses API tries strict mode unless it is told not to.
        if enforced.is_some() || self == Self::OpenAiResponses {
            definition["strict"] = json!(enforced.is_some());
        }
        let member = if self == Self::Anthropic { "input_schema" } else { "parameters" };
        definition[member] = json!(enforced.or_else(|| Dialect::Plain.schema(&tool.input_schema)));
        match self {
            Self::Anthropic => {}
            Self::OpenAiResponses => definition["type"] = json!("function"),
            Self::OpenAiChat => return json!({ "type": "function", "function": definition }),
        }
        definition
    }

    /// The messages or input items for a conversation, or for a part of one such as a round's results.
    pub fn messages(self, messages: &[Message]) -> Vec<Value> {
        match self {
            Self::Anthropic => anthropic::messages(messages),
            Self::OpenAiResponses => messages.iter().flat_map(responses::items_of).collect(),
            Self::OpenAiChat => messages.iter().flat_map(chat::messages).collect(),
        }
    }

    /// The body of a request to `model`, not streamed.
    pub fn request(self, model: &str, request: &Request, strict: bool) -> Value {
        let mut body = json!({ "model": model, "temperature": request.temperature });
        if !request.tools.is_empty() {
            body["tools"] = request.tools.iter().map(|tool| self.tool(tool, strict)).collect();
            body["tool_choice"] = match (self, request.calls_tool) {
                (_, None) => Value::Null,
                (Self::Anthropic, Some(must)) => {
                    json!({ "type": if must { "any" } else { "none" } })
                }
                (_, Some(must)) => json!(if must { "required" } else { "none" }),
            };
        }
        let messages = self.messages(&request.messages);
        match self {
            Self::Anthropic => anthropic::request(&mut body, request, messages),
            Self::OpenAiResponses => responses::request(&mut body, request, messages),
            Self::OpenAiChat => chat::request(&mut body, request, messages),
        }
        if let Value::Object(members) = &mut body {
            members.retain(|_, value| !(value.is_null() || value == "" || *value == json!([])));
        }
        body
    }

    /// Reads the body of a response that was not streamed.
    pub fn reply(self, body: &Value) -> Result<Reply, ModelError> {
        if !body["error"].is_null() {
            return Err(failure(&body["error"]));
        }
        let mut reply = match self {
            Self::Anthropic => anthropic::reply(body),
            Self::OpenAiResponses => responses::reply(body),
            Self::OpenAiChat => chat::reply(body),
        }?;
        reply.model = text(&body["model"]).to_owned();
        if reply.stop == Stop::End && !reply.calls.is_empty() {
            reply.stop = Stop::ToolUse;
        }
        Ok(reply)
    }

    /// Starts to read a streamed response.
    pub fn stream(self) -> ReplyStream {
        ReplyStream { api: self, body: json!({}), is_complete: false }
    }

    /// What `reply` was in this API's own form, if it came from it.
    pub(super) fn native(self, reply: &Reply) -> Option<&Value> {
        reply.native.as_ref().filter(|(api, _)| *api == self).map(|(_, native)| native)
    }
}

/// Puts a reply together from the events of a stream. [`Api::stream`] makes one.
#[derive(Clone, Debug)]
pub struct ReplyStream {
    api: Api,
    /// What the response would have been, had it not been streamed.
    body: Value,
    is_complete: bool,
}

impl ReplyStream {
    /// Takes the `data` of one event.
    pub fn push(&mut self, data: &str, on_delta: &dyn Fn(Delta<'_>)) -> Result<(), ModelError> {
        if data.trim() == "[DONE]" {
            return Ok(());
        }
        let event = serde_json::from_str(data)
            .ok()
            .filter(Value::is_object)
            .ok_or_else(|| unreadable("JSON in an event"))?;
        if !event["error"].is_null() || event["type"] == "error" {
            return Err(failure(event.get("error").unwrap_or(&event)));
        }
        self.is_complete |= match self.api {
            Api::Anthropic => anthropic::event(&mut self.body, event, on_delta),
            Api::OpenAiResponses => responses::event(&mut self.body, event, on_delta),
            Api::OpenAiChat => chat::event(&mut self.body, event, on_delta),
        };
        Ok(())
    }

    /// The reply. A stream that broke off is an error, so that half a call is never run.
    pub fn finish(self) -> Result<Reply, ModelError> {
        match self.is_complete {
            true => self.api.reply(&self.body),
            false => {
                Err(ModelError::Busy { message: "its stream broke off".into(), retry_after: None })
            }
        }
    }
}
