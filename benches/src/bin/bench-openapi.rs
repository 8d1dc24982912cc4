//! Serves the OpenAPI document that is its argument.

use anyhow::Context;
use mcplane::{Server, openapi::OpenApi};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let path = std::env::args().nth(1).context("give the path of a document")?;
    let api = OpenApi::file(path).base_url("http://127.0.0.1:9").load().await?;
    Ok(Server::builder("bench", "1").mount(api).build()?.serve_stdio().await?)
}
