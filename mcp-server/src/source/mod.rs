//! Sources: tools, resources and prompts that a server does not hold in memory.
//!
//! Implement [`Source`] to serve them from a database, an API or another server, and mount it as you
//! would a function. Middleware, visibility rules, scopes and limits apply to it as to any route.

mod claims;
mod definition;
mod mounted;
mod page;

use mcplane_core::{
    types::{CompleteParams, CompleteResult, Completion, JsonObject, ReadResourceResult},
    uri_template::UriTemplate,
};

pub use self::{
    claims::Claims,
    definition::{Arguments, Definition, Item, Kind},
    mounted::{FailedCall, Mounted},
    page::{Cursor, Page},
};
pub(crate) use self::{
    claims::Pattern,
    definition::{Access, Checkers, Offer, Rule},
    mounted::{DynSource, SourceEntry},
};
use crate::{
    Caller, Context, Error, IntoPromptResult, IntoResourceResult, IntoToolResult, Response, Result,
    dispatch,
};

/// Serves a set of tools, resources or prompts that is looked up as requests come, such as in a
/// database or on another server.
///
/// A source [claims](Self::claims) names, and the server sends it every request for one of them.
/// Before a call, read, prompt, completion or watch, the server asks the source to
/// [find](Self::find) the item, and checks that the caller may use it. Implement `claims`,
/// [`list`](Self::list), and the methods for the kinds that you offer.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcplane::Result<()> {
/// use mcplane::source::{Arguments, Claims, Cursor, Definition, Kind, Page, Source};
/// use mcplane::{Era, Response, prelude::*, protocol::Tool, testing};
///
/// /// A tool for each report.
/// struct Reports(Vec<&'static str>);
///
/// impl Source for Reports {
///     fn claims(&self) -> Claims {
///         Claims::new("reports").tools(["report_*"])
///     }
///
///     async fn list(&self, _: &Context, _: Kind, _: Cursor) -> Result<Page<Definition>> {
///         Ok(Page::new(self.0.iter().map(|name| Tool::named(format!("report_{name}")).into())))
///     }
///
///     async fn call_tool(&self, _: Context, name: &str, _: Arguments) -> Result<Response> {
///         Response::tool(format!("Ran {name}."))
///     }
/// }
///
/// let server = Server::builder("office", "1.0.0").mount(Reports(vec!["sales"])).build()?;
/// let (client, _) = testing::connect(&server, Era::Modern).await;
/// assert_eq!(client.call::<String>("report_sales", ()).await?, "Ran report_sales.");
/// // A tool that is claimed but not listed does not exist.
/// assert!(client.call_tool("report_wages", ()).await.is_err());
/// # Ok(()) }
/// ```
///
/// An error or a panic in any method fails the one request that it was called for.
pub trait Source: Send + Sync + 'static {
    /// The names that this source answers for. The server asks once, when the source is mounted.
    fn claims(&self) -> Claims;

    /// What this source wraps, if [`Router::wrap`](crate::Router::wrap) made it. The methods that
    /// you do not implement then pass their requests on to that.
    fn inner(&self) -> Option<&Mounted> {
        None
    }

    /// One page of the items of a kind. The server asks only for kinds that the source has claimed,
    /// and leaves out the items that the caller may not use.
    fn list(
        &self,
        ctx: &Context,
        kind: Kind,
        cursor: Cursor,
    ) -> impl Future<Output = Result<Page<Definition>>> + Send {
        async move {
            match self.inner() {
                Some(inner) => inner.list(ctx, kind, cursor).await,
                None => Ok(Page::default()),
            }
        }
    }

    /// The tool, prompt or template called `id`, or `None` if the caller is to find no such item.
    ///
    /// By default it is looked for in [`list`](Self::list), page by page, so that what is not listed
    /// cannot be used. Implement this if the list is long, and leave out what `list` leaves out.
    fn find(
        &self,
        ctx: &Context,
        kind: Kind,
        id: &str,
    ) -> impl Future<Output = Result<Option<Definition>>> + Send {
        async move {
            match (search_list(self, ctx, kind, |it| it == id).await?, self.inner()) {
                // It is also unlisted if the caller lacks a scope, which is an error of its own.
                (None, Some(inner)) => inner.find(ctx, kind, id).await.map(|_| None),
                (found, _) => Ok(found),
            }
        }
    }

    /// The resource at `uri`, or the template that it is an instance of. `None` is "not found".
    ///
    /// By default it is looked for among the listed resources, page by page, and then among the
    /// listed templates. Implement this if there are many. A source that wraps a router by default
    /// finds every resource of that router, listed or not.
    fn find_resource(
        &self,
        ctx: &Context,
        uri: &str,
    ) -> impl Future<Output = Result<Option<Definition>>> + Send {
        async move {
            if let Some(inner) = self.inner() {
                return inner.find_resource(ctx, uri).await;
            }
            let fits = |id: &str| UriTemplate::parse(id).is_ok_and(|it| it.matches(uri).is_some());
            match search_list(self, ctx, Kind::Resource, |id| id == uri).await? {
                None => search_list(self, ctx, Kind::Template, fits).await,
                found => Ok(found),
            }
        }
    }

    /// Calls a tool. Like a `#[tool]` function, it may report progress, ask and commit.
    fn call_tool(
        &self,
        ctx: Context,
        name: &str,
        arguments: Arguments,
    ) -> impl Future<Output = Result<Response>> + Send {
        async move { inner_of(self, "call_tool")?.call_tool(ctx, name, arguments).await }
    }

    /// Writes a prompt.
    fn get_prompt(
        &self,
        ctx: Context,
        name: &str,
        arguments: Arguments,
    ) -> impl Future<Output = Result<Response>> + Send {
        async move { inner_of(self, "get_prompt")?.get_prompt(ctx, name, arguments).await }
    }

    /// Reads a resource. If there is none, return [`Error::not_found`] or a result with no contents.
    fn read_resource(
        &self,
        ctx: Context,
        uri: &str,
    ) -> impl Future<Output = Result<Response>> + Send {
        async move { inner_of(self, "read_resource")?.read_resource(ctx, uri).await }
    }

    /// Offers values for an argument of a prompt or template. Say in [`Claims::completions`] that
    /// the source does this. By default it offers none.
    fn complete(
        &self,
        ctx: Context,
        params: CompleteParams,
    ) -> impl Future<Output = Result<Response>> + Send {
        async move {
            match self.inner() {
                Some(inner) => inner.complete(ctx, params).await,
                None => Ok(CompleteResult::new(Completion::new([])).into()),
            }
        }
    }

    /// Says whether the caller may watch a resource, which by default it may. Announce changes with
    /// [`Server::resource_updated`](crate::Server::resource_updated), for as long as
    /// [`Server::is_watched`](crate::Server::is_watched) holds.
    fn watch(&self, ctx: &Context, uri: &str) -> impl Future<Output = Result<bool>> + Send {
        async move {
            match self.inner() {
                Some(inner) => inner.watch(ctx, uri).await,
                None => Ok(true),
            }
        }
    }

    /// Answers a method, or takes a notification, that it has [claimed](Claims::methods) and that no
    /// route has. [`Context::request`] has the name and the parameters. It cannot ask.
    fn call_method(&self, ctx: Context) -> impl Future<Output = Result<Response>> + Send {
        async move { Source::call_method(inner_of(self, "call_method")?, ctx).await }
    }

    /// What the model of `caller` should know of this source. A client gets it as it connects, after the
    /// server's own instructions.
    fn instructions(&self, caller: Option<&Caller>) -> Option<String> {
        Source::instructions(self.inner()?, caller)
    }

    /// The settings of the extensions that this source has now, by their ids. A client gets them as
    /// it connects, except for an id that the server has already.
    fn extensions(&self) -> JsonObject {
        self.inner().map(Source::extensions).unwrap_or_default()
    }

    /// Whether it has finished starting. Until then `/readyz` fails, though requests are served.
    fn is_ready(&self) -> bool {
        self.inner().is_none_or(Source::is_ready)
    }

    /// A text that stays the same for as long as this caller's list of tools does, as an HTTP `ETag` would.
    /// Callers who get the same text must get the same list. A search then need not list the tools again.
    /// By default there is none.
    fn tools_tag(&self, ctx: &Context) -> Option<String> {
        let _ = ctx;
        None
    }
}

/// What a [`Source`] answers with.
impl Response {
    /// The result of a tool, from anything that a `#[tool]` function may return.
    pub fn tool(output: impl IntoToolResult) -> Result<Self> {
        output.into_tool_result().map(Self::from)
    }

    /// The result of a read, from anything that a `#[resource]` function may return.
    /// The media type is that of the definition.
    pub fn resource(output: impl IntoResourceResult) -> Result<Self> {
        Ok(output.into_resource_result()?.unwrap_or_else(|| ReadResourceResult::new([])).into())
    }

    /// The result of a prompt, from anything that a `#[prompt]` function may return. It reads the
    /// resources that the messages embed, as the caller of `ctx`.
    pub async fn prompt(ctx: &Context, output: impl IntoPromptResult) -> Result<Self> {
        dispatch::embed(ctx.round.clone(), output.into_prompt_result()?).await.map(Self)
    }
}

impl Context {
    /// Whether this caller finds the resource `uri`, under the server's visibility rules and scopes. A
    /// method that speaks of resources asks this, so that it shows none that a read would hide.
    pub async fn can_see_resource(&self, uri: &str) -> bool {
        let finding = self.round.shared().catalog.find(&self.round, Kind::Resource, uri);
        finding.await.is_ok_and(|found| found.is_some())
    }
}

fn inner_of<'a, S: Source + ?Sized>(source: &'a S, method: &str) -> Result<&'a Mounted> {
    let name = std::any::type_name::<S>();
    source.inner().ok_or_else(|| {
        Error::internal(format!(
            "`{name}` must implement `Source::{method}`, or `Source::inner` if it wraps a router"
        ))
    })
}

/// Follows a source's list until it has an item whose id `fits`.
async fn search_list<S: Source + ?Sized>(
    source: &S,
    ctx: &Context,
    kind: Kind,
    fits: impl Fn(&str) -> bool,
) -> Result<Option<Definition>> {
    let limits = &ctx.round.shared().limits;
    let mut cursor = Cursor::new(None, limits.page_size);
    for _ in 0..limits.list_pages {
        let Page { items, next } = source.list(ctx, kind, cursor).await?;
        let found = items.into_iter().find(|it| it.item().kind() == kind && fits(it.id()));
        if found.is_some() || next.is_none() {
            return Ok(found);
        }
        cursor = Cursor::new(next, limits.page_size);
    }
    let (name, pages) = (std::any::type_name::<S>(), limits.list_pages);
    let method = if kind == Kind::Resource { "find_resource" } else { "find" };
    Err(Error::internal(format!(
        "`{name}` lists more than {pages} pages; implement `Source::{method}`"
    )))
}
