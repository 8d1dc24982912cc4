//! Two sources: one whose tools are rows of the database, and one that wraps a router.

use std::sync::Arc;

use mcplane::{
    Item, Response,
    prelude::*,
    protocol::{Tool, ToolAnnotations},
    source::{Arguments, Claims, Cursor, Definition, Kind, Mounted, Page, Source},
};

use crate::{
    db::{Db, Search},
    issues,
};

/// Save a search for words in titles. It becomes the tool `search_{name}`.
#[tool(idempotent)]
pub async fn save_search(
    ctx: Context,
    db: &Db,
    #[schemars(regex(pattern = r"^[a-z0-9_]{1,40}$"))] name: String,
    words: String,
) -> Result<()> {
    db.save_search(Search { name, words }).await?;
    ctx.server().tool_list_changed();
    Ok(())
}

/// A tool for each saved search.
pub struct SavedSearches(pub Arc<Db>);

#[derive(Deserialize, JsonSchema)]
struct SearchArguments {
    #[schemars(range(min = 1, max = 100))]
    limit: Option<usize>,
}

fn definition(search: Search) -> Result<Definition> {
    let tool = Tool::named(search.name)
        .description(format!("List the issues with {:?} in their titles.", search.words))
        .annotations(ToolAnnotations::new().read_only_hint(true));
    Definition::from(tool).arguments::<SearchArguments>()
}

impl Source for SavedSearches {
    fn claims(&self) -> Claims {
        Claims::new("saved searches").tools(["*"])
    }

    async fn list(&self, _: &Context, _: Kind, cursor: Cursor) -> Result<Page<Definition>> {
        let rows = self.0.searches(cursor.parse()?.unwrap_or_default(), cursor.limit()).await?;
        Page::of_rows(rows, &cursor, |search| search.name.clone()).try_map(definition)
    }

    async fn find(&self, _: &Context, _: Kind, name: &str) -> Result<Option<Definition>> {
        self.0.search(name.to_owned()).await?.map(definition).transpose()
    }

    async fn call_tool(&self, _: Context, name: &str, arguments: Arguments) -> Result<Response> {
        let SearchArguments { limit } = arguments.parse()?;
        let search = self
            .0
            .search(name.to_owned())
            .await?
            .ok_or_else(|| Error::not_found("The search is gone."))?;
        let found = self.0.page(search.words, 0, limit.unwrap_or(20)).await?;
        Response::tool(Vec::from_iter(found.iter().map(|it| Content::text(issues::uri(it.id)))))
    }
}

/// Leaves out every tool that may change something.
pub struct ReadOnly(pub Mounted);

impl Source for ReadOnly {
    fn claims(&self) -> Claims {
        self.0.claims()
    }

    fn inner(&self) -> Option<&Mounted> {
        Some(&self.0)
    }

    /// A tool that is not listed cannot be called either.
    async fn list(&self, ctx: &Context, kind: Kind, cursor: Cursor) -> Result<Page<Definition>> {
        let mut page = self.0.list(ctx, kind, cursor).await?;
        page.items.retain(|definition| match definition.item() {
            Item::Tool(tool) => {
                tool.annotations.as_ref().is_some_and(|it| it.read_only_hint == Some(true))
            }
            _ => true,
        });
        Ok(page)
    }
}
