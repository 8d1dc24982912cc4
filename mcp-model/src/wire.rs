//! The conversions to and from each API, with no HTTP.

use mcplane_core::types::Tool;
use serde_json::{Value, json};

use super::{
    Api, Delta, Dialect, Message, ModelError, Reply, Request, Stop, ToolMode, anthropic, chat,
    files,
    reading::{failure, text, unreadable},
    responses,
    rules::Provider,
    tools::{self, Fallback, Schemas},
};

/// The body for `request`, with `tools` in place of its own.
pub(super) fn body(
    api: Api,
    provider: &Provider,
    model: &str,
    request: &Request,
    tools: Vec<Value>,
) -> Value {
    let temperature = request.temperature.map(|it| it.clamp(0.0, provider.highest_temperature));
    let mut body = json!({ "model": model, "temperature": temperature });
    if !tools.is_empty() {
        body["tools"] = tools.into();
        body["tool_choice"] = match (api, request.tool_mode) {
            (_, ToolMode::Auto) => Value::Null,
            (Api::Anthropic, ToolMode::Required) => json!({ "type": "any" }),
            (Api::Anthropic, ToolMode::Forbidden) => json!({ "type": "none" }),
            (_, ToolMode::Required) => json!("required"),
            (_, ToolMode::Forbidden) => json!("none"),
        };
    }
    // Anthropic refuses a sequence that is all white space.
    let is_taken = |it: &&String| !if api == Api::Anthropic { it.trim() } else { it }.is_empty();
    let stops = request.stop_sequences.iter().filter(is_taken).take(provider.most_stop_sequences);
    body[if api == Api::Anthropic { "stop_sequences" } else { "stop" }] = stops.cloned().collect();
    let messages = api.messages(&request.messages);
    match api {
        Api::Anthropic => anthropic::request(&mut body, request, messages),
        Api::OpenAiResponses => responses::request(&mut body, request, messages),
        Api::OpenAiChat => chat::request(&mut body, request, messages),
    }
    if let Value::Object(members) = &mut body {
        members.retain(|_, value| !(value.is_null() || value == "" || *value == json!([])));
    }
    body
}

impl Api {
    /// The dialect in which the provider enforces a schema.
    pub fn strict_dialect(self) -> Dialect {
        if self == Self::Anthropic { Dialect::AnthropicStrict } else { Dialect::OpenAiStrict }
    }

    /// A tool's definition, with its schema in `dialect`, or in the plain one if that cannot be.
    /// The provider enforces it only in its [`strict_dialect`](Self::strict_dialect).
    pub fn tool(self, tool: &Tool, dialect: Dialect) -> Value {
        tools::definition(
            self,
            &tool.name,
            tool,
            Schemas::new(self, dialect).next(tool, Fallback::None),
        )
    }

    /// The messages or input items for a conversation, or for a part of one such as a round's results.
    pub fn messages(self, messages: &[Message]) -> Vec<Value> {
        match self {
            Self::Anthropic => anthropic::messages(messages),
            Self::OpenAiResponses => messages.iter().flat_map(responses::items_of).collect(),
            Self::OpenAiChat => messages.iter().flat_map(chat::messages).collect(),
        }
    }

    /// The body of a request to `model`, not streamed. It keeps every tool, name and message as it
    /// is given, even if the provider would refuse it. [`translate`](Self::translate) fits those too.
    pub fn request(self, model: &str, request: &Request, dialect: Dialect) -> Value {
        let (provider, mut schemas) = (Provider::of(self, dialect), Schemas::new(self, dialect));
        let define =
            |it: &Tool| tools::definition(self, &it.name, it, schemas.next(it, Fallback::None));
        let mut fitted = request.clone();
        files::fit(provider, &mut fitted.messages);
        body(self, provider, model, &fitted, request.tools.iter().map(define).collect())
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
        if ["", "[DONE]"].contains(&data.trim()) {
            return Ok(());
        }
        let event = mcplane_core::json::parse(data)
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
        if self.is_complete {
            self.api.reply(&self.body)
        } else {
            Err(ModelError::Busy { message: "its stream broke off".into(), retry_after: None })
        }
    }
}
