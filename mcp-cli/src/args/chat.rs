//! The options of `chat`: which model, and how to reach it.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use mcplane::host::model::{Dialect, HttpModel, Model};
use mcplane_core::json::quote;

use super::context::ContextOptions;
use crate::failure::{Failure, Result};

#[derive(Clone, Copy, ValueEnum)]
enum SchemaDialect {
    /// What Anthropic, OpenAI, Ollama and llama.cpp take.
    Plain,
    /// The provider enforces the schemas that it can.
    Strict,
    /// What Gemini takes, through openai-chat.
    Gemini,
}

#[derive(Args)]
pub struct Chat {
    /// The provider is anthropic, openai, openai-chat or ollama.
    #[arg(long, value_name = "PROVIDER:NAME", value_parser = |text: &str| text.parse::<HttpModel>().map(Box::new))]
    model: Box<HttpModel>,
    /// Reach the model at this address.
    #[arg(long, value_name = "URL")]
    pub base_url: Option<String>,
    /// Send the model this header, written as "Name: value". ${VAR} is expanded.
    #[arg(long, short = 'H')]
    pub header: Vec<String>,
    /// The most tokens in one reply. The default is 8192 at Anthropic, and the model's limit elsewhere.
    #[arg(long, value_name = "NUMBER", value_parser = clap::value_parser!(u32).range(1..))]
    pub max_tokens: Option<u32>,
    /// The most tools that the model is shown. The default is the limit of the API's own provider.
    #[arg(long, value_name = "NUMBER")]
    pub max_tools: Option<usize>,
    /// The form in which the model gets the tools' schemas.
    #[arg(long, value_enum, default_value_t = SchemaDialect::Plain)]
    dialect: SchemaDialect,
    /// Run this one turn, and exit.
    #[arg(short, long, value_name = "TEXT")]
    pub prompt: Option<String>,
    /// The system prompt.
    #[arg(long, value_name = "TEXT", default_value = "")]
    pub system: String,
    /// Append a line to this file for each decision and call.
    #[arg(long, value_name = "FILE")]
    pub audit: Option<PathBuf>,
    /// Leave --search to the provider, for a model of anthropic or openai that can defer tools.
    #[arg(long, requires = "search", conflicts_with = "embeddings")]
    defer_tools: bool,
    #[command(flatten)]
    pub context: ContextOptions,
}

/// `text` with each `${VAR}` replaced, so that a credential need not be on the command line.
fn expand(mut text: &str) -> Result<String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        let (name, after) =
            rest.split_once('}').ok_or_else(|| Failure::usage("a `${` in a header has no `}`"))?;
        let value = std::env::var(name)
            .map_err(|_| Failure::usage(format!("the variable {} is not set", quote(name))))?;
        expanded.extend([before, &value]);
        text = after;
    }
    Ok(expanded + text)
}

impl Chat {
    /// The model, with every option that concerns it.
    pub fn configured_model(&self) -> Result<HttpModel> {
        let model = HttpModel::clone(&self.model);
        let mut model = match self.dialect {
            SchemaDialect::Plain => model,
            SchemaDialect::Strict => model.strict(),
            SchemaDialect::Gemini => model.dialect(Dialect::Gemini),
        };
        if let Some(url) = &self.base_url {
            model = model.base_url(url);
        }
        if let Some(most) = self.max_tokens {
            model = model.max_tokens(most);
        }
        if let Some(most) = self.max_tools {
            model = model.max_tools(most);
        }
        if self.defer_tools {
            model = model.defer_tools();
            if !model.defers_tools() {
                return Err(Failure::usage(
                    "--defer-tools needs the provider anthropic or openai; --search alone works with any",
                ));
            }
        }
        for header in &self.header {
            let (name, value) = header
                .split_once(':')
                .ok_or_else(|| Failure::usage("write a header as \"Name: value\""))?;
            model = model.header(name.trim(), expand(value)?);
        }
        Ok(model)
    }
}
