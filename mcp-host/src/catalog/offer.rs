//! What one server offers at one moment, made ready to be judged and called.

use std::sync::Arc;

use mcplane_client::{Client, ClientError};
use mcplane_core::types::{Prompt, Resource, ResourceTemplate, Tool};
use mcplane_server::internal::Checker;
use serde_json::json;

use crate::{
    Finding, ServerConfig,
    control::{Pin, scan_definition},
};

pub(crate) struct Offer {
    pub client: Client,
    pub tools: Vec<Arc<Definition>>,
    pub prompts: Vec<Prompt>,
    pub resources: Vec<Resource>,
    pub templates: Vec<ResourceTemplate>,
    /// The same, in the form that is pinned.
    pub pin: Pin,
    pub problems: Vec<String>,
}

pub(crate) struct Definition {
    pub tool: Tool,
    pub input: Result<Checker, String>,
    pub output: Option<Checker>,
    pub findings: Vec<Finding>,
}

impl Definition {
    fn new(tool: Tool) -> Self {
        let output =
            tool.output_schema.as_ref().and_then(|schema| Checker::new(&json!(schema)).ok());
        Self {
            input: Checker::new(&json!(tool.input_schema)),
            output,
            findings: scan_definition("tool", &json!(tool)),
            tool,
        }
    }
}

/// A server whose other lists fail still has its tools.
fn or_empty<T>(listing: Result<impl IntoIterator<Item = T>, ClientError>) -> Vec<T> {
    listing
        .inspect_err(|error| tracing::warn!(%error, "a list failed"))
        .into_iter()
        .flatten()
        .collect()
}

impl Offer {
    /// Lists everything. A tool that is as it was in the `last` offer is the same definition.
    pub async fn fetch(
        server: &ServerConfig,
        client: &Client,
        last: Option<&Self>,
    ) -> Result<Self, ClientError> {
        client.clear_cache();
        let (tools, prompts, resources, templates) = tokio::join!(
            client.list_tools(),
            client.list_prompts(),
            client.list_resources(),
            client.list_resource_templates()
        );
        let (tools, prompts) = (tools?, or_empty(prompts));
        let problems = tools.problems().to_vec();
        let pin = Pin::of(server, client, &tools, &prompts);
        let known: std::collections::HashMap<_, _> =
            last.iter().flat_map(|last| &last.tools).map(|it| (&it.tool.name, it)).collect();
        let define = |tool: Tool| match known.get(&tool.name) {
            Some(&known) if known.tool == tool => known.clone(),
            _ => Arc::new(Definition::new(tool)),
        };
        Ok(Self {
            client: client.clone(),
            tools: tools.into_iter().map(define).collect(),
            prompts,
            resources: or_empty(resources),
            templates: or_empty(templates),
            pin,
            problems,
        })
    }
}
