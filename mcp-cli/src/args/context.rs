//! The options that keep tools and results from filling a model's context.

use clap::{ArgGroup, Args};
use mcplane::{
    code::Code,
    host::HostBuilder,
    search::{Embeddings, Search},
};

const KEY: &str = "MCPLANE_EMBEDDINGS_KEY";

#[derive(Args)]
#[command(next_help_heading = "Large catalogs and results", group(ArgGroup::new("searching").multiple(true)))]
pub struct ContextOptions {
    /// List search_tools and call_tool in place of all the tools.
    #[arg(long, group = "searching")]
    search: bool,
    /// As --search, and list run_code, with which a model calls many tools from one JavaScript function.
    #[arg(long, group = "searching")]
    code: bool,
    /// Keep these tools listed beside the search: SERVER/TOOL or TOOL, with * for any text.
    #[arg(long, value_name = "PATTERN", requires = "searching")]
    keep: Vec<String>,
    /// Rank by meaning too, with an OpenAI-compatible endpoint such as http://localhost:11434/v1.
    /// Its key is in MCPLANE_EMBEDDINGS_KEY.
    #[arg(long, value_name = "URL", requires_all = ["searching", "embeddings_model"], value_parser = http_url)]
    embeddings: Option<String>,
    /// The model of that endpoint.
    #[arg(long, value_name = "NAME", requires = "embeddings")]
    embeddings_model: Option<String>,
    /// Shorten a larger result, and list read_result for the rest of it.
    #[arg(long, value_name = "BYTES", value_parser = clap::value_parser!(u32).range(1..))]
    max_result: Option<u32>,
}

fn http_url(text: &str) -> Result<String, &'static str> {
    let url = url::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.map(String::from).ok_or("write it as http://HOST:PORT/v1 or https://HOST/v1")
}

impl ContextOptions {
    /// Whether each tool is listed and called by its own name.
    pub fn lists_all_tools(&self) -> bool {
        !self.search && !self.code
    }

    pub fn apply(&self, host: HostBuilder) -> HostBuilder {
        let mut search = self.keep.iter().fold(Search::new(), Search::keep);
        if let Some((url, model)) = self.embeddings.as_ref().zip(self.embeddings_model.as_ref()) {
            search = search.embeddings(
                std::env::var(KEY).into_iter().fold(Embeddings::new(url, model), Embeddings::key),
            );
        }
        let host = if self.code {
            host.code(Code::new().search(search))
        } else if self.search {
            host.search(search)
        } else {
            host
        };
        match self.max_result {
            Some(bytes) => host.max_result(bytes as usize),
            None => host,
        }
    }
}
