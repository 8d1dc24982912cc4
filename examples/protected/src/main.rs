//! The hello server, for those to whom an issuer gives a token: `protected https://id.example.com`.

use mcplane::{
    auth::{Auth, Jwt},
    prelude::*,
};

/// Greet the caller.
#[tool(read_only, scopes = ["greet"])]
async fn greet(caller: Caller) -> String {
    format!("Hello, {}!", caller.subject())
}

#[tokio::main]
async fn main() -> Result<(), ServeError> {
    let issuer = std::env::args().nth(1).unwrap_or_default();
    let auth = Auth::new("http://127.0.0.1:8080/mcp", Jwt::new(issuer)).initial_scopes(["greet"]);
    let server = Server::builder("hello", "1.0.0").mount(routes![greet]).auth(auth).build()?;
    server.serve_http("127.0.0.1:8080").await
}
