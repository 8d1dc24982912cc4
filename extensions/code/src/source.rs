//! Code mode as a source that wraps a router.

use mcplane_core::json::quote;
use mcplane_search::Searched;
use mcplane_server::{
    Caller, Context, Item, Response, Result,
    source::{Arguments, Claims, Cursor, Definition, FailedCall, Kind, Mounted, Page, Source},
};

use crate::{Code, NAME, Tools, definition};

pub(crate) struct Scripted {
    code: Code,
    searched: Searched,
    inner: Mounted,
}

impl Scripted {
    pub fn new(code: Code, inner: Mounted) -> Self {
        Self { searched: Searched::new(code.search_with_signatures(), inner.clone()), code, inner }
    }
}

impl Source for Scripted {
    fn claims(&self) -> Claims {
        self.searched.claims().tools([NAME])
    }

    fn inner(&self) -> Option<&Mounted> {
        Some(&self.inner)
    }

    async fn list(&self, ctx: &Context, kind: Kind, cursor: Cursor) -> Result<Page<Definition>> {
        let mut page = self.searched.list(ctx, kind, cursor).await?;
        if kind == Kind::Tool {
            page.items.retain(|tool| tool.id() != NAME);
            page.items.insert(1, definition().into());
        }
        Ok(page)
    }

    async fn find(&self, ctx: &Context, kind: Kind, id: &str) -> Result<Option<Definition>> {
        if kind == Kind::Tool && id == NAME {
            return Ok(Some(definition().into()));
        }
        self.searched.find(ctx, kind, id).await
    }

    async fn call_tool(&self, ctx: Context, name: &str, arguments: Arguments) -> Result<Response> {
        if name != NAME {
            return self.searched.call_tool(ctx, name, arguments).await;
        }
        let principal = ctx.caller().map_or("", Caller::principal);
        let tools = ToolsOfCaller { inner: &self.inner, ctx: &ctx };
        Response::from_json(ctx.request(), self.code.run(principal, arguments.raw(), &tools).await)
    }
}

/// The wrapped tools, as the caller of `run_code` may use them.
struct ToolsOfCaller<'a> {
    inner: &'a Mounted,
    ctx: &'a Context,
}

impl ToolsOfCaller<'_> {
    async fn find(&self, name: &str) -> Option<Definition> {
        self.inner.find(self.ctx, Kind::Tool, name).await.ok()?
    }
}

impl Tools for ToolsOfCaller<'_> {
    async fn call(&self, name: &str, arguments: &str) -> Result<String, FailedCall> {
        // A host keeps such a tool from its model by name, and here it would not see the name.
        if let Some(found) = self.find(name).await
            && matches!(found.item(), Item::Tool(tool) if mcplane_apps::is_view_only(tool))
        {
            let message = format!("Only a view may call {}.", quote(name));
            return Err(FailedCall { message, was_refused: true });
        }
        self.inner.call_apart(self.ctx, name, arguments).await
    }

    async fn only_reads(&self, name: &str) -> bool {
        let Some(found) = self.find(name).await else { return false };
        let Item::Tool(tool) = found.item() else { return false };
        tool.annotations.as_ref().is_some_and(|hints| hints.read_only_hint == Some(true))
    }

    fn tell_if_stopped(&self, report: impl Fn() -> String + Send + Sync + 'static) {
        self.ctx.tell_if_stopped(report);
    }

    fn is_cancelled(&self) -> bool {
        self.ctx.is_cancelled()
    }
}
