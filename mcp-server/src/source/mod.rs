//! Sources: tools, resources and prompts that a server does not hold in memory.
//!
//! Implement [`Source`] to serve them from a database, an API or another server, and mount it as you
//! would a function. Middleware, visibility rules, scopes and limits apply to it as to any route.

mod claims;
mod definition;
mod mounted;
mod page;

use mcplane_core::types::{CompleteParams, CompleteResult, Completion, Resource};

pub use self::{
    claims::Claims,
    definition::{Arguments, Definition, Item, Kind},
    mounted::Mounted,
    page::{Cursor, Page},
};
pub(crate) use self::{
    claims::Pattern,
    definition::{Checkers, Offer},
    mounted::{DynSource, SourceEntry},
};
use crate::{Context, Error, Response, Result};

/// Answers for a set of tools, resources or prompts.
///
/// A source [claims](Self::claims) names, and the server sends it every request for one of them.
/// Before a call, read, prompt, completion or watch, the server asks the source to
/// [find](Self::find) the item, and checks that the caller may use it. Implement `claims`,
/// [`list`](Self::list), and the methods for the kinds that you offer.
///
/// ```
/// # use mcplane_core::types::{CallToolResult, Content, Tool};
/// # use mcplane_server::{Context, Response, Result, Server, source::*};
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
///         Ok(CallToolResult::new([Content::text(format!("Ran {name}."))]).into())
///     }
/// }
///
/// Server::builder("office", "1.0.0").mount(Reports(vec!["sales"])).build().unwrap();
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

    /// The item called `id`, or `None` if there is no such item.
    ///
    /// By default a tool, prompt or template is looked for in [`list`](Self::list), page by page, so
    /// implement this if the list is long. A resource is not: by default any claimed URI is taken to
    /// exist until it is read. To hide a resource, or give it scopes, implement this too.
    fn find(
        &self,
        ctx: &Context,
        kind: Kind,
        id: &str,
    ) -> impl Future<Output = Result<Option<Definition>>> + Send {
        async move {
            match (kind, self.inner()) {
                (Kind::Resource, Some(inner)) => inner.find(ctx, kind, id).await,
                (Kind::Resource, None) => Ok(Some(Resource::new(id, id).into())),
                (_, inner) => match (search_list(self, ctx, kind, id).await?, inner) {
                    // It is also unlisted if the caller lacks a scope, which is an error of its own.
                    (None, Some(inner)) => inner.find(ctx, kind, id).await.map(|_| None),
                    (found, _) => Ok(found),
                },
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
}

fn inner_of<'a, S: Source + ?Sized>(source: &'a S, method: &str) -> Result<&'a Mounted> {
    let name = std::any::type_name::<S>();
    source
        .inner()
        .ok_or_else(|| Error::internal(format!("`{name}` must implement `Source::{method}`")))
}

/// Follows a source's list until it has the item `id`.
async fn search_list<S: Source + ?Sized>(
    source: &S,
    ctx: &Context,
    kind: Kind,
    id: &str,
) -> Result<Option<Definition>> {
    let limits = &ctx.round.shared().limits;
    let mut cursor = Cursor::new(None, limits.page_size);
    for _ in 0..limits.list_pages {
        let Page { items, next } = source.list(ctx, kind, cursor).await?;
        let found = items.into_iter().find(|definition| definition.id() == id);
        if found.is_some() || next.is_none() {
            return Ok(found);
        }
        cursor = Cursor::new(next, limits.page_size);
    }
    let (name, pages) = (std::any::type_name::<S>(), limits.list_pages);
    Err(Error::internal(format!(
        "`{name}` lists more than {pages} pages; implement `Source::find`"
    )))
}
