//! OpenAPI: the operations of an HTTP API as tools.
//!
//! This crate is a part of `mcplane`, which re-exports what programs may rely on.

mod body;
mod builder;
mod call;
mod compression;
mod document;
mod endpoint;
mod entry;
mod files;
mod keys;
mod login;
mod media;
mod names;
mod operation;
mod pages;
mod parameter;
mod reply;
mod routes;
mod schema;
mod selection;
mod servers;
mod style;
mod syntax;
#[cfg(test)]
mod tests;
mod yaml;

use std::{collections::HashMap, fmt, path::PathBuf, sync::Arc};

use mcplane_core::types::JsonObject;
use mcplane_server::{
    Context, Error, Response, Result,
    source::{Arguments, Claims, Cursor, Definition, Kind, Page, Source},
};
pub use mcplane_support::ConfigError;
use mcplane_web::TokenSource;

pub use self::{
    builder::OpenApiBuilder, call::NO_TOKEN, login::ClientCredentials, selection::Operations,
};
use self::{
    builder::{Loaded, Location, Offered},
    call::PersonTokens,
};

/// The operations of an HTTP API, as a source of tools. Clones share them.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcplane::Result<()> {
/// use mcplane::{Era, Server, openapi::OpenApi, testing};
///
/// let document = "
/// openapi: 3.1.0
/// paths:
///   /pets:
///     get: { operationId: listPets }
/// ";
/// let pets = OpenApi::text(document).base_url("https://pets.example.com").load().await?;
/// assert!(pets.warnings().is_empty());
///
/// let server = Server::builder("pets", "1.0.0").mount(pets).build()?;
/// let (client, _) = testing::connect(&server, Era::Modern).await;
/// assert_eq!(client.list_tools().await?[0].name, "listPets");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct OpenApi(Arc<Shared>, Option<PersonTokens>);

struct Shared {
    loaded: Loaded,
    /// The place of each tool, by its name.
    places: HashMap<String, usize>,
}

impl OpenApi {
    /// Reads the document from a file of JSON or YAML.
    pub fn file(path: impl Into<PathBuf>) -> OpenApiBuilder {
        OpenApiBuilder::new(Location::File(path.into()))
    }

    /// Fetches the document from a URL.
    pub fn url(url: impl Into<String>) -> OpenApiBuilder {
        OpenApiBuilder::new(Location::Url(url.into()))
    }

    /// Takes the document as text, such as from `include_str!`.
    pub fn text(text: impl Into<String>) -> OpenApiBuilder {
        OpenApiBuilder::new(Location::Text(text.into()))
    }

    /// What was left out of the document, each with its cause.
    pub fn warnings(&self) -> &[String] {
        &self.0.loaded.warnings
    }

    /// The same operations, which send the tokens of `source`, and only to `origin`.
    #[doc(hidden)]
    #[must_use]
    pub fn with_tokens(self, origin: url::Origin, source: Arc<dyn TokenSource>) -> Self {
        Self(self.0, Some(PersonTokens { origin, source }))
    }

    fn tool(&self, name: &str) -> Option<&Offered> {
        self.0.places.get(name).map(|at| &self.0.loaded.tools[*at])
    }
}

impl OpenApiBuilder {
    /// Reads the document, and makes a tool of each operation. What is left out is logged, and is in
    /// [`OpenApi::warnings`].
    pub async fn load(self) -> Result<OpenApi, ConfigError> {
        let loaded = self.read().await?;
        let names = loaded.tools.iter().map(|tool| tool.definition.id().to_owned());
        let places = names.zip(0..).collect();
        for warning in &loaded.warnings {
            tracing::warn!("{warning}");
        }
        Ok(OpenApi(Arc::new(Shared { loaded, places }), None))
    }
}

impl Source for OpenApi {
    fn claims(&self) -> Claims {
        let Loaded { title, tools, .. } = &self.0.loaded;
        Claims::new(title).tools(tools.iter().map(|tool| tool.definition.id()))
    }

    async fn list(&self, _: &Context, _: Kind, cursor: Cursor) -> Result<Page<Definition>> {
        let (tools, start) = (&self.0.loaded.tools, cursor.parse::<usize>()?.unwrap_or(0));
        let page = tools.iter().skip(start).take(cursor.limit());
        let (page, end) = (
            Page::new(page.map(|tool| tool.definition.clone())),
            start.saturating_add(cursor.limit()),
        );
        Ok(if end < tools.len() { page.next(end) } else { page })
    }

    async fn find(&self, _: &Context, _: Kind, name: &str) -> Result<Option<Definition>> {
        Ok(self.tool(name).map(|tool| tool.definition.clone()))
    }

    async fn call_tool(&self, ctx: Context, name: &str, arguments: Arguments) -> Result<Response> {
        let tool = self.tool(name).ok_or_else(|| Error::not_found(name))?;
        let arguments = arguments.parse::<JsonObject>()?;
        let result = self.0.loaded.call(tool, &arguments, self.1.as_ref()).await?;
        Response::from_json(ctx.request(), result)
    }

    fn tools_tag(&self, _: &Context) -> Option<String> {
        Some("fixed".into())
    }
}

impl fmt::Debug for OpenApi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OpenApi").field("title", &self.0.loaded.title).finish_non_exhaustive()
    }
}
