//! Tool search: a model is shown two tools, and finds the others when it needs them.
//!
//! This crate is a part of `mcplane`, which re-exports what programs may rely on.

#[cfg(feature = "embeddings")]
mod embeddings;
mod index;
mod source;
pub mod tools;
mod words;

use std::{fmt, sync::Arc};

use mcplane_core::types::Tool;
use mcplane_server::{Router, source::Definition};
use tokio::sync::Mutex;
use wildmatch::WildMatch;

#[cfg(feature = "embeddings")]
pub use self::embeddings::Embeddings;
use self::index::Index;
#[doc(hidden)]
pub use self::source::Searched;

/// Lists `search_tools` and `call_tool` in place of many tools. Clones share one index.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcplane::Result<()> {
/// use mcplane::{Era, Route, Router, Server, protocol::Tool, search::Search, testing};
///
/// let report = |name| Route::tool(Tool::named(name), |_, ()| async { "Done." });
/// let reports = Router::from_iter(["sales", "stock", "help"].map(report));
/// let searchable = Search::new().keep("help").over(reports);
///
/// let server = Server::builder("office", "1.0.0").mount(searchable).build()?;
/// let (client, _) = testing::connect(&server, Era::Modern).await;
/// let names: Vec<_> = client.list_tools().await?.iter().map(|tool| tool.name.clone()).collect();
/// assert_eq!(names, ["search_tools", "call_tool", "help"]);
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Search {
    kept: Vec<WildMatch>,
    index: Arc<Mutex<Index>>,
    #[cfg(feature = "embeddings")]
    embeddings: Option<Arc<Embeddings>>,
    only_reads: Option<Arc<ToolTest>>,
    show: Option<fn(&Tool) -> String>,
}

/// Tells something of a tool by its name.
type ToolTest = dyn Fn(&str) -> bool + Send + Sync;

impl Search {
    /// A search that ranks by words, and needs no model.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps the tools that `pattern` matches listed beside the search. It is a name in which `*`
    /// stands for any text. For a host's tools it is `TOOL` or `SERVER/TOOL`, as in a rule.
    pub fn keep(mut self, pattern: impl AsRef<str>) -> Self {
        self.kept.push(WildMatch::new(pattern.as_ref()));
        self
    }

    /// Offers `call_read_only_tool` too, for the tools of which `only_reads` holds.
    #[doc(hidden)]
    pub fn read_only_calls(
        self,
        only_reads: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { only_reads: Some(Arc::new(only_reads)), ..self }
    }

    /// Shows each tool that is found as the JSON that `show` gives, and not by its definition.
    #[doc(hidden)]
    pub fn shown_by(self, show: fn(&Tool) -> String) -> Self {
        Self { show: Some(show), ..self }
    }

    /// Ranks by meaning too. While the endpoint fails, the search ranks by words alone.
    #[cfg(feature = "embeddings")]
    pub fn embeddings(self, embeddings: Embeddings) -> Self {
        // The vectors of two models cannot be compared, so the index is not shared any more.
        Self { embeddings: Some(Arc::new(embeddings)), index: Arc::default(), ..self }
    }

    /// Puts the search in front of the tools of `routes`. Its resources and prompts stay as they are.
    ///
    /// Visibility rules, scopes and the middleware of `routes` see the real tool. The server's own
    /// middleware sees the request as it came, which is a call of `call_tool`.
    pub fn over(self, routes: impl Into<Router>) -> Router {
        routes.into().wrap(|inner| Searched::new(self, inner))
    }

    /// The places in `tools` of the `limit` best tools for `query`, best first. It is for a program
    /// that offers a search in a way of its own. Only tools that are new or have changed are indexed.
    pub async fn rank(&self, tools: &[Definition], query: &str, limit: usize) -> Vec<usize> {
        let (index, documents) = Index::take_in(self.index.clone().lock_owned().await, tools).await;
        let mut scores = index.scores(&documents, query);
        let named = index.named(&documents, query.trim());
        #[cfg(feature = "embeddings")]
        if let Some(embeddings) = &self.embeddings {
            let meanings = index.meanings(&documents);
            drop(index);
            embeddings.blend(&mut scores, meanings, query).await;
        }
        // A model that has read a tool's name somewhere asks for it by that.
        for at in named {
            scores[at] += 2.0;
        }
        let mut hits: Vec<_> = (0..tools.len()).filter(|at| scores[*at] > 0.0).collect();
        let order = |a: &usize, b: &usize| scores[*b].total_cmp(&scores[*a]).then(a.cmp(b));
        if limit < hits.len() {
            hits.select_nth_unstable_by(limit, order);
            hits.truncate(limit);
        }
        hits.sort_unstable_by(order);
        hits
    }
}

impl fmt::Debug for Search {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Search").finish_non_exhaustive()
    }
}
