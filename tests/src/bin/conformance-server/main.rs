//! The server that the official conformance suite tests: `conformance-server --http ADDR [--redis URL]`.

mod asking;
mod content;
mod tasks;

use mcplane::prelude::*;

#[tokio::main]
async fn main() -> Result<(), ServeError> {
    let server = Server::builder("mcplane-conformance", env!("CARGO_PKG_VERSION"));
    let server = server.mount(content::routes()).mount(asking::routes()).mount(tasks::routes());
    mcplane_tests::replicas::serve(server).await
}
