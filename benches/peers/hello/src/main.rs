//! `examples/hello`, on rmcp.

use rmcp::{ServerHandler, ServiceExt, handler::server::wrapper::Parameters, schemars};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Guest {
    name: String,
}

#[derive(Clone)]
struct Hello;

#[rmcp::tool_router]
impl Hello {
    /// Greet someone by name.
    #[rmcp::tool]
    async fn greet(&self, guest: Parameters<Guest>) -> String {
        format!("Hello, {}!", guest.0.name)
    }
}

#[rmcp::tool_handler]
impl ServerHandler for Hello {}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    Hello.serve(rmcp::transport::stdio()).await?.waiting().await?;
    Ok(())
}
