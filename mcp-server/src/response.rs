//! The outcome of one pass through the middleware, before it takes its era's form.

use mcplane_core::{
    json::{self, RawObject},
    method,
    types::{
        CacheScope, CallToolResult, Change, CompleteResult, GetPromptResult, JsonObject,
        ListenParams, ReadResourceResult, SubscriptionFilter, Task,
    },
    wire::{self, Stamp},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{Error, Request, Result, asking::Suspension};

/// The response to a request. Middleware can read it, change it, or make one from a result.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcplane::Result<()> {
/// use mcplane::{Era, Request, Response, middleware::Next, prelude::*, testing};
///
/// async fn add_notice(request: Request, next: Next) -> Result<Response> {
///     let mut response = next.run(request).await?;
///     if let Some(result) = response.tool_result_mut() {
///         result.content.push(Content::text("Prices may be an hour old."));
///     }
///     Ok(response)
/// }
///
/// /// Get the price of gold.
/// #[tool(read_only)]
/// async fn gold() -> u32 {
///     2400
/// }
///
/// let server = Server::builder("market", "1.0.0").mount(routes![gold]);
/// let server = server.middleware(add_notice).build()?;
/// let (client, _) = testing::connect(&server, Era::Modern).await;
/// let result = client.call_tool("gold", ()).await?;
/// assert_eq!(result.content[1].as_text(), Some("Prices may be an hour old."));
/// # Ok(()) }
/// ```
///
/// To change the result of any other method, read it as JSON with [`result`](Self::result), and
/// make a new response with [`from_result`](Self::from_result).
pub struct Response(pub(crate) Outcome);

pub(crate) enum Outcome {
    Tool {
        result: Box<CallToolResult>,
        wraps: bool,
    },
    Resource(Box<ReadResourceResult>),
    Prompt(Box<GetPromptResult>),
    Completion(Box<CompleteResult>),
    /// A page of a list, as JSON.
    Page(Vec<u8>),
    /// The result of an extension's method, or a list that was made as JSON.
    Object(Box<JsonObject>),
    /// A result that was made as JSON, with the function that reads it as its method's own type. As
    /// a pointer, that function and its decoders stay out of a program that makes no such result.
    Made(Box<JsonObject>, fn(Box<JsonObject>, &str) -> Result<Self>),
    /// A result that is passed on as JSON text.
    Raw(Box<Raw>),
    /// The changes that a subscription may watch.
    Watch(Vec<Change>),
    /// The call goes on as a task.
    Task(Box<Task>),
    /// The handler has questions.
    Suspended(Box<Suspension>),
}

/// A result that is JSON text. Its two functions are pointers, so that their code stays out of a
/// program that makes no such result.
pub(crate) struct Raw {
    pub text: String,
    method: String,
    /// Whether legacy peers get a tool's output in an object.
    pub wraps: bool,
    /// Whether a read must stay out of shared caches, or out of all.
    pub is_private: bool,
    pub is_fresh_only: bool,
    pub encode: fn(&Self, &Stamp, &Request) -> Vec<u8>,
    decode: fn(&Self) -> Option<Outcome>,
}

impl Raw {
    fn encode(&self, stamp: &Stamp, request: &Request) -> Vec<u8> {
        let (id, revision) = (request.id(), request.revision());
        let mut result = RawObject::parse(&self.text).unwrap_or_default();
        if self.method == method::READ_RESOURCE && (self.is_private || self.is_fresh_only) {
            result.remove(if self.is_fresh_only {
                &["cacheScope", "ttlMs"]
            } else {
                &["cacheScope"]
            });
        }
        wire::raw_result(&mut result, &self.method, revision, self.wraps);
        if self.method == method::CALL_TOOL
            && request.call.terms.needs_structured_content
            && result.get("structuredContent").is_none()
            && result.get("isError") != Some("true")
        {
            result.set("structuredContent", "{}");
        }
        stamp.raw_object(id, revision, result)
    }

    fn decode(&self) -> Option<Outcome> {
        Some(match Outcome::read(json::exact(&self.text).ok()?, &self.method).ok()? {
            Outcome::Tool { result, .. } => Outcome::Tool { result, wraps: self.wraps },
            Outcome::Resource(result) if self.is_private => {
                Outcome::Resource(Box::new(result.cache_scope(CacheScope::PRIVATE)))
            }
            outcome => outcome,
        })
    }
}

/// A value as JSON text and as a tree. The tree is read from the text, in which an `f32` has no
/// digits that it did not have.
pub(crate) fn text_and_value(value: &impl Serialize) -> Result<(String, Value)> {
    let text = serde_json::to_string(value).map_err(Error::internal)?;
    let value = json::exact(&text).map_err(Error::internal)?;
    Ok((text, value))
}

/// A result or parameters, which must be a JSON object. `()` is the empty one.
pub(crate) fn object<T: Serialize>(value: &T) -> Result<JsonObject> {
    match text_and_value(value)?.1 {
        Value::Object(members) => Ok(members),
        Value::Null => Ok(JsonObject::new()),
        _ => {
            let name = std::any::type_name::<T>();
            Err(Error::internal(format!("a `{name}` is not a JSON object; put it in a struct")))
        }
    }
}

impl Outcome {
    pub fn tool(result: CallToolResult) -> Self {
        Self::Tool { result: Box::new(result), wraps: false }
    }

    /// A resource that is not there has no contents.
    pub fn resource(result: Option<ReadResourceResult>) -> Self {
        Self::Resource(Box::new(result.unwrap_or_else(|| ReadResourceResult::new([]))))
    }

    pub fn object(result: JsonObject) -> Self {
        Self::Object(Box::new(result))
    }

    /// Keeps a read out of every cache. It depends on answers, which a cache is not keyed on.
    pub fn uncached(self) -> Self {
        match self {
            Self::Resource(read) => {
                Self::Resource(Box::new(read.ttl_ms(0).cache_scope(CacheScope::PRIVATE)))
            }
            Self::Raw(mut raw) => {
                raw.is_fresh_only = true;
                Self::Raw(raw)
            }
            other => other,
        }
    }

    /// Reads a result that was made as JSON as the type that `method` has, so that it can be
    /// checked and fitted to a revision like any other.
    pub fn typed(self, method: &str) -> Result<Self> {
        if let Self::Made(result, read) = self { read(result, method) } else { Ok(self) }
    }

    /// Reads a result that is text as its method's own type, if it is one.
    pub fn decoded(self) -> Self {
        if let Self::Raw(raw) = &self { (raw.decode)(raw).unwrap_or(self) } else { self }
    }

    pub fn read(result: Box<JsonObject>, method: &str) -> Result<Self> {
        fn read<T: DeserializeOwned>(method: &str, result: JsonObject) -> Result<Box<T>> {
            let unfit = |error| Error::internal(format!("this is no result of {method}: {error}"));
            serde_json::from_value(result.into()).map_err(unfit)
        }
        Ok(match method {
            method::CALL_TOOL if result.get("resultType").is_some_and(|kind| kind == "task") => {
                Self::Task(read(method, *result)?)
            }
            method::CALL_TOOL => Self::Tool { result: read(method, *result)?, wraps: false },
            method::READ_RESOURCE => Self::Resource(read(method, *result)?),
            method::GET_PROMPT => Self::Prompt(read(method, *result)?),
            method::COMPLETE => Self::Completion(read(method, *result)?),
            method::LISTEN | method::SUBSCRIBE if result.contains_key("notifications") => {
                Self::Watch(
                    read::<ListenParams>(method, *result)?.notifications.changes().collect(),
                )
            }
            _ => Self::Object(result),
        })
    }
}

impl Response {
    /// The result of any method, as the JSON object that the newest revision would carry. For a
    /// subscription it is `{"notifications": …}`, with the changes that are granted. There is none
    /// while the handler [needs input](Self::needs_input), or if a number in it would be rounded.
    pub fn result(&self) -> Option<JsonObject> {
        let result = match &self.0 {
            Outcome::Tool { result, .. } => json!(result),
            Outcome::Resource(result) => json!(result),
            Outcome::Prompt(result) => json!(result),
            Outcome::Completion(result) => json!(result),
            Outcome::Page(page) => return json::parse(page).ok(),
            Outcome::Raw(raw) => return json::exact(&raw.text).ok(),
            Outcome::Object(result) | Outcome::Made(result, _) => return Some((**result).clone()),
            Outcome::Watch(changes) => {
                json!(ListenParams::new(SubscriptionFilter::from_iter(changes.clone())))
            }
            Outcome::Task(task) => {
                let mut task = json!(task);
                task["resultType"] = "task".into();
                task
            }
            Outcome::Suspended(_) => return None,
        };
        if let Value::Object(result) = result { Some(result) } else { None }
    }

    /// Makes the response to any method from its result, such as a `ListToolsResult` or what
    /// [`result`](Self::result) gave. The server fits it to the client's revision.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> mcplane::Result<()> {
    /// use mcplane::{Era, Request, Response, middleware::Next, prelude::*, serde_json::Value, testing};
    ///
    /// async fn add_region(request: Request, next: Next) -> Result<Response> {
    ///     let response = next.run(request).await?;
    ///     let Some(mut result) = response.result() else { return Ok(response) };
    ///     result.insert("com.example/region".into(), "eu".into());
    ///     Response::from_result(result)
    /// }
    ///
    /// let server = Server::builder("shop", "1.0.0").dynamic().middleware(add_region).build()?;
    /// let (client, _) = testing::connect(&server, Era::Modern).await;
    /// let list: Value = client.request("tools/list", ()).await?;
    /// assert_eq!(list["com.example/region"], "eu");
    /// # Ok(()) }
    /// ```
    pub fn from_result(result: impl Serialize) -> Result<Self> {
        Ok(Self(Outcome::Made(Box::new(object(&result)?), Outcome::read)))
    }

    /// Answers `request` with a result that is JSON text, such as another server's.
    ///
    /// The server fits it to the client's revision, and otherwise sends it as it is written, with its
    /// unknown members and every digit of its numbers. It does not check the result, not even against
    /// a tool's output schema. It is for a call, read, prompt, completion or extension's method.
    pub fn from_json(request: &Request, result: impl Into<String>) -> Result<Self> {
        let mut text = result.into();
        json::members(&text, &mut |_, _| {})
            .map_err(|_| Error::internal("a result must be a JSON object"))?;
        // They can only stand between its tokens, and would end a message.
        if text.contains(['\n', '\r']) {
            text = text.replace(['\n', '\r'], "");
        }
        let (method, (wraps, is_private, is_fresh_only)) =
            (request.method().to_owned(), Default::default());
        let raw = Raw {
            text,
            method,
            wraps,
            is_private,
            is_fresh_only,
            encode: Raw::encode,
            decode: Raw::decode,
        };
        Ok(Self(Outcome::Raw(Box::new(raw))))
    }

    /// The outcome as its method's own type, if that is `method`.
    fn of_method(&mut self, method: &str) -> &mut Outcome {
        if let Outcome::Raw(raw) = &self.0
            && raw.method == method
            && let Some(typed) = (raw.decode)(raw)
        {
            self.0 = typed;
        }
        &mut self.0
    }

    /// Whether it is a tool's result with `isError`.
    pub fn is_error(&self) -> bool {
        match &self.0 {
            Outcome::Raw(raw) => json::member(&raw.text, "isError") == Some("true"),
            outcome => matches!(outcome, Outcome::Tool { result, .. } if result.failed()),
        }
    }

    /// Whether the handler stopped to ask the client. The request then comes through again.
    pub fn needs_input(&self) -> bool {
        matches!(self.0, Outcome::Suspended(_))
    }

    /// The result, if it is a tool's.
    pub fn tool_result_mut(&mut self) -> Option<&mut CallToolResult> {
        if let Outcome::Tool { result, .. } = self.of_method(method::CALL_TOOL) {
            Some(result)
        } else {
            None
        }
    }

    /// The result, if it is a resource's.
    pub fn resource_result_mut(&mut self) -> Option<&mut ReadResourceResult> {
        if let Outcome::Resource(result) = self.of_method(method::READ_RESOURCE) {
            Some(result)
        } else {
            None
        }
    }

    /// The result, if it is a prompt's.
    pub fn prompt_result_mut(&mut self) -> Option<&mut GetPromptResult> {
        if let Outcome::Prompt(result) = self.of_method(method::GET_PROMPT) {
            Some(result)
        } else {
            None
        }
    }
}

impl From<CallToolResult> for Response {
    fn from(result: CallToolResult) -> Self {
        Self(Outcome::tool(result))
    }
}

impl From<ReadResourceResult> for Response {
    fn from(result: ReadResourceResult) -> Self {
        Self(Outcome::Resource(Box::new(result)))
    }
}

impl From<GetPromptResult> for Response {
    fn from(result: GetPromptResult) -> Self {
        Self(Outcome::Prompt(Box::new(result)))
    }
}

impl From<CompleteResult> for Response {
    fn from(result: CompleteResult) -> Self {
        Self(Outcome::Completion(Box::new(result)))
    }
}

impl std::fmt::Debug for Response {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Response").field("is_error", &self.is_error()).finish_non_exhaustive()
    }
}
