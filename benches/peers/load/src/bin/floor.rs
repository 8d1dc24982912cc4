//! What a transport costs alone. It is no MCP server: it cuts the driver's values out by position.

use std::io::{self, BufRead, Write};

use axum::{http::header::CONTENT_TYPE, serve::ListenerExt};

fn between<'a>(text: &'a str, start: &str, end: char) -> Option<&'a str> {
    text[text[..text.len().min(160)].find(start)? + start.len()..].split(end).next()
}

/// The driver adds one to the id, or echoes a text.
fn respond(request: &str) -> String {
    let Some(id) = between(request, r#""id":"#, ',') else { return String::new() };
    let sum = (id.parse().unwrap_or(0_u64) + 1).to_string();
    let text = between(request, r#""text":""#, '"').unwrap_or(&sum);
    format!(
        r#"{{"jsonrpc":"2.0","id":{id},"result":{{"content":[{{"type":"text","text":"{text}"}}]}}}}"#
    )
}

fn on_stdio() -> io::Result<()> {
    let (mut input, mut line, mut replies) =
        (io::BufReader::with_capacity(1 << 16, io::stdin()), String::new(), String::new());
    while input.read_line(&mut line)? > 0 {
        replies.extend([&respond(&line), "\n"]);
        line.clear();
        if input.buffer().is_empty() {
            io::stdout().write_all(replies.as_bytes())?;
            replies.clear();
        }
    }
    Ok(())
}

#[tokio::main]
async fn on_http(address: String) -> io::Result<()> {
    let endpoint = axum::routing::post(async |body: String| {
        ([(CONTENT_TYPE, "application/json")], respond(&body))
    });
    let listener = tokio::net::TcpListener::bind(address)
        .await?
        .tap_io(|socket| drop(socket.set_nodelay(true)));
    axum::serve(listener, axum::Router::new().route("/mcp", endpoint)).await
}

fn main() -> io::Result<()> {
    std::env::args().nth(2).map_or_else(on_stdio, on_http)
}
