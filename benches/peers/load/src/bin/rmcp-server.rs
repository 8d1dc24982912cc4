//! `bench-server` on rmcp, tuned: one shared router, pipes on one thread, JSON replies, no Nagle.

use std::sync::LazyLock;

use axum::serve::ListenerExt;
use rmcp::{
    ServiceExt,
    handler::server::{router::tool::ToolRouter, wrapper::Parameters},
    schemars,
    transport::streamable_http_server::{self as http, session::local::LocalSessionManager},
};

type Outcome = Result<(), Box<dyn std::error::Error>>;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Sum {
    a: i64,
    b: i64,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Text {
    text: String,
}

#[derive(Clone)]
struct Tools;

static ROUTER: LazyLock<ToolRouter<Tools>> = LazyLock::new(Tools::tool_router);

#[rmcp::tool_router]
impl Tools {
    /// Add two integers.
    #[rmcp::tool]
    fn add(&self, sum: Parameters<Sum>) -> String {
        sum.0.a.wrapping_add(sum.0.b).to_string()
    }

    /// Return the text.
    #[rmcp::tool]
    fn echo(&self, echo: Parameters<Text>) -> String {
        echo.0.text
    }
}

#[rmcp::tool_handler(router = ROUTER)]
impl rmcp::ServerHandler for Tools {}

#[tokio::main(flavor = "current_thread")]
async fn on_stdio() -> Outcome {
    Tools.serve(rmcp::transport::io::stdio_pipes()).await?.waiting().await?;
    Ok(())
}

#[tokio::main]
async fn on_http(address: String) -> Outcome {
    let settings = http::StreamableHttpServerConfig::default().with_json_response(true);
    let endpoint = http::StreamableHttpService::new(
        || Ok(Tools),
        LocalSessionManager::default().into(),
        settings,
    );
    let listener = tokio::net::TcpListener::bind(address)
        .await?
        .tap_io(|socket| drop(socket.set_nodelay(true)));
    Ok(axum::serve(listener, axum::Router::new().route_service("/mcp", endpoint)).await?)
}

fn main() -> Outcome {
    std::env::args().nth(2).map_or_else(on_stdio, on_http)
}
