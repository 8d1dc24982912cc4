//! The search as a source that wraps a router.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, PoisonError},
};

use mcplane_core::json::quote;
use mcplane_server::{
    Context, Error, Item, Response, Result,
    source::{Arguments, Claims, Cursor, Definition, Kind, Mounted, Page, Source},
};
use serde_json::json;

use crate::{
    Search,
    tools::{self, CALL, CALL_READ_ONLY, SEARCH},
};

/// How many tools one search takes, and in how many pages.
const MOST_TOOLS: usize = 100_000;
const MOST_PAGES: usize = 10_000;

/// How many callers' lists are remembered.
const MOST_LISTS: usize = 32;

/// A search in front of the tools that it wraps.
pub struct Searched {
    search: Search,
    inner: Mounted,
    /// The tools that were searched last, by their tags, the newest first.
    lists: Mutex<VecDeque<(String, Arc<[Definition]>)>>,
}

fn is_view_only(definition: &Definition) -> bool {
    matches!(definition.item(), Item::Tool(tool) if mcplane_apps::is_view_only(tool))
}

impl Searched {
    /// Puts `search` in front of `inner`.
    pub fn new(search: Search, inner: Mounted) -> Self {
        Self { search, inner, lists: Mutex::default() }
    }

    /// The tools that the caller of `ctx` may find. Listing them takes far longer than a search.
    async fn searchable(&self, ctx: &Context) -> Result<Arc<[Definition]>> {
        let (tag, lists) = (self.inner.tools_tag(ctx), || {
            self.lists.lock().unwrap_or_else(PoisonError::into_inner)
        });
        if let Some((_, known)) = lists().iter().find(|(known, _)| Some(known) == tag.as_ref()) {
            return Ok(known.clone());
        }
        let tools: Arc<[_]> =
            self.all_tools(ctx).await?.into_iter().filter(|it| !is_view_only(it)).collect();
        if let Some(tag) = tag {
            let mut lists = lists();
            lists.truncate(MOST_LISTS - 1);
            lists.push_front((tag, tools.clone()));
        }
        Ok(tools)
    }

    /// Every tool that the caller of `ctx` may use.
    async fn all_tools(&self, ctx: &Context) -> Result<Vec<Definition>> {
        let (mut tools, mut position) = (Vec::new(), None);
        for _ in 0..MOST_PAGES {
            let cursor = Cursor::new(position, MOST_TOOLS);
            let Page { mut items, next, .. } = self.inner.list(ctx, Kind::Tool, cursor).await?;
            tools.append(&mut items);
            match next {
                _ if tools.len() > MOST_TOOLS => break,
                None => return Ok(tools),
                next => position = next,
            }
        }
        Err(Error::tool(format!(
            "There are too many tools to search: the limit is {MOST_TOOLS}, in {MOST_PAGES} pages."
        )))
    }

    async fn search(&self, ctx: &Context, arguments: &str) -> Result<Response> {
        let all = self.searchable(ctx).await?;
        let found = tools::search(&self.search, &all, arguments, |it| it.to_json(ctx.request()));
        let found = found.await.map_err(Error::invalid_arguments)?;
        let content = json!([{ "type": "text", "text": found }]);
        Response::from_json(
            ctx.request(),
            format!(r#"{{"content":{content},"structuredContent":{found}}}"#),
        )
    }

    async fn call(&self, ctx: Context, tool: &str, arguments: &str) -> Result<Response> {
        let (name, arguments) = tools::read_call(arguments).map_err(Error::invalid_arguments)?;
        // The host keeps such a tool from its model by name, and here it would not see the name.
        let found = self.inner.find(&ctx, Kind::Tool, &name).await?;
        if found.as_ref().is_some_and(is_view_only) {
            return Err(Error::tool(format!("Only a view may call {}.", quote(&name))));
        }
        if tool == CALL_READ_ONLY && !self.search.only_reads.as_ref().is_some_and(|it| it(&name)) {
            let name = quote(&name);
            return Err(Error::tool(match found {
                Some(_) => {
                    format!("{name} is not known to only read, so it was not run. Use {CALL}.")
                }
                None => format!("Unknown tool {name}. Use {SEARCH}."),
            }));
        }
        self.inner.call_named(ctx, &name, Arguments::from_json(&arguments)?).await
    }
}

impl Source for Searched {
    fn claims(&self) -> Claims {
        self.inner
            .claims()
            .tools([SEARCH, CALL])
            .tools(self.search.only_reads.as_ref().map(|_| CALL_READ_ONLY))
    }

    fn inner(&self) -> Option<&Mounted> {
        Some(&self.inner)
    }

    async fn list(&self, ctx: &Context, kind: Kind, cursor: Cursor) -> Result<Page<Definition>> {
        if kind != Kind::Tool {
            return self.inner.list(ctx, kind, cursor).await;
        }
        let all = self.all_tools(ctx).await?;
        let searchable = all.iter().filter(|tool| !is_view_only(tool)).map(Definition::id);
        let for_reads = self.search.only_reads.as_ref().map(|_| tools::call_read_only_tool());
        let own = [tools::search_tool(searchable), tools::call_tool()].into_iter().chain(for_reads);
        // A host shows a view only for a tool that it has been told of.
        let shows_views = mcplane_apps::shows_views(ctx.request().client_capabilities());
        let has_view = |it: &Definition| matches!(it.item(), Item::Tool(tool) if mcplane_apps::view_of(tool).is_some());
        let is_listed = |it: &Definition| {
            tools::is_kept(&self.search, it.id())
                || (shows_views && (has_view(it) || is_view_only(it)))
        };
        Ok(Page::new(own.map(Definition::from).chain(all.into_iter().filter(is_listed))))
    }

    /// A tool that is not listed can still be called by its name.
    async fn find(&self, ctx: &Context, kind: Kind, id: &str) -> Result<Option<Definition>> {
        match (kind, id) {
            (Kind::Tool, SEARCH) => Ok(Some(tools::search_tool([].into_iter()).into())),
            (Kind::Tool, CALL) => Ok(Some(tools::call_tool().into())),
            (Kind::Tool, CALL_READ_ONLY) if self.search.only_reads.is_some() => {
                Ok(Some(tools::call_read_only_tool().into()))
            }
            _ => self.inner.find(ctx, kind, id).await,
        }
    }

    async fn call_tool(&self, ctx: Context, name: &str, arguments: Arguments) -> Result<Response> {
        match name {
            SEARCH => self.search(&ctx, arguments.raw()).await,
            CALL => self.call(ctx, name, arguments.raw()).await,
            CALL_READ_ONLY if self.search.only_reads.is_some() => {
                self.call(ctx, name, arguments.raw()).await
            }
            _ => self.inner.call_tool(ctx, name, arguments).await,
        }
    }
}
