//! Tools, resources and prompts, each joined to its handler.

mod entry;
pub mod expansion;
mod output;
mod router;

use std::any::TypeId;

use mcplane_core::types::{
    CacheHint, CallToolResult, Prompt, ReadResourceResult, Resource, ResourceTemplate, Tool,
};
use mcplane_runtime::task::BoxFuture;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) use self::{
    entry::{Entry, Kind},
    output::Body,
};
pub use self::{
    output::{IntoPromptResult, IntoResourceResult, IntoToolResult, Json, Message},
    router::Router,
};
use crate::{
    Context, Error, Result,
    schema::{self, Problem, shape},
    state::Need,
    tasks,
};

/// The definition of something that a server offers.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Item<'a> {
    /// A tool.
    Tool(&'a Tool),
    /// A resource with a fixed URI.
    Resource(&'a Resource),
    /// A family of resources.
    Template(&'a ResourceTemplate),
    /// A prompt.
    Prompt(&'a Prompt),
}

impl<'a> Item<'a> {
    /// What requests call it: the name of a tool or prompt, the URI or template of a resource.
    pub fn id(self) -> &'a str {
        match self {
            Self::Tool(tool) => &tool.name,
            Self::Resource(resource) => &resource.uri,
            Self::Template(template) => &template.uri_template,
            Self::Prompt(prompt) => &prompt.name,
        }
    }
}

/// A handler with its types erased. It takes `I` from the request.
pub(crate) type Handler<I, O> =
    Box<dyn Fn(Context, I) -> BoxFuture<'static, Result<O>> + Send + Sync>;

/// A definition and the handler that serves it.
pub(crate) enum Offer {
    Tool(Box<Tool>, Handler<Value, Box<CallToolResult>>),
    Resource(Box<Resource>, Handler<Value, Option<ReadResourceResult>>),
    Template(Box<ResourceTemplate>, Handler<Value, Option<ReadResourceResult>>),
    Prompt(Box<Prompt>, Handler<Value, Vec<Message>>),
}

impl Offer {
    pub fn item(&self) -> Item<'_> {
        match self {
            Self::Tool(tool, _) => Item::Tool(tool),
            Self::Resource(resource, _) => Item::Resource(resource),
            Self::Template(template, _) => Item::Template(template),
            Self::Prompt(prompt, _) => Item::Prompt(prompt),
        }
    }
}

/// One tool, resource or prompt with its handler: what `#[tool]` and its kin expand to.
///
/// A handler takes a [`Context`] and its arguments: a struct, or `()` for none.
#[must_use]
pub struct Route {
    pub(crate) offer: Offer,
    /// Where the schemas come from, unless the definition holds them.
    input: Option<shape::Source>,
    output: Option<shape::Source>,
    allows_unknown: bool,
    needs: Vec<Need>,
    pub(crate) completers: Vec<(String, Handler<String, Vec<String>>)>,
    pub(crate) instances: Option<Handler<(), Vec<Resource>>>,
    pub(crate) cache: CacheHint,
    pub(crate) task: TaskUse,
    pub(crate) scopes: Vec<String>,
}

/// Whether and when a tool's call becomes a task.
#[derive(Clone, Copy, Default)]
pub(crate) struct TaskUse {
    pub engine: Option<&'static tasks::Engine>,
    pub required: bool,
    pub asks_first: bool,
}

fn erase<A, F, O>(
    handler: impl Fn(Context, A) -> F + Send + Sync + 'static,
    convert: impl Fn(F::Output) -> Result<O> + Copy + Send + Sync + 'static,
) -> Handler<Value, O>
where
    A: DeserializeOwned + 'static,
    F: Future + Send + 'static,
    O: Send + 'static,
{
    Box::new(move |context, arguments| {
        let takes_none = TypeId::of::<A>() == TypeId::of::<()>();
        match serde_path_to_error::deserialize(if takes_none { Value::Null } else { arguments }) {
            Ok(arguments) => {
                let running = handler(context, arguments);
                Box::pin(async move { convert(running.await) })
            }
            Err(error) => refuse(error),
        }
    })
}

/// For what passes the schema and not the type, such as a malformed date.
fn refuse<O: Send + 'static>(
    error: serde_path_to_error::Error<serde_json::Error>,
) -> BoxFuture<'static, Result<O>> {
    let path = error.path().to_string();
    let problem = Problem::new(path.trim_matches('.').to_owned(), error.into_inner().to_string());
    Box::pin(std::future::ready(Err(invalid_arguments(&[problem]))))
}

pub(crate) fn invalid_arguments(problems: &[Problem]) -> Error {
    Error::invalid_arguments(schema::report("Invalid arguments", problems))
}

impl Route {
    fn new(offer: Offer, input: Option<shape::Source>) -> Self {
        Self {
            offer,
            input,
            output: None,
            allows_unknown: false,
            needs: Vec::new(),
            completers: Vec::new(),
            instances: None,
            cache: CacheHint::default(),
            task: TaskUse::default(),
            scopes: Vec::new(),
        }
    }

    /// A tool whose schemas are derived from the handler's types.
    pub fn tool<A, F>(tool: Tool, handler: impl Fn(Context, A) -> F + Send + Sync + 'static) -> Self
    where
        A: DeserializeOwned + JsonSchema + 'static,
        F: Future<Output: IntoToolResult> + Send + 'static,
    {
        let route = Self::tool_with_schema(tool, handler);
        Self { input: Some(shape::source::<A>()), output: F::Output::schema(), ..route }
    }

    /// A tool whose schemas are written by hand. They are published as they are, and enforced.
    pub fn tool_with_schema<A, F>(
        tool: Tool,
        handler: impl Fn(Context, A) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + 'static,
        F: Future<Output: IntoToolResult> + Send + 'static,
    {
        Self::new(
            Offer::Tool(
                Box::new(tool),
                erase(handler, |output| output.into_tool_result().map(Box::new)),
            ),
            None,
        )
    }

    /// A resource with a fixed URI.
    pub fn resource<F>(
        mut resource: Resource,
        handler: impl Fn(Context, ()) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output: IntoResourceResult> + Send + 'static,
    {
        resource.mime_type = resource.mime_type.or(F::Output::MIME_TYPE.map(Into::into));
        let handler = erase(handler, F::Output::into_resource_result);
        Self::new(Offer::Resource(Box::new(resource), handler), Some(shape::source::<()>()))
    }

    /// A family of resources. The handler's arguments are the template's variables.
    pub fn template<A, F>(
        mut template: ResourceTemplate,
        handler: impl Fn(Context, A) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema + 'static,
        F: Future<Output: IntoResourceResult> + Send + 'static,
    {
        template.mime_type = template.mime_type.or(F::Output::MIME_TYPE.map(Into::into));
        let handler = erase(handler, F::Output::into_resource_result);
        Self::new(Offer::Template(Box::new(template), handler), Some(shape::source::<A>()))
    }

    /// A prompt. Its arguments are derived from the handler's, unless the definition lists them.
    pub fn prompt<A, F>(
        prompt: Prompt,
        handler: impl Fn(Context, A) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema + 'static,
        F: Future<Output: IntoPromptResult> + Send + 'static,
    {
        let handler = erase(handler, F::Output::into_prompt_result);
        Self::new(Offer::Prompt(Box::new(prompt), handler), Some(shape::source::<A>()))
    }

    /// Makes `build()` fail unless the server has state of type `T`.
    pub fn needs<T: ?Sized + Send + Sync + 'static>(mut self) -> Self {
        self.needs.push(Need::of::<T>());
        self
    }

    /// Lists and serves it only to callers who have all of `scopes`. Others are challenged to get them.
    pub fn scopes(mut self, scopes: impl IntoIterator<Item: Into<String>>) -> Self {
        crate::caller::extend(&mut self.scopes, scopes);
        self
    }

    /// Ignores arguments that the handler does not name, where they would be refused.
    pub fn allow_unknown(mut self) -> Self {
        self.allows_unknown = true;
        self
    }

    /// Completes one argument of a prompt or template. The completer gets what has been typed.
    pub fn complete<F>(
        mut self,
        argument: impl Into<String>,
        completer: impl Fn(Context, String) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Vec<String>>> + Send + 'static,
    {
        let completer: Handler<_, _> = Box::new(move |ctx, typed| Box::pin(completer(ctx, typed)));
        self.completers.push((argument.into(), completer));
        self
    }

    /// Lists the instances of a template in `resources/list`. Keep their order stable.
    pub fn list<F>(mut self, lister: impl Fn(Context) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Vec<Resource>>> + Send + 'static,
    {
        self.instances = Some(Box::new(move |ctx, ()| Box::pin(lister(ctx))));
        self
    }

    /// Runs this tool as a task for clients that follow tasks, and as an ordinary call for others.
    pub fn task(mut self) -> Self {
        self.task.engine = Some(&tasks::ENGINE);
        self
    }

    /// Runs this tool as a task, and refuses clients that do not follow tasks.
    pub fn task_required(mut self) -> Self {
        self.task.required = true;
        self.task()
    }

    /// Starts this tool's task only when it commits, so that it asks before the task exists.
    pub fn ask_first(mut self) -> Self {
        self.task.asks_first = true;
        self.task()
    }

    /// Says how long a read of this resource stays fresh.
    pub fn cache(mut self, hint: CacheHint) -> Self {
        self.cache = hint;
        self
    }
}

impl std::fmt::Debug for Route {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Route").field(&self.offer.item().id()).finish()
    }
}
