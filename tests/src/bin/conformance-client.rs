//! The client that the official conformance suite tests: `conformance-client URL`.

use anyhow::{Context, Result};
use mcplane::{
    client::{Client, Handler},
    protocol::{
        ClientCapabilities, CreateMessageParams, CreateMessageResult, ElicitParams, ElicitResult,
        Root, RpcError,
    },
};
use serde_json::{Value, json};

/// Agrees to everything, and leaves a form's fields at their defaults.
struct Agreeable;

impl Handler for Agreeable {
    fn capabilities(&self) -> ClientCapabilities {
        ClientCapabilities::new().with_forms().with_sampling().with_roots()
    }

    async fn elicit(&self, _: ElicitParams) -> Result<ElicitResult, RpcError> {
        Ok(ElicitResult::accept())
    }

    async fn sample(&self, _: CreateMessageParams) -> Result<CreateMessageResult, RpcError> {
        Ok(CreateMessageResult::reply("none", "Yes."))
    }

    async fn roots(&self) -> Result<Vec<Root>, RpcError> {
        Ok(Vec::new())
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).context("usage: conformance-client URL")?;
    let variable = |name| std::env::var(format!("MCP_CONFORMANCE_{name}")).unwrap_or_default();
    let context: Value = serde_json::from_str(&variable("CONTEXT")).unwrap_or_default();
    let client = Client::builder("mcplane-conformance", env!("CARGO_PKG_VERSION"));
    let client = client.handler(Agreeable).connect_http(url).await?;
    let tools = client.list_tools().await?;
    let call =
        async |tool: &str, arguments: Value| client.call_tool(tool, arguments).await.map(drop);
    match variable("SCENARIO").as_str() {
        "tools_call" => call("add_numbers", json!({ "a": 2, "b": 3 })).await?,
        "sep-2322-client-request-state" => {
            tokio::try_join!(
                call("test_mrtr_echo_state", json!({})),
                call("test_mrtr_unrelated", json!({}))
            )?;
            call("test_mrtr_no_state", json!({})).await?;
            call("test_mrtr_no_result_type", json!({})).await?;
        }
        "http-custom-headers" => {
            for wanted in context["toolCalls"].as_array().into_iter().flatten() {
                call(wanted["name"].as_str().unwrap_or_default(), wanted["arguments"].clone())
                    .await?;
            }
        }
        "json-schema-2020-12-preservation" => {
            let [rich, echo] = &tools[..] else { anyhow::bail!("expected two tools") };
            call(&echo.name, json!({ "schema": rich.input_schema })).await?;
        }
        "json-schema-ref-no-deref" => {}
        _ => {
            for tool in &tools {
                call(&tool.name, json!({})).await?;
            }
            for resource in client.list_resources().await? {
                client.read_resource(&resource.uri).await?;
            }
            for prompt in client.list_prompts().await? {
                client.get_prompt(&prompt.name, ()).await?;
            }
        }
    }
    client.close().await;
    Ok(())
}
