//! The typed client.

use std::{collections::BTreeMap, fmt, sync::Arc};

use mcplane_core::{
    Revision, method,
    types::{
        CallToolResult, Change, CompleteParams, CompleteResult, Completion, GetPromptResult,
        Implementation, JsonObject, Prompt, ReadResourceResult, Resource, ResourceTemplate,
        ServerCapabilities, Tool,
    },
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    Call, ClientError, Listing, Started, Subscription, TaskHandle, call,
    connection::Options,
    decode,
    era::{CallOutcome, OpenConnection},
    error::Result,
    listing::{self, List},
};

/// A connection to one server. Clones share it, and it closes when the last clone, call and
/// subscription are gone.
#[derive(Clone)]
pub struct Client(pub(crate) Arc<OpenConnection>);

/// Encodes something that must be a JSON object. `()` and `None` are the empty one.
fn object(what: &str, value: impl Serialize) -> Result<String> {
    let refuse = |cause| ClientError::Conversion(format!("{what} cannot be sent: {cause}"));
    match serde_json::to_string(&value).map_err(|error| refuse(error.to_string()))? {
        text if text == "null" => Ok("{}".to_owned()),
        text if !text.starts_with('{') => Err(refuse("use a struct, a map or `()`".into())),
        // Only a `RawValue` can hold one, between its tokens.
        text if text.contains(['\n', '\r']) => Ok(text.replace(['\n', '\r'], "")),
        text => Ok(text),
    }
}

fn tool_params(name: &str, arguments: impl Serialize) -> Result<String> {
    Ok(format!(r#"{{"name":{},"arguments":{}}}"#, json!(name), object("the arguments", arguments)?))
}

fn prompt_params(name: &str, arguments: impl Serialize) -> Result<String> {
    let arguments = serde_json::from_str::<JsonObject>(&object("the arguments", arguments)?);
    let arguments = arguments.map_err(|error| ClientError::Conversion(error.to_string()))?;
    let as_text = |(name, value)| match value {
        Value::Null => None,
        Value::String(text) => Some((name, text)),
        other => Some((name, other.to_string())),
    };
    let arguments: BTreeMap<_, _> = arguments.into_iter().filter_map(as_text).collect();
    Ok(json!({ "name": name, "arguments": arguments }).to_string())
}

fn expand(template: &str, variables: impl Serialize) -> Result<String> {
    use iri_string::{
        spec::UriSpec,
        template::{
            UriTemplateStr,
            simple_context::{self, SimpleContext},
        },
    };

    let refuse = |cause: &dyn fmt::Display| {
        ClientError::Conversion(format!("the template {template:?} cannot be filled in: {cause}"))
    };
    let variables = serde_json::from_str::<JsonObject>(&object("the variables", variables)?);
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let mut context = SimpleContext::new();
    for (name, value) in variables.map_err(|error| refuse(&error))? {
        context.insert(
            name,
            match &value {
                Value::Null => simple_context::Value::Undefined,
                Value::Array(items) => {
                    simple_context::Value::List(items.iter().map(text).collect())
                }
                other => text(other).into(),
            },
        );
    }
    let uri = UriTemplateStr::new(template).and_then(|it| it.expand::<UriSpec, _>(&context));
    Ok(uri.map_err(|error| refuse(&error))?.to_string())
}

impl Client {
    /// The revision that is spoken.
    pub fn revision(&self) -> Revision {
        self.0.greeting.revision
    }

    /// Who the server says that it is.
    pub fn server_info(&self) -> Option<&Implementation> {
        self.0.greeting.server.as_ref()
    }

    /// What the server offers.
    pub fn capabilities(&self) -> &ServerCapabilities {
        &self.0.greeting.capabilities
    }

    /// How to use the server, for the model.
    pub fn instructions(&self) -> Option<&str> {
        self.0.greeting.instructions.as_deref()
    }

    /// Lists the tools. A list that the server does not offer is empty.
    pub async fn list_tools(&self) -> Result<Listing<Tool>> {
        listing::tools(&self.0).await
    }

    /// Lists the resources.
    pub async fn list_resources(&self) -> Result<Listing<Resource>> {
        let (method, is_offered) =
            (method::LIST_RESOURCES, self.capabilities().resources.is_some());
        listing::fetch(&self.0, List { method, member: "resources", id: "uri", is_offered }).await
    }

    /// Lists the resource templates.
    pub async fn list_resource_templates(&self) -> Result<Listing<ResourceTemplate>> {
        let (method, is_offered) =
            (method::LIST_TEMPLATES, self.capabilities().resources.is_some());
        let list = |is_offered| List {
            method,
            member: "resourceTemplates",
            id: "uriTemplate",
            is_offered,
        };
        match listing::fetch(&self.0, list(is_offered)).await {
            // Many servers with resources have never heard of templates.
            Err(error) if error.code() == Some(mcplane_core::types::RpcError::METHOD_NOT_FOUND) => {
                listing::fetch(&self.0, list(false)).await
            }
            outcome => outcome,
        }
    }

    /// Lists the prompts.
    pub async fn list_prompts(&self) -> Result<Listing<Prompt>> {
        let (method, is_offered) = (method::LIST_PROMPTS, self.capabilities().prompts.is_some());
        listing::fetch(&self.0, List { method, member: "prompts", id: "name", is_offered }).await
    }

    /// Follows an extension's list to its last page, within the limits of any list. The entries are in the
    /// member `member` of each result, and `id` is the member of an entry that no other entry may repeat.
    pub async fn list<T: DeserializeOwned>(
        &self,
        method: &'static str,
        params: impl Serialize,
        member: &'static str,
        id: &'static str,
    ) -> Result<Listing<T>> {
        let list = List { method, member, id, is_offered: true };
        listing::fetch_with(&self.0, list, &object("the parameters", params)?).await
    }

    /// Calls a tool, and reads its output as `T`: its structured content, or else its text, as it
    /// is or as JSON. `()` drops the output. A failure of the tool is [`ClientError::Tool`].
    ///
    /// `arguments` is a struct, a map, a `json!` object or `()`.
    pub fn call<T: DeserializeOwned>(&self, tool: &str, arguments: impl Serialize) -> Call<T> {
        Call::new(&self.0, method::CALL_TOOL, tool_params(tool, arguments), |method, result| {
            decode::output(decode::result(method, result)?)
        })
    }

    /// Calls a tool, and gives its whole result, also if it is a failure.
    pub fn call_tool(&self, tool: &str, arguments: impl Serialize) -> Call<CallToolResult> {
        Call::new(&self.0, method::CALL_TOOL, tool_params(tool, arguments), decode::result)
    }

    /// Calls a tool, and does not wait if it becomes a task.
    pub async fn start(&self, tool: &str, arguments: impl Serialize) -> Result<Started> {
        match call::tool(&self.0, &tool_params(tool, arguments)?, &Options::default()).await? {
            CallOutcome::Result(result) => {
                decode::result(method::CALL_TOOL, &result).map(Started::Done)
            }
            CallOutcome::Task(task) => Ok(Started::Task(self.task(task.task_id))),
        }
    }

    /// Takes hold of a task by its id, such as one that an earlier connection started.
    pub fn task(&self, id: impl Into<String>) -> TaskHandle {
        TaskHandle::new(self.0.clone(), id.into())
    }

    /// Forgets the lists and resources that the server said may be reused.
    pub fn clear_cache(&self) {
        self.0.connection.inbox.cache.clear();
    }

    /// Reads a resource.
    pub fn read_resource(&self, uri: &str) -> Call<ReadResourceResult> {
        Call::new(
            &self.0,
            method::READ_RESOURCE,
            Ok(json!({ "uri": uri }).to_string()),
            decode::result,
        )
    }

    /// Reads the resource that a URI template (RFC 6570) names, once its variables are filled in and escaped.
    ///
    /// `variables` is a struct, a map or a `json!` object. One that is missing or null is left out.
    pub fn read_template(
        &self,
        template: &str,
        variables: impl Serialize,
    ) -> Call<ReadResourceResult> {
        let params = expand(template, variables).map(|uri| json!({ "uri": uri }).to_string());
        Call::new(&self.0, method::READ_RESOURCE, params, decode::result)
    }

    /// Fetches a prompt. Arguments that are not strings are sent as their JSON text.
    pub fn get_prompt(&self, prompt: &str, arguments: impl Serialize) -> Call<GetPromptResult> {
        Call::new(&self.0, method::GET_PROMPT, prompt_params(prompt, arguments), decode::result)
    }

    /// Asks for values for an argument of a prompt or template.
    pub fn complete(&self, params: CompleteParams) -> Call<Completion> {
        Call::new(&self.0, method::COMPLETE, object("the parameters", params), |method, result| {
            decode::result(method, result).map(|result: CompleteResult| result.completion)
        })
        .merging_meta()
    }

    /// Makes a request that has no method of its own here, such as an extension's.
    pub fn request<T: DeserializeOwned>(&self, method: &str, params: impl Serialize) -> Call<T> {
        Call::new(&self.0, method.to_owned(), object("the parameters", params), decode::result)
            .merging_meta()
    }

    /// Sends a notification that has no method of its own here, such as an extension's. Nothing says
    /// whether the server has taken it, or whether it does so before a later request.
    pub async fn notify(&self, method: &str, params: impl Serialize) -> Result<()> {
        if let Some(keeper) = method::reserved_by(method) {
            return Err(ClientError::Conversion(format!(
                "the notification `{method}` is reserved by {keeper}"
            )));
        }
        let mut options = Options::default();
        let params = options.take_meta(object("the parameters", params)?)?;
        self.0.notify(method, &params, &options).await
    }

    /// Watches for `changes`. None that happens after this resolves is missed.
    pub async fn subscribe(
        &self,
        changes: impl IntoIterator<Item = Change>,
    ) -> Result<Subscription> {
        self.0.subscribe(changes.into_iter().collect()).await
    }

    /// Closes the connection for every clone, and waits until a spawned server has ended.
    pub async fn close(&self) {
        self.0.connection.peer.outbox().close();
        self.closed().await;
    }

    /// Waits until the connection has ended, for whatever reason, and gives that reason.
    pub async fn closed(&self) -> ClientError {
        self.0.connection.ended().await;
        self.0.connection.reason()
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("revision", &self.revision()).finish_non_exhaustive()
    }
}
