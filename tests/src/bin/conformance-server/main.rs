//! The server that the official conformance suite tests: `conformance-server --http ADDR`.

mod asking;
mod content;
mod tasks;

use mcplane::prelude::*;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let server = Server::builder("mcplane-conformance", env!("CARGO_PKG_VERSION"));
    let server =
        server.mount(content::routes()).mount(asking::routes()).mount(tasks::routes()).build()?;
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [flag, address] if flag == "--http" => Ok(server.serve_http(address).await?),
        [] => Ok(server.serve_stdio().await?),
        _ => anyhow::bail!("usage: conformance-server [--http ADDR]"),
    }
}
